"""Finds the recordings that `--replay-model` serves to each trial."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from spangate.errors import InputError
from spangate.proxy.recordings import RecordingKey
from spangate.redaction import get_default_redactor
from spangate.sources.run_loader import find_run, load
from spangate.store import Store
from spangate.store.recording_files import list_recording_files
from spangate.suite import Case
from spangate.trajectory import Run


class _RecordedTrial(NamedTuple):
    file: str  # in the scratch folder, and still encrypted
    number: int
    labels: Mapping[str, str]


class ModelRecordings:
    """The recordings of each case, from the latest invocation that has any.

    `source` is a store, or STORE#RUN_ID for one run. The files are copied to `scratch`.
    """

    def __init__(
        self, source: str, cases: Sequence[Case], key: RecordingKey, scratch: Path
    ) -> None:
        location, run_id = source, None
        if "#" in source and not Path(source).exists():
            location, _, run_id = source.rpartition("#")
        store = Store(location)
        files, self._trials = list_recording_files(store.folder), defaultdict(list)
        runs = [find_run([location], run_id)] if run_id else load(location) if files else []
        by_case: defaultdict[str | None, list[Run]] = defaultdict(list)
        for run in sorted(runs, key=lambda run: run.start_ns or 0):
            if run.run_id in files:
                by_case[None if run_id else run.case_id].append(run)
        for case in cases:
            for run in _keep_latest(by_case[None if run_id else _get_stored_id(case)]):
                content = store.folder.read(files[run.run_id])
                key.decrypt(content, f"{store}/{files[run.run_id]}")  # a wrong key shows now
                (scratch / (name := f"replies-{run.run_id}")).write_bytes(content)
                self._trials[case.id].append(_RecordedTrial(name, run.trial or 1, run.labels))
        if not self._trials:
            raise InputError(
                f"there is no recording of {'that run' if run_id else 'these cases'} to replay",
                file=str(store),
                remedy="Make one with: spangate run --proxy. `prune` drops them with the full tier",
            )

    def choose(self, case: Case, number: int, labels: Mapping[str, str | None]) -> tuple[str, ...]:
        """Return a trial's files, the best match in side, variant, fault and number first."""
        trials = self._trials[case.id]
        count = max((trial.number for trial in trials), default=1)

        def rank(trial: _RecordedTrial) -> tuple[int, int]:
            differing = (
                n for n, v in labels.items() if n != "retried" and trial.labels.get(n) != v
            )
            return len(list(differing)), (trial.number - number) % count

        return tuple(trial.file for trial in sorted(trials, key=rank))


def _get_stored_id(case: Case) -> str:
    return get_default_redactor().case_id(case.id)


def _keep_latest(runs: list[Run]) -> list[Run]:
    return [
        run for run in runs if run.labels.get("invocation") == runs[-1].labels.get("invocation")
    ]
