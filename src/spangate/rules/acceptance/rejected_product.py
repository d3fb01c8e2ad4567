from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule


class RejectedProduct(Rule):
    """The last product of a step log was rejected, or none was made.

    Why: the run ended on work that its own reviewer had rejected, or before it wrote
    anything.
    Example: `writer`, then `reviewer` with "decision=rework", and nothing after it.
    Remedy: allow another round, or look at what the review asked for.
    """

    code = "acceptance.rejected_product"
    layer = "model"
    severity = "warning"
    needs = "final_state"

    def check(self, run: RunContext) -> Iterator[Finding]:
        if (state := run.final_state) is None or state.success is not False:
            return
        if state.rejection and state.product:
            message = f"{state.rejection.name} rejected the product of step {state.product.number}"
            yield Finding(self.code, message, state.rejection)
        elif not state.failures:
            yield Finding(self.code, "the run ended before it made a product", run.ending)
