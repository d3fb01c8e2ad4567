"""Detectors for personal data: emails, phones, cards, bank accounts and national numbers."""

from __future__ import annotations

from typing import Final

from spangate.redaction.detectors.base import WORD_START, Detector
from spangate.redaction.detectors.phone_numbers import is_phone_number
from spangate.text import lazy_regex

# A number starts neither inside a word nor after a decimal point.
_NUMBER_START: Final = r"(?:^|[^A-Za-z0-9.]|(?:^|\D)\.|\\[bfnrt])"
_NUMBER_END: Final = r"(?:\b|_)"
_SEPARATOR: Final = r"[ .\x{a0}\x{2011}\x{2013}-]"  # between groups of digits
_NOT_DIGITS: Final = bytes(set(range(256)) - set(b"0123456789"))


# ---- Email addresses

_LOCAL: Final = r"[\w.+-]"  # a character before the `@`
_ACCENTED: Final = r"[\x{c0}-\x{24f}]"
_DOMAIN: Final = rf"@(?:(?:[A-Za-z0-9-]|{_ACCENTED})+\.)+(?:xn--[a-z0-9]+|[A-Za-z]{{2,}})"
_NOT_AN_EMAIL: Final = lazy_regex(
    rb"git@"  # `git@github.com`
    rb"|.*@(?:\d+\.\d+\.|(?:self|np|torch)\.)"  # `react@18.2.min`, `weights@self.bias`
    rb"|.*\.(?:png|jpe?g|gif|svg|webp|js|ts|css|json|service|socket|timer)\Z"  # `logo@2x.png`
)


def _confirm_email(text: bytes, start: int, end: int) -> int | None:
    return None if _NOT_AN_EMAIL.match(text[start:end]) else end


_EMAIL: Final = Detector(
    "email",
    rf"(?:(?:[A-Za-z0-9]{_LOCAL}*[._-])?[OoDd]')?"  # the start of sean.o'neill
    # An accented letter well before the `@` more likely ends the word in front of the address.
    rf"[A-Za-z0-9](?:(?:{_LOCAL}|{_ACCENTED})*{_ACCENTED}"
    rf"(?:{_LOCAL}?{_LOCAL}?|[._-]{_LOCAL}+)|{_LOCAL}*)"
    rf"{_DOMAIN}",
    _confirm_email,
    trigger=_DOMAIN,
)


# ---- Numbers with a checksum

_IBAN_COUNTRIES_BY_LENGTH: Final = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTHS: Final = {
    country: length
    for length, countries in _IBAN_COUNTRIES_BY_LENGTH.items()
    for country in countries.split()
}
_COUNTRIES: Final = "|".join(_IBAN_LENGTHS)
# Without those that are also hex, such as `de`: every hex id would trigger the detector.
_LOWER_CASE_COUNTRIES: Final = "|".join(
    country.lower() for country in _IBAN_LENGTHS if country.strip("ABCDEF")
)
_LUHN_DOUBLED: Final = bytes.maketrans(b"0123456789", b"0246813579")


def _confirm_chinese_id(text: bytes, start: int, end: int) -> int | None:
    """Check ISO 7064 MOD 11-2."""
    total = 0
    for character in text[start:end]:
        total = total * 2 + (10 if character in b"Xx" else character - ord("0"))
    return end if total % 11 == 1 else None


def _confirm_card(text: bytes, start: int, end: int) -> int | None:
    """Check the Luhn sum. Three digits after four groups may be the card's or its security code."""
    for stop in (end - 4, end) if end - start == 23 else (end,):
        digits = text[start:stop].translate(None, _NOT_DIGITS)
        weighted = digits[::-2] + digits[-2::-2].translate(_LUHN_DOUBLED)
        if (sum(weighted) - ord("0") * len(weighted)) % 10 == 0:
            return stop
    return None


def _confirm_iban(text: bytes, start: int, end: int) -> int | None:
    """Cut the match to its country's length, and check ISO 7064 MOD 97-10."""
    length = _IBAN_LENGTHS[text[start : start + 2].upper().decode()]
    places = [place for place in range(start, end) if text[place] not in b" -"][:length]
    stop = places[-1] + 1
    if len(places) < length or text[stop : stop + 1].isalnum():
        return None
    number = "".join(str(int(chr(text[place]), 36)) for place in places[4:] + places[:4])
    return stop if int(number) % 97 == 1 else None


