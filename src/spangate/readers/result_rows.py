"""Parses a results file, which has one row per case and trial, as evaluation harnesses write it.

The gate works on these rows directly, so this imports nothing heavy. The results reader turns
them into runs, and `result_csv.py` gives a CSV file's rows the form of JSON ones.
"""

from __future__ import annotations

import gc
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from math import isfinite
from typing import Final

from msgspec import Struct

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.readers.input_file import is_regular_file, open_input
from spangate.readers.result_csv import SCORE_PREFIXES, is_results_csv, read_result_records
from spangate.stored_names import MAX_TRIAL

SETUP_PARTS: Final = ("suite", "snapshot", "budget")
_DURATION_UNITS_PER_SECOND: Final = {
    "duration_s": 1,
    "latency_s": 1,
    "duration_ms": 1000,
    "latency_ms": 1000,
}
_KEYS: Final = ("case_id", "trial", "passed", "trajectory", "cost_usd", "critical")
_MEASURE_KEYS: Final = ("scores", "lower_is_better", "total_steps")  # as text, these are labels
ROW_KEYS: Final = frozenset(
    {*_KEYS, *_DURATION_UNITS_PER_SECOND, "errored", "faults_hit", "run_id", "codes", "setup"}
)

_EXAMPLE: Final = 'A row looks like {"case_id": "refund", "trial": 1, "passed": true}.'
_START_OF_LIST: Final = re.compile(rb"\s*\[")
_START_OF_MESSAGES: Final = re.compile(rb'\s*\[\s*\{\s*"(?:role|content)"')


class ResultRow(Struct, gc=False):
    """One row of a results file. Run ids are a digest of these fields, names included."""

    case_id: str
    trial: int  # for a row that has none, its position among its case's rows, from 1
    passed: bool | None
    trajectory: list[dict[str, Json]] | None  # each has `tool` and `args`; None if not recorded
    cost_usd: float | None
    critical: bool
    line: int
    extra: dict[str, Json]  # the row's other keys

    @property
    def errored(self) -> str | None:
        """Why the infrastructure lost this trial, if the row says so and did not pass."""
        reason = self.extra.get("errored")
        return reason if reason and isinstance(reason, str) and not self.passed else None

    @property
    def scores(self) -> dict[str, float | None]:
        """What is under `scores`, and under keys such as `score.NAME`."""
        nested = self.extra.get("scores")
        flat = {
            key.partition(".")[2]: value
            for key, value in self.extra.items()
            if key.startswith(SCORE_PREFIXES)
        }
        return read_scores(flat | nested if isinstance(nested, dict) else flat)

    @property
    def lower_is_better(self) -> list[str]:
        """The names of the scores in which a rise is for the worse."""
        names = self.extra.get("lower_is_better")
        if isinstance(names, str):
            names = re.split("[,;]", names)
        return [str(name).strip() for name in names] if isinstance(names, list) else []

    @property
    def total_steps(self) -> int | None:
        """The number of steps that the row states."""
        steps = _read_amount(self.extra.get("total_steps"))
        return None if steps is None else round(steps)

    @property
    def duration_s(self) -> float | None:
        """The duration or latency that the row states, in seconds."""
        for key, per_second in _DURATION_UNITS_PER_SECOND.items():
            if key in self.extra and (amount := _read_amount(self.extra[key])) is not None:
                return amount / per_second
        return None

    @property
    def is_ours(self) -> bool:
        """Whether `eval --results` wrote this row, so that its other keys are the run's labels."""
        setup = self.extra.get("setup")
        return isinstance(setup, dict) and all(isinstance(setup.get(p), str) for p in SETUP_PARTS)


def is_row_key(name: str) -> bool:
    """Return whether a key has a meaning in a row. Such a label is written as `spangate.NAME`."""
    name = name.lower()
    return name in ROW_KEYS or name in _MEASURE_KEYS or name.startswith(SCORE_PREFIXES)


def read_scores(values: Mapping[str, Json]) -> dict[str, float | None]:
    """Return each value as a number. Whatever is no boolean or finite number is unknown."""
    scores: dict[str, float | None] = dict.fromkeys(values)
    for name, value in values.items():
        with suppress(TypeError, ValueError, OverflowError):
            scores[name] = number if isfinite(number := float(value)) else None
    return scores


def read_results(path: StrPath) -> list[ResultRow]:
    """Return the rows of a results file. Raise InputError if it is empty or not valid."""
    with open_input(path) as file:
        file.require_utf8()
        rows = parse_rows(read_result_records(file))
    if not rows:
        raise file.error("the file is empty", _EXAMPLE)
    return rows


