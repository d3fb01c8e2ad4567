"""Reads LangSmith's runs: whole, nested or flat, or as the posts and patches that its SDK sends.

What LangSmith calls a run is a span here.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Final

from msgspec import Struct

from spangate.dialects import usage
from spangate.dialects.attributes import (
    Attributes,
    as_dict,
    get_first,
    is_langchain_internal,
    set_if_known,
)
from spangate.dialects.genai import translate_request
from spangate.dialects.raw_span import RawSpan
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.readers.formats.traces.exported_spans import (
    ExportLayout,
    Time,
    mark_omissions,
    to_span_id,
    to_trace_id,
)
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.timestamps import parse_timestamp
from spangate.stored_names import SPAN_COUNT

# A run that has ended waits for so many others, in case one more patch follows.
MAX_ENDED_RUNS_HELD: Final = 64

_CALL_TYPES: Final = ("llm", "tool", "retriever")
_OTHER_TYPES: Final = ("chain", "embedding", "prompt", "parser")
_UUID_CHARS: Final = 36


def _is_run(keys: Set[str]) -> bool:
    is_whole = keys >= {"run_type", "name"} and not keys.isdisjoint(("trace_id", "start_time"))
    is_patch = "dotted_order" in keys or keys >= {"operation", "end_time", "parent_run_id"}
    return (is_whole or is_patch) and ("id" in keys or "run_id" in keys)


_LIST_KEYS: Final = ("runs", "traces", "post", "patch")
_LAYOUT_TO_MATCH: Final = ExportLayout("", _is_run, _LIST_KEYS)
# A patch need have no more than the id of its run.
_LAYOUT: Final = ExportLayout(
    "LangSmith run", lambda keys: _is_run(keys) or ("id" in keys and "runs" not in keys), _LIST_KEYS
)


class _Run(Struct, gc=False):
    id: str
    name: str = ""
    run_type: str | None = None
    trace_id: str | None = None
    parent_run_id: str | None = None
    dotted_order: str = ""  # a time and an id for the root, and for each run down to this one
    child_run_ids: list[str] = []
    start_time: Time = None
    end_time: Time = None
    status: str | None = None
    error: Json = None
    inputs: Json = None
    outputs: Json = None
    extra: Json = None
    reference_example_id: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_token_details: Attributes | None = None
    completion_token_details: Attributes | None = None
    total_cost: float | None = None
    custom_metadata: Json = None  # the `langsmith` command's name for `extra.metadata`


class LangsmithReader(Reader):
    """Runs from the API, the SDK, the `langsmith` command or a bulk export saved as JSON."""

    title = "LangSmith runs"
    precedence = 67
    yields_spans = True

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a run with a `run_type` or a `dotted_order`, or a list of them."""
        return _LAYOUT_TO_MATCH.matches(record)

    def read(self, file: InputFile) -> Iterator[RawSpan]:
        """Yield a span for each run."""
        return mark_omissions((_read_run(*run) for run in _merge_patches(file)), file)


def _merge_patches(file: InputFile) -> Iterator[tuple[JsonRecord, Attributes]]:
    """Yield each run once, with the fields from all the records that have its id."""
    running: dict[str, tuple[JsonRecord, Attributes]] = {}
    ended: dict[str, tuple[JsonRecord, Attributes]] = {}
    for record, item in _LAYOUT.read(file):
        place = JsonRecord(record.file, record.line, b"")  # for errors, without keeping the data
        for fields in _flatten(record, item):
            run_id = as_text(fields.get("id"))
            _, earlier = (running if run_id in running else ended).pop(run_id, (place, {}))
            if fields.get("extra") and earlier.get("extra"):
                fields["extra"] = as_dict(earlier["extra"]) | as_dict(fields["extra"])
            # A post has empty outputs, and may come after its patch.
            run = fields | earlier | {key: value for key, value in fields.items() if value}
            (ended if "run_type" in run and "end_time" in run else running)[run_id] = place, run
            if len(ended) > MAX_ENDED_RUNS_HELD:
                yield ended.pop(next(iter(ended)))
    yield from ended.values()
    yield from running.values()


