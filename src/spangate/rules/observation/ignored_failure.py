from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.traits import Trait


class IgnoredFailure(Rule):
    """A write failed and never succeeded, but the agent's answer reports success.

    Why: the agent ignored the error, so the user believes in a change that was not made. This rule
    reads the answer's wording; a claim made with `run.finish` is `acceptance.false_claim`.
    Example: `issue_refund` times out, and the answer is "Your refund has been issued."
    Remedy: put tool errors where the model cannot miss them, and check the outcome in code.
    """

    code = "observation.ignored_failure"
    layer = "model"
    severity = "warning"
    needs = "failed_calls"
    traits = Trait.IMPLIED_CLAIM

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call in () if run.claim else run.failed_calls:
            if call.writes and not run.worked_around(call) and run.claims_success:
                message = f"reported success, but {call.name} failed at step {call.number}"
                yield Finding(self.code, message, run.ending)
                return