_WITH_CHECKSUM: Final = (
    # `11010519491231002X`: region, date of birth, serial number and check digit
    Detector(
        "cn_id",
        rf"{_NUMBER_START}([1-8]\d{{5}} ?(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d ?\d{{3}}[\dXx])"
        rf"{_NUMBER_END}",
        _confirm_chinese_id,
    ),
    # `4111111111111111`, `4111 1111 1111 1111`, `3782 822463 10005`
    Detector(
        "card",
        rf"{_NUMBER_START}((?:[456]\d|2[2-7]|35)\d{{14}}|3[47]\d{{13}}|3[0689]\d{{12}}|62\d{{15,17}}"
        rf"|[2-6]\d{{3}}(?:(?:(?:{_SEPARATOR}|\+)\d{{4}}){{3}}(?:[ -]\d{{3}})?"
        rf"|{_SEPARATOR}\d{{6}}{_SEPARATOR}\d{{4,5}})){_NUMBER_END}",
        _confirm_card,
    ),
    # `DE89 3704 0044 0532 0130 00`
    Detector(
        "iban",
        rf"{WORD_START}((?:{_COUNTRIES})\d\d(?:[ -]?[A-Z0-9]){{11,29}}"
        rf"|(?:{_LOWER_CASE_COUNTRIES})\d\d(?: ?[a-z0-9]){{11,29}}\b|de\d\d(?: ?\d){{18}})",
        _confirm_iban,
    ),
)


# ---- Numbers without a checksum: social security and phone numbers

_CHINESE_MOBILE: Final = r"1[3-9]\d(?:\d{8}|[ -]\d{4}[ -]\d{4})"
_ID_PART_BEFORE: Final = lazy_regex(rb"(?:\d[A-Za-z]{0,7}|[A-Z]{2})-\Z")  # `ORD-`
_ID_PART_AFTER: Final = lazy_regex(rb"[-.]\d")
_SIGNED_NUMBER: Final = lazy_regex(  # `+12.3456789`, `+2024-05-15` in a diff, `+12 000 000`
    rb"\+(?:\d+\.\d+\Z|\d{4}-\d\d-\d\d|\d+\.\d+ |\d{1,3}(?: 000)+\Z)"
)
_NUMERIC_CONTEXT_BEFORE: Final = lazy_regex(
    # A digit, an operator, a euro or pound sign, a hex byte or an option.
    rb"(?:[\d$#=*/+-]|\xe2\x82\xac|\xc2\xa3|\b[0-9A-Fa-f]{2}|--\w{1,9})[ ,:]{0,8}\Z"
    rb"|[\[{]\Z"  # the start of a list
)
_NUMBER_OR_UNIT_AFTER: Final = lazy_regex(
    rb"[ ,:]{1,8}\d| ?(?:%|\xe2\x82\xac|[A-Z]{2,3}\b|(?:bytes|km|kr|rows|people|euros?)\b)"
)
_CALL_WORD_BEFORE: Final = lazy_regex(rb"\b(?:on|at|au|al|unter|op|call|me|us) \Z")
_NON_PHONE_LABEL: Final = lazy_regex(  # `order no. `, `"size": `
    r"(?i)(?:(?:(?<![a-z])(?:order|invoice|tracking|ticket|transaction|serial|sku|runs?|jobs?|build"
    r"|free|used|available|capacity|limit|offset|length|rss|mem|max|min|inode|seq|nonce|balance"
    r"|size|bytes|memory|duration|elapsed|timestamp|count|total|amount|ns|ms)|订单|单号)"
    r"(?:[ _-]?(?:id|number|num|no\.?|号))?|\"id)(?:[\s\"':=#/]|：| is ){0,5}\Z".encode()
)


def has_non_phone_label(before: bytes) -> bool:
    """Return whether this text labels the digits after it as an order, a size or the like."""
    return _NON_PHONE_LABEL.search(before) is not None


def _confirm_standalone(text: bytes, start: int, end: int) -> int | None:
    """Reject a number that is part of a longer id, or is labeled as something else."""
    before = text[max(start - 32, 0) : start]
    if _ID_PART_BEFORE.search(before) or _ID_PART_AFTER.match(text, end):
        return None
    return None if text[start:end].isdigit() and has_non_phone_label(before) else end


def _confirm_international_phone(text: bytes, start: int, end: int) -> int | None:
    return None if _SIGNED_NUMBER.match(text[start:end]) else end


def _confirm_national_phone(text: bytes, start: int, end: int) -> int | None:
    digits = text[start:end].translate(None, _NOT_DIGITS)
    follows_number = text[max(start - 2, 0) : start].rstrip(b" :/").isdigit()
    if follows_number or not 10 <= len(digits) <= 12:
        return None
    return _confirm_standalone(text, start, end)


def _confirm_by_numbering_plan(text: bytes, start: int, end: int) -> int | None:
    """Accept digits that stand among words, and are a valid phone number in some country."""
    if _NUMERIC_CONTEXT_BEFORE.search(text, max(start - 12, 0), start):
        return None
    if _NUMBER_OR_UNIT_AFTER.match(text, end):
        return None
    before = text[max(start - 32, 0) : start]
    if has_non_phone_label(before) or not _confirm_standalone(text, start, end):
        return None
    if text[start:end].isdigit() and not _CALL_WORD_BEFORE.search(before):
        return None  # ids with leading zeros are as common
    return end if is_phone_number(text[start:end].decode()) else None


