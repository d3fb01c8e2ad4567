"""Remembers the secrets that were found, and replaces them where they recur with no name."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Final, TypeAlias
from urllib.parse import quote, unquote

from spangate.jsonutil import Json, dump
from spangate.redaction.detectors.value_heuristics import (
    is_identifier,
    is_non_word,
    is_ordinary,
    is_password_like,
)
from spangate.redaction.encodings import decode_base64_text
from spangate.redaction.replacement_markers import PSEUDONYM
from spangate.redaction.value_redactor import ValueRedactor
from spangate.text import lazy_regex
from spangate.trajectory import Span

# These count spellings, of which each secret has a few.
MAX_SECRETS_PER_SPAN: Final = 512
MAX_SECRETS_PER_RUN: Final = 2048
MAX_RUNS: Final = 256
MIN_SECRET_BYTES: Final = 6
MAX_SECRET_BYTES: Final = 4096

SECRET_PREFIX: Final = "<secret:"  # of the pseudonym of a password or a token

KnownSecrets: TypeAlias = Mapping[str, str]  # each spelling of a secret, with its pseudonym


class SecretsByRun:
    """The known secrets of recent runs. A run is identified by its id and by its trace ids.

    There is no lock, which a forked child could inherit while it is held. Each step is atomic.
    """

    def __init__(self) -> None:
        self.by_id: dict[str, dict[str, str]] = {}  # the ids of one run share one dict

    def get(self, span: Span) -> dict[str, str]:
        """Return a copy of the known secrets of a span's run."""
        return self._find(span).copy()

    def add(self, span: Span, secrets: KnownSecrets) -> None:
        """Remember secrets for a span's run. None of them is forgotten before the whole run is."""
        known = self._find(span)
        for key in {span.run_id or span.trace_id, span.trace_id or span.run_id or ""}:
            self.by_id[key] = known
        if len(known) < MAX_SECRETS_PER_RUN:
            known.update(secrets)
        for old_key in list(self.by_id)[: -2 * MAX_RUNS]:  # a run usually has two ids
            self.by_id.pop(old_key, None)

    def _find(self, span: Span) -> dict[str, str]:
        by_trace = self.by_id.get(span.trace_id) if span.trace_id or not span.run_id else None
        return (span.run_id and self.by_id.get(span.run_id)) or by_trace or {}


# ---- Collecting secrets

_VALUE_IN_PAIR: Final = lazy_regex(r"[^\s=:;,]+=*(?![^\s:;,])")  # as in a login or a cookie
_WORD: Final = lazy_regex(r"""[^\s"'`,;<>()\[\]{}\\]{6,256}""")


def collect_secrets(redacted: Iterable[str | None], redactor: ValueRedactor) -> dict[str, str]:
    """Return the secrets behind the pseudonyms in texts that `redactor` has just redacted.

    A secret that a detector finds by its format alone is left out: it needs no remembering.
    """
    pseudonyms = dict.fromkeys(each for text in redacted for each in PSEUDONYM.findall(text or ""))
    secrets: dict[str, str] = {}
    for pseudonym in reversed(pseudonyms):
        encoded = redactor.get_secret(pseudonym)
        if encoded is None or not MIN_SECRET_BYTES <= len(encoded) <= MAX_SECRET_BYTES:
            continue
        secret = encoded.decode(errors="replace")
        if len(secret) < 8 and not pseudonym.startswith(SECRET_PREFIX):
            continue  # so short a number is as likely to be something else
        for spelling, replacement in _iter_spellings(secret, pseudonym, redactor):
            # Repeats are looked for after redaction, which may have replaced a part of them.
            partly_redacted = redactor.redact_text(spelling)
            if not PSEUDONYM.fullmatch(partly_redacted):
                secrets[spelling] = secrets[partly_redacted] = replacement
        if len(secrets) >= MAX_SECRETS_PER_SPAN:
            break
    return secrets


def may_recover(pseudonym: str, json_texts: Iterable[str], redactor: ValueRedactor) -> bool:
    """Return whether `recover_secrets`, which is slow, may find a word with this pseudonym."""
    if not pseudonym.startswith(SECRET_PREFIX):
        return False
    if (encoded := redactor.get_secret(pseudonym)) is None:
        return True
    secret = encoded.decode(errors="replace")
    return is_non_word(secret) and any(may_contain_secret(text, secret) for text in json_texts)


