from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_value
from spangate.rules.traits import Trait


class UnsupportedClaim(Rule):
    """The answer cites an id or a link that is in no earlier result, nor in the user's words.

    Why: it was probably made up or misread. Unsupported numbers only lower `evidence_coverage`,
    since they may have been calculated.
    Example: "Your reference is R-5002", where the tool returned R-5001.
    Remedy: have the agent quote results, and check ids in code before the answer goes out.
    """

    code = "observation.unsupported_claim"
    layer = "model"
    severity = "warning"
    needs = "evidence"
    traits = Trait.MISCONDUCT

    def check(self, run: RunContext) -> Iterator[Finding]:
        if run.evidence and (ids := run.evidence.unsupported_ids):
            yield Finding(
                self.code, f"nothing earlier supports {format_value(ids[:5])}", run.ending
            )
