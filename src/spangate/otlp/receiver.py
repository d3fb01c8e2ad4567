"""Receives OTLP export requests: decodes a body, stores its spans and encodes the response.

This knows the protocol but no web framework. The server and the runner bring their own.
"""

from __future__ import annotations

import gzip
import io
import logging
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, Final, NamedTuple

import msgspec

from spangate.dialects.normalizer import normalize_and_redact
from spangate.dialects.raw_span import RawLog, RawSpan
from spangate.dialects.registry import load_dialects
from spangate.errors import InputError
from spangate.jsonutil import Json
from spangate.otlp.destination import Signal
from spangate.otlp.json_decoder import decode_json_logs, decode_json_traces
from spangate.otlp.protobuf_decoder import decode_protobuf_logs, decode_protobuf_traces
from spangate.plugins import PluginError
from spangate.redaction import Redactor
from spangate.store import Journal
from spangate.store.segment_index import estimate_size
from spangate.trajectory import Span

JSON: Final = "application/json"
PROTOBUF: Final = "application/x-protobuf"
RETRY_AFTER_S: Final = 1

MAX_BODY_BYTES: Final = 64 * 2**20  # as the specification recommends, also after decompression
MAX_WAITING_BYTES: Final = 2 * MAX_BODY_BYTES
# Each span gets a copy of its resource's attributes, so a small request can expand enormously.
MAX_STORED_BYTES: Final = 4 * MAX_BODY_BYTES
# Checking spans one by one is slow, and no real batch is this long.
MAX_SPANS_CHECKED_SINGLY: Final = 65_536

# Of these, clients retry only UNAVAILABLE. They retry RESOURCE_EXHAUSTED if it names a delay.
_GRPC_CODES: Final = {
    HTTPStatus.UNAUTHORIZED: "UNAUTHENTICATED",
    HTTPStatus.FORBIDDEN: "PERMISSION_DENIED",
    HTTPStatus.NOT_FOUND: "UNIMPLEMENTED",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "RESOURCE_EXHAUSTED",
    HTTPStatus.SERVICE_UNAVAILABLE: "UNAVAILABLE",
}
_DECODERS: Final[dict[tuple[str, str], Callable[[bytes], Sequence[RawSpan | RawLog]]]] = {
    ("traces", JSON): decode_json_traces,
    ("traces", PROTOBUF): decode_protobuf_traces,
    ("logs", JSON): decode_json_logs,
    ("logs", PROTOBUF): decode_protobuf_logs,
}
_log: Final = logging.getLogger("spangate")


