"""Delivers an encoded export request to a collector, over HTTP or gRPC."""

from __future__ import annotations

import base64
import gzip
import ssl
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any, Final
from urllib import request
from urllib.parse import unquote, urlsplit

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spangate.otlp.destination import Destination, PermanentSendError, RetryableSendError, Signal
from spangate.retry_after import MAX_WAIT_S, parse_retry_after

# Takes a request and returns the reply, or raises PermanentSendError or RetryableSendError.
Transport = Callable[[bytes], bytes]

GRPC_METHODS: Final[dict[Signal, str]] = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
# What the OTLP specification lists as retryable, plus HTTP's own request timeout.
_RETRYABLE_STATUSES: Final = (408, 429, 502, 503, 504)
_RETRYABLE_CODES: Final = (
    *("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED"),
    *("OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"),
)
_MAX_REPLY_BYTES: Final = 2**16


def connect(destination: Destination) -> Transport:
    """Return a function that sends one request to the collector."""
    return _connect_grpc(destination) if destination.grpc else _connect_http(destination)


def count_rejected_spans(reply: bytes) -> int:
    """Return how many spans a collector's reply says that it rejected. Logs are alike."""
    with suppress(DecodeError):
        return int(ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans)
    return 0


def read_rejection_reason(reply: bytes) -> str:
    """Return why a reply, which `count_rejected_spans` could read, rejected them."""
    return str(ExportTraceServiceResponse.FromString(reply).partial_success.error_message)


def _connect_http(destination: Destination) -> Transport:
    # No redirect handler: it would turn the POST into a GET, and take the headers elsewhere.
    opener = request.OpenerDirector()
    opener.add_handler(request.ProxyHandler())
    opener.add_handler(request.HTTPHandler())
    parts = urlsplit(destination.url)
    if parts.scheme == "https":
        tls = ssl.create_default_context(cafile=destination.certificate)
        if destination.client_certificate:
            tls.load_cert_chain(destination.client_certificate, destination.client_key)
        opener.add_handler(request.HTTPSHandler(context=tls))
    url = parts._replace(netloc=destination.address).geturl()
    headers = {"content-type": "application/x-protobuf", "user-agent": "spangate"}
    if login := unquote(parts.netloc.rpartition("@")[0]):
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    if destination.compression:
        headers["content-encoding"] = destination.compression
    headers.update(destination.headers)

    def post(body: bytes) -> bytes:
        if destination.compression:
            body = (gzip if destination.compression == "gzip" else zlib).compress(body, 1)
        try:
            call = request.Request(url, body, headers)
            with opener.open(call, timeout=destination.timeout_s) as reply:
                content: bytes = reply.read(_MAX_REPLY_BYTES)
        except (OSError, HTTPException) as error:
            raise RetryableSendError(type(getattr(error, "reason", error)).__name__) from None
        if reply.status in _RETRYABLE_STATUSES:
            wait_s = parse_retry_after(reply.headers.get("retry-after"))
            raise RetryableSendError(f"HTTP {reply.status}", wait_s)
        if reply.status >= 300:
            raise PermanentSendError(f"HTTP {reply.status}")
        return content

    return post


def _connect_grpc(destination: Destination) -> Transport:
    import grpc

    compression = getattr(grpc.Compression, (destination.compression or "").title(), None)
    options = [("grpc.max_reconnect_backoff_ms", 2000)]
    if destination.url.startswith("https:"):
        files = destination.certificate, destination.client_key, destination.client_certificate
        tls = grpc.ssl_channel_credentials(*(file and Path(file).read_bytes() for file in files))
        channel = grpc.secure_channel(destination.address, tls, options, compression)
    else:
        channel = grpc.insecure_channel(destination.address, options, compression)
    export = channel.unary_unary(GRPC_METHODS[destination.signal])

    def call(body: bytes) -> bytes:
        try:
            return bytes(export(body, timeout=destination.timeout_s, metadata=destination.headers))
        except grpc.RpcError as error:
            code = error.code().name
            wait_s = _read_retry_delay(dict(error.trailing_metadata() or ()))
            # RESOURCE_EXHAUSTED means "slow down" if it names a delay, and else "too large".
            if code in _RETRYABLE_CODES or (code == "RESOURCE_EXHAUSTED" and wait_s is not None):
                raise RetryableSendError(f"gRPC {code}", min(wait_s or 0, MAX_WAIT_S)) from None
            raise PermanentSendError(f"gRPC {code}") from None

    return call


def _read_retry_delay(trailers: Mapping[str, Any]) -> float | None:
    """Return the seconds in a gRPC error's RetryInfo, or None if it has none."""
    from google.rpc.error_details_pb2 import RetryInfo
    from google.rpc.status_pb2 import Status

    # OTLP puts it among the status's details. Some servers give it a trailer of its own.
    with suppress(DecodeError):
        details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
        listed = (detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR))
        if (encoded := next(listed, trailers.get("google.rpc.retryinfo-bin"))) is not None:
            return float(RetryInfo.FromString(encoded).retry_delay.ToNanoseconds() / 1e9)
    return None
