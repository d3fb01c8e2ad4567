"""Computes the scores that take `workspace`, each in a process of its own, as a check is run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.redaction import get_default_redactor
from spangate.runner import workspace
from spangate.runner.checks.acceptance import LaunchFunction
from spangate.runner.project_modules import digest_modules
from spangate.runner.protocol import CheckJob, TrialFolder, TrialJob, describe_exit
from spangate.runner.trial_trace import TrialTrace
from spangate.scoring.scores import Scorer, ScoreResult, load_scorers
from spangate.suite import Suite


@dataclass(frozen=True)
class WorkspaceScore:
    """One such score, with the digests of its modules from before any agent ran."""

    scorer: Scorer
    digests: dict[str, str]
    timeout_s: float

    def compute(
        self, job: TrialJob, folder: TrialFolder, trace: TrialTrace, launch: LaunchFunction
    ) -> ScoreResult:
        """Return the score of a trial that has ended. It is unknown if its process fails."""
        scorer = self.scorer
        check = CheckJob(
            scorer.score.python or scorer.name,
            score=scorer.name,
            answer=trace.find_answer(),
            takes_run="run" in scorer.parameters,
            digests=self.digests,
        )
        if check.takes_run:
            folder.write_trace(trace.list_spans())
        folder.write_job(replace(job, check=check))
        workspace.make_accessible(folder.workspace)
        code, report = launch((), self.timeout_s), folder.read_exit_report()
        if report and report.input_error:
            raise InputError(get_default_redactor().text(report.input_error))
        if code is None:
            return scorer.unknown(f"it took over {self.timeout_s:g} s")
        return (report and report.score) or scorer.unknown(f"its process {describe_exit(code)}")


def find_workspace_scores(suite: Suite, timeout_s: float) -> Iterator[WorkspaceScore]:
    """Yield those of the suite's scores, and of the installed ones, that take `workspace`."""
    for scorer in load_scorers(suite):
        if scorer.needs_workspace:
            reference, folder = scorer.score.python, Path(suite.folder).resolve()
            yield WorkspaceScore(
                scorer, digest_modules(reference, folder) if reference else {}, timeout_s
            )
