"""Step logs: a line for each step of a graph, `{run?, step, node, input, output, ts}`."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from spangate.json_record import Fields, JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.outcomes import record_logged_result
from spangate.readers.run_builder import (
    RunBuilder,
    TrialNumber,
    fingerprint,
    optional_json,
    set_apart,
)
from spangate.readers.timestamps import parse_timestamp
from spangate.trajectory import Span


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


class _Entry(Struct, gc=False):
    line: _Line
    step: float
    time_ns: int | None
    extra: dict[str, Json]
    content: str  # its fingerprint


@dataclass
class _Run:
    entries: list[_Entry] = field(default_factory=list)
    lowest: float = float("inf")
    latest: float = float("-inf")

    def restarts_at(self, step: float) -> bool:
        """A log that is appended to numbers the next run's steps from the start again."""
        return step == self.lowest and step < self.latest

    def add(self, entry: _Entry) -> None:
        self.entries.append(entry)
        self.lowest, self.latest = min(self.lowest, entry.step), entry.step


def recognises(record: JsonRecord, fields: Fields) -> bool:
    keys = set(map(str.lower, fields))
    return "node" in keys and not keys.isdisjoint(("step", "input", "output"))


def read(records: Iterable[JsonRecord]) -> Iterator[Span]:
    runs: list[_Run] = []
    current: dict[tuple[str | None, str, int | None], _Run] = {}
    seen: set[str] = set()
    for entry in _entries(records):
        line = entry.line
        # With a time on it, a line that comes again is a copy and not a repeated step.
        if entry.content in seen and entry.time_ns is not None:
            continue
        seen.add(entry.content)
        key = (_run_name(line), as_text(line.case_id), line.trial)
        if key not in current or current[key].restarts_at(entry.step):
            current[key] = _Run()
            runs.append(current[key])
        current[key].add(entry)
    copies: Counter[str] = Counter()
    for run in runs:
        trace_id = set_apart(fingerprint(sorted(entry.content for entry in run.entries)), copies)
        yield from _spans(sorted(run.entries, key=lambda entry: entry.step), trace_id)


def _entries(records: Iterable[JsonRecord]) -> Iterator[_Entry]:
    warned = False
    for place, record in enumerate(records):
        value = _respelt(record.value())
        line = record.convert(value, _Line, "line of a step log")
        step = place if line.step is None else line.step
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
        where = [_run_name(line), line.case_id, line.trial, step, time_ns]
        content = fingerprint([where, line.node, line.input, line.output, extra])
        yield _Entry(line, step, time_ns, extra, content)


def _respelt(value: Json) -> Json:
    """With our keys in lower case: an `Output` that was overlooked would read as a failure."""
    if not isinstance(value, dict):
        return value
    known = _Line.__struct_fields__
    return {key.lower() if key.lower() in known else key: item for key, item in value.items()}


def _run_name(line: _Line) -> str | None:
    return as_text(line.run_id if line.run is None else line.run) or None


def _spans(entries: list[_Entry], trace_id: str) -> list[Span]:
    first, last = entries[0], entries[-1]
    case_id, name = as_text(first.line.case_id) or None, _run_name(first.line)
    readable = f"run-{name}" if name and name.isdecimal() else name
    rows = RunBuilder("step_log", trace_id, case_id, first.line.trial, name=readable)
    root = rows.root
    root.input_json = optional_json(first.line.input)
    root.output_json = optional_json(last.line.output)
    times = [entry.time_ns for entry in entries if entry.time_ns is not None]
    if times:
        root.start_ns = min(times)
        # One stamp on every line is the time of writing, and says nothing of the duration.
        root.end_ns = max(times) if max(times) > root.start_ns else None
    rows.describe(first.extra, {"run": name})
    for entry in entries:
        span = rows.add(
            "node",
            entry.line.node.strip(),
            start_ns=entry.time_ns,
            input_json=optional_json(entry.line.input),
            output_json=optional_json(entry.line.output),
            attributes_json=optional_json(entry.extra or None),
        )
        record_logged_result(span, entry.extra, entry.line.output)
        span.ok = span.ok is not False  # what else its text shows depends on its stage
    return rows.spans
