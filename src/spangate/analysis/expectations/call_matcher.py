"""Finds the calls of a run that match an expected call, by tool, outcome and arguments."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from msgspec import Struct

from spangate.analysis.calls.argument_index import ArgumentIndex
from spangate.analysis.calls.arguments import ArgumentMatcher, Arguments, parse_arguments
from spangate.analysis.equality import freeze, has_contextual_pseudonym
from spangate.jsonutil import dump
from spangate.redaction import CUT_MARKER, get_default_redactor, has_pseudonym
from spangate.suite import ArgsMatch, Expected, Suite
from spangate.trajectory import Step

MAX_UNINDEXED_CALLS: Final = 8  # so few are quicker to try one by one than to index


class ExpectedCall(Struct, frozen=True, kw_only=True):
    """A step of an expected path, prepared once for all the runs of its case."""

    tool: str
    arguments: Arguments  # redacted and normalized
    ok: bool
    matcher: ArgumentMatcher
    group: int | None  # shared by calls that must be issued together
    key_id: str | None  # of its pseudonyms, if it has any
    exact_json: str | None  # arguments with exactly this text match, and need not be parsed
    is_indexable: bool  # the calls that match are those with its `arguments_key`
    arguments_key: Hashable
    index_key: Hashable  # shared by the expected calls that one index of the run can serve

    def has_same_tool_and_outcome(self, call: Step) -> bool:
        """Return whether the call matches, arguments aside."""
        return call.name == self.tool and (call.ok is not False) == self.ok

    def is_identical_to(self, call: Step) -> bool:
        """Return whether the call matches, down to its JSON text. Other calls may match too."""
        has_same_text = self.exact_json is not None and call.input_json == self.exact_json
        return has_same_text and self.has_same_tool_and_outcome(call)

    def has_same_key(self, call: Step) -> bool:
        """Return whether its pseudonyms can be compared with the call's."""
        return self.key_id is None or call.key_id is None or self.key_id == call.key_id

    @property
    def takes_any_arguments(self) -> bool:
        """Whether a call matches whatever its arguments are, even if they are lost."""
        mode = self.matcher.mode
        asks_nothing = mode == "ignore" or (mode == "subset" and not self.arguments)
        return asks_nothing and self.matcher.comparator is None


def prepare_calls(
    path: Iterable[Expected], mode: ArgsMatch, suite: Suite, key_id: str | None = None
) -> list[ExpectedCall]:
    """Return the steps of a path as a flat list that is ready for matching.

    Their arguments are redacted as calls are, unless `key_id` says that they have been already.
    """
    return [_prepare_call(step, group, mode, suite, key_id) for group, step in _flatten(path)]


def _flatten(path: Iterable[Expected]) -> Iterator[tuple[int | None, Expected]]:
    for position, step in enumerate(path):
        if step.parallel:
            yield from ((position, member) for _, member in _flatten(step.parallel))
        else:
            yield None, step


def _prepare_call(
    step: Expected, group: int | None, mode: ArgsMatch, suite: Suite, key_id: str | None
) -> ExpectedCall:
    redactor = get_default_redactor()
    matcher = ArgumentMatcher.for_tool(step.tool, mode, suite)
    redacted = (step.args or {}) if key_id else redactor.value(step.args or {})
    arguments = matcher.normalize(redacted)
    whole_json, compared_json = dump(redacted), dump(arguments)
    key_id = (key_id or redactor.key_id) if has_pseudonym(compared_json) else None
    is_plain = not (matcher.comparator or key_id or CUT_MARKER.search(whole_json))
    is_indexable = matcher.is_indexable and not has_contextual_pseudonym(compared_json)
    names = tuple(sorted(arguments)) if matcher.mode == "subset" else ()
    return ExpectedCall(
        tool=step.tool,
        arguments=arguments,
        ok=step.ok,
        matcher=matcher,
        group=group,
        key_id=key_id,
        exact_json=whole_json if is_plain else None,
        is_indexable=is_indexable,
        arguments_key=freeze(arguments),
        index_key=(step.tool, step.ok, names, key_id, is_indexable),
    )


class _ToolIndex(NamedTuple):
    """The positions of one tool's calls."""

    by_arguments: dict[Hashable, list[int]]
    unindexed: ArgumentIndex | None  # those that must be tried one by one


