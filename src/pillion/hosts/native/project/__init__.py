"""What a working directory and the user's own files bring to a session."""
