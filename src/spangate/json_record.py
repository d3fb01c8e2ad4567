"""How large and how deep input may be. The limits lie far above real files."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Final, TypeAlias, TypeVar

import msgspec
from msgspec.json import Decoder

from spangate.errors import InputError
from spangate.jsonutil import Json

MIB: Final = 1 << 20
MAX_RECORD_BYTES: Final = 512 * MIB  # a line, or a file that is one document
MAX_DEPTH: Final = 200
# Traces shrink 5 to 50 times. Only a few bytes repeated over and over shrink 500 times.
MAX_GZIP_RATIO: Final = 500
GZIP_ALLOWANCE: Final = 64 * MIB  # up to here the ratio is not looked at

TOO_LARGE: Final = f"a record is larger than the limit of {MAX_RECORD_BYTES // MIB} MiB"
TOO_DEEP: Final = f"values are nested deeper than the limit of {MAX_DEPTH} levels"


def is_too_deep(value: Json) -> bool:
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


# MERGED One JSON record of a file: decoded fast, or else refused with its line and the cause.


T = TypeVar("T")
Fields: TypeAlias = dict[str, msgspec.Raw]

_ANY = Decoder()
_FIELDS = Decoder(Fields)


class CutOffError(InputError):
    """The text ends in the middle of a value."""


class JsonRecord(msgspec.Struct, gc=False):
    file: str | None
    line: int | None  # where it starts
    data: bytes

    def error(self, problem: str, remedy: str | None = None) -> InputError:
        return InputError(problem, file=self.file, line=self.line, remedy=remedy)

    def value(self) -> Json:
        data = self.data
        try:
            value = _ANY.decode(data)
        except (ValueError, RecursionError):
            value = _ANY.decode(self._mended())
        may_be_deep = len(data) > 2 * MAX_DEPTH and data.count(b"{") + data.count(b"[") > MAX_DEPTH
        if may_be_deep and is_too_deep(value):
            raise self.error(TOO_DEEP)
        return value

    def fields(self) -> Fields:
        """An object's top level, the values not yet decoded. Empty for anything else."""
        try:
            return _FIELDS.decode(self.data)
        except (ValueError, RecursionError):
            mended = self._mended()
            return _FIELDS.decode(mended) if mended.startswith(b"{") else {}

    def typed(self, shape: type[T], what: str) -> T:
        try:
            return msgspec.json.decode(self.data, type=shape, strict=False)
        except (ValueError, RecursionError):
            return self.convert(self.value(), shape, what)

    def convert(self, value: Json, shape: type[T], what: str) -> T:
        """A decoded value as `shape`. A number in quotes is taken for a number."""
        try:
            return msgspec.convert(value, shape, strict=False)
        except msgspec.ValidationError as error:
            raise self.error(f"not a valid {what}: {error}") from None

    def _mended(self) -> bytes:
        first, *more = self.documents()
        if more:
            raise more[0].error("not valid JSON: more text follows the value")
        return first.data

    def documents(self) -> Iterator[JsonRecord]:
        """The JSON values in it, one after another, each as strict JSON.

        This is the slow way, through the standard library, which places a fault by line and takes
        what Python and JavaScript write: NaN becomes null, and half a surrogate pair U+FFFD.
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
                raise self._syntax_error(error) from None
            except RecursionError:
                raise self.error(TOO_DEEP) from None
            except ValueError:
                raise self.error("a number has too many digits") from None
            if is_too_deep(value):
                raise self.error(TOO_DEEP)
            whole = strict.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            yield JsonRecord(self.file, self.line and line, whole.encode())
            if position == len(text):
                return
            line += text.count("\n", start, position)

    def _syntax_error(self, error: json.JSONDecodeError) -> InputError:
        line = self.line and self.line + error.lineno - 1
        rest = error.doc[error.pos :]
        if error.msg.startswith("Unterminated") or _is_start_of_token(rest, error.msg):
            remedy = "The file is incomplete: write or copy it again."
            return CutOffError("the JSON is cut off", file=self.file, line=line, remedy=remedy)
        cause = error.msg.removesuffix(" at")
        problem = f"not valid JSON at column {error.colno}: {cause[0].lower()}{cause[1:]}"
        before = error.doc[: error.pos].rstrip()[-1:]
        return InputError(problem, file=self.file, line=line, remedy=_remedy(before, rest))


def decode_utf8(data: bytes, file: str | None, line: int = 1) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line += data.count(b"\n", 0, error.start)
        kind = CutOffError if error.reason == "unexpected end of data" else InputError
        raise kind("not UTF-8 text", file=file, line=line, remedy="Save it as UTF-8.") from None


def _is_start_of_token(rest: str, cause: str) -> bool:
    if "uXXXX" in cause:
        return len(rest) <= len("u0000") and '"' not in rest
    tokens = ("true", "false", "null", "NaN", "Infinity", "-Infinity", ".", "e+", "e-")
    return any(token.startswith(rest) for token in tokens)


def _remedy(before: str, rest: str) -> str:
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
    return "Mend or remove that line."


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


_LENIENT = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
