"""Secrets that were found once, and come back elsewhere with no name beside them."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Final, TypeVar
from urllib.parse import quote, unquote

from spangate.jsonutil import Json, dump
from spangate.redaction.detectors.value_heuristics import (
    is_identifier,
    is_ordinary,
    is_password_like,
    stands_out,
)
from spangate.redaction.encodings import base64_text
from spangate.redaction.markers import PSEUDONYM
from spangate.redaction.value_redactor import ValueRedactor
from spangate.text import lazy_regex
from spangate.trajectory import Span

MAX_SECRETS: Final = 512  # spellings that are taken from one span
MAX_RUN_SECRETS: Final = 2048  # spellings; each secret has up to a handful
MAX_RUNS: Final = 256
_LENGTHS: Final = range(6, 4097)

T = TypeVar("T")
Secrets = Mapping[str, str]  # each spelling, with its pseudonym

_ESCAPABLE: Final = lazy_regex(r"[^A-Za-z0-9_.-]")
_PART: Final = lazy_regex(r"[^\s=:;,]+=*(?![^\s:;,])")
_WORD: Final = lazy_regex(r"""[^\s"'`,;<>()\[\]{}\\]{6,256}""")


class RunSecrets:
    """The secrets of recent runs. A run is known by its id and by its traces.

    There is no lock, which a fork could inherit held: each step here is atomic.
    """

    def __init__(self) -> None:
        self.by_id: dict[str, dict[str, str]] = {}

    def of(self, span: Span) -> dict[str, str]:
        """Return a copy of the secrets that are known for a span's run."""
        return self._shared(span).copy()

    def add(self, span: Span, secrets: Secrets) -> None:
        """Remember secrets for a span's run. None is ever forgotten before the run is."""
        known = self._shared(span)
        for name in {span.run_id or span.trace_id, span.trace_id or span.run_id or ""}:
            self.by_id[name] = known
        if len(known) < MAX_RUN_SECRETS:
            known.update(secrets)
        for old in list(self.by_id)[: -2 * MAX_RUNS]:
            self.by_id.pop(old, None)

    def _shared(self, span: Span) -> dict[str, str]:
        by_id = self.by_id
        by_trace = by_id.get(span.trace_id) if span.trace_id or not span.run_id else None
        return (span.run_id and by_id.get(span.run_id)) or by_trace or {}


def found_in(redacted: Iterable[str | None], scrubber: ValueRedactor) -> dict[str, str]:
    """Return the secrets behind the pseudonyms in texts, unless their shape gives them away."""
    pseudonyms = dict.fromkeys(each for text in redacted for each in PSEUDONYM.findall(text or ""))
    secrets: dict[str, str] = {}
    for pseudonym in reversed(pseudonyms):
        raw = scrubber.secret(pseudonym)
        if raw is None or len(raw) not in _LENGTHS:
            continue
        secret = raw.decode(errors="replace")
        if len(secret) < 8 and not pseudonym.startswith("<secret:"):
            continue  # so short a number is as likely something else
        for spelling, shown in _spellings(secret, pseudonym, scrubber):
            # Looked for after redaction, which may have taken a part of it already.
            if not PSEUDONYM.fullmatch(left := scrubber.text(spelling)):
                secrets[spelling] = secrets[left] = shown
        if len(secrets) >= MAX_SECRETS:
            break
    return secrets


def _spellings(secret: str, pseudonym: str, scrubber: ValueRedactor) -> Iterator[tuple[str, str]]:
    """The secret as it may be repeated: escaped, encoded, decoded, or a part such as a cookie."""
    yield secret, pseudonym
    if not is_distinctive(secret) or not pseudonym.startswith("<secret:"):
        return
    for escaped in (dump(secret)[1:-1], quote(secret, safe="")):
        yield escaped, pseudonym
    others = [b64encode(secret.encode()).decode(), unquote(secret)]
    decoded = base64_text(secret.encode()) if len(secret) % 4 == 0 else None
    parts = _PART.findall((decoded.decode(errors="replace") if decoded else secret)[:512])
    for other in (*others, *filter(is_password_like, parts[:8])):
        if other != secret:
            yield other, scrubber.pseudonym("secret", other.encode())


def recovered(
    texts: Iterable[str], pseudonyms: Container[str], scrubber: ValueRedactor
) -> dict[str, str]:
    """Return the words of some texts that have one of these pseudonyms.

    This finds a secret that another process redacted, from nothing but its keyed hash.
    """
    words = {word.rstrip(".:?") for text in texts for word in _WORD.findall(text)}
    words |= {word.rpartition(joint)[2] for word in words for joint in "=:" if joint in word}
    named = ((word, scrubber.pseudonym("secret", word.encode())) for word in words)
    return latest(
        {word: shown for word, shown in named if shown in pseudonyms and stands_out(word)}
    )


def is_distinctive(value: str) -> bool:
    """Return whether a secret can be told from ordinary text: `postgres` has to stay a word."""
    if value.isdigit():
        return len(value.rstrip("0")) >= 5
    if value.isalpha() and value.islower():
        return len(value) >= 16
    if is_identifier(value) and not any(map(str.isdigit, value)):
        return False
    is_number = sum(map(str.isdigit, value)) >= 7
    is_phrase = len(value) >= 16 and value.count(" ") + value.count("-") >= 2
    return stands_out(value) or is_number or (is_phrase and not is_ordinary(value))


def distinctive(secrets: Secrets) -> dict[str, str]:
    """Return those of the secrets that can be told from ordinary text."""
    return {secret: shown for secret, shown in secrets.items() if is_distinctive(secret)}


def latest(entries: dict[str, T], most: int = MAX_SECRETS) -> dict[str, T]:
    """Return the last entries of a dict."""
    return entries if len(entries) <= most else dict(list(entries.items())[-most:])


def echoed_in(json_text: str, secrets: Secrets) -> dict[str, str]:
    """Return the secrets that JSON may hold, told by the longest piece that no encoder escapes."""
    return {secret: shown for secret, shown in secrets.items() if _plain_piece(secret) in json_text}


@lru_cache(maxsize=4096)
def _plain_piece(secret: str) -> str:
    return max(_ESCAPABLE.split(secret), key=len)


def without_echoes(value: Json, secrets: Secrets, exempt: Container[str] = ()) -> Json:
    """Return a value with pseudonyms wherever it repeats one of the secrets."""
    if isinstance(value, dict):
        return {
            without_echoes(name, secrets): item
            if name in exempt
            else without_echoes(item, secrets, exempt)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [without_echoes(item, secrets, exempt) for item in value]
    if type(value) is int:
        return secrets.get(str(value), value)
    if not isinstance(value, str):
        return value
    echoed = sorted((secret for secret in secrets if secret in value), key=len, reverse=True)
    if not echoed:
        return value
    pattern = "|".join([*map(_whole, echoed), PSEUDONYM.pattern])
    return re.sub(pattern, lambda match: secrets.get(match[0], match[0]), value)


def _whole(secret: str) -> str:
    """A number must not be taken out of a longer one, or out of a hash."""
    if secret.isdigit():
        return rf"{secret}(?<![\da-f.]{secret})(?![\da-f]|\.\d)"
    return re.escape(secret)
