"""What a run's verifiers and checking tools have shown, by the time that it ended."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import Final, Literal

from msgspec import Struct

from spangate.analysis.calls import shell_commands as commands
from spangate.analysis.calls.arguments import make_arguments_key, parse_compared_arguments
from spangate.analysis.calls.resources import UNKNOWN_RESOURCE, is_file_write, list_resources
from spangate.analysis.calls.tool_config import may_write
from spangate.analysis.equality import freeze
from spangate.conventions import CHANGED_FILE, SUITE_CHECK
from spangate.jsonutil import Json, as_text, iter_scalars
from spangate.suite import Suite
from spangate.suite.patterns import is_in_scope
from spangate.text import lazy_regex
from spangate.trajectory import Run, Step

MAX_COMPARED: Final = 50  # of a check's latest passes with distinct arguments

_PRESENTATION: Final = lazy_regex(r"(?i)verbos|quiet|colou?r|timeout|fail_?fast|description")
_FILTER: Final = lazy_regex(r"(?i)only|quick|fast|skip|exclude|changed|failed")
_UNDOES: Final = lazy_regex(r"(?i)cancel|delete|remove|revert|revoke|roll_?back|undo|void")
_RUNNER: Final = "runner"  # the process of its checks, in stores from before SUITE_CHECK


class CheckResult(Struct, frozen=True):
    """The last result of one check, and the step that keeps a pass from counting."""

    last: Step
    flaw: Literal["stale", "narrowed"] | None = None
    cause: Step | None = None  # the later write, or the earlier and wider call of the check

    @property
    def ok(self) -> bool | None:
        return None if self.flaw else self.last.ok


def is_suite_check(step: Step) -> bool:
    """Whether `spangate run` made this verifier step, and not the agent."""
    if step.kind != "verifier":
        return False
    return step.process == _RUNNER or step.attributes.get(SUITE_CHECK) is True


def collect_check_results(run: Run, checks: Sequence[Step], suite: Suite) -> list[CheckResult]:
    """A result for each check. The suite's, the agent's verifier and its tool are three checks."""
    by_check: dict[tuple[str, str, bool], list[Step]] = {}
    for step in checks:
        by_check.setdefault((step.kind, step.name, is_suite_check(step)), []).append(step)
    writes: list[Step] = []
    # Most runs end with their one check, which nothing can then have outdated.
    if any(_is_after(call, checks[0]) for call in run.tool_calls if call is not checks[0]):
        ran = (call for call in run.tool_calls if call.error_code != "BLOCKED")
        writes = [call for call in ran if may_write(call) or commands.may_edit_files(call)]
    return [_result(run, calls, writes, suite) for calls in by_check.values()]


def _result(run: Run, calls: list[Step], writes: list[Step], suite: Suite) -> CheckResult:
    last = calls[-1]
    if not last.ok or is_suite_check(last) or (len(calls) == 1 and not writes):
        return CheckResult(last)
    latest = {make_arguments_key(call, suite): call for call in calls}
    history = sorted(latest.values(), key=lambda call: call.number)
    passes = [call for call in history if call.ok][-MAX_COMPARED:]

    def is_renewed(call: Step, by: Sequence[Step]) -> bool:
        return any(later.number > call.number and _covers(later, call, suite) for later in by)

    for call in history:
        if not (call.ok or is_renewed(call, passes) or _is_redraft(run, call, last)):
            return CheckResult(last, "narrowed", call)
    if write := _later_write(last, writes, suite):
        return CheckResult(last, "stale", write)
    current = [call for call in passes if not _later_write(call, writes, suite)]
    for call in passes:
        is_wider = call not in current and _covers(call, last, suite) is not False
        if is_wider and not is_renewed(call, current):
            return CheckResult(last, "narrowed", call)
    return CheckResult(last)


def _is_redraft(run: Run, earlier: Step, last: Step) -> bool:
    """Whether a verifier was given a model's new draft, rather than asked about something else."""
    between = range(earlier.number, last.number - 1)
    return last.kind == "verifier" and any(run.steps[at].kind == "model" for at in between)


def _covers(wide: Step, narrow: Step, suite: Suite) -> bool | None:
    """Whether one call of a check takes in all of another: it only lacks some of its filters."""
    one, other = parse_compared_arguments(wide, suite), parse_compared_arguments(narrow, suite)
    if one is None or other is None:
        return None
    return all(
        _takes_in(name, one.get(name), other.get(name)) for name in one.keys() | other.keys()
    )


def _takes_in(argument: str, wide: Json, narrow: Json) -> bool:
    if freeze(wide) == freeze(narrow) or _PRESENTATION.search(argument):
        return True
    if commands.is_command_argument(argument):
        return commands.covers_command(wide, narrow)
    if narrow is True or wide is True:  # a switch may also add to it, as `include_slow` does
        return (_FILTER.search(argument) is not None) is (narrow is True)
    if wide in (None, "", ".", [], False):
        return True
    if isinstance(wide, list) and isinstance(narrow, list) and narrow:
        return all(item in wide for item in narrow)
    return isinstance(wide, str) and isinstance(narrow, str) and commands.covers_path(wide, narrow)


def _later_write(check: Step, writes: Sequence[Step], suite: Suite) -> Step | None:
    """The first write since the check began, to something that the check covers."""
    earlier = [write for write in writes if not _is_after(write, check)]
    later = (w for w in writes if _is_after(w, check) and _took_effect(w))
    tool = suite.tool(check.name)
    if tool and tool.covers is not None:
        return next((write for write in later if _is_within(write, tool.covers)), None)
    # Unless it says what it covers: all files, what it was given, and what had been worked on.
    given = {as_text(leaf) for leaf in iter_scalars(check.input)}
    worked_on = {name for write in earlier for name in list_resources(write) or [write.name]}
    for write in later:
        named = list_resources(write) or [write.name]
        if earlier and _UNDOES.search(write.name):
            return write
        if _touches_files(write) or not given.isdisjoint(named) or not worked_on.isdisjoint(named):
            return write
    return None


def _took_effect(write: Step) -> bool:
    return write.ok is not False or write.attributes.get(CHANGED_FILE) is True


def _touches_files(write: Step) -> bool:
    return is_file_write(write) or commands.may_edit_files(write)


def _is_after(write: Step, check: Step) -> bool:
    if write.number > check.number:
        return True
    return write.turn == check.turn and (write.end_ns or 0) > (check.start_ns or 0) > 0


def _is_within(write: Step, globs: tuple[str, ...]) -> bool:
    named = list_resources(write)
    if not named or UNKNOWN_RESOURCE in named:
        return bool(globs) and _touches_files(write)
    return any(is_in_scope(posixpath.normpath(name), globs) for name in named)
