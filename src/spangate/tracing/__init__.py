"""The tracing SDK: decorators make spans, which are redacted and then stored or exported.

`config`, `run` and `decorators` are what users call. `calls/` records one step while it runs,
`output/` takes the spans that have ended, and `interop/` exchanges spans with other OpenTelemetry
instrumentation. Nothing here raises into the traced code, except the `guard` when it blocks a call.
"""
