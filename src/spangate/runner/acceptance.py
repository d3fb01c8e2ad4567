"""Decides by code, after the agent and outside its process, whether the task got done."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from time import time_ns
from typing import Final, NamedTuple

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.outcomes.summaries import passed_despite, skipped_in, summary_in
from spangate.redaction import default_redactor
from spangate.rules.policy.out_of_scope import OutOfScope
from spangate.runner import workspace
from spangate.runner.jobs import Job, TrialFolder
from spangate.runner.processes import describe_exit
from spangate.runner.protection import ownership, past_failures, verdict_after_exit_0
from spangate.runner.record import Record
from spangate.suite import Check
from spangate.suite.patterns import matches_glob
from spangate.trajectory import Span
from spangate.values import dump
from spangate.words import count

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


@dataclass(frozen=True)
class Acceptance:
    """Runs one trial's checks."""

    job: Job
    folder: TrialFolder
    snapshot: Path | None
    record: Record
    launch: Launch  # a command, or without one the folder's job, within a time limit
    python_checks: Mapping[str, PythonCheck]
    usual_skips: dict[tuple[Path, str], float]  # by snapshot and command; trials share and fill it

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
        own, unclear = ownership(
            text, check.restore, self.job.suite.defaults, self.snapshot, folder
        )
        # What the scope let through must not be what makes the check pass.
        unclear += sorted(
            name
            for name in set(ignored) - {*own, *unclear}
            if not workspace.is_kept(name, check.restore)
        )
        with workspace.undone(self.snapshot, folder, own):
            self._run(check, span)
            if span.ok and unclear:
                with workspace.undone(self.snapshot, folder, unclear):
                    self._run(check, span)
                if not span.ok:
                    first = dump(_some(unclear[:1]))
                    span.ok, span.error_code = None, None
                    span.error_message = (
                        f"it passes only with the agent's {_some(unclear)}. Under its `restore`, "
                        f'list {first} if it belongs to the check, or "!{first[1:]} to keep it'
                    )
        if span.ok and check.run:
            self._check_skips(check.run, check.timeout_s, span)
        if span.ok is False and own:
            put_back = f"the agent's changes to {_some(own)} were undone first (see `restore`)"
            span.error_message = "; ".join(filter(None, [span.error_message, put_back]))

    def _check_skips(self, command: str, timeout_s: float, span: Span) -> None:
        """Make a pass unknown if it skipped more tests than the untouched snapshot does."""
        snapshot, folder = self.snapshot, self.folder.workspace
        if snapshot is None or not (skipped := skipped_in(self.folder.read_log())):
            return
        if (snapshot, command) not in self.usual_skips:
            workspace.reclaim(folder)
            with workspace.undone(snapshot, folder, workspace.changes(snapshot, folder)):
                self.launch([*_SHELL, past_failures(command)], timeout_s)
            log = self.folder.read_log()
            has_no_tests = passed_despite(log) is None and summary_in(log) is None
            self.usual_skips[snapshot, command] = skipped_in(log) or (inf if has_no_tests else 0)
        if skipped > (usual := self.usual_skips[snapshot, command]):
            span.ok = None
            span.error_message = (
                f"it skipped {count(skipped, 'test')} or expected them to fail, against {usual} on "
                "the untouched snapshot. If that is right, leave those out of its command"
            )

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

    def _run(self, check: Check, span: Span) -> None:
        if check.run is not None:
            code = self.launch([*_SHELL, check.run], check.timeout_s)
            span.ok = None if code in _NOT_FOUND else code == 0
            span.error_message = describe_exit(code) if code else None
        else:
            digests, answer = self.python_checks[check.python or ""].digests, self.record.answer()
            job = replace(
                self.job, command=None, check=check.python, answer=answer, check_digests=digests
            )
            self.folder.assign(job)
            code, ending = self.launch((), check.timeout_s), self.folder.read_ending()
            if ending and ending.refusal:
                raise InputError(default_redactor().text(ending.refusal))
            span.ok = ending.passed if ending else False
            span.error_message = ending.error if ending else describe_exit(code or 0)
        if code is None:
            span.ok, span.error_code = False, "TIMEOUT"
            span.error_message = f"took over {check.timeout_s:g} s"
        span.end_ns = max(time_ns(), span.start_ns or 0)
        log = self.folder.read_log()
        if span.ok and check.run:
            span.ok, span.error_message = verdict_after_exit_0(check.run, log)
        if printed := default_redactor().text(log)[-_OUTPUT_KEPT:]:
            span.output_json = dump(printed)
            if not span.ok:
                last = printed.splitlines()[-1][:200]
                span.error_message = ": ".join(filter(None, [span.error_message, last]))


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return os.fsencode(", ".join(names[:_NAMES_SHOWN])).decode(errors="replace") + more
