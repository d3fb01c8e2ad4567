"""Redacts one string or JSON value: walks its structure, and scans each string in it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Final

import msgspec

from spangate.jsonutil import Json, dump
from spangate.redaction.detectors.by_name.json_fields import (
    JsonObject,
    classify_columns,
    classify_reply,
    is_name_of_secret,
    is_value_field,
)
from spangate.redaction.detectors.by_name.name_classifier import (
    MAX_NAME_CHARS,
    classify_name,
    classify_value_name,
    is_descriptive_name,
    measure_auth_scheme,
)
from spangate.redaction.detectors.by_name.sensitivity import (
    KEY,
    LOGIN_HINT,
    SECRET,
    SEED_PHRASE,
    TOKEN,
    Sensitivity,
)
from spangate.redaction.detectors.by_name.tables import SensitiveColumns
from spangate.redaction.detectors.personal_data import has_non_phone_label
from spangate.redaction.detectors.value_heuristics import is_non_word, is_passphrase
from spangate.redaction.keyed_hashing import KeyedHash
from spangate.redaction.replacement_markers import DROPPED, PSEUDONYM
from spangate.redaction.scanner import SecretScanner
from spangate.redaction.serialization import replace_surrogates
from spangate.redaction.string_lists import redact_joined_strings
from spangate.text import lazy_regex

MAX_PASSES: Final = 6  # over one string
MAX_ANSWER_LINES: Final = 8
MAX_CACHED_CHARS: Final = 4_000_000
_OVERHEAD_PER_ENTRY: Final = 100  # what a cache entry counts for beside its characters
_MIN_SCANNED_INT: Final = 10**10  # no smaller number is recognized without a name
_JSON_START: Final = lazy_regex(rb'\s*(?:[{\[]|"(?!"))')

_parse_keeping_floats: Final = msgspec.json.Decoder(
    float_hook=lambda text: msgspec.Raw(text.encode())  # so that 1.50 is written back as 1.50
).decode


class ValueRedactor:
    """Redacts strings and JSON values, and remembers what its recent pseudonyms stand for.

    It may raise. `Redactor` wraps it, and adds all that involves more than one value.
    """

    def __init__(self, scanner: SecretScanner, exempt: frozenset[str], keyed_hash: KeyedHash):
        self.scanner = scanner
        self._exempt = exempt
        self._hash = keyed_hash
        # Agents send their history with every model call, so most strings have been seen before.
        self._redacted_strings: dict[str, str] = {}
        self._harmless_keys: set[str] = set()
        # By pseudonym. The older ones outlive one clearing, which may come in mid-document.
        self._secrets: dict[str, bytes] = {}
        self._older_secrets: dict[str, bytes] = {}
        self._cache_room = MAX_CACHED_CHARS

    def redact_text(self, text: str) -> str:
        """Return a string with pseudonyms for its secrets. It may be JSON text itself."""
        redacted = self._redacted_strings.get(text)
        if redacted is None:
            self._reserve_cache(len(text))
            redacted = self._redact_new_text(text if text.isascii() else replace_surrogates(text))
            self._redacted_strings[text] = redacted
        return redacted

    def redact_json(self, json_text: str) -> str:
        """Return redacted JSON text. Raise `ValueError` if it may hold a secret but is not JSON."""
        if not self.scanner.prefilter.may_hold_secret(json_text.encode()):
            return json_text
        return self._redact_document(json_text)

    def redact_value(
        self, value: Json, sensitivity: Sensitivity | None = None, parent: JsonObject | None = None
    ) -> Json:
        """Return a redacted value, given how sensitive its name is and the object that it is in."""
        if isinstance(value, str):
            return (
                self._redact_named(value, sensitivity) if sensitivity else self.redact_text(value)
            )
        if isinstance(value, dict):
            return self._redact_object(value, sensitivity, parent)
        if isinstance(value, (list, tuple)):
            items = self._redact_array(value, sensitivity, parent)
            return [self._redact_parameter(item, parent) for item in items] if parent else items
        if type(value) is int and (sensitivity or abs(value) >= _MIN_SCANNED_INT):
            digits = str(value)
            redacted = self.redact_value(digits, sensitivity) if len(digits) > 2 else digits
            return value if redacted == digits else redacted
        return value

    def redact_answer(self, value: Json, sensitivity: Sensitivity) -> Json:
        """Return a tool's result or a user's reply without the secret that was asked for."""
        stricter = sensitivity.as_nearby()  # for what may be only a part of the answer
        if isinstance(value, dict):
            fields = value.copy()
            for key, item in value.items():
                if key not in self._exempt and not is_descriptive_name(key):
                    level = sensitivity if is_value_field(key) else stricter
                    fields[key] = self.redact_answer(item, level)
            return fields
        if isinstance(value, list):
            level = sensitivity if len(value) == 1 else stricter
            return [self.redact_answer(item, level) for item in value]
        if not isinstance(value, str):
            return self.redact_value(value, sensitivity) if sensitivity.value_format else value
        lines, stripped = value.split("\n"), value.strip()
        if len(lines) > MAX_ANSWER_LINES:
            return value
        is_sentence = " " in stripped and not (sensitivity.is_certain and is_passphrase(stripped))
        if is_sentence and not sensitivity.value_format:
            return value
        return "\n".join(line and self._redact_named(line, sensitivity) for line in lines)

    def make_pseudonym(self, kind: str, secret: bytes) -> str:
        """Return the pseudonym of a secret."""
        return f"<{kind}:{self._hash(secret)[:8]}>"

    def get_secret(self, pseudonym: str) -> bytes | None:
        """Return what a recent pseudonym stands for, unless it is an email address."""
        return self._secrets.get(pseudonym) or self._older_secrets.get(pseudonym)

    # ---- Strings

    def _reserve_cache(self, size: int) -> None:
        self._cache_room -= size + _OVERHEAD_PER_ENTRY
        if self._cache_room < 0:
            self._redacted_strings, self._harmless_keys = {}, set()
            self._secrets, self._older_secrets = {}, self._secrets
            self._cache_room = MAX_CACHED_CHARS

    def _pseudonymize(self, kind: str, secret: bytes) -> bytes:
        pseudonym = self.make_pseudonym(kind, secret)
        if kind != "email" and pseudonym not in self._secrets:  # an address is found anywhere
            self._cache_room -= len(secret) + _OVERHEAD_PER_ENTRY
            self._secrets[pseudonym] = secret
        return pseudonym.encode()

    def _redact_new_text(self, text: str) -> str:
        data = original = text.encode()
        if _JSON_START.match(data):
            with suppress(ValueError):  # it only began like JSON
                return self._redact_document(text) if self.scanner.prefilter.match(data) else text
        # Replacing one secret can reveal another that was joined to it, so repeat until stable.
        for _ in range(MAX_PASSES):
            redacted = self.scanner.replace_secrets(data, self._pseudonymize)
            if redacted == data:
                return text if data is original else data.decode(errors="replace")
            data = redacted
        return DROPPED

    def _redact_document(self, json_text: str) -> str:
        """Return JSON text as it is if it is clean, or else redacted and spaced much as it was."""
        value = _parse_keeping_floats(json_text)
        redacted = self.redact_value(value)
        compact = dump(redacted)
        # Fewer quotes mean a duplicate key, whose first value the parser dropped unseen.
        if redacted == value and compact.count('"') == json_text.count('"'):
            return json_text
        if '": ' not in json_text[:200] and '", "' not in json_text[:200]:
            return compact
        indentation = re.match(r"\s*[\[{]\n( {1,8})", json_text)
        return msgspec.json.format(compact, indent=len(indentation[1]) if indentation else 0)

    def _redact_named(self, text: str, sensitivity: Sensitivity) -> str:
        """Redact the value of a sensitive name: as a whole, if it counts as a secret there."""
        start, end = measure_auth_scheme(text), len(text.rstrip("\r\n"))
        value = replace_surrogates(text[start:end])
        redacted = self.redact_text(value)
        if not PSEUDONYM.fullmatch(redacted):  # a known format keeps the pseudonym it has elsewhere
            accepts = sensitivity.accepts_assigned
            if not (accepts(value) or (redacted != value and accepts(redacted))):
                return self.redact_text(text)
            redacted = self._pseudonymize(sensitivity.kind, value.encode()).decode()
        return text[:start] + redacted + text[end:]

    # ---- Arrays

    def _redact_array(
        self, items: Sequence[Json], sensitivity: Sensitivity | None, parent: JsonObject | None
    ) -> list[Json]:
        if sensitivity:
            if all(map(is_name_of_secret, items)):
                sensitivity = None
            elif sensitivity is SEED_PHRASE and len(items) >= 12:
                sensitivity = SECRET  # each item is one word of the phrase
            return [self.redact_value(item, sensitivity) for item in items]
        if len(items) > 1 and all(isinstance(item, str) for item in items):
            return self._redact_strings(items)
        if items and isinstance(items[0], (list, tuple)):
            return self._redact_table(items, parent)
        redacted = [self.redact_value(item, None, parent) for item in items]
        for index in range(1, len(items)):  # they may be the messages of a conversation
            for asked_for in classify_reply(items[index - 1], items[index]):
                redacted[index] = self.redact_answer(redacted[index], asked_for)
        return redacted

    def _redact_parameter(self, item: Json, parent: JsonObject) -> Json:
        """Redact an item of a list such as the parameters beside `SET password = ?`."""
        is_password = type(item) is str and " " not in item and parent.is_unnamed_password("", item)
        return self._redact_named(item, SECRET) if is_password else item

    def _redact_strings(self, strings: Sequence[str]) -> list[str]:
        if len(strings) == 2 and (sensitivity := _classify_pair(*strings)):
            return [self.redact_text(strings[0]), self._redact_named(strings[1], sensitivity)]
        encoded = [replace_surrogates(string).encode() for string in strings]
        redacted = []
        option = ""  # the previous string, if it is like `--password`
        for data in redact_joined_strings(encoded, self.scanner, self._pseudonymize):
            string = data.decode(errors="replace")
            sensitivity = classify_name(option) if option and not string.startswith("-") else None
            redacted.append(self.redact_value(string, sensitivity))
            option = string if string.startswith("--") and "=" not in string else ""
        return redacted

    def _redact_table(self, rows: Sequence[Json], parent: JsonObject | None) -> list[Json]:
        """Redact a list of lists, whose header is a field beside it or else its first row."""
        if parent and (header := parent.header) and header is not rows:
            return self._redact_rows(rows, len(header), classify_columns(header, self._exempt))
        header = rows[0]
        columns = classify_columns(header, self._exempt)
        if len(header) == 2 and 0 in columns:  # more likely a name and its value
            columns = {0: columns[0].as_linked()}
        return [self.redact_value(header), *self._redact_rows(rows[1:], len(header), columns)]

    def _redact_rows(
        self, rows: Sequence[Json], width: int, columns: SensitiveColumns
    ) -> list[Json]:
        return [
            [self.redact_value(cell, columns.get(column)) for column, cell in enumerate(row)]
            if columns and isinstance(row, (list, tuple)) and len(row) == width
            else self.redact_value(row)
            for row in rows
        ]

    # ---- Objects

    def _redact_object(
        self, fields: dict[str, Json], sensitivity: Sensitivity | None, parent: JsonObject | None
    ) -> dict[str, Json]:
        owner = JsonObject(fields, parent)
        redacted = {}
        for key, value in fields.items():
            if sensitivity or key not in self._harmless_keys:
                redacted_key = self.redact_text(key) if isinstance(key, str) else key
                redacted[redacted_key] = self._redact_field(str(key), value, owner, sensitivity)
            elif type(value) is not str:
                redacted[key] = self.redact_value(value, None, owner)
            elif " " not in value and owner.is_unnamed_password(key, value):
                redacted[key] = self._redact_named(value, SECRET)
            else:
                redacted[key] = self.redact_text(value)
        return redacted

    def _redact_field(
        self, name: str, value: Json, owner: JsonObject, inherited: Sensitivity | None
    ) -> Json:
        """Redact a field's value. `inherited` is the sensitivity of the whole object."""
        may_have_label = is_value_field(name)
        if name in self._exempt or (may_have_label and not self._exempt.isdisjoint(owner.labels)):
            return value
        if owner.is_kubernetes_secret_data(name):
            return {self.redact_text(k): self.redact_value(v, SECRET) for k, v in value.items()}
        sensitivity = classify_name(name)
        if may_have_label:
            if sensitivity is not SECRET:
                sensitivity = owner.classify_by_labels(name) or sensitivity
        elif sensitivity is None and _is_non_phone_key(name[-32:]):
            if not inherited and self._passes_for_phone(value):
                return value
        elif sensitivity is None and self.redact_text(name) == name:
            self._harmless_keys.add(name)
        if sensitivity is None or sensitivity is LOGIN_HINT:
            is_password = type(value) is str and owner.is_unnamed_password(name, value)
            sensitivity = SECRET if is_password else _inherit(inherited, name, value)
        return self.redact_value(value, sensitivity, owner)

    def _passes_for_phone(self, value: Json) -> bool:
        digits = str(value) if isinstance(value, (str, int)) else ""
        return digits.isdigit() and self.redact_text(digits).startswith("<phone:")


def _inherit(sensitivity: Sensitivity | None, name: str, value: Json) -> Sensitivity | None:
    """Return a field's share of its object's sensitivity: none for the `user` of `credentials`."""
    if sensitivity and sensitivity.value_format and name.lower() in ("number", "no", "id", "value"):
        return sensitivity
    return None if type(value) is int or is_descriptive_name(name) else sensitivity


def _classify_pair(name: str, value: str) -> Sensitivity | None:
    """Return how sensitive the second of two strings is: it may be a value, or another name."""
    sensitivity = classify_value_name(name) if len(name) <= MAX_NAME_CHARS else None
    if sensitivity is None or sensitivity.value_format:
        return sensitivity
    if not is_non_word(value[measure_auth_scheme(value) :]):
        return None
    return KEY if sensitivity is KEY else TOKEN


@lru_cache(maxsize=1024)
def _is_non_phone_key(name: str) -> bool:
    return has_non_phone_label(f'"{name}'.encode(errors="replace"))
