"""Whether two JSON values are the same: yes, no, or unknown where text was cut or keyed."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from spangate.jsonutil import Json, as_text, dump
from spangate.redaction import CUT_MARKER, PSEUDONYM, get_redaction_key, has_pseudonym
from spangate.redaction.hashing import make_keyed_hash

_TRUE, _FALSE = object(), object()  # in Python True == 1; in JSON it does not

# Redaction finds these by their shape alone, so the same text is never plain elsewhere.
_ALWAYS_FOUND = ("<email:", "<jwt:", "<private_key:", "<bytes:")
_NUMBERS = ("<phone:", "<card:", "<iban:", "<ssn:", "<cn_id:", "<national_id:", "<bank_account:")


def freeze(value: Json) -> Hashable:
    """A hashable form that is equal for equal values: 2 equals 2.0, key order is nothing."""
    if isinstance(value, dict):
        return frozenset([(key, freeze(item)) for key, item in value.items()])
    if isinstance(value, list):
        return tuple([freeze(item) for item in value])
    return _TRUE if value is True else _FALSE if value is False else value


def to_canonical_json(value: Json) -> str:
    """JSON text that is equal for equal values, so that they can be sorted or digested."""
    if isinstance(value, dict):
        return (
            "{"
            + ",".join(f"{dump(key)}:{to_canonical_json(value[key])}" for key in sorted(value))
            + "}"
        )
    if isinstance(value, list):
        return "[" + ",".join(map(to_canonical_json, value)) + "]"
    return dump(int(value) if isinstance(value, float) and value.is_integer() else value)


def all_true(answers: Iterable[bool | None]) -> bool | None:
    """False if any is false, else unknown if any is unknown."""
    result: bool | None = True
    for answer in answers:
        if answer is False:
            return False
        if answer is None:
            result = None
    return result


def is_same(one: Json, other: Json, *, same_key: bool = True) -> bool | None:
    """Compare values that may be cut, or that hold pseudonyms made with different keys."""
    if isinstance(one, str) and isinstance(other, str):
        return _same_text(one, other, same_key)
    if any(isinstance(each, str) and depends_on_context(each) for each in (one, other)):
        scalars = all(type(each) in (str, int, float) for each in (one, other))
        return _same_text(as_text(one), as_text(other), same_key) if scalars else None
    if _is_cut(one) or _is_cut(other):
        return None
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all_true(
            is_same(item, other[key], same_key=same_key) for key, item in one.items()
        )
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all_true(
            is_same(*pair, same_key=same_key) for pair in zip(one, other, strict=True)
        )
    return freeze(one) == freeze(other)


def _same_text(one: str, other: str, same_key: bool) -> bool | None:
    if one != other and (has_pseudonym(one) or has_pseudonym(other)):
        return _same_redacted(one, other, same_key)
    cuts = [cut.start() for text in (one, other) if (cut := CUT_MARKER.search(text))]
    if not cuts:
        return one == other
    return None if one[: min(cuts)] == other[: min(cuts)] else False


def _same_redacted(one: str, other: str, same_key: bool) -> bool | None:
    """Redaction goes by context, so it may have hidden on one side what it left on the other."""
    left, right = PSEUDONYM.split(one), PSEUDONYM.split(other)
    ours, theirs = PSEUDONYM.findall(one), PSEUDONYM.findall(other)
    if left == right:
        return [p[-9:] for p in ours] == [p[-9:] for p in theirs] if same_key else None
    if CUT_MARKER.search(one) or CUT_MARKER.search(other):
        starts = (CUT_MARKER.split(parts[0])[0] for parts in (left, right))
        return None if _begin_alike(*starts) else False
    if not (_begin_alike(left[0], right[0]) and _begin_alike(left[-1][::-1], right[-1][::-1])):
        return False
    if not any(map(depends_on_context, (one, other))):
        return False
    if len(ours) + len(theirs) > 1:
        return None
    (before, after), text = (left, other) if ours else (right, one)
    shown, (pseudonym,) = text[len(before) : len(text) - len(after)], ours + theirs
    return is_pseudonym_of(pseudonym, shown) or (None if may_hide(pseudonym, shown) else False)


def _begin_alike(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def depends_on_context(text: str) -> bool:
    """Whether a text has a pseudonym for a value that would stay plain in other surroundings."""
    return any(not found.startswith(_ALWAYS_FOUND) for found in PSEUDONYM.findall(text))


def is_pseudonym_of(pseudonym: str, text: str) -> bool:
    """Whether this text, under the key in use, gets this pseudonym."""
    return pseudonym[-9:-1] == make_keyed_hash(get_redaction_key())(text.encode())[:8]


def may_hide(pseudonym: str, text: str) -> bool:
    """Whether the text could be all or part of what a pseudonym of this kind stands for."""
    if pseudonym.startswith("<email:"):
        return re.search(r"@|\w\.[^\W\d]", text) is not None
    if pseudonym.startswith(_NUMBERS):
        return sum(map(str.isdigit, text)) >= 4
    return bool(text) and not pseudonym.startswith(_ALWAYS_FOUND)


def _is_cut(value: Json) -> bool:
    """Whether the value, or some of its own items, gave way to a marker."""
    items = value if isinstance(value, dict | list) else [value]
    return any(isinstance(item, str) and CUT_MARKER.fullmatch(item) for item in items)
