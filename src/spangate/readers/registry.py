"""The `Reader` base class, the installed readers, and the one way from a file to redacted spans."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec.structs import asdict

from spangate.dialects import normalize_and_redact
from spangate.dialects.raw_span import RawLog, RawSpan
from spangate.errors import InputError
from spangate.files import StrPath
from spangate.json_record import MIB, TOO_DEEP, CutOffError, JsonRecord
from spangate.otlp.ids import SPAN_DIGITS, TRACE_DIGITS, InvalidIdError, parse_id, require_id
from spangate.plugins import (
    PluginError,
    blame_plugin,
    check_attributes,
    describe_crash,
    is_plugin,
    load_extensions,
)
from spangate.readers.input_file import InputFile, LineRange, is_regular_file, open_input
from spangate.readers.run_builder import RunBuilder
from spangate.redaction import Redactor
from spangate.text import lazy_regex
from spangate.trajectory import Span

ENTRY_POINT_GROUP: Final = "spangate.readers"
# More than one, so that an odd first line gets an error of its own instead of failing the file.
MAX_RECORDS_TRIED: Final = 10

_JSON_AFTER_TEXT: Final = re.compile(rb'\n[{\[]\s*["{]')  # under a title, comment or code fence
_KEY_OF_RUNS: Final = lazy_regex(
    rb'(?i)"(?:role|messages|steps|node|trajectory|spans|resource\w+|(?:case|trace|session)_?id)"'
)
_COMMENT_OR_LAST_COMMA: Final = lazy_regex(
    rb'(?s)("(?:[^"\\]|\\.)*"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*[}\]])'
)


class Reader:
    """Recognizes the files of one format by their content, and reads them.

    Override `read`, and `matches_record` for a JSON format or `matches_file` for any other. One
    instance reads every file, so it should keep no state.
    """

    title: str = ""
    """The format's name, as in "spangate reads TITLE"."""

    suffixes: tuple[str, ...] = (".json", ".jsonl", ".ndjson")
    """In a folder, a file with such a suffix is an error, not skipped, if it is neither valid JSON
    nor recognized. So leave out a suffix that unrelated files have too, such as ".csv"."""

    precedence: int = 100
    """Readers are asked from the highest down. A format that others resemble needs a low one."""

    splittable: bool = False
    """Whether each line stands alone, so that workers can share a large file that `matches_file`
    has recognized."""

    yields_spans: bool = False
    """Whether `read` yields traced spans rather than runs. Saying so only saves time."""

    def matches_file(self, file: InputFile) -> bool:
        """Return whether `file.head` shows this format. Do not read from the file here."""
        return False

    def matches_record(self, record: JsonRecord) -> bool:
        """Return whether one of a file's first JSON records shows this format.

        This is asked only if no reader matches the file itself. `read` must then use `records`.
        """
        return False

    def read(self, file: InputFile) -> Iterable[RunBuilder | RawSpan | RawLog]:
        """Yield the file's runs, or its OpenTelemetry spans. The caller redacts them."""
        raise NotImplementedError

    def find_linked_files(self, file: InputFile) -> Iterable[StrPath]:
        """Return the other files that `read` takes in with this one, so that none counts twice.

        This is asked for files of every format, so check `file.head` before reading further.
        """
        return ()


class UnknownFormatError(InputError):
    """A file is not broken, but no reader knows its format."""


@cache
def load_readers() -> tuple[Reader, ...]:
    """Return the readers in `formats/` and those of installed plugins, by falling precedence."""
    found = load_extensions(Reader, "spangate.readers.formats", ENTRY_POINT_GROUP)
    readers = [_PluginReader(reader) if is_plugin(reader) else reader for reader in found]
    return tuple(sorted(readers, key=lambda reader: -reader.precedence))


def find_reader(file: InputFile) -> Reader:
    """Return the reader for a file, or raise an error that says why there is none."""
    readers = load_readers()
    for reader in readers:
        if reader.matches_file(file):
            return reader
    if archive := file.archive_format:
        remedy = "Unpack it, or use gzip."
        raise UnknownFormatError(f"{archive} files are not read", file=file.name, remedy=remedy)
    file.require_utf8()
    start = file.head.lstrip()
    if start and not start.startswith((b"{", b"[")) and not _JSON_AFTER_TEXT.search(start):
        raise _unknown_format("not JSON, nor in any other format that spangate knows", file)
    first_line = None
    for record in file.peek_records(MAX_RECORDS_TRIED):
        first_line = first_line or record.line
        record.fields()  # raises if the record is not valid JSON
        for reader in readers:
            if reader.matches_record(record):
                return reader
    if first_line is None:
        raise _unknown_format("the file is empty", file)
    raise _unknown_format("this JSON is not in a format that spangate knows", file, first_line)


def read_spans(path: StrPath, redactor: Redactor) -> Iterator[Span]:
    """Yield a file's spans, normalized and redacted. The same content gives the same spans."""
    with open_input(path) as file:
        yield from _read_and_redact(file, redactor)


def can_split(path: StrPath) -> bool:
    """Return whether `read_range` can read a file in pieces."""
    if not is_regular_file(path):
        return False
    with open_input(path) as file:
        reader = next((reader for reader in load_readers() if reader.matches_file(file)), None)
        return reader is not None and reader.splittable and file.is_plain_json_lines


def holds_spans(path: StrPath) -> bool:
    """Return whether a regular file's reader says that it yields traced spans."""
    with open_input(path) as file:
        return find_reader(file).yields_spans


def read_range(path: StrPath, start: int, end: int, redactor: Redactor) -> Iterator[Span]:
    """Yield the spans of the lines that begin at a byte from `start` up to, but not at, `end`."""
    try:
        with Path(path).open("rb", buffering=MIB) as stream:
            yield from _read_and_redact(LineRange(os.fspath(path), stream, start, end), redactor)
    except InputError:
        # Only by reading from the top can the error name its line.
        with open_input(path) as file:
            for _ in find_reader(file).read(file):
                pass
        raise


