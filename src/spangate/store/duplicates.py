"""Finds spans that are stored twice, in little memory. A span is identified by its two ids."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from spangate.store.segment import Segment
from spangate.trajectory import Span


class SpanIdSet:
    """A set of (trace id, span id) at 16 bytes each: 106 bits of hash, in a few sorted arrays."""

    def __init__(self) -> None:
        self._levels: list[Any] = []

    def add(self, trace_ids: Sequence[str], span_ids: Sequence[str]) -> list[bool]:
        """Add these pairs, and return for each whether it was new."""
        # NumPy sorts and searches complex numbers quickly, and each half holds 53 bits exactly.
        hashes = np.empty(len(trace_ids), complex)
        hashes.real = np.fromiter(map(hash, map(str.__add__, trace_ids, span_ids)), np.int64) >> 11
        hashes.imag = np.fromiter(map(hash, zip(trace_ids, span_ids, strict=True)), np.int64) >> 11
        level, rows = np.unique(hashes, return_index=True)
        for older in self._levels:
            is_absent = older[older.searchsorted(level).clip(max=len(older) - 1)] != level
            level, rows = level[is_absent], rows[is_absent]
        # Levels double in size, which keeps them few and the copying linear.
        while self._levels and len(self._levels[-1]) <= 2 * len(level):
            level = np.concatenate([self._levels.pop(), level])
            level.sort(kind="stable")
        if len(level):
            self._levels.append(level)
        is_new = np.zeros(len(trace_ids), bool)
        is_new[rows] = True
        return list(is_new.tolist())

    def add_spans(self, spans: list[Span]) -> list[Span]:
        """Add these spans' ids, and return the spans that were new."""
        is_new = self.add([span.trace_id for span in spans], [span.span_id for span in spans])
        return list(compress(spans, is_new))


def read_span_ids(segments: Iterable[Segment], related_to: list[Span] | None) -> SpanIdSet:
    """Return the ids of all spans in the segments, or at least those in `related_to`'s traces."""
    trace_ids = {span.trace_id for span in related_to or ()}
    ids = SpanIdSet()
    for segment in segments:
        with suppress(FileNotFoundError):
            index = segment.read_index()
            if numbers := index.find_row_groups(lambda t: related_to is None or t in trace_ids):
                with segment.open() as reader:
                    for number in numbers:
                        ids.add(*reader.read_ids(number))
    return ids


def find_duplicates(segments: Iterable[Segment]) -> dict[Segment, dict[int, bytes]]:
    """Return the row groups that repeat an earlier span, each with a byte per row: 1 to keep it."""
    seen = SpanIdSet()
    keep_flags: dict[Segment, dict[int, bytes]] = {}
    # No row group repeats itself, so only those that share a trace need to be read.
    for segment, numbers in _find_row_groups_sharing_traces(segments).items():
        with segment.open() as reader:
            for number in numbers:
                if not all(is_new := seen.add(*reader.read_ids(number))):
                    keep_flags.setdefault(segment, {})[number] = bytes(is_new)
    return keep_flags


def _find_row_groups_sharing_traces(segments: Iterable[Segment]) -> dict[Segment, list[int]]:
    locations: list[tuple[Segment, int]] = []
    trace_hashes, location_of_hash = array("q"), array("i")
    for segment in segments:
        for number, group in enumerate(segment.read_index().row_groups):
            trace_ids = {entry.trace_id for entry in group.entries}
            trace_hashes.extend(map(hash, trace_ids))
            location_of_hash.extend([len(locations)] * len(trace_ids))
            locations.append((segment, number))
    order = np.argsort(trace_hashes)
    equals_next = np.flatnonzero(np.diff(np.asarray(trace_hashes)[order]) == 0)
    shared = order[np.concatenate([equals_next, equals_next + 1])]
    numbers = defaultdict(list)
    for position in np.unique(np.asarray(location_of_hash)[shared]):
        segment, number = locations[position]
        numbers[segment].append(number)
    return numbers
