# Agents send OTLP to localhost:4317 or :4318. The dashboard is at http://localhost:8318.
name: spangate

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  collector:
    <<: *service
    build: collector-config
    image: spangate-collector:0.165.0
    pull_policy: build
    user: "10001:10001"
    command: [--config, /etc/otelcol/collector.yaml]
    environment:
      COLLECTOR_HOST: 0.0.0.0
      SPANGATE_TOKEN: &token "${SPANGATE_TOKEN:?set it, for one from: openssl rand -hex 32}"
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["./collector-config:/etc/otelcol:ro", "queue:/var/lib/otelcol"]
    mem_limit: 512m
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133"]
      interval: 10s

  spangate:
    <<: *service
    build: .
    image: spangate:0.1.0
    pull_policy: build
    user: "10001:10001"
    # Whole payloads are kept for 7 days, summaries for 30, and all else for ever.
    command: [serve, /data/store, --host, 0.0.0.0, --full-days, "7", --summary-days, "30"]
    environment:
      SPANGATE_TOKEN: *token
      SPANGATE_KEY: "${SPANGATE_KEY:?set it to the key that your agents use}"
      SPANGATE_WEBHOOK: ${SPANGATE_WEBHOOK:-}
    ports: ["127.0.0.1:8318:4318"]
    volumes: ["store:/data"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]
      interval: 10s
      start_period: 20s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    user: nobody
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    secrets: [token]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./collector-config:/etc/prometheus:ro", "metrics:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

secrets:
  token:
    environment: SPANGATE_TOKEN

volumes:
  queue:
  store:
  metrics:
