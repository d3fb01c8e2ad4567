"""Plans the partitions of a large input, so that none is too large or splits a session.

The indexes are nearly always enough for that. Spans are read, and only a few of their columns,
where traces may be linked by the id of a tool call.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Final, TypeAlias

import numpy as np

from spangate.assembly import session_grouping
from spangate.assembly.trace_links import (
    LINK_COLUMNS,
    LINK_KINDS,
    group_by_trace,
    iter_call_ids,
    link_traces,
)
from spangate.sources.compact_index import Array, hash_id, tabulate_entries
from spangate.sources.partition import Partition
from spangate.store import journal_format, layout, segment_index
from spangate.store.segment import Segment
from spangate.store.segment_index import RowGroup
from spangate.trajectory import Span

# A segment, the row groups of its index, and the ids of each session's traces in it.
_Index: TypeAlias = tuple[Segment, Sequence[RowGroup], Mapping[str, Sequence[str]]]

PARTITION_BYTES: Final = 16 * 2**20
MAX_LINKED_SPANS: Final = 200_000  # that are held in memory and linked at one time
# If the average row group would be read more often, each partition's spans are copied to a file.
_MAX_READS_PER_ROW_GROUP: Final = 3


def plan_partitions(
    indexes: Iterable[_Index],
    unsealed: list[Span],
    make_folder: Callable[[], Path],
) -> list[Partition]:
    """Return the partitions of these segments and of the spans in memory, the oldest first.

    `make_folder` is called for a temporary folder, if one turns out to be needed.
    """
    planner = _Planner(indexes, unsealed, make_folder)
    if planner.entry_bytes.sum() <= PARTITION_BYTES:
        return planner.cut()
    session_links, too_long = planner.link_by_session()
    links = np.concatenate([planner.link_by_run_id(), session_links, *planner.link_by_calls()])
    partitions = planner.cut(trace_groups=_find_groups(links, len(planner.trace_keys)))
    return [replace(partition, split_sessions=too_long) for partition in partitions]


def _find_groups(links: Array, traces: int) -> Array:
    """Return for each trace the number of its group of linked traces, or None without links."""
    if not len(links):
        return None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links), bool), tuple(links.T)), (traces, traces))
    return connected_components(graph, directed=False)[1]


class _Planner:
    """All index entries as columns, those of the earliest row group first.

    A trace is known by its position in `trace_keys`, and a row group by its position in
    `_locations`. A link is a pair of traces that must be in one partition.
    """

    def __init__(
        self,
        indexes: Iterable[_Index],
        unsealed: list[Span],
        make_folder: Callable[[], Path],
    ) -> None:
        self._unsealed, self._make_folder = unsealed, make_folder
        # The spans in memory are planned as if they were row groups of no segment.
        in_memory = list(
            map(
                segment_index.describe_row_group,
                segment_index.batch_by_size(unsealed, PARTITION_BYTES // 4),
            )
        )
        self._locations: list[tuple[Segment | None, int]] = []
        tables, start_times, bytes_per_span = [], [], []
        self._sessions: defaultdict[str, array[int]] = defaultdict(lambda: array("Q"))
        last = (None, in_memory, segment_index.group_by_session(unsealed))
        for segment, row_groups, sessions in chain(indexes, [last]):
            for name, trace_ids in sessions.items():
                self._sessions[name].extend(map(hash_id, trace_ids))
            tables.append(tabulate_entries(row_groups, len(self._locations)))
            for number, group in enumerate(row_groups):
                self._locations.append((segment, number))
                start_times.append(group.first_ns or 0)
                bytes_per_span.append(group.size // max(group.rows, 1))
        entries = np.concatenate(tables)
        tables.clear()  # before the next copy is made
        entries = entries[np.argsort(np.array(start_times)[entries["row_group"]], kind="stable")]

        self._run, self._row_group = entries["run"], entries["row_group"]
        self._spans, self._loose = entries["spans"], entries["loose"]
        self.entry_bytes = self._spans * np.array(bytes_per_span, np.float32)[self._row_group]
        self.trace_keys, traces = np.unique(entries["trace"], return_inverse=True)
        self._trace = traces.astype(np.int32)

    def link_by_run_id(self) -> Array:
        """Return the links between traces that have a run id in common, or that one names."""
        order = np.flatnonzero(self._run)
        order = order[np.argsort(self._run[order])]
        run, trace = self._run[order], self._trace[order]
        is_link = (run[1:] == run[:-1]) & (trace[1:] != trace[:-1])
        named = self.trace_keys.searchsorted(run) % len(self.trace_keys)
        is_named = (self.trace_keys[named] == run) & (named != trace)
        pairs = (trace[1:][is_link], trace[:-1][is_link]), (trace[is_named], named[is_named])
        return np.concatenate([np.stack(pair, axis=1) for pair in pairs]).astype(np.int32)

    def link_by_session(self) -> tuple[Array, set[str]]:
        """Return the links within each session, and the names of those that are too long."""
        pairs, too_long = array("Q"), set()
        for name, keys in self._sessions.items():
            if len(others := set(keys)) > session_grouping.MAX_SESSION_RUNS:
                too_long.add(name)
            else:
                pairs.extend(chain.from_iterable((keys[0], key) for key in others - {keys[0]}))
        self._sessions.clear()
        links = self.trace_keys.searchsorted(np.array(pairs, np.uint64).reshape(-1, 2))
        return links.astype(np.int32), too_long

    def link_by_calls(self) -> Iterator[Array]:
        """Yield the links between traces that have a call in common, for each window of time."""
        window: list[list[Span]] = []
        size = 0
        for trace in self._read_linkable_traces():
            window.append(trace)
            size += len(trace)
            if size >= MAX_LINKED_SPANS:
                yield self._link_window(window)
                del window[: len(window) * 3 // 4 + 1]  # the rest overlaps the next window
                size = sum(map(len, window))
        yield self._link_window(window)

    def cut(self, selected: Array = slice(None), trace_groups: Array = None) -> list[Partition]:
        """Return partitions of the selected entries.

        Traces that have the same number in `trace_groups` stay together.
        """
        trace, row_group = self._trace[selected], self._row_group[selected]
        if not len(trace):
            return []
        group = trace if trace_groups is None else trace_groups[trace]
        partition = self._assign_partitions(group, row_group, self.entry_bytes[selected])
        order = np.argsort(partition, kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(partition[order])) + 1)

        span_counts = self._spans[selected]
        sizes = [int(span_counts[entries].sum()) for entries in members]
        keys = [self.trace_keys[np.unique(trace[entries])] for entries in members]
        row_groups = [np.unique(row_group[entries]).tolist() for entries in members]
        if sum(map(len, row_groups)) > _MAX_READS_PER_ROW_GROUP * len(self._locations):
            return self._copy_to_files(keys, sizes)
        unsealed = self._distribute(self._unsealed, self._map_traces(keys))
        return [
            Partition(sizes[n], unsealed.get(n, []), keys[n], self._locate(row_groups[n]))
            for n in range(len(members))
        ]

    def _link_window(self, traces: list[list[Span]]) -> Array:
        links = link_traces(traces).items()
        keys = np.array([(hash_id(one), hash_id(other)) for one, other in links], np.uint64)
        return self.trace_keys.searchsorted(keys.reshape(-1, 2)).astype(np.int32)

    def _read_linkable_traces(self) -> Iterator[list[Span]]:
        """Yield the calls of each trace that has a loose end or could match one. Usually none."""
        # The index also shows a loose end where a trace is merely split between row groups.
        unrequested: set[str] = set()
        any_may_match = False
        for partition in self.cut(self._select_whole_traces(self._loose)):
            with_root_call, results = segment_index.find_loose_ends(
                partition.read_spans(LINK_COLUMNS)
            )
            unrequested.update(call_id for _, call_id in results)
            if with_root_call or len(unrequested) > MAX_LINKED_SPANS:
                any_may_match = True
                break
        if not (any_may_match or unrequested):
            return
        for partition in self.cut(self._select_whole_traces(self._run == 0)):
            spans = partition.read_spans(LINK_COLUMNS)
            for trace in group_by_trace(span for span in spans if span.kind in LINK_KINDS):
                call_ids = chain.from_iterable(map(iter_call_ids, trace))
                if any_may_match or not unrequested.isdisjoint(call_ids):
                    yield trace

    def _select_whole_traces(self, selected: Array) -> Array:
        """Widen a selection of entries to all the entries of their traces."""
        is_selected = np.zeros(len(self.trace_keys), bool)
        is_selected[self._trace[selected]] = True
        return is_selected[self._trace]

    def _assign_partitions(self, group: Array, row_group: Array, entry_bytes: Array) -> Array:
        """Return each entry's partition number. A group of traces goes where its last entry is.

        So no partition has runs that are newer than the next one's, however long a session lasts.
        """
        positions = np.arange(len(group), dtype=np.int32)
        last_of_group = np.zeros(len(self.trace_keys), np.int32)
        np.maximum.at(last_of_group, group, positions)
        last_entry = last_of_group[group]
        group_bytes = np.bincount(last_entry, entry_bytes, len(group))
        offset = group_bytes.cumsum() - group_bytes
        # Cut between row groups, so that each is read once, unless one overfills a partition.
        row_group_start = np.maximum.accumulate(positions * (np.diff(row_group, prepend=-1) != 0))
        start_offset = offset[row_group_start]
        np.copyto(offset, start_offset, where=offset - start_offset < PARTITION_BYTES)
        return (offset // PARTITION_BYTES).astype(np.int32)[last_entry]

    def _locate(self, row_groups: list[int]) -> dict[Segment, list[int]]:
        """Return these row groups' numbers within their segments."""
        numbers = defaultdict(list)
        for segment, number in (self._locations[position] for position in row_groups):
            if segment is not None:
                numbers[segment].append(number)
        return dict(numbers)

    def _copy_to_files(self, keys: list[Array], sizes: list[int]) -> list[Partition]:
        """Read each row group once, and append its spans to a journal for each partition."""
        folder, partition_by_trace = self._make_folder(), self._map_traces(keys)
        files = [folder / f"{number}{layout.JOURNAL_SUFFIX}" for number in range(len(keys))]
        for file in files:
            file.write_bytes(journal_format.HEADER)

        def append(spans: list[Span]) -> None:
            for number, own_spans in self._distribute(spans, partition_by_trace).items():
                with files[number].open("ab") as file:
                    file.write(journal_format.encode_spans(own_spans))

        append(self._unsealed)
        starts = np.flatnonzero(np.diff(self._row_group, prepend=-1))
        traces_by_row_group = np.split(self._trace, starts[1:])
        for row_group, traces in zip(self._row_group[starts], traces_by_row_group, strict=True):
            wanted = self.trace_keys[traces[partition_by_trace[traces] >= 0]]
            if len(wanted):
                append(Partition(0, [], wanted, self._locate([row_group])).read_spans())
        return [Partition(size, file=file) for size, file in zip(sizes, files, strict=True)]

    def _map_traces(self, keys: list[Array]) -> Array:
        """Return each trace's partition number, or -1, given the trace keys of each partition."""
        partition_by_trace = np.full(len(self.trace_keys), -1, np.int32)
        for number, own_keys in enumerate(keys):
            partition_by_trace[self.trace_keys.searchsorted(own_keys)] = number
        return partition_by_trace

    def _distribute(self, spans: list[Span], partition_by_trace: Array) -> dict[int, list[Span]]:
        """Return the spans by the number of their partition."""
        keys = np.array([hash_id(span.trace_id) for span in spans], np.uint64)
        numbers = partition_by_trace[self.trace_keys.searchsorted(keys)].tolist()
        by_partition = defaultdict(list)
        for span, number in zip(spans, numbers, strict=True):
            if number >= 0:
                by_partition[number].append(span)
        return by_partition
