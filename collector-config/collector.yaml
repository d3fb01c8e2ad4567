# OTLP in, a queue on disk, OTLP out to spangate. For the Collector's contrib distribution.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4317
        max_recv_msg_size_mib: 20
      http:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4318

processors:
  # Past the limit, senders are told to retry.
  memory_limiter:
    check_interval: 1s
    limit_mib: 400
    spike_limit_mib: 100

exporters:
  otlp_http/spangate:
    endpoint: ${env:SPANGATE_ENDPOINT:-http://spangate:4318}
    headers:
      Authorization: Bearer ${env:SPANGATE_TOKEN}
    timeout: 60s
    retry_on_failure:
      max_elapsed_time: 0s # never give up; by default a batch is dropped after five minutes
    sending_queue:
      storage: file_storage
      queue_size: 100000
      num_consumers: 4
      # Batching here, not in the batch processor, which acknowledges spans before they are on disk.
      batch:
        sizer: bytes
        min_size: 1048576
        # 32 MiB: under the 64 that spangate takes, and over the 20 that the receivers do. The
        # Collector drops for good a batch that is refused, and a span that fits no batch.
        max_size: 33554432
        flush_timeout: 200ms

extensions:
  # The queue holds spans that are not redacted yet. Compaction keeps sent ones from lingering.
  file_storage:
    directory: ${env:COLLECTOR_QUEUE:-/var/lib/otelcol}
    fsync: true
    compaction:
      directory: ${env:COLLECTOR_QUEUE:-/var/lib/otelcol}
      on_start: true
      on_rebound: true
  health_check:
    endpoint: 127.0.0.1:13133

service:
  extensions: [file_storage, health_check]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/spangate]
    # Some instrumentations send prompts and answers as log records.
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/spangate]
