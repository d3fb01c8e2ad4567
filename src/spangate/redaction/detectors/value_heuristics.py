"""What a value looks like: a placeholder, a token, a password or something random.

The farther a value stands from a name such as `password`, the stricter the test that it must pass.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Final

from spangate.redaction.markers import CUT_MARKER, PSEUDONYM
from spangate.text import lazy_regex

MAX_JUDGED: Final = 256  # a longer value is judged by its start

_PLACEHOLDER: Final = lazy_regex(
    r"(?i)[\W_]{0,3}|[*•●.xX#:-]+|\$\{.*\}?|\$\((?:.*\)|[a-z]+(?: .*)?)|[$#]\d"
    r"|(?-i:\$[A-Z_]+\d?|\$[A-Z]+_[A-Z\d_]+|\$[a-z]+_[a-z_]+|%[A-Z_]+%)|\$env:\w+"
    r"|\{\{.*|<%.*|<[a-z _-]+>|[\w-]{0,12}(?:\*{4,}|\.{3})"
    r"|(?:[:/ \\0]{0,2}(?:#?\{[\w.\[\]'\"()! ]{0,60}\}|%(?:\(\w+\))?[sqvr])){1,4}"
    r"|[\[(]?(?:redacted|filtered|masked|hidden|sensitive(?: value)?)[\])]?"
    r"|(?:your|my)[_ -](?:[a-z]+[_ -])*(?:key|here)|your[_ -][a-z_ -]+"
    r"|[a-z_-]{0,24}(?:placeholder|not[_-](?:set|needed|required|used))"
    r"|none|null|nil|nan|undefined|true|false|yes|no|on|off|n/a|unset|not set|required"
    r"|optional|missing|invalid|expired|approved|denied|granted|pending|include|same-origin|omit"
    r"|enabled|disabled|inherit|str|string|bearer|basic"
)
# Paths, addresses, files, dates, versions, measures, colours and constants.
_ORDINARY: Final = lazy_regex(
    r"(?:~|\.{1,2})?/(?:[\w.@-]+/?|[a-z_.][a-z\d_.-]*/.*|[A-Z][a-z]+/.*)|\.{1,2}/.*|[A-Za-z]:\\.*"
    r"|[a-z][a-z+]{1,15}://.*|[au]rn:.*|(?:[a-z_.-]+\d?/)+[a-z_.-]+\d?/?"
    r"|[\w./@-]+\.(?:[ch]|py|go|[cm]?js|tsx?|rb|rs|java|php|sh|md|rst|txt|log|json|ya?ml|toml|xml"
    r"|html?|csv|pdf|png|pem|key|crt|p12|jks|conf|cfg|ini|env|gz|zip|so|com|org|net"
    r"|io|dev)(?:[:#].*)?"
    r"|\d{4}-\d\d-\d\d(?:[T_ ].*)?|\d\d?[/:]\d\d?[/:]\d{2,4}\S*|"
    r"(?:[\w-]+[@=_-]+)?[v^~>=<]{0,2}\d+(?:\.\d+)+\S{0,20}"
    r"|\d+-?[a-z]{1,7}|#[0-9a-f]{6}|#[A-Z]{0,4}-?\d+|[%@][A-Z\d]+(?:_[A-Z\d]+)+"
    r"|0x[0-9a-fA-F]{1,16}|0x[0-9a-fA-F]{40}"
    r"|[A-Z]+\d{0,3}(?:_[A-Z]+\d{0,3}|_\d{1,3})+|[A-Za-z][a-z]+[!*]+"
)
# Words of the trade that have digits in them.
_TECHNICAL: Final = lazy_regex(
    r"(?i)(?:sha|aes|rsa|[hre]s|base|utf|u?int|float|pkcs|crc|blake|chacha|poly|win|[ex]d?|p)[_-]?"
    r"(?:25519|1305|2048|4096|128|224|256|384|448|509|512|521|16|32|64)(?!\d)|"
    r"(?:rfc|cve|pep)[ -]?[\d-]+"
    r"|(?:sha-?[13]|md[45]|utf-?8|u?int8|oauth[12]|pbkdf2|argon2|pkcs#?\d+|ipv[46]|https?[23]|krb5"
    r"|python[23]|sqlite3|boto3|fido2|auth0|latin-?1|chacha20|ssh2|pop3|b64|tls1[0-3]"
    r"|sigv4|wpa[23]|[et]rc-?20|bep-?20)(?!\d)"
    r"|(?<![a-z\d])(?:2fa|k8s|ec2|s3|i18n|v\d)(?![a-z\d])"
)
_PLAIN_WORDS: Final = lazy_regex(r"[a-z_.-]*(?:[A-Z][a-z_.-]{3,})*|[A-Z_]+")
_RUN: Final = lazy_regex(r"[A-Za-z0-9]{4,}")
_SEGMENT: Final = lazy_regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SYMBOL: Final = lazy_regex(r"[A-Za-z\d][!@#$%^&*?]+[A-Za-z\d]|\d[!@#$%^&*?]|[!#$%^@][A-Za-z]*\d")
_VOWEL: Final = lazy_regex(r"(?i)[aeiou]")
_DIGIT: Final = lazy_regex(r"\d")
_GROUPED_CODE: Final = lazy_regex(
    r"(?=.*[A-Za-z])(?=.*\d.*\d)([A-Za-z\d]{4,6})(?:-[A-Za-z\d]{4,6}){2,}"
)
_IDENTIFIER: Final = lazy_regex(
    r"_\w+|[a-z]+\d{0,2}(?:_[a-z]*\d{0,6}|\.[a-z]+\d{0,2})+|[A-Za-z]\w*(?:_[A-Za-z\d]+){3,}"
    r"|[a-z]+\d{0,2}(?:[A-Z][a-z]*\d{0,4}){3,}|(?:[A-Z]+[a-z]+\d{0,8}){4,}|"
    r"(?:[A-Z][a-z]+){2,}20\d{6}\w*"
    r"|[A-Za-z_]\w*(?:\.[A-Za-z_]+)+"
)
_CAMEL_CASE: Final = lazy_regex(r"(?:[A-Z][a-z]{2,}){3}")
_HASH: Final = lazy_regex(r"(?:sha\d+[:-].*|[0-9a-f-]+|[0-9A-F-]+|[a-z]{2,8}[_-][A-Za-z\d]{14,})")
_LIKE_AN_ID: Final = lazy_regex(
    r"@[\w-]+\.|/.*/|\w=\w|^[A-Z]{2,5}-\w+$|^[a-z]+[A-Z][a-z]+\d$|^[a-z\d]+(?:[/-][a-z\d]+){2,}$"
)
_WORD_AND_DIGITS: Final = lazy_regex(r"[A-Za-z]{4,}\d{1,6}[!*]?")
_UUID: Final = lazy_regex(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_OPAQUE: Final = lazy_regex(r"(?:base64:|hex:)?[A-Za-z0-9+/=_.~%-]{16,}")
_PHRASE: Final = lazy_regex(r"[A-Za-z\d][\w!@#$%^&*'-]*(?: [A-Za-z\d][\w!@#$%^&*'-]*){1,7}")
_FUNCTION_WORDS: Final = """
    a an the this that these those it its is are was be not and or if in on of to for from with
    as at by you your my our their his her we i please enter use see must should can cannot will
    do does what which when how used has have no else
