"""A process's own append-only file, in which a span outlives a kill until it is sealed."""

from __future__ import annotations

import errno
import logging
import os
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from spangate.file_locks import BINARY, try_lock
from spangate.store import journal_format as records
from spangate.store import layout
from spangate.store.filesystem import Folder, S3Folder, sync_folder
from spangate.store.sealing import expect_resends, seal_elsewhere, seal_finished
from spangate.trajectory import Span

SEAL_AT_BYTES: Final = 16 * 2**20
UPLOAD_AFTER_S: Final = 60.0  # until then, spans bound for S3 are on this machine alone
CLOSE_WITHIN_S: Final = 1.2


class Journal:
    """Takes redacted spans with whole payloads. Safe across threads and forks.

    A span survives the death of its process once `append` returns, and a power cut once `sync`
    does. A failed write raises OSError and stores none of its spans.
    """

    def __init__(self, folder: Folder, seal_at_bytes: int = SEAL_AT_BYTES) -> None:
        self._folder = folder
        self._seal_at_bytes = seal_at_bytes
        self._descriptor: int | None = None
        self._start_afresh()
        _journals.add(self)

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def append(self, span: Span) -> None:
        self.extend((span,))

    def extend(self, spans: Sequence[Span]) -> None:
        with self._lock:
            descriptor = self._open() if self._descriptor is None else self._descriptor
            self._write(descriptor, spans)
            # A prune that erases messages first adds a line. Spans that may have relied on those
            # messages are written again, and a reader passes over the copy that lacks them.
            while self._encoder.pool.size and self._was_edited(descriptor):
                self._encoder.forget()
                self._write(descriptor, [span for span in spans if span.history])
            limit = self._seal_at_bytes
            if self._size >= limit and self._encoder.pool.fills(self._size, limit):
                self._hand_over()

    def sync(self) -> None:
        """Wait until all that was appended is on the disk itself."""
        with self._lock:
            if self._descriptor is not None:
                os.fsync(self._descriptor)
            for journal in self._unsynced:
                expect_resends(self._folder)
                with suppress(FileNotFoundError), journal.open("r+b") as file:
                    os.fsync(file.fileno())
                sync_folder(journal.parent)
            self._unsynced.clear()

    def seal(self) -> None:
        """Move all that was appended, and what dead writers left, into Parquet."""
        with self._lock:
            self._finish_file()
        with _sealing:
            seal_finished(self._folder)

    def close(self) -> None:
        """Seal what a short wait allows, and leave the rest to a process that outlives this."""
        deadline = time.monotonic() + CLOSE_WITHIN_S
        with self._lock:
            self._finish_file()
        if isinstance(self._folder, S3Folder):
            self._upload(CLOSE_WITHIN_S)
        elif not self._seal_here(deadline):
            # After a moment, as our own sealing thread holds a journal until we have exited.
            seal_elsewhere(self._folder, after_s=0.5, wait_s=0)

    def _start_afresh(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)  # a forked child's copy, which would keep the file locked
        self._descriptor = None
        self._lock = threading.RLock()  # a signal handler may trace or flush too
        self._turn = threading.Lock()
        self._size = 0
        self._encoder = records.JournalEncoder()
        self._warned = False
        self._unsynced: list[Path] = []
        self._timer: threading.Timer | None = None

    def _open(self) -> int:
        workspace = self._folder.workspace
        workspace.mkdir(parents=True, exist_ok=True)
        while True:
            path = workspace / (layout.new_name() + layout.JOURNAL_SUFFIX)
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | BINARY, 0o600)
            # Until it is locked, a sealer may take the new file for a dead writer's.
            if try_lock(descriptor) and path.exists():
                break
            os.close(descriptor)
        self._descriptor, self._size = descriptor, 0
        self._write(descriptor, None)
        self._unsynced = [*filter(Path.exists, self._unsynced), path]
        if isinstance(self._folder, S3Folder):
            self._timer = threading.Timer(UPLOAD_AFTER_S, self._hand_over)
            _start(self._timer)
        return descriptor

    def _write(self, descriptor: int, spans: Sequence[Span] | None) -> None:
        """Write all of the spans or none of them; without spans, the header."""
        try:
            lines = records.HEADER if spans is None else self._encoder.encode(spans)
            if (written := os.write(descriptor, lines)) < len(lines):
                os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - written)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._folder))
        except BaseException:
            self._encoder.forget()
            if not self._size:
                self._finish_file()  # it has no header
            raise
        self._size += written

    def _was_edited(self, descriptor: int) -> bool:
        expected, self._size = self._size, os.lseek(descriptor, 0, os.SEEK_CUR)
        return self._size != expected

    def _finish_file(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
            self._encoder.forget()
        if self._timer:
            self._timer.cancel()

    def _hand_over(self) -> None:
        with self._lock:
            self._finish_file()
        _start(threading.Thread(target=self._seal_in_turn, name="spangate-seal"))

    def _seal_in_turn(self) -> None:
        with self._turn:
            if isinstance(self._folder, S3Folder):
                self._upload(None)
            else:
                self._seal_here(float("inf"))

    def _upload(self, wait_s: float | None) -> None:
        # In the traced program, the S3 client would not survive a fork, would be shut down
        # before the last spans at exit, and would hold up that exit whenever S3 is slow.
        if not seal_elsewhere(self._folder, wait_s=wait_s):
            self._warn("the upload has failed or is still under way")

    def _seal_here(self, deadline: float) -> bool:
        """False if the time ran out. A failure is reported, not raised."""
        if not _sealing.acquire(timeout=min(max(deadline - time.monotonic(), 0), 3600)):
            return False
        try:
            return seal_finished(self._folder, deadline)
        except (OSError, ValueError, ImportError) as error:
            self._warn(error)
            return True
        finally:
            _sealing.release()

    def _warn(self, cause: object) -> None:
        if not self._warned:
            self._warned = True
            logging.getLogger("spangate").warning(
                "Spans for %s wait in %s until a writer seals them: %s",
                self._folder,
                self._folder.workspace,
                cause,
            )


def _start(thread: threading.Thread) -> None:
    thread.daemon = True
    with suppress(RuntimeError):  # the interpreter is shutting down, and `close` comes next
        thread.start()


def _after_fork_in_child() -> None:
    _sealing.release()
    for journal in _journals:
        journal._start_afresh()


_journals: Final[weakref.WeakSet[Journal]] = weakref.WeakSet()
_sealing: Final = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of sealing would inherit held locks and half-imported modules.
    os.register_at_fork(
        before=_sealing.acquire,
        after_in_parent=_sealing.release,
        after_in_child=_after_fork_in_child,
    )
