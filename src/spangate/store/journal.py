"""A write-ahead log for each process, in which a span survives a kill until it is sealed.

To seal a journal is to convert it into a segment. A writer locks its journal, so an unlocked one
is finished, or its writer has died, and any process may seal it.
"""

from __future__ import annotations

import errno
import logging
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from spangate.errors import InputError
from spangate.file_locks import create_locked_file, try_lock
from spangate.store import layout
from spangate.store.checksums import DamagedFileError
from spangate.store.filesystem import Folder, S3Folder, open_folder, sync_folder
from spangate.store.journal_format import HEADER, JournalEncoder, list_journals, read_journal
from spangate.store.segment import Segment
from spangate.trajectory import Span

SEAL_AT_BYTES: Final = 16 * 2**20
UPLOAD_AFTER_S: Final = 60.0  # until then, spans for S3 are only on this machine
CLOSE_WITHIN_S: Final = 1.2

# This file tells sealers to look for duplicates: a client that misses its reply sends again.
_RESENDS_MARKER: Final = "resends"
_STORE_VARIABLE: Final = "SPANGATE_SEAL"


class Journal:
    """Appends redacted spans, with their whole payloads. It is safe across threads and forks.

    A span survives the death of its process once `append` returns, and a power cut once `sync`
    does. A failed write raises OSError and stores none of its spans.
    """

    def __init__(self, folder: Folder, seal_at_bytes: int = SEAL_AT_BYTES) -> None:
        self._folder = folder
        self._seal_at_bytes = seal_at_bytes
        self._descriptor: int | None = None
        self._reset()
        _open_journals.add(self)

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def append(self, span: Span) -> None:
        """Write one span."""
        self.extend((span,))

    def extend(self, spans: Sequence[Span]) -> None:
        """Write all of these spans, or none. A full file is sealed in the background."""
        with self._lock:
            descriptor = self._open_file() if self._descriptor is None else self._descriptor
            self._write_spans(descriptor, spans)
            # A prune adds a line before it erases messages. Spans that may have relied on those
            # are written again, and a reader skips the copies that lack their messages.
            while self._encoder.pool.size and self._was_edited(descriptor):
                self._encoder.forget()
                self._write_spans(descriptor, [span for span in spans if span.history])
            limit = self._seal_at_bytes
            if self._size >= limit and self._encoder.pool.fills(self._size, limit):
                self._seal_in_background()

    def sync(self) -> None:
        """Wait until all that was appended is on the disk itself."""
        with self._lock:
            if self._descriptor is not None:
                os.fsync(self._descriptor)
            for journal in self._unsynced:
                (journal.parent / _RESENDS_MARKER).touch()
                with suppress(FileNotFoundError), journal.open("r+b") as file:
                    os.fsync(file.fileno())
                sync_folder(journal.parent)
            self._unsynced.clear()

    def seal(self) -> None:
        """Move all that was appended, and what dead writers left, into Parquet."""
        with self._lock:
            self._close_file()
        with _sealing_lock:
            seal_finished_journals(self._folder)

    def close(self) -> None:
        """Seal what a short wait allows, and leave the rest to a process that outlives this one."""
        deadline = time.monotonic() + CLOSE_WITHIN_S
        with self._lock:
            self._close_file()
        if isinstance(self._folder, S3Folder):
            self._upload(CLOSE_WITHIN_S)
        elif not self._seal_until(deadline):
            # After a moment, as our own sealing thread holds a journal until we have exited.
            _seal_in_subprocess(self._folder, delay_s=0.5, wait_s=0)

    def _reset(self) -> None:
        """Start with no file and no lock held: when new, and in the child after a fork."""
        if self._descriptor is not None:
            os.close(self._descriptor)  # the child's copy would keep the parent's file locked
        self._descriptor = None
        self._lock = threading.RLock()  # a signal handler may trace or flush too
        self._background_lock = threading.Lock()
        self._size = 0
        self._encoder = JournalEncoder()
        self._has_warned = False
        self._unsynced: list[Path] = []
        self._upload_timer: threading.Timer | None = None

    def _open_file(self) -> int:
        work_dir = self._folder.work_dir
        work_dir.mkdir(parents=True, exist_ok=True)
        path, descriptor = create_locked_file(
            lambda: work_dir / (layout.make_name() + layout.JOURNAL_SUFFIX)
        )
        self._descriptor, self._size = descriptor, 0
        try:
            self._write(descriptor, HEADER)
        except BaseException:
            self._close_file()  # no span may follow in a file without a header
            raise
        self._unsynced = [*filter(Path.exists, self._unsynced), path]
        if isinstance(self._folder, S3Folder):
            self._upload_timer = threading.Timer(UPLOAD_AFTER_S, self._seal_in_background)
            _start_daemon(self._upload_timer)
        return descriptor

    def _close_file(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
            self._encoder.forget()
        if self._upload_timer:
            self._upload_timer.cancel()

    def _write_spans(self, descriptor: int, spans: Sequence[Span]) -> None:
        try:
            self._write(descriptor, self._encoder.encode(spans))
        except BaseException:
            self._encoder.forget()
            raise

    def _write(self, descriptor: int, lines: bytes) -> None:
        """Write all of the lines, or take back the part that was written."""
        if (written := os.write(descriptor, lines)) < len(lines):
            os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._folder))
        self._size += written

    def _was_edited(self, descriptor: int) -> bool:
        """Return whether someone else has appended to the file since the last check."""
        expected, self._size = self._size, os.lseek(descriptor, 0, os.SEEK_CUR)
        return self._size != expected

    def _seal_in_background(self) -> None:
        def seal() -> None:
            with self._background_lock:
                if isinstance(self._folder, S3Folder):
                    self._upload(wait_s=None)
                else:
                    self._seal_until(math.inf)

        with self._lock:
            self._close_file()
        _start_daemon(threading.Thread(target=seal, name="spangate-seal"))

    def _upload(self, wait_s: float | None) -> None:
        # In the traced program, the S3 client would not survive a fork, would be shut down
        # before the last spans at exit, and would hold up that exit whenever S3 is slow.
        if not _seal_in_subprocess(self._folder, wait_s=wait_s):
            self._warn_once("the upload has failed or is still under way")

    def _seal_until(self, deadline: float) -> bool:
        """Seal in this process, and return False if time ran out. A failure is only logged."""
        if not _sealing_lock.acquire(timeout=min(max(deadline - time.monotonic(), 0), 3600)):
            return False
        try:
            return seal_finished_journals(self._folder, deadline)
        except (OSError, ValueError, ImportError) as error:
            self._warn_once(error)
            return True
        finally:
            _sealing_lock.release()

    def _warn_once(self, cause: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("spangate").warning(
                "Spans for %s wait in %s until a writer seals them: %s",
                self._folder,
                self._folder.work_dir,
                cause,
            )


def seal_finished_journals(folder: Folder, deadline: float = math.inf) -> bool:
    """Seal the journals whose writers closed them or died. Return False if time ran out."""
    damage, continues_conversation = None, False
    for journal in reversed(list_journals(folder.work_dir)):
        if time.monotonic() > deadline:
            return False
        try:
            continues_conversation |= _seal_if_finished(journal, folder)
        except DamagedFileError as error:  # it stays as it is, and must not hold up the others
            damage = error
    if damage:
        raise damage
    # In a bucket, a merge could bring back what a prune on another machine is erasing.
    if continues_conversation and not isinstance(folder, S3Folder):
        from spangate.store.compaction import merge_conversations

        with folder.lock_maintenance(wait=False) as is_held, suppress(PermissionError, InputError):
            if is_held:
                merge_conversations(folder, only_if_quick=deadline < math.inf)
    return True


def _seal_if_finished(journal: Path, folder: Folder) -> bool:
    """Seal and delete a journal, unless it is in use. Return the result of `_write_segment`."""
    try:
        descriptor = os.open(journal, os.O_RDWR)
    except (FileNotFoundError, PermissionError):
        return False  # sealed meanwhile, or another user's
    try:
        # Whoever held the lock before us may have sealed it.
        if not try_lock(descriptor) or not journal.exists():
            return False
        with folder.lock_sealing(shared=True):
            continues_conversation = _write_segment(journal, folder)
            if sys.platform != "win32":  # which cannot delete an open file
                journal.unlink()
    finally:
        os.close(descriptor)
    journal.unlink(missing_ok=True)
    return continues_conversation


def _write_segment(journal: Path, folder: Folder) -> bool:
    """Convert a journal, and return whether it continues a conversation of an earlier segment."""
    # The segment takes the journal's name, so that sealing twice stores nothing twice.
    segment = Segment(folder, journal.stem)
    spans, length = read_journal(journal)
    if not spans or segment.exists():
        return False
    from spangate.store.ingest import write_journal_segment

    expect_resends = (journal.parent / _RESENDS_MARKER).exists()
    return write_journal_segment(segment, journal, spans, length, expect_resends=expect_resends)


def _seal_in_subprocess(folder: Folder, *, delay_s: float = 0, wait_s: float | None = None) -> bool:
    """Seal from a process that may outlive this one. Return whether it finished within `wait_s`."""
    import subprocess

    if not list_journals(folder.work_dir):
        return True
    if getattr(sys, "frozen", False):
        return False  # `sys.executable` is the program itself
    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as s; s._main({delay_s})"
    location = folder.url if isinstance(folder, S3Folder) else str(folder)
    try:
        return not subprocess.Popen(
            [sys.executable, "-c", code, *sys.path],
            env={**os.environ, _STORE_VARIABLE: location},  # not an argument: it may hold a secret
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ).wait(wait_s)
    except (OSError, subprocess.TimeoutExpired):
        return False


def _main(delay_s: float) -> None:
    """What that subprocess runs."""
    time.sleep(delay_s)
    seal_finished_journals(open_folder(os.environ[_STORE_VARIABLE]))


def _start_daemon(thread: threading.Thread) -> None:
    thread.daemon = True
    with suppress(RuntimeError):  # the interpreter is shutting down, and `close` comes next
        thread.start()


def _after_fork_in_child() -> None:
    _sealing_lock.release()
    for journal in _open_journals:
        journal._reset()


_open_journals: Final[weakref.WeakSet[Journal]] = weakref.WeakSet()
_sealing_lock: Final = threading.RLock()  # among this process's threads

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of sealing would inherit held locks and half-imported modules.
    os.register_at_fork(
        before=_sealing_lock.acquire,
        after_in_parent=_sealing_lock.release,
        after_in_child=_after_fork_in_child,
    )
