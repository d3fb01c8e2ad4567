"""Makes recordings of tool results from stored runs, and finds the one that each case replays."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import msgspec

from spangate.errors import InputError
from spangate.files import write_atomically
from spangate.jsonutil import encode_indented
from spangate.outcomes import read_approval, record_result
from spangate.readers.input_file import read_json
from spangate.redaction import get_default_redactor
from spangate.runner.protocol import REPLAYED_KINDS, RecordedCall, RecordedError
from spangate.sources.run_loader import find_run, load
from spangate.suite import Case, Suite
from spangate.trajectory import Run, Span, Step


def find_recordings(
    cases: Sequence[Case], suite: Suite, source: str | None
) -> dict[str, list[RecordedCall]]:
    """Return the calls to replay, by case id.

    `source` is the value of `--replay`: SRC or SRC#RUN_ID. Without it, each case's `replay` counts.
    """
    if source is None:
        folder = Path(suite.folder)
        return {case.id: _load_recording(case.replay, folder) for case in cases if case.replay}
    if "#" in source and not Path(source).exists():
        return dict.fromkeys((case.id for case in cases), _load_recording(source, Path()))
    runs = sorted(load(source), key=lambda run: run.start_ns or 0)
    latest = {run.case_id: run for run in runs}
    recordings = {}
    for case in cases:
        run = latest.get(get_default_redactor().case_id(case.id))
        if run is None and (len(runs) > 1 or len(cases) > 1):
            raise InputError(
                f"there is no run of the case `{case.id}` to replay",
                file=source,
                remedy="Name a run as SRC#RUN_ID, or choose cases with --case",
            )
        recordings[case.id] = make_recording(run or runs[0])
    return recordings


def make_recording(run: Run) -> list[RecordedCall]:
    """Return a run's calls with their results. One that the guard blocked has none to replay."""
    return [
        _record_call(step)
        for step in run.steps
        if step.kind in REPLAYED_KINDS and step.error_code != "BLOCKED"
    ]


def read_recording(file: Path) -> list[RecordedCall]:
    """Return the calls in a recording file."""
    try:
        return msgspec.convert(read_json(file), list[RecordedCall])
    except msgspec.ValidationError as error:
        remedy = "It is a list of calls, each with `tool`, `args` and `result` or `raises`"
        raise InputError(f"not a valid recording: {error}", file=file, remedy=remedy) from None


def write_recording(file: Path, calls: Sequence[RecordedCall]) -> None:
    """Write a recording file, indented for people to read and edit."""
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, encode_indented(calls))


def _load_recording(name: str, folder: Path) -> list[RecordedCall]:
    """Load FILE or SRC#RUN_ID, relative to `folder`."""
    source, separator, run_id = name.rpartition("#")
    if not separator or (folder / name).exists():
        return read_recording(folder / name)
    return make_recording(find_run([source if "://" in source else str(folder / source)], run_id))


def _record_call(step: Step) -> RecordedCall:
    raised = step.ok is False and step.error_code is not None and not _has_failing_result(step)
    error = None
    if raised:
        error_type = step.attributes.get("error.type")
        message = (step.error_message or "").removeprefix(f"{error_type}: ")
        error = RecordedError(message, step.error_code, error_type)
    lacks_input = step.input_json is None and (step.input_digest is not None or step.kind == "tool")
    lacks_output = step.output_json is None and not raised
    lost = lacks_input or lacks_output or step.input_cut or (step.output_cut and not raised)
    result = None if lost or raised else step.output
    return RecordedCall(step.name, step.input or {}, result, error, step.kind, lost)


def _has_failing_result(step: Step) -> bool:
    """Return whether replaying the result would fail the step. A framework's error text may not."""
    if step.output_json is None:
        return step.output_pruned  # nothing can be replayed
    if step.kind == "approval":
        return not read_approval(step.output).ok
    replayed = Span("", "", name=step.name, access=step.access, checks=step.checks)
    record_result(replayed, step.output)
    return step.kind == "tool" and replayed.ok is False
