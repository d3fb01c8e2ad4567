"""Reads Claude Code's session logs, which it keeps in `~/.claude/projects`.

A session is one run. Its sub-agents' lines are among its own, or else in files of their own: at
first `agent-ID.jsonl` beside it, and now in the folder `SESSION/subagents`.
"""

from __future__ import annotations

import heapq
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, dropwhile, groupby
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import Struct, field

from spangate.dialects.attributes import as_dict, as_name
from spangate.errors import InputError
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.readers.conversation import Conversation
from spangate.readers.formats.coding_agents import session_logs
from spangate.readers.formats.coding_agents.claude_code_messages import (
    Block,
    ClaudeSession,
    Details,
    Message,
    require_message,
)
from spangate.readers.input_file import InputFile, open_input, read_json
from spangate.readers.registry import Reader
from spangate.readers.run_builder import Amount, RunBuilder
from spangate.readers.timestamps import parse_timestamp
from spangate.text import lazy_regex

MAX_CACHED_FAMILIES: Final = 256

_MARKER: Final = lazy_regex(
    rb'"(?:parentUuid|promptUuid|leafUuid|isSnapshotUpdate|queue-operation)"'
)
_AFTER_ANY_TIME: Final = "~"
_WHAT: Final = "Claude Code line"
_ROLES: Final = ("user", "assistant")
# The keys that show the format: those of a message, and those of what may come before the first.
_SIGNATURES: Final = (
    {"type", "sessionId", "uuid", "message"},
    {"type", "sessionId", "parentUuid"},
    {"type", "sessionId", "operation"},
    {"type", "sessionId", "toolUseId"},
    {"type", "messageId", "snapshot"},
    {"type", "leafUuid"},
)


class _Attachment(Struct, gc=False):
    type: str = ""
    prompt: str | list[Block] | None = None


class _Line(Struct, rename="camel", gc=False):
    type: str
    session_id: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None  # in its place, after a compaction
    timestamp: str = ""
    cwd: str | None = None
    version: Json = None
    is_sidechain: bool | None = None
    agent_id: str | None = None
    forked_from: Json = None
    message: Message | str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    tool_use_result: Details = None
    tool_denial_kind: Json = None
    attachment: _Attachment | None = None
    # Of a `cost-state` line, which Claude Code writes as it exits.
    total_cost_usd: Amount | None = field(default=None, name="totalCostUSD")
    has_unknown_model_cost: bool | None = None
    start_time: Json = None


class _Entry(NamedTuple):
    line: _Line
    number: int  # of the line in its file
    caller_id: str | None = None  # of the call that started the sub-agent whose file it is in


class ClaudeCodeReader(Reader):
    """One line for each block of a message, among lines of bookkeeping."""

    title = "Claude Code logs"
    precedence = 70

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a message in its envelope, or a line that a session may start with."""
        return any(record.fields().keys() >= keys for keys in _SIGNATURES)

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each session in which something was said."""
        for _, group in groupby(_read_entries(file), lambda entry: entry.line.session_id):
            entries = dropwhile(lambda entry: entry.line.type not in _ROLES, group)
            if first := next(entries, None):
                run = _SessionReader(first.line, file).read(chain([first], entries))
                if len(run.spans) > 1:
                    yield run

    def find_linked_files(self, file: InputFile) -> list[Path]:
        """Return the files of the session's sub-agents."""
        first = _read_first_message(file)
        path = first and session_logs.find_path(file)
        return _find_subagent_files(path, first) if path and first else []


