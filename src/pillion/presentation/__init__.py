"""What the model reads of a call, what is stored of it, and how that is drawn."""
