"""Locks on open files. The system releases them when their holder dies, however it dies."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    BINARY = os.O_BINARY

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        """Lock an open file until it is closed. Return False if someone else holds the lock."""
        # Windows bars readers from locked bytes, so lock one that lies past any content.
        os.lseek(descriptor, 2**31 - 2, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        finally:
            os.lseek(descriptor, 0, os.SEEK_SET)
        return True

else:
    import fcntl

    BINARY = 0

    def try_lock(descriptor: int, *, shared: bool = False) -> bool:
        """Lock an open file until it is closed. Return False if someone else holds the lock."""
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


@contextmanager
def hold_lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold a lock file during the block. Without `wait`, yield False if someone else holds it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    try:
        while not (is_held := try_lock(descriptor, shared=shared)) and wait:
            time.sleep(0.02)
        yield is_held
    finally:
        os.close(descriptor)


def create_locked_file(make_path: Callable[[], Path]) -> tuple[Path, int]:
    """Create an owner-only file to append to, and return its path and its locked descriptor.

    Until a new file is locked, another process may take it for a dead writer's and remove it.
    Then this tries again, so `make_path` must return a new path each time.
    """
    while True:
        path = make_path()
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | BINARY, 0o600)
        if try_lock(descriptor) and path.exists():
            return path, descriptor
        os.close(descriptor)
