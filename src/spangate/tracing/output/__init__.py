"""Where ended spans go: a store, an OTLP collector, the application's exporters."""