class CallMatcher:
    """Matches a run's calls, which it names by their positions, to expected calls.

    If `optimistic`, a call whose arguments cannot be compared counts as a match.
    """

    def __init__(self, calls: Sequence[Step], *, optimistic: bool) -> None:
        self.calls = calls
        self.optimistic = optimistic
        self.uncertain_call: Step | None = None  # the first that could not be compared
        self.positions_by_tool: defaultdict[str, list[int]] = defaultdict(list)
        for position, call in enumerate(calls):
            self.positions_by_tool[call.name].append(position)
        self._arguments: dict[int, Arguments | None] = {}
        self._indexes: dict[Hashable, _ToolIndex] = {}
        self._matches: dict[Hashable, list[int]] = {}

    def matches(self, expected: ExpectedCall, position: int) -> bool:
        """Return whether the call at this position matches."""
        call, matcher = self.calls[position], expected.matcher
        if not expected.has_same_tool_and_outcome(call):
            return False
        if expected.is_identical_to(call) or expected.takes_any_arguments:
            return True
        arguments, answer = self._get_arguments(expected, position), None
        if arguments is not None and not (matcher.comparator and _is_uncertain(expected, call)):
            same_key = expected.has_same_key(call)
            answer = matcher.matches(expected.arguments, arguments, same_key=same_key)
        if answer is None:
            self.uncertain_call = self.uncertain_call or call
        return self.optimistic if answer is None else answer

    def find_matches(self, expected: ExpectedCall) -> list[int]:
        """Return the positions of all matching calls. Equal expected calls share one list."""
        key = expected.index_key, expected.arguments_key
        if (found := self._matches.get(key)) is None:
            if expected.index_key not in self._indexes:
                self._indexes[expected.index_key] = self._build_index(expected)
            index = self._indexes[expected.index_key]
            found = index.by_arguments.get(expected.arguments_key, [])
            if index.unindexed:
                arguments = None if expected.matcher.comparator else expected.arguments
                candidates = index.unindexed.find_candidates(arguments)
                found = sorted(found + [at for at in candidates if self.matches(expected, at)])
            self._matches[key] = found
        return found

    def find_matches_in_turn(self, steps: Sequence[ExpectedCall], turn: range) -> list[list[int]]:
        """Return for each step the matching calls of one turn, counted from the turn's start."""
        if len(turn) <= MAX_UNINDEXED_CALLS:
            return [[at - turn.start for at in turn if self.matches(step, at)] for step in steps]
        within = CallMatcher(self.calls[turn.start : turn.stop], optimistic=self.optimistic)
        found = [within.find_matches(step) for step in steps]
        self.uncertain_call = self.uncertain_call or within.uncertain_call
        return found

    def find_wrong_arguments(self, expected: ExpectedCall, position: int) -> list[str]:
        """Return the names of the call's arguments that surely differ from the expected ones."""
        if (arguments := self._get_arguments(expected, position)) is None:
            return []
        same_key = expected.has_same_key(self.calls[position])
        answers = expected.matcher.compare_each(expected.arguments, arguments, same_key=same_key)
        return [name for name, answer in answers.items() if answer is False]

    def _get_arguments(self, expected: ExpectedCall, position: int) -> Arguments | None:
        if position not in self._arguments:
            given = parse_arguments(self.calls[position])
            self._arguments[position] = given and expected.matcher.normalize(given)
        return self._arguments[position]

    def _build_index(self, expected: ExpectedCall) -> _ToolIndex:
        by_arguments: dict[Hashable, list[int]] = {}
        others = []
        for position in self.positions_by_tool.get(expected.tool, ()):
            call = self.calls[position]
            if not expected.has_same_tool_and_outcome(call):
                continue
            arguments = self._get_arguments(expected, position)
            is_plain = not (
                _is_uncertain(expected, call) or has_contextual_pseudonym(call.input_json or "")
            )
            if arguments is not None and expected.is_indexable and is_plain:
                key = expected.matcher.make_key(arguments, list(expected.arguments))
                by_arguments.setdefault(key, []).append(position)
            else:
                others.append(position)
        if not others:
            return _ToolIndex(by_arguments, None)
        same_key = all(expected.has_same_key(self.calls[position]) for position in others)
        unindexed = ArgumentIndex(same_key=same_key)
        for position in others:
            unindexed.add(position, self._get_arguments(expected, position))
        return _ToolIndex(by_arguments, unindexed)


def _is_uncertain(expected: ExpectedCall, call: Step) -> bool:
    return call.input_cut or not expected.has_same_key(call)
