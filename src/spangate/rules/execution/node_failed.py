from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_value


class NodeFailed(Rule):
    """A node of a step log put out nothing, or reported a failure.

    Why: later nodes build on it. The card's `failure_attribution` names the stage of the first
    such node.
    Example: `writer` logs "Error: context length exceeded".
    Remedy: read that node's input and output; name your nodes' stages under `stages`.
    """

    code = "execution.node_failed"
    layer = "model"
    severity = "warning"
    needs = "final_state"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for node in run.final_state.failures if run.final_state else ():
            if run.suite.stages.of(node.name) != "retrieval":
                yield Finding(
                    self.code, f"{node.name} shows a failure: {format_value(node.output)}", node
                )
