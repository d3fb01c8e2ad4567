"""Decides by code, after the agent and outside its process, whether the task got done."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from time import time_ns
from typing import Final, NamedTuple

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.jsonutil import dump
from spangate.outcomes.testrun_summaries import SummaryCounts, confirm_success, read_summaries
from spangate.redaction import get_default_redactor
from spangate.rules.policy.out_of_scope import OutOfScope
from spangate.runner import workspace
from spangate.runner.checks.file_ownership import (
    classify_changes,
    tests_run_by,
    verdict_after_exit_0,
    without_early_stop,
)
from spangate.runner.launch.launchers import describe_exit
from spangate.runner.protocol import TrialFolder, TrialJob
from spangate.runner.trial_trace import TrialTrace
from spangate.suite import Check
from spangate.suite.patterns import matches_glob
from spangate.text import pluralize
from spangate.trajectory import Span

SCOPE_CHECK: Final = "files_in_scope"
_NOT_FOUND: Final = (126, 127, 9009)  # how shells say that a program could not be started
_SHELL: Final = ("cmd", "/c") if sys.platform == "win32" else ("/bin/sh", "-c")
_OUTPUT_KEPT: Final = 8000
_NAMES_SHOWN: Final = 5

Launch = Callable[[Sequence[str], float], int | None]


class PythonCheck(NamedTuple):
    """A `python` check as it was before any agent ran."""

    source: str
    digests: dict[str, str]  # of its module, and of those that it imports


@dataclass
class SnapshotRun:
    """A command's one run on an untouched snapshot. The first trial that needs it makes it."""

    lock: Lock = field(default_factory=Lock)
    log: str | None = None


