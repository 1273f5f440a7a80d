"""The Model Context Protocol server. Private; see docs/mcp.md."""
