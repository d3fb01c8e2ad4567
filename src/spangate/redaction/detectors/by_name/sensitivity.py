"""How sensitive a name can be, and which values count as secrets at each level."""

from __future__ import annotations

import re
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from spangate.redaction.detectors.base import ValueTest
from spangate.redaction.detectors.by_name.vocabulary import is_password_caption
from spangate.redaction.detectors.value_heuristics import (
    is_generated_password,
    is_hash_or_id,
    is_non_word,
    is_ordinary,
    is_password_like,
    is_placeholder,
    is_random,
    is_random_key,
    is_token,
    is_unmistakable_password,
    is_uuid,
)
from spangate.text import lazy_regex


class Sensitivity(Struct, frozen=True, eq=False):
    """What a name says about the values around it. The looser the tie, the stricter the test.

    Attributes:
        kind: The first part of the pseudonym.
        accepts_assigned: Tests a value that is assigned to the name.
        accepts_linked: Tests a value that a sentence, a block or a call ties to the name.
        accepts_nearby: Tests a value that only stands near the name.
        is_certain: The name always means a secret, so that even a plain word may be one.
        value_format: The format of a number, code or phrase, which may contain spaces.
    """

    kind: str
    accepts_assigned: ValueTest
    accepts_linked: ValueTest
    accepts_nearby: ValueTest
    is_certain: bool = False
    value_format: re.Pattern[bytes] | None = None

    def as_linked(self) -> Sensitivity:
        """Return a stricter copy, which tests an assigned value as if it were only linked."""
        return replace(self, accepts_assigned=self.accepts_linked, is_certain=False)

    def as_nearby(self) -> Sensitivity:
        """Return a stricter copy, which tests an assigned value as if it were only nearby."""
        if self.value_format:
            return self
        return replace(self, accepts_assigned=self.accepts_nearby, is_certain=False)


# ---- Passwords, tokens and keys

_VERSION_OR_FORM_ERROR: Final = lazy_regex(
    r"[\^~<>=]{0,2}\d{1,2}(?:\.\d{1,4})+"  # `^2.4.3`, of a package with such a name
    r"|[\w ']{0,40}\b(?:is (?:required|invalid|incorrect)"
    r"|too (?:short|long|common|weak|similar)|be (?:blank|empty|null)|(?:not|\w+n't) match"
    r"|at least (?:\d|one)|must (?:contain|include|match))[\w ,.()'-]{0,100}"  # `is too short`
)


def _never(_value: str) -> bool:
    return False


def _is_real_value(value: str) -> bool:
    if is_placeholder(value) or _VERSION_OR_FORM_ERROR.fullmatch(value):
        return False
    return not is_password_caption(value)


def _is_one_word(value: str) -> bool:
    return len(value) >= 6 and " " not in value and not is_ordinary(value)


def _is_password_but_not_uuid(value: str) -> bool:
    return is_password_like(value) and not is_uuid(value)


def _is_long_and_random(value: str) -> bool:
    return len(value) >= 12 and is_random(value) and not is_uuid(value)


def _is_key(value: str) -> bool:
    return is_random_key(value) or (_is_long_and_random(value) and not is_hash_or_id(value))


def _is_key_or_password(value: str) -> bool:
    has_symbol = re.search("[!#$%^&*]", value[1:]) is not None
    is_password = has_symbol and (is_password_like(value) or is_generated_password(value))
    return is_password or _is_key(value)


def _is_long_base64(value: str) -> bool:
    if len(value) < 32 or "." in value:
        return False
    return is_random_key(value) and not is_hash_or_id(value)


SECRET: Final = Sensitivity(
    "secret", _is_real_value, is_non_word, _is_password_but_not_uuid, is_certain=True
)
LIKELY_SECRET: Final = Sensitivity("secret", is_token, is_non_word, _is_password_but_not_uuid)
# `pwd` also names the working directory.
ABBREVIATED_PASSWORD: Final = replace(LIKELY_SECRET, accepts_assigned=_is_one_word)
TOKEN: Final = Sensitivity("secret", is_token, is_password_like, _is_long_and_random)
# `token` with more words after it, as in `TOKEN_STAGING`.
LIKELY_TOKEN: Final = replace(TOKEN, accepts_assigned=is_password_like)
KEY: Final = Sensitivity("secret", _is_key_or_password, _is_key, _never)
# A bare `key` or a `primary_key` nearly always identifies a record, perhaps by a hash.
RECORD_KEY: Final = Sensitivity("secret", _is_long_base64, _never, _never)
# A word such as "login" names no value, but a password may be near it.
LOGIN_HINT: Final = Sensitivity(
    "secret", _never, is_unmistakable_password, is_unmistakable_password
)


