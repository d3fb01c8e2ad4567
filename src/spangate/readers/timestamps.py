"""Times as logs write them, in nanoseconds since 1970."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

from spangate.jsonutil import Json

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_SECOND = timedelta(seconds=1)
# With the year first, the order of month and day is beyond doubt.
_DATE = re.compile(
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
    r"(?:[T ]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?)?"
    r" ?(?:Z|UTC|GMT)?(?:([+-])(\d\d):?(\d\d)?)?",
    re.IGNORECASE | re.ASCII,
)
_NUMBER = re.compile(r"\d{1,19}(\.\d+)?", re.ASCII)


def parse_timestamp(time: Json) -> int | None:
    """From a date, UTC unless it names a zone, or from a Unix time. None if it is neither."""
    if isinstance(time, str):
        time = time.strip()
        if date := _DATE.fullmatch(time):
            return _in_range(_from_date(date))
        if number := _NUMBER.fullmatch(time):
            time = float(time) if number[1] else int(time)
    if type(time) not in (int, float) or not 0 <= time < 2**63:
        return None
    # Seconds, milliseconds, microseconds and nanoseconds of our era differ in length.
    scale = next(10**digits for digits in (9, 6, 3, 0) if time * 10**digits < 10**20)
    if type(time) is float and scale > 1:
        return _in_range(round(time * (scale // 1000)) * 1000)
    return _in_range(int(time * scale))


def _from_date(date: re.Match[str]) -> int | None:
    year, month, day, hour, minute, second = map(int, date.groups("0")[:6])
    fraction, sign, hours, minutes = date.groups("")[6:]
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
    except ValueError:
        return None
    offset = 3600 * int(hours or 0) + 60 * int(minutes or 0)
    seconds = (moment - _EPOCH) // _SECOND + (offset if sign == "-" else -offset)
    return seconds * 10**9 + int(fraction[:9].ljust(9, "0"))


def _in_range(time_ns: int | None) -> int | None:
    return time_ns if time_ns is not None and 0 <= time_ns < 2**63 else None
