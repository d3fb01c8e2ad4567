"""Writes new spans into segments, each span once: those of an import, or of a finished journal."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from spangate.errors import InputError
from spangate.redaction import Redactor, get_default_redactor
from spangate.store import layout
from spangate.store.compaction import read_rows, replace_segments
from spangate.store.duplicates import read_span_ids
from spangate.store.filesystem import Folder, LocalFolder
from spangate.store.parquet import writer
from spangate.store.segment import Segment, list_segments, write_segments
from spangate.store.segment_index import SegmentIndex, batch_by_size
from spangate.store.tiers import split_tiers
from spangate.stored_names import REVISION
from spangate.trajectory import Span, find_outdated_spans

# For an import of fewer row groups, only the stored ids of its own traces are read.
_MIN_ROW_GROUPS_FOR_ALL_IDS: Final = 8
_MAX_SEGMENTS_CHECKED_FOR_RESENDS: Final = 16
_REVISION_COLUMNS: Final = ("trace_id", "span_id", "kind", "attributes_json")

_get_ids: Final = attrgetter("trace_id", "span_id")


def import_spans(folder: Folder, spans: Iterable[Span], unsealed: list[Span]) -> int:
    """Store the spans that are neither in a segment nor in `unsealed`, and return their number.

    They are staged first, so nothing is stored if `spans` raises. Of a log that has grown since it
    was imported, only the latest revision is kept.
    """
    count = 0
    revised: Counter[str] = Counter()  # the new revisions of each trace
    earlier = list_segments(folder)

    def select_new() -> Iterator[Span]:
        nonlocal count
        batches = batch_by_size(spans, writer.ROW_GROUP_BYTES)
        first = list(islice(batches, _MIN_ROW_GROUPS_FOR_ALL_IDS))
        is_small = len(first) < _MIN_ROW_GROUPS_FOR_ALL_IDS
        stored = read_span_ids(earlier, list(chain(*first)) if is_small else None)
        stored.add_spans(unsealed)
        for batch in chain(first, batches):
            new = stored.add_spans(batch)
            count += len(new)
            revised.update(
                s.trace_id for s in new if s.kind == "run" and REVISION in (s.attributes_json or "")
            )
            yield from new

    with TemporaryDirectory(layout.PARTIAL_SUFFIX, dir=folder.work_dir) as staging:
        for segment in write_segments(LocalFolder(Path(staging)), select_new()):
            for name in (segment.full_file, segment.index_file, segment.spans_file):
                if (file := Path(staging, name)).exists():
                    folder.move_in(name, file)
    return count - _remove_outdated(folder, earlier, revised) if revised else count


def write_journal_segment(
    segment: Segment, journal: Path, spans: list[Span], length: int, *, expect_resends: bool
) -> bool:
    """Write the spans that were read from a journal's first `length` bytes as this segment.

    Return whether it repeats messages of a conversation that began in an earlier segment.
    """
    earlier = list_segments(segment.folder) if expect_resends else []
    spans = read_span_ids(earlier[-_MAX_SEGMENTS_CHECKED_FOR_RESENDS:], spans).add_spans(spans)
    if not spans:
        return False
    # Each span was redacted knowing only the secrets that its run had shown until then.
    if b"<secret:" in journal.read_bytes():
        _get_redactor().redact_repeats(spans)
    histories = [span.history for span in spans if span.history is not None]
    resent_bytes = sum(history.resent() for history in histories)
    index = SegmentIndex([], journal_bytes=length, resent_bytes=resent_bytes)
    rows = map(split_tiers, spans)
    segment_writer = writer.SegmentWriter(segment, index)
    segment_writer.add(writer.sort_by_conversation(rows) if histories else rows)
    segment_writer.publish()
    return resent_bytes > 0


def _remove_outdated(folder: Folder, earlier: list[Segment], revised: Counter[str]) -> int:
    """Remove these traces' outdated spans, and return how many were not in `earlier` segments."""
    stored = (e.trace_id for s in earlier for g in s.read_index().row_groups for e in g.entries)
    repeated = set(filter(revised.__contains__, stored))
    repeated.update(trace_id for trace_id, count in revised.items() if count > 1)
    traces, ids_by_segment = defaultdict(list), defaultdict(set)
    for segment in list_segments(folder) if repeated else ():
        if numbers := segment.read_index().find_row_groups(repeated.__contains__):
            for span in segment.read_row_groups(numbers, repeated.__contains__, _REVISION_COLUMNS):
                traces[span.trace_id].append(span)
                ids_by_segment[segment].add(_get_ids(span))
    outdated = {_get_ids(span) for trace in traces.values() for span in find_outdated_spans(trace)}
    count = 0
    for segment, ids in ids_by_segment.items():
        if removed := len(ids & outdated):
            index = segment.read_index()
            rows = (row for row in read_rows(segment, {}) if _get_ids(row[0]) not in outdated)
            replace_segments([segment], rows, index.summary_from_ns, index.full_from_ns)
            count += 0 if segment in earlier else removed
    return count


def _get_redactor() -> Redactor:
    try:
        return get_default_redactor()
    except InputError:
        # The settings in the sealer's working folder are invalid. Finding a secret by its
        # pseudonym needs only the key, so that is no reason to store the secret.
        return Redactor()
