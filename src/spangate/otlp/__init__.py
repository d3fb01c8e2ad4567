"""The OpenTelemetry protocol: decoding and receiving requests, encoding and delivering them."""
