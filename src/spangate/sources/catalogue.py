"""Where each trace's spans lie, as a few numbers each: 10 million of them fit in memory."""

from __future__ import annotations

from array import array

from spangate.sources.partition import key_of
from spangate.store.index import RowGroup
from spangate.store.segment import Segment


class Catalogue:
    def __init__(self) -> None:
        # An item for each row group. Those of spans in memory have no segment.
        self.places: list[tuple[Segment | None, int]] = []
        self.times: list[int] = []
        self.span_sizes: list[int] = []
        # An item for each entry of their indexes.
        self.traces, self.runs = array("Q"), array("Q")
        self.place, self.spans, self.loose = array("i"), array("i"), array("b")

    def add(self, segment: Segment | None, blocks: list[RowGroup]) -> None:
        for number, block in enumerate(blocks):
            entries = block.entries
            self.traces.extend([key_of(entry.trace_id) for entry in entries])
            self.runs.extend([key_of(entry.run_id) if entry.run_id else 0 for entry in entries])
            self.spans.extend([entry.spans for entry in entries])
            self.loose.extend([entry.loose for entry in entries])
            self.place.extend([len(self.places)] * len(entries))
            self.places.append((segment, number))
            self.times.append(block.first_ns or 0)
            self.span_sizes.append(block.size // max(block.rows, 1))
