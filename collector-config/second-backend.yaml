# Also feeds another back end, with payloads removed. It adds to the main file:
#   otelcol-contrib --config collector.yaml --config second-backend.yaml
processors:
  # It lists what stays, since each instrumentation puts content under keys of its own.
  transform/no_payloads:
    error_mode: propagate # a span that could not be stripped is not sent
    # A group for each context: mixed with events, a span's statements would skip spans with none.
    trace_statements:
      - statements:
          - keep_matching_keys(resource.attributes, "^(service|deployment|telemetry|k8s|cloud)[.]")
      - statements:
          - delete_matching_keys(scope.attributes, ".*")
      - statements:
          - keep_matching_keys(span.attributes, "^(gen_ai[.](operation[.]name|provider[.]name|system|agent[.]name|(request|response)[.]model|tool[.](name|call[.]id)|usage[.].*)|llm[.](model_name|token_count[.].*)|tool[.]name|(openinference|traceloop)[.]span[.]kind|error[.]type|spangate[.](task_type|prompt_version|run[.](id|trial)|step[.](kind|error_code|cost_usd)))$")
          - set(span.status.message, "")
          - set(span.links, nil) # whole, since no statement reaches a link's attributes
      - statements:
          - keep_matching_keys(spanevent.attributes, "^exception[.]type$")

exporters:
  otlp_http/second:
    endpoint: ${env:SECOND_BACKEND_ENDPOINT}

service:
  pipelines:
    # No logs: the records that matter here are all payload.
    traces/second:
      receivers: [otlp]
      processors: [memory_limiter, transform/no_payloads]
      exporters: [otlp_http/second]
