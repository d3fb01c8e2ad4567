"""Spans, as OpenTelemetry and tracing tools export them."""