class _SessionReader:
    """Gives each line of one session to the agent that it belongs to."""

    def __init__(self, first: _Line, file: InputFile) -> None:
        self._first, self._file, self._path = first, file, session_logs.find_path(file)
        identity = [first.session_id, first.uuid, first.timestamp, first.message]
        self._run = run = RunBuilder("claude-code", identity, name="claude", grows=True)
        run.root.session, run.root.version = first.session_id, as_name(first.version)
        self._session = ClaudeSession(run, file)
        # By `agentId` or, in versions without one, by the `uuid` of each of their lines.
        self._agents: dict[str | None, Conversation] = {}
        if first.is_sidechain:  # a sub-agent's file, read without its session
            self._agents[first.agent_id or first.parent_uuid] = run.conversation
        self._seen = set(_find_copied_lines(self._path, first) if self._path else ())
        self._is_fork = bool(self._seen)

    def read(self, entries: Iterable[_Entry]) -> RunBuilder:
        if self._path and (paths := _find_subagent_files(self._path, self._first)):
            others = map(self._read_subagent_file, paths)
            # Sub-agents may work at the same time as their caller.
            entries = heapq.merge(entries, *others, key=lambda entry: entry.line.timestamp)
        for entry in entries:
            line = entry.line
            if line.type == "cost-state":
                self._read_cost(line)
            elif line.forked_from:
                self._is_fork = True
            elif line.uuid not in self._seen:
                if line.uuid:
                    self._seen.add(line.uuid)
                self._add(entry)
        if self._is_fork:
            self._file.notify("the lines that it repeats from another session count only there")
        return self._session.finish(self._first.cwd)

    def _read_subagent_file(self, path: Path) -> list[_Entry]:
        caller_id = None
        with suppress(InputError):  # older versions have no such file
            details = read_json(path.with_name(path.name.partition(".")[0] + ".meta.json"))
            caller_id = as_name(as_dict(details).get("toolUseId"))
        with open_input(path) as file:
            entries = [_Entry(line, number, caller_id) for line, number, _ in _read_entries(file)]
            session_logs.check_for_cut(self._run, file)
        return entries

    def _read_cost(self, line: _Line) -> None:
        """Take the session's cost, which includes calls that have no line, if it is this run's."""
        started, first = parse_timestamp(line.start_time), parse_timestamp(self._first.timestamp)
        is_whole = started and first and started <= first and not line.has_unknown_model_cost
        if is_whole and not (self._is_fork or self._first.is_compact_summary):
            self._run.root.cost_usd = line.total_cost_usd or None

    def _add(self, entry: _Entry) -> None:
        line, session = entry.line, self._session
        agent = self._find_agent(entry) if line.is_sidechain else self._run.conversation
        if agent is None:
            return
        agent.number, message = entry.number, line.message
        if line.attachment and line.attachment.type == "queued_command":  # sent during a turn
            session.add_prompt(
                agent, Message(line.attachment.prompt), parse_timestamp(line.timestamp)
            )
        if not isinstance(message, Message):
            return
        time_ns = parse_timestamp(line.timestamp)
        if line.type == "assistant":
            self._run.root.cost_usd = None  # an earlier total is out of date
            session.add_response(agent, message, time_ns, is_error=bool(line.is_api_error_message))
        elif line.type == "user":
            details, denied = line.tool_use_result, bool(line.tool_denial_kind)
            has_results = session.add_results(agent, message, details, time_ns, denied=denied)
            if not (has_results or line.is_meta or line.is_compact_summary):
                session.add_prompt(agent, message, time_ns)
        elif message.content:
            self._run.mark_path_unknown("it has a message of an unknown type")

    def _find_agent(self, entry: _Entry) -> Conversation | None:
        """Return the sub-agent that a line is from, starting it at its first message."""
        line = entry.line
        key = line.agent_id or line.parent_uuid or line.logical_parent_uuid
        agent = self._agents.get(key)
        if agent is None and isinstance(line.message, Message):
            agent = self._session.start_subagent(entry.caller_id, line.message.text, line.agent_id)
        if agent:
            self._agents[line.agent_id or line.uuid or ""] = agent
        return agent


def _read_entries(file: InputFile) -> Iterator[_Entry]:
    """Yield the lines that are part of a conversation, and those that give its cost."""
    for record in file.records(allow_cut=True):
        line = session_logs.decode_line(record, _Line, _WHAT, _is_message)
        if line and line.type in _ROLES:
            require_message(line.message, record)
        if line and (line.type in (*_ROLES, "cost-state") or (line.uuid and line.session_id)):
            yield _Entry(line, record.line or 0)


