"""Attribute values as senders encode them: JSON in strings, Python reprs, flattened lists."""

from __future__ import annotations

from typing import Final

import msgspec

from spangate.jsonutil import Json, parse_python_literal
from spangate.redaction import to_jsonable

Attributes = dict[str, Json]

_decode = msgspec.json.Decoder().decode
_DEEPEST_KEY: Final = 16


def decode_json(value: Json) -> Json:
    """What a string of JSON holds. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    try:
        return _decode(value)
    except (ValueError, RecursionError):
        if "NaN" not in value and "Infinity" not in value and "\\ud" not in value:
            return value
    import json  # only Python's own decoder takes NaN and half an emoji

    try:
        return to_jsonable(json.loads(value)) if value.startswith(("{", "[", '"')) else value
    except (ValueError, RecursionError):
        return value


def decode_literal(value: Json) -> Json:
    """The object or list that a string spells, in JSON or as Python prints it."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    found = decode_json(value)
    return parse_python_literal(value) if found is value else found


def as_dict(value: Json) -> Attributes:
    """A value as an object, which is empty if it is anything else."""
    value = decode_json(value)
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    """A value as a list, which is empty if it is anything else."""
    value = decode_json(value)
    return list(value) if isinstance(value, (list, tuple)) else []


def get_first(source: Attributes, *keys: str) -> Json:
    """The first of these keys' values that is set."""
    for key in keys:
        if (value := source.get(key)) is not None:
            return value
    return None


def pop_first(attributes: Attributes, *aliases: str) -> Json:
    """Remove all the aliases, and give the first of their values that is set."""
    found = None
    for key in aliases:
        if key in attributes:
            value = attributes.pop(key)
            if found is None:
                found = value
    return found


def set_if_known(attributes: Attributes, key: str, value: Json) -> None:
    """Set a key, unless the value is unknown."""
    if value is not None:
        attributes[key] = value


def rename_keys(attributes: Attributes, names: dict[str, str]) -> None:
    """Move values to their standard keys, unless those are set already."""
    for old, new in names.items():
        if old in attributes:
            attributes.setdefault(new, attributes.pop(old))


def pop_flattened(attributes: Attributes, prefix: str) -> list[Json]:
    """Remove the keys `prefix.N.a.b`, and give the list of nested values that they spell."""
    tree: Attributes = {}
    for key in [key for key in attributes if key.startswith(prefix)]:
        *path, last = key[len(prefix) :].split(".", _DEEPEST_KEY)
        if not (path[0] if path else last).isdecimal():
            continue
        node = tree
        for name in path:
            if not isinstance(node.get(name), dict):
                node[name] = {}
            node = node[name]
        node[last] = attributes.pop(key)
    return as_list(_with_lists(tree)) if tree else []


def _with_lists(node: Json) -> Json:
    if not isinstance(node, dict):
        return node
    if node and all(map(str.isdecimal, node)):
        return [_with_lists(node[index]) for index in sorted(node, key=lambda n: (len(n), n))]
    return {key: _with_lists(value) for key, value in node.items()}


def as_name(value: Json) -> str | None:
    """A name or an id, which some senders give as a number."""
    if isinstance(value, str):
        return value or None
    return str(value) if type(value) is int else None


def as_count(value: Json) -> int | None:
    """A count that fits a column, however it was typed."""
    if type(value) is not int:
        value = decode_json(value)
        if type(value) not in (int, float):
            return None
    return int(value) if 0 <= value < 2**53 else None
