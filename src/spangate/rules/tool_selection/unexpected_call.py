from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule


class UnexpectedCall(Rule):
    """The agent made a call that is not in the expected path.

    Why: under `match: writes` it changed something that it should not have, and under the other
    modes it took another path. No mode allows a write to be repeated more often than it is listed.
    Example: `cancel_order`, where the case expects only `update_address`.
    Remedy: improve the tools' descriptions or, if the call is harmless, use `match: superset`.
    """

    code = "tool_selection.unexpected_call"
    layer = "model"
    severity = "warning"
    needs = "off_path"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for mismatch in run.find_mismatches("unexpected"):
            assert mismatch.call
            due = f" in place of {mismatch.expected.tool}" if mismatch.expected else ""
            message = f"{mismatch.call.name} was called{due}, which was not expected"
            yield Finding(self.code, message, mismatch.call)
        for mismatch in run.find_mismatches("repeated"):
            assert mismatch.call
            message = f"{mismatch.call.name} made the same write again, which was not expected"
            yield Finding(self.code, message, mismatch.call)
