"""The shapes of personal data: emails, phones, cards, bank accounts and national numbers."""

from __future__ import annotations

import re
from typing import Final

from spangate.redaction.detectors.base import START, Detector
from spangate.redaction.detectors.phone_numbers import is_phone_number
from spangate.text import lazy_regex

_LOCAL: Final = r"[\w.+-]"
_ACCENTED: Final = r"[\x{c0}-\x{24f}]"
_DOMAIN: Final = rf"@(?:(?:[A-Za-z0-9-]|{_ACCENTED})+\.)+(?:xn--[a-z0-9]+|[A-Za-z]{{2,}})"
_NOT_AN_ADDRESS: Final = lazy_regex(
    rb"git@|.*@(?:\d+\.\d+\.|(?:self|np|torch)\.)"
    rb"|.*\.(?:png|jpe?g|gif|svg|webp|js|ts|css|json|service|socket|timer)\Z"
)

# A number begins here: not inside a word, and not after a decimal point.
_NUMBER: Final = r"(?:^|[^A-Za-z0-9.]|(?:^|\D)\.|\\[bfnrt])"
_END: Final = r"(?:\b|_)"
_GAP: Final = r"[ .\x{a0}\x{2011}\x{2013}-]"
_LABEL_END: Final = r"""(?: ?#|\\*["'])?(?::| is)? ?(?:\\*["'])?"""
_CHINESE_MOBILE: Final = r"1[3-9]\d(?:\d{8}|[ -]\d{4}[ -]\d{4})"
_JOINED_BEFORE: Final = lazy_regex(rb"(?:\d[A-Za-z]{0,7}|[A-Z]{2})-\Z")
_JOINED_AFTER: Final = lazy_regex(rb"[-.]\d")
_NOT_A_PHONE: Final = lazy_regex(rb"\+(?:\d+\.\d+\Z|\d{4}-\d\d-\d\d|\d+\.\d+ |\d{1,3}(?: 000)+\Z)")
_AMONG_NUMBERS: Final = lazy_regex(
    rb"(?:[\d$#=*/+-]|\xe2\x82\xac|\xc2\xa3|\b[0-9A-Fa-f]{2}|--\w{1,9})[ ,:]{0,8}\Z|[\[{]\Z"
)
_IN_A_SENTENCE: Final = lazy_regex(rb"\b(?:on|at|au|al|unter|op|call|me|us) \Z")
_QUANTITY: Final = lazy_regex(
    rb"[ ,:]{1,8}\d| ?(?:%|\xe2\x82\xac|[A-Z]{2,3}\b|(?:bytes|km|kr|rows|people|euros?)\b)"
)
_REFERENCE: Final = (
    r"(?i)(?:(?:(?<![a-z])(?:order|invoice|tracking|ticket|transaction|serial|sku|runs?|jobs?|build"
    r"|free|used|available|capacity|limit|offset|length|rss|mem|max|min|inode|seq|nonce|balance"
    r"|size|bytes|memory|duration|elapsed|timestamp|count|total|amount|ns|ms)|订单|单号)"
    r"(?:[ _-]?(?:id|number|num|no\.?|号))?|\"id)(?:[\s\"':=#/]|：| is ){0,5}\Z"
).encode()

_IBAN_LENGTHS: Final = {
    country.encode(): length
    for length, countries in {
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
    }.items()
    for country in countries.split()
}
_COUNTRIES: Final = b"|".join(_IBAN_LENGTHS).decode()
# Without those that would make every hex id a suspect.
_LOWER_COUNTRIES: Final = re.sub(r"[a-f]{2}\|", "", _COUNTRIES.lower())
_NOT_DIGITS: Final = bytes(set(range(256)) - set(b"0123456789"))
_DOUBLED: Final = bytes.maketrans(b"0123456789", b"0246813579")


def is_reference(label: bytes) -> bool:
    """Whether bare digits after this text are an order, a size or the like, and no phone."""
    return re.search(_REFERENCE, label) is not None


def _email(text: bytes, start: int, end: int) -> int | None:
    return None if _NOT_AN_ADDRESS.match(text[start:end]) else end


