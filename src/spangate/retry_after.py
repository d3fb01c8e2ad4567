"""Reads how long an HTTP server has asked its client to wait."""

from __future__ import annotations

import time
from email.utils import mktime_tz, parsedate_tz
from typing import Final

MAX_WAIT_S: Final = 3600.0


def parse_retry_after(header: str | None) -> float:
    """Return the wait that a `Retry-After` header asks for, or 0 if it asks for none.

    The header holds a number of seconds or a date (RFC 9110, section 10.2.3).
    """
    try:
        date = parsedate_tz(header or "")
        wait_s = mktime_tz(date) - time.time() if date else float(header or 0)
    except (ValueError, OverflowError):
        return 0.0
    return min(wait_s, MAX_WAIT_S) if wait_s > 0 else 0.0
