"""Compares JSON values that may be cut or redacted. The answer is True, False or None (unknown)."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from typing import Final

from spangate.jsonutil import Json, as_text, dump
from spangate.redaction import CUT_MARKER, PSEUDONYM, get_redaction_key, has_pseudonym
from spangate.redaction.keyed_hashing import make_keyed_hash

_TRUE: Final = object()  # in Python True == 1; in JSON it does not
_FALSE: Final = object()

# Redaction finds these by their shape alone, so the same text is never left plain elsewhere.
_CONTEXT_FREE_KINDS: Final = ("<email:", "<jwt:", "<private_key:", "<bytes:")
_NUMERIC_KINDS: Final = (
    "<phone:",
    "<card:",
    "<iban:",
    "<ssn:",
    "<cn_id:",
    "<national_id:",
    "<bank_account:",
)


def freeze(value: Json) -> Hashable:
    """Return a hashable form that is equal for equal values: 2 equals 2.0, in any key order."""
    if isinstance(value, dict):
        return frozenset([(key, freeze(item)) for key, item in value.items()])
    if isinstance(value, list):
        return tuple([freeze(item) for item in value])
    return _TRUE if value is True else _FALSE if value is False else value


def to_canonical_json(value: Json) -> str:
    """Return JSON text that is equal for equal values, 2 and 2.0 included, to sort or hash them."""
    if isinstance(value, dict):
        members = (f"{dump(key)}:{to_canonical_json(value[key])}" for key in sorted(value))
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_canonical_json, value)) + "]"
    return dump(int(value) if isinstance(value, float) and value.is_integer() else value)


def all_true(answers: Iterable[bool | None]) -> bool | None:
    """Return False if any answer is False, else None if any is unknown, else True."""
    result: bool | None = True
    for answer in answers:
        if answer is False:
            return False
        if answer is None:
            result = None
    return result


def is_same(one: Json, other: Json, *, same_key: bool = True) -> bool | None:
    """Return whether two values were equal before they were redacted and cut.

    Pass `same_key=False` if their pseudonyms were made with different keys.
    """
    if isinstance(one, str) and isinstance(other, str):
        return _is_same_text(one, other, same_key)
    if any(isinstance(each, str) and has_contextual_pseudonym(each) for each in (one, other)):
        are_scalars = all(type(each) in (str, int, float) for each in (one, other))
        return _is_same_text(as_text(one), as_text(other), same_key) if are_scalars else None
    if is_cut(one) or is_cut(other):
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


def has_contextual_pseudonym(text: str) -> bool:
    """Return whether a text has a pseudonym for a value that stays plain in other surroundings."""
    return any(not found.startswith(_CONTEXT_FREE_KINDS) for found in PSEUDONYM.findall(text))


def is_pseudonym_for(pseudonym: str, text: str) -> bool:
    """Return whether this text gets this pseudonym under the key in use."""
    return pseudonym[-9:-1] == make_keyed_hash(get_redaction_key())(text.encode())[:8]


def may_hide(pseudonym: str, text: str) -> bool:
    """Return whether the text could be all or part of what a pseudonym of this kind replaced."""
    if pseudonym.startswith("<email:"):
        return re.search(r"@|\w\.[^\W\d]", text) is not None
    if pseudonym.startswith(_NUMERIC_KINDS):
        return sum(map(str.isdigit, text)) >= 4
    return bool(text) and not pseudonym.startswith(_CONTEXT_FREE_KINDS)


def _is_same_text(one: str, other: str, same_key: bool) -> bool | None:
    if one != other and (has_pseudonym(one) or has_pseudonym(other)):
        return _is_same_redacted_text(one, other, same_key)
    cuts = [cut.start() for text in (one, other) if (cut := CUT_MARKER.search(text))]
    if not cuts:
        return one == other
    return None if one[: min(cuts)] == other[: min(cuts)] else False


def _is_same_redacted_text(one: str, other: str, same_key: bool) -> bool | None:
    """Redaction goes by context, so it may have hidden on one side what it left on the other."""
    left, right = PSEUDONYM.split(one), PSEUDONYM.split(other)  # the plain text around them
    ours, theirs = PSEUDONYM.findall(one), PSEUDONYM.findall(other)
    if left == right:
        return [p[-9:] for p in ours] == [p[-9:] for p in theirs] if same_key else None
    if CUT_MARKER.search(one) or CUT_MARKER.search(other):
        starts = (CUT_MARKER.split(parts[0])[0] for parts in (left, right))
        return None if _is_either_a_prefix(*starts) else False
    starts_agree = _is_either_a_prefix(left[0], right[0])
    ends_agree = _is_either_a_prefix(left[-1][::-1], right[-1][::-1])
    if not (starts_agree and ends_agree and any(map(has_contextual_pseudonym, (one, other)))):
        return False
    if len(ours) + len(theirs) > 1:
        return None
    # One side has a single pseudonym, and the other shows what may be behind it.
    (before, after), plain = (left, other) if ours else (right, one)
    shown, (pseudonym,) = plain[len(before) : len(plain) - len(after)], ours + theirs
    return is_pseudonym_for(pseudonym, shown) or (None if may_hide(pseudonym, shown) else False)


def _is_either_a_prefix(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def is_cut(value: Json) -> bool:
    """Return whether a marker has replaced the value, or some of its direct items."""
    items = value if isinstance(value, dict | list) else [value]
    return any(isinstance(item, str) and CUT_MARKER.fullmatch(item) for item in items)
