"""CRC-32 over every byte that a store holds, so that damage is never read as data."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Any, Final
from zlib import crc32

from spangate.errors import InputError
from spangate.files import StrPath

_LINE_PREFIX_BYTES: Final = len("[4294967295,")

# Parquet's own checksums cover the content of pages, but neither their headers nor the footer.
# So this entry of the footer lists one for the footer itself, and then one for each row group.
_FOOTER_KEY: Final = "spangate.checksums"
_FOOTER_VALUE: Final = re.compile(rb"CRC-32=([0-9a-f]{8})((?:,[0-9a-f]{8})*)")


class DamagedFileError(InputError):
    """A store's file is not as it was written."""


def damage_error(
    file: StrPath,
    remedy: str = "Restore it from a copy, or move it out of the store",
    line: int | None = None,
) -> DamagedFileError:
    """Return the error that refuses a damaged file."""
    return DamagedFileError("is damaged", file=file, line=line, remedy=remedy)


def encode_line(json_text: bytes, length: int = 0) -> bytes:
    """Return the line `[CHECKSUM,VALUE]` of a journal or an index, padded to `length` bytes."""
    rest = (json_text.ljust(length - _LINE_PREFIX_BYTES - 2) if length else json_text) + b"]\n"
    return b"[%10d,%b" % (crc32(rest), rest)


def is_intact_line(line: bytes) -> bool:
    """Return whether a line is as `encode_line` made it."""
    return line[:_LINE_PREFIX_BYTES] == b"[%10d," % crc32(line[_LINE_PREFIX_BYTES:])


def make_footer_placeholder(row_groups: int) -> dict[str, str]:
    """Return the metadata that keeps room in a Parquet footer for `fill_footer_checksums`."""
    return {_FOOTER_KEY: "CRC-32=" + ",".join(["0" * 8] * (1 + row_groups))}


def fill_footer_checksums(content: bytearray, metadata: Any) -> None:
    """Write the checksums of a finished Parquet file over its placeholder."""
    footer_start = len(content) - _read_footer_length(content[-8:])
    start = content.rindex(b"CRC-32=") + len(b"CRC-32=")
    with memoryview(content) as view:
        ranges = _list_row_group_ranges(metadata, footer_start)
        checksums = b"".join(b",%08x" % crc32(view[first:end]) for first, end in ranges)
        view[start + 8 : start + 8 + len(checksums)] = checksums
        view[start : start + 8] = b"%08x" % crc32(view[footer_start:])


class ParquetChecksums:
    """Checks an open Parquet file: its footer at once, and each row group on request.

    A file of format 1, or one that another tool has rewritten, has no checksums and passes.
    """

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name = file, name
        size = file.size()
        length = _read_footer_length(file.read_at(8, size - 8)) if size >= 12 else None
        if length is None or length > size:
            raise damage_error(name)
        self._footer_start = size - length
        footer = file.read_at(length, self._footer_start)
        self._unchecked: dict[int, int] = {}  # the expected checksum, by row group
        self._ranges: list[tuple[int, int]] = []
        found = _FOOTER_VALUE.search(footer)
        if found or _FOOTER_KEY.encode() in footer:
            with_placeholder = _FOOTER_VALUE.sub(rb"CRC-32=00000000\2", footer)
            if not found or crc32(with_placeholder) != int(found[1], 16):
                raise damage_error(name)
            self._unchecked = dict(enumerate(int(crc, 16) for crc in found[2].split(b",")[1:]))
        self.are_present = found is not None

    def check(self, metadata: Any, row_group: int) -> None:
        """Raise a DamagedFileError unless the row group is as it was written."""
        if row_group in self._unchecked:
            self._ranges = self._ranges or _list_row_group_ranges(metadata, self._footer_start)
            start, end = self._ranges[row_group]
            if crc32(self._file.read_at(end - start, start)) != self._unchecked[row_group]:
                raise damage_error(self._name)
            del self._unchecked[row_group]


def _read_footer_length(last_8_bytes: bytes | bytearray) -> int:
    return int.from_bytes(last_8_bytes[:4], "little") + 8


def _list_row_group_ranges(metadata: Any, footer_start: int) -> list[tuple[int, int]]:
    """Return ranges of bytes that leave no gap from the file's start to its footer."""
    chunks = (metadata.row_group(n).column(0) for n in range(1, metadata.num_row_groups))
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    return list(pairwise([0, *starts, footer_start])) if metadata.num_row_groups else []
