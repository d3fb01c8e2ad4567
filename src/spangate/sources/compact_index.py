"""A store's indexes in a form that fits in memory at 10 million spans, and is quick to search."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, Final, TypeAlias
from zlib import adler32, crc32

import msgspec
import re2

from spangate.store.segment import Segment
from spangate.store.segment_index import IndexEntry, RowGroup, decode_entries
from spangate.trajectory import find_named_trace

Array: TypeAlias = Any  # a NumPy array; NumPy is imported only where one is made
NumberedEntries: TypeAlias = Iterator[tuple[int, list[IndexEntry]]]  # by row group

MAX_TEXT_SEARCH_IDS: Final = 64

_ENTRY_COLUMNS: Final = [
    ("trace", "u8"),  # the `hash_id` of the trace id
    ("run", "u8"),  # the same of the run id or of the trace that this names, or 0 without one
    ("row_group", "i4"),
    ("spans", "i4"),
    ("loose", "?"),
]


def hash_id(name: str) -> int:
    """Return a 64-bit hash of an id, the same in every process. A collision only costs time."""
    text = name.encode()
    return crc32(text) << 32 | adler32(text)


def tabulate_entries(row_groups: Sequence[RowGroup], first_number: int = 0) -> Array:
    """Return the index entries of these row groups as a table of `_ENTRY_COLUMNS`."""
    import numpy as np

    rows = [
        (
            hash_id(e.trace_id),
            hash_id(find_named_trace(e.run_id)) if e.run_id else 0,
            number,
            e.spans,
            e.has_loose_end,
        )
        for number, row_group in enumerate(row_groups, first_number)
        for e in row_group.entries
    ]
    return np.array(rows, _ENTRY_COLUMNS)


class IdQuery:
    """Trace ids and run ids to look for, prepared once for a search of many segments."""

    def __init__(self, ids: Collection[str]) -> None:
        self.ids = ids

    @cached_property
    def search_text(self) -> Callable[[bytes], object]:
        """Return a function that is true for JSON text that has one of the ids."""
        quoted = [re2.escape(msgspec.json.encode(name)) for name in self.ids]
        # Feedback may name a trace in any of the spellings that `find_named_trace` reads.
        quoted += [b"(?i:%s)" % re2.escape(name.encode()) for name in self.ids if len(name) == 32]
        search: Callable[[bytes], object] = re2.compile(b"|".join(quoted)).search
        return search

    @cached_property
    def hashes(self) -> Array:
        """Return the `hash_id` of each id."""
        import numpy as np

        return np.fromiter(map(hash_id, self.ids), np.uint64)


class IndexView:
    """What a look-up keeps in memory of one segment's index.

    At first that is the entries' JSON text, in which a few ids are found without decoding it.
    The first search for many ids replaces the text with the sorted hashes of all ids.
    """

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        row_groups = segment.read_index().row_groups
        self.time_ranges = [(group.first_ns, group.last_ns) for group in row_groups]
        self.has_loose_ends = any(
            group.has_root_calls or group.unrequested_results for group in row_groups
        )
        self._texts = [bytes(group.entries_json) for group in row_groups]
        self._hashes: Array = None
        self._sessions: set[str] | None = None  # their names, once they have been read

    def find_text(self, *texts: bytes) -> NumberedEntries:
        """Yield the row groups whose entries contain one of these texts or, given none, all."""
        return self._select(lambda entries: not texts or any(text in entries for text in texts))

    def find_ids(self, query: IdQuery) -> NumberedEntries:
        """Yield at least the row groups that have one of these trace ids or run ids."""
        if self._hashes is None:
            if len(query.ids) <= MAX_TEXT_SEARCH_IDS:
                return self._select(query.search_text)
            import numpy as np

            table = tabulate_entries(self.segment.read_index().row_groups)
            self._hashes, self._texts = np.union1d(table["trace"], table["run"]), []
        ours, theirs = self._hashes, query.hashes
        if len(ours) and (ours[ours.searchsorted(theirs) % len(ours)] == theirs).any():
            return self.find_text()
        return iter(())

    def find_sessions(self, names: set[str]) -> dict[str, list[str]]:
        """Return the ids of the traces that each of these sessions has here."""
        if self._sessions is not None and self._sessions.isdisjoint(names):
            return {}
        sessions = self.segment.read_sessions(self.segment.read_index().row_groups)
        self._sessions = set(sessions)
        return {name: sessions[name] for name in names & self._sessions}

    def _select(self, matches: Callable[[bytes], object]) -> NumberedEntries:
        texts = self._texts or [
            bytes(group.entries_json) for group in self.segment.read_index().row_groups
        ]
        for number, text in enumerate(texts):
            if matches(text):
                yield number, decode_entries(text)
