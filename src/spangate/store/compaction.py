"""Replaces segments with new ones. New files appear before old ones go, so a kill loses nothing.

The caller must hold the folder's maintenance lock.
"""

from __future__ import annotations

import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Final

from spangate.store import layout
from spangate.store.cache_files import remove_outdated_cache
from spangate.store.duplicates import find_duplicates
from spangate.store.filesystem import Folder, LocalFolder
from spangate.store.parquet import writer
from spangate.store.segment import Segment, list_segments
from spangate.store.segment_index import SegmentIndex
from spangate.store.tiers import TieredSpan

# This file stays behind if a kill leaves old segments beside the one that replaces them.
_REPLACING_MARKER: Final = "replacing"
_MAX_SEGMENTS_PER_MERGE: Final = 5000
_MAX_CONVERSATION_SEGMENTS: Final = 32  # how far back a conversation's segments are looked for
_MIN_FREED_BYTES: Final = 16 * 1024
_MAX_QUICK_MERGE_BYTES: Final = 32 * 2**20  # what can be merged while a program exits


def plan_merges(indexes: Mapping[Segment, SegmentIndex]) -> Iterator[list[Segment]]:
    """Yield each large segment alone, and the small ones in batches that fill a segment."""
    batches: defaultdict[int | None, list[Segment]] = defaultdict(list)
    sizes: Counter[int | None] = Counter()
    for segment, index in indexes.items():
        if index.size >= writer.SEGMENT_BYTES // 2:
            yield [segment]
            continue
        # Spans without a time age with their segment, so it is merged only with those of its day.
        day = (
            layout.parse_time_ns(segment.name) // layout.DAY_NS if index.has_untimed_spans else None
        )
        batches[day].append(segment)
        sizes[day] += index.size
        if sizes[day] >= writer.SEGMENT_BYTES or len(batches[day]) >= _MAX_SEGMENTS_PER_MERGE:
            del sizes[day]
            yield batches.pop(day)
    yield from batches.values()


def read_rows(segment: Segment, keep_flags: Mapping[int, bytes]) -> Iterator[TieredSpan]:
    """Yield a segment's spans, without those that `find_duplicates` flagged."""
    with segment.open() as reader:
        for number in reader.row_groups:
            rows = reader.read_tiers(number)
            yield from compress(rows, keep_flags[number]) if number in keep_flags else rows


def replace_segments(
    old: Sequence[Segment],
    rows: Iterable[TieredSpan],
    summary_from_ns: int = 0,
    full_from_ns: int = 0,
) -> bool:
    """Replace segments with one that has these rows. Return False if there were none to write."""
    folder = old[0].folder
    # It takes the newest one's time, from which spans without a time of their own age.
    name = layout.make_name(max(layout.parse_time_ns(segment.name) for segment in old))
    index = SegmentIndex([], [segment.name for segment in old], summary_from_ns, full_from_ns)
    segment_writer = writer.SegmentWriter(Segment(folder, name), index)
    segment_writer.add(rows)
    marker = folder.work_dir / _REPLACING_MARKER
    marker.touch()
    if index.row_groups:
        segment_writer.publish()
    for segment in old:
        segment.delete()
    remove_outdated_cache(folder)
    marker.unlink()
    return bool(index.row_groups)


def merge_conversations(folder: Folder, *, only_if_quick: bool = False) -> None:
    """Merge the newest segments once they hold their conversations about three times over.

    A conversation that is sealed again and again, as when each turn is flushed, is whole in each
    of its segments. The work of merging them is in proportion to the bytes that it frees.
    """
    if (folder.work_dir / _REPLACING_MARKER).exists():
        remove_leftovers(folder)
    segments: list[Segment] = []
    size = resent = 0
    for segment in reversed(list_segments(folder)[-_MAX_CONVERSATION_SEGMENTS:]):
        index = segment.read_index()
        if not index.has_histories or index.has_untimed_spans:
            continue
        if index.replaces and index.size > max(writer.SEGMENT_BYTES, 2 * resent):
            break  # it is full, and mostly of conversations that have ended
        segments.insert(0, segment)
        size, resent = size + index.size, resent + index.resent_bytes
        if index.replaces:
            break
    is_worthwhile = len(segments) > 1 and resent >= max(_MIN_FREED_BYTES, 2 * (size - resent))
    if is_worthwhile and not (only_if_quick and size > _MAX_QUICK_MERGE_BYTES):
        keep_flags = find_duplicates(segments)
        rows = (row for each in segments for row in read_rows(each, keep_flags.get(each, {})))
        replace_segments(segments, writer.sort_by_conversation(rows))


def remove_leftovers(folder: Folder) -> None:
    """Delete the files that killed writers left, since they may hold text that is due to go."""
    segments = list_segments(folder)
    replaced = {name for segment in segments for name in segment.read_index().replaces}
    for segment in segments:
        if segment.name in replaced:
            segment.delete()
    remove_outdated_cache(folder)
    for staging in folder.work_dir.glob(f"*{layout.PARTIAL_SUFFIX}"):
        shutil.rmtree(staging)
    # Writers on other machines share no lock with us, so in a bucket a recent file may be in use.
    yesterday = layout.make_name(time.time_ns() - layout.DAY_NS)
    with folder.lock_sealing(shared=False):
        live = {segment.name for segment in list_segments(folder)}
        for subfolder in (layout.FULL_FOLDER, layout.INDEX_FOLDER):
            for name in folder.list_names(subfolder):
                may_be_in_use = not isinstance(folder, LocalFolder) and name >= yesterday
                if name.rpartition(".")[0] not in live and not may_be_in_use:
                    folder.delete(f"{subfolder}/{name}")
        for name in folder.list_names():
            if name.startswith("_") and name.endswith(layout.PARTIAL_SUFFIX):
                folder.delete(name)
    (folder.work_dir / _REPLACING_MARKER).unlink(missing_ok=True)
