"""The encodings that can hide a secret, and the mapping from decoded text back to the original."""

from __future__ import annotations

import re
from base64 import b64decode
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property
from typing import Final

from msgspec import Struct

from spangate.text import lazy_regex


class TextEncoding(Struct, frozen=True, eq=False):
    """One way to write characters, such as `%40` for `@`.

    Attributes:
        trigger: An RE2 pattern for the prefilter. It matches where decoding may reveal something.
        escape: Matches one encoded character.
        decode: Returns what a match of `escape` stands for.
    """

    trigger: str
    escape: re.Pattern[bytes]
    decode: Callable[[re.Match[bytes]], bytes]


class DecodedText:
    """A text with one encoding undone, which can map its positions back to the original."""

    def __init__(self, original: bytes, encoding: TextEncoding) -> None:
        self._original, self._encoding = original, encoding
        self.text = encoding.escape.sub(encoding.decode, original)

    def to_original(self, start: int, end: int) -> tuple[int, int]:
        """Return where a range is in the original text, without any color codes at its edges."""
        ends, shifts, empty_escapes = self._positions
        first = bisect_right(ends, start) - 1
        last = bisect_left(ends, end)
        if last == len(ends) or ends[last] > end or last in empty_escapes:
            last -= 1
        return start + shifts[first], end + shifts[last]

    @cached_property  # few texts hold a secret, so few need this
    def _positions(self) -> tuple[list[int], list[int], set[int]]:
        # For each escape that changes the length: where it ends in the decoded text, and by how
        # much the original is ahead from there on. Then the indexes of those that leave nothing.
        ends, shifts, empty_escapes = [0], [0], set()
        for match in self._encoding.escape.finditer(self._original):
            length = len(self._encoding.decode(match))
            start, end = match.span()
            if length != end - start:
                if not length:
                    empty_escapes.add(len(ends))
                ends.append(start - shifts[-1] + length)
                shifts.append(end - ends[-1])
        return ends, shifts, empty_escapes


# ---- Encodings that are undone in a whole text

_NAMED_ESCAPES: Final = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"/": b"/", b"033": b"\x1b"}
_ENTITIES: Final = {
    b"quot": b'"',
    b"apos": b"'",
    b"amp": b"&",
    b"lt": b"<",
    b"gt": b">",
    b"nbsp": b" ",
    b"commat": b"@",
    b"equals": b"=",
    b"colon": b":",
}
_ENTITY_NAMES: Final = b"|".join(_ENTITIES)
# Digits and signs as Chinese and Japanese keyboards type them.
ASCII_BY_FULL_WIDTH: Final = dict(
    zip("＋－＝＠０１２３４５６７８９", "+-=@0123456789", strict=True)
)
# What stands before each line of a listing. It hides how the lines are indented and aligned.
_MARGIN: Final = (
    r" {1,6}\d{1,6}\t| {0,6}\d{1,6}→|\d{1,5}:"  # a line number, as from cat -n or grep -n
    r"|> "  # a quoted mail
    r"|[a-z-]{1,24}[_-]\d\d? {1,12}\| "  # a service's name, from docker compose
    r"|\+"  # a diff
)
TWO_MARGINS: Final = rf"(?:^|\n)(?:{_MARGIN})[^\n]*\n(?:{_MARGIN})"  # one could be chance


def _decode_escape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if code in _NAMED_ESCAPES:
        return _NAMED_ESCAPES[code]
    number = int(code.lstrip(b"ux"), 16)
    if code.startswith(b"u"):
        return chr(number).encode(errors="replace")
    return bytes([min(number, 0xFE)])  # 0xFF is `markers.MASK_BYTE`


def _decode_entity(match: re.Match[bytes]) -> bytes:
    name = match[1]
    if name in _ENTITIES:
        return _ENTITIES[name]
    number = int(name[2:], 16) if name[1:2] in b"xX" else int(name[1:])
    return chr(number).encode(errors="replace")


