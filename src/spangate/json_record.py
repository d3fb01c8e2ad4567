"""One JSON record of input, and the limits on its size and depth.

A record is decoded by the fast decoder if it is strict JSON. Otherwise the standard library has a
try: it accepts what Python and JavaScript write, and reports a syntax error with its line.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import Final, TypeVar

import msgspec
from msgspec.json import Decoder

from spangate.errors import InputError
from spangate.jsonutil import Json

T = TypeVar("T")

MIB: Final = 1 << 20
# Both limits lie far above real files.
MAX_RECORD_BYTES: Final = 512 * MIB  # a line, or a file that is one document
MAX_DEPTH: Final = 200

TOO_LARGE: Final = f"a record is larger than the limit of {MAX_RECORD_BYTES // MIB} MiB"
TOO_DEEP: Final = f"values are nested deeper than the limit of {MAX_DEPTH} levels"

decode_items: Final = Decoder(list[msgspec.Raw]).decode  # of a JSON list, each still as text
_decode: Final = Decoder().decode
_check_syntax: Final = Decoder(msgspec.Raw).decode
_decode_fields: Final = Decoder(dict[str, msgspec.Raw]).decode


class CutOffError(InputError):
    """The text ends in the middle of a value."""


class JsonRecord(msgspec.Struct, gc=False):
    """One JSON value that is not yet decoded: a line, an item of a list, or a whole file.

    Every method raises an `InputError` that names the file and line if the record is broken.
    """

    file: str | None
    line: int | None  # where it starts
    data: bytes
    _fields: Mapping[str, msgspec.Raw] | None = None

    def error(self, problem: str, remedy: str | None = None) -> InputError:
        """Return an error that names this record's file and line."""
        return InputError(problem, file=self.file, line=self.line, remedy=remedy)

    def fields(self) -> Mapping[str, msgspec.Raw]:
        """Return the keys of an object, with their values undecoded. Empty for any other value.

        This is much cheaper than `value`, and so is the way to tell a record's format.
        """
        if self._fields is None:
            try:
                is_list = self.data.startswith(b"[") and _check_syntax(self.data)
                self._fields = {} if is_list else _decode_fields(self.data)
            except (ValueError, RecursionError):
                strict = self._to_strict_json()
                self._fields = _decode_fields(strict) if strict.startswith(b"{") else {}
        return self._fields

    def value(self) -> Json:
        """Return the record as dicts, lists and scalars."""
        data = self.data
        try:
            value = _decode(data)
        except (ValueError, RecursionError):
            value = _decode(self._to_strict_json())
        may_be_deep = len(data) > 2 * MAX_DEPTH and data.count(b"{") + data.count(b"[") > MAX_DEPTH
        if may_be_deep and _is_too_deep(value):
            raise self.error(TOO_DEEP)
        return value

    def decode(self, model: type[T], what: str) -> T:
        """Return the record as a `model`, such as a dataclass. `what` names it in an error."""
        try:
            return msgspec.json.decode(self.data, type=model, strict=False)
        except (ValueError, RecursionError):
            return self.convert(self.value(), model, what)

    def convert(self, value: Json, model: type[T], what: str) -> T:
        """Like `decode`, for a value from this record. A number in quotes counts as a number."""
        try:
            return msgspec.convert(value, model, strict=False)
        except msgspec.ValidationError as error:
            raise self.error(f"not a valid {what}: {error}") from None

    def split_documents(self) -> Iterator[JsonRecord]:
        """Yield each of the JSON values that follow one another in the data, as strict JSON.

        This is the slow, lenient way. NaN becomes null, and half a surrogate pair U+FFFD.
        """
        line, position = self.line or 1, 0
        text = decode_utf8(self.data, self.file, line).rstrip(" \t\r\n")
        while True:
            start = json.decoder.WHITESPACE.match(text, position).end()  # type: ignore[attr-defined]
            line += text.count("\n", position, start)
            try:
                value, position = _LENIENT.raw_decode(text, start)
                strict = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            except json.JSONDecodeError as error:
                raise self._explain_syntax_error(error) from None
            except RecursionError:
                raise self.error(TOO_DEEP) from None
            except ValueError:
                raise self.error("a number has too many digits") from None
            if _is_too_deep(value):
                raise self.error(TOO_DEEP)
            repaired = strict.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            yield JsonRecord(self.file, self.line and line, repaired.encode())
            if position == len(text):
                return
            line += text.count("\n", start, position)

    def _to_strict_json(self) -> bytes:
        first, *others = self.split_documents()
        if others:
            raise others[0].error("not valid JSON: more text follows the value")
        return first.data

    def _explain_syntax_error(self, error: json.JSONDecodeError) -> InputError:
        line = self.line and self.line + error.lineno - 1
        rest = error.doc[error.pos :]
        if error.msg.startswith("Unterminated") or _is_start_of_token(rest, error.msg):
            remedy = "The file is incomplete: write or copy it again."
            return CutOffError("the JSON is cut off", file=self.file, line=line, remedy=remedy)
        cause = error.msg.removesuffix(" at")
        problem = f"not valid JSON at column {error.colno}: {cause[0].lower()}{cause[1:]}"
        before = error.doc[: error.pos].rstrip()[-1:]
        return InputError(problem, file=self.file, line=line, remedy=_suggest_fix(before, rest))


def decode_utf8(data: bytes, file: str | None, line: int = 1) -> str:
    """Return bytes as text, without a byte-order mark. `line` is the one that they start on."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line += data.count(b"\n", 0, error.start)
        kind = CutOffError if error.reason == "unexpected end of data" else InputError
        raise kind("not UTF-8 text", file=file, line=line, remedy="Save it as UTF-8.") from None


def _is_too_deep(value: Json) -> bool:
    level: list[Json] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True


def _is_start_of_token(rest: str, cause: str) -> bool:
    """Return whether the text after a syntax error could be valid JSON that ends too early."""
    if "uXXXX" in cause:
        return len(rest) <= len("u0000") and '"' not in rest
    tokens = ("true", "false", "null", "NaN", "Infinity", "-Infinity", ".", "e+", "e-")
    return any(token.startswith(rest) for token in tokens)


def _suggest_fix(before: str, rest: str) -> str:
    """Return the remedy for a syntax error, given the character before it and the text after."""
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments: remove it."
    if rest.startswith("```"):
        return "Remove the Markdown fence."
    if rest.startswith(("'", "“", "”", "‘")):
        return 'Use straight double quotes (").'
    if rest.startswith(("True", "False", "None", "TRUE", "FALSE")):
        return "Write true, false and null in lower case."
    if rest.startswith(",") or (before == "," and rest.startswith(("}", "]"))):
        return "Remove the comma after the last item."
    return "Fix or remove that line."


def _parse_finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


_LENIENT: Final = json.JSONDecoder(parse_float=_parse_finite, parse_constant=_parse_finite)