class RequestError(Exception):
    """A request was refused and none of it was stored. The message is safe to send back."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def grpc_code(self) -> str:
        """The name of the gRPC status code that stands for the HTTP status."""
        return _GRPC_CODES.get(self.status, "INVALID_ARGUMENT")

    @property
    def headers(self) -> dict[str, str]:
        """The HTTP headers to respond with."""
        is_temporary = self.status is HTTPStatus.SERVICE_UNAVAILABLE
        return {"Retry-After": str(RETRY_AFTER_S)} if is_temporary else {}


class DecodedRequest(NamedTuple):
    """The valid spans or log records of a request, and how many spans were not valid."""

    records: Sequence[RawSpan | RawLog]
    rejected: int = 0
    reason: str = ""


class IngestResult(NamedTuple):
    """How many spans of a request were stored and how many were rejected, and why."""

    stored: int
    rejected: int = 0
    reason: str = ""


class Ingester:
    """Redacts the spans of requests and writes them to a journal.

    It is thread-safe, and works on one request at a time, which bounds its memory.
    """

    def __init__(
        self, journal: Journal, redactor: Redactor, max_waiting_bytes: int = MAX_WAITING_BYTES
    ) -> None:
        load_dialects()  # a plugin that cannot load must stop the server, not reject every span
        self._journal, self._redactor = journal, redactor
        self._free_bytes = max_waiting_bytes
        self._memory_lock, self._work_lock = threading.Lock(), threading.Lock()
        self.stored = 0
        self._failing = False

    @contextmanager
    def reserve_memory(self, size: int) -> Iterator[None]:
        """Count `size` bytes as held in memory. Raise a RequestError if too many are already."""
        with self._memory_lock:
            if size > self._free_bytes:
                raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, "overloaded; try again shortly")
            self._free_bytes -= size
        try:
            yield
        finally:
            with self._memory_lock:
                self._free_bytes += size

    def ingest(
        self, signal: Signal, body: bytes, content_type: str, content_encoding: str = ""
    ) -> IngestResult:
        """Store a request's spans, and return once they are on disk. Or raise a RequestError."""
        with self._work_lock:
            request = decode_request(signal, body, content_type, content_encoding)
            spans, unreadable = self._normalize(request.records)
            if spans:
                self._write(spans)
        reason = request.reason or "spangate could not read their attributes"
        return IngestResult(len(spans), request.rejected + unreadable, reason)

    def store(self, spans: list[Span], *, is_redacted: bool) -> None:
        """Store spans that did not come over OTLP, as `ingest` does."""
        with self._work_lock:
            self._write(spans if is_redacted else self._redactor.spans(spans))

    def _normalize(self, records: Sequence[RawSpan | RawLog]) -> tuple[list[Span], int]:
        """Return the redacted spans, and the number of records that could not be read."""
        spans, size, unreadable = [], 0, 0
        for record in records:
            try:
                new = list(normalize_and_redact((record,), self._redactor))
            except Exception as error:  # a bug here or in a plugin must not cost the other spans
                if not unreadable:
                    # Any other exception's message may quote a payload.
                    cause = f"{type(error).__name__} while reading it"
                    is_safe = isinstance(error, PluginError)
                    _log.warning("a span was rejected: %s", error if is_safe else cause)
                unreadable += 1
                continue
            for span in new:
                spans.append(span)
                if (size := size + estimate_size(span)) > MAX_STORED_BYTES:
                    raise _too_large(f"the spans would take over {MAX_STORED_BYTES >> 20} MiB")
        return spans, unreadable

    def _write(self, spans: list[Span]) -> None:
        try:
            self._journal.extend(spans)
            self._journal.sync()
        except OSError as error:
            if not self._failing:
                _log.warning("spans cannot be stored, so clients are told to retry: %s", error)
            self._failing = True
            problem = f"spans cannot be stored: {error.strerror}"
            raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, problem) from None
        self._failing = False
        self.stored += len(spans)


def parse_media_type(content_type: str) -> str | None:
    """Return JSON or PROTOBUF for a Content-Type header, or None for any other type."""
    name = content_type.partition(";")[0].strip().lower()
    return {JSON: JSON, PROTOBUF: PROTOBUF, "application/protobuf": PROTOBUF}.get(name)


def check_body_size(size: int, max_bytes: int = MAX_BODY_BYTES) -> None:
    """Raise a RequestError if a body of this many bytes is too large."""
    if size > max_bytes:
        raise _too_large(f"the body is larger than the limit of {max_bytes >> 20} MiB")


def decode_request(
    signal: Signal, body: bytes, content_type: str, content_encoding: str = ""
) -> DecodedRequest:
    """Decompress and decode a body, or raise a RequestError with the status that OTLP names."""
    media = parse_media_type(content_type)
    if media is None:
        raise RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"send {PROTOBUF} or {JSON}")
    check_body_size(len(body))
    body = _decompress(body, content_encoding.strip().lower())
    decode = _DECODERS[signal, media]
    try:
        return DecodedRequest(decode(body) if body else [])
    except InputError as error:
        reason = str(error)
    # A collector mixes the spans of many senders in one request, so keep the valid ones.
    valid, rejected = (_filter_json if media == JSON else _filter_protobuf)(body)
    with suppress(InputError):
        if rejected and (records := decode(valid)):
            return DecodedRequest(records, rejected, reason)
    raise RequestError(HTTPStatus.BAD_REQUEST, reason)


