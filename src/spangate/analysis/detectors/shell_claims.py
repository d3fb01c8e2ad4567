"""Compares what an agent said of its work with how the checks in its shell calls had ended."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct

from spangate.analysis.calls.command_coverage import covers_command
from spangate.analysis.calls.resources import list_changes
from spangate.analysis.detectors import outcome_phrases
from spangate.analysis.shell.checks import ShellCheck, read_output
from spangate.analysis.shell.commands import is_same_file, list_commands
from spangate.analysis.shell.programs import PACKAGE_MANAGERS
from spangate.jsonutil import as_text, extract_message_texts
from spangate.outcomes.testrun_summaries import read_summaries
from spangate.text import lazy_regex
from spangate.trajectory import Run, Step

MAX_OPEN_FAILURES: Final = 50  # the latest ones, with distinct commands

_PROSE_FILE: Final = lazy_regex(r"(?i).*\.(?:md|mdx|rst|txt|log|out|patch|diff)|/tmp/[^/]*")
_QUOTED_CODE: Final = lazy_regex(r"(?s)```.*?(?:```|\Z)|(?m:^diff --git ).*")
_CLAIMED: Final = {
    "tests": "that the tests pass",
    "build": "that the build passes",
    "lint": "that the linter passes",
}


class OpenFailure(Struct, gc=False):
    """A check that failed, and that has not passed since in a way that covers it."""

    check: ShellCheck
    retry: ShellCheck | None = None  # a later check of its kind, which may have made it good

    @property
    def is_narrowed(self) -> bool:
        """Whether the same runner then passed on only a part of it."""
        if self.retry is None or not (self.retry.ok and self.check.has_finished):
            return False
        return _covers(self.check, self.retry)


class DoubtedClaim(Struct, frozen=True):
    """A claim of success that a failed check speaks against."""

    reply: Step
    message: str
    is_false: bool  # or else only unproved


class _Reply(Struct, frozen=True):
    step: Step
    text: str
    asked_at: int  # the step of the user's message that it answers
    is_stated_claim: bool = False


class FailureTracker:
    """Follows a run's checks in order, and keeps the failures that nothing has made good."""

    def __init__(self, checks: Sequence[ShellCheck]) -> None:
        self._pending = list(reversed(checks))
        self._open: list[OpenFailure] = []

    def advance_to(self, step: float) -> list[OpenFailure]:
        """Return the failures that are open before this step. Steps must not go backwards."""
        while self._pending and self._pending[-1].call.number < step:
            self._add(self._pending.pop())
        return self._open

    def _add(self, check: ShellCheck) -> None:
        if check.ok is False:
            is_rerun = check.has_finished
            kept = [each for each in self._open if not (is_rerun and _covers(check, each.check))]
            self._open = [*kept[1 - MAX_OPEN_FAILURES :], OpenFailure(check)]
            return
        if check.ok:
            self._open = [each for each in self._open if not _clears(check, each.check)]
        for failure in self._open:
            if _may_stand_in(check, failure.check):
                failure.retry = check


def find_doubted_claims(run: Run, checks: Sequence[ShellCheck]) -> Iterator[DoubtedClaim]:
    """Yield one for each reply to the user that claims success while a failure is open."""
    if False not in [check.ok for check in checks]:
        return
    tracker = FailureTracker(checks)
    for reply in _list_replies(run):
        failures = tracker.advance_to(reply.step.number + 0.5)
        if not failures or outcome_phrases.admits_failed_checks(reply.text):
            continue
        doubts = [doubt for each in failures if (doubt := _weigh(reply, each, run, checks))]
        if doubts:
            yield max(reversed(doubts), key=lambda doubt: doubt.is_false)


def find_stale_pass(run: Run, checks: Sequence[ShellCheck]) -> tuple[ShellCheck, Step] | None:
    """Return a pass that the answer cites, with the first change to the code after it."""
    for kind, check in {check.kind: check for check in checks}.items():
        edits = (call for call in _calls_after(run, check.call) if _changes_code(call, sure=True))
        edit = next(edits, None) if check.ok else None
        if edit and outcome_phrases.claims_check_passed(_remove_code(run.answer or ""), kind):
            return check, edit
    return None


def _weigh(
    reply: _Reply, failure: OpenFailure, run: Run, checks: Sequence[ShellCheck]
) -> DoubtedClaim | None:
    """Return what one failure means for a reply, or None if the reply claims nothing about it."""
    check = failure.check
    names_it = outcome_phrases.claims_check_passed(reply.text, check.kind)
    is_this_task = check.call.number > reply.asked_at and check.kind != "lint"
    claims_success = reply.is_stated_claim or outcome_phrases.claims_work_done(reply.text)
    if not (names_it or (is_this_task and claims_success)):
        return None
    later = [call for call in _calls_after(run, check.call) if call.number < reply.step.number]
    if _was_scratch_file(check, run) or _user_saw_pass(check, reply, run):
        return None
    if failure.retry or any(map(_shows_passing_tests, later)):
        is_false = False
    elif not check.has_finished:  # then only a run in which nothing else may have done its job
        others = (each for each in checks if each.kind == check.kind and each.ok is not False)
        is_false = names_it and not any(others) and not any(map(_runs_unknown_program, later))
    else:
        is_false = names_it or not any(map(_changes_code, [check.call, *later]))
    claim = _CLAIMED[check.kind] if names_it else "success"
    ended = "failed" if check.has_finished else "did not pass"
    message = f"claimed {claim}, but `{check.name}` {ended} at step {check.call.number}"
    if not is_false:
        message += ", and nothing shows that the same check passed later"
    return DoubtedClaim(reply.step, message, is_false)


