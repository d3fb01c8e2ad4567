"""Which calls of a run fit which expected steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec import Struct

from spangate.analysis.calls.argument_index import ArgumentIndex
from spangate.analysis.calls.arguments import ArgumentMatcher, Arguments, parse_arguments
from spangate.analysis.equality import depends_on_context, freeze
from spangate.jsonutil import dump
from spangate.redaction import CUT_MARKER, get_default_redactor, has_pseudonym
from spangate.suite import Expected, Suite
from spangate.suite.sections import ArgsMatch
from spangate.trajectory import Step

_FEW = 8  # calls that are sooner tried one by one than indexed


class ExpectedCall(Struct, frozen=True):
    """An expected call, made ready once for all the runs of its case."""

    tool: str
    arguments: Arguments  # redacted and reduced
    ok: bool
    comparison: ArgumentMatcher
    group: int | None  # shared by calls that must be issued together
    key_id: str | None  # of its pseudonyms, if it has any
    shape: Hashable  # shared by steps that one index over the calls serves
    key: Hashable
    spelling: str | None  # arguments with this very text fit, and need not be parsed
    indexable: bool  # the calls that fit it are those with its `key`

    def is_spelt_by(self, call: Step) -> bool:
        """Whether the call is this one to the letter. One that is not may still fit."""
        return (
            call.input_json == self.spelling is not None
            and call.name == self.tool
            and (call.ok is not False) == self.ok
        )


def prepare_calls(
    expected: Iterable[Expected], mode: ArgsMatch, suite: Suite, key_id: str | None = None
) -> list[ExpectedCall]:
    """Without a `key_id`, the arguments are raw and pass the redaction that the calls did."""
    redactor = get_default_redactor()
    wanted = []
    for group, step in _flattened(expected):
        comparison = ArgumentMatcher.for_tool(step.tool, mode, suite)
        written = (step.args or {}) if key_id else redactor.value(step.args or {})
        arguments, text = comparison.reduced(written), dump(written)
        keyed = (key_id or redactor.key_id) if has_pseudonym(dump(arguments)) else None
        names = tuple(sorted(arguments)) if comparison.mode == "subset" else ()
        indexable = comparison.indexable and not depends_on_context(dump(arguments))
        shape = (step.tool, step.ok, names, keyed, indexable)
        spelling = None if comparison.custom or keyed or CUT_MARKER.search(text) else text
        key = freeze(arguments)
        wanted.append(
            ExpectedCall(
                step.tool,
                arguments,
                step.ok,
                comparison,
                group,
                keyed,
                shape,
                key,
                spelling,
                indexable,
            )
        )
    return wanted


def _flattened(expected: Iterable[Expected]) -> Iterator[tuple[int | None, Expected]]:
    for position, step in enumerate(expected):
        if step.parallel:
            yield from ((position, member) for _, member in _flattened(step.parallel))
        else:
            yield None, step


class CallMatcher:
    """Calls are named by their position. `hopeful` counts a fit that cannot be checked."""

    def __init__(self, calls: Sequence[Step], *, optimistic: bool) -> None:
        self.calls = calls
        self.optimistic = optimistic
        self.in_doubt: Step | None = None  # the first call whose fit could not be checked
        self.of_tool: defaultdict[str, list[int]] = defaultdict(list)
        for position, call in enumerate(calls):
            self.of_tool[call.name].append(position)
        self._arguments: dict[int, Arguments | None] = {}
        self._indexes: dict[Hashable, tuple[dict[Hashable, list[int]], ArgumentIndex | None]] = {}
        self._found: dict[Hashable, list[int]] = {}

    def arguments(self, wanted: ExpectedCall, position: int) -> Arguments | None:
        if position not in self._arguments:
            given = parse_arguments(self.calls[position])
            self._arguments[position] = given and wanted.comparison.reduced(given)
        return self._arguments[position]

    def fits(self, wanted: ExpectedCall, position: int) -> bool:
        call, comparison = self.calls[position], wanted.comparison
        if call.name != wanted.tool or (call.ok is not False) != wanted.ok:
            return False
        if call.input_json == wanted.spelling is not None or _takes_any_arguments(wanted):
            return True
        arguments = self.arguments(wanted, position)
        answer = None
        if arguments is not None and not (comparison.custom and _is_blurred(wanted, call)):
            answer = comparison.fits(wanted.arguments, arguments, same_key=_same_key(wanted, call))
        if answer is None:
            self.in_doubt = self.in_doubt or call
        return self.optimistic if answer is None else answer

    def candidates(self, wanted: ExpectedCall) -> list[int]:
        """The calls that fit, in order. Equal steps get the very same list."""
        if (found := self._found.get((wanted.shape, wanted.key))) is None:
            if wanted.shape not in self._indexes:
                self._indexes[wanted.shape] = self._index(wanted)
            by_key, others = self._indexes[wanted.shape]
            found = by_key.get(wanted.key, [])
            if others:
                tried = others.sift(None if wanted.comparison.custom else wanted.arguments)
                found = sorted(found + [other for other in tried if self.fits(wanted, other)])
            self._found[wanted.shape, wanted.key] = found
        return found

    def candidates_among(self, steps: Sequence[ExpectedCall], turn: range) -> list[list[int]]:
        """For each step, the calls of a turn that fit, counted from the turn's start."""
        if len(turn) <= _FEW:
            return [[at - turn.start for at in turn if self.fits(step, at)] for step in steps]
        within = CallMatcher(self.calls[turn.start : turn.stop], optimistic=self.optimistic)
        found = [within.candidates(step) for step in steps]
        self.in_doubt = self.in_doubt or within.in_doubt
        return found

    def wrong_arguments(self, wanted: ExpectedCall, position: int) -> list[str]:
        arguments, call = self.arguments(wanted, position), self.calls[position]
        if arguments is None:
            return []
        agrees = wanted.comparison.by_name(
            wanted.arguments, arguments, same_key=_same_key(wanted, call)
        )
        return [name for name, answer in agrees.items() if answer is False]

    def _index(
        self, wanted: ExpectedCall
    ) -> tuple[dict[Hashable, list[int]], ArgumentIndex | None]:
        """The tool's calls by their arguments, and those that must be tried one by one."""
        by_key: dict[Hashable, list[int]] = {}
        others = []
        for position in self.of_tool.get(wanted.tool, ()):
            call = self.calls[position]
            if (call.ok is not False) != wanted.ok:
                continue
            arguments = self.arguments(wanted, position)
            is_plain = not (_is_blurred(wanted, call) or depends_on_context(call.input_json or ""))
            if arguments is None or not (wanted.indexable and is_plain):
                others.append(position)
            else:
                key = wanted.comparison.key(arguments, list(wanted.arguments))
                by_key.setdefault(key, []).append(position)
        return by_key, self._sieve(wanted, others) if others else None

    def _sieve(self, wanted: ExpectedCall, positions: list[int]) -> ArgumentIndex:
        sieve = ArgumentIndex(same_key=all(_same_key(wanted, self.calls[at]) for at in positions))
        for position in positions:
            sieve.add(position, self.arguments(wanted, position))
        return sieve


def _takes_any_arguments(wanted: ExpectedCall) -> bool:
    mode = wanted.comparison.mode
    return wanted.comparison.custom is None and (
        mode == "ignore" or (mode == "subset" and not wanted.arguments)
    )


def _same_key(wanted: ExpectedCall, call: Step) -> bool:
    return wanted.key_id is None or call.key_id is None or wanted.key_id == call.key_id


def _is_blurred(wanted: ExpectedCall, call: Step) -> bool:
    return call.input_cut or not _same_key(wanted, call)
