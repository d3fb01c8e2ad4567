from collections.abc import Iterator

from msgspec.structs import replace

from spangate.analysis.context import RunContext
from spangate.analysis.expectations.call_matcher import CallMatcher, ExpectedCall, prepare_calls
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.suite import Case, Suite


class RejectedCall(Rule):
    """The agent made a call that the case lists under `must_not_call`.

    Why: a reviewer marked this call, with these arguments, as the mistake of an earlier run.
    Example: with `must_not_call: [{tool: refund, args: {order: 17}}]`, a refund of order 17.
    Remedy: read the case's `review_note`.
    """

    code = "tool_selection.rejected_call"
    layer = "model"
    severity = "error"
    needs = "rejected_calls"

    def check(self, run: RunContext) -> Iterator[Finding]:
        if not run.path_known:
            yield Unchecked(self.code, "the record may not hold all calls")
        matcher = CallMatcher(run.tool_calls, optimistic=False)
        rejected = run.suite.memoize(_prepare, run.case, run.suite_key_id)
        for position, call in enumerate(run.tool_calls):
            if any(matcher.matches(each, position) for each in rejected):
                yield Finding(self.code, f"the case rules out this call of {call.name}", call)
        if unknown := matcher.uncertain_call:
            message = f"the arguments of {unknown.name} cannot be compared"
            yield Unchecked(self.code, message, unknown)


def _prepare(case: Case, suite: Suite, key_id: str | None) -> list[ExpectedCall]:
    calls = prepare_calls(case.must_not_call, "subset", suite, key_id)
    return [replace(call, ok=ok) for call in calls for ok in (True, False)]
