"""`spangate serve`: OTLP endpoints, live grading, alerts, Prometheus metrics and the dashboard."""
