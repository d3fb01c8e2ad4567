"""Enough of each segment's index to tell quickly which row groups hold a name."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, Final, TypeAlias

import msgspec

from spangate.store import index
from spangate.store.segment import Segment

Listed: TypeAlias = Iterator[tuple[int, list[index.IndexEntry]]]  # by the row group's number

_FEW_NAMES: Final = 64


class Names:
    """A few are searched for in an index's text. For many, it pays to decode and hash it once."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self.few = len(names) <= _FEW_NAMES

    @cached_property
    def search(self) -> Callable[[bytes], object]:
        quoted = list(map(msgspec.json.encode, self._names))
        if len(quoted) == 1:
            return lambda text: quoted[0] in text
        import re2

        search: Callable[[bytes], object] = re2.compile(b"|".join(map(re2.escape, quoted))).search
        return search

    @cached_property
    def hashes(self) -> Any:
        return _hash(self._names)


class Sketch:
    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        blocks = segment.read_index().blocks
        self.ranges = [(block.first_ns, block.last_ns) for block in blocks]
        self.loose = any(block.lone_calls or block.answers for block in blocks)
        self._listings = [bytes(block.listing) for block in blocks]
        self._hashes: Any = None

    def listing(self, *texts: bytes) -> Listed:
        """The row groups whose index has one of these texts or, without any, all."""
        return self._where(lambda listing: not texts or any(text in listing for text in texts))

    def holding(self, names: Names) -> Listed:
        """At least the row groups that have one of these trace ids or run ids."""
        if self._hashes is None:
            if names.few:
                return self._where(names.search)
            entries = [entry for _, found in self.listing() for entry in found]
            self._hashes = _hash({name for e in entries for name in (e.trace_id, e.run_id)})
            self._listings = []
        ours, theirs = self._hashes, names.hashes
        if len(ours) and (ours[ours.searchsorted(theirs) % len(ours)] == theirs).any():
            return self.listing()
        return iter(())

    def _where(self, wanted: Callable[[bytes], object]) -> Listed:
        listings = self._listings or [bytes(b.listing) for b in self.segment.read_index().blocks]
        for number, listing in enumerate(listings):
            if wanted(listing):
                yield number, index.decode_entries(listing)


def _hash(names: Iterable[str | None]) -> Any:
    import numpy as np

    return np.sort(np.fromiter(map(hash, names), np.int64))
