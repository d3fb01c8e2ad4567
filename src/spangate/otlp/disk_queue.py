"""Batches that wait on disk for a collector. Any process with that collector may send them.

A file is a run of length-prefixed records, and is locked while it is written or sent.
"""

from __future__ import annotations

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from spangate.file_locks import BINARY, try_lock
from spangate.tracing import losses, state

BATCH_BYTES: Final = 2**20  # well under the 4 MiB that gRPC servers take by default
MAX_QUEUE_BYTES: Final = 256 * 2**20
MAX_AGE_S: Final = 7 * 86400

_SUFFIX: Final = ".batch"


class DiskQueue:
    def __init__(self, folder: Path, header: Callable[[], bytes], most_bytes: int) -> None:
        """`header` gives the first record of each file."""
        self._folder, self._header, self._most_bytes = folder, header, most_bytes
        self.lock = threading.RLock()
        self._descriptor: int | None = None
        self._claimed: set[int] = set()
        self._size = 0
        self._written: list[Path] = []

    def after_fork(self) -> None:
        """Let go of the parent's files: the copies of its descriptors would keep them locked."""
        self.finish()
        while self._claimed:
            os.close(self._claimed.pop())
        self._written = []

    def append(self, record: bytes) -> bool:
        """Returns whether that filled a batch."""
        with self.lock:
            self._write(self._open() if self._descriptor is None else self._descriptor, record)
            if self._size < BATCH_BYTES:
                return False
            self.finish()
            return True

    def finish(self) -> None:
        """Make the current file ready to send."""
        with self.lock:
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                os.close(descriptor)

    def files(self) -> list[Path]:
        """The oldest first."""
        return sorted(self._folder.glob(f"*{_SUFFIX}"))

    def own_files(self) -> list[Path]:
        """Those that this process wrote and nobody has sent yet."""
        with self.lock:
            self._written = [path for path in self._written if path.exists()]
            return self._written.copy()

    @contextmanager
    def claim(self, path: Path) -> Iterator[list[bytes] | None]:
        """A file's records, or None if it is in use. It is deleted unless the block raises."""
        with self.lock:
            try:
                descriptor = os.open(path, os.O_RDWR | BINARY)
                self._claimed.add(descriptor)
            except (FileNotFoundError, PermissionError):
                descriptor = None
        if descriptor is None:
            yield None
            return
        try:
            if not try_lock(descriptor):
                yield None
                return
            with open(descriptor, "rb", closefd=False) as file:
                yield _records(file.read())
            os.ftruncate(descriptor, 0)  # for whoever has opened it meanwhile
            with suppress(OSError):
                path.unlink()  # while it is locked, so that its maker notices
        finally:
            with self.lock:
                self._claimed.discard(descriptor)
                os.close(descriptor)
        with suppress(OSError):
            path.unlink()  # Windows deletes no open file

    def expire(self) -> None:
        """Delete what has waited too long, for collectors that are no longer in use too."""
        for path in self._folder.parent.glob(f"*/*{_SUFFIX}"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - MAX_AGE_S:
                    self._drop(path, "they waited a week")

    def _drop(self, path: Path, cause: str) -> None:
        with self.claim(path) as records:
            if records and len(records) > 1:
                losses.count("spans not sent", cause, len(records) - 1)

    def _make_room(self) -> None:
        used = 0
        for path in reversed(self.files()):
            with suppress(FileNotFoundError):
                used += path.stat().st_size
                if used > self._most_bytes - BATCH_BYTES:
                    self._drop(path, "the queue on disk is full")

    def _open(self) -> int:
        header = self._header()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._make_room()
        while True:
            path = self._folder / f"{time.time_ns():020}-{state.new_id(4)}{_SUFFIX}"
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | BINARY, 0o600)
            if try_lock(descriptor) and path.exists():  # a sender may get to a new file first
                break
            os.close(descriptor)
        self._descriptor, self._size = descriptor, 0
        self._written = [*self.own_files(), path]
        self._write(descriptor, header)
        return descriptor

    def _write(self, descriptor: int, record: bytes) -> None:
        framed = len(record).to_bytes(4, "big") + record
        try:
            if os.write(descriptor, framed) < len(framed):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            self.finish()  # a torn record can only be a file's last
            raise
        self._size += len(framed)


def _records(data: bytes) -> list[bytes]:
    records, start = [], 4
    while (end := start + int.from_bytes(data[start - 4 : start], "big")) <= len(data):
        if end > start:
            records.append(data[start:end])
        start = end + 4
    return records
