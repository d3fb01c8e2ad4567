"""Normalizes trace and span ids, in any spelling, to lower-case hex of the full length."""

from __future__ import annotations

import base64
import re
from functools import lru_cache
from typing import Final

TRACE_DIGITS: Final = 32
SPAN_DIGITS: Final = 16

_NAMES: Final = {TRACE_DIGITS: "trace id", SPAN_DIGITS: "span id"}
_is_hex: Final = re.compile("[0-9a-f]*").fullmatch
_BASE64: Final = {
    TRACE_DIGITS: re.compile("[A-Za-z0-9+/_-]{22}=="),
    SPAN_DIGITS: re.compile("[A-Za-z0-9+/_-]{11}="),
}


class InvalidIdError(ValueError):
    """An id is missing or malformed. The message does not quote it."""


def require_id(text: str, digits: int) -> str:
    """Return an id as `digits` hex digits. Raise InvalidIdError if it is empty or malformed."""
    if len(text) != digits or not _is_hex(text):
        text = _to_hex(text, digits)
    if not text.strip("0"):
        raise InvalidIdError(f"a span has no {_NAMES[digits]}")
    return text


@lru_cache(maxsize=256)  # neighboring spans share their trace and their parent
def parse_id(text: str, digits: int) -> str | None:
    """Like `require_id`, but return None for an empty id, which is also written as zeros."""
    found = _to_hex(text, digits)
    return found if found.strip("0") else None


def _to_hex(text: str, digits: int) -> str:
    # Protobuf's stock JSON printer writes base64, and Jaeger and Tempo drop leading zeros.
    if text.endswith("=") and _BASE64[digits].fullmatch(text):
        return base64.b64decode(text, altchars="-_").hex()
    text = text.lower().removeprefix("0x")
    if len(text) > digits or not _is_hex(text):
        raise InvalidIdError(f"a {_NAMES[digits]} is not {digits} hex digits")
    return text.zfill(digits)
