"""Turns any Python object into a JSON value without raising, stalling or consuming it."""

from __future__ import annotations

import math
import sys
from collections import ChainMap, UserDict, UserList, UserString, deque
from collections.abc import (
    Callable,
    Collection,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    ValuesView,
)
from enum import Enum
from os import PathLike, fspath
from types import MappingProxyType, MemberDescriptorType
from typing import Any, Final

from spangate.jsonutil import Json, as_text
from spangate.redaction.hashing import get_redaction_key, make_keyed_hash
from spangate.redaction.markers import DROPPED, format_items_cut

MOST_VALUES: Final = 200_000
DEEPEST: Final = 64

_LARGEST_INT: Final = 10**600  # under the lowest limit that Python can set on printing an int
_MAPPINGS: Final = (dict, MappingProxyType, ChainMap, UserDict)
_SEQUENCES: Final = (list, tuple, deque, range, UserList, KeysView, ValuesView, ItemsView)
# Modules whose objects are their own text. Others' `__str__` may query, block or show secrets.
_PRINTABLE: Final = frozenset(
    {"decimal", "fractions", "ipaddress", "uuid", "datetime", "zoneinfo", "yarl"}
)


def to_jsonable(value: object, *, identify: bool = False) -> Json:
    """A snapshot of a value as JSON data. What cannot be read safely is named by its type.

    With `identify`, such an object also gets a pseudonym of its state, if it can be pickled.
    """
    return _Snapshot(identify).take(value)


def replace_surrogates(text: str) -> str:
    """The text with U+FFFD for each lone surrogate, which UTF-8 cannot carry."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


class _Snapshot:
    __slots__ = ("_identify", "_open", "_spare")

    def __init__(self, identify: bool) -> None:
        self._identify = identify
        self._open: set[int] = set()
        self._spare = MOST_VALUES

    def take(self, value: Any) -> Json:
        kind = type(value)
        if kind is str:
            return value if value.isascii() else replace_surrogates(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if abs(value) < _LARGEST_INT else f"<int of {value.bit_length()} bits>"
        if kind is float:
            return value if math.isfinite(value) else str(value)
        identity = id(value)
        if identity in self._open:
            return "<cycle>"
        if len(self._open) >= DEEPEST:
            return DROPPED
        self._open.add(identity)
        try:
            if kind is dict:
                return self._mapping(value)
            return self._sequence(value) if kind is list else self._other(value, kind)
        except Exception:
            return f"<{kind.__name__}>"
        finally:
            self._open.discard(identity)

    def _mapping(self, mapping: Any) -> Json:
        taken: dict[str, Json] = {}
        for key, value in mapping.copy().items() if type(mapping) is dict else mapping.items():
            self._spare -= 1
            if self._spare < 0:
                taken[DROPPED] = format_items_cut(len(mapping) - len(taken))
                break
            name = key if type(key) is str and key.isascii() else self._name(key)
            taken[name] = value if type(value) is str and value.isascii() else self.take(value)
        return taken

    def _name(self, key: object) -> str:
        return "null" if key is None else as_text(self.take(key))

    def _sequence(self, items: Collection[Any]) -> Json:
        taken: list[Json] = []
        for item in items:
            self._spare -= 1
            if self._spare < 0:
                taken.append(format_items_cut(len(items) - len(taken)))
                break
            taken.append(self.take(item))
        return taken

    def _other(self, value: Any, kind: type) -> Json:
        # `issubclass`, because `isinstance` asks a lazy proxy for its class, and so wakes it.
        for bases, convert in _SCALARS:
            if issubclass(kind, bases):
                return self.take(convert(value))
        if issubclass(kind, _MAPPINGS):
            return self._mapping(value)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return self._mapping(dict(zip(kind._fields, value, strict=True)))
        if issubclass(kind, _SEQUENCES):
            return self._sequence(value)
        if issubclass(kind, (set, frozenset)):
            return sorted(self._sequence(value), key=as_text)
        contents = _contents(value, kind)
        if (
            self._identify
            and type(contents) is str
            and contents == f"<{kind.__name__}>"
            and not issubclass(kind, Iterator)
        ):
            import pickle

            return f"{_binary_pseudonym(pickle.dumps(value))} ({kind.__name__})"
        return self.take(contents)


def _decoded(data: bytes | bytearray | memoryview) -> str:
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError:
        return f"{_binary_pseudonym(bytes(data))} ({len(data)} bytes)"


def _binary_pseudonym(data: bytes) -> str:
    """Stands in for data that is not kept, so that different data still differs."""
    return f"<bytes:{make_keyed_hash(get_redaction_key())(data)[:8]}>"


_SCALARS: Final[tuple[tuple[Any, Callable[[Any], object]], ...]] = (
    (Enum, lambda member: member.value),
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    ((bytes, bytearray, memoryview), _decoded),
    (PathLike, fspath),
    ((complex, UserString), str),
    (BaseException, lambda error: f"{type(error).__name__}: {error}"),
)


def _contents(value: Any, kind: type) -> object:
    """What an object holds, one level down."""
    package = kind.__module__.partition(".")[0]
    if hasattr(kind, "isoformat"):
        return value.isoformat()
    if package in _PRINTABLE or kind.__name__.endswith(("Url", "URL", "Dsn")):
        return str(value)
    if package == "numpy":
        if value.size <= MOST_VALUES:
            return value.tolist()
        return f"{_binary_pseudonym(value.tobytes())} (array of shape {value.shape})"
    if issubclass(kind, (type, type(sys), Iterator)) or package == "builtins":
        return f"<{kind.__name__}>"
    if getattr(kind, "__pydantic_root_model__", False):
        return value.root
    return dict(_public_fields(value, kind)) or f"<{kind.__name__}>"


def _public_fields(value: Any, kind: type) -> Iterable[tuple[str, object]]:
    """Stored attributes only: a property could do anything."""
    stored = dict(object.__getattribute__(value, "__dict__")) if kind.__dictoffset__ else {}
    for base in kind.__mro__:
        for name, slot in vars(base).items():
            if type(slot) is MemberDescriptorType and hasattr(value, name):
                stored[name] = slot.__get__(value)
    stored.update(stored.get("__pydantic_extra__") or {})
    if "status_code" in stored and type(stored.get("_content")) is bytes:
        stored["body"] = stored["_content"]  # of a response of requests or httpx, once it is read
    hidden = _hidden_fields(kind)
    return ((name, item) for name, item in stored.items() if name[0] != "_" and name not in hidden)


def _hidden_fields(kind: type) -> set[str]:
    """The fields that a dataclass or a pydantic model keeps out of its repr or its dumps."""
    fields = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", {})
    return {
        name for name, field in fields.items() if not field.repr or getattr(field, "exclude", False)
    }
