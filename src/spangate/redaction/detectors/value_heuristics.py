"""Tests of what a value looks like: a placeholder, an identifier, a password, something random.

From the loosest to the strictest, the tests for a secret are `is_non_word`, `is_password_like` and
`is_unmistakable_password`. The less ties a value to a sensitive name, the stricter its test.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Final

from spangate.redaction.replacement_markers import CUT_MARKER, PSEUDONYM
from spangate.text import lazy_regex

MAX_TESTED_CHARS: Final = 256  # of a longer value, only the start is tested

_GRAMMAR_WORDS: Final = """
    a an the this that these those it its is are was be not and or if in on of to for from with
    as at by you your my our their his her we i please enter use see must should can cannot will
    do does what which when how used has have no else
"""
_CODE_AND_MESSAGE_WORDS: Final = """
    new old same any all some one only least await lambda yield function async typeof return
    bytes int bool boolean number text object secretstr varchar char value field user empty
    wrong incorrect correct valid changed updated reset set too very never always keep click
    type failed error success ok unknown default passwd pwd token password passphrase secret
    credential credentials
"""
GRAMMAR_WORDS: Final = frozenset(_GRAMMAR_WORDS.split())
COMMON_WORDS: Final = GRAMMAR_WORDS | frozenset(_CODE_AND_MESSAGE_WORDS.split())

_DIGIT: Final = lazy_regex(r"\d")
# A word, an acronym or a number: `getHTTP2Header` has four.
_SEGMENT: Final = lazy_regex(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# Technical terms, whose digits do not make a value look random.
_TECHNICAL_TERM: Final = lazy_regex(
    r"(?i)(?=[a-z]{0,6}[ _#-]?[\d-])(?:"  # how they all start, which is far quicker to rule out
    r"(?:sha|aes|rsa|[hre]s|base|utf|u?int|float|pkcs|crc|blake|chacha|poly|win|[ex]d?|p)[_-]?"
    r"(?:25519|1305|2048|4096|128|224|256|384|448|509|512|521|16|32|64)(?!\d)"  # `aes-256`
    r"|(?:rfc|cve|pep)[ -]?[\d-]+"  # `RFC 7519`
    r"|(?:sha-?[13]|md[45]|utf-?8|u?int8|oauth[12]|pbkdf2|argon2|pkcs#?\d+|ipv[46]|https?[23]|krb5"
    r"|python[23]|sqlite3|boto3|fido2|auth0|latin-?1|chacha20|ssh2|pop3|b64|tls1[0-3]"
    r"|sigv4|wpa[23]|[et]rc-?20|bep-?20)(?!\d)"  # `oauth2`
    r"|(?<![a-z\d])(?:2fa|k8s|ec2|s3|i18n|v\d)(?![a-z\d])"  # `k8s`, only as a whole word
    r")"
)


# ---- Harmless values

_PLACEHOLDER: Final = lazy_regex(
    r"(?i)[\W_]{0,3}"  # nothing, or `--`
    r"|[*•●.xX#:-]+"  # `********`
    r"|\$\{.*\}?"  # `${TOKEN}`
    r"|\$\((?:.*\)|[a-z]+(?: .*)?)"  # `$(cat key)`
    r"|[$#]\d"  # `$1`
    r"|(?-i:\$[A-Z_]+\d?|\$[A-Z]+_[A-Z\d_]+|\$[a-z]+_[a-z_]+|%[A-Z_]+%)"  # `$TOKEN`, `%TOKEN%`
    r"|\$env:\w+"  # `$env:Token`
    r"|\{\{.*|<%.*"  # `{{ token }}`, `<%= token %>`
    r"|<[a-z _-]+>"  # `<your key>`
    r"|[\w-]{0,12}(?:\*{4,}|\.{3})"  # `sk-****`, `sk-...`
    r"|(?:[:/ \\0]{0,2}(?:#?\{[\w.\[\]'\"()! ]{0,60}\}|%(?:\(\w+\))?[sqvr])){1,4}"  # `{a}:%s`
    r"|[\[(]?(?:redacted|filtered|masked|hidden|sensitive(?: value)?)[\])]?"  # `[REDACTED]`
    r"|(?:your|my)[_ -](?:[a-z]+[_ -])*(?:key|here)|your[_ -][a-z_ -]+"  # `my-api-key`
    r"|[a-z_-]{0,24}(?:placeholder|not[_-](?:set|needed|required|used))"  # `not-needed`
    r"|none|null|nil|nan|undefined|true|false|yes|no|on|off|n/a|unset|not set|required"
    r"|optional|missing|invalid|expired|approved|denied|granted|pending|include|same-origin|omit"
    r"|enabled|disabled|inherit|str|string|bearer|basic"
)
_ORDINARY: Final = lazy_regex(
    r"(?:~|\.{1,2})?/(?:[\w.@-]+/?|[a-z_.][a-z\d_.-]*/.*|[A-Z][a-z]+/.*)"  # `/etc/app/key`
    r"|\.{1,2}/.*|[A-Za-z]:\\.*"  # `../key`, `C:\keys`
    r"|[a-z][a-z+]{1,15}://.*|[au]rn:.*"  # `https://example.com`, `arn:aws:iam`
    r"|(?:[a-z_.-]+\d?/)+[a-z_.-]+\d?/?"  # `src/auth2/keys`
    r"|[\w./@-]+\.(?:[ch]|py|go|[cm]?js|tsx?|rb|rs|java|php|sh|md|rst|txt|log|json|ya?ml|toml|xml"
    r"|html?|csv|pdf|png|pem|key|crt|p12|jks|conf|cfg|ini|env|gz|zip|so|com|org|net"
    r"|io|dev)(?:[:#].*)?"  # `auth.py:12`, `example.com`
    r"|\d{4}-\d\d-\d\d(?:[T_ ].*)?|\d\d?[/:]\d\d?[/:]\d{2,4}\S*"  # `2024-05-15`, `15:00:00`
    r"|(?:[\w-]+[@=_-]+)?[v^~>=<]{0,2}\d+(?:\.\d+)+\S{0,20}"  # `v1.2.3`, `react@18.2.0`
    r"|\d+-?[a-z]{1,7}"  # `256-bit`, `30days`
    r"|#[0-9a-f]{6}|#[A-Z]{0,4}-?\d+"  # `#ff8800`, `#W2378156`
    r"|[%@][A-Z\d]+(?:_[A-Z\d]+)+"  # `@DB_USER`
    r"|0x[0-9a-fA-F]{1,16}|0x[0-9a-fA-F]{40}"  # `0x7f3a`, or a wallet's address
    r"|[A-Z]+\d{0,3}(?:_[A-Z]+\d{0,3}|_\d{1,3})+"  # `MAX_RETRIES_3`
    r"|[A-Za-z][a-z]+[!*]+"  # `Welcome!`
)
_IDENTIFIER: Final = lazy_regex(
    r"_\w+"  # `_cache2`
    r"|[a-z]+\d{0,2}(?:_[a-z]*\d{0,6}|\.[a-z]+\d{0,2})+"  # `read_v2_header`
    r"|[A-Za-z]\w*(?:_[A-Za-z\d]+){3,}"  # `SSL_CTX_set1_chain`
    r"|[a-z]+\d{0,2}(?:[A-Z][a-z]*\d{0,4}){3,}"  # `readUtf8FileSync`
    r"|(?:[A-Z]+[a-z]+\d{0,8}){4,}"  # `HTTPBasic2AuthErrorHandler`
    r"|(?:[A-Z][a-z]+){2,}20\d{6}\w*"  # `WebSearch20250305`
    r"|[A-Za-z_]\w*(?:\.[A-Za-z_]+)+"  # `user1.password`
)
_HASH_OR_ID: Final = lazy_regex(
    r"sha\d+[:-].*"  # `sha256:9fceb02`
    r"|[0-9a-f-]+|[0-9A-F-]+"  # hex, or a UUID
    r"|[a-z]{2,8}[_-][A-Za-z\d]{14,}"  # `call_Ab3dE5fG7hI9jK1l`
)
_UUID: Final = lazy_regex(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_placeholder(value: str) -> bool:
    """Return whether a value only stands in for a secret: `***`, `${TOKEN}`, or our own marker."""
    if PSEUDONYM.fullmatch(value) or CUT_MARKER.match(value):
        return True
    return len(value) < 100 and _PLACEHOLDER.fullmatch(value) is not None


def is_ordinary(value: str) -> bool:
    """Return whether a value is a placeholder, a path, a URL, a date, a version or the like."""
    return _ORDINARY.fullmatch(value[:MAX_TESTED_CHARS]) is not None or is_placeholder(value)


def is_identifier(value: str) -> bool:
    """Return whether a value is spelled like a name in code, such as `read_v2_header`."""
    value = value[:64]
    if _IDENTIFIER.fullmatch(value) is None:
        return False
    return not _has_random_run(_TECHNICAL_TERM.sub(" ", value))


def is_hash_or_id(value: str) -> bool:
    """Return whether a value is spelled like a hash, a UUID or an id with a prefix."""
    return _HASH_OR_ID.fullmatch(value) is not None


def is_uuid(value: str) -> bool:
    """Return whether a value is a UUID, which is a secret only where a name says so."""
    return _UUID.fullmatch(value) is not None


# ---- Values that people choose

_PLAIN_WORDS: Final = lazy_regex(r"[a-z_.-]*(?:[A-Z][a-z_.-]{3,})*|[A-Z_]+")  # `getUser`, `DB_HOST`
_INNER_SYMBOL: Final = lazy_regex(
    r"[A-Za-z\d][!@#$%^&*?]+[A-Za-z\d]"  # `p@ss`
    r"|\d[!@#$%^&*?]"  # `2024!`
    r"|[!#$%^@][A-Za-z]*\d"  # `#summer24`
)
_WORD_AND_DIGITS: Final = lazy_regex(r"[A-Za-z]{4,}\d{1,6}[!*]?")
_ID_FEATURE: Final = lazy_regex(
    r"@[\w-]+\."  # `ada@example.com`
    r"|/.*/|\w=\w"  # `a/b/c`, `page=2`
    r"|^[A-Z]{2,5}-\w+$"  # `TCK-10293a`
    r"|^[a-z]+[A-Z][a-z]+\d$"  # `userName2`
    r"|^[a-z\d]+(?:[/-][a-z\d]+){2,}$"  # `web-6d4cf56db6-x7k2p`
)
_TWO_TO_EIGHT_WORDS: Final = lazy_regex(
    r"[A-Za-z\d][\w!@#$%^&*'-]*(?: [A-Za-z\d][\w!@#$%^&*'-]*){1,7}"
)
_PASSPHRASE_FILLERS: Final = frozenset(
    {"a", "an", "the", "and", "in", "on", "of", "at", "with", "my"}
)


def is_non_word(value: str) -> bool:
    """Return whether a value has no spaces and is neither a word nor ordinary, like `hunter2`."""
    value = value[:MAX_TESTED_CHARS]
    if len(value) < 6 or " " in value or "\n" in value or value[0] == "<":
        return False
    if _PLAIN_WORDS.fullmatch(value) or is_ordinary(value):
        return False
    if _has_random_run(value) or _INNER_SYMBOL.search(value):
        return True
    return bool(_DIGIT.search(value) and _DIGIT.search(_TECHNICAL_TERM.sub("", value)))


def is_weak_password(value: str) -> bool:
    """Return whether a value is a word and digits, as many passwords and user names are."""
    return _WORD_AND_DIGITS.fullmatch(value) is not None and is_non_word(value)


def is_password_like(value: str) -> bool:
    """Return whether a value mixes kinds of character, like `Summer2024`, or is random."""
    if len(value) < 8 or not is_non_word(value):
        return False
    rest = _TECHNICAL_TERM.sub(" ", value[:MAX_TESTED_CHARS])
    traits = _has_both_cases(rest) + bool(_DIGIT.search(rest)) + bool(_INNER_SYMBOL.search(rest))
    return traits >= 2 or is_uuid(value) or _has_random_run(rest)


@lru_cache(maxsize=4096)
def is_unmistakable_password(value: str) -> bool:
    """Return whether a value looks like a password, and not like a hash, an id or an identifier."""
    if value.isalpha() or len(value) > MAX_TESTED_CHARS or not is_password_like(value):
        return False
    return not (is_hash_or_id(value) or is_identifier(value) or _ID_FEATURE.search(value))


def is_passphrase(value: str) -> bool:
    """Return whether a few words read as a passphrase (`teapot on the roof`), not as a message."""
    if not _TWO_TO_EIGHT_WORDS.fullmatch(value[:MAX_TESTED_CHARS]):
        return False
    if not (value.islower() or _DIGIT.search(value)):
        return False
    words = [word for word in value.lower().split() if word not in _PASSPHRASE_FILLERS]
    are_uncommon = COMMON_WORDS.isdisjoint(words) and not any(map(is_placeholder, words))
    return are_uncommon and len(words) > 1 and value.lower().startswith(words[0])


def _has_both_cases(value: str) -> bool:
    return value not in (value.lower(), value.upper())


# ---- Values that machines generate

_KEY_ALPHABET: Final = lazy_regex(r"(?:base64:|hex:)?[A-Za-z0-9+/=_.~%-]{16,}")
_ALPHANUMERIC_RUN: Final = lazy_regex(r"[A-Za-z0-9]{4,}")
_VOWEL: Final = lazy_regex(r"(?i)[aeiou]")
_CAMEL_CASE: Final = lazy_regex(r"(?:[A-Z][a-z]{2,}){3}")
_GROUPED_CODE: Final = lazy_regex(  # `AB12C-DEFGH-JK3MN`: with a letter and two digits
    r"(?=.*[A-Za-z])(?=.*\d.*\d)([A-Za-z\d]{4,6})(?:-[A-Za-z\d]{4,6}){2,}"
)


def is_random(value: str) -> bool:
    """Return whether a value looks randomly generated."""
    value = value[:MAX_TESTED_CHARS]
    if len(value) < 8 or not is_non_word(value):
        return False
    return is_uuid(value) or _has_random_run(_TECHNICAL_TERM.sub(" ", value))


def is_random_key(value: str) -> bool:
    """Return whether a value is random, and has the length and the alphabet of a key."""
    return _KEY_ALPHABET.fullmatch(value) is not None and is_random(value)


def is_hex_key(value: str) -> bool:
    """Return whether a value is hex of a length that keys have, but commits and UUIDs do not."""
    return len(value) in (32, 48) and value.isalnum() and is_hash_or_id(value) and is_random(value)


def is_generated_password(value: str) -> bool:
    """Return whether a value seems drawn from the whole keyboard, spaces and brackets included."""
    value = value[:64]
    symbols = {character for character in value if not character.isalnum()} - set(" _.-/:")
    if not (symbols and _has_both_cases(value) and _DIGIT.search(value)):
        return False
    if len(symbols) < min(len(value) // 8, 6):
        return False
    return 2 * len(set(value)) > len(value) and 3 * len(_SEGMENT.findall(value)) >= len(value)


def is_token(value: str) -> bool:
    """Return whether a value under a name such as `token` could be one. `USDC.e` could not."""
    if not value.isascii():
        return False
    if " " in value:
        is_cookie = is_non_word(value.partition("; ")[0]) or "=" in value.partition(" ")[0][1:-1]
        return is_cookie or is_generated_password(value)
    if len(value) >= 16 and (value.islower() or "=" in value) and not is_identifier(value):
        return not is_ordinary(value)
    if is_non_word(value):
        return True
    return re.search(r"(?i).(?:secret|[_-]token)", value) is not None and not is_ordinary(value)


def _has_random_run(value: str) -> bool:
    """Return whether some letters and digits in a value alternate too often to be words."""
    short_mixed_runs = 0
    for run in _ALPHANUMERIC_RUN.findall(value):
        segments = _SEGMENT.findall(run)
        numbers = [segment for segment in segments if segment.isdigit()]
        if len(numbers) >= 2 and len(segments) >= 4:  # a1b2
            short_mixed_runs += 1
            if len(run) >= 8 or short_mixed_runs > 1:
                return True
        max_mean_length = 3.2 if numbers or len(run) >= 12 else 2.4
        if len(segments) >= 5 and len(run) <= max_mean_length * len(segments):  # xQmPwLkZz
            return True
        if len(run) >= 10 and len(segments) >= 4 and _mostly_lacks_vowels(segments):
            return True
        is_long_with_digits = len(run) >= 16 and len(segments) > 1 and sum(map(len, numbers)) >= 4
        if is_long_with_digits and not _CAMEL_CASE.search(run):
            return True
    return _GROUPED_CODE.fullmatch(value) is not None


def _mostly_lacks_vowels(segments: list[str]) -> bool:
    return 2 * sum(not _VOWEL.search(segment) for segment in segments) > len(segments)
