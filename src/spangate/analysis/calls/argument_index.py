"""An index of calls by argument value, so that long runs need not compare every pair of calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from heapq import merge
from typing import TypeAlias

from spangate.analysis.calls.arguments import Arguments
from spangate.analysis.equality import freeze, has_contextual_pseudonym
from spangate.jsonutil import dump
from spangate.redaction import CUT_MARKER, has_pseudonym

_Names: TypeAlias = frozenset[str]
_Values: TypeAlias = dict[str, Hashable]
_IdsByValues: TypeAlias = defaultdict[Hashable, dict[int, None]]  # a dict, as an ordered set


class ArgumentIndex:
    """Finds the calls that may agree with given arguments on every argument that both have."""

    def __init__(self, *, same_key: bool) -> None:
        self._same_key = same_key  # all pseudonyms were made with one key
        self._values: dict[int, _Values] = {}
        # Calls are grouped by the argument names that they have. Each group gets one index per
        # subset of those names that a query has shared with it. The empty subset lists them all.
        self._groups: dict[_Names, dict[_Names, _IdsByValues]] = {}

    def add(self, call_id: int, arguments: Arguments | None) -> None:
        """Add a call, whose id must be higher than all earlier ones."""
        values = self._values[call_id] = self._freeze_comparable(arguments)
        indexes = self._groups.setdefault(frozenset(values), {frozenset(): defaultdict(dict)})
        for names, index in indexes.items():
            index[_make_key(values, names)][call_id] = None

    def remove(self, call_id: int) -> None:
        """Remove a call that was added."""
        values = self._values.pop(call_id)
        for names, index in self._groups[frozenset(values)].items():
            del index[_make_key(values, names)][call_id]

    def find_candidates(self, arguments: Arguments | None) -> Iterator[int]:
        """Yield, in order, the ids of the calls of which no shared argument surely differs."""
        values = self._freeze_comparable(arguments)
        return merge(*(self._search_group(names, values) for names in self._groups))

    def _search_group(self, names: _Names, values: _Values) -> Iterable[int]:
        indexes, shared = self._groups[names], names.intersection(values)
        if shared not in indexes:
            index = indexes[shared] = defaultdict(dict)
            for call_id in indexes[frozenset()][frozenset()]:
                index[_make_key(self._values[call_id], shared)][call_id] = None
        return indexes[shared].get(_make_key(values, shared), ())

    def _freeze_comparable(self, arguments: Arguments | None) -> _Values:
        """Leave out the values that were cut, or that may be redacted differently elsewhere."""
        is_uncertain = has_contextual_pseudonym if self._same_key else has_pseudonym
        return {
            name: freeze(value)
            for name, value in (arguments or {}).items()
            if not (CUT_MARKER.search(text := dump(value)) or is_uncertain(text))
        }


def _make_key(values: _Values, names: _Names) -> Hashable:
    return frozenset([(name, values[name]) for name in names])
