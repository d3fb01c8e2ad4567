"""Tell which spans are stored already, in little memory. A span is its trace id and span id."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from spangate.store.parquet.reader import SegmentReader
from spangate.store.segment import Segment
from spangate.trajectory import Span


class SpanIdSet:
    """A set of (trace id, span id) at 16 bytes each: 106 bits of hash, in sorted arrays."""

    def __init__(self) -> None:
        self._levels: list[Any] = []

    def add(self, traces: Sequence[str], spans: Sequence[str]) -> list[bool]:
        """Add these, and say of each whether it is the first of its kind."""
        hashes = np.empty(len(traces), complex)
        hashes.real = np.fromiter(map(hash, map(str.__add__, traces, spans)), np.int64) >> 11
        hashes.imag = np.fromiter(map(hash, zip(traces, spans, strict=True)), np.int64) >> 11
        level, rows = np.unique(hashes, return_index=True)
        for older in self._levels:
            unseen = older[older.searchsorted(level).clip(max=len(older) - 1)] != level
            level, rows = level[unseen], rows[unseen]
        # Levels double in size, which keeps them few and the copying linear.
        while self._levels and len(self._levels[-1]) <= 2 * len(level):
            level = np.concatenate([self._levels.pop(), level])
            level.sort(kind="stable")
        if len(level):
            self._levels.append(level)
        first = np.zeros(len(traces), bool)
        first[rows] = True
        return list(first.tolist())

    def add_block(self, reader: SegmentReader, block: int) -> list[bool]:
        table = reader.table(block, ["trace_id", "span_id"])
        return self.add(table["trace_id"].to_pylist(), table["span_id"].to_pylist())

    def unseen(self, spans: list[Span]) -> list[Span]:
        first = self.add([span.trace_id for span in spans], [span.span_id for span in spans])
        return list(compress(spans, first))


def identities_in(segments: Iterable[Segment], like: list[Span] | None) -> SpanIdSet:
    """Those of all spans in the segments, or at least of all that could repeat one in `like`."""
    traces = {span.trace_id for span in like or ()}
    held = SpanIdSet()
    for segment in segments:
        with suppress(FileNotFoundError):
            numbers = [
                number
                for number, block in enumerate(segment.read_index().blocks)
                if like is None or any(entry.trace_id in traces for entry in block.entries)
            ]
            if numbers:
                with SegmentReader(segment) as reader:
                    for number in numbers:
                        held.add_block(reader, number)
    return held


def repeats_in(segments: Iterable[Segment]) -> dict[Segment, dict[int, bytes]]:
    """For each row group that repeats an earlier span, a flag for each row: is it the first?"""
    places: list[tuple[Segment, int]] = []
    hashes, owners = array("q"), array("i")
    for segment in segments:
        for number, block in enumerate(segment.read_index().blocks):
            traces = {entry.trace_id for entry in block.entries}
            hashes.extend(map(hash, traces))
            owners.extend([len(places)] * len(traces))
            places.append((segment, number))
    # No row group repeats itself, so only those that share a trace need reading.
    order = np.argsort(hashes)
    shared = np.flatnonzero(np.diff(np.asarray(hashes)[order]) == 0)
    suspects = defaultdict(list)
    for place in np.unique(np.asarray(owners)[order[np.concatenate([shared, shared + 1])]]):
        suspects[places[place][0]].append(places[place][1])
    seen = SpanIdSet()
    repeats: dict[Segment, dict[int, bytes]] = {}
    for segment, numbers in suspects.items():
        with SegmentReader(segment) as reader:
            for number in numbers:
                if not all(first := seen.add_block(reader, number)):
                    repeats.setdefault(segment, {})[number] = bytes(first)
    return repeats
