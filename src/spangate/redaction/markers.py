"""The two marks left in text: a pseudonym for a secret, and a note of what was cut."""

from __future__ import annotations

import re
from typing import Final

KIND: Final = r"[a-z][a-z0-9_-]{0,39}"
LONGEST_PSEUDONYM: Final = 51
PSEUDONYM: Final = re.compile(rf"<{KIND}:[0-9a-f]{{8}}>")
CUT_MARKER: Final = re.compile(r"…\[cut(?: \d{1,12} (?:characters|items))?\]")
DROPPED: Final = "…[cut]"


def has_pseudonym(text: str | None) -> bool:
    return text is not None and PSEUDONYM.search(text) is not None


def format_characters_cut(count: int) -> str:
    return f"…[cut {count} characters]"


def format_items_cut(count: int) -> str:
    return f"…[cut {count} items]"
