"""Shows results: as documents in text, Markdown and JUnit, and as HTML pages."""
