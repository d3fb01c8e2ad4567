from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.traits import Trait


class Diverged(Rule):
    """A failed run took an action that no passing trial of its case took.

    Why: if a case has no expected path, its passing trials show what works. An action is a write
    that succeeded or, if no tool is marked as writing, the use of any tool. A write that every
    passing trial made and this run left out counts too.
    Example: three trials pass after `update_order`, and the one that fails calls `cancel_order`.
    Remedy: open a passing trial beside this one, and look at what the model saw before the step.
    """

    code = "planning.diverged"
    layer = "model"
    severity = "warning"
    traits = Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        """Find nothing in one run: this is raised once all trials of the case are graded."""
        return iter(())