# ---- Numbers, codes and phrases

_NUMBER: Final = lazy_regex(  # `+1 (415) 555-0132`, `078051120`
    rb"(?<![\w.+-])(?:\+ ?|\(\+?(?=[\d -]{1,7}\)))?"  # a plus or an opening bracket
    rb"\d(?:(?:[ ./-]|\) ?| ?\(| - |\xc2\xa0)?\d){2,23}"  # 3 to 24 digits, in any groups
    rb"[Xx]?(?![\w@])"
)
_DOCUMENT_NUMBER: Final = lazy_regex(  # `C01X00T47`, `QQ 12 34 56 C`
    rb"(?<![\w.-])(?!0x)(?:[A-Z]{1,5}[ -]){0,2}"  # groups of letters
    rb"[A-Za-z]{0,9}\d[A-Za-z\d]{0,30}"  # the first group with a digit
    rb"(?:(?: [A-Z]{4})?[ ./-]{1,2}[A-Z]{0,4}\d[A-Z\d]{0,12}){0,7}"  # more of those
    rb"(?:[ -][A-Z]\b(?! [a-z]))?(?![\w@])"  # a check letter
)
_SHORT_CODE: Final = lazy_regex(  # `482 913`, `G-482913`
    rb"(?<![\w.-])(?:\d{3,4}(?: \d{3,4}){1,2}|[A-Z]{0,5}-?\d[A-Z\d-]{2,11})(?![\w@])"
)
_BACKUP_CODE: Final = lazy_regex(  # `1234 5678`, `abcd-efgh`, `k7x2p9qm`
    rb"(?<![\w-])(?:\d{4} \d{4}|[A-Za-z\d]{3,8}(?:-[A-Za-z\d]{3,8}){1,7}"
    rb"|(?=[A-Za-z]{0,19}\d)[A-Za-z\d]{6,32})(?![\w-])"
)
_SEED_WORD: Final = rb"(?!(?:the|and|for|your|with|are|not|from)\b)[a-z]{3,8}\b"
_SEED_WORDS: Final = lazy_regex(  # 12 to 25 short words, which may be numbered
    rb"\b%s(?:[\s,\"'-]{1,12}(?:\d\d?[.):] {0,3})?%s){11,24}" % (_SEED_WORD, _SEED_WORD)
)
_DATE: Final = lazy_regex(  # `2024-05-15`, `15.05.2024`
    r"(?:19|20)\d\d[/.-]\d\d?[/.-]\d\d?(?: \d\d)?|\d\d?[/.-]\d\d?[/.-](?:19|20)\d\d"
)


def _with_format(
    kind: str, value_format: re.Pattern[bytes], min_digits: int, max_digits: int
) -> Sensitivity:
    def accepts(value: str) -> bool:
        if not value_format.fullmatch(value.strip().encode()) or _DATE.fullmatch(value):
            return False
        return min_digits <= sum(map(str.isdigit, value)) <= max_digits

    return Sensitivity(kind, accepts, accepts, _never, value_format=value_format)


SEED_PHRASE: Final = _with_format("secret", _SEED_WORDS, 0, 49)
BACKUP_CODES: Final = _with_format("secret", _BACKUP_CODE, 0, 64)
ONE_TIME_CODE: Final = _with_format("secret", _SHORT_CODE, 3, 12)
PIN: Final = _with_format("secret", _SHORT_CODE, 4, 12)
PHONE: Final = _with_format("phone", _NUMBER, 6, 17)
SSN: Final = _with_format("ssn", _NUMBER, 9, 15)
CARD: Final = _with_format("card", _NUMBER, 12, 19)
BANK_ACCOUNT: Final = _with_format("bank_account", _DOCUMENT_NUMBER, 6, 34)
NATIONAL_ID: Final = _with_format("national_id", _DOCUMENT_NUMBER, 4, 24)
