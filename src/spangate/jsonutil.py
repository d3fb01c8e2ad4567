"""Helpers for JSON values. Payloads stay JSON text until something needs to parse them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, Final, TypeAlias

import msgspec

Json: TypeAlias = Any

MAX_REPR_CHARS: Final = 100_000

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def parse(text: str | None) -> Json:
    """Parse JSON text. None stays None."""
    return None if text is None else _decode(text)


def dump(value: Json) -> str:
    """Return a value as compact JSON text."""
    return _encode(value).decode()


def encode_indented(value: object) -> bytes:
    """Encode a value as a JSON file for people to read: indented, with a final line break."""
    return msgspec.json.format(_encode(value)) + b"\n"


def canonical_json(value: object) -> bytes:
    """Encode a value with sorted keys, to hash it. Stored digests depend on these exact bytes."""
    return _encode_sorted(value)


def digest_json(value: object, size: int) -> str:
    """Return `size` bytes, in hex, that are equal for equal values. Stores keep these digests."""
    return blake2b(canonical_json(value), digest_size=size).hexdigest()


def parse_python_literal(text: str) -> Json:
    """Parse the `repr` of a JSON-like Python value, or return the text if it is not one."""
    if len(text) > MAX_REPR_CHARS:
        return text
    import ast

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a warning about an escape would quote the text
            return _decode(_encode(ast.literal_eval(text.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def iter_scalars(value: Json) -> Iterator[Json]:
    """Yield every scalar in a value in order, at any depth."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending.extend(reversed(item.values()))
        elif isinstance(item, list):
            pending.extend(reversed(item))
        else:
            yield item


def as_text(value: Json) -> str:
    """Return a string as it is, None as "", and any other value as JSON text."""
    return value if isinstance(value, str) else "" if value is None else dump(value)


def extract_message_texts(messages: Json, role: str) -> list[str]:
    """Return the text of each message that `role` wrote, given GenAI `[{role, parts}]`."""
    if not isinstance(messages, list):
        return []
    texts = (
        "".join(
            as_text(part.get("content"))
            for part in message["parts"]
            if isinstance(part, dict) and part.get("type") == "text"
        )
        for message in messages
        if isinstance(message, dict)
        and message.get("role") == role
        and isinstance(message.get("parts"), list)
    )
    return [text for text in texts if text]
