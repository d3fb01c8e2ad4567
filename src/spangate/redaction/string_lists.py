"""Redacts a list of strings as one text: a stream's chunks, a file's lines, a command's words."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Final

from spangate.redaction.detectors.value_heuristics import is_random
from spangate.redaction.scanner import Pseudonymize, SecretScanner
from spangate.text import lazy_regex

_JSON_DOCUMENT: Final = lazy_regex(rb'(?s)\s*[\[{]\s*["{].*[\]}]\s*')


def redact_joined_strings(
    strings: list[bytes], scanner: SecretScanner, pseudonymize: Pseudonymize
) -> list[bytes]:
    """Return the strings without the secrets that show when they are joined.

    A pseudonym goes into the first string that its secret touches. The others lose their part.
    """
    if any(_JSON_DOCUMENT.fullmatch(string) for string in strings):
        return strings  # each is read as JSON later
    redact = partial(_redact_joined, scanner, pseudonymize)

    is_indented = any(string.startswith((b"  ", b"\t")) for string in strings)
    if is_indented and not any(b"\n" in string for string in strings):  # a file's lines
        return redact(strings, b"\n", _is_plausible_in_lines)
    if any(string[:1].isspace() or string[-1:].isspace() for string in strings):  # a stream
        return redact(strings, b"", lambda _kind, _touched: True)
    strings = redact(strings, b"", partial(_is_split_key, scanner))
    if any(string.startswith(b"-") and b" " not in string for string in strings):  # a command
        return redact(strings, b" ", _is_within_argument)
    return redact(strings, b"\n", _is_plausible_in_lines)


def _is_plausible_in_lines(kind: str, touched: list[bytes]) -> bool:
    return len(touched) == 1 or kind in ("secret", "private_key")


def _is_within_argument(_kind: str, touched: list[bytes]) -> bool:
    """An argument with spaces would be taken for several. It is read on its own later."""
    return len(touched) == 1 and b" " not in touched[0]


def _is_split_key(scanner: SecretScanner, kind: str, touched: list[bytes]) -> bool:
    """Tell a key in several parts from a whole key with other words or keys after it."""
    if len(touched) < 2 or kind not in ("api_key", "jwt", "private_key"):
        return False
    first, *rest = touched
    if any(any(scanner.iter_secrets(string)) for string in rest):
        return False
    return not any(scanner.iter_secrets(first)) or is_random(
        b"".join(rest).decode(errors="replace")
    )


def _redact_joined(
    scanner: SecretScanner,
    pseudonymize: Pseudonymize,
    strings: list[bytes],
    separator: bytes,
    accepts: Callable[[str, list[bytes]], bool],
) -> list[bytes]:
    """Replace each secret in the joined strings that `accepts(kind, the strings it touches)`."""
    joined = separator.join(strings)
    if not scanner.prefilter.match(joined):
        return strings
    starts = list(accumulate((len(string) + len(separator) for string in strings[:-1]), initial=0))
    parts: list[list[bytes]] = [[] for _ in strings]
    copied_to = starts.copy()  # for each string, a position in `joined`
    for (start, end, kind), secret in scanner.iter_secrets(joined):
        touched = range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1))
        if not accepts(kind, [strings[index] for index in touched]):
            continue
        first = touched[0]
        parts[first] += [joined[copied_to[first] : start], pseudonymize(kind, secret)]
        for index in touched:
            copied_to[index] = end
    return [
        b"".join(parts[index]) + joined[copied_to[index] : starts[index] + len(string)]
        for index, string in enumerate(strings)
    ]
