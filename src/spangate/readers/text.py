"""Opening a file, and reading the small ones that users type: suites, specs, quarantines."""

from __future__ import annotations

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import IO, TypeAlias

from spangate.errors import InputError
from spangate.readers import limits
from spangate.readers.decoding import Record, to_text
from spangate.values import Json

File: TypeAlias = str | PathLike[str]

STDIN = "-"
HEAD_BYTES = 1 << 16


def read_text(file: File) -> str:
    """A file's text, without a byte-order mark and with `\\n` for every line end."""
    with opened(file) as source:
        text = to_text(source.rest(), source.name)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(file: File) -> Json:
    text = read_text(file)
    if not text.strip():
        raise InputError("the file is empty", file=file, remedy="It should hold JSON.")
    return Record(fspath(file), 1, text.encode()).value()


class RepeatedFile(str):
    """The name of a file that has the very same bytes as an earlier one among the sources."""

    number: int  # among those equal files, from 1


class Source:
    """The bytes of a file, unpacked and within the limits, whose start can be looked at first."""

    def __init__(self, name: str, stream: IO[bytes], packed: _Counted | None = None) -> None:
        self.name = name
        self._stream = stream
        self._packed = packed
        self._size = 0
        self.head = self._checked(stream.read(HEAD_BYTES))
        self._unread = io.BytesIO(self.head)
        if len(self.head) < HEAD_BYTES:  # that was all, so there is no need to ask again
            self._stream = io.BytesIO()

    @property
    def packed(self) -> bool:
        return self._packed is not None

    def read(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end of the file."""
        pieces = [self._unread.read(size)]
        size -= len(pieces[0])
        while size and (piece := self._checked(self._stream.read(min(size, limits.MIB)))):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def rest(self) -> bytes:
        whole = io.BytesIO()
        while piece := self.read(limits.MIB):
            self._gather(whole, piece, None)
        return whole.getvalue()

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines that are not blank, with their numbers."""
        number = 1
        begun = io.BytesIO()  # a line that goes on in the next block
        while block := self.read(limits.MIB):
            if not begun.tell() and block.isspace():
                number += block.count(b"\n")
                continue
            for line in io.BytesIO(block):
                if begun.tell() or not line.endswith(b"\n"):
                    self._gather(begun, line, number)
                    if not line.endswith(b"\n"):
                        break
                    line, begun = begun.getvalue(), io.BytesIO()
                if not line.isspace():
                    yield number, line
                number += 1
        if (line := begun.getvalue()) and not line.isspace():
            yield number, line

    def _gather(self, record: io.BytesIO, piece: bytes, line: int | None) -> None:
        record.write(piece)
        if record.tell() > limits.MAX_RECORD_BYTES:
            remedy = "Split it, or write JSON lines with a smaller record on each."
            raise InputError(limits.TOO_LARGE, file=self.name, line=line, remedy=remedy)

    def _checked(self, piece: bytes) -> bytes:
        self._size += len(piece)
        if self._packed and self._size > max(
            limits.GZIP_ALLOWANCE, limits.MAX_GZIP_RATIO * self._packed.size
        ):
            raise InputError(
                f"decompresses beyond the limit of {limits.MAX_GZIP_RATIO} times its size",
                file=self.name,
                remedy="If you trust the file, decompress it first.",
            )
        return piece


class _Counted:
    """Counts what gzip takes in, which a pipe cannot tell."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.size = 0

    def read(self, size: int) -> bytes:
        piece = self._stream.read(size)
        self.size += len(piece)
        return piece


@contextmanager
def opened(file: File) -> Iterator[Source]:
    """Open a file or standard input. What goes wrong while it is read is an `InputError`."""
    name = "standard input" if fspath(file) == STDIN else fspath(file)
    try:
        with _open(fspath(file)) as stream:
            if stream.peek(2)[:2] == b"\x1f\x8b":
                with gzip.open(packed := _Counted(stream)) as unpacked:  # type: ignore[call-overload]
                    yield Source(name, unpacked, packed)
            else:
                yield Source(name, stream)
    except FileNotFoundError:
        raise InputError("no such file or folder", file=name, remedy="Check the path.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        remedy = "Copy or compress it again."
        raise InputError("the gzip data is cut off or damaged", file=name, remedy=remedy) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=name) from None


def _open(file: str) -> io.BufferedReader:
    if file == STDIN:
        return open(sys.stdin.fileno(), "rb", closefd=False)
    try:
        return open(file, "rb")  # noqa: PTH123 - of 100,000 files
    except OSError:
        if Path(file).is_dir():
            raise InputError("this is a folder", file=file, remedy="Name a file in it.") from None
        raise


def is_regular(file: File) -> bool:
    """Whether it can be read twice. A look at a pipe would use up its content."""
    return fspath(file) != STDIN and os.path.isfile(file)  # noqa: PTH113 - of 100,000 files