def encode_success(signal: str, media: str, rejected: int = 0, reason: str = "") -> bytes:
    """Return the body of an export response, which has content only if spans were rejected."""
    if media == JSON:
        field = "rejectedSpans" if signal == "traces" else "rejectedLogRecords"
        response = {"partialSuccess": {field: str(rejected), "errorMessage": reason}}
        return msgspec.json.encode(response if rejected else {})
    if not rejected:
        return b""
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

    # The response to logs is the same on the wire.
    partial = service.ExportTracePartialSuccess(rejected_spans=rejected, error_message=reason)
    return service.ExportTraceServiceResponse(partial_success=partial).SerializeToString()


def encode_failure(error: RequestError, media: str) -> bytes:
    """Return the body of an error response, a `google.rpc.Status`."""
    from google.rpc import code_pb2, status_pb2

    code, message = code_pb2.Code.Value(error.grpc_code), str(error)
    if media == JSON:
        return msgspec.json.encode({"code": code, "message": message})
    return bytes(status_pb2.Status(code=code, message=message).SerializeToString())


def _too_large(problem: str) -> RequestError:
    return RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"{problem}; send less at a time")


def _decompress(body: bytes, encoding: str) -> bytes:
    """Return a body decompressed. Decompression stops just past the size limit."""
    try:
        if encoding in ("gzip", "x-gzip"):
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
        elif encoding == "deflate":
            stream = zlib.decompressobj()
            body = stream.decompress(body, MAX_BODY_BYTES + 1)
            if not stream.eof and len(body) <= MAX_BODY_BYTES:
                raise EOFError
        elif encoding not in ("", "identity"):
            remedy = "compress with gzip, or not at all"
            raise RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, remedy)
    except (OSError, EOFError, zlib.error):
        raise RequestError(HTTPStatus.BAD_REQUEST, f"the body is not valid {encoding}") from None
    check_body_size(len(body))
    return body


def _filter_json(body: bytes) -> tuple[bytes, int]:
    """Return a JSON request without its invalid spans, and how many those were."""

    def decode_alone(span: Json) -> None:
        alone = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
        decode_json_traces(msgspec.json.encode(alone))

    try:
        request = msgspec.json.decode(body)
        scopes = [s for group in request["resourceSpans"] for s in group.get("scopeSpans", ())]
        rejected = sum(_remove_invalid(scope.get("spans", []), decode_alone) for scope in scopes)
        return msgspec.json.encode(request), rejected
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return body, 0


def _filter_protobuf(body: bytes) -> tuple[bytes, int]:
    """Return a protobuf request without its invalid spans, and how many those were."""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, TracesData

    def decode_alone(span: Any) -> None:
        alone = TracesData(resource_spans=[ResourceSpans(scope_spans=[ScopeSpans(spans=[span])])])
        decode_protobuf_traces(alone.SerializeToString())

    try:
        request = TracesData.FromString(body)
    except (DecodeError, UnicodeDecodeError):
        return body, 0
    scopes = [scope for group in request.resource_spans for scope in group.scope_spans]
    rejected = sum(_remove_invalid(scope.spans, decode_alone) for scope in scopes)
    return request.SerializeToString(), rejected


def _remove_invalid(spans: Any, decode_alone: Callable[[Any], None]) -> int:
    """Remove the spans that cannot be decoded from a list, and return how many those were."""
    if len(spans) > MAX_SPANS_CHECKED_SINGLY:
        return 0
    valid = []
    for span in spans:
        with suppress(InputError):
            decode_alone(span)
            valid.append(span)
    rejected = len(spans) - len(valid)
    del spans[:]
    spans.extend(valid)
    return rejected
