"""Chat transcripts: bare messages, lists of them, or records that hold them and an outcome."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

from spangate import conventions
from spangate.dialects.message_formats import to_genai
from spangate.json_record import Fields, JsonRecord
from spangate.jsonutil import Json, as_text, dump
from spangate.outcomes import record_failure
from spangate.readers import benchmark_records as benchmarks
from spangate.readers.conversation import Conversation
from spangate.readers.input_file import RepeatedFile
from spangate.readers.run_builder import Amount, RunBuilder, TrialNumber, fingerprint, set_apart
from spangate.trajectory import Span

_HOLDERS = ("messages", "traj", "trajectory", "conversation", "transcript", "history")
_IDENTIFIERS = ("id", "run_id", "trial")
_ROLE = re.compile(rb'"(?:role"\s*:|type"\s*:\s*"(?:human|constructor)")')
_MESSAGE_KEYS = ("content", "parts", "tool_calls", "function_call")


class _Chat(Struct, gc=False):
    case_id: str | int | None = None
    task_id: str | int | None = None
    trial: TrialNumber | None = None
    session_id: str | int | None = None
    reward: bool | float | None = None
    passed: bool | None = None
    critical: bool | None = None
    cost_usd: Amount | None = None
    duration_s: Amount | None = None
    error: Json = None
    tools: Json = None
    system: Json = None  # a system prompt is no step, and is not kept


def recognises(record: JsonRecord, fields: Fields) -> bool:
    if benchmarks.reader_for(fields):
        return True
    if not _ROLE.search(record.data):
        return False
    value = record.value()
    if "case_id" in fields and "trajectory" in fields and not _are_messages(value["trajectory"]):
        return False  # a results row that keeps its messages as well
    return _is_message(value) or _are_messages(value) or _holder(value) is not None


def read(records: Iterable[JsonRecord]) -> Iterator[Span]:
    decoded = ((record, record.value()) for record in records)
    first = next(decoded)
    if _is_message(first[1]):
        yield from _bare(chain([first], decoded))
        return
    copies: Counter[str] = Counter()
    for record, value in chain([first], decoded):
        chat = {"messages": value} if isinstance(value, list) else value
        if isinstance(chat, dict) and (benchmark := benchmarks.reader_for(chat)):
            for rows in benchmark(record, chat):
                yield from rows.spans
        else:
            yield from _chat(record, chat, copies).spans


def _bare(messages: Iterable[tuple[JsonRecord, Json]]) -> list[Span]:
    """The whole file is one transcript, and a fault is named by its message's line."""
    records, values = zip(*messages, strict=True)
    rows = RunBuilder("transcript", fingerprint({"messages": values}))
    conversation = Conversation(rows)
    for number, (record, message) in enumerate(zip(records, values, strict=True), 1):
        conversation.add(record, message, number)
    conversation.finish()
    return rows.spans


def _chat(record: JsonRecord, value: Json, copies: Counter[str]) -> RunBuilder:
    holder = _holder(value) or "messages"
    if not isinstance(value, dict) or not isinstance(value.get(holder), list):
        remedy = 'Write it as {"messages": [{"role": "user", "content": "Hi"}]}.'
        raise record.error("this record holds no list of messages", remedy)
    chat = record.convert(value, _Chat, "transcript")
    trace_id = fingerprint(value)
    case_id = chat.task_id if chat.case_id is None else chat.case_id
    if not any(key in value for key in _IDENTIFIERS):
        # With a file for each trial, and no number or time in it, equal trials make equal files.
        is_timed = b'"timestamp"' in record.data
        if isinstance(record.file, RepeatedFile) and case_id is not None and not is_timed:
            trace_id = fingerprint([trace_id, "file", record.file.number])
        trace_id = set_apart(trace_id, copies)
    rows = RunBuilder("transcript", trace_id, as_text(case_id) or None, chat.trial)
    rows.root.session, rows.root.cost_usd = as_text(chat.session_id) or None, chat.cost_usd or None
    if chat.error:
        record_failure(rows.root, as_text(chat.error))
    taken = {holder, *_Chat.__struct_fields__}
    rows.describe(
        {key: item for key, item in value.items() if key not in taken},
        {
            conventions.REWARD: None if chat.reward is None else float(chat.reward),
            conventions.RECORDED_PASS: chat.passed,
            conventions.CRITICAL: chat.critical,
            conventions.DURATION_S: chat.duration_s,
        },
    )
    model = value.get("model")
    Conversation(rows, model if isinstance(model, str) else None).add_all(record, value[holder])
    schemas = _schemas(chat.tools)
    for span in rows.spans:
        if span.kind == "tool":
            span.schema_json = schemas.get(span.name)
    return rows


def _schemas(tools: Json) -> dict[str, str]:
    """The schema of each tool's arguments, from the definitions that were sent to the model."""
    schemas = {}
    for tool in tools if isinstance(tools, list) else ():
        named = tool.get("function", tool) if isinstance(tool, dict) else None
        if isinstance(named, dict):
            schema = named.get("parameters") or named.get("input_schema")
            if isinstance(schema, dict):
                schemas[as_text(named.get("name"))] = dump(schema)
    return schemas


def _holder(value: Json) -> str | None:
    keys = _HOLDERS if isinstance(value, dict) else ()
    return next((key for key in keys if _are_messages(value.get(key))), None)


def _are_messages(value: Json) -> bool:
    return isinstance(value, list) and any(map(_is_message, value))


def _is_message(value: Json) -> bool:
    if not isinstance(value, dict) or _holder(value):
        return False
    if "role" in value:
        return any(key in value for key in _MESSAGE_KEYS)
    return "type" in value and bool(to_genai(value))