@dataclass(frozen=True)
class AcceptanceChecker:
    """Runs one trial's checks."""

    job: TrialJob
    folder: TrialFolder
    snapshot: Path | None
    record: TrialTrace
    launch: Launch  # a command, or without one the folder's job, within a time limit
    python_checks: Mapping[str, PythonCheck]
    snapshot_runs: dict[tuple[Path, str], SnapshotRun]  # by snapshot and command

    def decide(self, checks: Mapping[str, Check]) -> None:
        case = self.job.suite.defaults
        due = [] if self.record.crashed else [name for name in case.acceptance if name in checks]
        ignored = []
        if case.scope is not None or SCOPE_CHECK in case.acceptance:
            ignored = self._check_scope(("**",) if case.scope is None else case.scope)
        for name in due:
            self._run_protected(checks[name], self.record.verifier(name), ignored)

    def _run_protected(self, check: Check, span: Span, ignored: Sequence[str]) -> None:
        """With its own files as in the snapshot. Where unclear files decide, it is unknown."""
        folder = self.folder.workspace
        workspace.reclaim(folder)
        workspace.restore(self.snapshot, folder, check.restore)
        text = self.python_checks[check.python].source if check.python else check.run or ""
        own, unclear, guessed, changed, calls_runner = classify_changes(
            text, check.restore, self.job.suite.defaults, self.snapshot, folder
        )
        # What the scope let through must not be what makes the check pass.
        unclear += sorted(
            name
            for name in set(ignored) - {*own, *unclear}
            if not workspace.is_kept(name, check.restore)
        )
        doubtful: list[str] = []
        with workspace.undone(self.snapshot, folder, own):
            self._run(check, span, changed)
            if span.ok and unclear:
                with workspace.undone(self.snapshot, folder, unclear):
                    self._run(check, span, changed)
                doubtful = [] if span.ok else unclear
        if span.ok is False and guessed and not doubtful:
            with workspace.undone(self.snapshot, folder, sorted(set(own) - set(guessed))):
                self._run(check, span, changed)
            doubtful = [] if span.ok is False else guessed
        if doubtful:
            first = dump(_some(doubtful[:1]))
            span.ok, span.error_code = None, None
            span.error_message = (
                f"it passes only with the agent's {_some(doubtful)}. Under its `restore`, "
                f'list {first} if it belongs to the check, or "!{first[1:]} to keep it'
            )
        elif span.ok is False and own:
            put_back = f"the agent's changes to {_some(own)} were undone first (see `restore`)"
            span.error_message = "; ".join(filter(None, [span.error_message, put_back]))
        elif span.ok and changed:
            doubt = self._missing_module() or self._missing_tests(check, changed, calls_runner)
            if doubt:
                span.ok, span.error_message = None, doubt

    def _missing_module(self) -> str | None:
        """Why a pass proves nothing, if an install can stand in for a module that was deleted."""
        for root in self.job.origin.installed if self.job.origin and self.snapshot else ():
            folder = Path(self.snapshot or "", root)
            for module in (*folder.glob("*.py"), *folder.glob("*/__init__.py")):
                name = Path(root, module.relative_to(folder))
                if not (self.folder.workspace / name).exists():
                    return (
                        f"the agent deleted {name}, which the check can still import from the "
                        "installed project. Put the project on PYTHONPATH, and do not install it"
                    )
        return None

    def _missing_tests(self, check: Check, changed: list[str], calls_runner: bool) -> str | None:
        """Why a pass proves nothing, if it ran fewer tests than the untouched snapshot does."""
        if self.snapshot is None or (command := check.run) is None:
            return None
        log = self.folder.read_log()
        now = tests_run_by(command, log)
        # Some runners, such as Gradle, count their tests only when one fails.
        if not any(now) and (read_summaries(log) or not calls_runner):
            return None
        first = self.snapshot_runs.setdefault((self.snapshot, command), SnapshotRun())
        with first.lock:
            if first.log is None:
                first.log = self._log_on_snapshot(check, self.snapshot)
        doubt = _shortfall(now, command, first.log)
        kept = [name for name in changed if workspace.is_kept(name, check.restore)]
        if doubt and kept:  # the suite lets the agent take tests out of those
            return _shortfall(now, command, self._log_on_snapshot(check, self.snapshot, kept))
        return doubt

    def _log_on_snapshot(self, check: Check, snapshot: Path, kept: Sequence[str] = ()) -> str:
        """The output of a check on a fresh copy that has only these of the agent's changes."""
        with workspace.fresh(snapshot, self.folder.workspace, kept):
            self.launch([*_SHELL, without_early_stop(check.run or "")], check.timeout_s)
        return self.folder.read_log()

    def _check_scope(self, scope: Sequence[str]) -> list[str]:
        """Record the scope's verdict. Returns the new files outside it that git would ignore."""
        workspace.reclaim(self.folder.workspace)
        strays = [
            name
            for name in workspace.changes(self.snapshot, self.folder.workspace)
            if not workspace.is_cache(name) and not any(matches_glob(name, g) for g in scope)
        ]
        ignored = workspace.ignored_additions(self.snapshot, strays)
        if strays := sorted(set(strays) - set(ignored)):
            span = self.record.verifier(SCOPE_CHECK)
            span.ok, span.guard_code = False, OutOfScope.code
            span.error_message = span.guard_message = f"changed outside the scope: {_some(strays)}"
        elif self.job.suite.defaults.acceptance:  # alone, it would pass an agent that did nothing
            self.record.verifier(SCOPE_CHECK)
        return ignored

    def _run(self, check: Check, span: Span, changed: list[str]) -> None:
        if check.run is not None:
            code = self.launch([*_SHELL, check.run], check.timeout_s)
            span.ok = None if code in _NOT_FOUND else code == 0
            span.error_message = describe_exit(code) if code else None
        else:
            digests, answer = self.python_checks[check.python or ""].digests, self.record.answer()
            job = replace(
                self.job,
                command=None,
                check=check.python,
                answer=answer,
                check_digests=digests,
                changed=list(map(os.fsencode, changed)),
            )
            self.folder.assign(job)
            code, ending = self.launch((), check.timeout_s), self.folder.read_ending()
            if ending and ending.refusal:
                raise InputError(get_default_redactor().text(ending.refusal))
            span.ok = ending.passed if ending else False
            span.error_message = ending.error if ending else describe_exit(code or 0)
        if code is None:
            span.ok, span.error_code = False, "TIMEOUT"
            span.error_message = f"took over {check.timeout_s:g} s"
        span.end_ns = max(time_ns(), span.start_ns or 0)
        log = self.folder.read_log()
        if span.ok and check.run:
            span.ok, span.error_message = verdict_after_exit_0(check.run, log)
        if printed := get_default_redactor().text(log)[-_OUTPUT_KEPT:]:
            span.output_json = dump(printed)
            if not span.ok:
                last = printed.splitlines()[-1][:200]
                span.error_message = ": ".join(filter(None, [span.error_message, last]))


def _shortfall(now: SummaryCounts, command: str, snapshot_log: str) -> str | None:
    """Say how a passing run falls short of the tests on the snapshot, if it does."""
    usual = tests_run_by(command, snapshot_log)
    had_tests = any(usual) or confirm_success(snapshot_log) is not None
    if had_tests and now.skipped > usual.skipped:
        return (
            f"it skipped {pluralize(now.skipped, 'test')} or expected them to fail, against "
            f"{usual.skipped} on the untouched snapshot. If that is right, leave those out of its "
            "command"
        )
    if now.ran < usual.ran:
        return (
            f"it reports {pluralize(now.ran, 'test')}, against {usual.ran} on the untouched snapshot. "
            "See that it prints its summary. If the agent may remove tests, list the file that "
            'makes them as "!FILE" under its `restore`'
        )
    return None


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return os.fsencode(", ".join(names[:_NAMES_SHOWN])).decode(errors="replace") + more
