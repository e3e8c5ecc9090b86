"""Extensions as an MCP server, and through it in Claude Code and Codex."""
