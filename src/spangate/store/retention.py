"""Prunes a store: drops tiers that are past their retention, erases spans, merges small files."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Final

from msgspec import Struct

from spangate.store import compaction, layout
from spangate.store.duplicates import find_duplicates
from spangate.store.journal import seal_finished_journals
from spangate.store.journal_format import edit_journal, list_journals
from spangate.store.parquet import writer
from spangate.store.recording_files import prune_recording_files
from spangate.store.segment import Segment
from spangate.store.segment_index import SegmentIndex, get_span_time
from spangate.store.store import Store
from spangate.store.tiers import NOTHING_CUT, TieredSpan, keep_meta, split_tiers
from spangate.trajectory import Span

_MIN_SEGMENTS_PER_MERGE: Final = 8


@dataclass
class Erasure:
    """The spans to erase: for each trace id, some span ids, or None for all of them."""

    traces: dict[str, frozenset[str] | None] = field(default_factory=dict)

    def __contains__(self, span: Span) -> bool:
        span_ids = self.traces.get(span.trace_id, ())
        return span_ids is None or span.span_id in span_ids


class PruneResult(Struct):
    """What a prune did, or would do. The first four fields count spans."""

    full_dropped: int = 0
    summaries_dropped: int = 0
    erased: int = 0
    duplicates: int = 0
    files_before: int = 0
    files_after: int = 0
    recordings_dropped: int = 0


def prune(
    store: Store,
    *,
    summary_days: float | None = layout.SUMMARY_DAYS,
    full_days: float | None = layout.FULL_DAYS,
    erase: Erasure | None = None,
    dry_run: bool = False,
    advance: Callable[[int], None] = lambda spans: None,
) -> PruneResult:
    """Drop each tier after its number of days (None keeps it), erase, and merge small files.

    `advance` is called with the number of spans that have been dealt with since its last call.
    """
    now = time.time_ns()
    summary_from_ns, full_from_ns = (
        0 if days is None else int(max(now - days * layout.DAY_NS, 0))
        for days in (summary_days, full_days)
    )
    pruner = _Pruner(
        summary_from_ns, max(full_from_ns, summary_from_ns), erase or Erasure(), dry_run
    )
    with nullcontext() if dry_run else store.folder.lock_maintenance():
        if not dry_run:
            seal_finished_journals(store.folder)
            compaction.remove_leftovers(store.folder)
        # First, as an erasure that is cut short can be repeated only while the run is still there.
        pruner.result.recordings_dropped = prune_recording_files(
            store.folder, pruner.full_from_ns, pruner.erasure.traces, dry_run=dry_run
        )
        pruner.prune_journals(store)
        pruner.prune_segments(store.segments(), advance)
    return pruner.result


def merge_small_segments(store: Store) -> int:
    """Merge segments of similar size once there are several. Return how many fewer there are.

    It is cheap enough to call after every seal, and does nothing during an import or a prune.
    """
    with store.folder.lock_maintenance(wait=False) as is_held:
        if not is_held:
            return 0
        compaction.merge_conversations(store.folder)  # which first cleans up after any kill
        # By size class, so that a span is rewritten a few times and not at every call.
        by_size_class = defaultdict(list)
        for segment in store.segments():
            size = store.folder.size(segment.spans_file)
            if size < writer.SEGMENT_BYTES // 32:
                by_size_class[size.bit_length() // 3].append(segment)
        pruner = _Pruner()
        for segments in by_size_class.values():
            if len(segments) >= _MIN_SEGMENTS_PER_MERGE:
                pruner.prune_segments(segments, lambda spans: None)
        return pruner.result.files_before - pruner.result.files_after


@dataclass
class _Pruner:
    """One prune. With its defaults, it only merges segments and drops duplicates."""

    summary_from_ns: int = 0  # spans before these times lose that tier
    full_from_ns: int = 0
    erasure: Erasure = field(default_factory=Erasure)
    dry_run: bool = False
    result: PruneResult = field(default_factory=PruneResult)

    def prune_journals(self, store: Store) -> None:
        """Edit the journals of writers that are still running."""
        now = time.time_ns()

        def change(span: Span) -> Span | None:
            if span not in self.erasure and (get_span_time(span) or now) >= self.full_from_ns:
                return span
            row = self._prune_row(split_tiers(span), now)
            return None if row is None else row[0]

        if self.dry_run:
            for span in store.unsealed():
                change(span)
            return
        with store.folder.lock_sealing(shared=False):  # so no journal is half-way into Parquet
            for journal in list_journals(store.folder.work_dir):
                edit_journal(journal, change)

    def prune_segments(self, segments: Sequence[Segment], advance: Callable[[int], None]) -> None:
        """Rewrite the segments that are small, have duplicates, or hold something that must go."""
        indexes = {}
        for segment in segments:
            indexes[segment] = segment.read_index()
            indexes[segment].drop_ids()
        keep_flags = find_duplicates(segments)
        for batch in compaction.plan_merges(indexes):
            first, has_spans_left = batch[0], True
            if len(batch) > 1 or first in keep_flags or self._must_change(first, indexes[first]):
                rows: Iterable[TieredSpan]
                rows = (row for s in batch for row in self._prune_rows(s, keep_flags.get(s, {})))
                if len(batch) > 1 and any(indexes[segment].has_histories for segment in batch):
                    rows = writer.sort_by_conversation(rows)
                has_spans_left = self._replace(batch, rows)
            self.result.files_before += len(batch)
            self.result.files_after += has_spans_left
            advance(sum(group.rows for segment in batch for group in indexes[segment].row_groups))

    def _replace(self, segments: list[Segment], rows: Iterable[TieredSpan]) -> bool:
        if self.dry_run:
            return sum(1 for _ in rows) > 0  # all of them, since pruning a row counts it
        return compaction.replace_segments(segments, rows, self.summary_from_ns, self.full_from_ns)

    def _prune_rows(
        self, segment: Segment, keep_flags: Mapping[int, bytes]
    ) -> Iterator[TieredSpan]:
        self.result.duplicates += sum(flags.count(False) for flags in keep_flags.values())
        stored_ns = layout.parse_time_ns(segment.name)
        for row in compaction.read_rows(segment, keep_flags):
            if pruned := self._prune_row(row, stored_ns):
                yield pruned

    def _prune_row(self, row: TieredSpan, stored_ns: int) -> TieredSpan | None:
        """Return what is left of a span, and count what it lost."""
        span, full = row
        if span in self.erasure:
            self.result.erased += 1
            return None
        time_ns = get_span_time(span) or stored_ns
        if time_ns >= self.full_from_ns:
            return row
        self.result.full_dropped += full != NOTHING_CUT
        if time_ns < self.summary_from_ns and (meta := keep_meta(span)) != span:
            self.result.summaries_dropped += 1
            span = meta
        return span, NOTHING_CUT

    def _must_change(self, segment: Segment, index: SegmentIndex) -> bool:
        """Return whether the index shows that a segment may hold something that is due to go."""
        times = [ns for g in index.row_groups for ns in (g.first_ns, g.last_ns) if ns is not None]
        if index.has_untimed_spans:
            times.append(layout.parse_time_ns(segment.name))

        def has_spans_between(start_ns: int, end_ns: int) -> bool:
            return bool(times) and max(min(times), start_ns) < min(max(times) + 1, end_ns)

        if has_spans_between(index.summary_from_ns, self.summary_from_ns):
            return True
        if has_spans_between(index.full_from_ns, self.full_from_ns):
            with suppress(FileNotFoundError):
                return segment.folder.size(segment.full_file) > 0
        traces = self.erasure.traces
        return bool(traces and segment.read_index().find_row_groups(traces.__contains__))
