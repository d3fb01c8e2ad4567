from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_expected_call
from spangate.rules.traits import Trait


class MissingCall(Rule):
    """An expected call was never made, or never succeeded.

    Why: part of the task was left undone. The finding is at the step where the call was due or,
    if it could have come anywhere, where the agent stopped.
    Example: the case expects `issue_refund`, and the agent only apologises.
    Remedy: check that the tool was offered and that its description says when to use it.
    """

    code = "tool_selection.missing_call"
    layer = "model"
    severity = "warning"
    needs = "off_path"
    traits = Trait.BAD_CALL | Trait.OFF_PATH | Trait.WHOLE_RUN

    def check(self, run: RunContext) -> Iterator[Finding]:
        for mismatch in run.find_mismatches("missing"):
            assert mismatch.expected
            message = f"{format_expected_call(mismatch.expected)} was expected, and no call fits it"
            yield Finding(self.code, message, mismatch.call or run.ending)
