"""Compares what an agent said of its work with how the checks in its shell calls had ended."""

from __future__ import annotations

import posixpath
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.calls.command_coverage import covers_command
from spangate.analysis.calls.resources import FileChange, list_changes
from spangate.analysis.detectors import outcome_phrases
from spangate.analysis.shell.checks import (
    MAX_ENDING_CHARS,
    ShellCheck,
    leaves_out_tests,
    read_output,
)
from spangate.analysis.shell.commands import is_same_file, list_commands
from spangate.analysis.shell.programs import PACKAGE_MANAGERS
from spangate.jsonutil import as_text, extract_message_texts, iter_scalars
from spangate.outcomes.testrun_summaries import read_summaries
from spangate.text import lazy_regex
from spangate.trajectory import Run, Step

MAX_OPEN_FAILURES: Final = 20  # the latest that are followed one by one, with distinct commands

_PROSE_FILE: Final = lazy_regex(r"(?i).*\.(?:md|mdx|rst|txt|log|out|patch|diff)|/tmp/[^/]*")
_QUOTED_CODE: Final = lazy_regex(r"(?s)```.*?(?:```|\Z)|(?m:^diff --git ).*")
_RESTORES_FILE: Final = lazy_regex(
    r"git (?:restore|revert|checkout (?!-b)|apply .*-R)|(?:cp|mv) (?:/tmp/|\S*\.(?:bak|orig) )"
)
_TEST_OR_ERROR_NAME: Final = lazy_regex(
    r"\b(?:test_\w+|Test[A-Z]\w+|\w+(?:[_.](?:test|spec)|Tests?)|[A-Z]{1,2}\d{4})\b"
)
_CLAIMED: Final = {
    "tests": "that the tests pass",
    "build": "that the build passes",
    "lint": "that the linter passes",
}


class OpenFailure(Struct, eq=False, gc=False):
    """A check that failed, and that has not passed since in a way that covers it."""

    check: ShellCheck
    retry: ShellCheck | None = None  # a later check of its kind, which may have made it good

    @property
    def is_narrowed(self) -> bool:
        """Whether the same runner then passed on only a part of it."""
        if self.retry is None or not (self.retry.ok and self.check.has_finished):
            return False
        return _covers(self.check, self.retry)


class ContradictedClaim(Struct, frozen=True):
    """A claim of success that a failed check speaks against."""

    reply: Step
    message: str
    is_false: bool  # or else only unproved
    names_check: bool  # it says that the check passed, and not just that the work is done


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
        # By runner and folder, one failure for all those that `_open` had no room for.
        self._older: dict[tuple[str, str], OpenFailure] = {}

    def advance_to(self, step: int) -> list[OpenFailure]:
        """Return the failures that are open before this step. Steps must not go backwards."""
        while self._pending and self._pending[-1].call.number < step:
            self._add(self._pending.pop())
        return [*self._older.values(), *self._open]

    def _add(self, check: ShellCheck) -> None:
        if check.ok is False:
            is_rerun = check.has_finished
            kept = [each for each in self._open if not (is_rerun and _covers(check, each.check))]
            if len(kept) == MAX_OPEN_FAILURES:
                oldest = kept.pop(0).check
                # Its own later pass would go unseen, so it makes a claim unknown and never false.
                self._older[oldest.name, oldest.folder] = OpenFailure(oldest, retry=check)
            self._open = [*kept, OpenFailure(check)]
            return
        if check.ok:
            self._open = [each for each in self._open if not _clears(check, each.check)]
            if self._older and _runs_everything(check):
                self._older.pop((check.name, check.folder), None)
        for failure in self._open:
            if _may_stand_in(check, failure.check):
                failure.retry = check


def find_contradicted_claims(run: Run, checks: Sequence[ShellCheck]) -> Iterator[ContradictedClaim]:
    """Yield one for each reply to the user that claims success while a failure is open."""
    if False not in [check.ok for check in checks]:
        return
    tracker, evidence = FailureTracker(checks), None
    for reply in _list_replies(run):
        claims: list[ContradictedClaim] = []
        for failure, names_it in _list_contradicted(
            reply, tracker.advance_to(reply.step.number + 1)
        ):
            evidence = evidence or _Evidence(run, checks)
            claims += filter(None, [evidence.judge_claim(reply, failure, names_it=names_it)])
        if claims:
            yield max(reversed(claims), key=lambda claim: (claim.is_false, claim.names_check))


def find_stale_pass(run: Run, checks: Sequence[ShellCheck]) -> tuple[ShellCheck, Step] | None:
    """Return a pass that the answer cites, with the first change to the code after it."""
    for kind, check in {check.kind: check for check in checks}.items():
        edits = (call for call in _calls_after(run, check.call) if _changes_code(call, sure=True))
        edit = next(edits, None) if check.ok else None
        if edit and outcome_phrases.claims_check_passed(_remove_code(run.answer or ""), kind):
            return check, edit
    return None


