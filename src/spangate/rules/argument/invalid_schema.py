from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_error


class InvalidSchema(Rule):
    """A call's arguments do not match the tool's JSON Schema.

    Why: the tool may reject them or, worse, guess. The schema comes from the suite, the trace
    or the function's signature.
    Example: `issue_refund(amount="a lot")`, where `amount` is a number.
    Remedy: use the provider's strict tool calling, or make the schema simpler.
    """

    code = "argument.invalid_schema"
    layer = "model"
    severity = "warning"
    needs = "schema_checks"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call, problem in run.schema_checks:
            if problem:
                recovered = call.ok is not False or run.worked_around(call)
                yield Finding(self.code, f"{call.name}: {format_error(problem)}", call, recovered)
