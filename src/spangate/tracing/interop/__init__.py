"""Exchanges spans with the application's own OpenTelemetry set-up and its frameworks."""
