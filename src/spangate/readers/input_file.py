"""Opening a file, and reading the small ones that users type: suites, specs, quarantines."""

from __future__ import annotations

import codecs
import gzip
import io
import logging
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from os import PathLike, fspath
from pathlib import Path
from typing import IO, TypeAlias, TypeVar

import msgspec

from spangate import json_record as limits
from spangate.errors import InputError
from spangate.json_record import CutOffError, JsonRecord, decode_utf8
from spangate.jsonutil import Json

File: TypeAlias = str | PathLike[str]

STDIN = "-"
HEAD_BYTES = 1 << 16


def read_text(file: File) -> str:
    """A file's text, without a byte-order mark and with `\\n` for every line end."""
    with open_input(file) as source:
        text = decode_utf8(source.rest(), source.name)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(file: File) -> Json:
    text = read_text(file)
    if not text.strip():
        raise InputError("the file is empty", file=file, remedy="It should hold JSON.")
    return JsonRecord(fspath(file), 1, text.encode()).value()


class RepeatedFile(str):
    """The name of a file that has the very same bytes as an earlier one among the sources."""

    number: int  # among those equal files, from 1


class InputFile:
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
def open_input(file: File) -> Iterator[InputFile]:
    """Open a file or standard input. What goes wrong while it is read is an `InputError`."""
    name = "standard input" if fspath(file) == STDIN else fspath(file)
    try:
        with _open(fspath(file)) as stream:
            if stream.peek(2)[:2] == b"\x1f\x8b":
                with gzip.open(packed := _Counted(stream)) as unpacked:  # type: ignore[call-overload]
                    yield InputFile(name, unpacked, packed)
            else:
                yield InputFile(name, stream)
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


def is_regular_file(file: File) -> bool:
    """Whether it can be read twice. A look at a pipe would use up its content."""
    return fspath(file) != STDIN and os.path.isfile(file)  # noqa: PTH113 - of 100,000 files


# MERGED A JSON file as records, whether they are its lines, a list's items or documents in a row.


T = TypeVar("T")

_ONE_VALUE = msgspec.json.Decoder(msgspec.Raw)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])


def read_records(source: InputFile) -> Iterator[JsonRecord]:
    """Lines stream, and are not checked here. Any other layout is held in memory."""
    head = source.head.removeprefix(codecs.BOM_UTF8)
    if is_json_lines(head):
        lines = (JsonRecord(source.name, number, data) for number, data in source.lines())
        first = [record for record in islice(lines, 3) if _without_mark(record)]
        if len(first) != 1:
            return chain(first, lines)
        whole = first[0]
    else:
        whole = JsonRecord(source.name, 1, source.rest().removeprefix(codecs.BOM_UTF8))
    return _documents(whole)


def _without_mark(record: JsonRecord) -> bool:
    record.data = record.data.removeprefix(codecs.BOM_UTF8)
    return bool(record.data) and not record.data.isspace()


def is_json_lines(head: bytes) -> bool:
    lines = (line for line in io.BytesIO(head) if not line.isspace())
    first, second = next(lines, b""), next(lines, b"")
    if not second:
        return True
    if first.rstrip().endswith((b"}", b"]")):
        return _is_one_value(first) or _is_one_value(second)
    return not first.rstrip().endswith((b"{", b"[", b",", b":")) and _is_one_value(second)


def _is_one_value(data: bytes) -> bool:
    try:
        JsonRecord(None, None, data).fields()
    except InputError:
        return False
    return True


def _documents(whole: JsonRecord) -> Iterator[JsonRecord]:
    if not whole.data or whole.data.isspace():
        return
    blank = whole.data[: len(whole.data) - len(whole.data.lstrip())]
    try:
        _ONE_VALUE.decode(whole.data)
    except (ValueError, RecursionError):
        documents = whole.documents()
        first = next(documents)
        if not first.data.startswith(b"["):
            yield from chain([first], documents)
        elif second := next(documents, None):
            yield from chain([first, second], documents)
        else:
            yield from _items(first)
        return
    if whole.data.startswith(b"[", len(blank)):
        yield from _items(whole)
    else:
        yield JsonRecord(whole.file, (whole.line or 1) + blank.count(b"\n"), whole.data)


def _items(array: JsonRecord) -> Iterator[JsonRecord]:
    line, start, end = array.line or 1, 0, array.data.index(b"[") + 1
    for item in map(bytes, _ITEMS.decode(array.data)):
        previous, start = start, array.data.index(item[:1], end)
        end = start + len(item)
        line += array.data.count(b"\n", previous, start)
        yield JsonRecord(array.file, line, item)


def require_text(source: InputFile) -> None:
    """Refuse another encoding by name, before it can look like broken JSON."""
    if b"\0" in source.head[:4]:
        raise InputError("not UTF-8 text", file=source.name, line=1, remedy="Save it as UTF-8.")
    decode_utf8(source.head[: source.head.rfind(b"\n") + 1], source.name)


def up_to_a_cut(
    found: Iterable[JsonRecord], read: Callable[[JsonRecord], Iterable[T]]
) -> Iterator[T]:
    """What the records hold. The last may be cut off, as a collector may still be writing it."""
    remaining = iter(found)
    whole = 0
    try:
        for record in remaining:
            yield from read(record)
            whole += 1
    except CutOffError:
        if not whole or next(remaining, None):
            raise
        notify_cut(record.file)


def notify_cut(file: str | None) -> None:
    logging.getLogger("spangate").warning(
        "%s: the last record is cut off, so only those before it were read", file
    )
