from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_failure
from spangate.rules.traits import Trait


class ToolError(Rule):
    """A tool failed in a way that no more specific code describes.

    Why: it raised, or returned an error as its result. The run has recovered if that tool
    worked later, or if the agent went on to make another write.
    Example: `lookup` returns `{"error": "index is corrupt"}`.
    Remedy: read the message, and have the tool raise errors that say what to do next. If the
    result is data that only looks like an error, give the tool `passes_when`.
    """

    code = "execution.tool_error"
    layer = "tool"
    severity = "warning"
    needs = "failed_calls"
    traits = Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call in run.find_failures("INTERNAL", None):
            yield Finding(self.code, format_failure(call), call, run.worked_around(call))
