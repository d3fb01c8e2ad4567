"""The values that a `python` check, or a score that takes the workspace, can ask for by name."""

from __future__ import annotations

from typing import Any, Final

from spangate.analysis.context import RunContext
from spangate.analysis.known_values import KnownValues
from spangate.assembly.runs import assemble_runs
from spangate.runner.child.user_function import build_task
from spangate.runner.protocol import CheckJob, TrialFolder, TrialJob
from spangate.store.journal_format import read_journal

CHECK_PARAMETERS: Final = ("workspace", "task", "answer", "run", "case", "data")


def collect_arguments(job: TrialJob, check: CheckJob, folder: TrialFolder) -> dict[str, Any]:
    """Return the values by name. `run` is None unless the runner has written the trace."""
    known, run = KnownValues(job.case.data), None
    if check.takes_run:
        spans, _ = read_journal(folder.trace)
        run = known.restore_run(RunContext.build(next(assemble_runs(spans)), job.suite))
    task, answer = build_task(job, folder), known.restore(check.answer)
    values = folder.workspace, task, answer, run, job.case, job.case.data
    return dict(zip(CHECK_PARAMETERS, values, strict=True))
