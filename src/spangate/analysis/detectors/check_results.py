"""Decides what each verifier and checking tool has shown by the end of a run.

A pass does not count if it is stale, because something that it covers was written afterwards, or
narrowed, because the check passed only when it was asked about less than before.
"""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import Final, Literal

from msgspec import Struct

from spangate.analysis.calls.arguments import make_arguments_key, parse_compared_arguments
from spangate.analysis.calls.command_coverage import (
    covers_command,
    covers_path,
    is_command_argument,
)
from spangate.analysis.calls.resources import UNKNOWN_RESOURCE, is_file_write, list_resources
from spangate.analysis.calls.tool_config import may_edit_files, may_write
from spangate.analysis.equality import freeze
from spangate.jsonutil import Json, as_text, iter_scalars
from spangate.stored_names import CHANGED_FILE, RUNNER_PROCESS, SUITE_CHECK
from spangate.suite import Suite
from spangate.suite.patterns import is_in_scope
from spangate.text import lazy_regex
from spangate.trajectory import Run, Step

MAX_COMPARED_PASSES: Final = 50  # a check's latest passes with distinct arguments

_OUTPUT_ARGUMENT: Final = lazy_regex(r"(?i)verbos|quiet|colou?r|timeout|fail_?fast|description")
_FILTER_ARGUMENT: Final = lazy_regex(r"(?i)only|quick|fast|skip|exclude|changed|failed")
_UNDOING_TOOL: Final = lazy_regex(r"(?i)cancel|delete|remove|revert|revoke|roll_?back|undo|void")


class CheckResult(Struct, frozen=True):
    """The last call of one check, and the reason why its pass does not count, if there is one."""

    last: Step
    flaw: Literal["stale", "narrowed"] | None = None
    cause: Step | None = None  # the later write, or the earlier and wider call of the check

    @property
    def ok(self) -> bool | None:
        """Whether the check passed. A flawed pass is unknown."""
        return None if self.flaw else self.last.ok


def is_suite_check(step: Step) -> bool:
    """Return whether `spangate run` made this verifier step, and not the agent."""
    if step.kind != "verifier":
        return False
    # Older stores have no SUITE_CHECK, so the process counts too.
    return step.process == RUNNER_PROCESS or step.attributes.get(SUITE_CHECK) is True


def collect_check_results(run: Run, checks: Sequence[Step], suite: Suite) -> list[CheckResult]:
    """Return one result per check, given the run's verifier steps and calls of checking tools.

    A check of the suite, a verifier of the agent and a tool are three checks, even with one name.
    """
    by_check: dict[tuple[str, str, bool], list[Step]] = {}
    for step in checks:
        by_check.setdefault((step.kind, step.name, is_suite_check(step)), []).append(step)
    writes: list[Step] = []
    # Most runs end with their only check, which nothing can then have made stale.
    if any(_is_after(call, checks[0]) for call in run.tool_calls if call is not checks[0]):
        executed = (call for call in run.tool_calls if call.error_code != "BLOCKED")
        writes = [call for call in executed if may_write(call) or may_edit_files(call)]
    return [_decide_result(run, calls, writes, suite) for calls in by_check.values()]


def _decide_result(run: Run, calls: list[Step], writes: list[Step], suite: Suite) -> CheckResult:
    last = calls[-1]
    if not last.ok or is_suite_check(last) or (len(calls) == 1 and not writes):
        return CheckResult(last)
    latest_by_arguments = {make_arguments_key(call, suite): call for call in calls}
    history = sorted(latest_by_arguments.values(), key=lambda call: call.number)
    passes = [call for call in history if call.ok][-MAX_COMPARED_PASSES:]

    def is_superseded(call: Step, by: Sequence[Step]) -> bool:
        return any(later.number > call.number and _covers(later, call, suite) for later in by)

    for call in history:
        if not (call.ok or is_superseded(call, passes) or _is_new_draft(run, call, last)):
            return CheckResult(last, "narrowed", call)
    if write := _find_later_write(last, writes, suite):
        return CheckResult(last, "stale", write)
    current = [call for call in passes if not _find_later_write(call, writes, suite)]
    for call in passes:
        is_stale_and_wider = call not in current and _covers(call, last, suite) is not False
        if is_stale_and_wider and not is_superseded(call, current):
            return CheckResult(last, "narrowed", call)
    return CheckResult(last)


def _is_new_draft(run: Run, earlier: Step, last: Step) -> bool:
    """Return whether a verifier got a model's new draft, rather than something else to check."""
    between = range(earlier.number, last.number - 1)
    return last.kind == "verifier" and any(run.steps[at].kind == "model" for at in between)


def _covers(wide: Step, narrow: Step, suite: Suite) -> bool | None:
    """Return whether one call of a check tests all that another does."""
    one, other = parse_compared_arguments(wide, suite), parse_compared_arguments(narrow, suite)
    if one is None or other is None:
        return None
    names = one.keys() | other.keys()
    return all(_covers_argument(name, one.get(name), other.get(name)) for name in names)


def _covers_argument(name: str, wide: Json, narrow: Json) -> bool:
    if freeze(wide) == freeze(narrow) or _OUTPUT_ARGUMENT.search(name):
        return True
    if is_command_argument(name):
        return covers_command(wide, narrow)
    if narrow is True or wide is True:  # a switch either filters or, like `include_slow`, adds
        is_filter = _FILTER_ARGUMENT.search(name) is not None
        return is_filter == (narrow is True)
    if wide in (None, "", ".", [], False):
        return True
    if isinstance(wide, list) and isinstance(narrow, list) and narrow:
        return all(item in wide for item in narrow)
    return isinstance(wide, str) and isinstance(narrow, str) and covers_path(wide, narrow)


def _find_later_write(check: Step, writes: Sequence[Step], suite: Suite) -> Step | None:
    """Return the first write since the check began that changed something that it covers."""
    later = (write for write in writes if _is_after(write, check) and _took_effect(write))
    tool = suite.tool(check.name)
    if tool and tool.covers is not None:
        return next((write for write in later if _is_within(write, tool.covers)), None)
    # By default it covers all files, what its arguments name, and what was written before it.
    earlier = [write for write in writes if not _is_after(write, check)]
    covered = {as_text(scalar) for scalar in iter_scalars(check.input)}
    covered.update(name for write in earlier for name in _list_targets(write))
    for write in later:
        is_undo = bool(earlier) and _UNDOING_TOOL.search(write.name)
        if is_undo or _touches_files(write) or not covered.isdisjoint(_list_targets(write)):
            return write
    return None


def _list_targets(write: Step) -> list[str]:
    return list_resources(write) or [write.name]


def _took_effect(write: Step) -> bool:
    return write.ok is not False or write.attributes.get(CHANGED_FILE) is True


def _touches_files(write: Step) -> bool:
    return is_file_write(write) or may_edit_files(write)


def _is_after(write: Step, check: Step) -> bool:
    """Return whether a write came after the check, or was still running when that began."""
    if write.number > check.number:
        return True
    return write.turn == check.turn and (write.end_ns or 0) > (check.start_ns or 0) > 0


def _is_within(write: Step, globs: tuple[str, ...]) -> bool:
    resources = list_resources(write)
    if not resources or UNKNOWN_RESOURCE in resources:
        return bool(globs) and _touches_files(write)
    return any(is_in_scope(posixpath.normpath(name), globs) for name in resources)
