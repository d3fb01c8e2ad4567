"""A share of the input that holds whole runs, and that any process can read for itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from zlib import adler32, crc32

from spangate.assembly.runs import assemble_runs
from spangate.sources.trace_files import Spill
from spangate.store import journal_format as records
from spangate.store.filesystem import S3Folder
from spangate.store.segment import Segment, scan_segments
from spangate.trajectory import Run, Span


def key_of(name: str) -> int:
    """A number for an id, the same in every process. Ids that collide only share a piece."""
    text = name.encode()
    return crc32(text) << 32 | adler32(text)


@dataclass(frozen=True)
class Partition:
    size: int  # how many spans, duplicates included
    held: list[Span] = field(default_factory=list)
    keys: Iterable[int] = ()  # of its traces
    blocks: Mapping[Segment, Sequence[int]] = field(default_factory=dict)  # where those lie
    file: Path | None = None  # in their place, if they lay scattered and were gathered here

    def runs(self) -> Iterator[Run]:
        return assemble_runs(self.spans())

    def portable(self) -> Partition:
        """One for another machine, which reaches a bucket but none of our disks."""
        if self.file is None and all(isinstance(each.folder, S3Folder) for each in self.blocks):
            return self
        return Partition(self.size, self.spans())

    def spans(self, columns: Sequence[str] | None = None) -> list[Span]:
        spans = records.read_journal(self.file)[0] if self.file else []
        keys = set(map(int, self.keys))

        def wanted(trace_id: str) -> bool:
            return key_of(trace_id) in keys

        def search(segment: Segment) -> list[Span]:
            blocks = enumerate(segment.read_index().blocks)
            numbers = [n for n, b in blocks if any(wanted(entry.trace_id) for entry in b.entries)]
            return read_blocks(segment, numbers, wanted, columns)

        changed = set()
        for segment, numbers in self.blocks.items():
            try:
                spans += read_blocks(segment, numbers, wanted, columns)
            except FileNotFoundError:
                changed.add(segment.folder)
        for folder in changed:  # a merge or a prune has moved them since the plan was made
            for found in scan_segments(folder, search):
                spans += found
        return spans + self.held


def read_blocks(
    segment: Segment,
    numbers: Sequence[int],
    wanted: Callable[[str], bool] | None = None,
    columns: Sequence[str] | None = None,
) -> list[Span]:
    if not numbers:
        return []
    if isinstance(segment, Spill):
        spans = [span for number in numbers for span in segment.block(number)]
        traces = set(filter(wanted, {span.trace_id for span in spans}))
        return [span for span in spans if span.trace_id in traces] if wanted else spans
    from spangate.store.parquet.reader import SegmentReader

    with SegmentReader(segment) as reader:
        return [span for number in numbers for span in reader.spans(number, wanted, columns)]


def by_trace(spans: Iterable[Span]) -> list[list[Span]]:
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    return list(traces.values())


def calls_of(span: Span) -> Iterator[str]:
    """The ids of the tool calls that a span asks for, answers or makes."""
    return filter(None, (*span.asked_ids, *span.answered_ids, span.call_id))
