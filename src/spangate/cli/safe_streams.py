"""Keeps control characters in users' data off standard output and standard error.

Everything that a command prints passes through here, including logs, tracebacks and users' code.
"""

from __future__ import annotations

import io
import re
import sys
from typing import TYPE_CHECKING, Any, BinaryIO, Final

from spangate.report.display import STYLE_MARK
from spangate.text import escape_controls

if TYPE_CHECKING:
    from logging import LogRecord

_MARK: Final = STYLE_MARK.encode()
_CONTROL: Final = re.compile(
    rb"\x1b\[\d{1,3}%b" % _MARK  # a color of our own
    + rb"|[\x00-\x08\x0b-\x1f\x7f]|\xc2[\x80-\x9f]"  # C0 and C1
    + rb"|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]"  # line separators, and overrides of direction
)
_HARMLESS: Final = bytes({*b"\t\n", *range(0x20, 0x100)} - {0x7F, 0xC2, 0xE2})


def escape_standard_streams() -> None:
    """Make both standard streams UTF-8, and have them show control characters as `\\u001b`."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            _EscapingWriter(stream.buffer),  # type: ignore[type-var]
            "utf-8",
            "backslashreplace",
            newline="\n",
            line_buffering=bool(stream.line_buffering or getattr(stream, "write_through", False)),
            write_through=True,  # so that text and bytes keep their order
        )
        for stream in (sys.stdout, sys.stderr)
    )


def escape_log_record(record: LogRecord) -> bool:
    """Escape a log record, so that a line break in a name cannot forge a line of the log."""
    record.msg, record.args = escape_controls(record.getMessage()), None
    return True


class _EscapingWriter(io.BufferedIOBase):
    """Escapes control characters as JSON does, so that JSON output keeps its exact values."""

    def __init__(self, target: BinaryIO) -> None:
        self._target = target

    def write(self, data: Any) -> int:
        text = bytes(data)
        is_suspect = text.translate(None, _HARMLESS)  # many times faster than the pattern
        self._target.write(_CONTROL.sub(_escape, text) if is_suspect else text)
        return len(text)

    def flush(self) -> None:
        self._target.flush()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._target.fileno()

    def isatty(self) -> bool:
        return self._target.isatty()


def _escape(found: re.Match[bytes]) -> bytes:
    if found[0].endswith(_MARK):
        return found[0].removesuffix(_MARK) + b"m"
    return rb"\u%04x" % ord(found[0].decode())
