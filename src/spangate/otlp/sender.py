"""The sender's old place, until the pipeline imports it from its new one."""

from spangate.tracing.output.otlp_sender import OtlpSender

Sender = OtlpSender  # TEMP
