"""One trial from start to end: a fresh workspace, the agent's process, the checks, its spans."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Final, NamedTuple

from spangate.errors import InputError
from spangate.redaction import default_redactor
from spangate.runner import workspace
from spangate.runner.acceptance import Acceptance, PythonCheck, SnapshotRun
from spangate.runner.forking import MAX_IMPORT_S
from spangate.runner.jobs import Ending, Job, Origin, TrialFolder
from spangate.runner.modules import source_digests
from spangate.runner.processes import Launch, Launcher, describe_exit, job_command
from spangate.runner.record import Record
from spangate.runner.sandbox import Sandbox
from spangate.store import records
from spangate.suite import Check, Suite
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.runner.checkouts import ImportGuard

_GRACE_S: Final = 5.0  # beyond `max_duration_s`, for a start-up that is not the agent's time


class Outcome(NamedTuple):
    spans: list[Span]
    ending: Ending
    printed: str  # redacted, and only if it was asked for


@dataclass(frozen=True)
class Bench:
    """What all trials of one side share."""

    launcher: Launcher
    checker: Launcher  # starts the checks
    scratch: Path
    checks: Mapping[str, Check]
    timeout_s: float
    sandbox: Sandbox | None
    keeps_output: bool
    import_guard: ImportGuard | None = None
    python_checks: Mapping[str, PythonCheck] = field(default_factory=dict)  # by reference
    snapshot_runs: dict[tuple[Path, str], SnapshotRun] = field(default_factory=dict)

    def load_check(self, reference: str, suite: Suite) -> PythonCheck:
        """Import a `python` check as a trial would, and raise `InputError` if it cannot run."""
        home, folder = str(Path.cwd()), TrialFolder(Path(mkdtemp(dir=self.scratch)))
        folder.workspace.mkdir()
        suite = Suite(folder=suite.folder)
        folder.assign(
            Job(
                check=reference,
                load_only=True,
                home=home,
                suite=suite,
                trial=0,
                seed=0,
                run_id="",
                root_id="",
            )
        )
        self._launch_check(folder, (), MAX_IMPORT_S)
        ending = folder.read_ending()
        if ending is None or ending.refusal:
            problem = (
                ending.refusal if ending else f"cannot load `{reference}`{_last_words(folder)}"
            )
            raise InputError(default_redactor().text(problem or ""))
        return PythonCheck(ending.source, source_digests(reference, Path(suite.folder).resolve()))

    def run(self, job: Job, snapshot: Path | None, labels: Mapping[str, str | None]) -> Outcome:
        folder = TrialFolder(self.scratch / job.root_id)
        folder.root.mkdir()
        try:
            if snapshot is None:
                folder.workspace.mkdir()
            else:
                workspace.copy(snapshot, folder.workspace)
            folder.spans.write_bytes(records.HEADER)
            folder.assign(job)
            record = Record(job, labels)
            ending = self._run_agent(job, folder, record)
            printed = default_redactor().text(folder.read_log()) if self.keeps_output else ""
            if not ending.capped:
                launch = partial(self._launch_check, folder, origin=job.origin)
                Acceptance(
                    job, folder, snapshot, record, launch, self.python_checks, self.snapshot_runs
                ).decide(self.checks)
            return Outcome(record.spans(), ending, printed)
        finally:
            workspace.remove(folder.root)

    def close(self) -> None:
        self.launcher.close()
        self.checker.close()

    def _run_agent(self, job: Job, folder: TrialFolder, record: Record) -> Ending:
        budget_s = job.suite.defaults.budget.max_duration_s
        limit = self.timeout_s if budget_s is None else min(self.timeout_s, budget_s + _GRACE_S)
        outlets = [folder.spans, folder.ending, *([Path(job.cap.ledger)] if job.cap else [])]
        outlets += [self.import_guard.report] if self.import_guard else []
        code = self._launch(self.launcher, folder, (), job.home, limit, outlets)
        if self.import_guard:
            self.import_guard.verify()
        ending = folder.read_ending()
        if ending and ending.refusal:
            raise InputError(default_redactor().text(ending.refusal))
        written: list[Span] = []
        with suppress(OSError):
            written = records.read(folder.spans, skip_damage=True)[0]
        record.take(written)
        if code is None:
            record.fail(f"the trial was ended at its time limit of {limit:g} s", timed_out=True)
        elif ending is None:
            record.fail(f"the agent's process {describe_exit(code)}{_last_words(folder)}")
        elif ending.error:
            record.fail(ending.error + ("" if ending.unreplayable else _last_words(folder)))
        elif ending.cause:
            record.add_cause(ending.cause)
        if self.import_guard and record.error:
            self.import_guard.verify_crash(record.error)
        return ending or Ending()

    def _launch_check(
        self,
        folder: TrialFolder,
        command: Sequence[str],
        timeout_s: float,
        origin: Origin | None = None,
    ) -> int | None:
        if command:
            cwd, paths = folder.workspace, origin.environment(folder.workspace) if origin else None
            return self._launch(self.checker, folder, command, str(cwd), timeout_s, [], paths)
        return self._launch(self.checker, folder, (), str(Path.cwd()), timeout_s, [folder.ending])

    def _launch(
        self,
        launcher: Launcher,
        folder: TrialFolder,
        command: Sequence[str],
        cwd: str,
        timeout_s: float,
        outlets: Sequence[Path],
        environment: dict[str, str] | None = None,
    ) -> int | None:
        root = str(folder.root)
        if self.sandbox is not None:
            command = self.sandbox.around(command or job_command(root), folder, cwd, outlets)
        return launcher.run(Launch(root, cwd, timeout_s, command, environment or {}))


def _last_words(folder: TrialFolder) -> str:
    lines = default_redactor().text(folder.read_log()).splitlines()
    if lines and lines[-1].startswith("Node.js v"):  # it prints the error above the stack
        lines = [line for line in lines if re.match(r"\w*Error\b", line)] or lines
    return f": {lines[-1][:200]}" if lines else ""
