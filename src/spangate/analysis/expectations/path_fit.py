"""Decides whether a run fits its case's `expected`, `reference` and `says`, or its record's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.calls.tool_config import explain_unknown_outcome, is_inconclusive, may_write
from spangate.analysis.equality import all_true
from spangate.analysis.expectations.call_matcher import ExpectedCall, prepare_calls
from spangate.analysis.expectations.path_matcher import PathMatch, PathMismatch, match_path
from spangate.analysis.expectations.repeated_writes import (
    find_repeat_under_new_id,
    find_repeated_writes,
    is_undeclared_write,
)
from spangate.analysis.expectations.required_statements import check_statements
from spangate.outcomes import guess_access
from spangate.redaction import get_default_redactor
from spangate.suite import Case, Expected, Match, Suite
from spangate.trajectory import Run, Step

_SAYS_UNKNOWN: Final = (
    "what the agent told the user is unknown: its replies were cut or redacted, or `says` is "
    "found only in a model's output, and not in the answer"
)


class Expectation(Struct, frozen=True):
    """What a case or a record expects, prepared once for all of its runs."""

    calls: Sequence[ExpectedCall] | None = None  # required
    says: Sequence[str] = ()  # redacted
    key_id: str | None = None  # of the pseudonyms in `says`
    reference: Sequence[ExpectedCall] | None = None  # explains a failure, and decides nothing


class PathFit(Struct, frozen=True):
    """How a run compares with what was expected of it, or with a reference."""

    ok: bool | None
    mismatches: Sequence[PathMismatch] = ()
    missing_statements: Sequence[str] = ()
    unknown_reason: str | None = None  # why `ok` is unknown
    calls_due: int = 0
    says_due: int = 0
    right_tools: int | None = None  # of `tools_judged`, the choices that named the right tool
    tools_judged: int | None = None
    required: Sequence[bool | None] = ()  # whether each thing that the case requires holds
    writes_differ: bool = False  # from the reference's, so no look-up is to blame


_NOTHING_EXPECTED: Final = Expectation()
_LOST_RECORD: Final = Expectation()


def prepare_expectation(case: Case, suite: Suite, key_id: str | None = None) -> Expectation | None:
    """Return what the case expects, if anything. A `key_id` says that it is redacted already."""
    if case.expected is None and case.reference is None and not case.says:
        return None
    redactor = get_default_redactor()
    calls, reference = (
        None if path is None else prepare_calls(path, case.args_match, suite, key_id)
        for path in (case.expected, case.reference)
    )
    says = [redactor.text(text) for text in case.says]
    return Expectation(calls, says, key_id or redactor.key_id, reference)


def compare_with_expectation(
    run: Run, case: Case, suite: Suite, expectation: Expectation | None
) -> PathFit | None:
    """Compare the run with its case and, if that has no path, with the reference in its record."""
    of_case = expectation or _NOTHING_EXPECTED
    has_path = of_case.calls is not None or of_case.reference is not None
    of_record = None if has_path else _read_record(run, case, suite)
    if expectation is None and of_record is None:
        return None
    if not run.path_known:
        unknown = [None] if of_case.calls is not None or of_case.says else []
        return PathFit(None, unknown_reason="the record holds no calls", required=unknown)

    reference = (of_record or of_case).reference
    if of_case.calls is not None:
        fit = _fit_required_path(run, case.match, suite, of_case.calls)
        fit = replace(fit, required=[fit.ok])
    elif reference is not None:
        fit = _fit_reference(run, case.match, suite, reference)
    elif of_record is _LOST_RECORD:
        fit = PathFit(None, unknown_reason="the record's reference path was cut or pruned")
    else:
        fit = PathFit(True)

    source = of_record if of_record and not of_case.says else of_case
    if not source.says:
        return fit
    said = check_statements(run, source.says, source.key_id)
    missing = [text for text, was_said in said.items() if was_said is False]
    only_lookups_differ = of_case.calls is None and not fit.writes_differ
    return replace(
        fit,
        ok=all_true([fit.ok, *said.values()]),
        mismatches=() if missing and only_lookups_differ else fit.mismatches,
        missing_statements=missing,
        unknown_reason=fit.unknown_reason or (_SAYS_UNKNOWN if None in said.values() else None),
        says_due=len(said),
        required=[*fit.required, *said.values()] if of_case.says else fit.required,
    )


class _RecordedExpectation(Struct):
    expected: tuple[Expected, ...] | None = None
    says: tuple[str, ...] = ()


def _read_record(run: Run, case: Case, suite: Suite) -> Expectation | None:
    """Return what a benchmark's record of the run says should have happened."""
    if (span := run.expectation) is None:
        return None
    if span.input_json is None or span.input_cut:
        return _LOST_RECORD
    record = msgspec.convert(span.input, _RecordedExpectation)
    if record.expected is None:
        return Expectation(None, record.says, span.key_id) if record.says else None
    reference = prepare_calls(record.expected, case.args_match, suite, span.key_id)
    return Expectation(None, record.says, span.key_id, reference)


