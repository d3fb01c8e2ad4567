from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_failure


class ModelError(Rule):
    """A call to the model failed.

    Why: the provider, the network or the request's size is at fault, not the model's judgement.
    The run has recovered if a later call worked.
    Example: a `chat` span ends with RATE_LIMITED.
    Remedy: check the provider's status and your quota, and retry with a back-off.
    """

    code = "execution.model_error"
    layer = "runtime"
    severity = "warning"
    needs = "has_failures"

    def check(self, run: RunContext) -> Iterator[Finding]:
        calls = [step for step in run.steps if step.kind == "model"]
        last_success = max((call.number for call in calls if call.ok), default=0)
        for call in calls:
            if call.ok is False and call.error_code != "BLOCKED" and not call.fault:
                yield Finding(self.code, format_failure(call), call, last_success > call.number)
