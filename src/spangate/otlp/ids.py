"""Trace and span ids, however they were spelt, as lower-case hex of the full length."""

from __future__ import annotations

import base64
import re
from functools import lru_cache

TRACE, SPAN = 32, 16

_PLAIN = re.compile("[0-9a-f]*").fullmatch
_BASE64 = {
    TRACE: re.compile("[A-Za-z0-9+/_-]{22}==").fullmatch,
    SPAN: re.compile("[A-Za-z0-9+/_-]{11}=").fullmatch,
}


class InvalidIdError(ValueError):
    pass


@lru_cache(maxsize=256)  # neighbours share their trace and their parent
def parse_id(text: str, digits: int) -> str | None:
    """None for an empty id, which is also written as zeros."""
    if len(text) != digits or not _PLAIN(text):
        if not text:
            return None
        text = _respelt(text, digits)
    return text if text.strip("0") else None


def require_id(text: str, digits: int) -> str:
    found = parse_id(text, digits)
    if found is None:
        raise InvalidIdError(f"a span has no {_name(digits)}")
    return found


def _respelt(text: str, digits: int) -> str:
    # Protobuf's stock JSON printer writes base64, and Jaeger and Tempo drop leading zeros.
    if _BASE64[digits](text):
        return base64.b64decode(text, altchars="-_").hex()
    text = text.lower().removeprefix("0x")
    if len(text) > digits or not _PLAIN(text):
        raise InvalidIdError(f"a {_name(digits)} is not {digits} hex digits")
    return text.zfill(digits)


def _name(digits: int) -> str:
    return "trace id" if digits == TRACE else "span id"
