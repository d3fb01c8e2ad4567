from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule


class UnexpectedCall(Rule):
    """The agent made a call that the expected path has no place for.

    Why: under `match: writes` it changed something that it should not have; under the other
    modes it took another way. In no mode may a write be repeated beyond what the path lists.
    Example: `cancel_order`, where the case expects only `update_address`.
    Remedy: sharpen the tools' descriptions or, if the call is harmless, use `match: superset`.
    """

    code = "tool_selection.unexpected_call"
    layer = "model"
    severity = "warning"
    needs = "off_path"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for difference in run.differences("unexpected"):
            assert difference.call
            due = f" in place of {difference.wanted.tool}" if difference.wanted else ""
            message = f"{difference.call.name} was called{due}, which was not expected"
            yield Finding(self.code, message, difference.call)
        for difference in run.differences("repeated"):
            assert difference.call
            message = f"{difference.call.name} made the same write again, which was not expected"
            yield Finding(self.code, message, difference.call)
