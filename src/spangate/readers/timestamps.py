"""Parses the dates and Unix times that logs contain."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Final

from spangate.jsonutil import Json
from spangate.text import lazy_regex

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=timezone.utc)
_SECOND: Final = timedelta(seconds=1)
# Only with the year first is the order of month and day certain.
_DATE: Final = lazy_regex(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
    r"(?:[T ]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?)?"
    r" ?(?:Z|UTC|GMT)?(?:([+-])(\d\d):?(\d\d)?)?",
    re.IGNORECASE | re.ASCII,
)
# A log has a date on each line, nearly always in this form, and many in each minute.
_USUAL_DATE: Final = lazy_regex(
    r"(\d{4}-\d\d-\d\dT\d\d:\d\d):([0-5]\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d)?", re.ASCII
)
_NUMBER: Final = lazy_regex(r"\d{1,19}(\.\d+)?", re.ASCII)


def parse_timestamp(time: Json) -> int | None:
    """Return a date or a Unix time as nanoseconds since 1970, or None if it is neither.

    A date is in UTC unless it names a zone.
    """
    if isinstance(time, str):
        if usual := _USUAL_DATE.fullmatch(time):
            minute_ns = _parse_minute(usual[1] + (usual[4] or ""))
            past_ns = int(usual[2] + (usual[3] or "").ljust(9, "0"))
            return None if minute_ns is None else _check_range(minute_ns + past_ns)
        time = time.strip()
        if date := _DATE.fullmatch(time):
            return _check_range(_parse_date(date))
        if number := _NUMBER.fullmatch(time):
            time = float(time) if number[1] else int(time)
    if type(time) not in (int, float) or not 0 <= time < 2**63:
        return None
    # Seconds, milliseconds, microseconds and nanoseconds are told apart by their size.
    scale = next(10**digits for digits in (9, 6, 3, 0) if time * 10**digits < 10**20)
    if type(time) is float and scale > 1:
        return _check_range(round(time * (scale // 1000)) * 1000)
    return _check_range(int(time * scale))


@lru_cache(maxsize=64)
def _parse_minute(minute: str) -> int | None:
    date = _DATE.fullmatch(minute)
    return _parse_date(date) if date else None


def _parse_date(date: re.Match[str]) -> int | None:
    year, month, day, hour, minute, second = map(int, date.groups("0")[:6])
    fraction, sign, hours, minutes = date.groups("")[6:]
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
    except ValueError:
        return None
    offset = 3600 * int(hours or 0) + 60 * int(minutes or 0)
    seconds = (moment - _EPOCH) // _SECOND + (offset if sign == "-" else -offset)
    return seconds * 10**9 + int(fraction[:9].ljust(9, "0"))


def _check_range(time_ns: int | None) -> int | None:
    return time_ns if time_ns is not None and 0 <= time_ns < 2**63 else None
