"""What one part of a JSON value says of another: a label of a value, a header of a column."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache
from typing import Final

from spangate.lazy import regex
from spangate.redaction.appearance import is_opaque, is_placeholder, stands_out
from spangate.redaction.markers import PSEUDONYM
from spangate.redaction.names import (
    HINT,
    KEY,
    LIKELY,
    TOKEN,
    Telling,
    telling,
    telling_field,
    words_of,
)
from spangate.redaction.tables import Columns, telling_columns
from spangate.values import Json, leaves

MAX_QUESTION: Final = 600  # characters of arguments that may ask for a secret

_VALUES: Final = frozenset(
    {"value", "values", "val", "default", "text", "keys", "input", "new", "answer"}
)
_RESULTS: Final = frozenset(
    {"content", "result", "output", "stdout", "response", "data", "payload", "plaintext", "rows"}
)
_LABEL_WORDS: Final = """
    name key label field selector element locator target placeholder id type header variable var
    param parameter setting option property attribute xpath css ref path description
    question prompt loc
"""
_LABELS: Final = frozenset(_LABEL_WORDS.split())
_HEADERS: Final = frozenset(
    {"columns", "cols", "header", "headers", "fields", "names", "description"}
)
_COOKIE_FIELDS: Final = frozenset({"domain", "httpOnly", "sameSite", "http_only"})
_READS: Final = regex(
    r"\b(?:get|read|fetch|lookup|retrieve|reveal|show|load|access|decrypt|generate|print)\b"
)
_WRITES: Final = regex(r"\b(?:create|send|post|write|add|update|open|submit|save|list|search)\b")
_KEY_OR_MARKER: Final = regex(rf'"\w+":|\\[nrt]|[\w-]*\W{{0,4}}{PSEUDONYM.pattern}')
_NAME: Final = regex(r"[\w.-]+")


@lru_cache(maxsize=4096)
def _last_word(name: str) -> str:
    return "".join(words_of(name)[-1:])


def may_be_labelled(name: str) -> bool:
    """Return whether a field's meaning may depend on the fields beside it."""
    return _last_word(name) in _VALUES or _last_word(name) in _RESULTS


def labels_of(fields: Mapping[str, Json]) -> list[str]:
    """Return the texts that say what a record holds, such as its `name` or its `selector`."""
    labels = (value for name, value in fields.items() if _last_word(str(name)) in _LABELS)
    texts = (text for each in labels for text in (leaves(each) if _is_small(each) else [each]))
    return [text for text in texts if type(text) is str and len(text) <= 200]


def _is_small(value: Json) -> bool:
    """Whether this is a short, flat container, as a locator or the path of a field is."""
    items = value.values() if type(value) is dict else value if type(value) is list else None
    return items is not None and len(items) <= 4 and all(type(item) in (str, int) for item in items)


def labelled(name: str, fields: Mapping[str, Json], labels: Sequence[str]) -> Telling | None:
    """Return what a record's labels say of its field `name`, as in `{name: ..., value: ...}`."""
    verdict = next(filter(None, map(telling_field, labels)), None)
    word = _last_word(name)
    if word == "value" and not verdict:
        if fields.get("Type") == "SecureString" or True in map(fields.get, ("sensitive", "secret")):
            return LIKELY
        if labels and not _COOKIE_FIELDS.isdisjoint(fields):
            return TOKEN
    if verdict is None or word == "value":
        return verdict
    value = fields[name]
    is_typed = word in _VALUES and isinstance(value, str) and " " not in value
    if is_typed and any(key in fields for key in ("selector", "element", "locator", "field")):
        return verdict
    if isinstance(value, (str, int)):
        return loosely(verdict)
    return HINT._replace(accepts=verdict.nearby) if verdict.certain and word == "data" else None


def speaks_of_password(fields: Mapping[str, Json]) -> bool:
    """Return whether a short text among a record's fields mentions a password or a secret."""
    texts = (text for text in fields.values() if type(text) is str and len(text) <= 120)
    verdicts = (telling(name) for text in texts for name in _NAME.findall(text))
    return any(verdict and verdict.certain for verdict in verdicts)


def loosely(verdict: Telling) -> Telling:
    """Return a verdict that takes no plain word for a secret."""
    return verdict._replace(accepts=verdict.linked, certain=False)


def columns_of(header: Json, exempt: Container[str]) -> Columns:
    """Return the telling columns of a header, which lists names or describes each column."""
    if not isinstance(header, (list, tuple)):
        return {}
    names = [_column_name(each) for each in header]
    if not all(isinstance(name, str) and len(name) < 64 for name in names):
        return {}
    is_data = any(stands_out(name) and not re.fullmatch(r"[A-Za-z_]+\d", name) for name in names)
    return {} if is_data else telling_columns(names, exempt)


def _column_name(column: Json) -> Json:
    if isinstance(column, dict):
        return column.get("name")
    return column[0] if column and isinstance(column, list) else column  # a cursor's description


def header_among(fields: Mapping[str, Json]) -> Json:
    """Return the field that names the columns of a record's rows, if it has one."""
    if isinstance(fields.get("schema"), dict):
        fields = fields["schema"]
    lists = (name for name, value in fields.items() if isinstance(value, (list, tuple)))
    return next((fields[name] for name in lists if _last_word(str(name)) in _HEADERS), None)


def asked_for(tool: str, arguments_json: str | None) -> Telling | None:
    """Return what a call says of its result, as `get_secret()` and `printenv DB_PASSWORD` do."""
    words = " ".join(words_of(tool))
    reads = _READS.search(words) is not None
    verdict = telling(tool)
    if verdict is HINT:  # a login returns a session
        return KEY._replace(accepts=is_opaque)
    if verdict is None or verdict is KEY:
        if _WRITES.search(words) or len(arguments_json or "") > MAX_QUESTION:
            return None
        names = _NAME.findall(_KEY_OR_MARKER.sub(" ", arguments_json or ""))
        verdict = next((each for each in map(telling, names) if each and each is not HINT), None)
    elif reads and verdict.certain:
        return verdict._replace(
            accepts=lambda value: " " not in value and not is_placeholder(value)
        )
    if verdict is None or verdict.spelling or verdict is KEY or reads:
        return verdict and loosely(verdict)
    return verdict._replace(accepts=verdict.nearby, certain=False)


def is_result_field(name: str) -> bool:
    """Return whether a field holds what a tool returned, rather than facts about it."""
    return may_be_labelled(name) or _last_word(name) in ("string", "records", "results")
