"""Opens an input file, and splits it into lines or JSON records.

Compression, standard input, byte-order marks and the size limits are handled here, for every reader
and for the small files that users write by hand, such as suites.
"""

from __future__ import annotations

import codecs
import gzip
import io
import logging
import os
import sys
import zlib
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Final

import msgspec

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.json_record import (
    MAX_RECORD_BYTES,
    MIB,
    TOO_LARGE,
    CutOffError,
    JsonRecord,
    decode_items,
    decode_utf8,
)
from spangate.jsonutil import Json
from spangate.text import pluralize

STDIN: Final = "-"
HEAD_BYTES: Final = 1 << 16
BLOCK_BYTES: Final = MIB
# Traces compress 5 to 50 times. Only a few bytes repeated over and over compress 500 times.
MAX_GZIP_RATIO: Final = 500
MIN_GZIP_BOMB_BYTES: Final = 64 * MIB  # up to this size, any ratio is accepted
MAX_FILES_PER_NOTICE: Final = 3

_READ_ERRORS: Final = (OSError, EOFError, zlib.error)
_GZIP_MAGIC: Final = b"\x1f\x8b"
_ZSTD_MAGIC: Final = b"\x28\xb5\x2f\xfd"
_ARCHIVE_MAGIC: Final = {
    b"PK\x03\x04": "zip",
    _ZSTD_MAGIC: "zstd",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
}
_log: Final = logging.getLogger("spangate")
_check_syntax: Final = msgspec.json.Decoder(msgspec.Raw).decode


class RepeatedFile(str):
    """The name of a file whose bytes equal those of an earlier file among the sources."""

    number: int  # its position among those equal files, from 1


class InputFile:
    """An open file, decompressed if it was gzip or zstd, to be read once from start to end.

    `head` holds its first 64 KiB, without a byte-order mark. Looking at it uses nothing up.
    `was_cut` says, once `records` is exhausted, whether it skipped a last record that is cut off.
    """

    def __init__(self, name: str, stream: IO[bytes], compressed: _Counter | None = None) -> None:
        self.name = name
        self._stream, self._compressed = stream, compressed
        self._bytes_read = 0
        start = self._read_stream(HEAD_BYTES)
        self.head = start.removeprefix(codecs.BOM_UTF8)
        self._unread_head = io.BytesIO(start)
        if len(start) < HEAD_BYTES:  # that was all, and a terminal would wait for more
            self._stream = io.BytesIO()
        self._records: Iterator[JsonRecord] | None = None
        self._peeked: list[JsonRecord] = []
        self.was_cut = False
        self._notices: set[str] = set()

    @property
    def archive_format(self) -> str | None:
        """The name of its compression or archive format, such as "zip", if that was not undone."""
        return next((v for k, v in _ARCHIVE_MAGIC.items() if self.head.startswith(k)), None)

    @property
    def is_plain_json_lines(self) -> bool:
        """Whether it is uncompressed JSON lines, which can be read starting from any line."""
        return self._compressed is None and _is_json_lines(self.head)

    def error(self, problem: str, remedy: str | None = None, line: int | None = None) -> InputError:
        """Return an error that names this file."""
        return InputError(problem, file=self.name, line=line, remedy=remedy)

    def notify(self, notice: str) -> None:
        """Log a notice that names this file, unless it has been logged already."""
        if notice not in self._notices:
            self._notices.add(notice)
            log_notice(self.name, notice)

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end of the file."""
        pieces = []
        while size and (
            piece := self._unread_head.read(size) or self._read_stream(min(size, BLOCK_BYTES))
        ):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def read_all(self) -> bytes:
        """Return the rest of the file, which must be no larger than one record may be."""
        content = io.BytesIO()
        while block := self.read(BLOCK_BYTES):
            self._extend_record(content, block, None)
        return content.getvalue()

    def read_text(self) -> str:
        """Return the whole file as text, without a byte-order mark and with `\\n` for line ends."""
        return decode_utf8(self.read_all(), self.name).replace("\r\n", "\n").replace("\r", "\n")

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Yield the number and the bytes of each line that is not blank."""
        number = 1
        partial = io.BytesIO()  # a line that continues in the next block
        # The head comes first and alone, as a format's first lines are often all that is wanted.
        for block in iter(lambda: self._unread_head.read() or self.read(BLOCK_BYTES), b""):
            if not partial.tell() and block.isspace():
                number += block.count(b"\n")
                continue
            for line in io.BytesIO(block):
                if partial.tell() or not line.endswith(b"\n"):
                    self._extend_record(partial, line, number)
                    if not line.endswith(b"\n"):
                        break
                    line, partial = partial.getvalue(), io.BytesIO()
                if not line.isspace():
                    yield number, line
                number += 1
        if (line := partial.getvalue()) and not line.isspace():
            yield number, line

    def records(self, *, allow_cut: bool = False) -> Iterator[JsonRecord]:
        """Yield the JSON records: the lines, the items of one list, or documents in a row.

        Lines are streamed, and any other layout is held in memory. With `allow_cut`, a last
        record that is cut off is skipped with a notice, as its writer may still be running.
        """
        records = chain(self._peeked, self._records or self._split_records())
        return self._skip_cut_record(records) if allow_cut else records

    def peek_records(self, count: int) -> Iterator[JsonRecord]:
        """Yield the first few records, which `records` will then yield again. Call it only once."""
        self._records = self._split_records()
        for record in islice(self._records, count):
            self._peeked.append(record)
            yield record

    def close(self) -> None:
        """Free what was read ahead. It refers back to this file, so it would otherwise linger."""
        self._records, self._peeked = None, []

    def require_utf8(self) -> None:
        """Raise an error if the head is in another encoding, which would look like broken JSON."""
        if b"\0" in self.head[:4]:
            raise self.error("not UTF-8 text", "Save it as UTF-8.", line=1)
        decode_utf8(self.head[: self.head.rfind(b"\n") + 1], self.name)

    def _skip_cut_record(self, records: Iterable[JsonRecord]) -> Iterator[JsonRecord]:
        self.was_cut = yield from skip_cut_record(records)

    def _split_records(self) -> Iterator[JsonRecord]:
        if not _is_json_lines(self.head):
            content = self.read_all().removeprefix(codecs.BOM_UTF8)
            return _split_document(JsonRecord(self.name, 1, content))
        lines = self.lines()
        first = [
            JsonRecord(self.name, number, data)
            for number, line in islice(lines, 3)
            if (data := line.removeprefix(codecs.BOM_UTF8)) and not data.isspace()
        ]
        if len(first) == 1:  # a single line may be a list of records
            return _split_document(first[0])
        return chain(first, (JsonRecord(self.name, number, line) for number, line in lines))

    def _extend_record(self, record: io.BytesIO, piece: bytes, line: int | None) -> None:
        record.write(piece)
        if record.tell() > MAX_RECORD_BYTES:
            remedy = "Split it, or write JSON lines with a smaller record on each."
            raise self.error(TOO_LARGE, remedy, line)

    def _read_stream(self, size: int) -> bytes:
        try:
            piece = self._stream.read(size)
        except _READ_ERRORS as error:
            raise _explain_read_error(error, self.name) from None
        self._bytes_read += len(piece)
        if self._compressed and self._bytes_read > max(
            MIN_GZIP_BOMB_BYTES, MAX_GZIP_RATIO * self._compressed.bytes_read
        ):
            problem = f"decompresses beyond the limit of {MAX_GZIP_RATIO} times its size"
            raise self.error(problem, "If you trust the file, decompress it first.")
        return piece


