"""Reads OpenHands' conversations: a list of events, an evaluation's rows, or a folder of events."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import Struct, field

from spangate.dialects.attributes import as_dict, as_name, get_first
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, iter_scalars
from spangate.readers.coding_tools import (
    STR_REPLACE_EDITOR,
    Edit,
    Patch,
    Read,
    Shell,
    Write,
    declare_tools,
)
from spangate.readers.conversation import Conversation
from spangate.readers.formats.coding_agents.openhands_events import (
    Event,
    EventAdder,
    Metrics,
    find_task,
)
from spangate.readers.formats.coding_agents.session_logs import MISSING_SUBAGENT
from spangate.readers.input_file import InputFile, is_regular_file, open_input
from spangate.readers.registry import Reader
from spangate.readers.run_builder import RunBuilder
from spangate.text import lazy_regex
from spangate.trajectory import Span

_TOOLS: Final = {
    **dict.fromkeys(("execute_bash", "terminal"), Shell("command")),
    **dict.fromkeys(("str_replace_editor", "file_editor"), STR_REPLACE_EDITOR),
    **dict.fromkeys(("read", "read_file"), Read("path", "file_path")),
    **dict.fromkeys(("edit", "edit_file"), Edit("path", "file_path")),
    **dict.fromkeys(("write", "write_file"), Write("path", "file_path")),
    **dict.fromkeys(("think", "finish", "task_tracker", "glob", "grep", "list_directory"), Read()),
    "apply_patch": Patch("patch"),
}
_EVENT_FILE: Final = lazy_regex(r"(?:event-)?(?P<number>\d{1,18})(?:-[0-9a-fA-F-]{8,})?\.json")
_SDK_KINDS: Final = (b'Event"', b'Observation"', b'"Condensation')
_LIMIT_REACHED: Final = lazy_regex(r"(?i)max(?:imum)? ?(?:iteration|budget)")
_STATE_FILE: Final = "base_state.json"


class _Row(Struct):
    """A row of an evaluation's `output.jsonl`. The oldest pair each action with its observation."""

    history: list[Event | list[Event]] | None = None
    instance_id: str | int | None = None
    instruction: Json = None
    metadata: dict[str, Json] | None = None
    metrics: Metrics | None = None
    error: Json = None
    report: Json = None
    test_result: Json = None  # its form is the benchmark's own


class _Stats(Struct):
    usage_to_metrics: dict[str, Metrics] = {}
    service_to_metrics: dict[str, Metrics] = {}  # its earlier name


class _State(Struct):
    """What the SDK keeps beside a conversation's events."""

    id: str | None = None
    agent: dict[str, Json] = {}
    workspace: dict[str, Json] = {}
    execution_status: str | None = None
    stats: _Stats = field(default_factory=_Stats)


class _Folder(NamedTuple):
    """A conversation that is kept with a file for each event."""

    path: Path

    def list_events(self) -> list[Path]:
        matches = ((_EVENT_FILE.fullmatch(p.name), p) for p in self.path.glob("events/*.json"))
        return [path for _, path in sorted((int(m["number"]), p) for m, p in matches if m)]

    def list_subagents(self) -> list[_Folder]:
        found = sorted(self.path.glob("subagents/*/events"))
        return [_Folder(each.parent) for each in found if not each.parent.is_symlink()]

    def list_files(self) -> Iterator[Path]:
        yield from self.list_events()
        yield from self.path.glob("event_cache/*.json")  # pages that repeat the events
        yield from (self.path / name for name in (_STATE_FILE, "metadata.json"))
        for subagent in self.list_subagents():
            yield from subagent.list_files()

    def load(self) -> tuple[list[Event], _State]:
        events = [_decode_event(record) for path in self.list_events() for record in _load(path)]
        states = _load(self.path / _STATE_FILE) if is_regular_file(self.path / _STATE_FILE) else []
        return events, states[0].decode(_State, "OpenHands state") if states else _State()


class OpenHandsReader(Reader):
    """The events of one conversation, or a row for each."""

    title = "OpenHands"
    precedence = 45

    def matches_record(self, record: JsonRecord) -> bool:
        """Match an event, or a row with events as its `history`."""
        fields = record.fields()
        if "history" in fields and ("instance_id" in fields or "test_result" in fields):
            is_evaluation = "test_result" in fields and "instruction" in fields
            history = bytes(fields["history"])
            has_actions = all(key in history for key in (b'"action"', b'"args"', b'"source"'))
            return is_evaluation or has_actions or b'"llm_message"' in history
        return _is_event(record)

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield one run if the records are events, and else a run for each row."""
        records = file.records(allow_cut=True)
        first = next(records)
        if "history" in first.fields():
            yield from (_read_row(record, file) for record in chain([first], records))
        elif folder := _find_folder(file):
            if Path(file.name).name != folder.list_events()[0].name:
                raise file.error("this is one event of a conversation", "Name its folder.")
            yield _read_conversation(*folder.load(), file, folder)
        else:
            events = [_decode_event(record) for record in chain([first], records)]
            yield _read_conversation(events, _State(), file)

    def find_linked_files(self, file: InputFile) -> Iterator[Path]:
        """Yield the rest of a conversation's folder, given its first event."""
        name = _EVENT_FILE.fullmatch(file.name.rpartition("/")[2].rpartition("\\")[2])
        folder = _find_folder(file) if name and int(name["number"]) == 0 else None
        if folder and any(map(_is_event, file.records())):
            yield from (path for path in folder.list_files() if path != Path(file.name))


def _is_event(record: JsonRecord) -> bool:
    keys = record.fields().keys()
    if "kind" in keys:
        kind = bytes(record.fields()["kind"])
        return keys >= {"id", "source", "timestamp"} and any(part in kind for part in _SDK_KINDS)
    has_body = keys >= {"action", "args"} or keys >= {"observation", "content", "extras"}
    return has_body and "source" in keys


