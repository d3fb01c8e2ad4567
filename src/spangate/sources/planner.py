"""Cut input into pieces that split no run: by the indexes, and by narrow columns where needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Final, TypeAlias

import numpy as np

from spangate.assembly import trace_links as linking
from spangate.sources.catalogue import Catalogue
from spangate.sources.partition import Partition, by_trace, calls_of, key_of
from spangate.store import index, layout
from spangate.store import journal_format as records
from spangate.store.segment import Segment
from spangate.trajectory import Span

Array: TypeAlias = Any

PARTITION_BYTES: Final = 16 * 2**20
LINK_WINDOW: Final = 200_000  # spans with loose ends that are held and linked at once
_MOST_READS: Final = 3  # of a row group, on average, before it pays to gather each piece's spans


def partition(
    catalogue: Catalogue, held: list[Span], scratch: Callable[[], Path]
) -> list[Partition]:
    """Pieces in the order of time. `scratch` makes a folder, if one turns out to be needed."""
    batches = index.batches_of(held, PARTITION_BYTES // 4)
    catalogue.add(None, [index.describe(b, sum(map(index.estimate_size, b))) for b in batches])
    plan = _Plan(catalogue, held, scratch)
    if plan.weight.sum() <= PARTITION_BYTES:
        return plan.pieces()
    pairs = np.concatenate([plan.joined_by_run_id(), *map(plan.positions, _joined_by_calls(plan))])
    if not len(pairs):
        return plan.pieces()
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (len(plan.keys),) * 2)
    return plan.pieces(groups=connected_components(graph, directed=False)[1])


def _joined_by_calls(plan: _Plan) -> Iterator[dict[str, str]]:
    window: list[list[Span]] = []
    size = 0
    for trace in _joinable(plan):
        window.append(trace)
        size += len(trace)
        if size >= LINK_WINDOW:
            yield linking.link_traces(window.copy)
            del window[: len(window) * 3 // 4 + 1]  # the rest overlaps the next window
            size = sum(map(len, window))
    yield linking.link_traces(window.copy)


def _joinable(plan: _Plan) -> Iterator[list[Span]]:
    """The calls of the traces that have a loose end or could take one. Usually there are none."""
    # A trace that is cut in two by files only seems loose, until it is seen whole.
    answers: set[str] = set()
    any_call = False
    for piece in plan.pieces(plan.loose):
        lone, unasked = index.loose_ends(piece.spans(linking.COLUMNS))
        answers.update(call for _, call in unasked)
        if any_call := bool(lone) or len(answers) > LINK_WINDOW:
            break
    for piece in plan.pieces(plan.foreign) if any_call or answers else ():
        spans = piece.spans(linking.COLUMNS)
        for trace in by_trace(span for span in spans if span.kind in linking.KINDS):
            ids = (call for span in trace for call in calls_of(span))
            if any_call or not answers.isdisjoint(ids):
                yield trace


class _Plan:
    """Arrays with an item for each entry of the catalogue, the earliest row group's first."""

    def __init__(self, catalogue: Catalogue, held: list[Span], scratch: Callable[[], Path]) -> None:
        self._places, self._held, self._scratch = catalogue.places, held, scratch
        place = np.asarray(catalogue.place)
        order = np.argsort(np.array(catalogue.times)[place], kind="stable")
        self.place, self.spans = place[order], np.asarray(catalogue.spans)[order]
        self.weight = self.spans * np.array(catalogue.span_sizes, np.float32)[self.place]
        self.run = np.asarray(catalogue.runs)[order]
        # From here on, a trace is its position in `keys`.
        traces = np.asarray(catalogue.traces)[order]
        self.keys, trace = np.unique(traces, return_inverse=True)
        self.trace = trace.astype(np.int32)
        self.foreign = self._whole_traces(self.run == 0)
        self.loose = self._whole_traces(np.asarray(catalogue.loose)[order] != 0)

    def joined_by_run_id(self) -> Array:
        order = np.flatnonzero(self.run)
        order = order[np.argsort(self.run[order])]
        run, trace = self.run[order], self.trace[order]
        joined = (run[1:] == run[:-1]) & (trace[1:] != trace[:-1])
        return np.stack([trace[1:][joined], trace[:-1][joined]], axis=1)

    def positions(self, joins: dict[str, str]) -> Array:
        pairs = [(key_of(one), key_of(other)) for one, other in joins.items()]
        return self.keys.searchsorted(np.array(pairs, np.uint64).reshape(-1, 2)).astype(np.int32)

    def pieces(self, chosen: Array = slice(None), groups: Array = None) -> list[Partition]:
        """Pieces of the chosen entries. Traces with one number in `groups` stay together."""
        trace, place, spans = self.trace[chosen], self.place[chosen], self.spans[chosen]
        if not len(trace):
            return []
        number = self._deal(trace if groups is None else groups[trace], place, self.weight[chosen])
        order = np.argsort(number, kind="stable")
        shares = np.split(order, np.flatnonzero(np.diff(number[order])) + 1)
        keys = [self.keys[np.unique(trace[share])] for share in shares]
        places = [np.unique(place[share]).tolist() for share in shares]
        sizes = [int(spans[share].sum()) for share in shares]
        if sum(map(len, places)) > _MOST_READS * len(self._places):
            return self._gather(keys, sizes)
        held = self._sort(self._held, self._owners(keys)) if self._held else {}
        return [
            Partition(sizes[n], held.get(n, []), keys[n], self._blocks(places[n]))
            for n in range(len(shares))
        ]

    def _deal(self, group: Array, place: Array, weight: Array) -> Array:
        """The number of each entry's piece. A group goes where its first entry lies."""
        positions = np.arange(len(group), dtype=np.int32)
        first = np.full(len(self.keys), len(group), np.int32)
        np.minimum.at(first, group, positions)
        home = first[group]
        load = np.bincount(home, weight, len(group))
        before = load.cumsum() - load
        # Cut between row groups, so that each is read once, unless one alone overfills a piece.
        block_start = np.maximum.accumulate(positions * (np.diff(place, prepend=-1) != 0))
        rounded = before[block_start]
        np.copyto(before, rounded, where=before - rounded < PARTITION_BYTES)
        return (before // PARTITION_BYTES).astype(np.int32)[home]

    def _blocks(self, places: list[int]) -> dict[Segment, list[int]]:
        blocks = defaultdict(list)
        for segment, number in map(self._places.__getitem__, places):
            if segment is not None:
                blocks[segment].append(number)
        return dict(blocks)

    def _gather(self, keys: list[Array], sizes: list[int]) -> list[Partition]:
        """Read each row group once, and append its spans to a file for each piece."""
        folder, owners = self._scratch(), self._owners(keys)
        files = [folder / f"{n}{layout.JOURNAL_SUFFIX}" for n in range(len(keys))]
        for file in files:
            file.write_bytes(records.HEADER)

        def spread(spans: list[Span]) -> None:
            for number, share in self._sort(spans, owners).items():
                with files[number].open("ab") as file:
                    file.write(records.encode(share))

        spread(self._held)
        starts = np.flatnonzero(np.diff(self.place, prepend=-1))
        for place, traces in zip(self.place[starts], np.split(self.trace, starts[1:]), strict=True):
            if len(wanted := traces[owners[traces] >= 0]):
                spread(Partition(0, [], self.keys[wanted], self._blocks([place])).spans())
        return [Partition(size, file=file) for size, file in zip(sizes, files, strict=True)]

    def _owners(self, keys: list[Array]) -> Array:
        """The piece of each trace, or -1."""
        owners = np.full(len(self.keys), -1, np.int32)
        for number, share in enumerate(keys):
            owners[self.keys.searchsorted(share)] = number
        return owners

    def _sort(self, spans: list[Span], owners: Array) -> dict[int, list[Span]]:
        keys = np.array([key_of(span.trace_id) for span in spans], np.uint64)
        shares = defaultdict(list)
        for span, number in zip(spans, owners[self.keys.searchsorted(keys)].tolist(), strict=True):
            if number >= 0:
                shares[number].append(span)
        return shares

    def _whole_traces(self, entries: Array) -> Array:
        marked = np.zeros(len(self.keys), bool)
        marked[self.trace[entries]] = True
        return marked[self.trace]
