"""Reads, writes and edits the lines of a journal file.

The first line is a header that names the fields. Each further line is `[CHECKSUM,RECORD]`:

- A span is an array of its fields. Its history is a list of `[THREAD,START,STOP]`.
- `{"message": NUMBER, "text": JSON}` defines a message, before the first span that needs it.
- `{"thread": NUMBER, "at": LENGTH, "add": [NUMBER...]}` appends messages to a thread.
- An erased span is `null`, and an erased message has no text.

Format 1 has only spans, and no checksums.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, Final, NamedTuple, TypeAlias
from zlib import crc32

import msgspec
from msgspec.structs import astuple

from spangate.message_history import History, MessagePool, ThreadSlice
from spangate.store import layout
from spangate.store.checksums import damage_error, encode_line, is_intact_line
from spangate.trajectory import Span

_Record: TypeAlias = Span | dict[str, Any]  # a span, or a message

_FIELDS: Final = list(Span.__struct_fields__)
_HISTORY_POSITION: Final = _FIELDS.index("history")
_TUPLE_POSITIONS: Final = [n for n, default in enumerate(astuple(Span("", ""))) if default == ()]
# These take the place of a message's text, which is JSON and therefore never equal to them.
_ERASED: Final = ""
_LOST: Final = "?"  # its line has been deleted from the file
_DAMAGE_REMEDY: Final = (
    "Restore it from a copy, delete that line, or move the file out of the store"
)

_encode: Final = msgspec.json.Encoder().encode
_decode: Final = msgspec.json.Decoder().decode


def _encode_header(version: int, fields: list[str]) -> bytes:
    content = {"format": version, "fields": fields}
    return _encode(content | {"checksum": crc32(_encode(content))}) + b"\n"


HEADER: Final = _encode_header(layout.FORMAT, _FIELDS)


def list_journals(folder: Path) -> list[Path]:
    """Return the journals in a folder, the oldest first."""
    return sorted(folder.glob(f"*{layout.JOURNAL_SUFFIX}"))


def encode_spans(spans: Iterable[Span]) -> bytes:
    """Return lines for these spans that depend on no earlier lines."""
    return JournalEncoder().encode(spans)


def read_journal(journal: Path, *, skip_damage: bool = False) -> tuple[list[Span], int]:
    """Return the spans in a journal, and the number of bytes that were read."""
    reader = JournalReader(journal, skip_damage=skip_damage)
    return reader.read_spans(), reader.offset


class JournalEncoder:
    """Encodes the lines of one file, in which each message is written once.

    Messages and threads are numbered from `first_number`. Writers that share a file must start
    far apart.
    """

    def __init__(self, first_number: int = 0) -> None:
        self.pool = MessagePool()
        self._numbers = count(first_number)
        self._message_numbers: dict[str, int] = {}
        # By `id(thread)`: the thread, to keep that id in use; its number; and its written length.
        self._threads: dict[int, tuple[list[str], int, int]] = {}

    def encode(self, spans: Iterable[Span]) -> bytes:
        """Return the lines to append. Call `forget` if they do not reach the file."""
        lines: list[bytes] = []
        for span in spans:
            row = astuple(span)
            if span.history is not None:
                slices = [
                    (self._encode_thread(thread, lines), start, stop)
                    for thread, start, stop in self.pool.share(span.history.messages()).slices
                ]
                row = (*row[:_HISTORY_POSITION], slices, *row[_HISTORY_POSITION + 1 :])
            lines.append(encode_line(_encode(row)))
        return b"".join(lines)

    def forget(self) -> None:
        """Stop referring to anything that was encoded so far."""
        self.pool.empty()
        self._message_numbers, self._threads = {}, {}

    def _encode_thread(self, thread: list[str], lines: list[bytes]) -> int:
        """Append what the file lacks of a thread to `lines`, and return its number."""
        _, number, written = self._threads.get(id(thread)) or (thread, next(self._numbers), 0)
        if written < len(thread):
            added = [self._encode_message(text, lines) for text in thread[written:]]
            lines.append(encode_line(_encode({"thread": number, "at": written, "add": added})))
            self._threads[id(thread)] = thread, number, len(thread)
        return number

    def _encode_message(self, text: str, lines: list[bytes]) -> int:
        if (number := self._message_numbers.get(text)) is None:
            number = self._message_numbers[text] = next(self._numbers)
            lines.append(encode_line(_encode({"message": number, "text": text})))
        return number


class JournalLine(NamedTuple):
    """Where a record is in its file."""

    offset: int
    length: int


class JournalReader:
    """Reads a journal that may still be growing, each time from where it last stopped."""

    def __init__(self, journal: Path, *, skip_damage: bool = False) -> None:
        self.offset = 0
        self.has_checksums = True
        self.fields = _FIELDS  # as the header names them
        self._journal, self._skip_damage = journal, skip_damage
        self._line_start = self._lines_read = 0
        self._messages: dict[int, str] = {}
        self._threads: dict[int, list[str]] = {}
        self._new_message_chars = 0  # since the last span with a history
        self._has_missing_messages = False

    def read_spans(self) -> list[Span]:
        """Return the spans that are new. A damaged journal is an InputError."""
        return [record for record in self._read_records() if type(record) is Span]

    def read_lines(self) -> list[tuple[JournalLine, _Record]]:
        """Return the spans and messages that are new, each with its place in the file."""
        return [
            (JournalLine(self._line_start, self.offset - self._line_start), record)
            for record in self._read_records()
        ]

    def _read_records(self) -> Iterator[_Record]:
        for pause_s in (0.01, 0.1, None):
            if (yield from self._read_until_damage()):
                return
            if pause_s:
                time.sleep(pause_s)  # a prune may be in the middle of erasing the line
        raise damage_error(self._journal, _DAMAGE_REMEDY, self._lines_read + 1)

    def _read_until_damage(self) -> Generator[_Record, None, bool]:
        """Yield records, and return whether the end of the file was reached."""
        with self._journal.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                self._line_start, is_header = self.offset, not self.offset
                if not line.endswith(b"\n"):
                    # The line is torn or still being written, unless only its newline is damaged.
                    restored = line[:-1] + b"\n"
                    return is_header or not (self.has_checksums and is_intact_line(restored))
                if is_header:
                    is_valid = self._read_header(line)
                else:
                    is_valid = not self.has_checksums or is_intact_line(line)
                if not (is_valid or self._skip_damage):
                    return False
                self.offset += len(line)
                self._lines_read += 1
                if is_valid and not is_header and (record := self._decode_record(line)):
                    yield record
        return True

    def _read_header(self, line: bytes) -> bool:
        """Take the format and the fields from the header. Return whether it is valid."""
        try:
            header = _decode(line)
            version, fields = header["format"], header["fields"]
        except (ValueError, TypeError, KeyError):
            return False
        if "checksum" in header and line != _encode_header(version, fields):
            return False
        layout.check_format(version, self._journal)
        self.has_checksums = version != 1
        if fields != _FIELDS:
            self.fields = fields
        return "checksum" in header or version == 1

    def _decode_record(self, line: bytes) -> _Record | None:
        if not self.has_checksums:
            try:
                return self._decode_span(_decode(line))
            except (ValueError, TypeError, IndexError):
                return None  # erased, or never written out before a power cut
        record = _decode(line)[1]
        if not isinstance(record, dict):
            return record and self._decode_span(record)
        if "thread" in record:
            self._extend_thread(record["thread"], record["at"], record["add"])
            return None
        text = self._messages[record["message"]] = record.get("text", _ERASED)
        self._new_message_chars += len(text)
        return record

    def _extend_thread(self, number: int, at: int, added: list[int]) -> None:
        thread = self._threads[number] = self._threads.get(number, []) if at else []
        messages = [_LOST] * (at - len(thread)) + [self._messages.get(n, _LOST) for n in added]
        self._has_missing_messages |= _LOST in messages or _ERASED in messages
        thread += messages

    def _decode_span(self, row: list[Any]) -> Span | None:
        if self.fields is not _FIELDS:  # another release wrote it
            known = {name: v for name, v in zip(self.fields, row, strict=True) if name in _FIELDS}
            row = list(astuple(Span(**known)))
        for position in _TUPLE_POSITIONS:
            row[position] = tuple(row[position] or ())
        span, bounds = Span(*row), row[_HISTORY_POSITION]
        if bounds is None:
            return span
        slices = [ThreadSlice(self._threads.get(n, []), start, stop) for n, start, stop in bounds]
        span.history, self._new_message_chars = History(slices, self._new_message_chars), 0
        messages = span.history.messages() if self._has_missing_messages else []
        if _ERASED in messages:
            return None  # its writer had not yet seen the erasure, and has written it again since
        if _LOST in messages or any(stop > len(thread) for thread, _, stop in slices):
            span.history, span.input_cut = None, True
        return span


def edit_journal(journal: Path, change: Callable[[Span], Span | None]) -> None:
    """Replace each span with `change(span)`, and erase the messages that no span needs any more.

    `change` returns None to erase a span. A span that it changes must lose its history. This is
    safe while the journal's writer appends.
    """
    with suppress(FileNotFoundError), journal.open("r+b", buffering=0) as file:
        reader = JournalReader(journal)
        messages: list[tuple[JournalLine, dict[str, Any]]] = []
        needed = {_ERASED}

        def edit_new_lines() -> None:
            for line, record in reader.read_lines():
                if not isinstance(record, Span):
                    messages.append((line, record))
                elif (changed := change(record)) != record:
                    _overwrite_span(file, journal, reader, line, changed)
                elif record.history is not None:
                    needed.update(record.history.messages())

        edit_new_lines()
        if unneeded := [each for each in messages if each[1].get("text", _ERASED) not in needed]:
            # The writer notices a line that is not its own, and then relies on no earlier message.
            _append(journal, encode_line(b"null"))
            edit_new_lines()
            for line, message in unneeded:
                if message["text"] not in needed:
                    file.seek(line.offset)
                    file.write(encode_line(_encode({"message": message["message"]}), line.length))
        os.fsync(file.fileno())


def _overwrite_span(
    file: IO[bytes], journal: Path, reader: JournalReader, line: JournalLine, span: Span | None
) -> None:
    row = _encode(span and [getattr(span, field, None) for field in reader.fields])
    if reader.has_checksums:
        content = encode_line(row, line.length)
    else:
        content = (row if span else b"").ljust(line.length - 1) + b"\n"
    if len(content) > line.length:  # a summary is longer than the reference to its history was
        _append(journal, content)
        _overwrite_span(file, journal, reader, line, None)
    else:
        file.seek(line.offset)
        file.write(content)


def _append(journal: Path, line: bytes) -> None:
    with journal.open("ab", buffering=0) as file:
        file.write(line)