def _find_folder(file: InputFile) -> _Folder | None:
    path = Path(file.name)
    is_event = path.parent.name == "events" and _EVENT_FILE.fullmatch(path.name)
    is_one = is_event and file.head.lstrip().startswith(b"{") and is_regular_file(path)
    return _Folder(path.parent.parent) if is_one else None


def _load(path: Path) -> list[JsonRecord]:
    with open_input(path) as file:
        if not (records := list(file.records())):
            raise file.error("the file is empty")
        return records


def _decode_event(record: JsonRecord) -> Event:
    return record.decode(Event, "OpenHands event")


def _read_conversation(
    events: list[Event], state: _State, file: InputFile, folder: _Folder | None = None
) -> RunBuilder:
    grows = events[0].timestamp is not None  # else its first event may be that of many
    model = as_name(as_dict(state.agent.get("llm")).get("model"))
    run = RunBuilder("openhands", [state.id, events[0]] if grows else events, grows=grows)
    run.root.session = state.id
    metrics = [*state.stats.usage_to_metrics.values(), *state.stats.service_to_metrics.values()]
    # Without a state file, the latest action has the totals so far.
    metrics = metrics or [event.llm_metrics for event in events if event.llm_metrics][-1:]
    failure = _add_events(run, run.conversation, events, metrics, file, folder)
    if state.execution_status == "stuck":
        failure = "the agent was stuck in a loop"
    if file.was_cut:
        run.mark_incomplete("its last event is cut off")
    elif state.execution_status == "running":
        run.mark_incomplete("its log was saved before it ended", file)
    _end(run, metrics, model, failure, as_name(state.workspace.get("working_dir")))
    return run


def _read_row(record: JsonRecord, file: InputFile) -> RunBuilder:
    row = record.decode(_Row, "row of an OpenHands evaluation")
    if "history" not in record.fields():
        raise record.error("this row of an OpenHands evaluation has no `history`")
    settings = row.metadata or {}
    model = as_name(as_dict(get_first(settings, "llm_config", "llm")).get("model"))
    run = RunBuilder("openhands", row, case_id=row.instance_id, model=model)
    events = [e for item in row.history or () for e in (item if isinstance(item, list) else [item])]
    metrics = [row.metrics] if row.metrics else []
    failure = _add_events(run, run.conversation, events, metrics, file)
    if run.root.input_json is None:
        run.set_goal(row.instruction)
    resolved = as_dict(row.report or as_dict(row.test_result).get("report")).get("resolved")
    run.describe(passed=bool(resolved) if resolved in (True, False) else None)
    if not events:
        run.mark_path_unknown("its row has no events")
    _end(run, metrics, model, as_text(row.error) or failure)
    return run


def _add_events(
    run: RunBuilder,
    chat: Conversation,
    events: list[Event],
    metrics: list[Metrics],
    file: InputFile,
    folder: _Folder | None = None,
) -> str | None:
    """Add a conversation's events, and return the error that it ended with, if any."""
    usages = {u.response_id: u for each in metrics for u in each.token_usages if u.response_id}
    adder = EventAdder(run, chat, usages, file)
    # The SDK logs each sub-agent in a folder of its own, which only its task ties to a call.
    subagents = [(each, each.load()[0]) for each in (folder.list_subagents() if folder else ())]
    has_logs = bool(subagents)

    def add_subagents(caller: Span | None) -> None:
        arguments = caller.input if caller else {}
        for subagent in list(subagents):
            own_folder, own_events = subagent
            if not caller or find_task(own_events) in iter_scalars(arguments):
                subagents.remove(subagent)
                name = as_name(as_dict(arguments).get("subagent_type")) or "sub-agent"
                own_chat = run.start_subagent(name, caller or chat.agent)
                _add_events(run, own_chat, own_events, metrics, file, own_folder)

    # A client that reconnects is sent earlier events again.
    unique = {id(e) if e.id in (None, -1) else (e.id, str(e.timestamp)): e for e in events}
    for number, event in enumerate(unique.values(), 1):
        adder.add(event, number)
        if event.action == "system":
            run.root.version = as_name(event.args.get("openhands_version"))
        elif event.kind == "ObservationEvent" and event.tool_name in ("task", "delegate"):
            add_subagents(chat.find_call(event.tool_call_id or ""))
            if not has_logs:
                run.mark_incomplete(MISSING_SUBAGENT, file)
    add_subagents(None)
    return adder.failure


def _end(
    run: RunBuilder,
    metrics: list[Metrics],
    model: str | None,
    failure: str | None,
    folder: str | None = None,
) -> None:
    """Record how a run ended, what it used, and what its tools do."""
    turns = [span for span in run.spans if span.kind == "model"]
    model = model or next((turn.model for turn in turns if turn.model), None)
    run.root.name = OpenHandsReader.title
    run.root.cost_usd = sum(each.accumulated_cost for each in metrics) or None
    is_exhausted = _LIMIT_REACHED.search(failure or "") is not None
    run.describe(model=model, exhausted=is_exhausted)
    if failure and not is_exhausted:
        run.set_crashed(failure)
    for turn in turns:
        turn.model = turn.model or model
    # Events leave out the usage of plain replies, of rejected responses and of the condenser.
    totals = [total for each in metrics if (total := each.accumulated_token_usage)]
    if sum(t.prompt_tokens for t in totals) > sum(turn.input_tokens or 0 for turn in turns):
        for total in filter(lambda total: total.prompt_tokens, totals):
            own_model = total.model if total.model not in ("", "default") else None
            run.add_usage_total(total.to_usage(), model=own_model or model)
    declare_tools(run.spans, _TOOLS, folder)