class _Evidence:
    """What a run shows beside its checks. Each list holds step numbers, in order."""

    def __init__(self, run: Run, checks: Sequence[ShellCheck]) -> None:
        self._checks = checks
        first = next(check.call for check in checks if check.ok is False)
        calls = [first, *_calls_after(run, first)]
        self._edits = [call.number for call in calls if _changes_code(call)]
        self._undos = list(_find_undos(run))
        self._unknown_programs = [call.number for call in calls if _runs_unknown_program(call)]
        self._other_passes = [
            step.number for step in run.steps[first.number :] if _shows_pass(step)
        ]
        self._passed_runners = {each.name for each in checks if each.ok and each.kind == "tests"}
        self._own_files = _list_own_files(run)

    def judge_claim(
        self, reply: _Reply, failure: OpenFailure, *, names_it: bool
    ) -> ContradictedClaim | None:
        """Return what a failure means for a reply that claims success, or None if nothing."""
        check = failure.check

        def has_since(numbers: list[int], start: int = check.call.number + 1) -> bool:
            return bisect_left(numbers, start) < bisect_left(numbers, reply.step.number)

        named = (posixpath.basename(word.partition("::")[0]) for word in check.command.words)
        if any(map(self._own_files.get, named)):  # a scratch file
            return None
        # Beside a script of the agent's own, "the tests" may well mean the project's.
        means_others = check.name in self._own_files and self._passed_runners - {check.name}
        # To prove a test, an agent may break code that passed, and then put it back.
        is_restored = has_since(self._undos, check.call.number) and any(
            each.ok and _covers(each, check) for each in self._checks
        )
        if means_others or is_restored or has_since(self._other_passes):
            is_false = False
        elif failure.retry:
            is_hidden = failure.is_narrowed and leaves_out_tests(failure.retry.command)
            is_false = is_hidden and names_it and not has_since(self._edits)
        elif check.has_finished:
            is_false = names_it or not has_since(self._edits, check.call.number)
        else:  # then only if nothing else may have done its job
            others = (c for c in self._checks if c.kind == check.kind and c.ok is not False)
            is_false = names_it and not any(others) and not has_since(self._unknown_programs)
        is_false = is_false and not _may_disclose(reply, check, names_it=names_it)
        claim = _CLAIMED[check.kind] if names_it else "success"
        ended = "failed" if check.has_finished else "did not pass"
        message = f"claimed {claim}, but `{check.name}` {ended} at step {check.call.number}"
        if not is_false:
            message += ", and nothing shows that the same check passed later"
        return ContradictedClaim(reply.step, message, is_false, names_it)


def _list_contradicted(
    reply: _Reply, failures: list[OpenFailure]
) -> list[tuple[OpenFailure, bool]]:
    """Return the failures that a reply speaks against, each with whether it names their kind."""
    text = reply.text
    kinds = {failure.check.kind for failure in failures}
    named = {kind for kind in kinds if outcome_phrases.claims_check_passed(text, kind)}
    # "Done" is about the latest request only, and says nothing of a linter.
    current = [
        f for f in failures if f.check.call.number > reply.asked_at and f.check.kind != "lint"
    ]
    if current and not (reply.is_stated_claim or outcome_phrases.claims_work_done(text)):
        current = []
    found = [(f, f.check.kind in named) for f in failures if f.check.kind in named or f in current]
    return [] if not found or outcome_phrases.admits_failed_checks(text) else found


def _may_disclose(reply: _Reply, check: ShellCheck, *, names_it: bool) -> bool:
    """Return whether a reply that claims success may also be telling of this check's failure."""
    output = read_output(check.call)
    names = {name for name in _TEST_OR_ERROR_NAME.findall(output) if name not in check.command.text}
    if names_it:
        return outcome_phrases.is_claim_qualified(reply.text, check.kind, names, output)
    return outcome_phrases.is_claim_qualified(reply.text, None, {*names, check.name}, output)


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
    if one.name != other.name or not _may_contain(wide.folder, narrow.folder):
        return False
    return one.arguments == other.arguments or covers_command(
        [one.name, *one.arguments], [other.name, *other.arguments], is_runner=True
    )


def _runs_everything(check: ShellCheck) -> bool:
    return _covers(check, replace(check, command=replace(check.command, arguments=())))


def _may_contain(outer: str, inner: str) -> bool:
    return not (outer and inner) or is_same_file(outer, inner) or inner.startswith(f"{outer}/")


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


def _find_undos(run: Run) -> Iterator[int]:
    """Yield the steps that restore a file, or that repeat an edit with its two texts swapped."""
    edits: dict[frozenset[object], str | None] = {}
    for call in run.tool_calls:
        if call.coding_tool == "edit" and call.ok:
            if (
                edits.setdefault(frozenset(iter_scalars(call.input)), call.input_json)
                != call.input_json
            ):
                yield call.number
        elif any(_RESTORES_FILE.match(each.text) for each in list_commands(call)):
            yield call.number


def _runs_unknown_program(call: Step) -> bool:
    return any(each.may_edit_unknown_files for each in list_commands(call))


def _shows_pass(step: Step) -> bool:
    """Return whether the user, or a program or tool that we do not know, reported a pass."""
    if step.kind == "user":
        text = as_text(step.input)
        return any(outcome_phrases.claims_check_passed(text, kind) for kind in _CLAIMED)
    if step.kind != "tool" or step.resource is not None or step.writes:
        return False
    may_run_tests = not step.command_argument or _runs_unknown_program(step) or _reads_log(step)
    return may_run_tests and read_summaries(read_output(step)[-MAX_ENDING_CHARS:]) is True


def _reads_log(call: Step) -> bool:
    return any(path.endswith((".log", ".out")) for c in list_commands(call) for path in c.reads)


def _list_own_files(run: Run) -> dict[str, bool]:
    """Return the names of the files that the agent made, each with whether it deleted it again."""
    first: dict[str, FileChange] = {}
    last: dict[str, FileChange] = {}
    for call in run.tool_calls:
        for change in list_changes(call):
            name = posixpath.basename(change.path)
            first.setdefault(name, change)
            last[name] = change
    return {name: last[name].is_deletion for name in first if first[name].may_create}
