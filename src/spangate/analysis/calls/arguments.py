"""How one tool's arguments are compared with those that a case expects."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from msgspec import Struct

from spangate.analysis.equality import all_true, freeze, is_same, to_canonical_json
from spangate.errors import InputError
from spangate.jsonutil import Json
from spangate.outcomes import read_declared_verdict
from spangate.suite import Suite, Tool
from spangate.suite.sections import ArgsMatch
from spangate.trajectory import Step

Arguments: TypeAlias = dict[str, Json]


def parse_arguments(call: Step) -> Arguments | None:
    """A call's arguments by name, or None if they were not captured or were pruned."""
    if call.input_json is None:
        return None
    value = call.input
    if isinstance(value, dict):
        return value
    return None if call.input_cut else {} if value is None else {"": value}


class ArgumentMatcher(Struct, frozen=True):
    mode: ArgsMatch
    tool: Tool = Tool()
    custom: Callable[[Arguments, Arguments], object] | None = None

    @classmethod
    def for_tool(cls, name: str, mode: ArgsMatch, suite: Suite) -> ArgumentMatcher:
        tool = suite.tool(name)
        if tool is None:
            return cls(mode)
        custom = suite.load_comparator(tool.same_args) if tool.same_args else None
        return cls(tool.args_match or mode, tool, custom)

    @property
    def indexable(self) -> bool:
        """Whether calls that fit can be found by `key`, without trying each."""
        return self.custom is None and self.mode != "superset"

    @property
    def reduces(self) -> bool:
        tool = self.tool
        return self.mode == "ignore" or bool(
            tool.ignore_args or tool.unordered_args or tool.only_args
        )

    def reduced(self, arguments: Arguments) -> Arguments:
        """Only what counts: without ignored arguments, and with unordered lists sorted."""
        if self.mode == "ignore":
            return {}
        for path in self.tool.ignore_args:
            arguments = _edited(arguments, path.split("."), None)
        for path in self.tool.unordered_args:
            arguments = _edited(arguments, path.split("."), _sorted)
        if self.tool.only_args:
            return {path: _picked(arguments, path.split(".")) for path in self.tool.only_args}
        return arguments

    def key(self, arguments: Arguments, names: Sequence[str]) -> Hashable:
        """Equal for a call and an expected step with these argument names, if it fits."""
        if self.mode == "subset":
            arguments = {name: arguments[name] for name in names if name in arguments}
        return freeze(arguments)

    def fits(self, expected: Arguments, actual: Arguments, *, same_key: bool) -> bool | None:
        if self.custom is None:
            return all_true(self.by_name(expected, actual, same_key=same_key).values())
        try:
            return read_declared_verdict(self.custom(expected, actual)).ok
        except Exception as error:
            raise InputError(f"`{self.tool.same_args}` raised {type(error).__name__}") from error

    def by_name(
        self, expected: Arguments, actual: Arguments, *, same_key: bool
    ) -> dict[str, bool | None]:
        """For each argument that counts, whether it agrees."""
        names = {"subset": expected, "superset": actual}.get(self.mode, expected | actual)
        absent = is_same(dict.fromkeys(expected), dict.fromkeys(actual)) and False  # unknown if cut
        return {
            name: is_same(expected[name], actual[name], same_key=same_key)
            if name in expected and name in actual
            else absent
            for name in names
        }


def parse_compared_arguments(call: Step, suite: Suite) -> Arguments | None:
    """A call's arguments without those that the suite says to ignore; None if they are lost."""
    arguments, tool = parse_arguments(call), suite.tool(call.name)
    return ArgumentMatcher("exact", tool).reduced(arguments) if arguments and tool else arguments


def make_arguments_key(call: Step, suite: Suite) -> Hashable:
    """Equal for calls of one tool whose arguments are equal, as far as the suite compares them."""
    tool = suite.tool(call.name)
    reduces = tool is not None and ArgumentMatcher("exact", tool).reduces
    arguments = parse_compared_arguments(call, suite) if reduces else None
    return call.input_digest if arguments is None else freeze(arguments)


def _edited(value: Json, path: list[str], edit: Callable[[Json], Json] | None) -> Json:
    """A copy with the value at `path` edited or, without an edit, removed. Lists are entered."""
    if isinstance(value, list):
        return [_edited(item, path, edit) for item in value]
    head, *rest = path
    if not isinstance(value, dict) or head not in value:
        return value
    if rest:
        return value | {head: _edited(value[head], rest, edit)}
    if edit:
        return value | {head: edit(value[head])}
    return {name: item for name, item in value.items() if name != head}


def _picked(value: Json, path: list[str]) -> Json:
    if not path:
        return value
    if isinstance(value, list):
        return [_picked(item, path) for item in value]
    return _picked(value.get(path[0]), path[1:]) if isinstance(value, dict) else None


def _sorted(value: Json) -> Json:
    return sorted(value, key=to_canonical_json) if isinstance(value, list) else value
