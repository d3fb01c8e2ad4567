"""Finds the recorded calls that each case replays."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from spangate.errors import InputError
from spangate.redaction import get_default_redactor
from spangate.runner.child.replay import RecordedCall, make_recording, read_recording
from spangate.sources.runs import find_run, load
from spangate.suite import Case, Suite


def recordings(
    cases: Sequence[Case], suite: Suite, source: str | None
) -> dict[str, list[RecordedCall]]:
    """From `--replay`, which is SRC or SRC#RUN_ID, or else from each case's own `replay`."""
    if source is None:
        return {case.id: _named(case.replay, Path(suite.folder)) for case in cases if case.replay}
    if "#" in source and not Path(source).exists():
        return dict.fromkeys((case.id for case in cases), _named(source, Path()))
    runs = sorted(load(source), key=lambda run: run.start_ns or 0)
    latest = {run.case_id: run for run in runs}
    found = {}
    for case in cases:
        run = latest.get(get_default_redactor().case_id(case.id))
        if run is None and (len(runs) > 1 or len(cases) > 1):
            raise InputError(
                f"there is no run of the case `{case.id}` to replay",
                file=source,
                remedy="Name a run as SRC#RUN_ID, or choose cases with --case",
            )
        found[case.id] = make_recording(run or runs[0])
    return found


def _named(name: str, folder: Path) -> list[RecordedCall]:
    source, marked, run_id = name.rpartition("#")
    if not marked or (folder / name).exists():
        return read_recording(folder / name)
    return make_recording(find_run([source if "://" in source else str(folder / source)], run_id))
