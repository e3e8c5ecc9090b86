"""Claude Code and Codex: an MCP server, and hooks that ask it."""
