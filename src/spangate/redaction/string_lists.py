"""Finds the secrets in a list of strings that are one text: a stream, a file's lines, a command."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Final

from spangate.redaction.detectors.base import SecretMatch
from spangate.redaction.detectors.value_heuristics import is_random
from spangate.redaction.scanner import SecretScanner
from spangate.text import lazy_regex

_KEYS: Final = ("api_key", "jwt", "private_key")
_DOCUMENT: Final = lazy_regex(rb'(?s)\s*[\[{]\s*["{].*[\]}]\s*')

Mask = Callable[[str, bytes], bytes]
Test = Callable[[SecretMatch, list[bytes]], bool]  # given the pieces that a secret runs through


def without_joint_secrets(pieces: list[bytes], finder: SecretScanner, mask: Mask) -> list[bytes]:
    """Return the pieces without the secrets that show when they are joined.

    A secret's pseudonym goes into the first piece that it touches, and the others lose their part.
    """
    if any(_DOCUMENT.fullmatch(piece) for piece in pieces):
        return pieces  # each is read as JSON

    def is_split_key(find: SecretMatch, touched: list[bytes]) -> bool:
        if len(touched) < 2 or find.kind not in _KEYS:
            return False
        is_whole = [any(finder.secrets(each)) for each in touched]
        rest = b"".join(touched[1:]).decode(errors="replace")
        return not any(is_whole[1:]) and (not is_whole[0] or is_random(rest))

    if any(piece.startswith((b"  ", b"\t")) for piece in pieces) and b"\n" not in b"".join(pieces):
        return _across(pieces, b"\n", _is_in_lines, finder, mask)
    if any(piece[:1].isspace() or piece[-1:].isspace() for piece in pieces):
        return _across(pieces, b"", lambda *_: True, finder, mask)
    pieces = _across(pieces, b"", is_split_key, finder, mask)
    if any(piece.startswith(b"-") and b" " not in piece for piece in pieces):
        return _across(pieces, b" ", _is_in_an_argument, finder, mask)
    return _across(pieces, b"\n", _is_in_lines, finder, mask)


def _is_in_lines(find: SecretMatch, touched: list[bytes]) -> bool:
    return len(touched) == 1 or find.kind in ("secret", "private_key")


def _is_in_an_argument(_find: SecretMatch, touched: list[bytes]) -> bool:
    """One with spaces would lose them to the join. It is read whole afterwards."""
    return len(touched) == 1 and b" " not in touched[0]


def _across(
    pieces: list[bytes], joint: bytes, counts: Test, finder: SecretScanner, mask: Mask
) -> list[bytes]:
    joined = joint.join(pieces)
    if not finder.scan(joined):
        return pieces
    starts = list(accumulate((len(piece) + len(joint) for piece in pieces[:-1]), initial=0))
    kept: list[list[bytes]] = [[] for _ in pieces]
    done = starts.copy()  # how far each piece has been copied
    for find, secret in finder.secrets(joined):
        places = range(bisect_right(starts, find.start) - 1, bisect_right(starts, find.end - 1))
        if not counts(find, [pieces[place] for place in places]):
            continue
        kept[places[0]] += [joined[done[places[0]] : find.start], mask(find.kind, secret)]
        for place in places:
            done[place] = find.end
    return [
        b"".join(parts) + joined[first : start + len(piece)]
        for parts, first, start, piece in zip(kept, done, starts, pieces, strict=True)
    ]
