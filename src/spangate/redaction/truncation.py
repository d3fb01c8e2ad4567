"""Cuts a redacted payload to the size of a tier, keeping its shape."""

from __future__ import annotations

from itertools import islice
from typing import Final

from spangate.jsonutil import Json, dump, parse
from spangate.redaction.markers import (
    CUT_MARKER,
    DROPPED,
    LONGEST_PSEUDONYM,
    PSEUDONYM,
    format_characters_cut,
    format_items_cut,
)

# In characters of JSON text.
MAX_SUMMARY_TIER_CHARS: Final = 2048
MAX_FULL_TIER_CHARS: Final = 4 * 1024 * 1024

_SHORTEST_STRING: Final = 64  # below this, items are left out rather than strings cut further
_DEEPEST: Final = 32


def truncate_to_summary(json_text: str) -> tuple[str, bool]:
    """The summary tier of a redacted payload, and whether anything was cut."""
    if len(json_text) <= MAX_SUMMARY_TIER_CHARS:
        return json_text, False
    return truncate_json(json_text, MAX_SUMMARY_TIER_CHARS), True


def truncate_json(json_text: str, limit: int) -> str:
    """JSON of at most `limit` characters, in which the longest values gave way first."""
    try:
        value = parse(json_text)
    except (ValueError, RecursionError):
        return dump(DROPPED)
    room = limit
    while room > _SHORTEST_STRING:
        text = dump(_fit(value, room, _DEEPEST))
        if len(text) <= limit:
            return text
        room = room * limit // len(text) * 7 // 8  # escapes and markers took more than planned
    return dump(DROPPED)


def truncate_text(text: str, room: int) -> str:
    """The start of a text and a marker, never cut inside a pseudonym or an earlier marker."""
    if len(text) <= room:
        return text
    end = max(room - len(format_characters_cut(len(text))), 0)
    near = max(end - LONGEST_PSEUDONYM, 0)
    for pattern in (PSEUDONYM, CUT_MARKER):
        for marker in pattern.finditer(text, near, end + LONGEST_PSEUDONYM):
            if marker.start() < end < marker.end():
                end = marker.start()
    return text[:end] + format_characters_cut(len(text) - end)


def _fit(value: Json, room: int, depth: int) -> Json:
    if isinstance(value, str):
        return truncate_text(value, max(room - 2, _SHORTEST_STRING))
    if not value or not isinstance(value, (dict, list)):
        return value
    if not depth:
        return DROPPED
    if isinstance(value, list):
        return _fit_list(value, room, depth - 1)
    names = [
        truncate_text(name, _SHORTEST_STRING * 2) for name in islice(value, max(room // 24, 4))
    ]
    kept = list(islice(value.values(), len(names)))
    room -= sum(map(len, names)) + 4 * len(names)
    fitted = dict(zip(names, _share(kept, room, depth - 1), strict=True))
    if len(kept) < len(value):
        fitted[DROPPED] = format_items_cut(len(value) - len(kept))
    return fitted


def _fit_list(items: list[Json], room: int, depth: int) -> list[Json]:
    """Keeps both ends: a conversation has its goal at one and its latest turn at the other."""
    head: list[Json] = []
    tail: list[Json] = []
    spare = room
    while len(head) + len(tail) < len(items):
        side, item = (
            (head, items[len(head)]) if len(head) <= len(tail) else (tail, items[~len(tail)])
        )
        spare -= min(len(dump(item)) + 1, MAX_SUMMARY_TIER_CHARS // 4)
        if spare < 0 and head:
            break
        side.append(item)
    fitted = _share(head + tail[::-1], room - len(head) - len(tail) - 24, depth)
    if left_out := len(items) - len(fitted):
        fitted.insert(len(head), format_items_cut(left_out))
    return fitted


def _share(items: list[Json], room: int, depth: int) -> list[Json]:
    """Small items stay whole, and the large ones split what is left."""
    sizes = [len(item) + 2 if isinstance(item, str) else len(dump(item)) for item in items]
    fitted = items.copy()
    for done, index in enumerate(sorted(range(len(items)), key=sizes.__getitem__)):
        share = room // (len(items) - done)
        if sizes[index] > share:
            fitted[index] = _fit(items[index], share, depth)
        room -= min(sizes[index], share)
    return fitted
