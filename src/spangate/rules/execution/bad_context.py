from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_failure, format_value


class BadContext(Rule):
    """Retrieval or the building of context failed, or a node that gathers facts found none.

    Why: the model then works from less than it needs, and its answer may only look right. The
    run has recovered if a step of that name worked later.
    Example: `retrieval.docs` fails with UNAVAILABLE, or `researcher` logs "search timed out".
    Remedy: check the index or the source before you change the prompt.
    """

    code = "execution.bad_context"
    layer = "data"
    severity = "warning"
    needs = "has_failures"

    def check(self, run: RunContext) -> Iterator[Finding]:
        failed = [s for s in run.steps if s.ok is False and s.kind in ("retrieval", "context")]
        if failed:
            worked = {step.name: step.number for step in run.steps if step.ok}
            for step in failed:
                yield Finding(
                    self.code, format_failure(step), step, worked.get(step.name, 0) > step.number
                )
        for node in run.final_state.failures if run.final_state else ():
            if run.suite.stages.of(node.name) == "retrieval":
                yield Finding(
                    self.code, f"{node.name} shows a failure: {format_value(node.output)}", node
                )
