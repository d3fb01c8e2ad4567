"""A partition: a part of the input that holds whole sessions, and that any process can read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from spangate.assembly.session_grouping import BY_SESSION, SessionGrouping
from spangate.errors import InputError
from spangate.sources.compact_index import hash_id
from spangate.store.filesystem import S3Folder
from spangate.store.journal_format import read_journal
from spangate.store.segment import Segment, scan_segments
from spangate.trajectory import Run, Span


@dataclass(frozen=True)
class Partition:
    """Some whole traces. Their spans are in memory, in row groups, or in a file of their own."""

    size: int  # the number of spans, duplicates included
    spans_in_memory: list[Span] = field(default_factory=list)
    trace_keys: Iterable[int] = ()  # the `hash_id` of each trace
    row_groups: Mapping[Segment, Sequence[int]] = field(default_factory=dict)  # with those traces
    file: Path | None = None  # a journal, if the traces were so scattered that they were copied
    split_sessions: Collection[str] = ()  # those that were too long to keep in one partition
    grouping: SessionGrouping = BY_SESSION

    def read_runs(self) -> Iterator[Run]:
        """Read the spans and yield their runs, the earliest first."""
        return self.grouping.assemble(self.read_spans(), self.split_sessions)

    def read_spans(self, columns: Sequence[str] | None = None) -> list[Span]:
        """Return the spans. With `columns`, other fields may be left at their defaults."""
        keys = set(map(int, self.trace_keys))

        def is_wanted(trace_id: str) -> bool:
            return hash_id(trace_id) in keys

        def search(segment: Segment) -> list[Span]:
            numbers = segment.read_index().find_row_groups(is_wanted)
            return segment.read_row_groups(numbers, is_wanted, columns)

        spans = read_journal(self.file)[0] if self.file else []
        changed_folders = set()
        for segment, numbers in self.row_groups.items():
            try:
                spans += segment.read_row_groups(numbers, is_wanted, columns)
            except FileNotFoundError:
                if segment.is_temporary:
                    problem = "a temporary file has been removed"
                    raise InputError(problem, file=str(segment.folder)) from None
                changed_folders.add(segment.folder)
        for folder in changed_folders:  # a merge or a prune has moved spans since the planning
            for found in scan_segments(folder, search):
                spans += found
        return spans + self.spans_in_memory

    def make_portable(self) -> Partition:
        """Return this partition for another machine, which reaches S3 but none of our disks."""
        if self.file is None and all(isinstance(s.folder, S3Folder) for s in self.row_groups):
            return self
        return replace(
            self, spans_in_memory=self.read_spans(), trace_keys=(), row_groups={}, file=None
        )
