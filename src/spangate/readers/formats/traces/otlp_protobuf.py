"""Reads files of OTLP protobuf."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from spangate.dialects.raw_span import RawLog, RawSpan
from spangate.errors import InputError
from spangate.json_record import MAX_RECORD_BYTES, TOO_LARGE
from spangate.otlp.protobuf_decoder import decode_protobuf_logs, decode_protobuf_traces
from spangate.readers.input_file import InputFile, notify_cut
from spangate.readers.registry import Reader

_PREFIX_BYTES: Final = 4


class OtlpProtobufReader(Reader):
    """One export request, or the length-prefixed ones of the Collector's file exporter."""

    title = "OTLP protobuf"
    suffixes = (".pb", ".binpb", ".otlp")
    precedence = 90
    yields_spans = True

    def matches_file(self, file: InputFile) -> bool:
        """Match the tag of field 1, a line feed, with that of field 2, which no text holds."""
        head = file.head
        return (head.startswith(b"\n") or _is_prefixed(head)) and b"\x12" in head

    def read(self, file: InputFile) -> Iterator[RawSpan | RawLog]:
        """Yield the spans or log records."""
        for request in _split_requests(file) if _is_prefixed(file.head) else [file.read_all()]:
            try:
                items = _decode_traces_or_logs(request)
            except InputError as error:
                remedy = "The file is cut off or damaged: write or copy it again."
                raise file.error(str(error), remedy) from None
            yield from items


def _is_prefixed(head: bytes) -> bool:
    return head[:1] < b"\t" and head[_PREFIX_BYTES : _PREFIX_BYTES + 1] == b"\n"


def _split_requests(file: InputFile) -> Iterator[bytes]:
    is_first = True
    while prefix := file.read(_PREFIX_BYTES):
        size = int.from_bytes(prefix, "big")
        if size > MAX_RECORD_BYTES:
            raise file.error(TOO_LARGE, "The file may be damaged.")
        request = file.read(size)
        if len(prefix) + len(request) < _PREFIX_BYTES + size:
            if is_first:
                raise file.error("the first request is cut off")
            notify_cut(file.name)
            return
        is_first = False
        yield request


def _decode_traces_or_logs(request: bytes) -> Sequence[RawSpan | RawLog]:
    """Try both, since nothing on the wire says which a request holds."""
    try:
        return decode_protobuf_traces(request)
    except InputError:
        if logs := decode_protobuf_logs(request):
            return logs
        raise
