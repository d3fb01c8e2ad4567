"""Results files: a row for each case and trial, as an evaluation harness writes them."""

from __future__ import annotations

import gc
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from msgspec import Struct

from spangate.errors import InputError
from spangate.json_record import Fields, JsonRecord
from spangate.jsonutil import Json
from spangate.readers.input_file import (
    File,
    is_regular_file,
    open_input,
    read_records,
    require_text,
)

_EXAMPLE = 'A row looks like {"case_id": "refund", "trial": 1, "passed": true}.'
_KEYS = ("case_id", "trial", "passed", "trajectory", "cost_usd", "critical")
_MESSAGES = re.compile(rb'\s*\[\s*\{\s*"(?:role|content)"')
_LARGEST_TRIAL = 2**31 - 1


class ResultRow(Struct, gc=False):
    case_id: str
    trial: int  # where rows have none, their place among the case's rows, from 1
    passed: bool | None
    trajectory: list[dict[str, Json]] | None  # each has `tool` and `args`; None if not recorded
    cost_usd: float | None
    critical: bool
    line: int
    extra: dict[str, Json]

    @property
    def errored(self) -> str | None:
        """Why the infrastructure lost this trial, if the row says so and did not pass."""
        reason = self.extra.get("errored")
        return reason if reason and isinstance(reason, str) and not self.passed else None


def read_results(file: File) -> list[ResultRow]:
    with open_input(file) as source:
        require_text(source)
        results = parse(read_records(source))
    if not results:
        raise InputError("the file is empty", file=source.name, remedy=_EXAMPLE)
    return results


def is_results_file(file: File) -> bool:
    """False for a pipe too, which cannot be looked at without using it up."""
    if not is_regular_file(file):
        return False
    try:
        with open_input(file) as source:
            return b'"case_id"' in source.head.lower() and any(
                recognises(record, record.fields()) for record in islice(read_records(source), 3)
            )
    except InputError:
        return False


def recognises(record: JsonRecord, fields: Fields) -> bool:
    if "trajectory" in fields and _MESSAGES.match(fields["trajectory"]):
        return False
    keys = set(map(str.lower, fields))
    return "case_id" in keys and not keys.isdisjoint(("passed", "trajectory", "trial"))


def parse(rows: Iterable[JsonRecord]) -> list[ResultRow]:
    results = []
    lines: dict[tuple[str, int], int] = {}
    unnumbered: Counter[str] = Counter()
    # Rows hold no cycles, and looking for some would double the time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        for record in rows:
            result = _result(record, unnumbered)
            key = (result.case_id, result.trial)
            if key in lines:
                raise record.error(
                    f"the case and trial on line {result.line} repeat those on line {lines[key]}",
                    "Remove one of the rows, or give each trial of a case its own number.",
                )
            lines[key] = result.line
            results.append(result)
    finally:
        if collecting:
            gc.enable()
    return results


def _result(record: JsonRecord, unnumbered: Counter[str]) -> ResultRow:
    row = record.value()
    if type(row) is not dict:
        raise record.error("a row must be a JSON object", _EXAMPLE)
    take = row.pop
    case_id, trial, passed = take("case_id", None), take("trial", None), take("passed", None)
    calls, cost, critical = take("trajectory", None), take("cost_usd", None), take("critical", None)
    if row:
        _refuse_respelt_keys(record, row)
    if type(case_id) is int:
        case_id = str(case_id)
    elif type(case_id) is not str or not (case_id := case_id.strip()):
        raise record.error("`case_id` must be a name or a whole number", _EXAMPLE)
    if trial is None:
        unnumbered[case_id] += 1
        trial = unnumbered[case_id]
    elif type(trial) is not int or not 0 <= trial <= _LARGEST_TRIAL:
        trial = _trial(record, trial)
    if passed is not None and type(passed) is not bool:
        raise record.error("`passed` must be true, false or null, without quotes", _EXAMPLE)
    if critical is not None and type(critical) is not bool:
        raise record.error("`critical` must be true or false, without quotes")
    if cost is not None and (type(cost) not in (float, int) or not 0 <= cost < 1e300):
        raise record.error("`cost_usd` must be a number from 0 up, such as 0.25, without quotes")
    if calls is not None:
        _check_calls(record, calls)
    return ResultRow(case_id, trial, passed, calls, cost, bool(critical), record.line or 1, row)


def _refuse_respelt_keys(record: JsonRecord, extra: Mapping[str, Json]) -> None:
    """`Critical` taken for some other key would quietly weaken a gate."""
    for key in extra:
        if not key.islower() and (meant := key.lower()) in _KEYS:
            raise record.error(f"the key `{key}` must be written `{meant}`")


def _trial(record: JsonRecord, trial: Json) -> int:
    # Data frames write whole numbers as 1.0, and spreadsheets as "1".
    digits = str(trial).removesuffix(".0")
    if not (digits.isdecimal() and len(digits) < len(str(_LARGEST_TRIAL))):
        raise record.error("`trial` must be a whole number from 0 up", _EXAMPLE)
    return int(digits)


def _check_calls(record: JsonRecord, calls: Json) -> None:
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
