from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_failure
from spangate.rules.traits import Trait


class ToolUnavailable(Rule):
    """A tool's service was down, or rate-limited the call.

    Why: the fault lies with a dependency and not with the model. The run has recovered if that
    tool worked later.
    Example: `search` fails with RATE_LIMITED.
    Remedy: check the service and its quota, and back off before retrying.
    """

    code = "execution.unavailable"
    layer = "tool"
    severity = "warning"
    needs = "failed_calls"
    traits = Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call in run.find_failures("UNAVAILABLE", "RATE_LIMITED"):
            yield Finding(self.code, format_failure(call), call, run.recovered_from(call))
