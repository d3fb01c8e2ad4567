"""A store's cache: files that are made from some of its segments, and are deleted with them.

A file is a line of JSON that describes it, its content, and a checksum of both and of its name.
Any of them may be lost at any time.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, TypeAlias

import msgspec
from msgspec import Struct

from spangate.store import layout
from spangate.store.filesystem import Folder, LocalFolder, SegmentFiles

FileStates: TypeAlias = dict[str, tuple[int, int] | None]  # the size and time of each, if it exists

MAX_GROUPS: Final = 8  # such as the cards of one suite; those that were written last are kept
_CHECKSUM_BYTES: Final = 4


class CacheHeader(Struct, frozen=True):
    """What a cached file was made from, and what its writer wants to know without reading it."""

    sources: FileStates
    facts: dict[str, Any] = {}


@dataclass(frozen=True)
class CacheFiles:
    """The cache of a store on a disk. A file's name is its group, a dash and its key."""

    folder: LocalFolder

    def describe_sources(self, segments: Iterable[SegmentFiles]) -> FileStates:
        """Return the present state of these segments' files."""
        names = (name for each in segments for name in (each.spans_file, each.full_file))
        return {name: self._read_state(name) for name in names}

    def read_header(self, name: str) -> CacheHeader | None:
        """Return a file's header, unchecked, or None if there is none."""
        with suppress(OSError, ValueError), self._to_path(name).open("rb") as file:
            return msgspec.json.decode(file.readline(), type=CacheHeader)
        return None

    def read(self, name: str) -> memoryview | None:
        """Return a file's content, or None if it is missing or damaged."""
        try:
            whole = self._to_path(name).read_bytes()
        except OSError:
            return None
        checked = memoryview(whole)[:-_CHECKSUM_BYTES]
        is_intact = whole[-_CHECKSUM_BYTES:] == _compute_checksum(name, checked)
        return checked[whole.index(b"\n") + 1 :] if is_intact else None

    def write(self, name: str, header: CacheHeader, content: bytes) -> None:
        """Write a file, if the store allows it. Like the full tier, it is its owner's alone."""
        checked = msgspec.json.encode(header) + b"\n" + content
        with suppress(OSError):
            whole = checked + _compute_checksum(name, checked)
            self.folder.write(f"{layout.CACHE_FOLDER}/{name}", whole, private=True)
            if not self._is_current(header):  # an erasure may have cleaned up just before
                self._to_path(name).unlink()

    def is_writable(self) -> bool:
        """Return whether to write. Only the owner does, who must be able to erase every file."""
        root = self.folder.root
        is_own = not hasattr(os, "geteuid") or root.stat().st_uid == os.geteuid()
        return is_own and os.access(root, os.W_OK)

    def remove_unused(self, used: Collection[str]) -> None:
        """Delete the other files of these files' groups, and the groups that are too many."""
        with suppress(OSError):
            self.remove_outdated()
            names = sorted(
                self._list_names(), key=lambda each: -self._to_path(each).stat().st_mtime
            )
            own = dict.fromkeys(map(_get_group, used))
            kept = list(own | dict.fromkeys(map(_get_group, names)))[:MAX_GROUPS]
            for name in set(names).difference(used):
                if _get_group(name) in own or _get_group(name) not in kept:
                    self._to_path(name).unlink(missing_ok=True)

    def remove_outdated(self) -> None:
        """Delete each file that was made from a segment which is gone, and so may quote it."""
        for name in self._list_names():
            if not ((header := self.read_header(name)) and self._is_current(header)):
                self._to_path(name).unlink(missing_ok=True)

    def _is_current(self, header: CacheHeader) -> bool:
        states = header.sources.items()
        return bool(states) and all(self._read_state(name) == state for name, state in states)

    def _read_state(self, name: str) -> tuple[int, int] | None:
        try:
            state = (self.folder.root / name).stat()
        except OSError:
            return None
        return state.st_size, state.st_mtime_ns

    def _list_names(self) -> list[str]:
        return self.folder.list_names(layout.CACHE_FOLDER)

    def _to_path(self, name: str) -> Path:
        return self.folder.root / layout.CACHE_FOLDER / name


def remove_outdated_cache(folder: Folder) -> None:
    """Delete what was cached from segments that a store no longer has."""
    if isinstance(folder, LocalFolder):
        CacheFiles(folder).remove_outdated()


def _get_group(name: str) -> str:
    return name.partition("-")[0]


def _compute_checksum(name: str, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(name.encode())).to_bytes(_CHECKSUM_BYTES, "big")
