"""Reads step logs, which have one line per step of a graph: `{run, step, node, input, output}`."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.outcomes import record_logged_result
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.run_builder import RunBuilder, TrialNumber, fingerprint
from spangate.readers.timestamps import parse_timestamp


class _Line(Struct, gc=False):
    node: str
    step: int | float | None = None
    run: str | int | None = None
    run_id: str | int | None = None
    case_id: str | int | None = None
    trial: TrialNumber | None = None
    input: Json = None
    output: Json = None
    ts: Json = None
    timestamp: Json = None

    @property
    def run_name(self) -> str | None:
        return as_text(self.run_id if self.run is None else self.run) or None


class _Entry(Struct, gc=False):
    """A line, with what is worked out from it."""

    line: _Line
    step: float
    time_ns: int | None
    extra: dict[str, Json]
    digest: str


class StepLogReader(Reader):
    """A log of the nodes that a graph or a pipeline ran, for one run or many."""

    title = "step logs"
    precedence = 30

    def matches_record(self, record: JsonRecord) -> bool:
        """Match `node` beside `step`, `input` or `output`."""
        keys = set(map(str.lower, record.fields()))
        return "node" in keys and not keys.isdisjoint(("step", "input", "output"))

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield the runs, each with its lines in the order of their step numbers."""
        copies: Counter[str] = Counter()
        for entries in _group_into_runs(_parse_entries(file.records())):
            yield _build_run(sorted(entries, key=lambda entry: entry.step), copies)


def _parse_entries(records: Iterable[JsonRecord]) -> Iterator[_Entry]:
    warned = False
    for position, record in enumerate(records):
        value = _lower_known_keys(record.value())
        line = record.convert(value, _Line, "line of a step log")
        step = position if line.step is None else line.step
        time = line.timestamp if line.ts is None else line.ts
        time_ns = parse_timestamp(time)
        if time and time_ns is None and not warned:
            warned = True
            logging.getLogger("spangate").warning(
                "%s:%s: `ts` is not a date like 2027-01-31T09:30:00Z, so times are unknown",
                record.file,
                record.line,
            )
        extra = {key: item for key, item in value.items() if key not in _Line.__struct_fields__}
        where = [line.run_name, line.case_id, line.trial, step, time_ns]
        digest = fingerprint([where, line.node, line.input, line.output, extra])
        yield _Entry(line, step, time_ns, extra, digest)


def _lower_known_keys(value: Json) -> Json:
    """Return a line with our keys in lower case. An ignored `Output` would read as a failure."""
    if not isinstance(value, dict):
        return value
    known = _Line.__struct_fields__
    return {key.lower() if key.lower() in known else key: item for key, item in value.items()}


def _group_into_runs(entries: Iterable[_Entry]) -> list[list[_Entry]]:
    runs: list[list[_Entry]] = []
    # For each run name, case and trial: its latest run, and that one's lowest step number.
    latest: dict[tuple[str | None, str, int | None], tuple[list[_Entry], float]] = {}
    seen: set[str] = set()
    for entry in entries:
        # A line that comes again with the same time is a duplicate, not a repeated step.
        if entry.digest in seen and entry.time_ns is not None:
            continue
        seen.add(entry.digest)
        key = (entry.line.run_name, as_text(entry.line.case_id), entry.line.trial)
        run, lowest = latest.get(key, ([], entry.step))
        # A log that is appended to numbers the next run's steps from the start again.
        if not run or lowest == entry.step < run[-1].step:
            runs.append(run := [])
        run.append(entry)
        latest[key] = run, min(lowest, entry.step)
    return runs


def _build_run(entries: list[_Entry], copies: Counter[str]) -> RunBuilder:
    first, name = entries[0].line, entries[0].line.run_name
    run = RunBuilder(
        "step_log",
        sorted(entry.digest for entry in entries),
        case_id=first.case_id,
        trial=first.trial,
        name=f"run-{name}" if name and name.isdecimal() else name,
        copies=copies,
    )
    run.set_goal(first.input)
    run.set_answer(entries[-1].line.output)
    if times := [entry.time_ns for entry in entries if entry.time_ns is not None]:
        run.root.start_ns = min(times)
        # The same stamp on every line is the time of writing, and says nothing of the duration.
        run.root.end_ns = max(times) if max(times) > min(times) else None
    run.describe(entries[0].extra | ({"run": name} if name else {}))
    for entry in entries:
        line = entry.line
        span = run.add_step(
            "node",
            line.node.strip(),
            input=line.input,
            output=line.output,
            attributes=entry.extra,
            start_ns=entry.time_ns,
        )
        record_logged_result(span, entry.extra, line.output)
        span.ok = span.ok is not False  # grading reads the rest of its text, by the node's stage
    return run