_WITHOUT_CHECKSUM: Final = (
    # `078-05-1120`
    Detector(
        "ssn",
        rf"{_NUMBER_START}(\d{{3}}-\d\d-\d{{4}}|\d{{3}} \d\d \d{{4}}){_NUMBER_END}",
        _confirm_standalone,
    ),
    # With a country code: `+1 415 555 0132`, `86 13812345678`, `0044 20 7946 0958`
    Detector(
        "phone",
        rf"{_NUMBER_START}(\+1{_SEPARATOR}?\(?\d{{3}}\)?{_SEPARATOR}?\d{{3}}{_SEPARATOR}?\d{{4}}"
        rf"|(?:\+86|0086|\(\+86\))[ -]?{_CHINESE_MOBILE}|86[ -]{_CHINESE_MOBILE}"
        r"|(?:\+[1-9]|\(\+[1-9]\d{0,2}\)|00[1-9]\d? )"
        rf"(?:(?:{_SEPARATOR}| ?\(|\) ?)?\d){{7,14}}){_NUMBER_END}",
        _confirm_international_phone,
    ),
    # China, North America and Brazil: `13812345678`, `(415) 555-0132`, `(11) 91234-5678`
    Detector(
        "phone",
        rf"{_NUMBER_START}({_CHINESE_MOBILE}"
        rf"|(?:1{_SEPARATOR})?(?:\(\d{{3}}\){_SEPARATOR}?\d{{3}}{_SEPARATOR}?\d{{4}}"
        rf"|[2-9]\d\d{_SEPARATOR}\d{{3}}{_SEPARATOR}\d{{4}}|\d{{3}}-\d{{3}}-\d{{4}})"
        rf"|\(\d\d\) ?\d{{4,5}}[ -]\d{{4}}){_NUMBER_END}",
        _confirm_standalone,
    ),
    # With a leading zero, as in most of Europe and Asia: `06 12 34 56 78`, `020 7946 0958`
    Detector(
        "phone",
        rf"{_NUMBER_START}(0[1-9](?:[ .-]\d\d){{4}}|07\d{{9}}|0[1-9]\d \d{{3}} \d\d \d\d"
        rf"|(?:0[1-9]\d{{0,3}}[ /-]|\(0[1-9]\d{{0,3}}\) ?)\d{{3,4}}[ -]?\d{{3,4}}){_NUMBER_END}",
        _confirm_national_phone,
    ),
    # Any other groups of digits: `612 34 56 78`, `8 (912) 345-67-89`
    Detector(
        "phone",
        rf"{_NUMBER_START}((?:\d{{1,4}} ?)?\(\d{{1,5}}\) ?\d{{2,5}}(?:[ -]?\d{{2,5}}){{1,3}}"
        r"|(?:\d{1,2}[ -])?\d{2,5}(?:[ -]\d{2,5}){2,4}|\d{3,6}[ /-]\d{5,9}"
        rf"|0[1-9]\d{{8,9}}|0[1-9][ /-]\d{{7,8}}|00[1-9]\d{{8,13}}){_NUMBER_END}",
        _confirm_by_numbering_plan,
        trigger=r"\d\) ?\d\d|\d\d \d\d+ \d\d|\d\d-\d{3,5}-\d\d"
        r"|\d{3}[ /-]\d{5}|(?:\b|\\[nrt])0\d[ /-]?\d{7}",
    ),
)


# ---- Numbers right after a word that is too common to be a sensitive name

_LABEL_END: Final = r"""(?: ?#|\\*["'])?(?::| is)? ?(?:\\*["'])?"""

_AFTER_COMMON_WORD: Final = (
    # `call me on 5550132`
    Detector(
        "phone",
        rf"(?:{WORD_START}(?i:(?:call|text|reach|ring|contact)(?:ed)? (?:me|us|him|her|them)"
        r"(?: back)?(?: at| on)?|(?:my|his|her) (?:cell|number)(?: is)?|cell:|dial) |wa\.me/|sms:)"
        r"(\d(?:[ -]?\d){6,14})\b",
    ),
    # `your code is 482913`
    Detector(
        "secret",
        r"(?i:(?:enter|use|your|the|my|this|digit) code(?: (?:we|I) \w+(?: you)?)?(?: is| was)?:?)"
        r" (\d{6,8}|\d{3}[ -]\d{3})\b",
    ),
    # `account #12345678`
    Detector(
        "bank_account",
        rf"{WORD_START}(?i:account|a/c|routing|checking|savings){_LABEL_END}"
        r"(\d{8,11}|\d{13,17})(?:$|[^\w.-]|\.\D|\.$)",
    ),
    # `card: 4111 1111 1111 1112`, whatever its checksum
    Detector(
        "card",
        rf"{WORD_START}(?i:card|pan|visa|mastercard){_LABEL_END}"
        r"([2-6]\d{3}(?:[ -]?\d{4}){3})\b",
    ),
    # `NHS 943 476 5919`
    Detector(
        "national_id",
        rf"{WORD_START}(?:DL|SIN|PAN|NHS|NI|VAT)\b{_LABEL_END}"
        r"([A-Z]{0,5}\d(?:[ -]?\d){3,14}[A-Z]?)\b",
    ),
)

PERSONAL_DATA_DETECTORS: Final = (_EMAIL, *_WITH_CHECKSUM, *_WITHOUT_CHECKSUM, *_AFTER_COMMON_WORD)
