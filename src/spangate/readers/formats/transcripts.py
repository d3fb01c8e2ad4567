"""Reads chat transcripts: bare messages, lists of them, or records that add an outcome."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from types import ModuleType
from typing import Final

from msgspec import Struct

from spangate.dialects.message_formats import to_genai
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.readers.benchmark_records import find_benchmark
from spangate.readers.formats import speakers
from spangate.readers.formats.coding_agents import mini_swe_agent
from spangate.readers.input_file import InputFile, RepeatedFile
from spangate.readers.registry import Reader
from spangate.readers.run_builder import Amount, RunBuilder, TrialNumber, fingerprint
from spangate.text import lazy_regex

_MESSAGES_KEYS: Final = ("messages", "traj", "trajectory", "conversation", "transcript", "history")
_ID_KEYS: Final = ("id", "run_id", "trial")
_CONTENT_KEYS: Final = ("content", "parts", "tool_calls", "function_call")
_ROLE: Final = lazy_regex(rb'"(?:(?:role|part_kind)"\s*:|type"\s*:\s*"(?:human|ai|constructor)")')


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
    system: Json = None  # listed so that it is not kept: a system prompt is not a step


class TranscriptReader(Reader):
    """Messages in any provider's form, including the records that benchmarks put around them."""

    title = "chat transcripts"
    precedence = 20  # many other formats contain messages too

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a message, a list of messages, or a record that holds such a list."""
        fields = record.fields()
        if find_benchmark(fields):
            return True
        if not _ROLE.search(record.data):
            return False
        value = record.value()
        if fields.keys() >= {"case_id", "trajectory"} and not _are_messages(value["trajectory"]):
            return False  # a results row that keeps its messages as well
        return _is_message(value) or _are_messages(value) or _find_messages_key(value) is not None

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield one run if the records are messages, and else the runs in each record."""
        decoded = ((record, record.value()) for record in file.records())
        first = next(decoded)
        if _is_message(first[1]):
            yield _read_bare_messages(chain([first], decoded), file)
            return
        copies: Counter[str] = Counter()
        for record, value in chain([first], decoded):
            chat = {"messages": value} if isinstance(value, list) else value
            if isinstance(chat, dict) and (read_benchmark := find_benchmark(chat)):
                yield from read_benchmark(record, chat)
            else:
                yield read_chat(record, chat, copies, file)


def _read_bare_messages(decoded: Iterable[tuple[JsonRecord, Json]], file: InputFile) -> RunBuilder:
    records, messages = zip(*decoded, strict=True)
    if variant := _find_variant(messages):
        run = RunBuilder(variant.FORMAT_NAME, [variant.FORMAT_NAME, {"messages": messages}])
        variant.add_steps(run, messages, records[0], file)
        return run
    run = RunBuilder("transcript", {"messages": messages})
    for record, message in zip(records, messages, strict=True):
        run.add_messages([message], record)  # one at a time, so that an error names its line
    return run


def read_chat(
    record: JsonRecord, value: Json, copies: Counter[str], file: InputFile, identity: Json = None
) -> RunBuilder:
    """Return the run in a record that holds messages. One with an `identity` may grow."""
    messages_key = _find_messages_key(value) or "messages"
    if not isinstance(value, dict) or not isinstance(value.get(messages_key), list):
        remedy = 'Write it as {"messages": [{"role": "user", "content": "Hi"}]}.'
        raise record.error("this record has no list of messages", remedy)
    chat = record.convert(value, _Chat, "transcript")
    case_id = chat.task_id if chat.case_id is None else chat.case_id
    has_id = any(key in value for key in _ID_KEYS)
    content: Json = value
    # With one file per trial, and no id or time in it, equal trials make equal files.
    if isinstance(record.file, RepeatedFile) and case_id is not None and not has_id:
        is_timed = b'"timestamp"' in record.data
        content = value if is_timed else [fingerprint(value), "file", record.file.number]
    variant = _find_variant(value[messages_key])
    run = RunBuilder(
        variant.FORMAT_NAME if variant else "transcript",
        [variant.FORMAT_NAME, content] if variant else identity or content,
        case_id=case_id,
        trial=chat.trial,
        model=value["model"] if isinstance(value.get("model"), str) else None,
        copies=None if has_id or identity else copies,
        grows=bool(identity),
    )
    run.root.session, run.root.cost_usd = as_text(chat.session_id) or None, chat.cost_usd or None
    if chat.error:
        run.set_crashed(chat.error)
    known = {messages_key, *_Chat.__struct_fields__}
    run.describe(
        {key: item for key, item in value.items() if key not in known},
        reward=chat.reward,
        passed=chat.passed,
        critical=chat.critical,
        duration_s=chat.duration_s,
    )
    if variant:
        variant.add_steps(run, value[messages_key], record, file)
    else:
        run.add_messages(value[messages_key], record)
    run.set_tool_definitions(chat.tools)
    return run


def _find_variant(messages: Sequence[Json]) -> ModuleType | None:
    """Return the module that reads these messages, if their roles do not tell the whole story."""
    return next((each for each in (mini_swe_agent, speakers) if each.matches(messages)), None)


def _find_messages_key(value: Json) -> str | None:
    keys = _MESSAGES_KEYS if isinstance(value, dict) else ()
    return next((key for key in keys if _are_messages(value.get(key))), None)


def _are_messages(value: Json) -> bool:
    return isinstance(value, list) and any(map(_is_message, value))


def _is_message(value: Json) -> bool:
    if not isinstance(value, dict) or _find_messages_key(value):
        return False
    if "role" in value:
        return any(key in value for key in _CONTENT_KEYS)
    return ("type" in value or "kind" in value) and bool(to_genai(value))
