# The official image has no program for a health check, and no folder that its user may write to.
FROM otel/opentelemetry-collector-contrib:0.165.0 AS collector

FROM alpine:3.22.1
COPY --from=collector /otelcol-contrib /usr/local/bin/otelcol-contrib
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/otelcol
USER 10001:10001
ENTRYPOINT ["otelcol-contrib"]
