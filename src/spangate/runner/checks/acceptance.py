"""Runs a case's acceptance checks on the workspace that the agent left, and records each result."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from time import time_ns
from typing import Final, NamedTuple, TypeAlias

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.jsonutil import dump
from spangate.redaction import get_default_redactor
from spangate.rules.policy.out_of_scope import OutOfScope
from spangate.runner import workspace
from spangate.runner.checks.command_output import (
    describe_missing_tests,
    disable_early_stop,
    needs_test_count,
    read_verdict_after_exit_0,
)
from spangate.runner.checks.file_ownership import FileOwnership, classify_changes
from spangate.runner.protocol import CheckJob, TrialFolder, TrialJob, describe_exit
from spangate.runner.trial_trace import TrialTrace
from spangate.suite import Check
from spangate.suite.patterns import matches_glob
from spangate.text import abbreviate
from spangate.trajectory import Span

SCOPE_CHECK: Final = "files_in_scope"
MAX_OUTPUT_CHARS: Final = 8000
MAX_LISTED_FILES: Final = 5

_SHELL: Final = ("cmd", "/c") if sys.platform == "win32" else ("/bin/sh", "-c")
_EXIT_NOT_STARTED: Final = (126, 127, 9009)  # how shells say that a program could not be started
_EXIT_KILLED: Final = (134, 137, 139, 143)  # and that it got SIGABRT, SIGKILL, SIGSEGV or SIGTERM

# Runs a command, or without one the folder's job, within a time limit in seconds. It returns the
# exit code, or None if the time ran out.
LaunchFunction: TypeAlias = Callable[[Sequence[str], float], int | None]


class PythonCheck(NamedTuple):
    """A `python` check as it was before any agent ran."""

    source: str
    takes_run: bool
    digests: dict[str, str]  # of its module, and of those that it imports


class _SnapshotRun(NamedTuple):
    """A run of a check's command on the snapshot, which shows how many tests there are."""

    output: str
    interruption: str | None  # how it was cut short, if it was, so that its count is too low

    def compare(self, command: str, output: str) -> str | None:
        """Say why the command's passing `output` may lack some of these tests, if it may."""
        if self.interruption is None:
            return describe_missing_tests(command, output, self.output)
        return (
            f"on the untouched snapshot it {self.interruption}, so its tests cannot be counted and "
            "the agent may have dropped some. Raise its `timeout_s` or, if the bug to be fixed is "
            'the cause, list the file with the bug as "!FILE" under its `restore`'
        )


@dataclass
class _SharedSnapshotRun:
    """The one run on an untouched snapshot. The first trial that needs it makes it."""

    lock: Lock = field(default_factory=Lock)
    run: _SnapshotRun | None = None


@dataclass(frozen=True)
class SuiteChecks:
    """A suite's checks, and what is known about them that all trials share."""

    by_name: Mapping[str, Check]
    python: dict[str, PythonCheck] = field(default_factory=dict)  # by MODULE:FUNCTION
    # By snapshot, command and the case's `data`, on which the number of tests may depend.
    snapshot_runs: dict[tuple[Path, str, str], _SharedSnapshotRun] = field(default_factory=dict)


