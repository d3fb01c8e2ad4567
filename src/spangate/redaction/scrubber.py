"""Swaps the secrets in a text or a JSON value for their pseudonyms."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Final

import msgspec

from spangate.redaction import records
from spangate.redaction.appearance import is_password_like, is_random, is_unlike_an_id
from spangate.redaction.capture import well_formed
from spangate.redaction.finder import Finder
from spangate.redaction.markers import DROPPED, PSEUDONYM
from spangate.redaction.names import (
    HINT,
    PHRASE,
    SECRET,
    TOKEN,
    Telling,
    is_descriptive,
    scheme_length,
    telling,
)
from spangate.redaction.personal import is_reference
from spangate.redaction.shapes import Find
from spangate.values import Json, dump

MAX_ROUNDS: Final = 6
MAX_REMEMBERED: Final = 4_000_000  # characters of strings whose redaction is kept
_SHORTEST_NUMBER: Final = 10**10  # no shorter number has a telling shape
_KEY_KINDS: Final = ("api_key", "jwt", "private_key")

# Floats stay as they were written.
_parse: Final = msgspec.json.Decoder(float_hook=lambda text: msgspec.Raw(text.encode())).decode


class Scrubber:
    """Redacts one text or value at a time, and can say what a recent pseudonym stands for."""

    def __init__(
        self, finder: Finder, exempt: frozenset[str], sign: Callable[[bytes], str]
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
            known = self._known[text] = self._text(text if text.isascii() else well_formed(text))
        return known

    def json(self, json_text: str) -> str:
        """Return redacted JSON. Raises a ValueError if it has to parse the text and cannot."""
        data = json_text.encode()
        is_suspect = self.finder.is_suspect(data, self.finder.scan(data))
        return self._document(json_text) if is_suspect else json_text

    def value(self, value: Json, under: Telling | None = None) -> Json:
        """Return a redacted value. `under` is what the name above it says."""
        if isinstance(value, str):
            return self._named(value, under) if under else self.text(value)
        if isinstance(value, dict):
            return self._object(value, under)
        if isinstance(value, (list, tuple)):
            return self._array(value, under)
        if type(value) is int and (under or abs(value) >= _SHORTEST_NUMBER):
            digits = str(value)
            redacted = self.value(digits, under) if len(digits) > 2 else digits
            return value if redacted == digits else redacted
        return value

    def answer(self, value: Json, verdict: Telling) -> Json:
        """Return a tool's result, or its arguments, without the secret that it is all about."""
        if isinstance(value, dict):
            return {
                name: self.answer(item, verdict)
                if records.is_result_field(name) and name not in self._exempt
                else item
                for name, item in value.items()
            }
        if isinstance(value, list):
            loose = (
                verdict
                if verdict.spelling or len(value) == 1
                else HINT._replace(accepts=verdict.nearby)
            )
            return [self.answer(item, loose) for item in value]
        if not isinstance(value, str):
            return self.value(value, verdict) if verdict.spelling else value
        lines = value.split("\n")
        if len(lines) > 8 or (any(" " in line.strip() for line in lines) and not verdict.spelling):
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
        # A pseudonym can uncover a neighbour that was joined to its secret, so go on until stable.
        for _ in range(MAX_ROUNDS):
            seen = self.finder.scan(data)
            if seen and data is original and data.lstrip()[:1] in (b"{", b"[", b'"'):
                try:
                    return self._document(text)
                except ValueError:
                    pass  # it only began like JSON
            redacted = self.finder.replace(data, seen, self._mask) if seen else data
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

    def _array(self, items: Sequence[Json], under: Telling | None) -> Json:
        if len(items) > 1 and not under:
            if all(isinstance(item, str) for item in items):
                return self._strings(items)
            if isinstance(items[0], (list, tuple)) and len(items[0]) > 1:
                return [self.value(items[0]), *self._rows(items[1:], items[0], is_named=False)]
        if under is PHRASE and len(items) >= 12:
            under = SECRET
        return [self.value(item, under) for item in items]

    def _rows(self, rows: Sequence[Json], header: Json, is_named: bool) -> list[Json]:
        """Rows under a header. One that is not named as such may be a pair of name and value."""
        columns = records.columns_of(header, self._exempt)
        if not is_named and len(header) == 2 and 0 in columns:
            columns = {0: records.loosely(columns[0])}
        return [
            [self.value(cell, columns.get(place)) for place, cell in enumerate(row)]
            if columns and isinstance(row, (list, tuple)) and len(row) == len(header)
            else self.value(row)
            for row in rows
        ]

    def _strings(self, items: Sequence[str]) -> list[str]:
        """Strings that may be one thing: a header, a command line, a file's lines or a stream."""
        if len(items) == 2 and (verdict := telling(items[0])) and _is_header_value(items[1]):
            return [
                self.text(items[0]),
                self._named(items[1], verdict if verdict.spelling else TOKEN),
            ]
        pieces = [well_formed(item).encode() for item in items]
        if any(piece[:1].isspace() or piece[-1:].isspace() for piece in pieces):
            is_lines = not any(b"\n" in piece for piece in pieces) and _mostly_indented(pieces)
            pieces = self._across(pieces, b"\n" if is_lines else b"")
        else:
            pieces = self._across(pieces, b"", only_keys=True)
            is_command = any(piece.startswith(b"-") and b" " not in piece for piece in pieces)
            pieces = self._across(pieces, b" " if is_command else b"\n")
        redacted = []
        option = ""
        for piece in pieces:
            item = piece.decode(errors="replace")
            verdict = telling(option) if option and not item.startswith("-") else None
            redacted.append(self.value(item, verdict))
            option = item if item.startswith("--") and "=" not in item else ""
        return redacted

    def _across(self, pieces: list[bytes], joint: bytes, only_keys: bool = False) -> list[bytes]:
        """The pieces without the secrets that show when they are joined."""
        joined = joint.join(pieces)
        seen = self.finder.scan(joined)
        if not seen or any(
            piece[:1] in (b"{", b"[") and piece[-1:] in b"}]" and len(piece) > 2 and b'"' in piece
            for piece in pieces
        ):
            return pieces
        starts = [0, *accumulate(len(piece) + len(joint) for piece in pieces)]
        parts: list[list[bytes]] = [[] for _ in pieces]
        done = starts[:-1]
        for find, secret in self.finder.secrets(joined, seen):
            places = range(bisect_right(starts, find.start) - 1, bisect_right(starts, find.end - 1))
            if only_keys and not self._is_split_key(find, [pieces[place] for place in places]):
                continue
            if joint and len(places) > 1 and find.kind not in ("secret", "private_key"):
                continue  # numbers that only happen to stand side by side
            if joint == b" " and len(places) == 1 and b" " in pieces[places[0]]:
                continue  # one argument, which is read whole later
            for place in places:
                mask = self._mask(find.kind, secret) if place == places[0] else b""
                parts[place] += [joined[done[place] : max(find.start, done[place])], mask]
                done[place] = find.end
        return [
            b"".join(part) + joined[first : start + len(piece)]
            for part, first, start, piece in zip(parts, done, starts, pieces, strict=False)
        ]

    def _is_split_key(self, find: Find, pieces: list[bytes]) -> bool:
        """Whether a key runs on into the next strings, which are then no items of their own."""
        if len(pieces) < 2 or find.kind not in _KEY_KINDS:
            return False
        first, *rest = (piece.decode(errors="replace") for piece in pieces)
        if any(self.text(piece) != piece for piece in rest):
            return False
        return self.text(first) == first or is_random("".join(rest))

    def _object(self, fields: dict[str, Json], under: Telling | None) -> Json:
        redacted = {}
        known, plain_names = self._known.get, self._plain_names
        if fields.get("kind") == "Secret":  # Kubernetes
            fields = {
                name: self.value(value, SECRET) if name in ("data", "stringData") else value
                for name, value in fields.items()
            }
        record = _Record(fields)
        for name, value in fields.items():
            if under or name not in plain_names:
                shown = self.text(name) if isinstance(name, str) else name
                redacted[shown] = self._field(str(name), value, record, under)
            elif type(value) is str:
                is_loose = " " not in value and _is_loose_password(name, value, record)
                redacted[name] = (
                    self._named(value, SECRET) if is_loose else known(value) or self.text(value)
                )
            else:
                redacted[name] = self._nested(value, record)
        return redacted

    def _nested(self, value: Json, record: _Record) -> Json:
        is_table = type(value) is list and value and type(value[0]) is list
        if is_table and record.header and record.header is not value:
            return self._rows(value, record.header, is_named=True)
        return self.value(value)

    def _field(self, name: str, value: Json, record: _Record, under: Telling | None) -> Json:
        if name in self._exempt:
            return value
        verdict = telling(name)
        if verdict is HINT:
            verdict = None
        elif verdict:
            pass
        elif records.may_be_labelled(name):
            if any(label in self._exempt for label in record.labels):
                return value
            verdict = records.labelled(name, record.fields, record.labels)
        elif _is_reference_name(name[-32:]):
            if self._is_bare_phone(value):
                return value
        elif self.text(name) == name:
            self._plain_names.add(name)
        if not verdict and type(value) is str and _is_loose_password(name, value, record):
            verdict = SECRET
        if under and not verdict and type(value) is not int and not is_descriptive(name):
            verdict = under
        if under and under.spelling and name.lower() in ("number", "no", "id", "value"):
            verdict = under
        return self.value(value, verdict) if verdict else self._nested(value, record)

    def _is_bare_phone(self, value: Json) -> bool:
        digits = str(value) if isinstance(value, (str, int)) else ""
        return digits.isdigit() and self.text(digits).startswith("<phone:")

    def _named(self, text: str, verdict: Telling) -> str:
        start, end = scheme_length(text), len(text.rstrip("\r\n"))
        secret = well_formed(text[start:end])
        redacted = self.text(secret)
        if not PSEUDONYM.fullmatch(redacted):  # or its shape names it, as it would anywhere else
            if not (verdict.accepts(secret) or (redacted != secret and verdict.accepts(redacted))):
                return self.text(text)
            redacted = self._mask(verdict.kind, secret.encode()).decode()
        return text[:start] + redacted + text[end:]


class _Record:
    """A JSON object, with what its fields say of each other worked out at most once."""

    def __init__(self, fields: dict[str, Json]) -> None:
        self.fields = fields

    @cached_property
    def labels(self) -> list[str]:
        return records.labels_of(self.fields)[:16]

    @cached_property
    def speaks_of_password(self) -> bool:
        return records.speaks_of_password(self.fields)

    @cached_property
    def header(self) -> Json:
        return records.header_among(self.fields)


def _is_loose_password(name: str, value: str, record: _Record) -> bool:
    """Whether a field with no telling name holds the password that its record is about."""
    if not 8 <= len(value) <= 64 or is_descriptive(name) or not is_unlike_an_id(value):
        return False
    return record.speaks_of_password


def _is_header_value(value: str) -> bool:
    return any(map(str.isdigit, value[:64])) or is_password_like(value)


def _mostly_indented(pieces: list[bytes]) -> bool:
    return any(piece.startswith((b"  ", b"\t")) for piece in pieces)


@lru_cache(maxsize=1024)
def _is_reference_name(name: str) -> bool:
    return is_reference(f'"{name}'.encode(errors="replace"))
