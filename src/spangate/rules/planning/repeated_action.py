from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_step_name


class RepeatedAction(Rule):
    """A call that had succeeded was made again, with the same result and no write in between.

    Why: the agent already had the result, so the call cost time and tokens for nothing, and a
    repeated write may do its work twice.
    Example: `get_user(id=7)` twice in a row.
    Remedy: keep earlier results in the model's context.
    """

    code = "planning.repeated_action"
    layer = "context"
    severity = "warning"
    needs = "repeats"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call in run.repeats:
            message = f"{format_step_name(call)} was called again for the same result"
            yield Finding(self.code, message, call, recovered=not call.writes)