def _fit_required_path(
    run: Run, mode: Match, suite: Suite, path: Sequence[ExpectedCall]
) -> PathFit:
    """Match the path, and then look for extra writes in the modes that let other calls pass."""
    if not path and mode != "writes":
        mode = "strict"  # to expect nothing is to allow no call
    fit, calls = _fit_path(run, mode, suite, path), run.tool_calls
    if not fit.ok or mode not in ("superset", "ordered", "writes"):
        return fit
    if mode == "writes":
        uncalled = {step.tool for step in path} - {call.name for call in calls}
        suspects = [call.name for call in calls if is_undeclared_write(call, suite)]
        suspects += sorted(n for n in uncalled if not suite.tool(n) and guess_access(n) != "reads")
    else:
        repeats = list(find_repeated_writes(calls, path, suite))
        if proved := [call for call in repeats if call.writes and call.ok and call.input_digest]:
            mismatches = [PathMismatch("repeated", call=call) for call in proved]
            return replace(fit, ok=False, mismatches=mismatches)
        if not repeats and (repeat := find_repeat_under_new_id(calls, path, suite)):
            reason = (
                f"step {repeat.number} may repeat a write, as only its request's id or time "
                "differs: list that under `ignore_args`, or expect both calls"
            )
            return replace(fit, ok=None, unknown_reason=reason)
        suspects = [call.name for call in repeats]
    if not suspects:
        return fit
    reason = (
        f"the path does not fit if {suspects[0]} writes: say under `tools` if it reads or writes"
    )
    return replace(fit, ok=None, unknown_reason=reason)


def _fit_reference(run: Run, mode: Match, suite: Suite, path: Sequence[ExpectedCall]) -> PathFit:
    """Match the path in the case's mode, but explain the result by the writes if those differ."""
    fit, calls = _fit_path(run, mode, suite, path), run.tool_calls
    if suite.marks_writes or any(call.writes for call in calls):
        due = _select_writes(path, calls, suite)
        made = [call for call in calls if call.writes]
    else:
        due = [step for step in path if guess_access(step.tool) != "reads"]
        made = [call for call in calls if (call.access or guess_access(call.name)) != "reads"]
    mismatches = match_path(made, due, "writes").mismatches
    return replace(fit, mismatches=mismatches, writes_differ=True) if mismatches else fit


def _fit_path(run: Run, mode: Match, suite: Suite, path: Sequence[ExpectedCall]) -> PathFit:
    calls = run.tool_calls
    if mode == "writes":
        if calls and not suite.marks_writes and not any(call.access for call in calls):
            return PathFit(None, unknown_reason="`match: writes` needs tools marked with `writes`")
        path = _select_writes(path, calls, suite)
        calls = [call for call in calls if call.writes]
    match = match_path(calls, path, mode)
    if decisive := _find_decisive_unknown(run, calls, path, mode, match):
        return PathFit(None, unknown_reason=explain_unknown_outcome(decisive))

    kinds = [each.kind for each in match.mismatches]
    missing, extra = kinds.count("missing"), kinds.count("unexpected")
    choices = len(calls) if mode == "subset" else len(path) + extra
    return PathFit(
        match.ok,
        match.mismatches,
        unknown_reason=_explain_uncertain(match.uncertain_call) if match.uncertain_call else None,
        calls_due=0 if mode == "subset" else len(path),
        right_tools=choices - missing - extra,
        tools_judged=choices,
    )


def _find_decisive_unknown(
    run: Run, calls: Sequence[Step], path: Sequence[ExpectedCall], mode: Match, match: PathMatch
) -> Step | None:
    """Return a call of unknown outcome, if the match depends on whether such calls worked."""
    if not (unknown := [call for call in calls if call.ok is None]):
        return None
    has_results = any(call.ok is not None or is_inconclusive(call) for call in run.tool_calls)
    if not has_results:
        # A log that holds only calls is taken at its word. But a conversation that stops at the
        # request for a write does not show that the write was made.
        last = unknown[-1]
        stops_there = run.steps[-1] is last and any(step.kind == "user" for step in run.steps)
        return last if match.ok and stops_there and may_write(last) else None
    if match.ok:
        is_decisive = not match_path([c for c in calls if c.ok is not None], path, mode).ok
    else:
        as_failed = [replace(call, ok=False) if is_inconclusive(call) else call for call in calls]
        is_decisive = match.ok is False and bool(match_path(as_failed, path, mode).ok)
    expected_tools = {step.tool for step in path}
    return min(unknown, key=lambda call: call.name not in expected_tools) if is_decisive else None


def _select_writes(
    path: Sequence[ExpectedCall], calls: Sequence[Step], suite: Suite
) -> list[ExpectedCall]:
    traced_as_write = {call.name: call.writes for call in calls}

    def is_write(name: str) -> bool:
        if (tool := suite.tool(name)) and (tool.writes or tool.creates or tool.reads):
            return bool(tool.writes or tool.creates)
        # Where only traces mark the writes, a tool that was never called may be one.
        return traced_as_write.get(name, not suite.marks_writes)

    return [step for step in path if is_write(step.tool)]


def _explain_uncertain(call: Step) -> str:
    if call.input_json is None or call.input_cut:
        return f"the arguments of step {call.number} were not captured in full"
    return (
        f"the arguments of step {call.number} cannot be compared: they are redacted, perhaps "
        "under another SPANGATE_KEY, or `same_args` returned neither True nor False"
    )
