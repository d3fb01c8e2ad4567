"""The markers left in text: a pseudonym, `<email:3fa9c1d2>`, and a cut, `…[cut 40 items]`."""

from __future__ import annotations

import re
from typing import Final

from spangate.text import lazy_regex

PSEUDONYM_KIND: Final = r"[a-z][a-z0-9_-]{0,39}"
PSEUDONYM: Final = re.compile(rf"<{PSEUDONYM_KIND}:[0-9a-f]{{8}}>")
CUT_MARKER: Final = re.compile(r"…\[cut(?: \d{1,12} (?:characters|items))?\]")
DROPPED: Final = "…[cut]"  # in place of a whole value
MAX_MARKER_CHARS: Final = 51

MASK_BYTE: Final = b"\xff"  # never part of UTF-8 text
_MARKERS_BY_FIRST_BYTE: Final = {
    b"<": lazy_regex(PSEUDONYM.pattern.encode()),
    b"\xe2": lazy_regex(CUT_MARKER.pattern.encode()),
}


def has_pseudonym(text: str | None) -> bool:
    """Return whether a text contains a pseudonym."""
    return text is not None and PSEUDONYM.search(text) is not None


def format_characters_cut(count: int) -> str:
    """Return the marker for characters that were cut from a string."""
    return f"…[cut {count} characters]"


def format_items_cut(count: int) -> str:
    """Return the marker for items that were cut from a list or an object."""
    return f"…[cut {count} items]"


def mask_markers(text: bytes) -> bytes:
    """Fill each marker with `MASK_BYTE` between `<` and `>`, so that no detector matches in it."""
    for first_byte, pattern in _MARKERS_BY_FIRST_BYTE.items():
        if first_byte in text:  # far quicker than the pattern
            text = pattern.sub(lambda marker: b"<%s>" % (MASK_BYTE * (len(marker[0]) - 2)), text)
    return text


def has_unmasked_text(text: bytes) -> bool:
    """Return whether a text is more than the markers that `mask_markers` has filled."""
    return bool(text.strip(b"<>" + MASK_BYTE))
