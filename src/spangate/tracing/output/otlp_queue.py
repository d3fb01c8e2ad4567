"""The queue on disk in which spans wait for an OTLP collector.

The queue is a folder of batch files, which any process with the same collector may send. A file
is a sequence of length-prefixed records, and is locked while it is being written or sent.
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

from spangate.file_locks import BINARY, create_locked_file, try_lock
from spangate.tracing import loss_counter

BATCH_BYTES: Final = 2**20  # well under the 4 MiB that gRPC servers accept by default
MAX_QUEUE_BYTES: Final = 256 * 2**20
MAX_AGE_S: Final = 7 * 86400

_SUFFIX: Final = ".batch"
_PREFIX_BYTES: Final = 4


class DiskQueue:
    """One collector's batch files. When it outgrows `max_bytes`, the oldest are dropped.

    `header` returns the first record of each file.
    """

    def __init__(self, folder: Path, header: Callable[[], bytes], max_bytes: int) -> None:
        self._folder, self._header, self._max_bytes = folder, header, max_bytes
        self.lock = threading.RLock()
        self._descriptor: int | None = None  # of the batch that is being written
        self._batch_size = 0
        self._claimed: set[int] = set()
        self._written: list[Path] = []

    def reset_after_fork(self) -> None:
        """Close the descriptors inherited from the parent, which would keep its files locked."""
        self.close_batch()
        while self._claimed:
            os.close(self._claimed.pop())
        self._written = []

    def append(self, record: bytes) -> bool:
        """Add a record, and return whether it filled a batch."""
        with self.lock:
            descriptor = self._open_batch() if self._descriptor is None else self._descriptor
            self._write(descriptor, record)
            if self._batch_size < BATCH_BYTES:
                return False
            self.close_batch()
            return True

    def close_batch(self) -> None:
        """Close the batch that is being written, so that it can be sent."""
        with self.lock:
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                os.close(descriptor)

    def list_batches(self) -> list[Path]:
        """Return all batch files, the oldest first."""
        return sorted(self._folder.glob(f"*{_SUFFIX}"))

    def list_own_batches(self) -> list[Path]:
        """Return the batch files that this process wrote and nobody has sent yet."""
        with self.lock:
            self._written = [path for path in self._written if path.exists()]
            return self._written.copy()

    @contextmanager
    def claim(self, path: Path) -> Iterator[list[bytes] | None]:
        """Lock a batch and yield its records, or None if it is gone or in use.

        The batch is deleted afterwards, unless the block raises.
        """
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
                yield _split_records(file.read())
            os.ftruncate(descriptor, 0)  # another process may have opened it meanwhile
            with suppress(OSError):
                path.unlink()  # while it is locked, so that a process that just created it notices
        finally:
            with self.lock:
                self._claimed.discard(descriptor)
                os.close(descriptor)
        with suppress(OSError):
            path.unlink()  # Windows cannot delete an open file

    def drop_expired(self) -> None:
        """Delete batches older than MAX_AGE_S, also those of collectors no longer in use."""
        for path in self._folder.parent.glob(f"*/*{_SUFFIX}"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - MAX_AGE_S:
                    self._drop(path, "they waited a week")

    def _drop(self, path: Path, cause: str) -> None:
        with self.claim(path) as records:
            if records and len(records) > 1:
                loss_counter.count("spans not sent", cause, len(records) - 1)

    def _make_room(self) -> None:
        used = 0
        for path in reversed(self.list_batches()):
            with suppress(FileNotFoundError):
                used += path.stat().st_size
                if used > self._max_bytes - BATCH_BYTES:
                    self._drop(path, "the queue on disk is full")

    def _open_batch(self) -> int:
        header = self._header()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._make_room()
        path, descriptor = create_locked_file(
            lambda: self._folder / f"{time.time_ns():020}-{os.urandom(4).hex()}{_SUFFIX}"
        )
        self._descriptor, self._batch_size = descriptor, 0
        self._written = [*self.list_own_batches(), path]
        self._write(descriptor, header)
        return descriptor

    def _write(self, descriptor: int, record: bytes) -> None:
        framed = len(record).to_bytes(_PREFIX_BYTES, "big") + record
        try:
            if os.write(descriptor, framed) < len(framed):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            self.close_batch()  # so that a torn record can only be a file's last
            raise
        self._batch_size += len(framed)


def _split_records(data: bytes) -> list[bytes]:
    """Return the complete records of a batch file."""
    records, start = [], _PREFIX_BYTES
    while (end := start + int.from_bytes(data[start - _PREFIX_BYTES : start], "big")) <= len(data):
        if end > start:
            records.append(data[start:end])
        start = end + _PREFIX_BYTES
    return records
