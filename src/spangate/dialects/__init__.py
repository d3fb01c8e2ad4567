"""One span's attributes, in whichever convention, as the fields of a `Span`."""

from spangate.dialects.normalizer import normalize_and_redact, normalize_log, normalize_span

__all__ = ["normalize_and_redact", "normalize_log", "normalize_span"]
