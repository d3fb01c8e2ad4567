"""Write spans as segments."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Final

import pyarrow as pa
import pyarrow.parquet as pq

from spangate.message_history import MessagePool
from spangate.store import checksums, index, layout, tiers
from spangate.store.filesystem import Folder
from spangate.store.parquet import full_tier
from spangate.store.parquet import tables as columns
from spangate.store.segment import Segment
from spangate.trajectory import Span

ROW_GROUP_BYTES: Final = 4 * 2**20  # a row group, in memory: the least that a reader must decode
SEGMENT_BYTES: Final = 64 * 2**20

_TIMES: Final = ("start_ns", "end_ns")
_MOSTLY_DISTINCT: Final = ("span_id", "input_json", "output_json", "input_digest", "output_digest")
_OPTIONS: Final = {
    "compression": "zstd",
    "use_dictionary": [n for n in columns.SCHEMA.names if n not in _TIMES + _MOSTLY_DISTINCT],
    "column_encoding": dict.fromkeys(_TIMES, "DELTA_BINARY_PACKED"),
    "write_statistics": list(_TIMES),  # those of other columns would copy text into the footer
    "write_page_checksum": True,
}


def blocks_of(rows: Iterable[tiers.Row]) -> Iterator[tuple[list[tiers.Row], int]]:
    """Row groups and their sizes. They end between two traces, where that comes soon.

    The histories in each share their messages with one another, and with no other row group.
    """
    block: list[tiers.Row] = []
    size, pool = 0, MessagePool()
    for row in rows:
        span, whole = row
        if size >= ROW_GROUP_BYTES:
            between_traces = span.trace_id != block[-1][0].trace_id
            if pool.fills(size, ROW_GROUP_BYTES if between_traces else 2 * ROW_GROUP_BYTES):
                yield block, size
                block, size = [], 0
                pool.empty()
        size += index.estimate_size(span)
        if whole is not tiers.NOTHING_CUT:
            size += sum(len(text) for text in whole if isinstance(text, str))
            if whole[-1] is not None:
                history = pool.share(whole[-1].messages())
                row, size = (span, (*whole[:-1], history)), size + history.added
        block.append(row)
    if block:
        yield block, size


def by_conversation(rows: Iterable[tiers.Row]) -> list[tiers.Row]:
    """Return the rows by trace, with traces side by side if their histories open alike."""
    traces: defaultdict[str, list[tiers.Row]] = defaultdict(list)
    openings: dict[str, tuple[str, ...]] = {}
    pool = MessagePool()  # so that a message from several files is held once
    for span, whole in rows:
        if whole[-1] is not None:
            messages = whole[-1].messages()
            openings.setdefault(span.trace_id, tuple(messages[:2]))
            whole = (*whole[:-1], pool.share(messages))
        traces[span.trace_id].append((span, whole))
    conversations: defaultdict[object, list[tiers.Row]] = defaultdict(list)
    for trace_id, members in traces.items():
        conversations[openings.get(trace_id, trace_id)] += members
    return list(chain.from_iterable(conversations.values()))


class _File:
    """A Parquet file in memory, with a row group for each table."""

    def __init__(self, schema: pa.Schema, options: Mapping[str, Any]) -> None:
        self._buffer = pa.BufferOutputStream()
        self._parquet = pq.ParquetWriter(self._buffer, schema, **options)
        self._row_groups = 0

    def add(self, table: pa.Table) -> None:
        self._parquet.write_table(table, row_group_size=table.num_rows)
        self._row_groups += 1

    def finish(self) -> memoryview:
        self._parquet.add_key_value_metadata(checksums.placeholder(self._row_groups))
        self._parquet.close()
        content = bytearray(self._buffer.getvalue())
        checksums.fill_in(content, self._parquet.writer.metadata)
        return memoryview(content)


class SegmentWriter:
    """Gathers row groups in memory. Nothing is visible before `publish`."""

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.index = index.SegmentIndex([])
        self._full: list[pa.Table] = []
        self._has_full = False
        self._summary = _File(columns.SCHEMA, _OPTIONS)

    @property
    def size(self) -> int:
        return self.index.size

    def add(self, rows: Iterable[tiers.Row]) -> None:
        for block in blocks_of(rows):
            self.add_block(*block)

    def add_block(self, rows: list[tiers.Row], size: int) -> None:
        summaries, wholes = zip(*rows, strict=True)
        self._summary.add(columns.to_table(summaries))
        # Row for row beside the summaries, so that a reader needs no join.
        if wholes.count(tiers.NOTHING_CUT) == len(wholes):
            self._full.append(full_tier.blank_table(len(rows)))
        else:
            self._full.append(full_tier.to_table(rows, sum(b.rows for b in self.index.blocks)))
            self._has_full = True
            self.index.histories |= any(whole[-1] for whole in wholes)
        self.index.blocks.append(index.describe(summaries, size))

    def publish(self) -> None:
        """The spans' file comes last: a segment exists from the moment that it does."""
        segment, folder = self.segment, self.segment.folder
        if self._has_full:
            full = _File(full_tier.SCHEMA, full_tier.OPTIONS)
            for table in self._full:
                full.add(table)
            folder.write(segment.full_file, full.finish(), private=True)
        folder.write(segment.index_file, index.encode(self.index))
        folder.write(segment.spans_file, self._summary.finish())


def write_segments(folder: Folder, spans: Iterable[Span]) -> list[Segment]:
    """Write as many segments as the spans need."""
    segments = []
    writer = None
    for block in blocks_of(map(tiers.split_tiers, spans)):
        writer = writer or SegmentWriter(Segment(folder, layout.new_name()))
        writer.add_block(*block)
        if writer.size >= SEGMENT_BYTES:
            writer.publish()
            segments.append(writer.segment)
            writer = None
    if writer:
        writer.publish()
        segments.append(writer.segment)
    return segments
