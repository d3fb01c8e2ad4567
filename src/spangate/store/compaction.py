"""Replace segments by new ones. New files appear before old ones go, so a kill loses nothing.

The caller holds the store's upkeep lock.
"""

from __future__ import annotations

import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Final

from spangate.store import index, layout, tiers
from spangate.store.duplicates import repeats_in
from spangate.store.filesystem import Folder, LocalFolder
from spangate.store.parquet import writer as writing
from spangate.store.parquet.reader import SegmentReader
from spangate.store.sealing import sealing_lock
from spangate.store.segment import Segment, list_segments

_UNDER_WAY: Final = "replacing"  # stays behind if a kill leaves old files beside their successor
_MOST_FILES_MERGED: Final = 5000
_MAX_RECENT: Final = 32  # segments among which a conversation's are looked for
_MIN_FREED_BYTES: Final = 16 * 1024
_MAX_QUICK_BYTES: Final = 32 * 2**20  # what can be merged while a program exits


def outlines_of(segments: Iterable[Segment]) -> dict[Segment, index.SegmentIndex]:
    """Their indexes without the bulky parts."""
    outlines = {}
    for segment in segments:
        outlines[segment] = segment.read_index()
        for block in outlines[segment].blocks:
            block.answers, block.listing = "", index.NO_ENTRIES
    return outlines


def batches(outlines: Mapping[Segment, index.SegmentIndex]) -> Iterator[list[Segment]]:
    """Each large segment alone, and the small ones in batches that fill a segment."""
    waiting: defaultdict[int | None, list[Segment]] = defaultdict(list)
    sizes: Counter[int | None] = Counter()
    for segment, outline in outlines.items():
        size = outline.size
        if size >= writing.SEGMENT_BYTES // 2:
            yield [segment]
            continue
        # Spans with no time age with their file, which therefore joins only those of its day.
        timeless = any(block.timeless for block in outline.blocks)
        day = layout.written_ns(segment.name) // layout.DAY_NS if timeless else None
        waiting[day].append(segment)
        sizes[day] += size
        if sizes[day] >= writing.SEGMENT_BYTES or len(waiting[day]) >= _MOST_FILES_MERGED:
            del sizes[day]
            yield waiting.pop(day)
    yield from waiting.values()


def rows_of(segment: Segment, repeats: Mapping[int, bytes]) -> Iterator[tiers.Row]:
    with SegmentReader(segment) as reader:
        for block in range(reader.blocks):
            rows = reader.rows(block)
            yield from compress(rows, repeats[block]) if block in repeats else rows


def replace(
    sources: Sequence[Segment], rows: Iterable[tiers.Row], summary_from_ns: int, full_from_ns: int
) -> bool:
    """Put one segment of these rows in the sources' place, or none if there are no rows."""
    folder = sources[0].folder
    # The newest source's time, which stands in for the time of spans that have none.
    name = layout.new_name(max(layout.written_ns(source.name) for source in sources))
    writer = writing.SegmentWriter(Segment(folder, name))
    writer.index = index.SegmentIndex([], [s.name for s in sources], summary_from_ns, full_from_ns)
    writer.add(rows)
    (folder.workspace / _UNDER_WAY).touch()
    if writer.size:
        writer.publish()
    for source in sources:
        source.delete()
    (folder.workspace / _UNDER_WAY).unlink()
    return writer.size > 0


def merge_conversations(folder: Folder, *, quickly: bool = False) -> None:
    """Merge the newest segments once they hold their conversations about three times over.

    A conversation that is sealed again and again, as when each turn is flushed, is whole in each
    of its segments. The work of merging them is in proportion to the bytes that it frees.
    """
    if (folder.workspace / _UNDER_WAY).exists():
        sweep(folder)
    group: list[Segment] = []
    size = resent = 0
    for segment in reversed(list_segments(folder)[-_MAX_RECENT:]):
        outline = segment.read_index()
        if not outline.histories or any(block.timeless for block in outline.blocks):
            continue
        if outline.replaces and outline.size > max(writing.SEGMENT_BYTES, 2 * resent):
            break  # it is full, and mostly of conversations that have ended
        group.append(segment)
        size, resent = size + outline.size, resent + outline.resent_bytes
        if outline.replaces:
            break
    worthwhile = len(group) > 1 and resent >= max(_MIN_FREED_BYTES, 2 * (size - resent))
    if worthwhile and not (quickly and size > _MAX_QUICK_BYTES):
        group.reverse()
        repeats = repeats_in(group)
        rows = (row for segment in group for row in rows_of(segment, repeats.get(segment, {})))
        replace(group, writing.by_conversation(rows), 0, 0)


def sweep(folder: Folder) -> None:
    """Delete what killed writers left, since it may hold text that is due to go."""
    segments = list_segments(folder)
    replaced = {name for segment in segments for name in segment.read_index().replaces}
    for segment in segments:
        if segment.name in replaced:
            segment.delete()
    for staging in folder.workspace.glob(f"*{layout.PARTIAL_SUFFIX}"):
        shutil.rmtree(staging)
    # Writers on other machines share no lock with us, so in a bucket only old files are strays.
    young = (
        "~" if isinstance(folder, LocalFolder) else layout.new_name(time.time_ns() - layout.DAY_NS)
    )
    with sealing_lock(folder, shared=False):
        living = {segment.name for segment in list_segments(folder)}
        for inside in (layout.FULL_FOLDER, layout.INDEX_FOLDER):
            for name in folder.names(inside):
                if name.rpartition(".")[0] not in living and name < young:
                    folder.delete(f"{inside}/{name}")
        for name in folder.names():
            if name.startswith("_") and name.endswith(layout.PARTIAL_SUFFIX):
                folder.delete(name)
    (folder.workspace / _UNDER_WAY).unlink(missing_ok=True)
