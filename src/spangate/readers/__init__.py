"""Reads files into redacted spans. Each format is one module, recognized by content."""
