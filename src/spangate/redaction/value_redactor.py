"""Swaps the secrets in a text or a JSON value for their pseudonyms."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Final

import msgspec

from spangate.jsonutil import Json, dump
from spangate.redaction.detectors.by_name import json_fields as records
from spangate.redaction.detectors.by_name.json_fields import JsonObject, is_name_of_secret
from spangate.redaction.detectors.by_name.sensitive_names import (
    HINT,
    KEY,
    MAX_NAME,
    PHRASE,
    SECRET,
    TOKEN,
    Sensitivity,
    classify_name,
    is_descriptive,
    scheme_length,
)
from spangate.redaction.detectors.by_name.tables import Columns
from spangate.redaction.detectors.personal_data import is_reference
from spangate.redaction.detectors.value_heuristics import is_passphrase, stands_out
from spangate.redaction.markers import DROPPED, PSEUDONYM
from spangate.redaction.scanner import SecretScanner
from spangate.redaction.serialization import replace_surrogates
from spangate.redaction.string_lists import without_joint_secrets
from spangate.text import lazy_regex

MAX_ROUNDS: Final = 6
MAX_ANSWER_LINES: Final = 8
MAX_REMEMBERED: Final = 4_000_000  # characters of strings whose redaction is kept
_SHORTEST_NUMBER: Final = 10**10  # no shorter number has a telling shape
_JSON_START: Final = lazy_regex(rb'\s*(?:[{\[]|"(?!"))')

# Floats stay as they were written.
_parse: Final = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(text.encode())).decode


class ValueRedactor:
    """Redacts one text or value at a time, and can say what a recent pseudonym stands for."""

    def __init__(
        self, finder: SecretScanner, exempt: frozenset[str], sign: Callable[[bytes], str]
    ) -> None:
        self.finder = finder
        self._exempt = exempt
        self._sign = sign
        # Agents replay their history in every model call, so most strings have been here before.
        self._known: dict[str, str] = {}
        self._plain_names: set[str] = set()
        # By pseudonym. The older ones serve the document during which the newer were begun.
        self._secrets: dict[str, bytes] = {}
        self._older_secrets: dict[str, bytes] = {}
        self._spare = MAX_REMEMBERED

    def text(self, text: str) -> str:
        """Return a text with pseudonyms for its secrets."""
        known = self._known.get(text)
        if known is None:
            self._make_room(len(text))
            known = self._known[text] = self._text(
                text if text.isascii() else replace_surrogates(text)
            )
        return known

    def json(self, json_text: str) -> str:
        """Return redacted JSON. Raises a ValueError if it has to parse the text and cannot."""
        is_suspect = self.finder.is_suspect(json_text.encode())
        return self._document(json_text) if is_suspect else json_text

    def value(
        self, value: Json, under: Sensitivity | None = None, outer: JsonObject | None = None
    ) -> Json:
        """Return a redacted value, given what its name says and the record around it."""
        if isinstance(value, str):
            return self._named(value, under) if under else self.text(value)
        if isinstance(value, dict):
            return self._object(value, under, outer)
        if isinstance(value, (list, tuple)):
            items = self._array(value, under, outer)
            return [self._parameter(item, outer) for item in items] if outer else items
        if type(value) is int and (under or abs(value) >= _SHORTEST_NUMBER):
            digits = str(value)
            redacted = self.value(digits, under) if len(digits) > 2 else digits
            return value if redacted == digits else redacted
        return value

    def answer(self, value: Json, verdict: Sensitivity) -> Json:
        """Return a tool's result, or its arguments, without the secret that the call is about."""
        loose = records.if_password_like(verdict)
        if isinstance(value, dict):
            return {
                name: item
                if name in self._exempt or is_descriptive(name)
                else self.answer(item, verdict if records.is_value_field(name) else loose)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self.answer(item, verdict if len(value) == 1 else loose) for item in value]
        if not isinstance(value, str):
            return self.value(value, verdict) if verdict.spelling else value
        lines = value.split("\n")
        may_have_spaces = verdict.spelling or (verdict.certain and is_passphrase(value.strip()))
        if len(lines) > MAX_ANSWER_LINES or (" " in value.strip() and not may_have_spaces):
            return value
        return "\n".join(self._named(line, verdict) if line else line for line in lines)

    def pseudonym(self, kind: str, secret: bytes) -> str:
        """Return the pseudonym of a secret."""
        return f"<{kind}:{self._sign(secret)[:8]}>"

    def secret(self, pseudonym: str) -> bytes | None:
        """Return what a pseudonym stands for, if it was given out lately."""
        return self._secrets.get(pseudonym) or self._older_secrets.get(pseudonym)

    def _make_room(self, size: int) -> None:
        self._spare -= size + 100
        if self._spare < 0:
            self._known, self._plain_names, self._spare = {}, set(), MAX_REMEMBERED
            self._secrets, self._older_secrets = {}, self._secrets

    def _mask(self, kind: str, secret: bytes) -> bytes:
        pseudonym = self.pseudonym(kind, secret)
        if kind != "email" and pseudonym not in self._secrets:
            self._spare -= len(secret) + 100
            self._secrets[pseudonym] = secret
        return pseudonym.encode()

    def _text(self, text: str) -> str:
        data = original = text.encode()
        if _JSON_START.match(data):
            with suppress(ValueError):  # it only began like JSON
                return self._document(text) if self.finder.scan(data) else text
        # A pseudonym can uncover a neighbour that was joined to its secret, so go on until stable.
        for _ in range(MAX_ROUNDS):
            redacted = self.finder.replace(data, self._mask)
            if redacted == data:
                return text if data is original else data.decode(errors="replace")
            data = redacted
        return DROPPED

    def _document(self, json_text: str) -> str:
        value = _parse(json_text)
        redacted = self.value(value)
        compact = dump(redacted)
        # Fewer quotes mean a repeated key, whose first value the parser dropped unseen.
        if redacted == value and compact.count('"') == json_text.count('"'):
            return json_text
        if '": ' not in json_text[:200] and '", "' not in json_text[:200]:
            return compact
        indented = re.match(r"\s*[\[{]\n( {1,8})", json_text)
        return msgspec.json.format(compact, indent=len(indented[1]) if indented else 0)

    def _array(
        self, items: Sequence[Json], under: Sensitivity | None, outer: JsonObject | None
    ) -> Json:
        if under:
            each = SECRET if under is PHRASE and len(items) >= 12 else under
            are_names = all(map(is_name_of_secret, items))
            return [self.value(item, None if are_names else each) for item in items]
        if len(items) > 1 and all(isinstance(item, str) for item in items):
            return self._strings(items)
        if items and isinstance(items[0], (list, tuple)):
            if outer and outer.header and outer.header is not items:
                return self._rows(
                    items, outer.header, records.columns_of(outer.header, self._exempt)
                )
            columns = records.columns_of(items[0], self._exempt)
            if len(items[0]) == 2 and 0 in columns:  # more likely a pair of name and value
                columns = {0: records.if_no_word(columns[0])}
            return [self.value(items[0]), *self._rows(items[1:], items[0], columns)]
        redacted = [self.value(item, None, outer) for item in items]
        for place in range(1, len(items)):
            for verdict in records.asked_in(items[place - 1], items[place]):
                redacted[place] = self.answer(redacted[place], verdict)
        return redacted

    def _parameter(self, item: Json, record: JsonObject) -> Json:
        """An item of a list, such as the parameters beside `SET password = ?`."""
        is_password = type(item) is str and " " not in item and record.is_password("", item)
        return self._named(item, SECRET) if is_password else item

    def _rows(self, rows: Sequence[Json], header: Json, columns: Columns) -> list[Json]:
        return [
            [self.value(cell, columns.get(place)) for place, cell in enumerate(row)]
            if columns and isinstance(row, (list, tuple)) and len(row) == len(header)
            else self.value(row)
            for row in rows
        ]

    def _strings(self, items: Sequence[str]) -> list[str]:
        if len(items) == 2 and (verdict := _header_verdict(*items)):
            return [self.text(items[0]), self._named(items[1], verdict)]
        pieces = [replace_surrogates(item).encode() for item in items]
        redacted = []
        option = ""
        for piece in without_joint_secrets(pieces, self.finder, self._mask):
            item = piece.decode(errors="replace")
            verdict = classify_name(option) if option and not item.startswith("-") else None
            redacted.append(self.value(item, verdict))
            option = item if item.startswith("--") and "=" not in item else ""
        return redacted

    def _object(
        self, fields: dict[str, Json], under: Sensitivity | None, outer: JsonObject | None
    ) -> Json:
        redacted = {}
        known, plain_names, record = self._known.get, self._plain_names, JsonObject(fields, outer)
        for name, value in fields.items():
            if under or name not in plain_names:
                shown = self.text(name) if isinstance(name, str) else name
                redacted[shown] = self._field(name, value, record, under)
            elif type(value) is not str:
                redacted[name] = self.value(value, None, record)
            elif " " not in value and record.is_password(name, value):
                redacted[name] = self._named(value, SECRET)
            else:
                redacted[name] = known(value) or self.text(value)
        return redacted

    def _field(
        self, key: object, value: Json, record: JsonObject, under: Sensitivity | None
    ) -> Json:
        name = str(key)
        is_labelled = records.is_value_field(name)
        if name in self._exempt or (is_labelled and not self._exempt.isdisjoint(record.labels)):
            return value
        if record.is_secret_data(name):
            return {self.text(entry): self.value(item, SECRET) for entry, item in value.items()}
        verdict = classify_name(name)
        if is_labelled:
            verdict = (verdict is not SECRET and record.labelled(name)) or verdict
        elif verdict is None and _is_reference_name(name[-32:]):
            if not under and self._is_bare_phone(value):
                return value
        elif verdict is None and self.text(name) == name:
            self._plain_names.add(name)
        if verdict is None or verdict is HINT:
            is_password = type(value) is str and record.is_password(name, value)
            verdict = SECRET if is_password else _inherited(under, name, value)
        return self.value(value, verdict, record)

    def _is_bare_phone(self, value: Json) -> bool:
        digits = str(value) if isinstance(value, (str, int)) else ""
        return digits.isdigit() and self.text(digits).startswith("<phone:")

    def _named(self, text: str, verdict: Sensitivity) -> str:
        start, end = scheme_length(text), len(text.rstrip("\r\n"))
        secret = replace_surrogates(text[start:end])
        redacted = self.text(secret)
        if not PSEUDONYM.fullmatch(redacted):  # or its shape names it, as it would anywhere else
            if not (verdict.accepts(secret) or (redacted != secret and verdict.accepts(redacted))):
                return self.text(text)
            redacted = self._mask(verdict.kind, secret.encode()).decode()
        return text[:start] + redacted + text[end:]


def _inherited(under: Sensitivity | None, name: str, value: Json) -> Sensitivity | None:
    """Under `credentials`, a `user` or a `port` describes the secret and does not hold it."""
    if under and under.spelling and name.lower() in ("number", "no", "id", "value"):
        return under
    return None if type(value) is int or is_descriptive(name) else under


def _header_verdict(name: str, value: str) -> Sensitivity | None:
    """What the first of two strings says of the second, which may also be just another name."""
    verdict = classify_name(name) if len(name) <= MAX_NAME else None
    if (
        verdict is None
        or verdict is HINT
        or not (verdict.spelling or stands_out(value[scheme_length(value) :]))
    ):
        return None
    return verdict if verdict.spelling or verdict is KEY else TOKEN


@lru_cache(maxsize=1024)
def _is_reference_name(name: str) -> bool:
    return is_reference(f'"{name}'.encode(errors="replace"))
