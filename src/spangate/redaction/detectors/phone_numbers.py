"""Tells a phone number with no `+` and no label from other digits, by national numbering plans."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product
from typing import Final, TypeAlias

MIN_DIGITS: Final = 9  # almost any shorter number is valid somewhere
MAX_DIGITS: Final = 17

_Grouping: TypeAlias = tuple[int, ...]  # the lengths of a number's groups of digits
_ANY_GROUPING: Final = ()  # for a number with a leading zero, which is evidence enough
_DATE_OR_ROUND_AMOUNT: Final = r"(?:19|20)\d\d-[01]\d-| 000\Z"


@lru_cache(maxsize=1024)
def is_phone_number(text: str) -> bool:
    """Return whether a number is valid in some country, and is grouped as it is written there."""
    groups = re.findall(r"\d+", text)
    digits = "".join(groups)
    if not MIN_DIGITS <= len(digits) <= MAX_DIGITS or re.search(_DATE_OR_ROUND_AMOUNT, text):
        return False
    for exit_code in ("00", "011"):
        if digits.startswith(exit_code):
            return _is_valid_international(digits.removeprefix(exit_code))
    if groups[0] in ("1", "7", "8"):  # a trunk prefix
        groups, digits = groups[1:], digits[1:]
    grouping = _ANY_GROUPING if digits[0] == "0" else tuple(map(len, groups))
    if grouping == (3, 3, 4):  # as North America writes them: not worth loading the plans
        return digits[0] != "1"
    pattern = _load_patterns().get(grouping)
    return pattern is not None and re.fullmatch(pattern, digits) is not None


def _is_valid_international(digits: str) -> bool:
    import phonenumbers

    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(f"+{digits}"))
    except phonenumbers.NumberParseException:
        return False


@cache
def _load_patterns() -> dict[_Grouping, str]:
    """Return one pattern per grouping, which is far quicker than asking about each country."""
    from phonenumbers import SUPPORTED_REGIONS, PhoneMetadata

    patterns: dict[_Grouping, list[str]] = defaultdict(list)
    for plan in filter(None, map(PhoneMetadata.metadata_for_region, sorted(SUPPORTED_REGIONS))):
        kinds = filter(None, (plan.mobile, plan.fixed_line))
        valid = "|".join(filter(None, (kind.national_number_pattern for kind in kinds)))
        trunk_prefix = "0" if plan.national_prefix == "0" else ""
        patterns[_ANY_GROUPING].append(f"{trunk_prefix}(?:{valid})")
        for number_format in plan.number_format:
            leading = "".join(f"(?={each})" for each in number_format.leading_digits_pattern[-1:])
            for grouping in _iter_groupings(number_format.pattern or ""):
                patterns[grouping].append(f"{leading}(?:{valid})")
    return {grouping: "|".join(each) for grouping, each in patterns.items()}


def _iter_groupings(number_format: str) -> Iterator[_Grouping]:
    r"""Yield the groupings that a format such as `(\d{2})(\d{3,4})` allows."""
    groups = re.findall(r"\(\\d(?:\{(\d+)(?:,(\d+))?\})?\)", number_format)
    lengths = [range(int(least or 1), int(most or least or 1) + 1) for least, most in groups]
    if all(len(each) <= 2 for each in lengths):  # a looser format would accept any number
        yield from product(*lengths)
