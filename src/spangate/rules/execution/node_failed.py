from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_node_failure


class NodeFailed(Rule):
    """A node of a step log had no output, or reported a failure.

    Why: later nodes build on it. The card's `failure_attribution` names the stage of the first
    such node.
    Example: `writer` logs "Error: context length exceeded".
    Remedy: read that node's input and output. If its stage is wrong, list it under `stages`.
    """

    code = "execution.node_failed"
    layer = "model"
    severity = "warning"
    needs = "final_state"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for node in run.final_state.failures if run.final_state else ():
            if run.suite.stages.find_stage(node.name) != "retrieval":
                yield Finding(self.code, format_node_failure(node), node)
