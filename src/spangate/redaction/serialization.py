"""Turns any Python object into a JSON value, without raising, blocking or consuming it."""

from __future__ import annotations

from collections import ChainMap, UserDict, UserList, UserString, deque
from collections.abc import Callable, Collection, ItemsView, Iterator, KeysView, ValuesView
from enum import Enum
from math import isfinite
from os import PathLike, fspath
from types import MappingProxyType, MemberDescriptorType, ModuleType
from typing import Any, Final

from spangate.jsonutil import Json, as_text, dump
from spangate.redaction.keyed_hashing import get_redaction_key, make_keyed_hash
from spangate.redaction.replacement_markers import DROPPED, format_items_cut

MAX_VALUES: Final = 200_000
MAX_DEPTH: Final = 64
_MAX_INT: Final = 10**600  # under the lowest limit that Python can set on printing an int

# Past these limits, `_is_json` gives up and leaves the value to `to_jsonable`.
_MAX_CHECKED_VALUES: Final = 10_000
_MAX_CHECKED_DEPTH: Final = 16
_MAX_CHECKED_INT: Final = 2**64

_MAPPINGS: Final = (dict, MappingProxyType, ChainMap, UserDict)
_SEQUENCES: Final = (list, tuple, deque, range, UserList, KeysView, ValuesView, ItemsView)
# `str()` is safe on the objects of these packages. Elsewhere it may query, block or show secrets.
_PRINTABLE_PACKAGES: Final = frozenset(
    {"decimal", "fractions", "ipaddress", "uuid", "datetime", "zoneinfo", "yarl"}
)


def to_jsonable(value: object, *, identify: bool = False) -> Json:
    """Return a copy of a value as JSON data. What cannot be read safely becomes `<TypeName>`.

    With `identify`, such an object also gets a pseudonym of its state, if it can be pickled.
    """
    return _Converter(identify).convert(value)


def serialize_payload(value: Any) -> tuple[Json, str]:
    """Return a value as JSON data and as JSON text. What is JSON data already is not copied."""
    try:
        if type(value) is str or _is_json(value):
            return value, dump(value)
    except (ValueError, TypeError, RuntimeError):  # a lone surrogate, an odd key, another thread
        pass
    value = to_jsonable(value)
    return value, dump(value)


