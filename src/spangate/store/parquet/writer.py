"""Writes a segment's Parquet files and its index."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Final

import pyarrow as pa
import pyarrow.parquet as pq

from spangate.message_history import MessagePool
from spangate.store.checksums import fill_footer_checksums, make_footer_placeholder
from spangate.store.filesystem import SegmentFiles
from spangate.store.parquet.tables import FULL_SCHEMA, SCHEMA, to_full_table, to_table
from spangate.store.segment_index import (
    SegmentIndex,
    describe_row_group,
    encode_index,
    estimate_size,
)
from spangate.store.tiers import NOTHING_CUT, TieredSpan

# Both are sizes in memory. A row group is the least that a reader must decode.
ROW_GROUP_BYTES: Final = 4 * 2**20
SEGMENT_BYTES: Final = 64 * 2**20

_TIMES: Final = ("start_ns", "end_ns")
_MOSTLY_DISTINCT: Final = ("span_id", "input_json", "output_json", "input_digest", "output_digest")
_SUMMARY_OPTIONS: Final = {
    "compression": "zstd",
    "use_dictionary": [name for name in SCHEMA.names if name not in _TIMES + _MOSTLY_DISTINCT],
    "column_encoding": dict.fromkeys(_TIMES, "DELTA_BINARY_PACKED"),
    "write_statistics": list(_TIMES),  # those of other columns would copy text into the footer
    "write_page_checksum": True,
}
_FULL_OPTIONS: Final = {
    "compression": "zstd",
    "use_dictionary": ["messages.list.element"],  # so a message in two threads is stored once
    "dictionary_pagesize_limit": 2**30,
    "write_statistics": False,
    "write_page_checksum": True,
}


class SegmentWriter:
    """Builds one segment in memory. Nothing is visible before `publish`."""

    def __init__(self, segment: SegmentFiles, index: SegmentIndex | None = None) -> None:
        """`index` is an empty one that says where the segment comes from."""
        self.index = index or SegmentIndex([])
        self._segment = segment
        self._summary = _ParquetBuffer(SCHEMA, _SUMMARY_OPTIONS)
        self._full_tables: list[pa.Table] = []
        self._is_anything_cut = False

    @property
    def is_full(self) -> bool:
        """Return whether the segment has reached its usual size."""
        return self.index.size >= SEGMENT_BYTES

    def add(self, rows: Iterable[TieredSpan]) -> None:
        """Add all these spans, however large the segment gets."""
        for row_group, size in cut_row_groups(rows):
            self.add_row_group(row_group, size)

    def add_row_group(self, rows: list[TieredSpan], size: int) -> None:
        """Add one of the row groups that `cut_row_groups` yields."""
        summaries, full_tiers = zip(*rows, strict=True)
        self._summary.add(to_table(summaries))
        # The full tier has the same rows and row groups, so that a reader needs no join.
        if full_tiers.count(NOTHING_CUT) == len(rows):
            nulls = [pa.nulls(len(rows), arrow_type) for arrow_type in FULL_SCHEMA.types]
            self._full_tables.append(pa.Table.from_arrays(nulls, schema=FULL_SCHEMA))
        else:
            first_row = sum(group.rows for group in self.index.row_groups)
            self._full_tables.append(to_full_table(rows, first_row))
            self._is_anything_cut = True
            self.index.has_histories |= any(full.history for full in full_tiers)
        self.index.row_groups.append(describe_row_group(summaries, size))

    def publish(self) -> None:
        """Write the files. The spans' file comes last, as the segment exists once that does."""
        segment, folder = self._segment, self._segment.folder
        if self._is_anything_cut:
            full = _ParquetBuffer(FULL_SCHEMA, _FULL_OPTIONS)
            for table in self._full_tables:
                full.add(table)
            folder.write(segment.full_file, full.finish(), private=True)
        folder.write(segment.index_file, encode_index(self.index))
        folder.write(segment.spans_file, self._summary.finish())


def cut_row_groups(rows: Iterable[TieredSpan]) -> Iterator[tuple[list[TieredSpan], int]]:
    """Yield row groups and their sizes. Each ends between two traces, if that comes soon.

    The histories in a row group share their messages with one another, and with no other's.
    """
    group: list[TieredSpan] = []
    size, pool = 0, MessagePool()
    for span, full in rows:
        if size >= ROW_GROUP_BYTES:
            is_new_trace = span.trace_id != group[-1][0].trace_id
            if pool.fills(size, ROW_GROUP_BYTES if is_new_trace else 2 * ROW_GROUP_BYTES):
                yield group, size
                group, size = [], 0
                pool.empty()
        size += estimate_size(span)
        if full is not NOTHING_CUT:
            size += sum(len(value) for value in full if isinstance(value, str))
            if full.history is not None:
                history = pool.share(full.history.messages())
                full, size = full._replace(history=history), size + history.added
        group.append((span, full))
    if group:
        yield group, size


def sort_by_conversation(rows: Iterable[TieredSpan]) -> list[TieredSpan]:
    """Return the rows by trace, with traces side by side if their histories start alike.

    They then share a row group, in which each of their messages is stored once.
    """
    traces: defaultdict[str, list[TieredSpan]] = defaultdict(list)
    openings: dict[str, tuple[str, ...]] = {}
    pool = MessagePool()  # so that a message from several files is in memory once
    for span, full in rows:
        if full.history is not None:
            messages = full.history.messages()
            openings.setdefault(span.trace_id, tuple(messages[:2]))
            full = full._replace(history=pool.share(messages))
        traces[span.trace_id].append((span, full))
    conversations: defaultdict[object, list[TieredSpan]] = defaultdict(list)
    for trace_id, trace in traces.items():
        conversations[openings.get(trace_id, trace_id)] += trace
    return list(chain.from_iterable(conversations.values()))


class _ParquetBuffer:
    """A Parquet file in memory, with a row group for each table."""

    def __init__(self, schema: pa.Schema, options: Mapping[str, Any]) -> None:
        self._buffer = pa.BufferOutputStream()
        self._parquet = pq.ParquetWriter(self._buffer, schema, **options)
        self._row_groups = 0

    def add(self, table: pa.Table) -> None:
        self._parquet.write_table(table, row_group_size=table.num_rows)
        self._row_groups += 1

    def finish(self) -> memoryview:
        self._parquet.add_key_value_metadata(make_footer_placeholder(self._row_groups))
        self._parquet.close()
        content = bytearray(self._buffer.getvalue())
        fill_footer_checksums(content, self._parquet.writer.metadata)
        return memoryview(content)
