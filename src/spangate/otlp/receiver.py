"""The answers that the OTLP specification prescribes, in the request's own media type."""

from __future__ import annotations

import gzip
import io
import logging
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, Final, Literal, NamedTuple

import msgspec

from spangate.dialects import normalize_and_redact
from spangate.dialects.raw_span import RawLog, RawSpan
from spangate.errors import InputError
from spangate.jsonutil import Json
from spangate.otlp import json_decoder as otlp
from spangate.redaction import Redactor
from spangate.store import Journal
from spangate.store.index import estimate_size
from spangate.trajectory import Span

JSON: Final = "application/json"
PROTOBUF: Final = "application/x-protobuf"
RETRY_AFTER_S: Final = 1

# Of these, clients retry UNAVAILABLE alone: RESOURCE_EXHAUSTED only if it names a delay.
_GRPC_CODES: Final = {
    HTTPStatus.UNAUTHORIZED: "UNAUTHENTICATED",
    HTTPStatus.FORBIDDEN: "PERMISSION_DENIED",
    HTTPStatus.NOT_FOUND: "UNIMPLEMENTED",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "RESOURCE_EXHAUSTED",
    HTTPStatus.SERVICE_UNAVAILABLE: "UNAVAILABLE",
}


class RequestError(Exception):
    """Nothing of the request was stored. The message is fit to send back."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def grpc_code(self) -> str:
        return _GRPC_CODES.get(self.status, "INVALID_ARGUMENT")

    @property
    def headers(self) -> dict[str, str]:
        passing = self.status is HTTPStatus.SERVICE_UNAVAILABLE
        return {"Retry-After": str(RETRY_AFTER_S)} if passing else {}


def parse_media_type(content_type: str) -> str | None:
    """JSON or PROTOBUF, from a Content-Type header; None for any other."""
    name = content_type.partition(";")[0].strip().lower()
    return {JSON: JSON, PROTOBUF: PROTOBUF, "application/protobuf": PROTOBUF}.get(name)


def encode_success(signal: str, media: str, rejected: int = 0, reason: str = "") -> bytes:
    """An export response. Only a partial success has any content."""
    if media == JSON:
        field = "rejectedSpans" if signal == "traces" else "rejectedLogRecords"
        partial = {"partialSuccess": {field: str(rejected), "errorMessage": reason}}
        return msgspec.json.encode(partial if rejected else {})
    if not rejected:
        return b""
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

    # The response to logs is the same on the wire.
    told = service.ExportTracePartialSuccess(rejected_spans=rejected, error_message=reason)
    return service.ExportTraceServiceResponse(partial_success=told).SerializeToString()


def encode_failure(refusal: RequestError, media: str) -> bytes:
    """A `google.rpc.Status`."""
    from google.rpc import code_pb2, status_pb2

    code, message = code_pb2.Code.Value(refusal.grpc_code), str(refusal)
    if media == JSON:
        return msgspec.json.encode({"code": code, "message": message})
    return bytes(status_pb2.Status(code=code, message=message).SerializeToString())


# MERGED From the body of an export request to raw spans or log records.


Signal = Literal["traces", "logs"]

MAX_BODY_BYTES: Final = 64 * 2**20  # as the specification recommends, after decompression too

_READERS: Final[dict[tuple[str, str], Callable[[bytes], Sequence[RawSpan | RawLog]]]] = {
    ("traces", JSON): otlp.decode_json_traces,
    ("traces", PROTOBUF): otlp.decode_protobuf_traces,
    ("logs", JSON): otlp.decode_json_logs,
    ("logs", PROTOBUF): otlp.decode_protobuf_logs,
}


class DecodedRequest(NamedTuple):
    records: Sequence[RawSpan | RawLog]
    rejected: int = 0  # spans that were invalid, beside others that were not
    reason: str = ""


def decode_request(
    signal: Signal, body: bytes, content_type: str, content_encoding: str = ""
) -> DecodedRequest:
    """Raises a Refusal with the status that the specification names."""
    media = parse_media_type(content_type)
    if media is None:
        raise RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"send {PROTOBUF} or {JSON}")
    check_body_size(len(body))
    body = _inflated(body, content_encoding.strip().lower())
    read = _READERS[signal, media]
    try:
        return DecodedRequest(read(body) if body else [])
    except InputError as error:
        reason = str(error)
    # A collector mixes many senders' spans in one request. One's fault must not cost them all.
    rest, rejected = (_sift_json if media == JSON else _sift_protobuf)(body)
    with suppress(InputError):
        if rejected and (records := read(rest)):
            return DecodedRequest(records, rejected, reason)
    raise RequestError(HTTPStatus.BAD_REQUEST, reason)


def check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise too_large(f"the body is larger than the limit of {MAX_BODY_BYTES >> 20} MiB")


def too_large(problem: str) -> RequestError:
    return RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"{problem}; send smaller batches")


def _inflated(body: bytes, encoding: str) -> bytes:
    """Stops just past the limit, however much more there would be."""
    try:
        if encoding in ("gzip", "x-gzip"):
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY_BYTES + 1)
        elif encoding == "deflate":
            stream = zlib.decompressobj()
            body = stream.decompress(body, MAX_BODY_BYTES + 1)
            if not stream.eof and len(body) <= MAX_BODY_BYTES:
                raise EOFError
        elif encoding not in ("", "identity"):
            raise RequestError(
                HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "compress with gzip, or not at all"
            )
    except (OSError, EOFError, zlib.error):
        raise RequestError(HTTPStatus.BAD_REQUEST, f"the body is not valid {encoding}") from None
    check_body_size(len(body))
    return body


def _sift_json(body: bytes) -> tuple[bytes, int]:
    """The request without the spans that cannot be read, and how many those are."""

    def is_valid(span: Json) -> bool:
        alone = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
        return _can_read(otlp.decode_json_traces, msgspec.json.encode(alone))

    try:
        request = msgspec.json.decode(body)
        scopes = [s for batch in request["resourceSpans"] for s in batch.get("scopeSpans", ())]
        rejected = sum(_keep(scope.get("spans", []), is_valid) for scope in scopes)
        return msgspec.json.encode(request), rejected
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return body, 0


def _sift_protobuf(body: bytes) -> tuple[bytes, int]:
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, TracesData

    def is_valid(span: Any) -> bool:
        alone = TracesData(resource_spans=[ResourceSpans(scope_spans=[ScopeSpans(spans=[span])])])
        return _can_read(otlp.decode_protobuf_traces, alone.SerializeToString())

    try:
        request = TracesData.FromString(body)
    except (DecodeError, UnicodeDecodeError):
        return body, 0
    scopes = [scope for batch in request.resource_spans for scope in batch.scope_spans]
    rejected = sum(_keep(scope.spans, is_valid) for scope in scopes)
    return request.SerializeToString(), rejected


def _keep(spans: Json, is_valid: Callable[[Json], bool]) -> int:
    """Leave only the valid spans in this list, and say how many went."""
    if len(spans) > MAX_BODY_BYTES // 1024:  # no real batch is so long, and sifting is slow
        return 0
    valid = list(filter(is_valid, spans))
    rejected = len(spans) - len(valid)
    del spans[:]
    spans.extend(valid)
    return rejected


def _can_read(read: Callable[[bytes], object], request: bytes) -> bool:
    try:
        read(request)
    except InputError:
        return False
    return True


# MERGED The door of a store: redacts a request's spans, and returns only once they are on disk.


MAX_WAITING_BYTES: Final = 2 * MAX_BODY_BYTES
# Each span gets a copy of its resource's attributes, so a small request can stand for a huge one.
MAX_STORED_BYTES: Final = 4 * MAX_BODY_BYTES

_log: Final = logging.getLogger("spangate")


class IngestResult(NamedTuple):
    stored: int
    rejected: int = 0
    reason: str = ""


class Ingester:
    """Safe across threads. It works on one request at a time, which bounds its memory."""

    def __init__(
        self, journal: Journal, redactor: Redactor, max_waiting_bytes: int = MAX_WAITING_BYTES
    ) -> None:
        self._journal, self._redactor = journal, redactor
        self._room = max_waiting_bytes
        self._counting, self._working = threading.Lock(), threading.Lock()
        self.stored = 0
        self._failing = False

    @contextmanager
    def reserve_memory(self, size: int) -> Iterator[None]:
        """Count bytes as held in memory, or refuse them for now if too many are."""
        with self._counting:
            if size > self._room:
                raise RequestError(HTTPStatus.SERVICE_UNAVAILABLE, "overloaded; try again shortly")
            self._room -= size
        try:
            yield
        finally:
            with self._counting:
                self._room += size

    def take(
        self, signal: Signal, body: bytes, content_type: str, content_encoding: str = ""
    ) -> IngestResult:
        """Store a request, or raise a Refusal."""
        with self._working:
            batch = decode_request(signal, body, content_type, content_encoding)
            spans, unreadable = self._admitted(batch)
            if spans:
                self._write(spans)
        reason = batch.reason or "spangate could not read their attributes"
        return IngestResult(len(spans), batch.rejected + unreadable, reason)

    def _admitted(self, batch: DecodedRequest) -> tuple[list[Span], int]:
        spans, size, unreadable = [], 0, 0
        for record in batch.records:
            try:
                span = next(normalize_and_redact((record,), self._redactor), None)
            except Exception as error:  # a fault of ours, for which the other spans must not pay
                if not unreadable:
                    _log.warning("a span was rejected: %s while reading it", type(error).__name__)
                unreadable += 1
                continue
            if span:
                spans.append(span)
                if (size := size + estimate_size(span)) > MAX_STORED_BYTES:
                    raise too_large(f"the spans would take over {MAX_STORED_BYTES >> 20} MiB")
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
