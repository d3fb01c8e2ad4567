"""Reads a zip archive member by member, within the limits that a gzip file has."""

from __future__ import annotations

import copy
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Final

from spangate.json_record import MAX_RECORD_BYTES, TOO_LARGE, JsonRecord
from spangate.readers.input_file import (
    MAX_GZIP_RATIO,
    MIN_GZIP_BOMB_BYTES,
    InputFile,
    is_regular_file,
)

_ZSTD: Final = 93  # the number of that compression method, which `zipfile` reads only from 3.14
# RuntimeError is for a password, and its subclass for features that `zipfile` lacks.
_DAMAGE: Final = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError),
    *(ValueError, OverflowError, RuntimeError),
)


class ZipArchive:
    """An open zip file whose members are JSON documents. Nothing is written to disk."""

    def __init__(self, file: InputFile, stream: IO[bytes]) -> None:
        self._file = file
        with self._explain_damage():
            self._zip = zipfile.ZipFile(stream)
        # A writer replaces a member by appending another of the same name.
        self.members = {member.filename: member for member in self._zip.infolist()}
        # `read` never decompresses past a member's declared size, so those can be trusted here.
        size = sum(member.file_size for member in self.members.values())
        if size > max(MIN_GZIP_BOMB_BYTES, MAX_GZIP_RATIO * stream.seek(0, io.SEEK_END)):
            raise file.error(f"decompresses beyond the limit of {MAX_GZIP_RATIO} times its size")

    def read(self, name: str) -> JsonRecord:
        """Return a member as a record, whose errors name both the archive and the member."""
        member = self.members[name]
        if member.file_size > MAX_RECORD_BYTES:
            raise self._file.error(TOO_LARGE)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTD):
            raise self._file.error("a member is compressed with neither deflate nor zstd")
        with self._explain_damage():
            if member.compress_type == _ZSTD:
                data = self._read_zstd(member)
            else:
                with self._zip.open(member) as stream:
                    data = stream.read(member.file_size + 1)
        number = f"member at byte {member.header_offset}"  # its name may hold a user's text
        return JsonRecord(f"{self._file.name} ({number})", None, data)

    def _read_zstd(self, member: zipfile.ZipInfo) -> bytes:
        import pyarrow

        stored = copy.copy(member)  # described like this, it is handed over as it is
        stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
        del stored.CRC
        with self._zip.open(stored) as raw, pyarrow.CompressedInputStream(raw, "zstd") as stream:
            data: bytes = stream.read(member.file_size + 1)
        if len(data) != member.file_size or zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile
        return data

    @contextmanager
    def _explain_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE:
            remedy = "Copy it again, once it has been written to its end."
            raise self._file.error("the zip data is cut off or damaged", remedy) from None


@contextmanager
def open_zip(file: InputFile) -> Iterator[ZipArchive]:
    """Open a file as an archive. One that is gzipped, or comes from a pipe, is held in memory."""
    if is_regular_file(file.name):
        with Path(file.name).open("rb") as stream:
            if stream.read(len(file.head)) == file.head:
                yield ZipArchive(file, stream)
                return
    yield ZipArchive(file, io.BytesIO(file.read_all()))
