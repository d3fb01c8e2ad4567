from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule


class IdleReplan(Rule):
    """The agent replanned, and then made only calls that it had made before.

    Why: a new plan that changes nothing is a loop with extra steps.
    Example: `run.replan()`, followed by the same `search` as before.
    Remedy: give the planner the failure that led to the replan.
    """

    code = "planning.idle_replan"
    layer = "model"
    severity = "warning"
    needs = "idle_replans"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for mark in run.idle_replans:
            yield Finding(
                self.code, "nothing new was tried after this replan", mark, recovered=True
            )
