"""Tells a phone number with no `+` and no label from other digits, by national numbering plans."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product
from typing import Final

MIN_DIGITS: Final = 9  # shorter numbers are valid somewhere, whatever their digits

Grouping = tuple[int, ...]
_ANY: Final = ()  # after a leading zero, which is sign enough however the rest is grouped


@lru_cache(maxsize=1024)
def is_phone_number(text: str) -> bool:
    """Return whether a number is valid in some country, and is grouped as it is written there."""
    groups = re.findall(r"\d+", text)
    digits = "".join(groups)
    if not MIN_DIGITS <= len(digits) <= 17 or re.search(r"(?:19|20)\d\d-[01]\d-| 000\Z", text):
        return False
    if digits.startswith(("00", "011")):
        return _is_international(digits[2:] if digits[1] == "0" else digits[3:])
    if len(groups[0]) == 1 and digits[0] in "178":  # a trunk prefix
        groups, digits = groups[1:], digits[1:]
    grouping = _ANY if digits[0] == "0" else tuple(map(len, groups))
    if grouping == (3, 3, 4):  # as North America writes them: not worth loading the plans
        return digits[0] != "1"
    pattern = _plans().get(grouping)
    return pattern is not None and re.fullmatch(pattern, digits) is not None


def _is_international(digits: str) -> bool:
    import phonenumbers

    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(f"+{digits}"))
    except phonenumbers.NumberParseException:
        return False


@cache
def _plans() -> dict[Grouping, str]:
    """One pattern for each grouping, which is far quicker than asking about each country."""
    from phonenumbers import SUPPORTED_REGIONS, PhoneMetadata

    patterns: dict[Grouping, list[str]] = defaultdict(list)
    for plan in filter(None, map(PhoneMetadata.metadata_for_region, sorted(SUPPORTED_REGIONS))):
        kinds = filter(None, (plan.mobile, plan.fixed_line))
        valid = "|".join(filter(None, (kind.national_number_pattern for kind in kinds)))
        patterns[_ANY].append(f"0(?:{valid})" if plan.national_prefix == "0" else f"(?:{valid})")
        for written in plan.number_format:
            leading = "".join(f"(?={each})" for each in written.leading_digits_pattern[-1:])
            for grouping in _groupings(written.pattern or ""):
                patterns[grouping].append(f"{leading}(?:{valid})")
    return {grouping: "|".join(each) for grouping, each in patterns.items()}


def _groupings(pattern: str) -> Iterator[Grouping]:
    """The lengths of the groups that a format such as `(\\d{2})(\\d{3,4})` allows."""
    groups = re.findall(r"\(\\d(?:\{(\d+)(?:,(\d+))?\})?\)", pattern)
    lengths = [range(int(least or 1), int(most or least or 1) + 1) for least, most in groups]
    # A format that takes groups of nearly any length would take any number.
    return product(*lengths) if all(len(each) <= 2 for each in lengths) else iter(())
