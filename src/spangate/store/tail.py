"""Follow a store: which traces have gained spans since the last look?"""

from __future__ import annotations

from contextlib import suppress

from spangate.store import records
from spangate.store.segment import Segment, scan
from spangate.store.store import Store


class Tail:
    """A look reads only what is new, whoever wrote it, and never imports pyarrow."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._segments: set[str] = set()
        self._readers: dict[str, records.Reader] = {}

    def new_traces(self) -> set[str]:
        """All at first. None is ever missed; after a seal or a merge, one may come again."""
        traces: set[str] = set()
        for journal in records.journals_in(self._store.folder.workspace):
            name = journal.stem
            if name not in self._segments:
                with suppress(FileNotFoundError, PermissionError):
                    reader = self._readers.setdefault(name, records.Reader(journal))
                    traces.update(span.trace_id for span in reader.spans())
        known = frozenset(self._segments)
        for found in scan(self._store.folder, lambda s: self._news(s, known), self._segments):
            traces.update(found)
        return traces

    def _news(self, segment: Segment, known: frozenset[str]) -> list[str]:
        index = segment.read_index()
        reader = self._readers.pop(segment.name, None)
        offset = reader and reader.offset
        for name in index.replaces:
            self._readers.pop(name, None)
        if index.journal_bytes == offset or (index.replaces and known.issuperset(index.replaces)):
            return []
        return [entry.trace_id for block in index.blocks for entry in block.entries]