def may_hold_runs(path: str) -> bool:
    """Return whether a file that was found in a folder should be read rather than skipped.

    A file that is too broken to recognize counts if it looks like data, so that reading it will
    report the error.
    """
    start = b""
    try:
        with open_input(path) as file:
            start = file.head.lstrip()
            find_reader(file)
    except PluginError:
        raise
    except UnknownFormatError:
        is_text = bool(start) and not start.startswith((b"{", b"["))
        return is_text and _has_data_suffix(path) and not _is_commented_settings(start)
    except InputError as error:
        if isinstance(error, CutOffError) and path.endswith(".jsonl") and _is_being_written(start):
            return False
        if not start:
            return True
        if _has_data_suffix(path):
            return not _is_commented_settings(start)
        return start.startswith(b'{"') and _KEY_OF_RUNS.search(start) is not None
    return True


def drop_linked_files(paths: list[str]) -> list[str]:
    """Return these files without those that are read as part of another of them."""
    readers = load_readers()
    linked: set[str] = set()
    for path in filter(is_regular_file, paths):
        if linked and os.path.realpath(path) in linked:
            continue
        try:
            with open_input(path) as file:
                for reader in readers:
                    linked.update(map(os.path.realpath, reader.find_linked_files(file)))
        except PluginError:
            raise
        except (InputError, RecursionError):
            pass  # it will be reported when the file is read
    return [path for path in paths if os.path.realpath(path) not in linked] if linked else paths


def _read_and_redact(file: InputFile, redactor: Redactor) -> Iterator[Span]:
    try:
        found: Iterable[Any] = find_reader(file).read(file)
        for are_runs, items in groupby(found, lambda item: isinstance(item, RunBuilder)):
            if are_runs:
                for run in items:
                    yield from run.redact(redactor)
                    for notice in run.notices:
                        file.notify(notice)
            else:
                yield from normalize_and_redact(items, redactor)
    except RecursionError:
        raise file.error(TOO_DEEP) from None


def _is_being_written(content: bytes) -> bool:
    """Return whether whole lines are followed by the start of one, which is not indented."""
    return content.rpartition(b"\n")[2].startswith(b"{") and b"}\n" in content.replace(b"\r", b"")


def _is_commented_settings(content: bytes) -> bool:
    """Return whether this is JSON with comments, as editors keep settings, and holds no runs."""
    for _ in range(2):  # a comment may follow the last comma
        content = _COMMENT_OR_LAST_COMMA.sub(rb"\1", content)
    try:
        settings = msgspec.json.decode(content, type=dict)
    except (ValueError, RecursionError):
        return False
    record = JsonRecord(None, None, msgspec.json.encode(settings))
    return not any(reader.matches_record(record) for reader in load_readers())


def _has_data_suffix(path: str) -> bool:
    suffixes = Path(path.lower()).suffixes
    return any(suffix in reader.suffixes for reader in load_readers() for suffix in suffixes)


def _unknown_format(problem: str, file: InputFile, line: int | None = None) -> UnknownFormatError:
    *titles, last = (reader.title for reader in load_readers())
    remedy = f"spangate reads {', '.join(titles)} and {last}."
    return UnknownFormatError(problem, file=file.name, line=line, remedy=remedy)


class _PluginReader(Reader):
    """A user's reader, with its crashes and invalid results turned into errors that name it."""

    def __init__(self, plugin: Reader) -> None:
        check_attributes(plugin, title=str, suffixes=tuple, precedence=int)
        self._plugin = plugin
        self.title, self.suffixes = plugin.title, plugin.suffixes
        self.precedence, self.splittable = plugin.precedence, plugin.splittable
        self.yields_spans = plugin.yields_spans

    def matches_file(self, file: InputFile) -> bool:
        with self._blame_crashes(file.name):
            return self._plugin.matches_file(file)

    def matches_record(self, record: JsonRecord) -> bool:
        with self._blame_crashes(record.file):
            return self._plugin.matches_record(record)

    def find_linked_files(self, file: InputFile) -> Iterable[StrPath]:
        with self._blame_crashes(file.name):
            return [os.fspath(path) for path in self._plugin.find_linked_files(file)]

    def read(self, file: InputFile) -> Iterator[RunBuilder | RawSpan | RawLog]:
        with self._blame_crashes(file.name):
            for item in self._plugin.read(file):
                try:
                    yield _validate(item)
                except (msgspec.ValidationError, InvalidIdError) as error:
                    problem = f"yielded an invalid {type(item).__name__}: {error}"
                    raise blame_plugin(self._plugin, problem, file.name) from None

    @contextmanager
    def _blame_crashes(self, file: str | None) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise blame_plugin(self._plugin, describe_crash(self._plugin, error), file) from None


def _validate(item: object) -> RunBuilder | RawSpan | RawLog:
    """Return what a plugin yielded, having checked its types and normalized its ids."""
    if isinstance(item, RunBuilder):
        for span in item.spans:
            msgspec.convert(asdict(span), Span)
        return item
    if not isinstance(item, (RawSpan, RawLog)):
        raise msgspec.ValidationError("a reader yields RunBuilder, RawSpan or RawLog")
    raw = msgspec.convert(asdict(item), type(item))
    raw.trace_id = require_id(raw.trace_id, TRACE_DIGITS)
    raw.span_id = require_id(raw.span_id, SPAN_DIGITS)
    if isinstance(raw, RawSpan):
        raw.parent_id = parse_id(raw.parent_id or "", SPAN_DIGITS)
    return raw
