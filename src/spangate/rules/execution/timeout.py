from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_failure
from spangate.rules.traits import Trait


class ToolTimeout(Rule):
    """A tool timed out or was cancelled.

    Why: the model chose a call that the tool did not finish, so look at the tool first. The run
    has recovered if that tool worked later.
    Example: `issue_refund` fails with TIMEOUT.
    Remedy: check the service's latency and the tool's time limit, and retry where that is safe.
    """

    code = "execution.timeout"
    layer = "tool"
    severity = "warning"
    needs = "failed_calls"
    traits = Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call in run.find_failures("TIMEOUT", "CANCELLED"):
            yield Finding(self.code, format_failure(call), call, run.recovered_from(call))
