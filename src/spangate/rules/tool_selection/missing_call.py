from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_expected_call
from spangate.rules.traits import Trait


class MissingCall(Rule):
    """An expected call was never made, or never succeeded.

    Why: part of the task was left undone. The finding stands where the call was due or, if any
    place would have done, where the agent stopped.
    Example: the case expects `issue_refund`, and the agent only apologises.
    Remedy: check that the tool was offered and that its description says when to use it.
    """

    code = "tool_selection.missing_call"
    layer = "model"
    severity = "warning"
    needs = "off_path"
    traits = Trait.BAD_CALL | Trait.OFF_PATH | Trait.WHOLE_RUN

    def check(self, run: RunContext) -> Iterator[Finding]:
        for difference in run.differences("missing"):
            assert difference.wanted
            message = f"{format_expected_call(difference.wanted)} was expected, and no call fits it"
            yield Finding(self.code, message, difference.call or run.ending)
