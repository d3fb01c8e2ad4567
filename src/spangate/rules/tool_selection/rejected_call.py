from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.analysis.rejected_calls import find_rejected_calls
from spangate.rules.base import Finding, Rule, Unchecked


class RejectedCall(Rule):
    """The agent made a call that the case lists under `must_not_call`.

    Why: a reviewer marked this call, with these arguments, as the mistake of an earlier run.
    Example: with `must_not_call: [{tool: refund, args: {order: 17}}]`, a refund of order 17.
    Remedy: read the case's `review_note`.
    """

    code = "tool_selection.rejected_call"
    layer = "model"
    severity = "error"
    needs = "must_not_call"

    def check(self, run: RunContext) -> Iterator[Finding]:
        if not run.path_known:
            yield Unchecked(self.code, "the record may not hold all calls")
        rejected, unknown = find_rejected_calls(run)
        for call in rejected:
            yield Finding(self.code, f"the case rules out this call of {call.name}", call)
        if unknown:
            message = f"the arguments of {unknown.name} cannot be compared"
            yield Unchecked(self.code, message, unknown)