class LineRange(InputFile):
    """The lines of a JSON lines file that begin at a byte from `start` up to, but not at, `end`.

    Only `records` keeps to the range. Their line numbers are unknown.
    """

    def __init__(self, name: str, stream: IO[bytes], start: int, end: int) -> None:
        super().__init__(name, stream)
        self._file, self._start, self._end = stream, start, end

    def records(self, *, allow_cut: bool = False) -> Iterator[JsonRecord]:
        """Yield the records in the range. `allow_cut` applies to the whole file's last record."""
        stream = self._file
        tail_start = stream.seek(max(stream.seek(0, os.SEEK_END) - HEAD_BYTES, 0))
        content_end = tail_start + len(stream.read().rstrip())
        stream.seek(max(self._start - 1, 0))
        if self._start:
            stream.readline(MAX_RECORD_BYTES)
        position = stream.tell()
        while position < self._end and (line := stream.readline(MAX_RECORD_BYTES + 1)):
            record = JsonRecord(self.name, None, line.removeprefix(codecs.BOM_UTF8))
            if len(line) > MAX_RECORD_BYTES:
                raise record.error(TOO_LARGE)
            is_first, position = position == 0, position + len(line)
            if not record.data.lstrip():
                continue
            if allow_cut and not is_first and position >= content_end and _is_cut(record):
                notify_cut(self.name)
            else:
                yield record


class _Counter:
    """Counts the bytes that are decompressed, since a pipe cannot tell its position."""

    closed = False

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.bytes_read = 0

    def read(self, size: int) -> bytes:
        piece = self._stream.read(size)
        self.bytes_read += len(piece)
        return piece

    def close(self) -> None:
        """Do nothing: whoever opened the stream closes it."""


@contextmanager
def open_input(path: StrPath) -> Iterator[InputFile]:
    """Open a file, or standard input for "-". Any failure to read it becomes an `InputError`."""
    path = os.fspath(path)
    name = "standard input" if path == STDIN else path
    try:
        with (
            _open_binary(path) as stream,
            _decompress(stream) as (content, counter),
            closing(InputFile(name, content, counter)) as file,
        ):
            yield file
    except _READ_ERRORS as error:
        raise _explain_read_error(error, name) from None


def is_regular_file(path: StrPath) -> bool:
    """Return whether a file can be read twice, which a pipe cannot."""
    return os.fspath(path) != STDIN and os.path.isfile(path)  # noqa: PTH113 - `Path` is slow


def read_text(path: StrPath) -> str:
    """Return the text of the file at a path."""
    with open_input(path) as file:
        return file.read_text()


