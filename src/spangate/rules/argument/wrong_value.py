from collections.abc import Iterator

from spangate.analysis.calls.arguments import Arguments, parse_arguments
from spangate.analysis.context import RunContext
from spangate.analysis.equality import is_same
from spangate.jsonutil import Json
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_value
from spangate.rules.traits import Trait


class WrongValue(Rule):
    """The expected tool was called with other arguments than the expected ones.

    Why: the right action on the wrong thing is still the wrong action.
    Example: `issue_refund(amount=99)`, where the case expects `amount: 49.9`.
    Remedy: trace the value back to where the model took it from. If it does not matter, list it
    under the tool's `ignore_args`.
    """

    code = "argument.wrong_value"
    layer = "model"
    severity = "warning"
    needs = "off_path"
    traits = Trait.BAD_CALL | Trait.OFF_PATH

    def check(self, run: RunContext) -> Iterator[Finding]:
        for difference in run.differences("arguments"):
            call, wanted = difference.call, difference.wanted
            assert call and wanted
            given = wanted.comparison.reduced(parse_arguments(call) or {})
            details = [_contrasted(name, given, wanted.arguments) for name in difference.names[:3]]
            yield Finding(
                self.code, f"{call.name}: {'; '.join(details) or 'other arguments'}", call
            )


def _contrasted(name: str, given: Arguments, expected: Arguments) -> str:
    if name not in given or name not in expected:
        shown = (
            format_value(side[name]) if name in side else "absent" for side in (given, expected)
        )
        return "`{}` is {}, expected {}".format(name, *shown)
    value, wanted = given[name], expected[name]
    while inner := _first_unequal(value, wanted):
        part, value, wanted = inner
        name += part
    return f"`{name}` is {format_value(value)}, expected {format_value(wanted)}"


def _first_unequal(value: Json, wanted: Json) -> tuple[str, Json, Json] | None:
    """In two values of one shape, the first part that differs."""
    if isinstance(value, dict) and isinstance(wanted, dict) and value.keys() == wanted.keys():
        parts = [(f".{key}", value[key], wanted[key]) for key in value]
    elif isinstance(value, list) and isinstance(wanted, list) and len(value) == len(wanted):
        parts = [(f"[{at}]", value[at], wanted[at]) for at in range(len(value))]
    else:
        return None
    return next((part for part in parts if is_same(part[1], part[2]) is False), None)
