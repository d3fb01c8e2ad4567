"""Decides whether the name of a field, a variable or a header is sensitive."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Final

from msgspec import Struct

from spangate.redaction.detectors.base import Range, decode_range
from spangate.redaction.detectors.by_name import sensitivity as levels
from spangate.redaction.detectors.by_name.sensitivity import (
    KEY,
    LIKELY_SECRET,
    LOGIN_HINT,
    SECRET,
    Sensitivity,
)
from spangate.redaction.detectors.by_name.vocabulary import find_terms
from spangate.redaction.detectors.value_heuristics import is_random
from spangate.text import lazy_regex

MAX_NAME_CHARS: Final = 80  # of a longer name, only the end is read
# How far from a name its value is looked for. Such limits keep the search linear.
MAX_BYTES_AFTER_NAME: Final = 160
MAX_BYTES_BEFORE_NAME: Final = 80

_SENSITIVITY_BY_CATEGORY: Final[dict[str | None, Sensitivity]] = {
    "secret": SECRET,
    "likely_secret": LIKELY_SECRET,
    "abbreviated_password": levels.ABBREVIATED_PASSWORD,
    "token": levels.TOKEN,
    "key": KEY,
    "seed_phrase": levels.SEED_PHRASE,
    "backup_codes": levels.BACKUP_CODES,
    "one_time_code": levels.ONE_TIME_CODE,
    "pin": levels.PIN,
    "phone": levels.PHONE,
    "ssn": levels.SSN,
    "card": levels.CARD,
    "bank_account": levels.BANK_ACCOUNT,
    "national_id": levels.NATIONAL_ID,
    "login_hint": LOGIN_HINT,
}

_WORD_BREAK: Final = lazy_regex(
    r"(?<=[a-z])(?=[A-Z])"  # api|Key
    r"|(?<=[A-Z])(?=[A-Z][a-z]{2})"  # API|Key
    r"|(?<=[A-Za-z])(?=\d)"  # key|2
    r"|[\x00-&(-/:-@\[-`{-~]+"  # ASCII spaces and punctuation, except the apostrophe
)
# Words after a term that leave its meaning as it is, as in `password_hash`.
_NEUTRAL_SUFFIX: Final = lazy_regex(
    r"(?: ?(?:\d|value|string|str|text|hash|digest|confirm|confirmation|base|b 64|header|prod"
    r"|production|dev|staging|test|live|new|old|raw|plain|numbers?|nummer|num|no|nr|code|again"
    r"|repeat|equals))*"
)
# Words after a term that make the name describe the secret, as in `password_file`.
_DESCRIPTIVE_WORDS: Final = frozenset(
    """
    type kind title description format pattern regex ref required name user username login id uid
    uuid sid arn status state url uri link endpoint host port path dir file filename domain region
    scope provider method mode scheme label message msg error version database at date time
    timestamp expires expiry expiration ttl timeout age lifetime count length len size limit usage
    used budget cost price index offset policy strength hint prompt placeholder field prefix
    algorithm alg class model enabled changed updated created attempt address symbol namespace
    commit sha digest fingerprint checksum hash rev revision tag image bucket hostname project
    tenant nonce etag request trace span order ticket email issuer audience last build job run
    reference confirmation
    """.split()  # noqa: SIM905
)
# Words before a term that make it harmless.
_HARMLESS_TERM: Final = lazy_regex(
    r"(?:page|next|prev|previous|continuation|pagination|cursor|sync|resume|idempotency|request"
    r"|^client|cancel|cancellation|progress|eos|bos|pad|unk|sep|cls|mask|stop|start|end|first|last"
    r"|per|input|output|max|num|total) ?token$"  # `next page token`
    r"|(?:public|pub|publishable|cache|sort|primary|foreign|partition|idempotency|object|s 3"
    r"|routing|hash|range|row|unique|lookup|project|issue|file|dedup|group|index|trace|span|host)"
    r" ?keys?$"  # `sort key`
    r"|(?:boarding|day|season|first|second|single|render|to|by|must|all|tests?) pass$"
    r"|(?:by|com|sur|tres|over|under|low|high|band|get|ask|ssh)pass$"  # `compass`
)
_FLAG_PREFIX: Final = lazy_regex(  # `has password`
    r"(?:has|is|use|uses|needs|requires?|show|include|allow|no|forgot) "
)
_FILE_EXTENSION: Final = lazy_regex(
    r"\.(?:[ch]|py|go|[cm]?js|tsx?|rb|rs|java|php|sh|md|txt|json|ya?ml|html)\Z"
)
_FORM_WORD: Final = lazy_regex(
    r"(?i)input|field|text ?box|\bbox\b|\b(?:name|id|type|label|placeholder)\b"
)
_AUTH_SCHEME: Final = lazy_regex(
    r"(?i)(?:bearer|basic|token|digest|negotiate|ntlm|ssws|bot|api-?key|key) +"
)
_LINE_PREFIX: Final = lazy_regex(
    rb"(?:[\w./-]*[:-]?\d+(?:[:\t-]|\xe2\x86\x92))?"  # a line number, perhaps after a file's name
    rb"[\s+>*#\"'\[-]*"  # indentation, a diff's sign, a bullet or a quote
    rb"(?:(?i:export|set|env|arg) )?"
)


class FoundName(Struct):
    """A sensitive name at one place in a text."""

    text: bytes
    start: int
    end: int
    name: str
    sensitivity: Sensitivity
    before: bytes  # what precedes it on its line

    @property
    def starts_line(self) -> bool:
        """Whether the name comes first on its line, apart from a line number, a bullet or so."""
        return _LINE_PREFIX.fullmatch(self.before) is not None

    def decode(self, start: int, end: int) -> str:
        """Return a range of the text as a string."""
        return decode_range(self.text, start, end)

    def select_if_secret(self, value: Range) -> list[Range]:
        """Return `[value]` if that range is a secret when assigned to this name, or else `[]`."""
        return [value] if self.sensitivity.accepts_assigned(self.decode(*value)) else []


def split_name(name: str) -> list[str]:
    """Return the words and numbers of a name in lower case, whatever joins them."""
    return _WORD_BREAK.sub(" ", name[-MAX_NAME_CHARS:]).lower().split()


@lru_cache(maxsize=8192)
def classify_name(name: str) -> Sensitivity | None:
    """Return how sensitive a name is, or None if it is not."""
    words = " ".join(split_name(name))
    terms = find_terms(words)
    if terms and len(terms[-1][0]) < 5 and is_random(name):
        return None  # a few random letters happen to spell a term
    # The last term says most, as in `password_reset_token`. If it says nothing, try the one before.
    for term in reversed(terms):
        sensitivity = _SENSITIVITY_BY_CATEGORY[term.lastgroup]
        if sensitivity is KEY and re.fullmatch(r"(?:primary )?keys?(?: \d)?", words):
            return levels.RECORD_KEY
        if _HARMLESS_TERM.search(words[: term.end()]):
            continue
        if sensitivity is LOGIN_HINT and term is not terms[0]:
            continue
        if _FILE_EXTENSION.search(name):
            return LOGIN_HINT
        if _NEUTRAL_SUFFIX.fullmatch(words, term.end()):
            if name.endswith("_PASS") and name.isupper():
                return SECRET
            is_flag = sensitivity is SECRET and _FLAG_PREFIX.match(words)
            return LIKELY_SECRET if is_flag else sensitivity
        if weaker := _lower_sensitivity(sensitivity, words[term.end() :]):
            return weaker
    return None


def _lower_sensitivity(sensitivity: Sensitivity, rest: str) -> Sensitivity | None:
    """Return what is left of a term's sensitivity if more follows it, as in `PASSWORD_ADMIN`."""
    if rest[0].isascii() and rest[0] != " ":
        return None  # part of a longer word, as in `secretary`
    if any(map(is_descriptive_name, rest.split())):
        return None
    return {SECRET: LIKELY_SECRET, levels.TOKEN: levels.LIKELY_TOKEN}.get(sensitivity, sensitivity)


def classify_value_name(name: str) -> Sensitivity | None:
    """Return how sensitive a name is, but None for a hint such as `login`, which names no value."""
    sensitivity = classify_name(name)
    return None if sensitivity is LOGIN_HINT else sensitivity


def classify_form_label(label: str) -> Sensitivity | None:
    """Return how sensitive a form field is, from its label, its selector or its description."""
    return classify_value_name(_FORM_WORD.sub(" ", label[-MAX_NAME_CHARS:]))


@lru_cache(maxsize=4096)
def is_descriptive_name(name: str) -> bool:
    """Return whether a name is for a fact about a secret, such as its `type` or its `user`."""
    words = split_name(name)
    return bool(words) and not _DESCRIPTIVE_WORDS.isdisjoint(
        (words[-1], words[-1].removesuffix("s"))
    )


def measure_auth_scheme(value: str) -> int:
    """Return the length of a leading `Bearer ` or the like, which is not part of the secret."""
    scheme = _AUTH_SCHEME.match(value)
    return scheme.end() if scheme else 0
