from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.analysis.detectors.loops import MIN_REPEATS
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_step_name


class StuckInLoop(Rule):
    """A node or tool was repeated three or more times with nearly the same output.

    Why: the run spent steps and got nowhere. A cycle over several nodes counts; two repeats,
    paging, and polling that makes progress do not.
    Example: `search`, `read`, `search`, `read`, `search`, `read`, with the same results.
    Remedy: show the model what it has already tried, and stop when nothing changes.
    """

    code = "planning.loop"
    layer = "model"
    severity = "warning"
    needs = "loops"

    def check(self, run: RunContext) -> Iterator[Finding]:
        stuck = {loop.steps[0].name for loop in run.loops}
        last_other_step = {step.kind: step.number for step in run.steps if step.name not in stuck}
        for loop in run.loops:
            first, last = loop.steps[0], loop.steps[-1]
            message = (
                f"{format_step_name(first)} gave nearly the same output {len(loop.steps)} times, "
                f"from step {first.number} to {last.number}"
            )
            moved_on = last_other_step.get(last.kind, 0) > last.number
            yield Finding(self.code, message, loop.steps[MIN_REPEATS - 1], moved_on)
