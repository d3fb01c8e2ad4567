"""ATIF, Harbor's Agent Trajectory Interchange Format.

A trajectory may go on in another file, and may keep its sub-agents' in files of their own.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Final

from msgspec import Struct, field

from spangate import conventions
from spangate.errors import InputError
from spangate.json_record import Fields, JsonRecord
from spangate.jsonutil import Json
from spangate.readers.conversation import Conversation
from spangate.readers.input_file import HEAD_BYTES, is_regular_file, open_input
from spangate.readers.input_file import read_records as records_in
from spangate.readers.run_builder import Amount, RunBuilder, fingerprint
from spangate.trajectory import Span

_ERROR_FLAGS: Final = ("is_error", "tool_result_is_error")


class _Call(Struct):
    function_name: str
    tool_call_id: str | None = None
    arguments: Json = None


class _Reference(Struct):
    trajectory_id: str | None = None
    trajectory_path: str | None = None


class _Result(Struct):
    source_call_id: str | None = None
    content: Json = None
    is_error: bool | None = None
    extra: dict[str, Json] | None = None
    subagent_trajectory_ref: list[_Reference] | None = None


class _Observation(Struct):
    results: list[_Result] = []


class _Step(Struct):
    source: str
    message: Json = None
    timestamp: Json = None
    model_name: str | None = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    metrics: dict[str, Json] | None = None
    extra: dict[str, Json] | None = None
    is_copied_context: bool | None = None  # history that an earlier trajectory has as well

    @property
    def results(self) -> list[_Result]:
        return self.observation.results if self.observation else []


class _Agent(Struct):
    name: str = "agent"
    version: str | None = None
    model_name: str | None = None


class _Totals(Struct):
    total_cost_usd: Amount | None = None


class _Trajectory(Struct):
    steps: list[_Step]
    session_id: str | None = None
    trajectory_id: str | None = None
    agent: _Agent = field(default_factory=_Agent)
    final_metrics: _Totals | None = None
    extra: dict[str, Json] | None = None
    subagent_trajectories: list[_Trajectory] | None = None
    continued_trajectory_ref: str | None = None


def recognises(record: JsonRecord, fields: Fields) -> bool:
    return "steps" in fields and "schema_version" in fields and b'"ATIF' in record.data


def read(records: Iterable[JsonRecord]) -> Iterator[Span]:
    """Yield the spans of each trajectory, with those of the files that it refers to."""
    for record in records:
        value = record.value()
        trajectory = record.convert(value, _Trajectory, "ATIF trajectory")
        linked = _linked_files(record, trajectory)
        others = [other.value() for other, _ in linked.values()]
        rows = RunBuilder("atif", fingerprint([value, *others] if others else value))
        root, agent = rows.root, trajectory.agent
        root.name, root.version, root.session = agent.name, agent.version, trajectory.session_id
        rows.describe(trajectory.extra or {}, {conventions.PREFIX + "model": agent.model_name})
        _Steps(rows, linked).add_agent(record, trajectory, root)
        yield from rows.spans


def without_linked_files(files: list[str]) -> list[str]:
    """Leave out the files that are read as part of a trajectory in another of them."""
    linked: set[Path] = set()
    for file in files:
        # A file that cannot be read is refused, by name, when its turn comes.
        with suppress(InputError, OSError, RecursionError):
            if _may_be_atif(file) and Path(file).resolve() not in linked:
                linked.update(*(_linked_files(*each) for each in _trajectories_in(file)))
    return [file for file in files if Path(file).resolve() not in linked] if linked else files


def _may_be_atif(file: str) -> bool:
    if not is_regular_file(file):  # a pipe can be read only once
        return False
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 - of 100,000 files
        head = stream.read(HEAD_BYTES)
    if head.startswith(b"\x1f\x8b"):
        with open_input(file) as source:
            head = source.head
    return b'"ATIF' in head


def _trajectories_in(file: str | Path) -> Iterator[tuple[JsonRecord, _Trajectory]]:
    with open_input(file) as source:
        for record in records_in(source):
            yield record, record.convert(record.value(), _Trajectory, "ATIF trajectory")


def _linked_files(
    record: JsonRecord, head: _Trajectory
) -> dict[Path, tuple[JsonRecord, _Trajectory]]:
    """All the other files that belong to a trajectory, each read once however they refer."""
    own = Path(record.file or "").resolve()
    linked: dict[Path, tuple[JsonRecord, _Trajectory]] = {}
    pending = [(record, head)]
    while pending:
        record, trajectory = pending.pop()
        pending += [(record, embedded) for embedded in trajectory.subagent_trajectories or ()]
        for reference in _references_in(trajectory):
            file = _file_named(reference, record)
            if file is None or file == own or file in linked:
                continue
            if len(found := list(islice(_trajectories_in(file), 2))) != 1:
                raise record.error(f"it refers to {file.name}, which must hold one trajectory")
            linked[file] = found[0]
            pending += found
    return linked


def _references_in(trajectory: _Trajectory) -> Iterator[str | None]:
    yield trajectory.continued_trajectory_ref
    for step in trajectory.steps:
        for result in step.results:
            yield from (each.trajectory_path for each in result.subagent_trajectory_ref or ())


def _file_named(reference: str | None, referrer: JsonRecord) -> Path | None:
    """A reference is input like any other, so it reaches no file outside its own folder."""
    if not (reference and referrer.file and is_regular_file(referrer.file)):
        return None
    folder = Path(referrer.file).resolve().parent
    path = PurePosixPath(reference.replace("\\", "/"))
    # An absolute path is usually that of the container in which the agent ran.
    with suppress(OSError, ValueError):
        file = Path(os.path.realpath(folder / (path.name if path.is_absolute() else path)))
        if file.is_relative_to(folder) and file.is_file():
            return file
    return None


class _Steps:
    """Adds the steps of one run's agents to its rows, and each linked file's only once."""

    def __init__(
        self, rows: RunBuilder, linked: dict[Path, tuple[JsonRecord, _Trajectory]]
    ) -> None:
        self._rows, self._unread, self._linked = rows, dict(linked), linked.keys()

    def add_agent(self, record: JsonRecord, trajectory: _Trajectory, agent: Span) -> None:
        conversation = Conversation(self._rows, trajectory.agent.model_name, agent)
        while True:
            self._add_steps(conversation, record, trajectory, agent)
            if agent is self._rows.root:  # a continuation's total includes what came before
                totals = trajectory.final_metrics or _Totals()
                agent.cost_usd = totals.total_cost_usd or agent.cost_usd
            reference = trajectory.continued_trajectory_ref
            if not (reference and (continued := self._take(reference, record))):
                break
            record, trajectory = continued
        conversation.finish()

    def _add_steps(
        self, conversation: Conversation, record: JsonRecord, trajectory: _Trajectory, agent: Span
    ) -> None:
        subagents = trajectory.subagent_trajectories or []
        embedded = {each.trajectory_id or place: each for place, each in enumerate(subagents)}
        waiting = dict(embedded)

        def delegate(source: JsonRecord, subagent: _Trajectory) -> None:
            self.add_agent(source, subagent, self._rows.add("agent", subagent.agent.name, agent))

        for number, step in enumerate(trajectory.steps, 1):
            if step.is_copied_context:
                continue
            conversation.add(record, _message(step), number)
            for result in step.results:
                if step.tool_calls or result.source_call_id:
                    conversation.add(record, _tool_message(result, step), number)
                for reference in result.subagent_trajectory_ref or ():
                    if reference.trajectory_id not in embedded:
                        if found := self._take(reference.trajectory_path, record):
                            delegate(*found)
                    elif subagent := waiting.pop(reference.trajectory_id, None):
                        delegate(record, subagent)
        for subagent in waiting.values():
            delegate(record, subagent)

    def _take(
        self, reference: str | None, referrer: JsonRecord
    ) -> tuple[JsonRecord, _Trajectory] | None:
        file = _file_named(reference, referrer)
        if file in self._linked:
            return self._unread.pop(file, None)
        self._rows.root.dropped = True
        logging.getLogger("spangate").warning(
            "%s: the run is incomplete, as a trajectory that it refers to is not in its folder",
            referrer.file,
        )
        return None


def _message(step: _Step) -> Json:
    return {
        "role": step.source,
        "content": step.message,
        "timestamp": step.timestamp,
        "model": step.model_name,
        "usage": step.metrics,
        "cost": (step.metrics or {}).get("cost_usd"),
        "tool_calls": [
            {"id": call.tool_call_id, "name": call.function_name, "arguments": call.arguments}
            for call in step.tool_calls or ()
        ],
    }


def _tool_message(result: _Result, step: _Step) -> Json:
    # Where a step has one call, Harbor may put what it knows of the result on the step.
    of_step = step.extra if len(step.tool_calls or ()) == 1 else None
    extra = {**(of_step or {}), **(result.extra or {})}
    flags = [result.is_error, *map(extra.get, _ERROR_FLAGS)]
    stated = [flag for flag in flags if flag is not None]
    return {
        "role": "tool",
        "tool_call_id": result.source_call_id,
        "content": result.content,
        "timestamp": step.timestamp,
        "is_error": any(stated) if stated else None,
        "status": extra.get("status"),
    }
