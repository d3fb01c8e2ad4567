"""Converts each message once, though an agent sends its whole history with every model call.

A message that was seen before is recognised by comparing it with a snapshot, which costs next to
nothing while its strings are the same objects, and which shows any change made in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, Final

import msgspec

from spangate.jsonutil import Json, dump
from spangate.redaction import to_jsonable

MAX_REMEMBERED_BYTES: Final = 64 * 2**20
_ENTRY_BYTES: Final = 400
_SCALARS: Final = (str, int, float, type(None))


class _Entry:
    """An item of a history, where it stood after one particular other."""

    __slots__ = ("messages", "next", "snapshot", "text")

    def __init__(self, text: str | bytes, messages: list[str]) -> None:
        self.text, self.messages = text, messages
        self.snapshot: object = None
        self.next: _Entry | None = None  # what followed it last time, and likely will again


class MessageCache:
    """Remembers what `convert` makes of an item, given as a JSON value. Safe across threads."""

    def __init__(self, convert: Callable[[Json], list[Json]]) -> None:
        self._convert = convert
        self._forget()

    def messages(self, items: Iterable[Any]) -> list[str]:
        """Return the messages in these items, as JSON texts. An item may be undecoded JSON."""
        if self._room < 0:
            self._forget()
        messages: list[str] = []
        entry = self._start
        for item in items:
            guess = entry.next
            try:
                same = guess is not None and (guess.snapshot == item) is True
            except Exception:  # the item has changed into something with its own idea of equality
                same = False
            if guess is None or not same:
                if isinstance(item, _SCALARS):
                    continue
                guess = entry.next = self._look_up(entry, item)
            messages += guess.messages
            entry = guess
        return messages

    def _forget(self) -> None:
        self._start = _Entry("", [])
        self._converted: dict[str | bytes, _Entry] = {}
        self._entries: dict[tuple[str | bytes, str | bytes], _Entry] = {}
        self._room = MAX_REMEMBERED_BYTES

    def _look_up(self, previous: _Entry, item: Any) -> _Entry:
        undecoded = type(item) is msgspec.Raw
        value = None if undecoded else to_jsonable(item)
        text = bytes(item) if undecoded else dump(value)
        if (first := self._converted.get(text)) is None:
            converted = self._convert(msgspec.json.decode(text) if undecoded else value)
            first = self._converted[text] = _Entry(text, list(map(dump, converted)))
            self._room -= 3 * len(text)
        if (entry := self._entries.get((previous.text, first.text))) is None:
            entry = self._entries[previous.text, first.text] = _Entry(first.text, first.messages)
            self._room -= _ENTRY_BYTES
        try:
            entry.snapshot = msgspec.Raw(first.text) if undecoded else _snapshot(item)
        except (RecursionError, RuntimeError):  # a cycle, or another thread is changing it
            entry.snapshot = _Same(None, None)
        return entry


def _snapshot(value: Any) -> object:
    """A copy that is equal to a value only if that would be recorded as this one is now."""
    kind = type(value)
    if kind is str or value is None:
        return value
    if kind is dict:
        return {key: _snapshot(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(_snapshot, value))
    if kind in (bool, int, float, bytes) or issubclass(kind, Enum):
        return _Same(kind, value)
    if _has_fields(kind):
        return _SameFields(kind, _snapshot(_fields(value)))
    return _Same(None, None)  # equal to nothing, so it is read again each time


def _has_fields(kind: type) -> bool:
    dataclass = hasattr(kind, "__dataclass_fields__") and not hasattr(kind, "__slots__")
    return dataclass or hasattr(kind, "__pydantic_fields__")


def _fields(value: Any) -> tuple[object, object]:
    return value.__dict__, getattr(value, "__pydantic_extra__", None)


class _Same:
    """Equal only to a value of its very type, as `1 == True` but they are recorded differently."""

    __slots__ = ("kind", "value")

    def __init__(self, kind: type | None, value: object) -> None:
        self.kind, self.value = kind, value

    def __eq__(self, other: object) -> bool:
        return type(other) is self.kind and self.value == other


class _SameFields(_Same):
    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is self.kind and self.value == _fields(other)
