"""A segment is one Parquet file of spans, with its full tier and its index. It never changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from spangate.store import index, layout
from spangate.store.filesystem import Folder
from spangate.trajectory import Span

T = TypeVar("T")


@dataclass(frozen=True)
class Segment:
    """Whatever reads one raises FileNotFoundError once a merge or a prune has replaced it."""

    folder: Folder
    name: str
    is_temporary: bool = False

    def __str__(self) -> str:
        return f"{self.folder}/{self.spans_file}"

    @property
    def spans_file(self) -> str:
        return self.name + layout.SPANS_SUFFIX

    @property
    def full_file(self) -> str:
        return f"{layout.FULL_FOLDER}/{self.name}{layout.FULL_SUFFIX}"

    @property
    def index_file(self) -> str:
        return f"{layout.INDEX_FOLDER}/{self.name}{layout.INDEX_SUFFIX}"

    def spans(self) -> Iterator[Span]:
        from spangate.store.parquet.reader import SegmentReader

        with SegmentReader(self) as reader:
            for block in range(reader.blocks):
                yield from reader.spans(block)

    def read_row_groups(
        self,
        numbers: Sequence[int],
        is_wanted: Callable[[str], bool] | None = None,
        columns: Sequence[str] | None = None,
    ) -> list[Span]:
        if not numbers:
            return []
        from spangate.store.parquet.reader import SegmentReader

        with SegmentReader(self) as reader:
            return [span for n in numbers for span in reader.spans(n, is_wanted, columns)]

    def read_index(self) -> index.SegmentIndex:
        try:
            content = self.folder.read(self.index_file)
        except FileNotFoundError:
            from spangate.store.parquet.reader import SegmentReader

            # The index only saves time: a Parquet file that was copied alone works too.
            with SegmentReader(self) as reader:
                blocks = map(reader.spans, range(reader.blocks))
                return index.SegmentIndex(
                    [index.describe(b, sum(map(index.estimate_size, b))) for b in blocks]
                )
        return index.decode(content, f"{self.folder}/{self.index_file}")

    def exists(self) -> bool:
        try:
            self.folder.size(self.spans_file)
        except FileNotFoundError:
            return False
        return True

    def delete(self) -> None:
        # Readers take a missing full tier as pruned only while the spans' file is still there.
        for name in (self.spans_file, self.full_file, self.index_file):
            self.folder.delete(name)


def list_segments(folder: Folder) -> list[Segment]:
    """The oldest first."""
    suffix = layout.SPANS_SUFFIX
    names = [name for name in folder.names() if name.endswith(suffix) and name[0] not in "._"]
    return [Segment(folder, name.removesuffix(suffix)) for name in sorted(names)]


def scan_segments(
    folder: Folder, read: Callable[[Segment], T], done: set[str] | None = None
) -> Iterator[T]:
    """Read each segment, and whichever replace those that vanish meanwhile.

    No span is missed; some may come twice. Segments named in `done` are skipped, and the names
    of those that were read are added to it.
    """
    done = set() if done is None else done
    listings = 2  # one that runs beside a merge can miss both the old file and the new
    while listings:
        listings -= 1
        for segment in list_segments(folder):
            if segment.name not in done:
                try:
                    yield read(segment)
                except FileNotFoundError:
                    listings = 2
                done.add(segment.name)
