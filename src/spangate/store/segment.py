"""A segment: one Parquet file of spans, with its full tier and its index. It never changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

from spangate.store import layout
from spangate.store.filesystem import Folder, SegmentFiles
from spangate.store.segment_index import (
    SESSION_COLUMNS,
    RowGroup,
    SegmentIndex,
    decode_index,
    describe_row_group,
    group_by_session,
)
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.store.parquet.reader import SegmentReader

T = TypeVar("T")


@dataclass(frozen=True)
class Segment(SegmentFiles):
    """Once a merge or a prune has replaced it, reading it raises FileNotFoundError."""

    is_temporary: bool = False  # it holds the spans of files, for one command

    def open(self) -> SegmentReader:
        """Return a reader, to use in a `with` block."""
        from spangate.store.parquet.reader import SegmentReader

        return SegmentReader(self)

    def spans(self) -> Iterator[Span]:
        """Yield all its spans."""
        with self.open() as reader:
            yield from chain.from_iterable(map(reader.read_spans, reader.row_groups))

    def read_row_groups(
        self,
        numbers: Sequence[int],
        is_wanted: Callable[[str], bool] | None = None,
        columns: Sequence[str] | None = None,
    ) -> list[Span]:
        """Return the spans in these row groups, as `SegmentReader.read_spans` selects them."""
        if not numbers:
            return []
        with self.open() as reader:
            return [span for n in numbers for span in reader.read_spans(n, is_wanted, columns)]

    def read_index(self) -> SegmentIndex:
        """Return its index. If that file is missing, it is worked out from the spans."""
        try:
            content = self.folder.read(self.index_file)
        except FileNotFoundError:
            with self.open() as reader:
                row_groups = map(reader.read_spans, reader.row_groups)
                return SegmentIndex(list(map(describe_row_group, row_groups)))
        return decode_index(content, f"{self.folder}/{self.index_file}")

    def read_sessions(self, row_groups: Sequence[RowGroup]) -> dict[str, list[str]]:
        """Return the ids of each session's traces, given the row groups of its index."""
        listed = [group.sessions for group in row_groups]
        if None in listed:
            with self.open() as reader:
                numbers = [n for n in reader.row_groups if reader.has_values(n, "session")]
            return group_by_session(self.read_row_groups(numbers, None, SESSION_COLUMNS))
        sessions: dict[str, list[str]] = {}
        for name, trace_ids in chain.from_iterable(each.items() for each in listed if each):
            sessions.setdefault(name, []).extend(trace_ids)
        return sessions

    def exists(self) -> bool:
        """Return whether it has been written, and not yet been replaced."""
        try:
            self.folder.size(self.spans_file)
        except FileNotFoundError:
            return False
        return True

    def delete(self) -> None:
        """Delete its files."""
        # The spans first: while they exist, readers take a missing full tier as pruned.
        for name in (self.spans_file, self.full_file, self.index_file):
            self.folder.delete(name)


def list_segments(folder: Folder) -> list[Segment]:
    """Return the segments in a folder, the oldest first."""
    suffix = layout.SPANS_SUFFIX
    names = [name for name in folder.list_names() if name.endswith(suffix) and name[0] not in "._"]
    return [Segment(folder, name.removesuffix(suffix)) for name in sorted(names)]


def scan_segments(
    folder: Folder, read: Callable[[Segment], T], done: set[str] | None = None
) -> Iterator[T]:
    """Yield `read(segment)` for each segment, and for those that replace any meanwhile.

    No span is missed, but some may come twice. Segments named in `done` are skipped, and the
    names of those that were read are added to it.
    """
    done = set() if done is None else done
    listings_left = 2  # one listing during a merge can miss both the old file and the new
    while listings_left:
        listings_left -= 1
        for segment in list_segments(folder):
            if segment.name not in done:
                try:
                    yield read(segment)
                except FileNotFoundError:
                    listings_left = 2
                done.add(segment.name)


def write_segments(
    folder: Folder, spans: Iterable[Span], *, is_temporary: bool = False
) -> list[Segment]:
    """Write the spans into as many new segments as they need, and return those."""
    from spangate.store.parquet.writer import SegmentWriter, cut_row_groups
    from spangate.store.tiers import split_tiers

    segments: list[Segment] = []
    writer = None
    for rows, size in cut_row_groups(map(split_tiers, spans)):
        if writer is None:
            segments.append(Segment(folder, layout.make_name(), is_temporary))
            writer = SegmentWriter(segments[-1])
        writer.add_row_group(rows, size)
        if writer.is_full:
            writer.publish()
            writer = None
    if writer:
        writer.publish()
    return segments
