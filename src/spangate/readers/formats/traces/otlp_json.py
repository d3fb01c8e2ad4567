"""Reads files of OTLP JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from spangate.dialects.raw_span import RawLog, RawSpan
from spangate.json_record import JsonRecord
from spangate.otlp.json_decoder import decode_json_record
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.text import lazy_regex

_SIGNAL: Final = r"resource_?(?:[sS]pans|[lL]ogs|[mM]etrics)"
_KEY: Final = lazy_regex(f"{_SIGNAL}|batches")
# Tempo's and Jaeger's APIs wrap the request in `trace` and `result`.
_START: Final = re.compile(rf'\s*\{{\s*(?:"(?:trace|result)"\s*:\s*\{{\s*)?"{_SIGNAL}"'.encode())


class OtlpJsonReader(Reader):
    """One export request, or one per line as the Collector's file exporter writes them."""

    title = "OTLP JSON"
    precedence = 80
    yields_spans = True
    splittable = True

    def matches_file(self, file: InputFile) -> bool:
        """Match a file that starts with a request, which spares parsing it to find out."""
        return bool(_START.match(file.head))

    def matches_record(self, record: JsonRecord) -> bool:
        """Match `resourceSpans`, `resourceLogs`, `resourceMetrics` or Tempo's `batches`."""
        return any(map(_KEY.fullmatch, record.fields())) or bool(_START.match(record.data))

    def read(self, file: InputFile) -> Iterator[RawSpan | RawLog]:
        """Yield the spans and log records. Metrics are skipped."""
        for record in file.records(allow_cut=True):
            items = decode_json_record(record)
            if first := next(items, None):
                yield first
                yield from items
            elif record.fields() and not self.matches_record(record):
                raise record.error("not an OTLP request like the file's others", "Remove the line.")
