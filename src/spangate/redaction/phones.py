"""Tells a phone number with no `+` and no label from other digits, by national numbering plans."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache, lru_cache
from typing import Final

MIN_DIGITS: Final = 9  # shorter numbers are valid somewhere, whatever their digits
_TRUNK_ZERO: Final = (0,)  # stands for any grouping, since a leading zero is sign enough


@lru_cache(maxsize=1024)
def is_phone_number(text: str) -> bool:
    """Return whether a number is valid in some country, and is grouped as it is written there."""
    groups = re.findall(r"\d+", text)
    digits = "".join(groups)
    if not MIN_DIGITS <= len(digits) <= 17 or re.search(r"(?:19|20)\d\d-[01]\d-| 000\Z", text):
        return False
    if [len(group) for group in groups][-3:] == [3, 3, 4] and len(digits) == 10:
        return digits[0] != "1"  # as North America writes them: not worth loading the plans
    if digits.startswith(("00", "011")):
        return _is_international(digits[2:] if digits[1] == "0" else digits[3:])
    grouping = _TRUNK_ZERO if digits[0] == "0" else tuple(map(len, groups))
    pattern = _plans().get(grouping)
    return pattern is not None and re.fullmatch(pattern, digits) is not None


def _is_international(digits: str) -> bool:
    import phonenumbers

    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(f"+{digits}"))
    except phonenumbers.NumberParseException:
        return False


@cache
def _plans() -> dict[tuple[int, ...], str]:
    """One pattern for each grouping: asking the library about each country would take 10 ms."""
    import phonenumbers

    patterns: dict[tuple[int, ...], list[str]] = defaultdict(list)
    kinds = (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE)
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        plan = phonenumbers.PhoneMetadata.metadata_for_region(region)
        for kind, numbers in (
            zip(kinds, (plan.mobile, plan.fixed_line), strict=True) if plan else ()
        ):
            example = phonenumbers.example_number_for_type(region, kind)
            if example is None or numbers is None:
                continue
            written = phonenumbers.format_number(example, phonenumbers.PhoneNumberFormat.NATIONAL)
            groups = re.findall(r"\d+", written)
            digits = "".join(groups)
            trunk = digits.removesuffix(phonenumbers.national_significant_number(example))
            pattern = f"(?:{numbers.national_number_pattern})"
            if digits[0] == "0":
                patterns[_TRUNK_ZERO].append(trunk + pattern)
            if trunk == "0":  # often left out
                groups[0], trunk = groups[0][1:], ""
            patterns[tuple(map(len, filter(None, groups)))].append(trunk + pattern)
    return {grouping: "|".join(each) for grouping, each in patterns.items()}
