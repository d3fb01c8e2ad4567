"""A journal file: a header line that names the fields, then records as `[CHECKSUM,RECORD]`.

A span is an array of its fields. Its history is a list of `[THREAD,START,STOP]`, and two other
records come before it as it needs them: `{"message": NUMBER, "text": JSON}` gives a message, and
`{"thread": NUMBER, "at": LENGTH, "add": [NUMBER...]}` lengthens a thread. An erased span is
`null`, and an erased message has no text. Format 1 has spans alone, and no checksums.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import GenericAlias
from typing import IO, Any, Final
from zlib import crc32

import msgspec
from msgspec.structs import astuple

from spangate.message_history import History, MessagePool, ThreadSlice
from spangate.store import layout
from spangate.store.checksums import checked_line, damaged, is_intact
from spangate.trajectory import Span

_FIELDS: Final = list(Span.__struct_fields__)
_HISTORY: Final = _FIELDS.index("history")
_TUPLES: Final = [n for n, default in enumerate(astuple(Span("", ""))) if default == ()]
_dump: Final = msgspec.json.Encoder().encode
_decode: Final = msgspec.json.Decoder().decode
# Nearly every line is one of these, and comes out ready for use.
_PLAIN_ROW: Final[Any] = GenericAlias(
    tuple,
    tuple(tuple if n in _TUPLES else None if n == _HISTORY else Any for n in range(len(_FIELDS))),
)
_decode_plain_span: Final = msgspec.json.Decoder(tuple[int, _PLAIN_ROW]).decode
_ERASED: Final = ""  # in place of a message's text, which is never empty
_LOST: Final = "?"  # the same for one whose line has been taken out of the file
_REMEDY: Final = "Restore it from a copy, delete that line, or move the file out of the store"


def _header(version: int, fields: list[str]) -> bytes:
    content = {"format": version, "fields": fields}
    return _dump(content | {"checksum": crc32(_dump(content))}) + b"\n"


HEADER: Final = _header(layout.FORMAT, _FIELDS)


class JournalEncoder:
    """Makes the lines of one file, in which each message is written once.

    Writers that share a file need numbers that lie far apart.
    """

    def __init__(self, first_number: int = 0) -> None:
        self.pool = MessagePool()
        self._numbers = count(first_number)
        self._messages: dict[str, int] = {}
        self._threads: dict[int, tuple[list[str], int, int]] = {}  # with number and length, by id

    def encode(self, spans: Iterable[Span]) -> bytes:
        """Return the lines to append. Call `forget` if they do not reach the file."""
        lines: list[bytes] = []
        for span in spans:
            row = astuple(span)
            if span.history is not None:
                shared = self.pool.share(span.history.messages()).slices
                slices = [(self._thread(thread, lines), *bounds) for thread, *bounds in shared]
                row = (*row[:_HISTORY], slices, *row[_HISTORY + 1 :])
            lines.append(checked_line(_dump(row)))
        return b"".join(lines)

    def forget(self) -> None:
        """Refer to nothing that was written so far."""
        self.pool.empty()
        self._messages, self._threads = {}, {}

    def _thread(self, thread: Any, lines: list[bytes]) -> int:
        _, number, written = self._threads.get(id(thread)) or (thread, next(self._numbers), 0)
        if written < len(thread):
            added = [self._message(text, lines) for text in thread[written:]]
            lines.append(checked_line(_dump({"thread": number, "at": written, "add": added})))
            self._threads[id(thread)] = thread, number, len(thread)
        return number

    def _message(self, text: str, lines: list[bytes]) -> int:
        if (number := self._messages.get(text)) is None:
            number = self._messages[text] = next(self._numbers)
            lines.append(checked_line(_dump({"message": number, "text": text})))
        return number


class _Record(msgspec.Struct, gc=False):
    offset: int
    length: int
    content: Span | dict[str, Any]  # a span, or a message


class JournalReader:
    """Reads a journal, each time from where it last stopped."""

    def __init__(self, journal: Path, *, skip_damage: bool = False) -> None:
        self.offset = self._line_start = 0
        self.checked = True  # its lines have checksums
        self.fields = _FIELDS
        self._journal, self._skip_damage = journal, skip_damage
        self._lines = 0
        self._messages: dict[int, str] = {}
        self._threads: dict[int, list[str]] = {}
        self._added = 0
        self._has_holes = False

    def spans(self) -> list[Span]:
        """Return the spans that are new. A damaged journal raises an InputError."""
        return [content for content in self._contents() if type(content) is Span]

    def records(self) -> Iterator[_Record]:
        """Yield the spans and messages that are new, each with its place in the file."""
        for content in self._contents():
            yield _Record(self._line_start, self.offset - self._line_start, content)

    def _contents(self) -> Iterator[Span | dict[str, Any]]:
        for pause_s in (0.01, 0.1, None):
            if (yield from self._until_damage()):
                return
            if pause_s:
                time.sleep(pause_s)  # a prune may be in the middle of erasing the line
        raise damaged(self._journal, _REMEDY, self._lines + 1)

    def _until_damage(self) -> Generator[Span | dict[str, Any], None, bool]:
        """Says whether it got to the end, where a line may be torn or still being written."""
        with self._journal.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                offset = self._line_start = self.offset
                if not line.endswith(b"\n"):  # unless that byte itself is the damage
                    return not (offset and self.checked and is_intact(line[:-1] + b"\n"))
                valid = (not self.checked or is_intact(line)) if offset else self._read_header(line)
                if not (valid or self._skip_damage):
                    return False
                self.offset += len(line)
                self._lines += 1
                if offset and valid and (content := self._content(line)):
                    yield content
        return True

    def _read_header(self, line: bytes) -> bool:
        try:
            header = _decode(line)
            version, fields = header["format"], header["fields"]
        except (ValueError, TypeError, KeyError):
            return False
        if "checksum" in header and line != _header(version, fields):
            return False
        layout.check_format(version, self._journal)
        self.checked, self.fields = version != 1, _FIELDS if fields == _FIELDS else fields
        return "checksum" in header or version == 1

    def _content(self, line: bytes) -> Span | dict[str, Any] | None:
        if not self.checked:
            try:
                return self._span(_decode(line))
            except (ValueError, TypeError, IndexError):
                return None  # blanked, or never written out before a power cut
        if self.fields is _FIELDS:
            try:
                return Span(*_decode_plain_span(line)[1])
            except msgspec.ValidationError:
                pass  # it is another record, or has a history or a value of an odd type
        record = _decode(line)[1]
        if not isinstance(record, dict):
            return record and self._span(record)
        if "thread" in record:
            self._lengthen(record["thread"], record["at"], record["add"])
            return None
        text = self._messages[record["message"]] = record.get("text", _ERASED)
        self._added += len(text)
        return record

    def _lengthen(self, number: int, at: int, added: list[int]) -> None:
        thread = self._threads[number] = self._threads.get(number, []) if at else []
        more = [_LOST] * (at - len(thread)) + [self._messages.get(n, _LOST) for n in added]
        self._has_holes |= _LOST in more or _ERASED in more
        thread += more

    def _span(self, row: list[Any]) -> Span | None:
        if self.fields is not _FIELDS:  # it is another release's
            known = {n: value for n, value in zip(self.fields, row, strict=True) if n in _FIELDS}
            row = list(astuple(Span(**known)))
        for position in _TUPLES:
            row[position] = tuple(row[position] or ())
        span = Span(*row)
        return span if row[_HISTORY] is None else self._with_history(span, row[_HISTORY])

    def _with_history(self, span: Span, bounds: list[list[int]]) -> Span | None:
        slices = [ThreadSlice(self._threads.get(n, []), start, stop) for n, start, stop in bounds]
        span.history, self._added = History(slices, self._added), 0
        messages = span.history.messages() if self._has_holes else []
        if _ERASED in messages:
            return None  # its writer had not yet seen the erasure, and has written it again since
        if _LOST in messages or any(stop > len(thread) for thread, _, stop in slices):
            span.history, span.input_cut = None, True
        return span


def encode(spans: Iterable[Span]) -> bytes:
    """Return lines that depend on no earlier ones."""
    return JournalEncoder().encode(spans)


def list_journals(workspace: Path) -> list[Path]:
    """Return the journals in a folder, the oldest first."""
    return sorted(workspace.glob(f"*{layout.JOURNAL_SUFFIX}"))


def read_journal(journal: Path, *, skip_damage: bool = False) -> tuple[list[Span], int]:
    """Return the spans in a journal, and the number of bytes that they took."""
    reader = JournalReader(journal, skip_damage=skip_damage)
    return reader.spans(), reader.offset


def edit_journal(journal: Path, change: Callable[[Span], Span | None]) -> None:
    """Erase or shorten spans, and erase the messages that no span is left to need.

    This is safe while the journal's writer appends. A span that changes must lose its history.
    """
    with suppress(FileNotFoundError), journal.open("r+b", buffering=0) as file:
        reader = JournalReader(journal)
        messages: list[tuple[_Record, dict[str, Any]]] = []
        needed: set[str] = {_ERASED}

        def read_on() -> None:
            for record in list(reader.records()):
                if not isinstance(span := record.content, Span):
                    messages.append((record, span))
                elif (changed := change(span)) != span:
                    _replace(file, journal, record, changed, reader)
                elif span.history is not None:
                    needed.update(span.history.messages())

        read_on()
        if unneeded := [each for each in messages if each[1].get("text", _ERASED) not in needed]:
            # The writer notices a line that is not its own, and then relies on no earlier message.
            _append(journal, checked_line(b"null"))
            read_on()
            for record, message in unneeded:
                if message["text"] not in needed:
                    file.seek(record.offset)
                    file.write(checked_line(_dump({"message": message["message"]}), record.length))
        os.fsync(file.fileno())


def _replace(
    file: IO[bytes], journal: Path, record: _Record, span: Span | None, reader: JournalReader
) -> None:
    row = _dump(span and [getattr(span, field, None) for field in reader.fields])
    if reader.checked:
        line = checked_line(row, record.length)
    else:
        line = (row if span else b"").ljust(record.length - 1) + b"\n"
    if len(line) > record.length:  # a summary is longer than the history that it stands for
        _append(journal, line)
        _replace(file, journal, record, None, reader)
    else:
        file.seek(record.offset)
        file.write(line)


def _append(journal: Path, line: bytes) -> None:
    with journal.open("ab", buffering=0) as file:
        file.write(line)
