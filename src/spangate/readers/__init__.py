"""Reads files into redacted spans.

Each format is one `Reader` in `formats/`, and `registry` picks the one that matches a file's
content. A reader yields `RawSpan`s if the file holds spans, and otherwise runs that it has put
together with `RunBuilder`.
"""
