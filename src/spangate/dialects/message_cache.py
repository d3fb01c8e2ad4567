"""A cache that converts each message once, although an agent resends its history with every call.

A known message is recognized by comparing it with a snapshot. That is nearly free while its strings
are the same objects, and it still catches any change made in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, Final

import msgspec

from spangate.jsonutil import Json, dump
from spangate.redaction import to_jsonable

MAX_CACHE_BYTES: Final = 64 * 2**20
_BYTES_PER_ENTRY: Final = 400
_SCALARS: Final = (str, int, float, type(None))


class _Entry:
    """The conversion of one item, at the place in a history where it followed a given other."""

    __slots__ = ("messages", "next", "snapshot", "text")

    def __init__(self, text: str | bytes, messages: list[str]) -> None:
        self.text, self.messages = text, messages
        self.snapshot: object = None
        self.next: _Entry | None = None  # what followed it last time, and likely will again


class MessageCache:
    """Caches what `convert` returns for an item, which it gets as a JSON value. Thread-safe."""

    def __init__(self, convert: Callable[[Json], list[Json]]) -> None:
        self._convert_item = convert
        self._clear()

    def convert(self, items: Iterable[Any]) -> list[str]:
        """Return the messages in these items, as JSON texts. An item may be undecoded JSON."""
        if self._free_bytes < 0:
            self._clear()
        messages: list[str] = []
        entry = self._start
        for item in items:
            guess = entry.next
            try:
                same = guess is not None and (guess.snapshot == item) is True
            except Exception:  # the item is now of a type whose `==` raises
                same = False
            if guess is None or not same:
                if isinstance(item, _SCALARS):
                    continue
                guess = entry.next = self._look_up(entry, item)
            messages += guess.messages
            entry = guess
        return messages

    def _clear(self) -> None:
        self._start = _Entry("", [])
        self._converted: dict[str | bytes, _Entry] = {}
        self._entries: dict[tuple[str | bytes, str | bytes], _Entry] = {}
        self._free_bytes = MAX_CACHE_BYTES

    def _look_up(self, previous: _Entry, item: Any) -> _Entry:
        is_raw = type(item) is msgspec.Raw
        value = None if is_raw else to_jsonable(item)
        text = bytes(item) if is_raw else dump(value)
        if (first := self._converted.get(text)) is None:
            converted = self._convert_item(msgspec.json.decode(text) if is_raw else value)
            first = self._converted[text] = _Entry(text, list(map(dump, converted)))
            self._free_bytes -= 3 * len(text)
        if (entry := self._entries.get((previous.text, first.text))) is None:
            entry = self._entries[previous.text, first.text] = _Entry(first.text, first.messages)
            self._free_bytes -= _BYTES_PER_ENTRY
        try:
            entry.snapshot = msgspec.Raw(first.text) if is_raw else _take_snapshot(item)
        except (RecursionError, RuntimeError):  # a cycle, or another thread is changing it
            entry.snapshot = _TypedSnapshot(None, None)
        return entry


def _take_snapshot(value: Any) -> object:
    """Return a copy that equals only those values that would be recorded the same way."""
    kind = type(value)
    if kind is str or value is None:
        return value
    if kind is dict:
        return {key: _take_snapshot(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(_take_snapshot, value))
    if kind in (bool, int, float, bytes) or issubclass(kind, Enum):
        return _TypedSnapshot(kind, value)
    if _has_fields(kind):
        return _ObjectSnapshot(kind, _take_snapshot(_get_fields(value)))
    return _TypedSnapshot(None, None)  # equal to nothing, so it is read again each time


def _has_fields(kind: type) -> bool:
    is_dataclass = hasattr(kind, "__dataclass_fields__") and not hasattr(kind, "__slots__")
    return is_dataclass or hasattr(kind, "__pydantic_fields__")


def _get_fields(value: Any) -> tuple[object, object]:
    return value.__dict__, getattr(value, "__pydantic_extra__", None)


class _TypedSnapshot:
    """A snapshot that also compares the type: `1 == True`, but they are recorded differently."""

    __slots__ = ("kind", "value")

    def __init__(self, kind: type | None, value: object) -> None:
        self.kind, self.value = kind, value

    def __eq__(self, other: object) -> bool:
        return type(other) is self.kind and self.value == other


class _ObjectSnapshot(_TypedSnapshot):
    """A snapshot of a dataclass or a pydantic model."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is self.kind and self.value == _get_fields(other)
