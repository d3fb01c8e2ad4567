"""Upkeep: each tier's retention, erasure, and merging small files."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Final

from msgspec import Struct

from spangate.store import compaction as rewriting
from spangate.store import index, layout, tiers
from spangate.store import journal_format as records
from spangate.store.duplicates import repeats_in
from spangate.store.parquet import writer as writing
from spangate.store.sealing import seal_finished, sealing_lock
from spangate.store.segment import Segment
from spangate.store.store import Store
from spangate.trajectory import Span

_FAN_IN: Final = 8


@dataclass
class Erasure:
    """The spans to erase: for each trace, some span ids, or None for all of them."""

    traces: dict[str, frozenset[str] | None] = field(default_factory=dict)

    def __contains__(self, span: Span) -> bool:
        ids = self.traces.get(span.trace_id, ())
        return ids is None or span.span_id in ids


class PruneResult(Struct):
    """What a prune did, or would do. The first four count spans."""

    full_dropped: int = 0
    summaries_dropped: int = 0
    erased: int = 0
    duplicates: int = 0
    files_before: int = 0
    files_after: int = 0


def prune(
    store: Store,
    *,
    summary_days: float | None = layout.SUMMARY_DAYS,
    full_days: float | None = layout.FULL_DAYS,
    erase: Erasure | None = None,
    dry_run: bool = False,
    advance: Callable[[int], None] = lambda spans: None,
) -> PruneResult:
    """Drop tiers past their retention (None keeps one), erase, and merge small files."""
    now = time.time_ns()
    summary_from, full_from = (
        0 if days is None else int(max(now - days * layout.DAY_NS, 0))
        for days in (summary_days, full_days)
    )
    job = _Job(summary_from, max(full_from, summary_from), erase or Erasure(), dry_run)
    with nullcontext() if dry_run else store.upkeep():
        if not dry_run:
            seal_finished(store.folder)
            rewriting.sweep(store.folder)
        job.prune_journals(store)
        job.prune_segments(store.segments(), advance)
    return job.result


def merge_small(store: Store) -> int:
    """Merge files of like size once there are several, and return how many fewer there are.

    Cheap enough to call after every seal. Does nothing while someone else imports or prunes.
    """
    with store.upkeep(wait=False) as ours:
        if not ours:
            return 0
        rewriting.merge_conversations(store.folder)  # which first sweeps up after any kill
        # By size class, so that a span is rewritten a few times and not at every call.
        classes = defaultdict(list)
        for segment in store.segments():
            size = store.folder.size(segment.spans_file)
            if size < writing.SEGMENT_BYTES // 32:
                classes[size.bit_length() // 3].append(segment)
        job = _Job(0, 0, Erasure(), dry_run=False)
        for segments in classes.values():
            if len(segments) >= _FAN_IN:
                job.prune_segments(segments, lambda spans: None)
        return job.result.files_before - job.result.files_after


class _Job:
    def __init__(self, summary_from: int, full_from: int, erase: Erasure, dry_run: bool) -> None:
        self.result = PruneResult()
        self._summary_from = summary_from
        self._full_from = full_from
        self._erase = erase
        self._dry_run = dry_run

    def prune_segments(self, segments: Sequence[Segment], advance: Callable[[int], None]) -> None:
        outlines, repeats = rewriting.outlines_of(segments), repeats_in(segments)
        for batch in rewriting.batches(outlines):
            remains = True
            if len(batch) > 1 or batch[0] in repeats or self._is_due(batch[0], outlines[batch[0]]):
                rows: Iterable[tiers.Row]
                rows = (row for s in batch for row in self._rows(s, repeats.get(s, {})))
                if len(batch) > 1 and any(outlines[segment].histories for segment in batch):
                    rows = writing.by_conversation(rows)
                if self._dry_run:
                    remains = sum(1 for _ in rows) > 0
                else:
                    remains = rewriting.replace(batch, rows, self._summary_from, self._full_from)
            self.result.files_before += len(batch)
            self.result.files_after += remains
            advance(sum(block.rows for segment in batch for block in outlines[segment].blocks))

    def prune_journals(self, store: Store) -> None:
        """Those of living writers. Holding the lock, we know that none is half-way into Parquet."""
        now = time.time_ns()

        def change(span: Span) -> Span | None:
            if span not in self._erase and (index.time_of(span) or now) >= self._full_from:
                return span
            row = self._prune_row(tiers.split_tiers(span), now)
            return None if row is None else row[0]

        if self._dry_run:
            for span in store.unsealed():
                change(span)
            return
        with sealing_lock(store.folder, shared=False):
            for journal in records.list_journals(store.folder.workspace):
                records.edit_journal(journal, change)

    def _rows(self, segment: Segment, repeats: Mapping[int, bytes]) -> Iterator[tiers.Row]:
        self.result.duplicates += sum(flags.count(False) for flags in repeats.values())
        stored_ns = layout.written_ns(segment.name)
        for row in rewriting.rows_of(segment, repeats):
            if pruned := self._prune_row(row, stored_ns):
                yield pruned

    def _prune_row(self, row: tiers.Row, stored_ns: int) -> tiers.Row | None:
        span, whole = row
        if span in self._erase:
            self.result.erased += 1
            return None
        moment = index.time_of(span) or stored_ns
        if moment >= self._full_from:
            return row
        self.result.full_dropped += whole != tiers.NOTHING_CUT
        if moment < self._summary_from and (bare := tiers.keep_meta(span)) != span:
            self.result.summaries_dropped += 1
            span = bare
        return span, tiers.NOTHING_CUT

    def _is_due(self, segment: Segment, outline: index.SegmentIndex) -> bool:
        stored_ns = layout.written_ns(segment.name)
        times = [ns for b in outline.blocks for ns in (b.first_ns, b.last_ns) if ns is not None]
        times += [stored_ns for block in outline.blocks if block.timeless]

        def expires(done_until: int, due_until: int) -> bool:
            return bool(times) and max(min(times), done_until) < min(max(times) + 1, due_until)

        if expires(outline.summary_from_ns, self._summary_from):
            return True
        if expires(outline.full_from_ns, self._full_from):
            with suppress(FileNotFoundError):
                return segment.folder.size(segment.full_file) > 0
        traces = self._erase.traces
        return bool(traces) and any(
            entry.trace_id in traces
            for block in segment.read_index().blocks
            for entry in block.entries
        )
