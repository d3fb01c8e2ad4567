"""Narrows many calls down to those whose arguments may agree with given ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from heapq import merge

from spangate.analysis.calls.arguments import Arguments
from spangate.analysis.equality import depends_on_context, freeze
from spangate.jsonutil import dump
from spangate.redaction import CUT_MARKER, has_pseudonym

_Names = frozenset[str]
_Values = dict[str, Hashable]
_Index = defaultdict[Hashable, dict[int, None]]


class ArgumentIndex:
    """Calls go by numbers, which rise. One is sifted out if a shared argument surely differs."""

    def __init__(self, *, same_key: bool) -> None:
        self._same_key = same_key
        self._held: dict[int, _Values] = {}
        # By the names that calls have: an index for each part of those that was asked about.
        self._indexes: dict[_Names, dict[_Names, _Index]] = {}

    def add(self, number: int, arguments: Arguments | None) -> None:
        values = self._held[number] = self._certain(arguments)
        indexes = self._indexes.setdefault(frozenset(values), {frozenset(): defaultdict(dict)})
        for names, index in indexes.items():
            index[_key(values, names)][number] = None

    def remove(self, number: int) -> None:
        values = self._held.pop(number)
        for names, index in self._indexes[frozenset(values)].items():
            del index[_key(values, names)][number]

    def sift(self, arguments: Arguments | None) -> Iterator[int]:
        """The calls that may agree, in order."""
        values = self._certain(arguments)
        return merge(*(self._agreeing(names, values) for names in self._indexes))

    def _agreeing(self, names: _Names, values: _Values) -> Iterable[int]:
        indexes, shared = self._indexes[names], names.intersection(values)
        if shared not in indexes:
            index = indexes[shared] = defaultdict(dict)
            for number in indexes[frozenset()][frozenset()]:
                index[_key(self._held[number], shared)][number] = None
        return indexes[shared].get(_key(values, shared), ())

    def _certain(self, arguments: Arguments | None) -> _Values:
        """Without the values that were cut, or whose pseudonyms may be spelt otherwise."""
        is_blurred = depends_on_context if self._same_key else has_pseudonym
        return {
            name: freeze(value)
            for name, value in (arguments or {}).items()
            if not (CUT_MARKER.search(text := dump(value)) or is_blurred(text))
        }


def _key(values: _Values, names: _Names) -> Hashable:
    return frozenset([(name, values[name]) for name in names])
