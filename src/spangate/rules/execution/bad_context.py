from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_failure, format_node_failure


class BadContext(Rule):
    """Retrieval or context building failed, or a retrieval node found nothing.

    Why: the model then has less than it needs, and its answer may only look right. The run has
    recovered if a step of the same name worked later.
    Example: `retrieval.docs` fails with UNAVAILABLE, or `researcher` logs "search timed out".
    Remedy: check the index or the source before you change the prompt.
    """

    code = "execution.bad_context"
    layer = "data"
    severity = "warning"
    needs = "has_failures"

    def check(self, run: RunContext) -> Iterator[Finding]:
        last_success = {step.name: step.number for step in run.steps if step.ok}
        for step in run.steps:
            if step.ok is False and step.kind in ("retrieval", "context"):
                recovered = last_success.get(step.name, 0) > step.number
                yield Finding(self.code, format_failure(step), step, recovered)
        for node in run.final_state.failures if run.final_state else ():
            if run.suite.stages.find_stage(node.name) == "retrieval":
                yield Finding(self.code, format_node_failure(node), node)
