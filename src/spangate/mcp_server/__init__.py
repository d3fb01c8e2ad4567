"""`spangate mcp`: read-only tools with which a coding agent can ask why runs fail."""
