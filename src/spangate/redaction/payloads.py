"""A value as JSON text, quickly where it is JSON data already."""

from __future__ import annotations

from math import isfinite
from typing import Any, Final

from spangate.jsonutil import Json, dump
from spangate.redaction import to_jsonable

_MAX_CHECKED_DEPTH: Final = 16
_MAX_CHECKED_VALUES: Final = 10_000
_MAX_CHECKED_INT: Final = 2**64


def serialize_payload(value: Any) -> tuple[Json, str]:
    """The value in plain form, which may be the value itself, and as text."""
    try:
        if type(value) is str or _is_json(value):
            return value, dump(value)
    except (ValueError, TypeError, RuntimeError):  # an odd key, half an emoji, another thread
        pass
    value = to_jsonable(value)
    return value, dump(value)


def _is_json(value: Any) -> bool:
    """Looking takes a third of the time of copying. The limits stop it at a cycle too."""
    level, spare = [value], _MAX_CHECKED_VALUES
    for _ in range(_MAX_CHECKED_DEPTH):
        below: list[Any] = []
        for item in level:
            kind = type(item)
            if kind is str:
                continue
            if kind is dict or kind is list:
                spare -= len(item)
                if spare < 0:
                    return False
                if kind is dict:
                    "".join(item)  # raises unless every key is text
                    item = item.values()
                below += item
            elif kind is int:
                if abs(item) > _MAX_CHECKED_INT:
                    return False
            elif not (item is None or kind is bool or (kind is float and isfinite(item))):
                return False
        if not below:
            return True
        level = below
    return False
