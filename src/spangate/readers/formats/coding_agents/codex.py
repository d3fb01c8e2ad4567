"""Reads Codex's rollouts, which it keeps in `~/.codex/sessions/YEAR/MONTH/DAY`.

A thread is one run, together with the threads of its sub-agents, which have files of their own.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from itertools import groupby
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import Struct

from spangate.dialects.attributes import as_dict, as_name
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.readers.formats.coding_agents import session_logs
from spangate.readers.formats.coding_agents.codex_items import TOOLS
from spangate.readers.formats.coding_agents.codex_thread import CodexThread, Payload, is_needed
from spangate.readers.input_file import InputFile, open_input
from spangate.readers.registry import Reader
from spangate.readers.run_builder import RunBuilder
from spangate.readers.timestamps import parse_timestamp

MAX_COPY_PAUSE_NS: Final = 10**9  # a fork writes the history that it copies all at once

_KINDS: Final = (b'"session_meta"', b'"response_item"', b'"event_msg"', b'"turn_context"')
_OLD_HEADER: Final = {"id", "timestamp", "instructions"}
_LINE: Final = "line of a Codex rollout"


class _Line(Struct, gc=False):
    type: str | None = None
    timestamp: Json = None
    ordinal: int | None = None
    payload: Payload | None = None


class _Header(Struct):
    id: str
    timestamp: Json = None
    cwd: str | None = None
    cli_version: str | None = None
    model_provider: str | None = None
    source: Json = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    subagent_history_start_ordinal: int = 0
    agent_role: str | None = None
    agent_path: str | None = None
    agent_nickname: str | None = None

    @property
    def parent_id(self) -> str | None:
        spawn = as_dict(as_dict(as_dict(self.source).get("subagent")).get("thread_spawn"))
        return self.parent_thread_id or as_name(spawn.get("parent_thread_id"))


class _Entry(NamedTuple):
    header: _Header  # of its thread
    kind: str
    payload: Payload
    time_ns: int | None
    number: int  # of the line in its file


class CodexReader(Reader):
    """A header, and then the items that the model saw, among events that mostly repeat them."""

    title = "Codex rollouts"
    precedence = 70

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a line with a `payload`, or the header of versions that had none."""
        fields = record.fields()
        if "payload" in fields:
            return bytes(fields.get("type", b"")) in _KINDS
        return fields.keys() - {"git"} == _OLD_HEADER

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each thread in which something was said."""
        for header, entries in groupby(_read_entries(file), lambda entry: entry.header):
            run = _read_run(header, entries, file)
            if len(run.spans) > 1:
                yield run

    def find_linked_files(self, file: InputFile) -> list[Path]:
        """Return the files of the thread's sub-agents, and of theirs."""
        header = _read_first_header(file)
        return _find_subagent_files(file, header) if header else []


def _read_run(header: _Header, entries: Iterator[_Entry], file: InputFile) -> RunBuilder:
    run = RunBuilder("codex", [header.id, header.timestamp], name="codex", grows=True)
    run.root.name, run.root.session, run.root.version = "Codex", header.id, header.cli_version
    others = []
    for path in _find_subagent_files(file, header):
        with open_input(path) as other:
            others.append(list(_read_entries(other)))
            session_logs.check_for_cut(run, other)
    threads = {header.id: CodexThread(run, run.conversation, header.model_provider, file)}
    # Sub-agents work at the same time as their caller.
    for own, kind, payload, time_ns, number in heapq.merge(entries, *others, key=_get_time):
        if own.id not in threads:
            name = own.agent_role or own.agent_path or own.agent_nickname or "sub-agent"
            threads[own.id] = CodexThread(run, run.start_subagent(name), own.model_provider, file)
        threads[own.id].add(kind, payload, time_ns, number)
    for thread in threads.values():
        thread.finish(threads)
    session_logs.finish_session(run, TOOLS, header.cwd, file)
    return run


def _get_time(entry: _Entry) -> int:
    return entry.time_ns or 0


def _read_entries(file: InputFile) -> Iterator[_Entry]:
    """Yield a file's lines, without those that a fork has copied from its parent."""
    header, is_copy, previous_ns = None, False, None
    for record in file.records(allow_cut=True):
        line = session_logs.decode_line(record, _Line, _LINE, is_needed)
        if line is None:
            continue
        time_ns = parse_timestamp(line.timestamp)
        if line.type == "session_meta" or (line.timestamp and not (line.type or line.payload)):
            found = _read_header(record)
            if header and found.id != header.id and (is_copy or found.id == header.forked_from_id):
                is_copy = True
            else:
                header = header if header and found.id == header.id else found
        elif header is None:
            raise record.error("this Codex rollout does not start with its `session_meta` line")
        elif line.type:
            kind = line.type if line.payload else "response_item"  # at first, items were bare
            payload = line.payload or record.decode(Payload, _LINE)
            if is_copy and line.ordinal is not None and header.subagent_history_start_ordinal:
                is_copy = line.ordinal < header.subagent_history_start_ordinal
            elif is_copy:
                # Ids start with the time, so the fork's own turns sort after its own id.
                is_own_turn = (
                    len(turn := payload.turn_id or "") == len(header.id) and turn > header.id
                )
                has_paused = (time_ns or 0) - (previous_ns or 0) > MAX_COPY_PAUSE_NS
                is_copy = not (is_own_turn or has_paused)
            yield _Entry(header, "copy" if is_copy else kind, payload, time_ns, record.line or 0)
        elif line.payload:
            raise record.error(f"not a valid {_LINE}: it has no `type`")
        else:  # `record_type`, which stood around each response
            yield _Entry(header, "state", Payload(), None, record.line or 0)
        previous_ns = time_ns


def _read_header(record: JsonRecord) -> _Header:
    value = as_dict(record.value())
    return record.convert(value.get("payload", value), _Header, "header of a Codex rollout")


def _read_first_header(file: InputFile) -> _Header | None:
    first = next(file.records(), None) if b'"session_meta"' in file.head else None
    return _read_header(first) if first else None


def _read_parent_id(file: InputFile) -> list[str | None]:
    header = _read_first_header(file) if b'"parent_thread_id"' in file.head else None
    return [header.parent_id] if header else []


def _find_subagent_files(file: InputFile, header: _Header) -> list[Path]:
    path = session_logs.find_path(file)
    if path is None:
        return []
    groups = [session_logs.group_logs(folder, _read_parent_id) for folder in _list_days(path)]
    found, parents = {path: None}, [header.id]
    for parent in parents:
        for child in (child for group in groups for child in group.get(parent, ())):
            if child not in found:
                found[child] = None
                with open_input(child) as other:
                    parents += [each.id for each in [_read_first_header(other)] if each]
    return list(found)[1:]


def _list_days(path: Path) -> list[Path]:
    """Return a rollout's folder, and those of the later days on which it may have been added to."""
    with suppress(ValueError, OverflowError, IndexError):
        first = date.fromisoformat("-".join(path.parts[-4:-1]))
        days = (date.fromtimestamp(path.stat().st_mtime) - first).days + 1  # time zones differ
        later = (first + timedelta(count) for count in range(1, days + 1))
        return [path.parent, *(path.parents[3] / f"{day:%Y/%m/%d}" for day in later)]
    return [path.parent]
