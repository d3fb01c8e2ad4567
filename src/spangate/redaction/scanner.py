"""Finds secrets in text: one linear scan for all shapes, then a closer look for those it saw."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any, Final, cast
from weakref import WeakSet

import re2

from spangate.errors import InputError
from spangate.redaction import encodings as escapes
from spangate.redaction.detectors.base import SPACE, Detector, SecretMatch
from spangate.redaction.detectors.by_name.detector import COMMON_NAMES, NAMES
from spangate.redaction.detectors.command_lines import COMMANDS
from spangate.redaction.detectors.credentials import CREDENTIALS
from spangate.redaction.detectors.personal_data import PERSONAL
from spangate.redaction.detectors.value_heuristics import is_password_like
from spangate.redaction.encodings import NARROW, DecodedText, TextEncoding
from spangate.redaction.markers import CUT_MARKER, KIND, PSEUDONYM
from spangate.text import lazy_regex

MAX_BASE64_DEPTH: Final = 3
MAX_SHORT: Final = 256  # bytes of a text that is cheap to scan twice
MAX_SPAN: Final = 8192  # the same in one pass; past it, a span is taken field by field
_SPANS_BEFORE_UNION: Final = 128  # a command that reads fewer would not win back its compiling

_Scan = Callable[[bytes], list[int] | None]

_OPTIONS: Final = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.max_mem = 32 << 20

# By their first byte, which is far quicker to look for.
_MARKERS: Final = {
    b"<": lazy_regex(PSEUDONYM.pattern.encode()),
    b"\xe2": lazy_regex(CUT_MARKER.pattern.encode()),
}
# Decoded in this order, each from the result of the one before.
_LAYERS: Final = (
    escapes.BACKSLASHES,
    escapes.TERMINAL_COLOURS,
    escapes.HTML_ESCAPES,
    escapes.WIDE_OR_INVISIBLE,
    escapes.MARGINS,
)
# A JSON list of strings, across which a secret may be split. One of two would need a digit.
_LIST: Final = rf"""\",{SPACE}*\\*"[^"]*(?:",{SPACE}*\\*"|\d[^"]*"{SPACE}*\])"""
_BETWEEN_STRINGS: Final = lazy_regex(rb'",(?:\s|\\+n)*\\*"')
# The first places in what `scan` returns tell of encodings, and find nothing themselves.
_SIGNS: Final = (
    *(layer.hint for layer in _LAYERS),
    escapes.PERCENT.hint,
    escapes.ARGUMENT_LIST.hint,
    escapes.BASE64_TEXT,
)
_PERCENT, _ARGUMENTS, _BASE64 = range(len(_LAYERS), len(_SIGNS))
_REWRITTEN_BY_JSON: Final = lazy_regex(r'[\x00-\x1f"\\]')
# A pattern of only these parts matches a string just as it matches that string's JSON.
_SAME_IN_JSON: Final = r"(?:[\w ,:;@#/=|(){}?*+-]|\\[dwb.+-]|\[(?:\w-\w|[\w .:/+=]|\\[dw.-])+-?\])+"


def users_shape(name: str, pattern: str) -> Detector:
    if not re.fullmatch(KIND, name.lower()):
        raise InputError(
            f"the redaction pattern name {name!r} cannot go into a pseudonym",
            remedy="Use up to 40 letters, digits, '_' and '-', starting with a letter",
        )
    try:
        matches_nothing = re2.compile(pattern, _OPTIONS).fullmatch("")
    except re2.error as error:
        # RE2 quotes the pattern after the colon, and a pattern may spell out a secret.
        problem = error.args[0].decode(errors="replace").partition(":")[0]
        raise InputError(
            f"the redaction pattern {name!r} is not valid ({problem})",
            remedy="Write it in RE2 syntax, which has no lookaround or back-references",
        ) from None
    if matches_nothing:
        raise InputError(f"the redaction pattern {name!r} matches the empty string")
    # Texts are searched with their numbers made narrow.
    pattern = "".join(re.escape(NARROW[each]) if each in NARROW else each for each in pattern)
    same = re2.fullmatch(_SAME_IN_JSON, pattern)
    return Detector(name.lower(), f"({pattern})", hint=pattern.replace(r"\b", "") if same else "")


def _exact_shape(value: str) -> Detector:
    decoded = value.encode(errors="replace")
    for layer in _LAYERS:
        decoded = DecodedText(decoded, layer).text
    spellings = {value, decoded.decode(errors="replace")}
    pattern = "|".join(
        re2.escape(spelling.encode(errors="replace")).decode() for spelling in spellings
    )
    longest_piece = max(_REWRITTEN_BY_JSON.split(value), key=len)
    # Past a first letter that may have been read as part of an escape.
    hint = longest_piece[1:65] if "\\" in value else longest_piece[:64]
    return Detector(
        "secret", f"({pattern})", hint=re2.escape(hint.encode(errors="replace")).decode()
    )


