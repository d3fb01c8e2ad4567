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
from spangate.store import layout, records
from spangate.store.folders import Disk, Location, folder_at, is_remote, name_of
from spangate.store.journal import SEAL_AT_BYTES, Journal
from spangate.store.sealing import seal_finished, upkeep_lock
from spangate.store.segment import Segment, scan, segments_in
from spangate.trajectory import Span

_MAKE_ONE = "Check the path, or make one with: spangate import SRC --into STORE"


def is_store(location: Location) -> bool:
    return is_remote(location) or Path(location, layout.MARKER).expanduser().is_file()


class Store:
    """A folder or an `s3://` prefix of spans. Many processes may read and write it at once."""

    def __init__(self, location: Location, create: bool = False) -> None:
        self.location = os.fspath(location)
        self.folder = folder_at(location)
        # Creating asks no bucket, as tracing must start while S3 is down. A bucket therefore has
        # no marker, and its files' own versions are checked as they are read.
        if isinstance(self.folder, Disk):
            self._open(self.folder, create)
        elif not (create or self.folder.names() or records.journals_in(self.folder.workspace)):
            raise InputError("no such store", file=str(self), remedy=_MAKE_ONE)

    def __str__(self) -> str:
        return name_of(self.location)

    def journal(self, *, seal_at_bytes: int = SEAL_AT_BYTES) -> Journal:
        return Journal(self.folder, seal_at_bytes)

    def add(self, spans: Iterable[Span]) -> int:
        """Store redacted spans, skipping those held already, and return how many were new.

        If `spans` raises, none is stored.
        """
        from spangate.store.adding import add

        with self.upkeep():
            seal_finished(self.folder)
            return add(self.folder, spans, self.unsealed())

    def spans(self) -> Iterator[Span]:
        """Every span once, sealed or not, with the fullest payloads that are still kept."""
        seen = set()
        unsealed = self.unsealed()
        for spans in chain(scan(self.folder, lambda segment: list(segment.spans())), [unsealed]):
            for span in spans:
                if (identity := (span.trace_id, span.span_id)) not in seen:
                    seen.add(identity)
                    yield span

    def unsealed(self) -> list[Span]:
        """What the journals hold. Ask before reading segments: spans only move that way."""
        spans = []
        for journal in records.journals_in(self.folder.workspace):
            try:
                with suppress(FileNotFoundError):
                    spans += records.read(journal)[0]
            except PermissionError:
                _warn_of_private_journals(str(self.folder))
        return spans

    def segments(self) -> list[Segment]:
        return segments_in(self.folder)

    def upkeep(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Return the lock of whoever imports, merges or prunes."""
        return upkeep_lock(self.folder, wait=wait)

    def _open(self, disk: Disk, create: bool) -> None:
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
