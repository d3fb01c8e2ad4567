from collections.abc import Iterator

from spangate.analysis.calls.arguments import Arguments, parse_arguments
from spangate.analysis.context import RunContext
from spangate.analysis.equality import is_same
from spangate.jsonutil import Json
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_value
from spangate.rules.traits import Trait

MAX_ARGUMENTS_SHOWN = 3


class WrongValue(Rule):
    """The expected tool was called with different arguments from the expected ones.

    Why: the right action on the wrong thing is still the wrong action.
    Example: `issue_refund(amount=99)`, where the case expects `amount: 49.9`.
    Remedy: find where the model got the value. If the argument does not matter, list it under the
    tool's `ignore_args`.
    """

    code = "argument.wrong_value"
    layer = "model"
    severity = "warning"
    needs = "off_path"
    traits = Trait.BAD_CALL | Trait.OFF_PATH

    def check(self, run: RunContext) -> Iterator[Finding]:
        for mismatch in run.find_mismatches("arguments"):
            call, expected = mismatch.call, mismatch.expected
            assert call and expected
            given = expected.matcher.normalize(parse_arguments(call) or {})
            names = mismatch.names[:MAX_ARGUMENTS_SHOWN]
            details = "; ".join(_describe(name, given, expected.arguments) for name in names)
            yield Finding(self.code, f"{call.name}: {details or 'other arguments'}", call)


def _describe(name: str, given: Arguments, expected: Arguments) -> str:
    """Say how one argument differs, at the innermost part of it that does."""
    if name not in given or name not in expected:
        sides = (
            format_value(each[name]) if name in each else "absent" for each in (given, expected)
        )
        return "`{}` is {}, expected {}".format(name, *sides)
    value, due = given[name], expected[name]
    while inner := _find_different_part(value, due):
        part, value, due = inner
        name += part
    return f"`{name}` is {format_value(value)}, expected {format_value(due)}"


def _find_different_part(value: Json, due: Json) -> tuple[str, Json, Json] | None:
    """Return the first key or position at which two values of one shape differ, with both items."""
    if isinstance(value, dict) and isinstance(due, dict) and value.keys() == due.keys():
        parts = [(f".{key}", value[key], due[key]) for key in value]
    elif isinstance(value, list) and isinstance(due, list) and len(value) == len(due):
        parts = [(f"[{at}]", value[at], due[at]) for at in range(len(value))]
    else:
        return None
    return next((part for part in parts if is_same(part[1], part[2]) is False), None)