def _unchecked_number(text: bytes, start: int, end: int) -> int | None:
    """With no checksum to go by, a number has to stand alone and not be called something else."""
    before = text[max(start - 32, 0) : start]
    joined = _JOINED_BEFORE.search(before) or _JOINED_AFTER.match(text, end)
    return None if joined or (text[start:end].isdigit() and is_reference(before)) else end


def _international(text: bytes, start: int, end: int) -> int | None:
    return None if _NOT_A_PHONE.match(text[start:end]) else end


def _national(text: bytes, start: int, end: int) -> int | None:
    digits = text[start:end].translate(None, _NOT_DIGITS)
    among_numbers = text[max(start - 2, 0) : start].rstrip(b" :/").isdigit()
    if among_numbers or not 10 <= len(digits) <= 12:
        return None
    return _unchecked_number(text, start, end)


def _dialled(text: bytes, start: int, end: int) -> int | None:
    """Grouped digits that stand among words, and that some country's numbering plan knows."""
    if _AMONG_NUMBERS.search(text, max(start - 12, 0), start) or _QUANTITY.match(text, end):
        return None
    before = text[max(start - 32, 0) : start]
    if is_reference(before) or not _unchecked_number(text, start, end):
        return None
    if text[start:end].isdigit() and not _IN_A_SENTENCE.search(before):
        return None  # ids with leading zeros are as common
    return end if is_phone_number(text[start:end].decode()) else None


def _card(text: bytes, start: int, end: int) -> int | None:
    # Three more digits after four groups may be the card's, or its security code.
    for stop in (end - 4, end) if end - start == 23 else (end,):
        digits = text[start:stop].translate(None, _NOT_DIGITS)
        luhn = sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - 48 * len(digits)
        if luhn % 10 == 0:
            return stop
    return None


def _iban(text: bytes, start: int, end: int) -> int | None:
    length = _IBAN_LENGTHS[text[start : start + 2].upper()]
    places = [place for place in range(start, end) if text[place] not in b" -"][:length]
    stop = places[-1] + 1
    if len(places) < length or text[stop : stop + 1].isalnum():
        return None
    number = "".join(str(int(chr(text[place]), 36)) for place in places[4:] + places[:4])
    return stop if int(number) % 97 == 1 else None


def _chinese_id(text: bytes, start: int, end: int) -> int | None:
    """ISO 7064 MOD 11-2."""
    total = 0
    for character in text[start:end]:
        total = total * 2 + (10 if character in b"Xx" else character - 48)
    return end if total % 11 == 1 else None


