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
        failed = [step for step in run.steps if step.ok is False and step.kind == "model"]
        if failed:
            worked = max((s.number for s in run.steps if s.ok and s.kind == "model"), default=0)
            for step in failed:
                if step.error_code != "BLOCKED":
                    yield Finding(self.code, format_failure(step), step, worked > step.number)
