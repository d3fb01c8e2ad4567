from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_expected_call
from spangate.rules.traits import Trait


class WrongOrder(Rule):
    """The expected calls were made, but in the wrong order.

    Why: under `match: strict` or `ordered` the order is part of the task. Calls that were
    issued together have no order among themselves.
    Example: `issue_refund` before `check_policy`.
    Remedy: state the order in the prompt or, if it does not matter, use `match: unordered`.
    """

    code = "planning.wrong_order"
    layer = "model"
    severity = "warning"
    needs = "off_path"
    traits = Trait.OFF_PATH

    def check(self, run: RunContext) -> Iterator[Finding]:
        for mismatch in run.find_mismatches("order"):
            call, expected = mismatch.call, mismatch.expected
            assert call and expected
            if expected.group is not None and expected.tool == call.name:
                message = f"{call.name} was not issued together with its group"
            else:
                message = f"{call.name} came before {format_expected_call(expected)}"
            yield Finding(self.code, message, call)
