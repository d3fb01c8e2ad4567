"""Facts about a single tool call: its arguments, its resources and its declared outcome."""
