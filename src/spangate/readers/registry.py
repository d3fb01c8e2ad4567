"""Which format a file has, and the one way from a file to redacted spans."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from spangate import json_record as limits
from spangate.dialects import normalize_and_redact
from spangate.dialects.raw_span import RawLog, RawSpan
from spangate.errors import InputError
from spangate.json_record import CutOffError, Fields, JsonRecord
from spangate.otlp import json_decoder as otlp
from spangate.otlp import protobuf_decoder as otlp_protobuf
from spangate.readers.formats import console_exporter as console
from spangate.readers.input_file import (
    File,
    InputFile,
    is_json_lines,
    is_regular_file,
    notify_cut,
    open_input,
    read_records,
    require_text,
)
from spangate.readers.run_builder import redacted
from spangate.redaction import Redactor
from spangate.trajectory import Span

Item = Span | RawSpan | RawLog


class _Format(NamedTuple):
    recognises: Callable[[JsonRecord, Fields], bool]
    read: Callable[[Iterable[JsonRecord]], Iterator[Item]]


@cache
def _formats() -> tuple[_Format, ...]:
    """Loaded only for a file that its first bytes do not give away."""
    from spangate.readers import result_rows as results
    from spangate.readers.formats import atif, jaeger, step_log, transcripts
    from spangate.readers.formats import results as result_runs

    return (
        _Format(otlp.recognises, otlp.read),
        _Format(jaeger.recognises, jaeger.read),
        _Format(console.recognises, console.read),
        _Format(atif.recognises, atif.read),
        _Format(step_log.recognises, step_log.read),
        _Format(transcripts.recognises, transcripts.read),
        _Format(results.recognises, result_runs.read),
    )


_RECORDS_TRIED = 10  # so that an odd first line is named, rather than the whole file refused
_KNOWN = (
    "spangate reads OTLP (JSON or protobuf), Jaeger JSON, the console exporter's output, ATIF, "
    "chat transcripts, results files and step logs."
)
_JSON_BELOW = re.compile(rb'\n[{\[]\s*["{]')  # under a title, a comment or a code fence
_PACKED = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2", b"\xfd7zXZ": "xz"}


class UnknownFormatError(InputError):
    """Nothing is wrong with the file, except that it holds no runs."""


def read(file: File, redactor: Redactor) -> Iterator[Span]:
    """A file's spans, normalised and redacted. The same content gives the same spans."""
    with open_input(file) as source:
        try:
            items = contents(source)
            first = next(items, None)
            if isinstance(first, Span):
                yield from redacted(chain([first], items), redactor)  # type: ignore[arg-type]
            elif first is not None:
                yield from normalize_and_redact(chain([first], items), redactor)  # type: ignore[arg-type]
        except RecursionError:
            raise InputError(limits.TOO_DEEP, file=source.name) from None


def contents(source: InputFile) -> Iterator[Item]:
    """Recognise the file now, and read it as the result is used. Nothing is redacted yet."""
    start = source.head.removeprefix(codecs.BOM_UTF8).lstrip()
    for magic, packing in _PACKED.items():
        if source.head.startswith(magic):
            problem = f"{packing} files are not read"
            raise UnknownFormatError(problem, file=source.name, remedy="Unpack it, or use gzip.")
    if otlp_protobuf.recognises(source.head):
        return otlp_protobuf.read(source)
    if console.is_printed(source.head):
        return console.read(console.printed_records(source))
    if otlp.START.match(start):
        return _read_otlp(source)
    require_text(source)
    if start and not start.startswith((b"{", b"[")) and not _JSON_BELOW.search(start):
        raise UnknownFormatError("neither JSON nor OTLP protobuf", file=source.name, remedy=_KNOWN)
    found, tried = read_records(source), []
    for record in islice(found, _RECORDS_TRIED):
        tried.append(record)
        fields = record.fields()
        for candidate in _formats():
            if candidate.recognises(record, fields):
                return candidate.read(chain(tried, found))
    if not tried:
        raise UnknownFormatError("the file is empty", file=source.name, remedy=_KNOWN)
    raise UnknownFormatError(
        "this JSON is in no format that spangate knows",
        file=source.name,
        line=tried[0].line,
        remedy=_KNOWN,
    )


def _read_otlp(source: InputFile) -> Iterator[Item]:
    """Its start has settled what it is, so nothing more is read until it is asked for."""
    yield from otlp.read(read_records(source))


def can_split(file: File) -> bool:
    """Whether `read_range` can read it: plain OTLP JSON lines on disk."""
    if not is_regular_file(file):
        return False
    with open_input(file) as source:
        head = source.head.removeprefix(codecs.BOM_UTF8)
        return not source.packed and bool(otlp.START.match(head)) and is_json_lines(head)


def read_range(file: File, start: int, end: int, redactor: Redactor) -> Iterator[Span]:
    """The spans of the lines that begin at a byte from `start` up to, but not at, `end`."""
    try:
        yield from normalize_and_redact(_range(Path(file), start, end), redactor)
    except InputError:
        # Only a reading from the top knows the line's number, and whether it is the last.
        with open_input(file) as source:
            for _ in contents(source):
                pass
        raise


def _range(path: Path, start: int, end: int) -> Iterator[RawSpan | RawLog]:
    with path.open("rb", buffering=limits.MIB) as stream:
        if start:
            stream.seek(start - 1)
            stream.readline(limits.MAX_RECORD_BYTES)
        position = stream.tell()
        while position < end and (line := stream.readline(limits.MAX_RECORD_BYTES + 1)):
            record = JsonRecord(str(path), None, line.removeprefix(codecs.BOM_UTF8))
            if len(line) > limits.MAX_RECORD_BYTES:
                raise record.error(limits.TOO_LARGE)
            try:
                yield from otlp.read_record(record) if record.data.lstrip() else ()
            except CutOffError:
                if not position or stream.read(limits.MIB).strip():
                    raise
                notify_cut(record.file)
            position += len(line)
