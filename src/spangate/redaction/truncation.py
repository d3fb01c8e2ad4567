"""Truncates a redacted payload to the size of a tier, and keeps its structure."""

from __future__ import annotations

from itertools import islice
from typing import Final

from spangate.jsonutil import Json, dump, parse
from spangate.redaction.replacement_markers import (
    CUT_MARKER,
    DROPPED,
    MAX_MARKER_CHARS,
    PSEUDONYM,
    format_characters_cut,
    format_items_cut,
)

# In characters of JSON text.
MAX_SUMMARY_TIER_CHARS: Final = 2048
MAX_FULL_TIER_CHARS: Final = 4 * 1024 * 1024

_MIN_STRING_CHARS: Final = 64  # rather than cut strings shorter, leave items out
_MAX_KEY_CHARS: Final = 128
_MAX_DEPTH: Final = 32


def truncate_to_summary(json_text: str) -> tuple[str, bool]:
    """Return the summary tier of a redacted payload, and whether anything was cut."""
    if len(json_text) <= MAX_SUMMARY_TIER_CHARS:
        return json_text, False
    return truncate_json(json_text, MAX_SUMMARY_TIER_CHARS), True


def truncate_json(json_text: str, max_chars: int) -> str:
    """Return valid JSON of at most `max_chars` characters. The longest values are cut first."""
    try:
        value = parse(json_text)
    except (ValueError, RecursionError):
        return dump(DROPPED)
    budget = max_chars
    while budget > _MIN_STRING_CHARS:
        text = dump(_fit(value, budget, _MAX_DEPTH))
        if len(text) <= max_chars:
            return text
        budget = budget * max_chars // len(text) * 7 // 8  # escapes and markers took extra space
    return dump(DROPPED)


def truncate_text(text: str, max_chars: int) -> str:
    """Return a text, or its start and a cut marker. The cut never falls inside another marker."""
    if len(text) <= max_chars:
        return text
    end = max(max_chars - len(format_characters_cut(len(text))), 0)
    search_start = max(end - MAX_MARKER_CHARS, 0)
    for pattern in (PSEUDONYM, CUT_MARKER):
        for marker in pattern.finditer(text, search_start, end + MAX_MARKER_CHARS):
            if marker.start() < end < marker.end():
                end = marker.start()
    return text[:end] + format_characters_cut(len(text) - end)


def _fit(value: Json, budget: int, depth_left: int) -> Json:
    """Return a value whose JSON has about `budget` characters at most."""
    if isinstance(value, str):
        return truncate_text(value, max(budget - len('""'), _MIN_STRING_CHARS))
    if not value or not isinstance(value, (dict, list)):
        return value
    if not depth_left:
        return DROPPED
    if isinstance(value, list):
        return _fit_list(value, budget, depth_left - 1)
    return _fit_object(value, budget, depth_left - 1)


def _fit_object(fields: dict[str, Json], budget: int, depth_left: int) -> dict[str, Json]:
    """Keep the first fields, one for about every 24 characters."""
    keys = [truncate_text(key, _MAX_KEY_CHARS) for key in islice(fields, max(budget // 24, 4))]
    values = list(islice(fields.values(), len(keys)))
    budget -= sum(len(key) + len('"":,') for key in keys)
    fitted = dict(zip(keys, _share_budget(values, budget, depth_left), strict=True))
    if left_out := len(fields) - len(keys):
        fitted[DROPPED] = format_items_cut(left_out)
    return fitted


def _fit_list(items: list[Json], budget: int, depth_left: int) -> list[Json]:
    """Keep both ends: a conversation has its goal at one, and its latest turn at the other."""
    head: list[Json] = []
    tail: list[Json] = []
    unspent = budget
    while len(head) + len(tail) < len(items):
        take_first = len(head) <= len(tail)
        item = items[len(head) if take_first else -1 - len(tail)]
        unspent -= min(len(dump(item)) + 1, MAX_SUMMARY_TIER_CHARS // 4)  # a long one will be cut
        if unspent < 0 and head:
            break
        (head if take_first else tail).append(item)
    kept = head + tail[::-1]
    fitted = _share_budget(kept, budget - len(kept) - 24, depth_left)  # less commas and the marker
    if left_out := len(items) - len(kept):
        fitted.insert(len(head), format_items_cut(left_out))
    return fitted


def _share_budget(items: list[Json], budget: int, depth_left: int) -> list[Json]:
    """Keep the small items whole, and split what is left of the budget among the large ones."""
    sizes = [len(item) + 2 if isinstance(item, str) else len(dump(item)) for item in items]
    fitted = items.copy()
    for done, index in enumerate(sorted(range(len(items)), key=sizes.__getitem__)):
        share = budget // (len(items) - done)
        if sizes[index] > share:
            fitted[index] = _fit(items[index], share, depth_left)
        budget -= min(sizes[index], share)
    return fitted
