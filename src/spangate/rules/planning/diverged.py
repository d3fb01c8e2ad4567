from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.traits import Trait


class Diverged(Rule):
    """A failed run took a consequential step that no passing trial of its case took.

    Why: where a case has no expected path, its passing trials show what works. A step is
    consequential if it is a write that succeeded or, where no tool is marked as writing, the
    use of a tool. A write that all of them made and this run left out counts too.
    Example: three trials pass after `update_order`, and the one that fails calls
    `cancel_order`.
    Remedy: open a passing trial beside this one, and look at what the model saw before the
    step.
    """

    code = "planning.diverged"
    layer = "model"
    severity = "warning"
    traits = Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        """It takes several runs to tell, so scoring raises this when it has graded them all."""
        return iter(())