class SecretScanner:
    """Finds the secrets in a text, by their shapes and by the names beside them."""

    def __init__(
        self, own: Iterable[Detector], exact: Iterable[str], exempt: frozenset[str]
    ) -> None:
        # Of two shapes that find the same text, the earlier one names it.
        self._groups = (
            [*(Detector("", sign) for sign in _SIGNS), *own, *PERSONAL],
            [*CREDENTIALS, *COMMANDS, *map(_exact_shape, exact), *COMMON_NAMES],
            [NAMES, Detector("", _LIST)],
        )
        self._shapes = [shape for group in self._groups for shape in group]
        self._names, self._list = range(len(self._shapes))[-2:]
        self._exempt = exempt
        self.reset()
        _FINDERS.add(self)

    def reset(self) -> None:
        """Forget all that RE2 has compiled."""
        self._compiled: dict[str, Any] = {}
        self._union: _Scan | None = None
        self._spans = 0
        vars(self).pop("_scan_by_group", None)

    def scan(self, text: bytes) -> list[int]:
        """Return which shapes a text or its JSON may hold; none if it is clean."""
        if self._union and len(text) <= MAX_SPAN:
            return self._union(text) or []
        return _scan(self._scan_by_group, text)

    def is_suspect(self, json_text: bytes) -> bool:
        """Return whether JSON may hold a secret, whole or split."""
        seen = self.scan(json_text)
        if seen != [self._list]:
            return bool(seen)
        pieces = [piece.rstrip(b"\\") for piece in _BETWEEN_STRINGS.split(json_text)]
        return self.scan(b"\n".join([b"".join(pieces), b" ".join(pieces)])) not in ([], seen)

    def is_suspect_span(self, texts: bytes) -> bool:
        """Return whether the joined texts of a span may hold a secret. Long ones always may.

        RE2 builds its states as it meets them, and far fewer for three sets of shapes than for
        their union. The union takes one pass, and so wins once there have been many spans.
        """
        if len(texts) > MAX_SPAN:
            return True
        if self._union:
            return self._union(texts) is not None and self.is_suspect(texts)
        self._spans += 1
        if self._spans >= _SPANS_BEFORE_UNION:
            self._union = _compiled_scan(self._shapes)
        return self.is_suspect(texts)

    @cached_property
    def _scan_by_group(self) -> list[tuple[int, _Scan]]:
        firsts = accumulate(map(len, self._groups), initial=0)
        return list(zip(firsts, map(_compiled_scan, self._groups), strict=False))

    def _is_short(self, text: bytes) -> bool:
        return len(text) <= (MAX_SPAN if self._union else MAX_SHORT)

    def _scan_plain(self, text: bytes) -> list[int]:
        """As `scan`, for text that is not JSON. A long one is searched for names straight away."""
        if self._is_short(text):
            return self.scan(text)
        return [*_scan(self._scan_by_group[:-1], text), self._names]

    def replace(self, text: bytes, mask: Callable[[str, bytes], bytes]) -> bytes:
        """Return the text with `mask(kind, secret)` for each secret."""
        if self._is_short(text) and not self.scan(text):
            return text
        pieces = []
        done = 0
        for (start, end, kind), secret in self.secrets(text):
            pieces += [text[done:start], mask(kind, secret)]
            done = end
        return b"".join([*pieces, text[done:]])

    def secrets(self, text: bytes, depth: int = 0) -> Iterator[tuple[SecretMatch, bytes]]:
        """Yield in order where each secret stands, with its decoded spelling."""
        view, layers, seen = self._decoded(_without_markers(text))
        finds = self._finds(view, seen)
        spelled = dict(self._by_line(view, escapes.PERCENT)) if _PERCENT in seen else {}
        if spelled:
            finds = [find for find in finds if not _starts_in_escape(view, find)] + [*spelled]
        if _ARGUMENTS in seen:
            listed = self._by_line(view, escapes.ARGUMENT_LIST)
            finds += [find for find, secret in listed if secret == view[find.start : find.end]]
        if _BASE64 in seen and depth < MAX_BASE64_DEPTH:
            finds += self._base64_encoded(view, depth)
        for find in _merged(_without_hosts(view, finds)):
            start, end = find[:2]
            for layer in reversed(layers):
                start, end = layer.origin(start, end)
            secret = view[find.start : find.end]
            if b"\xff" in secret:
                secret = text[start:end]
            elif find.kind != "secret":  # a password's `%41` may be meant as it stands
                secret = spelled.get(find, secret)
            yield SecretMatch(start, end, find.kind), secret

    def _decoded(self, text: bytes) -> tuple[bytes, list[DecodedText], list[int]]:
        """The text with its encodings undone, the steps that did so, and the result's scan."""
        layers = [DecodedText(text, escapes.BACKSLASHES)] if b"\\" in text else []
        text = layers[0].text if layers else text
        seen = self._scan_plain(text)
        for sign, encoding in enumerate(_LAYERS[1:], 1):
            if sign not in seen:
                continue
            if encoding is escapes.MARGINS and not (
                max(seen) >= _BASE64 and self._regexp(escapes.TWO_MARGINS).search(text)
            ):
                continue  # they hide only the ties between what has been seen
            layers.append(DecodedText(text, encoding))
            if layers[-1].text != text:
                text = layers[-1].text
                seen = self._scan_plain(text)
        return text, layers, seen

    def _by_line(self, text: bytes, encoding: TextEncoding) -> Iterator[tuple[SecretMatch, bytes]]:
        """What decoding brings to light in each line that needs it, with its decoded spelling."""
        regexp, line_end = self._regexp(encoding.hint), 0
        while escape := regexp.search(text, line_end):
            offset = text.rfind(b"\n", 0, escape.start()) + 1
            line_end = text.find(b"\n", escape.end()) + 1 or len(text)
            line = DecodedText(text[offset:line_end], encoding)
            for find in _without_hosts(
                line.text, self._finds(line.text, self._scan_plain(line.text))
            ):
                start, end = line.origin(find.start, find.end)
                yield (
                    SecretMatch(offset + start, offset + end, find.kind),
                    line.text[find.start : find.end],
                )

    def _base64_encoded(self, text: bytes, depth: int) -> Iterator[SecretMatch]:
        """Each run of base64 whose text holds a secret, whole."""
        regexp, end = self._regexp(escapes.BASE64_TEXT), 0
        while match := regexp.search(text, end):
            start = match.start(1)
            end, content = escapes.base64_run(text, start)
            if content and (_is_login(content) or any(self.secrets(content, depth + 1))):
                yield SecretMatch(start, end, "secret")

    def _finds(self, text: bytes, seen: list[int]) -> list[SecretMatch]:
        finds: list[SecretMatch] = []
        for index in sorted(seen):
            shape = self._shapes[index]
            if shape.read:
                finds += shape.read(self._regexp(shape.pattern), text, self._exempt)
            elif shape.kind:
                finds += _matches(shape, self._regexp(shape.pattern), text)
        return finds

    def _regexp(self, pattern: str) -> Any:
        if pattern not in self._compiled:
            self._compiled[pattern] = re2.compile(pattern.encode(), _OPTIONS)
        return self._compiled[pattern]