def read_json(path: StrPath) -> Json:
    """Return the one JSON value in a file."""
    text = read_text(path)
    if not text.strip():
        raise InputError("the file is empty", file=path, remedy="It should hold JSON.")
    return JsonRecord(os.fspath(path), 1, text.encode()).value()


def skip_cut_record(records: Iterable[JsonRecord]) -> Generator[JsonRecord, None, bool]:
    """Yield records, but skip the last with a notice if it is cut off and not the only one.

    Return whether it was skipped.
    """
    records = iter(records)
    last = next(records, None)
    if last is None:
        return False
    is_only = True
    try:
        for record in records:
            yield last
            last, is_only = record, False
    except CutOffError:  # documents in a row are parsed as they are split
        yield last
        notify_cut(last.file)
        return True
    if not is_only and _is_cut(last):
        notify_cut(last.file)
        return True
    yield last
    return False


def notify_cut(file: str | None) -> None:
    """Log the notice that a file's last record was skipped because it is cut off."""
    log_notice(file, "the last record is cut off, so only those before it were read")


@contextmanager
def limit_notices(*, muted: bool = False) -> Iterator[None]:
    """In the block, log each notice once for a few files, and at its end count the others.

    `muted` logs none, for a look at files that will be read again.
    """
    files: defaultdict[str, set[str]] = defaultdict(set)

    def is_shown(record: logging.LogRecord) -> bool:
        if not hasattr(record, "notice"):
            return True
        file, notice = record.notice
        is_new = file not in files[notice]
        files[notice].add(file)
        return is_new and not muted and len(files[notice]) <= MAX_FILES_PER_NOTICE

    _log.addFilter(is_shown)
    try:
        yield
    finally:
        _log.removeFilter(is_shown)
    for notice, names in files.items():
        if not muted and (rest := len(names) - MAX_FILES_PER_NOTICE) > 0:
            _log.warning("%s: %s", pluralize(rest, "more file"), notice)


def log_notice(file: str | None, notice: str) -> None:
    """Log a notice about a file, in the form that `limit_notices` counts."""
    _log.warning("%s: %s", file, notice, extra={"notice": (file, notice)})


def _open_binary(path: str) -> io.BufferedReader:
    if path == STDIN:
        return open(sys.stdin.fileno(), "rb", closefd=False)
    try:
        return open(path, "rb")  # noqa: PTH123 - `Path` is slow for 100,000 files
    except OSError:
        if Path(path).is_dir():
            raise InputError("this is a folder", file=path, remedy="Name a file in it.") from None
        raise


@contextmanager
def _decompress(stream: io.BufferedReader) -> Iterator[tuple[IO[bytes], _Counter | None]]:
    """Yield a stream's content and, if that is compressed, the count of the bytes read for it."""
    start, counter = stream.peek(len(_ZSTD_MAGIC)), _Counter(stream)
    if start.startswith(_GZIP_MAGIC):
        with gzip.open(counter) as content:  # type: ignore[call-overload]
            yield content, counter
    elif start.startswith(_ZSTD_MAGIC):
        import pyarrow as pa

        with pa.CompressedInputStream(pa.PythonFile(counter, "r"), "zstd") as content:
            yield content, counter
    else:
        yield stream, None


def _explain_read_error(error: Exception, name: str) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError("no such file or folder", file=name, remedy="Check the path.")
    if isinstance(error, OSError) and error.strerror:
        return InputError(f"cannot be read: {error.strerror}", file=name)
    remedy = "Copy or compress it again."
    return InputError("the compressed data is cut off or damaged", file=name, remedy=remedy)


def _is_cut(record: JsonRecord) -> bool:
    try:
        record.fields()
    except InputError as error:  # the reader will report any other
        return isinstance(error, CutOffError)
    return False


def _is_json_lines(head: bytes) -> bool:
    """Return whether a file has one record per line, even if one of its first two is broken."""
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


def _split_document(whole: JsonRecord) -> Iterator[JsonRecord]:
    """Yield the items of a list, each of several documents in a row, or else the one document."""
    if not whole.data or whole.data.isspace():
        return
    indent = whole.data[: len(whole.data) - len(whole.data.lstrip())]
    try:
        _check_syntax(whole.data)
    except (ValueError, RecursionError):
        documents = whole.split_documents()
        first = next(documents)
        if not first.data.startswith(b"["):
            yield from chain([first], documents)
        elif second := next(documents, None):
            yield from chain([first, second], documents)
        else:
            yield from _split_list(first)
        return
    if whole.data.startswith(b"[", len(indent)):
        yield from _split_list(whole)
    else:
        yield JsonRecord(whole.file, (whole.line or 1) + indent.count(b"\n"), whole.data)


def _split_list(array: JsonRecord) -> Iterator[JsonRecord]:
    """Yield the items of a JSON list, each with the line that it starts on."""
    line, start, end = array.line or 1, 0, array.data.index(b"[") + 1
    for item in map(bytes, decode_items(array.data)):
        previous, start = start, array.data.index(item[:1], end)
        end = start + len(item)
        line += array.data.count(b"\n", previous, start)
        yield JsonRecord(array.file, line, item)