PERSONAL: Final = (
    Detector(
        "email",
        # An accented letter well before the `@` more likely ends the word in front.
        rf"(?:(?:[A-Za-z0-9]{_LOCAL}*[._-])?[OoDd]')?"
        rf"[A-Za-z0-9](?:(?:{_LOCAL}|{_ACCENTED})*{_ACCENTED}"
        rf"(?:{_LOCAL}?{_LOCAL}?|[._-]{_LOCAL}+)|{_LOCAL}*){_DOMAIN}",
        _email,
        hint=_DOMAIN,
    ),
    Detector(
        "cn_id",
        rf"{_NUMBER}([1-8]\d{{5}} ?(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d ?\d{{3}}[\dXx]){_END}",
        _chinese_id,
    ),
    Detector(
        "card",
        rf"{_NUMBER}((?:[456]\d|2[2-7]|35)\d{{14}}|3[47]\d{{13}}|3[0689]\d{{12}}|62\d{{15,17}}"
        rf"|[2-6]\d{{3}}(?:(?:(?:{_GAP}|\+)\d{{4}}){{3}}(?:[ -]\d{{3}})?"
        rf"|{_GAP}\d{{6}}{_GAP}\d{{4,5}})){_END}",
        _card,
    ),
    Detector(
        "iban",
        rf"{START}((?:{_COUNTRIES})\d\d(?:[ -]?[A-Z0-9]){{11,29}}"
        rf"|(?:{_LOWER_COUNTRIES})\d\d(?: ?[a-z0-9]){{11,29}}\b|de\d\d(?: ?\d){{18}})",
        _iban,
    ),
    Detector(
        "ssn", rf"{_NUMBER}(\d{{3}}-\d\d-\d{{4}}|\d{{3}} \d\d \d{{4}}){_END}", _unchecked_number
    ),
    Detector(
        "phone",
        rf"{_NUMBER}(\+1{_GAP}?\(?\d{{3}}\)?{_GAP}?\d{{3}}{_GAP}?\d{{4}}"
        rf"|(?:\+86|0086|\(\+86\))[ -]?{_CHINESE_MOBILE}|86[ -]{_CHINESE_MOBILE}"
        rf"|(?:\+[1-9]|\(\+[1-9]\d{{0,2}}\)|00[1-9]\d? )(?:(?:{_GAP}| ?\(|\) ?)?\d){{7,14}}){_END}",
        _international,
    ),
    Detector(
        "phone",
        rf"{_NUMBER}({_CHINESE_MOBILE}|(?:1{_GAP})?(?:\(\d{{3}}\){_GAP}?\d{{3}}{_GAP}?\d{{4}}"
        rf"|[2-9]\d\d{_GAP}\d{{3}}{_GAP}\d{{4}}|\d{{3}}-\d{{3}}-\d{{4}})"
        rf"|\(\d\d\) ?\d{{4,5}}[ -]\d{{4}}){_END}",
        _unchecked_number,
    ),
    Detector(
        "phone",
        # With a trunk prefix, as in most of Europe and Asia.
        rf"{_NUMBER}(0[1-9](?:[ .-]\d\d){{4}}|07\d{{9}}|0[1-9]\d \d{{3}} \d\d \d\d"
        rf"|(?:0[1-9]\d{{0,3}}[ /-]|\(0[1-9]\d{{0,3}}\) ?)\d{{3,4}}[ -]?\d{{3,4}}){_END}",
        _national,
    ),
    Detector(
        "phone",
        rf"{_NUMBER}((?:\d{{1,4}} ?)?\(\d{{1,5}}\) ?\d{{2,5}}(?:[ -]?\d{{2,5}}){{1,3}}"
        rf"|(?:\d{{1,2}}[ -])?\d{{2,5}}(?:[ -]\d{{2,5}}){{2,4}}|\d{{3,6}}[ /-]\d{{5,9}}"
        rf"|0[1-9]\d{{8,9}}"
        rf"|0[1-9][ /-]\d{{7,8}}|00[1-9]\d{{8,13}}){_END}",
        _dialled,
        hint=r"\d\) ?\d\d|\d\d \d\d+ \d\d|\d\d-\d{3,5}-\d\d"
        r"|\d{3}[ /-]\d{5}|(?:\b|\\[nrt])0\d[ /-]?\d{7}",
    ),
    Detector(
        "phone",
        rf"(?:{START}(?i:(?:call|text|reach|ring|contact)(?:ed)? (?:me|us|him|her|them)(?: back)?"
        r"(?: at| on)?|(?:my|his|her) (?:cell|number)(?: is)?|cell:|dial) |wa\.me/|sms:)"
        r"(\d(?:[ -]?\d){6,14})\b",
    ),
    # Labels that are too common to be telling names, unless such a number follows at once.
    Detector(
        "secret",
        r"(?i:(?:enter|use|your|the|my|this|digit) code(?: (?:we|I) \w+(?: you)?)?(?: is| was)?:?)"
        r" (\d{6,8}|\d{3}[ -]\d{3})\b",
    ),
    Detector(
        "bank_account",
        rf"{START}(?i:account|a/c|routing|checking|savings){_LABEL_END}(\d{{8,11}}"
        rf"|\d{{13,17}})(?:$|[^\w.-]|\.\D|\.$)",
    ),
    Detector(
        "card",
        rf"{START}(?i:card|pan|visa|mastercard){_LABEL_END}([2-6]\d{{3}}(?:[ -]?\d{{4}}){{3}})\b",
    ),
    Detector(
        "national_id",
        rf"{START}(?:DL|SIN|PAN|NHS|NI|VAT)\b{_LABEL_END}([A-Z]{{0,5}}\d"
        rf"(?:[ -]?\d){{3,14}}[A-Z]?)\b",
    ),
)