def _scan(groups: list[tuple[int, _Scan]], text: bytes) -> list[int]:
    return [first + index for first, scan in groups for index in scan(text) or ()]


def _compiled_scan(shapes: Iterable[Detector]) -> _Scan:
    every = re2.Set.SearchSet(_OPTIONS)
    for shape in shapes:
        every.Add(shape.pattern if shape.hint is None else shape.hint)
    every.Compile()
    return cast(_Scan, every.Match)


def _is_login(text: bytes) -> bool:
    """True of `user:password`, as HTTP's basic scheme and Docker's settings encode it."""
    user, _, password = text.decode(errors="replace").strip().partition(":")
    return user.islower() and ":" not in password and is_password_like(password)


def _without_markers(text: bytes) -> bytes:
    """Markers filled with a byte that is not UTF-8, so that no pattern matches inside one."""
    for first_byte, pattern in _MARKERS.items():
        if first_byte in text:
            text = pattern.sub(lambda marker: b"<" + b"\xff" * (len(marker[0]) - 2) + b">", text)
    return text


def _without_hosts(text: bytes, finds: list[SecretMatch]) -> list[SecretMatch]:
    """In `user:password@host.example` the password and the host are no email address."""
    ends = {find.end for find in finds if find.kind == "secret"}
    return [
        find for find in finds if find.kind != "email" or text.find(b"@", *find[:2]) not in ends
    ]


def _matches(shape: Detector, regexp: Any, text: bytes) -> Iterator[SecretMatch]:
    position = 0
    while position < len(text) and (match := regexp.search(text, position)):
        start, end = match.span(min(regexp.groups, 1))
        confirmed = shape.confirm(text, start, end) if shape.confirm else end
        if confirmed is None:
            # A number that fails its checksum may overlap one that passes.
            position = start + 1 if shape.kind in ("card", "iban") else end
            continue
        position = max(confirmed, start + 1)
        # A marker is masked but for its brackets, and those are not for the taking either.
        start += text[start - 1 : start] == b"\xff"
        confirmed -= text[confirmed : confirmed + 1] == b"\xff"
        if start < confirmed:
            yield SecretMatch(start, confirmed, shape.kind)


def _starts_in_escape(text: bytes, find: SecretMatch) -> bool:
    """As `20ada@example.com` does in `to%20ada@example.com`."""
    is_loose = find.kind == "email" and find.start > 0
    return is_loose and escapes.PERCENT.escape.match(text, find.start - 1) is not None


def _merged(finds: list[SecretMatch]) -> list[SecretMatch]:
    """In order, with those that overlap joined into one."""
    merged: list[SecretMatch] = []
    for find in sorted(finds, key=lambda find: (find.start, -find.end)):
        if not merged or find.start >= merged[-1].end:
            merged.append(find)
        elif find.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=find.end)
    return merged


def _before_fork() -> None:
    global _had_threads
    _had_threads = len(sys._current_frames()) > 1  # also those that `threading` did not start


def _after_fork() -> None:
    """A thread that the child does not have may have held one of RE2's locks."""
    if not _had_threads:
        return  # compiling anew would be a third of a short trial's cost
    re2.purge()
    for finder in _FINDERS:
        finder.reset()


_had_threads = False
_FINDERS: Final[WeakSet[SecretScanner]] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