def _flatten(record: JsonRecord, item: Attributes) -> Iterator[Attributes]:
    """Yield a run and those nested in it, each with only the fields that are set."""
    groups = as_dict(item.get("token_usage")) | as_dict(item.get("costs"))  # the command's
    run = {key: value for key, value in (groups | item).items() if value is not None}
    set_if_known(run, "id", get_first(run, "id", "run_id"))
    if "outputs" in item or "error" in item:
        run["has_outcome"] = True
    children = run.pop("child_runs", [])
    yield run
    for child in _LAYOUT.find_items(record, children):
        child["parent_run_id"] = child.get("parent_run_id") or run.get("id")
        child["trace_id"] = child.get("trace_id") or get_first(run, "trace_id", "id")
        yield from _flatten(record, child)


def _read_run(record: JsonRecord, fields: Attributes) -> tuple[RawSpan, bool]:
    """Return a run as a span with the attributes of LangSmith's dialect, and if it is a call."""
    run = record.convert(fields, _Run, "LangSmith run")
    kind = (run.run_type or "chain").lower()  # only the patch of this one is in the file
    if kind not in _CALL_TYPES and kind not in _OTHER_TYPES:
        raise record.error("a LangSmith run has a `run_type` that spangate does not know")
    line = [part[-_UUID_CHARS:] for part in run.dotted_order.split(".")]
    parent_id = run.parent_run_id or (line[-2] if len(line) > 1 else None)
    trace_id = run.trace_id or line[0] or (None if parent_id else run.id)
    if not (trace_id and (span_id := to_span_id(run.id))):
        raise record.error("a LangSmith run has no `id` or no `trace_id`")
    attributes: Attributes = {"langsmith.span.kind": kind}
    if kind in _CALL_TYPES or not parent_id:  # any other only repeats what is below it
        _add_content(run, kind, attributes)
    if not parent_id:
        _add_trace_facts(run, attributes)
    span = RawSpan(
        to_trace_id(trace_id),
        span_id,
        to_span_id(parent_id),
        run.name,
        parse_timestamp(run.start_time),
        parse_timestamp(run.end_time),
        attributes,
        failed=bool(run.error) or run.status == "error",
        status_message=as_text(run.error).partition("Traceback (most recent call last)")[0].strip()
        or as_text(run.error),
        dropped=run.run_type is None or not (run.status or "has_outcome" in fields),
    )
    return span, kind in _CALL_TYPES


def _add_content(run: _Run, kind: str, attributes: Attributes) -> None:
    extra = as_dict(run.extra)
    metadata = as_dict(extra.get("metadata") or run.custom_metadata)
    if run.inputs or run.outputs:  # the SDK empties both when it is told to hide them
        set_if_known(attributes, "gen_ai.prompt", run.inputs)
        set_if_known(attributes, "gen_ai.completion", run.outputs or None)
    if kind == "tool":
        set_if_known(attributes, "gen_ai.tool.call.id", extra.get("tool_call_id"))
        _add_metadata(run, attributes)
        return
    if kind == "llm":
        parameters = as_dict(extra.get("invocation_params"))
        model = metadata.get("ls_model_name") or get_first(parameters, "model", "model_name")
        set_if_known(attributes, "gen_ai.request.model", model)
        set_if_known(attributes, "gen_ai.provider.name", metadata.get("ls_provider"))
        translate_request(attributes, parameters)
    # The server fills these in, with zeros if it knows none. A root's are the trace's totals.
    totals = {
        "input_tokens": run.prompt_tokens,
        "output_tokens": run.completion_tokens,
        "input_token_details": run.prompt_token_details,
        "output_token_details": run.completion_token_details,
    }
    counts = totals if run.prompt_tokens or run.completion_tokens else None
    if counts := metadata.get("usage_metadata") or counts:
        attributes[usage.RESPONSE] = {"usage_metadata": counts}
    set_if_known(attributes, usage.COST, run.total_cost or None)


def _add_metadata(run: _Run, attributes: Attributes) -> None:
    for key, value in as_dict(as_dict(run.extra).get("metadata") or run.custom_metadata).items():
        if not is_langchain_internal(key):
            attributes[f"langsmith.metadata.{key}"] = value


def _add_trace_facts(run: _Run, attributes: Attributes) -> None:
    _add_metadata(run, attributes)
    set_if_known(attributes, "langsmith.reference_example_id", run.reference_example_id)
    if run.child_run_ids:
        attributes[SPAN_COUNT] = len(run.child_run_ids)