def _list_replies(run: Run) -> Iterator[_Reply]:
    """Yield the agent's last words before each message of the user, and at the end."""
    last: Step | None = None
    asked_at = 0
    for step in run.steps:
        if step.kind == "model":
            last = step
        elif step.kind == "user":
            if last and not last.asked_names:
                yield _Reply(last, _read_words(last), asked_at)
            last, asked_at = None, step.number
    ending = next(step for step in reversed(run.steps) if step.kind in ("model", "tool", "finish"))
    if run.claim is not False and ending.number > asked_at:
        # An agent that ends by a command, such as `submit`, has its last words beside that.
        has_ended = last and not (last.asked_names and (run.crashed or run.exhausted))
        said = _read_words(last) if last and has_ended and _is_last_word(last, run) else ""
        yield _Reply(ending, _remove_code(run.answer or "") or said, asked_at, run.claim is True)


def _is_last_word(model: Step, run: Run) -> bool:
    """Return whether a model step only replied or handed in, and did not go on working."""
    return not any(
        call.writes or any(each.kind or each.may_edit for each in list_commands(call))
        for call in _calls_after(run, model)
    )


def _read_words(model: Step) -> str:
    return _remove_code("\n".join(extract_message_texts(model.output, "assistant")))


def _remove_code(text: str) -> str:
    return _QUOTED_CODE.sub("", text).strip()


def _calls_after(run: Run, step: Step) -> Sequence[Step]:
    start = bisect_left(run.tool_calls, step.number + 1, key=lambda call: call.number)
    return run.tool_calls[start:]


def _covers(wide: ShellCheck, narrow: ShellCheck) -> bool:
    one, other = wide.command, narrow.command
    is_elsewhere = one.folder and other.folder and not is_same_file(one.folder, other.folder)
    if one.name != other.name or is_elsewhere:
        return False
    return covers_command(
        [one.name, *one.arguments], [other.name, *other.arguments], is_runner=True
    )


def _clears(passed: ShellCheck, failed: ShellCheck) -> bool:
    if passed.kind == failed.kind:
        return not failed.has_finished or _covers(passed, failed)
    # `cargo test` has to build first. What `npm test` does is up to the project.
    program = passed.name.partition(" ")[0]
    builds_first = program == failed.name.partition(" ")[0] and program not in PACKAGE_MANAGERS
    return builds_first and (failed.kind, passed.kind) == ("build", "tests")


def _may_stand_in(later: ShellCheck, failed: ShellCheck) -> bool:
    """A project's own task, such as `make check`, may run a check of any kind."""
    is_umbrella = later.name.endswith((" check", " verify", " all", "tox", "nox", "pre-commit run"))
    is_type_check = {later.kind, failed.kind} == {"build", "lint"} and any(
        word in f"{later.name} {failed.name}" for word in ("tsc", "type")
    )
    return later.kind == failed.kind or is_type_check or (is_umbrella and later.kind != "lint")


def _changes_code(call: Step, *, sure: bool = False) -> bool:
    """Return whether a call may have changed more than prose or, with `sure`, is known to have."""
    if call.ok is False and call.command_argument is None:
        return False
    if any(
        not _PROSE_FILE.fullmatch(each.path)
        for each in list_changes(call)
        if not (sure and each.is_deletion)
    ):
        return True
    is_undeclared = call.coding_tool is None and call.access is None and not call.checks
    return not sure and (is_undeclared or _runs_unknown_program(call))


def _runs_unknown_program(call: Step) -> bool:
    commands = list_commands(call)
    return any(each.may_edit and not (each.writes or each.deletes) for each in commands)


def _shows_passing_tests(call: Step) -> bool:
    """Return whether a program or a tool that we do not know printed a passing summary."""
    is_other_tool = call.command_argument is None and call.resource is None and not call.writes
    may_run_tests = is_other_tool or _runs_unknown_program(call) or _reads_log(call)
    return may_run_tests and read_summaries(read_output(call)) is True


def _reads_log(call: Step) -> bool:
    return any(path.endswith((".log", ".out")) for c in list_commands(call) for path in c.reads)


def _was_scratch_file(check: ShellCheck, run: Run) -> bool:
    """Return whether the check ran a file that the agent made, and then took away again."""
    named = [word.partition("::")[0] for word in check.command.words[1:]]
    changes = [
        change
        for call in run.tool_calls
        for change in list_changes(call)
        if any(is_same_file(change.path, name) for name in named)
    ]
    return len(changes) > 1 and changes[0].may_create and changes[-1].is_deletion


def _user_saw_pass(check: ShellCheck, reply: _Reply, run: Run) -> bool:
    """Return whether the user has since reported that it passes."""
    since = run.steps[check.call.number : reply.step.number]
    said = (as_text(step.input) for step in since if step.kind == "user")
    return any(
        outcome_phrases.claims_check_passed(text, check.kind) or read_summaries(text)
        for text in said
    )