@dataclass(frozen=True)
class AcceptanceChecker:
    """Runs one trial's checks, and adds a verifier span for each to its trace."""

    checks: SuiteChecks
    job: TrialJob
    folder: TrialFolder
    snapshot: Path | None
    trace: TrialTrace
    launch: LaunchFunction

    def run(self) -> None:
        """Check the scope and then, unless the agent crashed, each item of `acceptance`."""
        case, git_ignored = self.job.case, []
        if case.scope is not None or SCOPE_CHECK in case.acceptance:
            git_ignored = self._check_scope(("**",) if case.scope is None else case.scope)
        for name in () if self.trace.crashed else case.acceptance:
            if check := self.checks.by_name.get(name):
                self._run_protected(check, self.trace.add_verifier(name), git_ignored)

    def _check_scope(self, scope: Sequence[str]) -> list[str]:
        """Record whether all changes are in scope. Return the new, git-ignored files outside it."""
        workspace.make_accessible(self.folder.workspace)
        outside = [
            name
            for name in workspace.find_changes(self.snapshot, self.folder.workspace)
            if not workspace.is_cache(name) and not any(matches_glob(name, g) for g in scope)
        ]
        git_ignored = workspace.find_ignored_additions(self.snapshot, outside)
        if outside := sorted(set(outside) - set(git_ignored)):
            span = self.trace.add_verifier(SCOPE_CHECK)
            span.ok, span.guard_code = False, OutOfScope.code
            span.error_message = f"changed outside the scope: {_format_files(outside)}"
            span.guard_message = span.error_message
        elif self.job.case.acceptance:  # alone, it would pass an agent that did nothing
            self.trace.add_verifier(SCOPE_CHECK)
        return git_ignored

    def _run_protected(self, check: Check, span: Span, git_ignored: Sequence[str]) -> None:
        """Run a check with its own files as the snapshot has them, and question the result."""
        folder = self.folder.workspace
        workspace.make_accessible(folder)
        workspace.restore(self.snapshot, folder, check.restore)
        text = self.checks.python[check.python].source if check.python else check.run or ""
        files = classify_changes(text, check.restore, self.job.case, self.snapshot, folder)
        # What the scope let through must not be what makes the check pass.
        files.unclear.extend(
            name
            for name in sorted(set(git_ignored) - {*files.check_files, *files.unclear})
            if not workspace.is_kept(name, check.restore)
        )
        if deciding := self._run_with_and_without(check, span, files):
            first = dump(_format_files(deciding[:1]))
            span.ok, span.error_code = None, None
            span.error_message = (
                f"it passes only with the agent's {_format_files(deciding)}. Under its `restore`, "
                f'list {first} if it belongs to the check, or "!{first[1:]} to keep it'
            )
        elif span.ok is False and files.check_files:
            undone = _format_files(files.check_files)
            hint = f"the agent's changes to {undone} were undone first (see `restore`)"
            span.error_message = "; ".join(filter(None, [span.error_message, hint]))
        elif span.ok and files.changed:
            reason = self._find_deleted_module() or self._find_missing_tests(check, files)
            if reason:
                span.ok, span.error_message = None, reason

    def _run_with_and_without(self, check: Check, span: Span, files: FileOwnership) -> list[str]:
        """Run a check, and again where a file's owner is uncertain.

        Return the uncertain files if the result depends on them, which makes it unknown.
        """
        snapshot, folder = self.snapshot, self.folder.workspace
        with workspace.undo_temporarily(snapshot, folder, files.check_files):
            self._run_once(check, span, files.changed)
            if span.ok and files.unclear:
                with workspace.undo_temporarily(snapshot, folder, files.unclear):
                    self._run_once(check, span, files.changed)
                return [] if span.ok else files.unclear
        if span.ok is False and files.guessed:
            certain = sorted(set(files.check_files) - set(files.guessed))
            with workspace.undo_temporarily(snapshot, folder, certain):
                self._run_once(check, span, files.changed)
            return [] if span.ok is False else files.guessed
        return []

    def _run_once(self, check: Check, span: Span, changed: list[str]) -> None:
        """Run a check on the workspace as it is, and write the result to its span."""
        if check.run is not None:
            self.folder.data.write_bytes(dump(self.job.case.data).encode())
            code = self.launch([*_SHELL, check.run], check.timeout_s)
            span.ok = None if code in _EXIT_NOT_STARTED else code == 0
            span.error_message = describe_exit(code) if code else None
        else:
            self._write_check_job(check.python or "", span, changed)
            code, report = self.launch((), check.timeout_s), self.folder.read_exit_report()
            if report and report.input_error:
                raise InputError(get_default_redactor().text(report.input_error))
            span.ok = report.passed if report else False
            span.error_message = report.error if report else describe_exit(code or 0)
        if code is None:
            span.ok, span.error_code = False, "TIMEOUT"
            span.error_message = f"took over {check.timeout_s:g} s"
        span.end_ns = max(time_ns(), span.start_ns or 0)
        output = self.folder.read_log()
        if span.ok and check.run:
            span.ok, span.error_message = read_verdict_after_exit_0(check.run, output)
        if printed := get_default_redactor().text(output)[-MAX_OUTPUT_CHARS:]:
            span.output_json = dump(printed)
            if not span.ok:
                last_line = printed.splitlines()[-1][:200]
                span.error_message = ": ".join(filter(None, [span.error_message, last_line]))

    def _write_check_job(self, reference: str, span: Span, changed: list[str]) -> None:
        loaded = self.checks.python[reference]
        if loaded.takes_run:
            self.folder.write_trace(self.trace.list_spans(without=span))
        check = CheckJob(
            reference,
            answer=self.trace.find_answer(),
            takes_run=loaded.takes_run,
            digests=loaded.digests,
            changed_files=list(map(os.fsencode, changed)),
        )
        self.folder.write_job(replace(self.job, check=check))

    def _find_deleted_module(self) -> str | None:
        """Say why a pass proves nothing, if an install still supplies a module that was deleted."""
        if self.job.origin is None or self.snapshot is None:
            return None
        for root in self.job.origin.installed:
            folder = self.snapshot / root
            for module in (*folder.glob("*.py"), *folder.glob("*/__init__.py")):
                name = Path(root, module.relative_to(folder))
                if not (self.folder.workspace / name).exists():
                    return (
                        f"the agent deleted {name}, which the check can still import from the "
                        "installed project. Put the project on PYTHONPATH, and do not install it"
                    )
        return None

    def _find_missing_tests(self, check: Check, files: FileOwnership) -> str | None:
        """Say why a pass proves nothing, if it ran fewer tests than the untouched snapshot has."""
        if self.snapshot is None or (command := check.run) is None:
            return None
        output = self.folder.read_log()
        if not needs_test_count(command, output, calls_runner=files.calls_runner):
            return None
        key = self.snapshot, command, dump(self.job.case.data)
        untouched = self.checks.snapshot_runs.setdefault(key, _SharedSnapshotRun())
        with untouched.lock:
            if untouched.run is None:
                untouched.run = self._run_on_snapshot(check, self.snapshot)
        reason = untouched.run.compare(command, output)
        kept = [name for name in files.changed if workspace.is_kept(name, check.restore)]
        if reason and kept:  # the suite lets the agent take tests out of those files
            return self._run_on_snapshot(check, self.snapshot, kept).compare(command, output)
        return reason

    def _run_on_snapshot(
        self, check: Check, snapshot: Path, kept: Sequence[str] = ()
    ) -> _SnapshotRun:
        """Run a check's command on a new copy of the snapshot, with only the `kept` changes."""
        with workspace.reset_temporarily(snapshot, self.folder.workspace, kept):
            code = self.launch([*_SHELL, disable_early_stop(check.run or "")], check.timeout_s)
        interruption = None
        if code is None:
            interruption = f"took over {check.timeout_s:g} s"
        elif code < 0 or code in _EXIT_KILLED:
            interruption = describe_exit(code)
        return _SnapshotRun(self.folder.read_log(), interruption)


def _format_files(names: Sequence[str]) -> str:
    """List a few file names, as valid text even if they are not."""
    return os.fsencode(abbreviate(names, MAX_LISTED_FILES)).decode(errors="replace")
