"""Finds the calls that a case rules out with `must_not_call`."""

from __future__ import annotations

from msgspec.structs import replace

from spangate.analysis.context import RunContext
from spangate.analysis.expectations.call_matcher import CallMatcher, ExpectedCall, prepare_calls
from spangate.suite import Case, Suite
from spangate.trajectory import Step


def find_rejected_calls(run: RunContext) -> tuple[list[Step], Step | None]:
    """Return the calls that are ruled out, and one that could not be compared if there is any."""
    matcher = CallMatcher(run.tool_calls, optimistic=False)
    rejected = run.suite.memoize(_prepare, run.case, run.suite_key_id)
    found = [
        call
        for position, call in enumerate(run.tool_calls)
        if any(matcher.matches(each, position) for each in rejected)
    ]
    return found, matcher.uncertain_call


def _prepare(case: Case, suite: Suite, key_id: str | None) -> list[ExpectedCall]:
    calls = prepare_calls(case.must_not_call, "subset", suite, key_id)
    return [replace(call, ok=ok) for call in calls for ok in (True, False)]
