"""Reads MLflow's traces, in versions 2 and 3 of their schema."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Final

from msgspec import Struct

from spangate.dialects.attributes import (
    Attributes,
    as_count,
    as_dict,
    decode_json,
    set_if_known,
)
from spangate.dialects.raw_span import RawSpan
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.readers.formats.traces.exported_spans import (
    ExportLayout,
    Time,
    build_root,
    mark_omissions,
    read_plain_span,
)
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.stored_names import SPAN_COUNT

_TYPE: Final = "mlflow.spanType"
_CALL_TYPES: Final = ("CHAT_MODEL", "LLM", "TOOL", "RETRIEVER")
# What a trace's metadata says of it as a whole, and the attribute that says the same of a span.
_SUMMARY_KEYS: Final = {
    "mlflow.traceInputs": "mlflow.spanInputs",
    "mlflow.traceOutputs": "mlflow.spanOutputs",
    "mlflow.trace.tokenUsage": "mlflow.chat.tokenUsage",
    "mlflow.trace.cost": "mlflow.llm.cost",
}


def _is_info(keys: Set[str]) -> bool:
    return keys >= {"trace_id", "trace_location"} or keys >= {"request_id", "experiment_id"}


_INFO_LAYOUT: Final = ExportLayout("MLflow trace", _is_info, ("info", "traces"))
_LAYOUT: Final = ExportLayout(
    "valid MLflow trace", lambda keys: "info" in keys or _is_info(keys), ("traces",)
)


class _Info(Struct, gc=False):
    """Each pair of fields is version 3's, then version 2's."""

    trace_id: str | None = None
    request_id: str | None = None
    request_time: Time = None
    timestamp_ms: Time = None
    execution_duration_ms: Json = None
    execution_time_ms: Json = None
    state: str | None = None
    status: str | None = None
    trace_metadata: Attributes | None = None
    request_metadata: Attributes | None = None
    tags: Attributes | None = None


class _Data(Struct, gc=False):
    spans: list[Attributes] | None = None


class _Trace(Struct, gc=False):
    info: _Info
    data: _Data | None = None


class MlflowReader(Reader):
    """What `Trace.to_json()` and the `mlflow traces` command write, with or without the spans."""

    title = "MLflow traces"
    precedence = 66
    yields_spans = True

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a trace's `info`, on its own or beside its `data`."""
        return _INFO_LAYOUT.matches(record)

    def read(self, file: InputFile) -> Iterator[RawSpan]:
        """Yield the spans of each trace."""
        spans = (span for item in _LAYOUT.read(file) for span in _read_trace(*item))
        return mark_omissions(spans, file)


def _read_trace(record: JsonRecord, fields: Attributes) -> Iterator[tuple[RawSpan, bool]]:
    """Yield a trace's spans, each with whether it is a call."""
    trace = record.convert(fields if "info" in fields else {"info": fields}, _Trace, "MLflow trace")
    info, listed = trace.info, (trace.data and trace.data.spans) or ()
    metadata = info.trace_metadata or info.request_metadata or {}
    spans = [read_plain_span(record, span, "MLflow span") for span in listed]
    _restore_names(spans)
    for span in spans or [_build_root(record, info, metadata)]:
        if _TYPE not in span.attributes:  # another instrumentation's, encoded as MLflow's own are
            span.attributes = {key: decode_json(value) for key, value in span.attributes.items()}
        if span.parent_id is None:
            for key, value in {**metadata, **(info.tags or {})}.items():
                if key == "mlflow.trace.session" or not key.startswith("mlflow."):
                    span.attributes.setdefault(key, value)
            if count := as_count(as_dict(metadata.get("mlflow.trace.sizeStats")).get("num_spans")):
                span.attributes[SPAN_COUNT] = count - 1
        yield span, decode_json(span.attributes.get(_TYPE)) in _CALL_TYPES


def _restore_names(spans: list[RawSpan]) -> None:
    """Undo the numbering by which earlier releases made `search` into `search_1` and `search_2`."""
    names = {span.name for span in spans}
    if len(names) < len(spans):
        return
    offered = "".join({str(span.attributes.get("mlflow.chat.tools")) for span in spans})
    for span in spans:
        name, _, number = span.name.rpartition("_")
        if number.isdecimal() and {f"{name}_1", f"{name}_2"} <= names and name not in names:
            function = decode_json(span.attributes.get("mlflow.spanFunctionName"))
            if function != span.name and f'"{span.name}"' not in offered:
                span.name = name


def _build_root(record: JsonRecord, info: _Info, metadata: Attributes) -> RawSpan:
    """Return a root with what a trace's metadata says, as it was exported without spans."""
    if not (own_id := info.trace_id or info.request_id):
        raise record.error("not a valid MLflow trace: it has no id")
    attributes: Attributes = {_TYPE: "AGENT"}
    for key, attribute in _SUMMARY_KEYS.items():
        set_if_known(attributes, attribute, metadata.get(key))
    duration_ms = info.execution_duration_ms or info.execution_time_ms
    root = build_root(own_id, info.request_time or info.timestamp_ms, duration_ms, attributes)
    root.failed = (info.state or info.status) == "ERROR"
    return root