def is_results_file(path: StrPath) -> bool:
    """Return whether a file holds results. False for a pipe, which a look would use up."""
    if not is_regular_file(path):
        return False
    try:
        with open_input(path) as file:
            if is_results_csv(file):
                return True
            if b'"case_id"' not in file.head.lower():
                return False
            return any(map(is_result_row, islice(file.records(), 3)))
    except InputError:
        return False


def is_result_row(record: JsonRecord) -> bool:
    """Return whether a record looks like a row, and not like a transcript with a `case_id`."""
    fields = record.fields()
    if "trajectory" in fields and _START_OF_MESSAGES.match(fields["trajectory"]):
        return False
    keys = set(map(str.lower, fields))
    if "case_id" not in keys or not keys.isdisjoint(("passed", "trajectory", "trial")):
        return "case_id" in keys
    has_scores = any(key == "scores" or key.startswith(SCORE_PREFIXES) for key in keys)
    lists = {key for key, value in fields.items() if _START_OF_LIST.match(value)}
    return has_scores and lists <= {"lower_is_better"}


def parse_rows(records: Iterable[JsonRecord]) -> list[ResultRow]:
    """Return the records as rows. Raise InputError for an invalid or a duplicate one."""
    rows = []
    lines: dict[tuple[str, int, str], int] = {}
    unnumbered: Counter[str] = Counter()
    # Rows hold no reference cycles, and the collector's search for them would double the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        for record in records:
            row = _parse_row(record, unnumbered)
            key = (row.case_id, row.trial, str(row.extra.get("varied")))  # from `run --vary`
            if key in lines:
                raise record.error(
                    f"the case and trial on line {row.line} repeat those on line {lines[key]}",
                    "Remove one of the rows, or give each trial of a case its own number.",
                )
            lines[key] = row.line
            rows.append(row)
    finally:
        if was_collecting:
            gc.enable()
    return rows


def _parse_row(record: JsonRecord, unnumbered: Counter[str]) -> ResultRow:
    row = record.value()
    if type(row) is not dict:
        raise record.error("a row must be a JSON object", _EXAMPLE)
    pop = row.pop
    case_id, trial, passed = pop("case_id", None), pop("trial", None), pop("passed", None)
    calls, cost, critical = pop("trajectory", None), pop("cost_usd", None), pop("critical", None)
    if row:
        _check_key_case(record, row)
    if type(case_id) is int:
        case_id = str(case_id)
    elif type(case_id) is not str or not (case_id := case_id.strip()):
        raise record.error("`case_id` must be a name or a whole number", _EXAMPLE)
    if trial is None:
        unnumbered[case_id] += 1
        trial = unnumbered[case_id]
    elif type(trial) is not int or not 0 <= trial <= MAX_TRIAL:
        trial = _parse_trial(record, trial)
    if passed is not None and type(passed) is not bool:
        raise record.error("`passed` must be true, false or null, without quotes", _EXAMPLE)
    if critical is not None and type(critical) is not bool:
        raise record.error("`critical` must be true or false, without quotes")
    if cost is not None and (type(cost) not in (float, int) or not 0 <= cost < 1e300):
        raise record.error("`cost_usd` must be a number from 0 up, such as 0.25, without quotes")
    if calls is not None:
        _check_calls(record, calls)
    return ResultRow(case_id, trial, passed, calls, cost, bool(critical), record.line or 1, row)


def _read_amount(value: Json) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1e15 else None


def _check_key_case(record: JsonRecord, extra: Mapping[str, Json]) -> None:
    """Raise for a key like `Critical`, which would silently weaken a gate if it were ignored."""
    for key in extra:
        if not key.islower() and (meant := key.lower()) in _KEYS:
            raise record.error(f"the key `{key}` must be written `{meant}`")


def _parse_trial(record: JsonRecord, trial: Json) -> int:
    # Data frames write whole numbers as 1.0, and spreadsheets as "1".
    digits = str(trial).removesuffix(".0")
    if not (digits.isdecimal() and len(digits) < len(str(MAX_TRIAL))):
        raise record.error("`trial` must be a whole number from 0 up", _EXAMPLE)
    return int(digits)


def _check_calls(record: JsonRecord, calls: Json) -> None:
    """Validate a row's `trajectory`, and give empty `args` to the calls that have none."""
    example = 'Write it as [{"tool": "search", "args": {"query": "shoes"}}].'
    if type(calls) is not list:
        raise record.error("`trajectory` must be a list of calls", example)
    for call in calls:
        if type(call) is not dict or type(call.get("tool")) is not str:
            raise record.error("each call in `trajectory` needs a `tool` name", example)
        if type(args := call.get("args")) is not dict:
            if args is not None:
                raise record.error("`args` in `trajectory` must be an object", example)
            call["args"] = {}