def replace_surrogates(text: str) -> str:
    """Return the text with U+FFFD for each lone surrogate, which UTF-8 cannot carry."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def _is_json(value: Any) -> bool:
    """Check a value level by level, in a third of the time of copying it. A cycle hits a limit."""
    level, values_left = [value], _MAX_CHECKED_VALUES
    for _ in range(_MAX_CHECKED_DEPTH):
        next_level: list[Any] = []
        for item in level:
            cls = type(item)
            if cls is str:
                continue
            if cls is dict or cls is list:
                values_left -= len(item)
                if values_left < 0:
                    return False
                if cls is dict:
                    "".join(item)  # raises TypeError unless every key is a string
                    item = item.values()
                next_level += item
            elif cls is int:
                if abs(item) > _MAX_CHECKED_INT:
                    return False
            elif not (item is None or cls is bool or (cls is float and isfinite(item))):
                return False
        if not next_level:
            return True
        level = next_level
    return False


class _Converter:
    """Converts one value, and tracks its size, depth and cycles on the way."""

    __slots__ = ("_ancestors", "_identify", "_values_left")

    def __init__(self, identify: bool) -> None:
        self._identify = identify
        self._ancestors: set[int] = set()
        self._values_left = MAX_VALUES

    def convert(self, value: Any) -> Json:
        cls = type(value)
        if cls is str:
            return value if value.isascii() else replace_surrogates(value)
        if value is None or cls is bool:
            return value
        if cls is int:
            return value if abs(value) < _MAX_INT else f"<int of {value.bit_length()} bits>"
        if cls is float:
            return value if isfinite(value) else str(value)
        identity = id(value)
        if identity in self._ancestors:
            return "<cycle>"
        if len(self._ancestors) >= MAX_DEPTH:
            return DROPPED
        self._ancestors.add(identity)
        try:
            if cls is dict:
                return self._convert_mapping(value.copy())  # another thread may be changing it
            return self._convert_sequence(value) if cls is list else self._convert_other(value, cls)
        except Exception:
            return _format_type(cls)
        finally:
            self._ancestors.discard(identity)

    def _convert_mapping(self, mapping: Any) -> Json:
        result: dict[str, Json] = {}
        for key, value in mapping.items():
            self._values_left -= 1
            if self._values_left < 0:
                result[DROPPED] = format_items_cut(len(mapping) - len(result))
                break
            if not (type(key) is str and key.isascii()):
                key = "null" if key is None else as_text(self.convert(key))
            result[key] = value if type(value) is str and value.isascii() else self.convert(value)
        return result

    def _convert_sequence(self, items: Collection[Any]) -> Json:
        result: list[Json] = []
        for item in items:
            self._values_left -= 1
            if self._values_left < 0:
                result.append(format_items_cut(len(items) - len(result)))
                break
            result.append(self.convert(item))
        return result

    def _convert_other(self, value: Any, cls: type) -> Json:
        # Not `isinstance`, which asks a lazy proxy for its class, and so makes it load.
        for bases, unwrap in _SCALAR_TYPES:
            if issubclass(cls, bases):
                return self.convert(unwrap(value))
        if issubclass(cls, _MAPPINGS):
            return self._convert_mapping(value)
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return self._convert_mapping(dict(zip(cls._fields, value, strict=True)))
        if issubclass(cls, _SEQUENCES):
            return self._convert_sequence(value)
        if issubclass(cls, (set, frozenset)):
            return sorted(self._convert_sequence(value), key=as_text)
        contents = _read_contents(value, cls)
        is_unreadable = type(contents) is str and contents == _format_type(cls)
        if self._identify and is_unreadable and not issubclass(cls, Iterator):
            import pickle

            return f"{_make_bytes_pseudonym(pickle.dumps(value))} ({cls.__name__})"
        return self.convert(contents)


def _format_type(cls: type) -> str:
    return f"<{cls.__name__}>"


def _decode_bytes(data: bytes | bytearray | memoryview) -> str:
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError:
        return f"{_make_bytes_pseudonym(bytes(data))} ({len(data)} bytes)"


def _make_bytes_pseudonym(data: bytes) -> str:
    """Return a stand-in for data that is not kept, so that different data still differs."""
    return f"<bytes:{make_keyed_hash(get_redaction_key())(data)[:8]}>"


_SCALAR_TYPES: Final[tuple[tuple[Any, Callable[[Any], object]], ...]] = (
    (Enum, lambda member: member.value),
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    ((bytes, bytearray, memoryview), _decode_bytes),
    (PathLike, fspath),
    ((complex, UserString), str),
    (BaseException, lambda error: f"{type(error).__name__}: {error}"),
)


def _read_contents(value: Any, cls: type) -> object:
    """Return what an object holds, one level down."""
    package = cls.__module__.partition(".")[0]
    if hasattr(cls, "isoformat"):
        return value.isoformat()
    if package in _PRINTABLE_PACKAGES or cls.__name__.endswith(("Url", "URL", "Dsn")):
        return str(value)
    if package == "numpy":
        if value.size <= MAX_VALUES:
            return value.tolist()
        return f"{_make_bytes_pseudonym(value.tobytes())} (array of shape {value.shape})"
    if issubclass(cls, (type, ModuleType, Iterator)) or package == "builtins":
        return _format_type(cls)
    if getattr(cls, "__pydantic_root_model__", False):
        return value.root
    return _read_public_fields(value, cls) or _format_type(cls)


def _read_public_fields(value: Any, cls: type) -> dict[str, object]:
    """Return an object's stored attributes. Properties are skipped, as they could do anything."""
    stored = dict(object.__getattribute__(value, "__dict__")) if cls.__dictoffset__ else {}
    for base in cls.__mro__:
        for name, slot in vars(base).items():
            if type(slot) is MemberDescriptorType and hasattr(value, name):
                stored[name] = slot.__get__(value)
    stored.update(stored.get("__pydantic_extra__") or {})
    if "status_code" in stored and type(stored.get("_content")) is bytes:
        stored["body"] = stored["_content"]  # of a response of requests or httpx, once it is read
    hidden = _find_hidden_fields(cls)
    return {name: item for name, item in stored.items() if name[0] != "_" and name not in hidden}


def _find_hidden_fields(cls: type) -> set[str]:
    """Return the fields that a dataclass or a pydantic model keeps out of its repr or its dumps."""
    fields = getattr(cls, "__pydantic_fields__", None) or getattr(cls, "__dataclass_fields__", {})
    return {
        name for name, field in fields.items() if not field.repr or getattr(field, "exclude", False)
    }
