"""Scans a row group's text for a pattern, in Arrow's buffers, without making a span of any row."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

import pyarrow as pa

from spangate.store.parquet.reader import SegmentReader

# Searches bytes from an offset, and returns where a match starts, or else -1.
ByteSearch = Callable[[memoryview, int], int]

ID_COLUMNS: Final = (
    "trace_id",
    "span_id",
    "run_id",
    "case_id",
    "session",
    "call_id",
    "response_id",
)
TEXT_COLUMNS: Final = ("name", "input_json", "output_json", "error_message", "attributes_json")
_PAYLOADS: Final = ("input", "output")


class RowGroupScan(NamedTuple):
    """What a row group holds."""

    trace_ids: list[str]  # of the rows that may match, the last first
    lost_payloads: int  # that are pruned or cut, and so could not be searched whole
    key_ids: set[str]  # of the keys behind its pseudonyms


def scan_row_group(reader: SegmentReader, row_group: int, search: ByteSearch) -> RowGroupScan:
    """Search the ids and the texts of both tiers."""
    facts = [f"{payload}_{fact}" for payload in _PAYLOADS for fact in ("cut", "digest")]
    summary, full = reader.read_tables(row_group, [*ID_COLUMNS, *TEXT_COLUMNS, *facts, "key_id"])
    rows: set[int] = set()
    for table in filter(None, (summary, full)):
        for name in {*ID_COLUMNS, *TEXT_COLUMNS}.intersection(table.column_names):
            rows.update(_find_rows(table[name].combine_chunks(), search))
    if full and "messages" in full.column_names:
        rows.update(_find_message_rows(full, reader.count_rows_before(row_group), search))
    trace_ids, keys = summary["trace_id"], summary["key_id"]
    # One key nearly always serves a whole file, so its two ends tell enough.
    key_ids = {keys[0].as_py(), keys[-1].as_py()} - {None}
    found = dict.fromkeys(trace_ids[row].as_py() for row in sorted(rows, reverse=True))
    return RowGroupScan(list(found), _count_lost(summary, full), key_ids)


def _find_rows(texts: pa.Array, search: ByteSearch) -> Iterator[int]:
    """The texts lie end to end, so a match across two can name a row that has none."""
    if texts.null_count == len(texts):
        return
    _, offsets_buffer, data_buffer = texts.buffers()
    offsets = memoryview(offsets_buffer).cast("i")[texts.offset : texts.offset + len(texts) + 1]
    data, start = memoryview(data_buffer).cast("B")[: offsets[-1]], offsets[0]
    while start < len(data) and (found := search(data, start)) >= 0:
        row = bisect_right(offsets, found) - 1
        yield row
        start = offsets[row + 1]


def _find_message_rows(full: pa.Table, first_row: int, search: ByteSearch) -> Iterator[int]:
    """Yield the rows whose history has a matching message. Those of many rows are stored once."""
    if full["messages"].null_count == full.num_rows:
        return
    threads = full["messages"].combine_chunks()
    if not (matching := set(_find_rows(threads.values.dictionary, search))):
        return
    places = {
        row: [at for at, number in enumerate(each.values.indices.to_pylist()) if number in matching]
        for row, each in enumerate(threads, first_row)
        if each.is_valid
    }
    for row, slices in enumerate(full["history"].to_pylist()):
        for thread_row, start, stop in slices or ():
            own = places[thread_row]
            if bisect_right(own, stop - 1) > bisect_right(own, start - 1):
                yield row


def _count_lost(summary: pa.Table, full: pa.Table | None) -> int:
    lost = 0
    for payload in _PAYLOADS:
        text, digest = summary[f"{payload}_json"], summary[f"{payload}_digest"]
        lost += max(text.null_count - digest.null_count, 0)
        lost += sum(chunk.true_count for chunk in summary[f"{payload}_cut"].chunks)
        if full:  # it has the original flag of each payload that the summary cuts
            lost -= sum(chunk.false_count for chunk in full[f"{payload}_cut"].chunks)
    return lost
