"""An MCP server as a mount. Only `session` imports the SDK, which takes a second."""
