"""Reads the rows of a results file as runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec.structs import astuple, replace

from spangate.json_record import JsonRecord
from spangate.jsonutil import Json
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.result_csv import is_results_csv, read_result_records
from spangate.readers.result_rows import (
    ROW_KEYS,
    ResultRow,
    is_result_row,
    parse_rows,
)
from spangate.readers.run_builder import RunBuilder, fingerprint
from spangate.stored_names import FACT_KEYS, PREFIX
from spangate.trajectory import Step


class ResultsReader(Reader):
    """A verdict per case and trial, with or without the tool calls that were made."""

    title = "results files (JSON, or CSV with the columns `case_id` and `passed`)"
    precedence = 10

    def matches_file(self, file: InputFile) -> bool:
        """Match a CSV header that has the columns of a row."""
        return is_results_csv(file)

    def matches_record(self, record: JsonRecord) -> bool:
        """Match `case_id` beside `trial`, `passed` or `trajectory`."""
        return is_result_row(record)

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each row."""
        rows = parse_rows(read_result_records(file))
        # Rows say so little that two evaluations share many, so ids depend on the whole file.
        digests = [fingerprint(replace(row, line=0)) for row in rows]
        file_digest = fingerprint(sorted(digests))
        for row, digest in zip(rows, digests, strict=True):
            run = RunBuilder("results", [file_digest, digest], case_id=row.case_id, trial=row.trial)
            run.root.cost_usd = None if row.cost_usd is None else float(row.cost_usd)
            run.describe(
                _prefix_labels(row.extra) if row.is_ours else row.extra,
                passed=row.passed,
                critical=row.critical or None,
                scores=row.scores,
                lower_is_better=row.lower_is_better,
                duration_s=row.duration_s,
                errored=row.errored,
                path_unknown=row.trajectory is None,
            )
            _add_calls(run, row)
            yield run


def build_steps(row: ResultRow) -> list[Step]:
    """Return the calls of a row as steps, not redacted, for a check that needs no whole run."""
    run = RunBuilder("results", None)
    _add_calls(run, row)
    steps = [Step(*astuple(span)) for span in run.spans[1:]]
    for number, step in enumerate(steps, 1):
        step.number = number
    return steps


def _add_calls(run: RunBuilder, row: ResultRow) -> None:
    for call in row.trajectory or ():
        details = dict(call)
        name, arguments = details.pop("tool"), details.pop("args")
        result = details.pop("result" if "result" in details else "output", None)
        run.add_tool_call(name, arguments, result, details)


def _prefix_labels(extra: Mapping[str, Json]) -> dict[str, Json]:
    """Return the other keys of a row that we wrote, with its labels named as label attributes."""

    def is_label(key: str, value: Json) -> bool:
        is_reserved = key in ROW_KEYS or key.startswith(PREFIX) or PREFIX + key in FACT_KEYS
        return isinstance(value, str) and not is_reserved

    return {PREFIX + key if is_label(key, value) else key: value for key, value in extra.items()}
