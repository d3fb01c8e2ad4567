from collections.abc import Iterator
from fnmatch import fnmatchcase

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule


class UnlistedTool(Rule):
    """The agent called a tool that is not among the case's `tools`.

    Why: it made the name up, or it was offered more than the case allows.
    Example: with `tools: [read_file]`, a call to `run_shell`.
    Remedy: offer only the case's tools, or list this one.
    """

    code = "tool_selection.unlisted_tool"
    layer = "model"
    severity = "warning"
    needs = "tool_calls"

    def check(self, run: RunContext) -> Iterator[Finding]:
        if (listed := run.case.tools) is None:
            return
        for call in run.tool_calls:
            if call.name not in listed and not any(fnmatchcase(call.name, glob) for glob in listed):
                yield Finding(self.code, f"{call.name} is not among the case's tools", call)
