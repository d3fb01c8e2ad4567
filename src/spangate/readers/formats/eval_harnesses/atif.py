"""Reads ATIF, Harbor's Agent Trajectory Interchange Format.

A trajectory may continue in another file, and may keep its sub-agents in files of their own. All
of those become one run.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Final, NamedTuple

from msgspec import Struct, field

from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.readers.conversation import Conversation
from spangate.readers.input_file import InputFile, is_regular_file, log_notice, open_input
from spangate.readers.registry import Reader
from spangate.readers.run_builder import Amount, RunBuilder
from spangate.text import lazy_regex
from spangate.trajectory import Span

_ERROR_FLAGS: Final = ("is_error", "tool_result_is_error")
_FILE_REFERENCE: Final = lazy_regex(rb'trajectory_(?:path|ref)"\s*:\s*"')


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


class _Parsed(NamedTuple):
    """A trajectory, with the record that it is from."""

    record: JsonRecord
    trajectory: _Trajectory
    value: Json = None  # the whole record, if the trajectory is not embedded in another


class AtifReader(Reader):
    """One trajectory per record."""

    title = "ATIF"
    suffixes = (*Reader.suffixes, ".atif")
    precedence = 50

    def matches_record(self, record: JsonRecord) -> bool:
        """Match `steps` beside a `schema_version` such as "ATIF-v1.6"."""
        return record.fields().keys() >= {"steps", "schema_version"} and b'"ATIF' in record.data

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each trajectory, with the steps of the files that it refers to."""
        for main in map(_parse, file.records()):
            linked = _load_linked_files(main)
            others = [other.value for other in linked.values()]
            run = RunBuilder("atif", [main.value, *others] if others else main.value)
            trajectory, root = main.trajectory, run.root
            root.name, root.version = trajectory.agent.name, trajectory.agent.version
            root.session = trajectory.session_id
            run.describe(trajectory.extra, model=trajectory.agent.model_name)
            _StepAdder(run, linked).add_agent(main, root)
            yield run

    def find_linked_files(self, file: InputFile) -> Iterator[Path]:
        """Yield the files of continuations and sub-agents."""
        if b'"ATIF' in file.head:
            for record in file.records():
                if _FILE_REFERENCE.search(record.data):  # most have none, and need no parsing
                    yield from _load_linked_files(_parse(record))


def _parse(record: JsonRecord) -> _Parsed:
    value = record.value()
    return _Parsed(record, record.convert(value, _Trajectory, "ATIF trajectory"), value)


def _load_linked_files(main: _Parsed) -> dict[Path, _Parsed]:
    """Return the other files that belong to a trajectory, each once even if references loop."""
    own_path = Path(main.record.file or "").resolve()
    linked: dict[Path, _Parsed] = {}
    pending = [main]
    while pending:
        record, trajectory, _ = pending.pop()
        pending += [_Parsed(record, each) for each in trajectory.subagent_trajectories or ()]
        for reference in _iter_references(trajectory):
            path = _resolve_reference(reference, record)
            if path is None or path == own_path or path in linked:
                continue
            with open_input(path) as file:
                found = [_parse(each) for each in islice(file.records(), 2)]
            if len(found) != 1:
                raise record.error(f"it refers to {path.name}, which must hold one trajectory")
            linked[path] = found[0]
            pending += found
    return linked


def _iter_references(trajectory: _Trajectory) -> Iterator[str | None]:
    yield trajectory.continued_trajectory_ref
    for step in trajectory.steps:
        for result in step.results:
            yield from (each.trajectory_path for each in result.subagent_trajectory_ref or ())


def _resolve_reference(reference: str | None, referrer: JsonRecord) -> Path | None:
    """Return the file that a reference names. It is untrusted, so never one outside its folder."""
    if not (reference and referrer.file and is_regular_file(referrer.file)):
        return None
    folder = Path(referrer.file).resolve().parent
    named = PurePosixPath(reference.replace("\\", "/"))
    with suppress(OSError, ValueError):
        # An absolute path is usually that of the container in which the agent ran.
        path = Path(os.path.realpath(folder / (named.name if named.is_absolute() else named)))
        if path.is_relative_to(folder) and path.is_file():
            return path
    return None


class _StepAdder:
    """Adds the steps of a run's agents to it, and those of each linked file only once."""

    def __init__(self, run: RunBuilder, linked: dict[Path, _Parsed]) -> None:
        self._run, self._linked, self._unread = run, linked, dict(linked)

    def add_agent(self, parsed: _Parsed, agent: Span) -> None:
        """Add the steps of a trajectory and of its continuations under an agent's span."""
        conversation = self._run.start_conversation(agent, parsed.trajectory.agent.model_name)
        current: _Parsed | None = parsed
        while current:
            self._add_steps(conversation, current, agent)
            totals = current.trajectory.final_metrics
            if totals and agent is self._run.root:  # a continuation's total includes what preceded
                agent.cost_usd = totals.total_cost_usd or agent.cost_usd
            reference = current.trajectory.continued_trajectory_ref
            current = self._take_file(reference, current.record) if reference else None

    def _add_subagent(self, parsed: _Parsed, caller: Span) -> None:
        self.add_agent(parsed, self._run.add_step("agent", parsed.trajectory.agent.name, caller))

    def _add_steps(self, conversation: Conversation, parsed: _Parsed, agent: Span) -> None:
        record, trajectory, _ = parsed
        embedded = {
            each.trajectory_id or position: _Parsed(record, each)
            for position, each in enumerate(trajectory.subagent_trajectories or ())
        }
        unreferenced = dict(embedded)
        for number, step in enumerate(trajectory.steps, 1):
            if step.is_copied_context:
                continue
            conversation.add(_to_message(step), record, number)
            for result in step.results:
                if step.tool_calls or result.source_call_id:
                    conversation.add(_to_tool_message(result, step), record, number)
                for reference in result.subagent_trajectory_ref or ():
                    if reference.trajectory_id in embedded:
                        subagent = unreferenced.pop(reference.trajectory_id, None)
                    else:
                        subagent = self._take_file(reference.trajectory_path, record)
                    if subagent:
                        self._add_subagent(subagent, agent)
        for subagent in unreferenced.values():
            self._add_subagent(subagent, agent)

    def _take_file(self, reference: str | None, referrer: JsonRecord) -> _Parsed | None:
        """Return a linked file the first time that it is asked for. A missing one is a gap."""
        path = _resolve_reference(reference, referrer)
        if path in self._linked:
            return self._unread.pop(path, None)
        reason = "a trajectory that it refers to is not in its folder"
        self._run.mark_incomplete(reason)
        log_notice(referrer.file, f"the run is incomplete, as {reason}")
        return None


def _to_message(step: _Step) -> Json:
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


def _to_tool_message(result: _Result, step: _Step) -> Json:
    # Where a step has one call, Harbor may put what it knows of the result on the step.
    step_extra = step.extra if len(step.tool_calls or ()) == 1 else None
    extra = {**(step_extra or {}), **(result.extra or {})}
    flags = [result.is_error, *map(extra.get, _ERROR_FLAGS)]
    stated = [flag for flag in flags if flag is not None]
    return {
        "role": "tool",
        "tool_call_id": result.source_call_id,
        "content": result.content,
        "timestamp": step.timestamp,
        "is_error": any(stated) if stated else None,
        "status": extra.get("status"),
        "extra": extra,  # which may hold an exit code
    }