def _is_message(line: Json) -> bool:
    return line["type"] in _ROLES or line.keys() >= {"uuid", "message"}


def _read_first_message(file: InputFile) -> _Line | None:
    entries = _read_entries(file) if _MARKER.search(file.head) else ()
    return next((line for line, *_ in entries if line.type in _ROLES), None)


def _read_relation(file: InputFile) -> list[tuple[str, str | None]]:
    """Return what a file's start has in common with the files that it is related to."""
    first = _read_first_message(file)
    if first is None:
        return []
    return [("sub-agent", first.session_id) if first.is_sidechain else ("start", first.uuid)]


def _read_summary_ids(file: InputFile) -> set[str | None]:
    records = (record for record in file.records() if b'"isCompactSummary"' in record.data)
    return {record.decode(_Line, _WHAT).uuid for record in records}


def _find_subagent_files(path: Path, first: _Line) -> list[Path]:
    if first.is_sidechain or not first.session_id:
        return []
    groups = session_logs.group_logs(path.parent, _read_relation)
    found = [*groups.get(("sub-agent", first.session_id), ())]
    if own_folder := session_logs.find_subfolder(path, first.session_id):
        for folder, _, _ in sorted(os.walk(own_folder / "subagents")):
            logs = session_logs.list_logs(Path(folder))
            found += [log for log in logs if log.name.startswith("agent-")]
    return found


def _find_copied_lines(path: Path, first: _Line) -> frozenset[str]:
    """Return the ids of the lines that a resumed or forked session has from one beside it."""
    if first.is_sidechain or not (first.timestamp and first.uuid):
        return frozenset()
    if first.is_compact_summary:  # a copy starts at the latest compaction
        relatives = session_logs.group_logs(path.parent, _read_summary_ids).get(first.uuid, [])
    else:
        relatives = session_logs.group_logs(path.parent, _read_relation).get(
            ("start", first.uuid), []
        )
    if len(relatives) < 2:
        return frozenset()
    sizes = tuple((relative, relative.stat().st_size) for relative in relatives)
    return _share_out_lines(sizes).get(first.session_id, frozenset())


@lru_cache(MAX_CACHED_FAMILIES)
def _share_out_lines(files: tuple[tuple[Path, int], ...]) -> dict[str | None, frozenset[str]]:
    """Return the lines that each of these sessions must leave to another, by session id.

    Nothing marks the original. It is the one that starts first. If a copy has kept the times, it
    is the one that stops or goes on later where they part, as a copy is made to be added to.
    """
    times: dict[str | None, list[str]] = {}
    messages: dict[str | None, frozenset[tuple[str, int]]] = {}
    for path, _ in files:
        with suppress(InputError), open_input(path) as file:
            lines = (line for line, *_ in _read_entries(file) if line.type in _ROLES)
            for key, group in groupby(lines, lambda line: line.session_id):
                stamps, ids = zip(
                    *((line.timestamp, _identify(line)) for line in group), strict=True
                )
                if len(stamps) >= len(times.get(key, ())):
                    times[key], messages[key] = [*stamps, _AFTER_ANY_TIME], frozenset(ids)
    ordered = sorted(sorted(times, key=times.__getitem__, reverse=True), key=lambda k: times[k][0])
    seen: set[tuple[str, int]] = set()
    copied = {}  # by content: of two equal sessions, neither is a fork
    for own in dict.fromkeys(messages[key] for key in ordered):
        copied[own] = frozenset(uuid for uuid, _ in own & seen)
        seen |= own
    return {key: copied[own] for key, own in messages.items()}


def _identify(line: _Line) -> tuple[str, int]:
    """Return a line's id with a hash of what it says, since ids alone may be made up."""
    blocks = line.message.blocks if isinstance(line.message, Message) else []
    return line.uuid or "", hash(tuple((b.text, b.id, b.tool_use_id) for b in blocks))
