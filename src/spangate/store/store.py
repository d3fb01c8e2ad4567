"""A store as its users see it. Opening one and journalling to it imports no pyarrow."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache
from itertools import chain
from pathlib import Path

from spangate.errors import InputError
from spangate.store import journal_format as records
from spangate.store import layout
from spangate.store.filesystem import LocalFolder, Location, display_name, is_remote, open_folder
from spangate.store.journal import SEAL_AT_BYTES, Journal
from spangate.store.sealing import seal_finished, upkeep_lock
from spangate.store.segment import Segment, list_segments, scan_segments
from spangate.trajectory import Span

_MAKE_ONE = "Check the path, or make one with: spangate import SRC --into STORE"


def is_store(location: Location) -> bool:
    return is_remote(location) or Path(location, layout.MARKER).expanduser().is_file()


class Store:
    """A folder or an `s3://` prefix of spans. Many processes may read and write it at once."""

    def __init__(self, location: Location, create: bool = False) -> None:
        self.location = os.fspath(location)
        self.folder = open_folder(location)
        # Creating asks no bucket, as tracing must start while S3 is down. A bucket therefore has
        # no marker, and its files' own versions are checked as they are read.
        if isinstance(self.folder, LocalFolder):
            self._open(self.folder, create)
        elif not (create or self.folder.names() or records.list_journals(self.folder.workspace)):
            raise InputError("no such store", file=str(self), remedy=_MAKE_ONE)

    def __str__(self) -> str:
        return display_name(self.location)

    def journal(self, *, seal_at_bytes: int = SEAL_AT_BYTES) -> Journal:
        return Journal(self.folder, seal_at_bytes)

    def add(self, spans: Iterable[Span]) -> int:
        """Store redacted spans, skipping those held already, and return how many were new.

        If `spans` raises, none is stored.
        """
        from spangate.store.ingest import add

        with self.upkeep():
            seal_finished(self.folder)
            return add(self.folder, spans, self.unsealed())

    def spans(self) -> Iterator[Span]:
        """Every span once, sealed or not, with the fullest payloads that are still kept."""
        seen = set()
        unsealed = self.unsealed()
        for spans in chain(
            scan_segments(self.folder, lambda segment: list(segment.spans())), [unsealed]
        ):
            for span in spans:
                if (identity := (span.trace_id, span.span_id)) not in seen:
                    seen.add(identity)
                    yield span

    def unsealed(self) -> list[Span]:
        """What the journals hold. Ask before reading segments: spans only move that way."""
        spans = []
        for journal in records.list_journals(self.folder.workspace):
            try:
                with suppress(FileNotFoundError):
                    spans += records.read_journal(journal)[0]
            except PermissionError:
                _warn_of_private_journals(str(self.folder))
        return spans

    def segments(self) -> list[Segment]:
        return list_segments(self.folder)

    def upkeep(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Return the lock of whoever imports, merges or prunes."""
        return upkeep_lock(self.folder, wait=wait)

    def _open(self, disk: LocalFolder, create: bool) -> None:
        marker = disk.root / layout.MARKER
        if disk.root.is_file():
            raise InputError("is a file, and a store is a folder", file=self.location)
        if create and not marker.exists():
            disk.root.mkdir(parents=True, exist_ok=True)
            disk.write(layout.MARKER, f"{layout.FORMAT}\n".encode())
        if marker.exists():
            layout.check_format(marker.read_text("utf-8-sig", "replace").strip(), marker)
        elif not self.segments():
            raise InputError(
                "is not a store" if disk.root.exists() else "no such store",
                file=self.location,
                remedy=_MAKE_ONE,
            )


@cache
def _warn_of_private_journals(store: str) -> None:
    logging.getLogger("spangate").warning(
        "%s: another user's newest spans are left out until they are sealed", store
    )


# MERGED Follow a store: which traces have gained spans since the last look?


class StoreTail:
    """A look reads only what is new, whoever wrote it, and never imports pyarrow."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._segments: set[str] = set()
        self._readers: dict[str, records.JournalReader] = {}

    def new_traces(self) -> set[str]:
        """All at first. None is ever missed; after a seal or a merge, one may come again."""
        traces: set[str] = set()
        for journal in records.list_journals(self._store.folder.workspace):
            name = journal.stem
            if name not in self._segments:
                with suppress(FileNotFoundError, PermissionError):
                    reader = self._readers.setdefault(name, records.JournalReader(journal))
                    traces.update(span.trace_id for span in reader.spans())
        known = frozenset(self._segments)
        for found in scan_segments(
            self._store.folder, lambda s: self._news(s, known), self._segments
        ):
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
