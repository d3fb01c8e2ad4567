"""CRC-32 over every byte that a store holds, so that damage is never read as data."""

from __future__ import annotations

import os
import re
from itertools import pairwise
from typing import Any, Final
from zlib import crc32

from spangate.errors import InputError

# Parquet's own checksums cover the content of pages, but neither their headers nor the footer.
# So this entry of the footer lists one for the footer itself, and then one for each row group.
KEY: Final = "spangate.checksums"
_VALUE: Final = re.compile(rb"CRC-32=([0-9a-f]{8})((?:,[0-9a-f]{8})*)")
_PREFIX_BYTES: Final = 12


class DamagedFileError(InputError):
    """A store's file is not as it was written."""


def damaged(
    file: str | os.PathLike[str],
    remedy: str = "Restore it from a copy, or move it out of the store",
    line: int | None = None,
) -> DamagedFileError:
    """Return the error that refuses a file."""
    return DamagedFileError("is damaged", file=file, line=line, remedy=remedy)


def checked_line(json_text: bytes, length: int = 0) -> bytes:
    """Return the line `[CHECKSUM,VALUE]`, padded to `length` if it is shorter."""
    rest = (json_text.ljust(length - _PREFIX_BYTES - 2) if length else json_text) + b"]\n"
    return b"[%10d,%b" % (crc32(rest), rest)


def is_intact(line: bytes) -> bool:
    """Say whether this is a line as `checked_line` made it."""
    return line[:_PREFIX_BYTES] == b"[%10d," % crc32(line[_PREFIX_BYTES:])


def placeholder(row_groups: int) -> dict[str, str]:
    """Return the entry to put in a Parquet file's footer for `fill_in`."""
    return {KEY: "CRC-32=" + ",".join(["0" * 8] * (1 + row_groups))}


def fill_in(content: bytearray, metadata: Any) -> None:
    """Put the checksums of a finished Parquet file in the place that was kept for them."""
    footer = len(content) - _footer_length(content[-8:])
    start = content.rindex(b"CRC-32=") + len(b"CRC-32=")
    with memoryview(content) as view:
        sums = b"".join(b",%08x" % crc32(view[a:b]) for a, b in _row_groups(metadata, footer))
        view[start + 8 : start + 8 + len(sums)] = sums
        view[start : start + 8] = b"%08x" % crc32(view[footer:])


class ParquetChecksums:
    """Checks an open Parquet file: its footer at once, and each row group on request.

    A file of format 1, or one that another tool has written again, has none and passes.
    """

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name = file, name
        size = file.size()
        length = _footer_length(file.read_at(8, size - 8)) if size >= 12 else None
        if length is None or length > size:
            raise damaged(name)
        self._footer_start = size - length
        footer = file.read_at(length, self._footer_start)
        self._unchecked: dict[int, int] = {}
        self._ranges: list[tuple[int, int]] = []
        found = _VALUE.search(footer)
        if found or KEY.encode() in footer:
            blanked = _VALUE.sub(rb"CRC-32=00000000\2", footer)
            if not found or crc32(blanked) != int(found[1], 16):
                raise damaged(name)
            self._unchecked = dict(enumerate(int(crc, 16) for crc in found[2].split(b",")[1:]))
        self.present = found is not None

    def check(self, metadata: Any, row_group: int) -> None:
        """Raise unless the row group is as it was written."""
        if row_group in self._unchecked:
            self._ranges = self._ranges or _row_groups(metadata, self._footer_start)
            start, end = self._ranges[row_group]
            if crc32(self._file.read_at(end - start, start)) != self._unchecked[row_group]:
                raise damaged(self._name)
            del self._unchecked[row_group]


def _footer_length(last_bytes: bytes | bytearray) -> int:
    return int.from_bytes(last_bytes[:4], "little") + 8


def _row_groups(metadata: Any, footer_start: int) -> list[tuple[int, int]]:
    """Their ranges of bytes, which leave no gap from the file's start to its footer."""
    chunks = (metadata.row_group(n).column(0) for n in range(1, metadata.num_row_groups))
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    return list(pairwise([0, *starts, footer_start])) if metadata.num_row_groups else []