"""
_OTHER_WORDS: Final = """
    new old same any all some one only least await lambda yield function async typeof return
    bytes int bool boolean number text object secretstr varchar char value field user empty
    wrong incorrect correct valid changed updated reset set too very never always keep click
    type failed error success ok unknown default passwd pwd token password passphrase secret
    credential credentials
"""
GRAMMAR: Final = frozenset(_FUNCTION_WORDS.split())
COMMON_WORDS: Final = GRAMMAR | frozenset(_OTHER_WORDS.split())
_JOINING_WORDS: Final = frozenset({"a", "an", "the", "and", "in", "on", "of", "at", "with", "my"})


def is_placeholder(value: str) -> bool:
    """Return whether a value only stands in for a secret: `***`, `${TOKEN}`, a marker of ours."""
    if PSEUDONYM.fullmatch(value) or CUT_MARKER.match(value):
        return True
    return len(value) < 100 and _PLACEHOLDER.fullmatch(value) is not None


def is_ordinary(value: str) -> bool:
    """Return whether a value is a placeholder, a path, a date, a version or the like."""
    return _ORDINARY.fullmatch(value[:MAX_JUDGED]) is not None or is_placeholder(value)


def stands_out(value: str) -> bool:
    """Return whether a value is one piece that no one would take for a word, as `hunter2`."""
    value = value[:MAX_JUDGED]
    if len(value) < 6 or " " in value or "\n" in value or value[0] == "<":
        return False
    if _PLAIN_WORDS.fullmatch(value) or is_ordinary(value):
        return False
    if _SYMBOL.search(value) or (_DIGIT.search(value) and _DIGIT.search(_TECHNICAL.sub("", value))):
        return True
    return _has_random_run(value)


def is_identifier(value: str) -> bool:
    """Return whether a value is spelled as names in code are, as `read_v2_header`."""
    value = value[:64]
    return _IDENTIFIER.fullmatch(value) is not None and not _has_random_run(
        _TECHNICAL.sub(" ", value)
    )


def is_token(value: str) -> bool:
    """Return whether a value under a name such as `token` could be one: `USDC.e` could not."""
    if not value.isascii():
        return False
    if " " in value:
        is_cookie = stands_out(value.partition("; ")[0]) or "=" in value.partition(" ")[0][1:-1]
        return is_cookie or is_scrambled(value)
    if len(value) >= 16 and (value.islower() or "=" in value) and not is_identifier(value):
        return not is_ordinary(value)
    return stands_out(value) or (
        re.search(r"(?i).(?:secret|[_-]token)", value) is not None and not is_ordinary(value)
    )


def is_password_like(value: str) -> bool:
    """Return whether a value mixes characters as passwords do, as `Summer2024` or a random one."""
    if len(value) < 8 or not stands_out(value):
        return False
    rest = _TECHNICAL.sub(" ", value[:MAX_JUDGED])
    has_both_cases = rest not in (rest.lower(), rest.upper())
    traits = has_both_cases + bool(_DIGIT.search(rest)) + bool(_SYMBOL.search(rest))
    return traits >= 2 or is_uuid(value) or _has_random_run(rest)


def is_passphrase(value: str) -> bool:
    """Return whether a few words are no message or label, as `teapot on the roof`."""
    if not _PHRASE.fullmatch(value[:MAX_JUDGED]) or not (value.islower() or _DIGIT.search(value)):
        return False
    words = [word for word in value.lower().split() if word not in _JOINING_WORDS]
    is_plain = COMMON_WORDS.isdisjoint(words) and not any(map(is_placeholder, words))
    return is_plain and len(words) > 1 and value.lower().startswith(words[0])


def is_scrambled(value: str) -> bool:
    """Return whether a value seems drawn from the whole keyboard, spaces and brackets included."""
    value = value[:64]
    symbols = {each for each in value if not each.isalnum()} - set(" _.-/:")
    is_mixed = value not in (value.lower(), value.upper()) and _DIGIT.search(value) is not None
    if not is_mixed or len(symbols) < min(len(value) // 8, 6) or not symbols:
        return False
    return 2 * len(set(value)) > len(value) and 3 * len(_SEGMENT.findall(value)) >= len(value)


def is_weak_password(value: str) -> bool:
    """Return whether a value is a word and digits, as many passwords and user names are."""
    return _WORD_AND_DIGITS.fullmatch(value) is not None and stands_out(value)


def is_random(value: str) -> bool:
    """Return whether a machine seems to have drawn a value."""
    value = value[:MAX_JUDGED]
    return (
        len(value) >= 8
        and stands_out(value)
        and (is_uuid(value) or _has_random_run(_TECHNICAL.sub(" ", value)))
    )


def is_opaque(value: str) -> bool:
    """Return whether a value is as long and as random as a key."""
    return _OPAQUE.fullmatch(value) is not None and is_random(value)


def is_uuid(value: str) -> bool:
    """Return whether a value is a UUID, which is a secret only where a name says so."""
    return _UUID.fullmatch(value) is not None


def is_bare_key(value: str) -> bool:
    """Return whether a value is hex of a length that keys have, and commits and UUIDs have not."""
    return len(value) in (32, 48) and value.isalnum() and is_hash_or_id(value) and is_random(value)


def is_hash_or_id(value: str) -> bool:
    """Return whether a random value is spelled as hashes, UUIDs and prefixed ids are."""
    return _HASH.fullmatch(value) is not None


@lru_cache(maxsize=4096)
def is_unlike_an_id(value: str) -> bool:
    """Return whether a value looks like a password, and not like anything else that is random."""
    if value.isalpha() or len(value) > MAX_JUDGED or not is_password_like(value):
        return False
    return not is_hash_or_id(value) and not is_identifier(value) and not _LIKE_AN_ID.search(value)


def _has_random_run(value: str) -> bool:
    short_runs = 0
    for run in _RUN.findall(value):
        segments = _SEGMENT.findall(run)
        numbers = [segment for segment in segments if segment.isdigit()]
        if len(numbers) >= 2 and len(segments) >= 4:
            short_runs += 1
            if len(run) >= 8 or short_runs > 1:
                return True
        if len(segments) >= 5 and len(run) <= (3.2 if numbers or len(run) >= 12 else 2.4) * len(
            segments
        ):
            return True
        if len(run) >= 10 and len(segments) >= 4 and _is_unspeakable(segments):
            return True
        is_long = len(run) >= 16 and len(segments) > 1 and sum(map(len, numbers)) >= 4
        if is_long and not _CAMEL_CASE.search(run):
            return True
    return _GROUPED_CODE.fullmatch(value) is not None


def _is_unspeakable(segments: list[str]) -> bool:
    """Words have vowels, and so do most abbreviations."""
    return 2 * sum(not _VOWEL.search(segment) for segment in segments) > len(segments)
