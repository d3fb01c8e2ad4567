"""Reads what `codex exec --json` prints.

It shows what Codex did, but not the prompt, the model or where each response began.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from spangate.dialects.attributes import as_dict
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, dump
from spangate.readers.formats.coding_agents import session_logs
from spangate.readers.formats.coding_agents.codex_items import TOOLS, Item
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.run_builder import RunBuilder
from spangate.trajectory import Span

_START: Final = "thread.started"


class _Item(Item, gc=False):
    text: str = ""
    query: Json = None
    prompt: Json = None


class _Event(Struct, gc=False):
    type: str
    thread_id: str | None = None
    item: _Item | None = None
    usage: dict[str, Json] | None = None
    error: Json = None


class CodexExecReader(Reader):
    """An event for the start and the end of each turn, and of each item in it."""

    title = "`codex exec --json`"
    precedence = 70

    def matches_record(self, record: JsonRecord) -> bool:
        """Match the event that opens a thread."""
        return "thread_id" in record.fields() and record.value().get("type") == _START

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each thread."""
        records: list[tuple[_Event, JsonRecord]] = []
        for record in file.records(allow_cut=True):
            event = record.decode(_Event, "event of `codex exec`")
            if records and event.thread_id not in (None, records[0][0].thread_id):
                yield _read_run(records, file)
                records = []
            records.append((event, record))
        yield _read_run(records, file)


def _read_run(records: list[tuple[_Event, JsonRecord]], file: InputFile) -> RunBuilder:
    # A resumed thread prints only what is new, and nothing but its content tells that apart.
    run = RunBuilder("codex-exec", [event for event, _ in records], name="codex")
    run.root.name, run.root.session = "Codex", records[0][0].thread_id
    run.describe(model_calls_unknown=True)
    usage, has_ended = None, False
    calls: dict[str | None, Span] = {}
    for event, record in records:
        run.conversation.number = record.line or 0
        if event.item:
            _add_item(run, event.item, calls, file)
        elif event.type == _START:  # resumed, and its ids start again
            calls = {}
        elif event.type.startswith("turn."):
            has_ended = event.type != "turn.started"
            usage = event.usage or usage  # the thread's, so far
            if event.type == "turn.failed":
                error = as_dict(event.error).get("message") or event.error or event.type
                session_logs.add_api_error(run.conversation, as_text(error), None)
    if usage:
        run.add_usage_total(usage)
    if not has_ended:
        run.mark_incomplete("it stops in the middle of a turn", file)
    session_logs.finish_session(run, TOOLS, None, file)
    return run


def _add_item(run: RunBuilder, item: _Item, calls: dict[str | None, Span], file: InputFile) -> None:
    agent = run.conversation
    if item.type == "agent_message":
        agent.add_response()
        agent.add_text(item.text)
    elif call := _read_call(item):
        span = calls.get(item.id)
        if span is None:  # an item is printed as it starts, and again as it ends
            agent.add_response()
            span = calls[item.id] = agent.add_call(item.id, *call)
        elif item.query:  # it is known only at the end
            span.input_json = dump(call[1])
        item.end_call(agent, span)
        if item.type == "collab_tool_call" and item.tool == "spawn_agent":
            run.mark_incomplete("it does not show what its sub-agents did", file)
    elif item.type not in ("reasoning", "todo_list", "error"):
        run.mark_path_unknown("it has an item of an unknown type")


def _read_call(item: _Item) -> tuple[str, Json] | None:
    if item.type == "web_search":
        return item.type, {"query": item.query}
    if item.type == "collab_tool_call":
        return as_text(item.tool) or item.type, {"message": item.prompt}
    return item.read_call() if item.is_call else None
