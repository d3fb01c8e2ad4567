from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_failure
from spangate.rules.traits import Trait


class RejectedArguments(Rule):
    """A tool rejected its arguments, or found nothing under the name that it was given.

    Why: the model supplied a value that the tool's rules do not allow. The run has recovered if
    that tool worked later, or if the agent went on to make another write.
    Example: `cancel_order(id="1001")` fails with NOT_FOUND, as the id is `A-1001`.
    Remedy: describe the argument and its rules in the tool's schema.
    """

    code = "argument.rejected"
    layer = "model"
    severity = "warning"
    needs = "failed_calls"
    traits = Trait.BAD_CALL | Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call in run.find_failures("INVALID_ARGUMENT", "NOT_FOUND"):
            yield Finding(self.code, format_failure(call), call, run.worked_around(call))
