"""The encodings that can hide a secret, and the way back from a decoded text to the original."""

from __future__ import annotations

import re
from base64 import b64decode
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Final, NamedTuple

from spangate.text import lazy_regex

# Numbers and signs as Chinese and Japanese keyboards type them.
NARROW: Final = dict(zip("＋－＝＠０１２３４５６７８９", "+-=@0123456789", strict=True))

_SIMPLE: Final = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"/": b"/", b"033": b"\x1b"}
_NARROW: Final = {wide.encode(): narrow.encode() for wide, narrow in NARROW.items()}
_ENTITIES: Final = {
    name.encode(): character.encode()
    for name, character in zip(
        ("quot", "apos", "amp", "lt", "gt", "nbsp", "commat", "equals", "colon"),
        "\"'&<> @=:",
        strict=True,
    )
}


class TextEncoding(NamedTuple):
    """One way to spell characters."""

    hint: str  # for RE2: matches where decoding could bring something to light
    escape: re.Pattern[bytes]
    decode: Callable[[re.Match[bytes]], bytes]


def _numbered(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if code in _SIMPLE:
        return _SIMPLE[code]
    number = int(code.lstrip(b"ux"), 16)
    if code.startswith(b"u"):
        return chr(number).encode(errors="replace")
    return bytes([min(number, 0xFE)])  # 0xFF masks pseudonyms


def _entity(match: re.Match[bytes]) -> bytes:
    name = match[1]
    if name in _ENTITIES:
        return _ENTITIES[name]
    number = int(name[2:], 16) if name[1:2] in b"xX" else int(name[1:])
    return chr(number).encode(errors="replace")


BACKSLASHES: Final = TextEncoding(
    r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|/|033)",
    # Any number of backslashes, since each level of quoting doubles them.
    lazy_regex(rb"\\(?<!\\\\)\\*([nrt/]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|033(?=\[))"),
    _numbered,
)
PERCENT: Final = TextEncoding(
    r"%[0-9a-fA-F]{2}", lazy_regex(rb"%(?:25){0,3}([0-9a-fA-F]{2})"), _numbered
)
# A command's arguments, printed as a list.
ARGUMENT_LIST: Final = TextEncoding(
    r"""', ?'-|", ?\\*"-""", lazy_regex(rb"""["'], ?["']"""), lambda _: b" "
)
TERMINAL_COLOURS: Final = TextEncoding(
    r"\x1b", lazy_regex(rb"\x1b(?:\[[0-9;:?]{0,40}[A-Za-z]|\(B)"), lambda _: b""
)
# What `cat -n`, `grep -n`, a diff, a quoted mail and `docker compose` put before each line. It
# would hide how the lines are indented and aligned.
_MARGIN: Final = r" {1,6}\d{1,6}\t| {0,6}\d{1,6}→|\d{1,5}:|> |[a-z-]{1,24}[_-]\d\d? {1,12}\| |\+"
TWO_MARGINS: Final = rf"(?:^|\n)(?:{_MARGIN})[^\n]*\n(?:{_MARGIN})"  # one may be chance
MARGINS: Final = TextEncoding(
    rf"\n(?:{_MARGIN})",
    lazy_regex(rf"(?m)^(?:{_MARGIN})(?<!\+(?=[\d(+-]))".encode()),
    lambda match: b" " if match[0] == b"+" else b"",  # as wide as a diff's unchanged lines
)
_ENTITY_NAMES: Final = "|".join(name.decode() for name in _ENTITIES)
HTML_ESCAPES: Final = TextEncoding(
    rf"&(?:{_ENTITY_NAMES}|#\d+|#[xX][0-9a-fA-F]+);",
    lazy_regex(rb"&(?:amp;){0,2}(%s|#\d{1,5}|#[xX][0-9a-fA-F]{1,4});" % _ENTITY_NAMES.encode()),
    _entity,
)
WIDE_OR_INVISIBLE: Final = TextEncoding(
    r"[０-９＝＠\x{200b}\x{2060}]",
    lazy_regex(rb"\xef\xbc[\x8b\x8d\x90-\x99\x9d\xa0]|\xe2\x80\x8b|\xe2\x81\xa0"),
    lambda match: _NARROW.get(match[0], b""),
)

# For RE2: the start of base64 whose first twelve bytes are ASCII text. Ids and words never are.
_TEXT_QUAD: Final = r"[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589][\w+/-]"
BASE64_TEXT: Final = rf"(?:^|[^A-Za-z0-9+]|\\[nrt]|(?:\n|\\n)\+)((?:{_TEXT_QUAD}){{4}})"
_BASE64_RUN: Final = lazy_regex(
    rb"(?:[\w+/-]{60,76}\r?\n[ \t]*(?=[\w+/-]+=*(?:[\r\n\"']|\Z)))*[\w+/-]+=*"
)


class DecodedText:
    """A text with one encoding's escapes decoded."""

    def __init__(self, original: bytes, encoding: TextEncoding) -> None:
        self._ends = [0]  # of each escape that changes the length, in the decoded text
        self._shifts = [0]
        self._vanished: set[int] = set()  # the escapes that decode to nothing

        def decode(match: re.Match[bytes]) -> bytes:
            character = encoding.decode(match)
            start, end = match.span()
            if len(character) != end - start:
                if not character:
                    self._vanished.add(len(self._ends))
                self._ends.append(start - self._shifts[-1] + len(character))
                self._shifts.append(end - self._ends[-1])
            return character

        self.text = encoding.escape.sub(decode, original)

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """Return where a range stands in the original, without colour codes at its edges."""
        first = bisect_right(self._ends, start) - 1
        last = bisect_left(self._ends, end)
        if last == len(self._ends) or self._ends[last] > end or last in self._vanished:
            last -= 1
        return start + self._shifts[first], end + self._shifts[last]


def base64_run(text: bytes, start: int) -> tuple[int, bytes | None]:
    """Return where the base64 that begins at `start` ends, and its content if that is text."""
    run = _BASE64_RUN.match(text, start)
    return (run.end(), base64_text(run[0])) if run else (start + 1, None)


def base64_text(encoded: bytes) -> bytes | None:
    """Return the text that base64 holds, or None if it holds something else."""
    digits = encoded.translate(None, b"= \t\r\n")
    try:
        decoded = b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + b"==", b"-_")
    except ValueError:
        return None
    start = decoded[:200].decode(errors="replace")[:-1]  # the last character may be cut
    return decoded if "".join(start.split()).isprintable() and "\ufffd" not in start else None