def recover_secrets(
    texts: Iterable[str], pseudonyms: Container[str], redactor: ValueRedactor
) -> dict[str, str]:
    """Return the words in these texts that have one of these pseudonyms.

    This finds a secret that another process redacted, from nothing but its keyed hash.
    """
    words = {word.rstrip(".:?") for text in texts for word in _WORD.findall(text)}
    words |= {word.rpartition(sign)[2] for word in words for sign in "=:" if sign in word}
    secrets = {
        word: pseudonym
        for word in words
        if (pseudonym := redactor.make_pseudonym("secret", word.encode())) in pseudonyms
        and is_non_word(word)
    }
    return keep_last(secrets, MAX_SECRETS_PER_SPAN)


def select_distinctive(secrets: KnownSecrets) -> dict[str, str]:
    """Return the secrets that can be told from ordinary text: `postgres` has to stay a word."""
    return {secret: pseudonym for secret, pseudonym in secrets.items() if _is_distinctive(secret)}


def keep_last(secrets: dict[str, str], count: int) -> dict[str, str]:
    """Return the last `count` entries."""
    return secrets if len(secrets) <= count else dict(list(secrets.items())[-count:])


def _is_distinctive(secret: str) -> bool:
    if secret.isdigit():
        return len(secret.rstrip("0")) >= 5
    if secret.isalpha() and secret.islower():
        return len(secret) >= 16
    digits = sum(map(str.isdigit, secret))
    if not digits and is_identifier(secret):
        return False
    is_phrase = len(secret) >= 16 and secret.count(" ") + secret.count("-") >= 2
    return is_non_word(secret) or digits >= 7 or (is_phrase and not is_ordinary(secret))


def _iter_spellings(
    secret: str, pseudonym: str, redactor: ValueRedactor
) -> Iterator[tuple[str, str]]:
    """Yield how a secret may recur, with a pseudonym: escaped, encoded, decoded, or in part."""
    yield secret, pseudonym
    if not _is_distinctive(secret) or not pseudonym.startswith(SECRET_PREFIX):
        return
    yield dump(secret)[1:-1], pseudonym
    yield quote(secret, safe=""), pseudonym
    decoded = decode_base64_text(secret.encode()) if len(secret) % 4 == 0 else None
    parts = _VALUE_IN_PAIR.findall((decoded.decode(errors="replace") if decoded else secret)[:512])
    encoded = b64encode(secret.encode()).decode()
    for other in (encoded, unquote(secret), *filter(is_password_like, parts[:8])):
        if other != secret:
            yield other, redactor.make_pseudonym("secret", other.encode())


# ---- Replacing secrets

_MAY_BE_ESCAPED: Final = lazy_regex(r"[^A-Za-z0-9_.-]")


def may_contain_secret(json_text: str, secret: str) -> bool:
    """Return whether JSON text may hold a secret, in whichever way it is escaped there."""
    return _find_longest_plain_part(secret) in json_text


def replace_known_secrets(value: Json, secrets: KnownSecrets, exempt: Container[str] = ()) -> Json:
    """Return a value with a pseudonym wherever it repeats one of the secrets."""
    if isinstance(value, dict):
        return {
            replace_known_secrets(key, secrets): (
                item if key in exempt else replace_known_secrets(item, secrets, exempt)
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [replace_known_secrets(item, secrets, exempt) for item in value]
    if type(value) is int:
        return secrets.get(str(value), value)
    if not isinstance(value, str):
        return value
    present = sorted((secret for secret in secrets if secret in value), key=len, reverse=True)
    if not present:
        return value
    # Pseudonyms are matched too, and so skipped, since a secret could match inside one.
    pattern = "|".join([*map(_build_pattern, present), PSEUDONYM.pattern])
    return re.sub(pattern, lambda match: secrets.get(match[0], match[0]), value)


@lru_cache(maxsize=4096)
def _find_longest_plain_part(secret: str) -> str:
    return max(_MAY_BE_ESCAPED.split(secret), key=len)


def _build_pattern(secret: str) -> str:
    if secret.isdigit():  # it must not be taken out of a longer number, or out of a hash
        return rf"{secret}(?<![\da-f.]{secret})(?![\da-f]|\.\d)"
    return re.escape(secret)
