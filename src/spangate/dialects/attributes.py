"""Helpers to read and rewrite span attributes, however the sender encoded their values.

Senders put JSON or Python reprs in strings, flatten lists into numbered keys, and get types wrong.
No helper raises for a value of the wrong type.
"""

from __future__ import annotations

from typing import Final

import msgspec

from spangate.jsonutil import Json, as_text, parse_python_literal
from spangate.redaction import to_jsonable

Attributes = dict[str, Json]

_MAX_KEY_DEPTH: Final = 16
_LANGCHAIN_INTERNALS: Final = (
    "ls_",
    "lc_",
    "checkpoint_",
    "langgraph_checkpoint",
    "langgraph_triggers",
)
_decode: Final = msgspec.json.Decoder().decode


def decode_json(value: Json) -> Json:
    """Return what a string of JSON holds. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    try:
        return _decode(value)
    except (ValueError, RecursionError):
        if "NaN" not in value and "Infinity" not in value and "\\ud" not in value:
            return value
    import json  # only Python's own decoder accepts NaN and half a surrogate pair

    try:
        return to_jsonable(json.loads(value)) if value.startswith(("{", "[", '"')) else value
    except (ValueError, RecursionError):
        return value


def decode_literal(value: Json) -> Json:
    """Return the dict or list that a string holds as JSON or as a Python repr, else the value."""
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return value
    if (found := decode_json(value)) is not value:
        return found
    # Python's parser is slow, and most reprs are JSON but for their quotes.
    if "'" in value and '"' not in value and "\\" not in value:
        found = decode_json(value.replace("'", '"'))
    return parse_python_literal(value) if isinstance(found, str) else found


def as_arguments(value: Json) -> Json:
    """Return a call's arguments as they are, unless they are blank text, which means none."""
    return {} if isinstance(value, str) and not value.strip() else value


def as_dict(value: Json) -> Attributes:
    """Return a dict, or a string of JSON that holds one, as a dict. Empty for anything else."""
    value = decode_json(value)
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    """Return a list, or a string of JSON that holds one, as a list. Empty for anything else."""
    value = decode_json(value)
    return list(value) if isinstance(value, (list, tuple)) else []


def as_name(value: Json) -> str | None:
    """Return a name or an id as a string, or None. Some senders give it as a number."""
    if isinstance(value, str):
        return value or None
    return str(value) if type(value) is int else None


def as_count(value: Json) -> int | None:
    """Return a number, or a string that holds one, as a count that fits a column, or None."""
    if type(value) is int:
        return value if 0 <= value < 2**53 else None
    value = decode_json(value)
    return int(value) if type(value) in (int, float) and 0 <= value < 2**53 else None


def join_text_blocks(content: Json) -> str:
    """Return a message's content as text, whether it is a string or a list of blocks."""
    if not isinstance(content, list):
        return as_text(content)
    texts = (block.get("text") if isinstance(block, dict) else block for block in content)
    return "\n".join(filter(None, map(as_text, texts)))


def get_first(source: Attributes, *keys: str) -> Json:
    """Return the value of the first of these keys that is set, or None."""
    for key in keys:
        if (value := source.get(key)) is not None:
            return value
    return None


def pop_first(attributes: Attributes, *keys: str) -> Json:
    """Remove all of these keys, and return the value of the first that was set, or None."""
    found = None
    for key in keys:
        if key in attributes:
            value = attributes.pop(key)
            if found is None:
                found = value
    return found


def remove_keys(attributes: Attributes, *keys: str) -> None:
    """Remove whichever of these keys are present."""
    for key in keys:
        attributes.pop(key, None)


def set_if_known(attributes: Attributes, key: str, value: Json) -> None:
    """Set a key, unless the value is None."""
    if value is not None:
        attributes[key] = value


def rename_keys(attributes: Attributes, new_keys: dict[str, str]) -> None:
    """Move values from old keys to new ones. A new key that is already set keeps its value."""
    for old, new in new_keys.items():
        if old in attributes:
            attributes.setdefault(new, attributes.pop(old))


def spread_metadata(attributes: Attributes) -> None:
    """Turn the JSON in `metadata` into one attribute per key, so that a key can name a case."""
    if metadata := as_dict(attributes.get("metadata")):
        del attributes["metadata"]
        for key, value in metadata.items():
            if not is_langchain_internal(str(key)):
                attributes[f"metadata.{key}"] = value


def is_langchain_internal(key: str) -> bool:
    """Return whether a key of metadata is LangChain's own bookkeeping, and not the user's."""
    return key.startswith(_LANGCHAIN_INTERNALS)


def pop_flattened(attributes: Attributes, prefix: str) -> list[Json]:
    """Remove the keys like `PREFIX0.a.b`, and return the list of nested values that they spell."""
    tree: Attributes = {}
    for key in [key for key in attributes if key.startswith(prefix)]:
        *path, last = key[len(prefix) :].split(".", _MAX_KEY_DEPTH)
        if not (path[0] if path else last).isdecimal():
            continue
        node = tree
        for name in path:
            if not isinstance(child := node.get(name), dict):
                child = node[name] = {}
            node = child
        node[last] = attributes.pop(key)
    return as_list(_restore_lists(tree)) if tree else []


def _restore_lists(node: Attributes) -> Json:
    """Return a tree in which each dict whose keys are all numbers has become a list."""
    restored = {}
    for key, value in node.items():
        restored[key] = _restore_lists(value) if isinstance(value, dict) else value
    if node and all(map(str.isdecimal, node)):
        return [restored[index] for index in sorted(node, key=lambda n: (len(n), n))]
    return restored
