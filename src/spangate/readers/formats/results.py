"""The rows of a results file as runs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from spangate import conventions
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, dump
from spangate.outcomes import record_logged_result
from spangate.readers.result_rows import ResultRow, parse
from spangate.readers.run_builder import RunBuilder, fingerprint, optional_json
from spangate.trajectory import Span

_SECONDS_IN = {"duration_s": 1, "latency_s": 1, "duration_ms": 1000, "latency_ms": 1000}


def read(records: Iterable[JsonRecord]) -> Iterator[Span]:
    results = parse(records)
    # Rows say so little that two files share many. They are still different runs.
    contents = [fingerprint(replace(result, line=0)) for result in results]
    file = fingerprint(sorted(contents))
    for result, content in zip(results, contents, strict=True):
        yield from _spans(result, fingerprint([file, content]))


def _spans(result: ResultRow, trace_id: str) -> list[Span]:
    rows = RunBuilder("results", trace_id, result.case_id, result.trial)
    rows.root.cost_usd = None if result.cost_usd is None else float(result.cost_usd)
    facts = {
        conventions.RECORDED_PASS: result.passed,
        conventions.CRITICAL: result.critical or None,
        conventions.DURATION_S: _duration_s(result.extra),
        conventions.ERRORED: result.errored,
        conventions.PATH_UNKNOWN: result.trajectory is None or None,
    }
    rows.describe(result.extra, facts)
    for call in result.trajectory or ():
        read_call(rows.add("tool", call["tool"]), call)
    return rows.spans


def read_call(span: Span, call: Mapping[str, Json]) -> None:
    """Fill a tool's span from one call of a row's `trajectory`."""
    rest = {key: value for key, value in call.items() if key not in ("tool", "args")}
    output = rest.pop("result" if "result" in rest else "output", None)
    span.input_json = dump(call["args"])
    span.output_json, span.attributes_json = optional_json(output), optional_json(rest or None)
    record_logged_result(span, rest, output)


def _duration_s(extra: Mapping[str, Json]) -> float | None:
    for key, per_second in _SECONDS_IN.items():
        if type(extra.get(key)) in (int, float) and 0 <= extra[key] < 1e15:
            return float(extra[key] / per_second)
    return None
