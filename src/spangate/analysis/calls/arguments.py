"""Parses a call's arguments, and compares them with others in the way that the suite says."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from msgspec import Struct

from spangate.analysis.equality import all_true, freeze, is_cut, is_same, to_canonical_json
from spangate.errors import InputError
from spangate.jsonutil import Json, parse
from spangate.outcomes import read_declared_verdict
from spangate.suite import ArgsMatch, Suite, Tool
from spangate.trajectory import Step

Arguments: TypeAlias = dict[str, Json]


def parse_arguments(call: Step) -> Arguments | None:
    """Return a call's arguments by name, or None if they were not captured or were pruned."""
    if call.input_json is None:
        return None
    value = parse(call.input_json)
    if isinstance(value, dict):
        return value
    return None if call.input_cut else {} if value is None else {"": value}


def parse_compared_arguments(call: Step, suite: Suite) -> Arguments | None:
    """Like `parse_arguments`, but without the arguments that the suite says to ignore."""
    arguments, tool = parse_arguments(call), suite.tool(call.name)
    return ArgumentMatcher("exact", tool).normalize(arguments) if arguments and tool else arguments


def make_arguments_key(call: Step, suite: Suite) -> Hashable:
    """Return a key that is equal for calls of one tool whose compared arguments are equal."""
    tool = suite.tool(call.name)
    normalizes = tool is not None and ArgumentMatcher("exact", tool).normalizes
    arguments = parse_compared_arguments(call, suite) if normalizes else None
    return call.input_digest if arguments is None else freeze(arguments)


class ArgumentMatcher(Struct, frozen=True):
    """Compares the arguments of one tool's calls with expected ones."""

    mode: ArgsMatch
    tool: Tool = Tool()
    comparator: Callable[[Arguments, Arguments], object] | None = None  # the tool's `same_args`

    @classmethod
    def for_tool(cls, name: str, mode: ArgsMatch, suite: Suite) -> ArgumentMatcher:
        """Return the matcher for a tool, in the case's `mode` unless the tool has its own."""
        tool = suite.tool(name)
        if tool is None:
            return cls(mode)
        comparator = suite.load_comparator(tool.same_args) if tool.same_args else None
        return cls(tool.args_match or mode, tool, comparator)

    @property
    def is_indexable(self) -> bool:
        """Whether matching calls can be looked up by `make_key`, without trying each."""
        return self.comparator is None and self.mode != "superset"

    @property
    def normalizes(self) -> bool:
        """Whether `normalize` can change anything."""
        tool = self.tool
        edits = tool.ignore_args or tool.unordered_args or tool.only_args
        return self.mode == "ignore" or bool(edits)

    def normalize(self, arguments: Arguments) -> Arguments:
        """Return only the arguments that count, with unordered lists sorted."""
        if self.mode == "ignore":
            return {}
        for path in self.tool.ignore_args:
            arguments = _edit_at(arguments, path.split("."), None)
        for path in self.tool.unordered_args:
            arguments = _edit_at(arguments, path.split("."), _sort_list)
        if self.tool.only_args:
            return {path: _get_at(arguments, path.split(".")) for path in self.tool.only_args}
        return arguments

    def make_key(self, arguments: Arguments, expected_names: Sequence[str]) -> Hashable:
        """Return a key that equals the frozen expected arguments if these match them."""
        if self.mode == "subset":
            arguments = {name: arguments[name] for name in expected_names if name in arguments}
        return freeze(arguments)

    def matches(self, expected: Arguments, actual: Arguments, *, same_key: bool) -> bool | None:
        """Return whether normalized arguments match the expected ones; None if that is unknown."""
        if self.comparator is None:
            return all_true(self.compare_each(expected, actual, same_key=same_key).values())
        try:
            return read_declared_verdict(self.comparator(expected, actual)).ok
        except Exception as error:
            raise InputError(f"`{self.tool.same_args}` raised {type(error).__name__}") from error

    def compare_each(
        self, expected: Arguments, actual: Arguments, *, same_key: bool
    ) -> dict[str, bool | None]:
        """Return, for each argument that counts in this mode, whether it matches."""
        names = {"subset": expected, "superset": actual}.get(self.mode, expected | actual)
        # An argument that one side lacks is a mismatch, unless it may have been cut off.
        if_absent = None if is_cut(expected) or is_cut(actual) else False
        return {
            name: is_same(expected[name], actual[name], same_key=same_key)
            if name in expected and name in actual
            else if_absent
            for name in names
        }


def _edit_at(value: Json, path: list[str], edit: Callable[[Json], Json] | None) -> Json:
    """Return a copy with the value at `path` edited or, with no edit, removed. Enters lists."""
    if isinstance(value, list):
        return [_edit_at(item, path, edit) for item in value]
    head, *rest = path
    if not isinstance(value, dict) or head not in value:
        return value
    if rest:
        return value | {head: _edit_at(value[head], rest, edit)}
    if edit:
        return value | {head: edit(value[head])}
    return {name: item for name, item in value.items() if name != head}


def _get_at(value: Json, path: list[str]) -> Json:
    if not path:
        return value
    if isinstance(value, list):
        return [_get_at(item, path) for item in value]
    return _get_at(value.get(path[0]), path[1:]) if isinstance(value, dict) else None


def _sort_list(value: Json) -> Json:
    return sorted(value, key=to_canonical_json) if isinstance(value, list) else value
