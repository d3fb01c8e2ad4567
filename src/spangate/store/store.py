"""The `Store` that the rest of the code uses, and a way to follow one as it grows."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Final

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.store import layout
from spangate.store.filesystem import LocalFolder, display_name, is_remote, open_folder
from spangate.store.journal import SEAL_AT_BYTES, Journal, seal_finished_journals
from spangate.store.journal_format import JournalReader, list_journals, read_journal
from spangate.store.segment import Segment, list_segments, scan_segments
from spangate.trajectory import Span

_NO_STORE_REMEDY: Final = "Check the path, or make one with: spangate import SRC --into STORE"


def is_store(location: StrPath) -> bool:
    """Return whether a location is a folder with a store's marker, or any `s3://` URL."""
    return is_remote(location) or Path(location, layout.MARKER).expanduser().is_file()


class Store:
    """A folder or an `s3://` prefix of spans. Many processes may read and write it at once."""

    def __init__(self, location: StrPath, create: bool = False) -> None:
        self.location = os.fspath(location)
        self.folder = open_folder(location)
        if isinstance(self.folder, LocalFolder):
            self._open_local(self.folder, create)
        # Tracing must start while S3 is down, so creating a store does not contact the bucket.
        # It therefore has no marker, and each file's own version is checked when it is read.
        elif not (create or self.folder.list_names() or list_journals(self.folder.work_dir)):
            raise InputError("no such store", file=str(self), remedy=_NO_STORE_REMEDY)

    def __str__(self) -> str:
        return display_name(self.location)

    def journal(self, *, seal_at_bytes: int = SEAL_AT_BYTES) -> Journal:
        """Return a new journal, to which this process can append spans one by one."""
        return Journal(self.folder, seal_at_bytes)

    def add(self, spans: Iterable[Span]) -> int:
        """Store redacted spans, skipping those that are here already. Return how many were new.

        If `spans` raises, none is stored.
        """
        from spangate.store.ingest import import_spans

        with self.folder.lock_maintenance():
            seal_finished_journals(self.folder)
            return import_spans(self.folder, spans, self.unsealed())

    def append(self, spans: Sequence[Span]) -> None:
        """Store a few new, redacted spans, without waiting for an import or a prune."""
        with self.journal() as journal:
            journal.extend(spans)
            journal.sync()

    def spans(self) -> Iterator[Span]:
        """Yield every span once, sealed or not, with the fullest payloads that are still kept."""
        seen = set()
        unsealed = self.unsealed()
        sealed = scan_segments(self.folder, lambda segment: list(segment.spans()))
        for span in chain(chain.from_iterable(sealed), unsealed):
            if (identity := (span.trace_id, span.span_id)) not in seen:
                seen.add(identity)
                yield span

    def unsealed(self) -> list[Span]:
        """Return the spans in the journals.

        Call this before reading segments, or a journal that is sealed in between would be missed.
        """
        spans = []
        for journal in list_journals(self.folder.work_dir):
            try:
                with suppress(FileNotFoundError):
                    spans += read_journal(journal)[0]
            except PermissionError:
                _warn_of_private_journals(str(self.folder))
        return spans

    def segments(self) -> list[Segment]:
        """Return the segments, the oldest first."""
        return list_segments(self.folder)

    def _open_local(self, folder: LocalFolder, create: bool) -> None:
        marker = folder.root / layout.MARKER
        if folder.root.is_file():
            raise InputError("is a file, and a store is a folder", file=self.location)
        if create and not marker.exists():
            folder.root.mkdir(parents=True, exist_ok=True)
            folder.write(layout.MARKER, f"{layout.FORMAT}\n".encode())
        if marker.exists():
            layout.check_format(marker.read_text("utf-8-sig", "replace").strip(), marker)
        elif not self.segments():
            problem = "is not a store" if folder.root.exists() else "no such store"
            raise InputError(problem, file=self.location, remedy=_NO_STORE_REMEDY)


class StoreTail:
    """Follows a store like `tail -f`. It reads only what is new, and never imports pyarrow."""

    def __init__(self, store: Store) -> None:
        self._folder = store.folder
        self._seen_segments: set[str] = set()
        self._readers: dict[str, JournalReader] = {}  # by the journal's name

    def read_new_traces(self) -> set[str]:
        """Return the ids of the traces that gained spans since the last call; at first, all.

        None is ever missed, but after a seal or a merge one may be returned again.
        """
        trace_ids: set[str] = set()
        for journal in list_journals(self._folder.work_dir):
            if journal.stem not in self._seen_segments:
                with suppress(FileNotFoundError, PermissionError):
                    reader = self._readers.setdefault(journal.stem, JournalReader(journal))
                    trace_ids.update(span.trace_id for span in reader.read_spans())
        read = partial(self._read_new_segment, frozenset(self._seen_segments))
        return trace_ids.union(*scan_segments(self._folder, read, self._seen_segments))

    def _read_new_segment(self, seen_before: frozenset[str], segment: Segment) -> list[str]:
        """Return a segment's trace ids, unless it is made of files that were read to their end."""
        index = segment.read_index()
        reader = self._readers.pop(segment.name, None)
        for name in index.replaces:
            self._readers.pop(name, None)
        if reader and reader.offset == index.journal_bytes:
            return []
        if index.replaces and seen_before.issuperset(index.replaces):
            return []
        return [entry.trace_id for group in index.row_groups for entry in group.entries]


@cache
def _warn_of_private_journals(store: str) -> None:
    logging.getLogger("spangate").warning(
        "%s: another user's newest spans are left out until they are sealed", store
    )