BACKSLASH_ESCAPES: Final = TextEncoding(
    trigger=r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|/|033)",
    # With any number of backslashes, since each level of quoting doubles them.
    escape=lazy_regex(rb"\\(?<!\\\\)\\*([nrt/]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|033(?=\[))"),
    decode=_decode_escape,
)
_TERMINAL_COLORS: Final = TextEncoding(
    trigger=r"\x1b",
    escape=lazy_regex(rb"\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)"),
    decode=lambda _: b"",
)
_HTML_ENTITIES: Final = TextEncoding(
    trigger=rf"&(?:{_ENTITY_NAMES.decode()}|#\d+|#[xX][0-9a-fA-F]+);",
    escape=lazy_regex(rb"&(?:amp;){0,2}(%s|#\d{1,5}|#[xX][0-9a-fA-F]{1,4});" % _ENTITY_NAMES),
    decode=_decode_entity,
)
_FULL_WIDTH_OR_INVISIBLE: Final = TextEncoding(
    trigger=r"[０-９＝＠\x{200b}\x{2060}]",
    escape=lazy_regex(rb"\xef\xbc[\x8b\x8d\x90-\x99\x9d\xa0]|\xe2\x80\x8b|\xe2\x81\xa0"),
    decode=lambda match: ASCII_BY_FULL_WIDTH.get(match[0].decode(), "").encode(),
)
LINE_MARGINS: Final = TextEncoding(
    trigger=rf"\n(?:{_MARGIN})",
    escape=lazy_regex(rf"(?m)^(?:{_MARGIN})(?<!\+(?=[\d(+-]))".encode()),  # not a phone's plus
    decode=lambda match: b" " if match[0] == b"+" else b"",  # as wide as a diff's unchanged lines
)
# They are undone in this order, each in the result of the one before.
WHOLE_TEXT_ENCODINGS: Final = (
    BACKSLASH_ESCAPES,
    _TERMINAL_COLORS,
    _HTML_ENTITIES,
    _FULL_WIDTH_OR_INVISIBLE,
    LINE_MARGINS,
)


# ---- Encodings that may be meant literally, so that a line is searched both ways

PERCENT_ESCAPES: Final = TextEncoding(
    trigger=r"%[0-9a-fA-F]{2}",
    escape=lazy_regex(rb"%(?:25){0,3}([0-9a-fA-F]{2})"),
    decode=_decode_escape,
)
# A command printed as a list, such as ['curl', '-u', 'bob:hunter2'].
ARGUMENT_LIST: Final = TextEncoding(
    trigger=r"""', ?'-|", ?\\*"-""",
    escape=lazy_regex(rb"""["'], ?["']"""),
    decode=lambda _: b" ",
)


# ---- Base64

# Four digits of base64 that decode to three bytes of ASCII text. Ids and words almost never do.
_ASCII_QUAD: Final = r"[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589][\w+/-]"
# An RE2 pattern whose group is the first twelve bytes of a text in base64.
BASE64_TEXT_START: Final = rf"(?:^|[^A-Za-z0-9+]|\\[nrt]|(?:\n|\\n)\+)((?:{_ASCII_QUAD}){{4}})"
_BASE64_RUN: Final = lazy_regex(
    rb"(?:[\w+/-]{60,76}\r?\n[ \t]*(?=[\w+/-]+=*(?:[\r\n\"']|\Z)))*"  # wrapped lines
    rb"[\w+/-]+=*"
)


def read_base64(text: bytes, start: int) -> tuple[int, bytes | None]:
    """Return where the base64 that begins at `start` ends, and its content if that is text."""
    run = _BASE64_RUN.match(text, start)
    return (run.end(), decode_base64_text(run[0])) if run else (start + 1, None)


def decode_base64_text(encoded: bytes) -> bytes | None:
    """Return the text that base64 holds, or None if it holds something else."""
    digits = encoded.translate(None, b"= \t\r\n")
    if len(digits) % 4 == 1:  # it was cut short
        digits = digits[:-1]
    try:
        decoded = b64decode(digits + b"==", b"-_")
    except ValueError:
        return None
    start = decoded[:200].decode(errors="replace")[:-1]  # the last character may be cut
    return decoded if "".join(start.split()).isprintable() and "\ufffd" not in start else None
