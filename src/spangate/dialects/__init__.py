"""Turns one OpenTelemetry span, whichever instrumentation made it, into a `Span`.

A dialect (one file in `vendors/`) rewrites an instrumentation's attributes as the GenAI
conventions have them, and `genai` then reads those. `normalizer` is the entry point.
"""

from spangate.dialects.normalizer import normalize_and_redact, normalize_span

__all__ = ["normalize_and_redact", "normalize_span"]
