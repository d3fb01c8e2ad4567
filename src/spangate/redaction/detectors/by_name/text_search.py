"""Detectors that find each sensitive name in a text, and then its value, whatever the syntax.

A name is read in the closest way that fits: as a column's heading, as the left side of an
assignment, as a label, as the head of a block, or as a word near a value. Every look around a name
is bounded, or skips what it has read, so that the time stays linear.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Final

from spangate.redaction.detectors.base import Detector, Range, Re2Pattern, SecretMatch, skip
from spangate.redaction.detectors.by_name.assignments import (
    find_assigned_values,
    find_stated_values,
)
from spangate.redaction.detectors.by_name.blocks import find_block_values
from spangate.redaction.detectors.by_name.labeled_values import TYPING_CALL, find_labeled_values
from spangate.redaction.detectors.by_name.name_classifier import (
    MAX_BYTES_AFTER_NAME,
    MAX_BYTES_BEFORE_NAME,
    MAX_NAME_CHARS,
    FoundName,
    classify_name,
)
from spangate.redaction.detectors.by_name.nearby_values import find_nearby_values
from spangate.redaction.detectors.by_name.sensitivity import KEY, LOGIN_HINT, Sensitivity
from spangate.redaction.detectors.by_name.tables import MAY_FOLLOW_HEADING, find_column_secrets
from spangate.redaction.detectors.by_name.vocabulary import (
    PASS_PATTERN,
    build_key_pattern,
    build_terms_pattern,
)
from spangate.redaction.detectors.value_heuristics import is_random_key
from spangate.redaction.replacement_markers import has_unmasked_text
from spangate.text import lazy_regex

_NAME_BYTES: Final = bytes(byte for byte in range(128) if chr(byte).isalnum() or chr(byte) in "_.-")
_WORD_BEFORE: Final = lazy_regex(rb"([A-Za-z]{2,16}) \Z")
_NUMBER_WORD: Final = lazy_regex(rb"(?i) (?:number|code|no\b\.?|nr\b\.?|#)")  # "phone number"

# Most names stand in code or prose with no value in sight. The patterns below rule those out
# quickly. Whatever another module of this package can read has to get past them.
_MAY_BIND_VALUE: Final = (
    # An assignment, as in `": "x`, of neither a type, an expression nor a boolean.
    rb"""[\]"'`*\\?]{0,9}[ \t]{0,40}(?:[|?]{0,2}[:=]{1,2}>?|<-)(?![=>])[ \t]{0,80}(?![ \t\r\n])"""
    rb"(?!(?:str|None|Optional|bool|int|bytes)\b[^=\n]{0,40}(?:\n|= None)"
    rb"|[a-z_]+[._(][\w.]*[,()\[]|[A-Za-z]+\["
    rb"|True\b|False\b)"
    rb"""|\]?\\{0,7}["'](?:\]?, {0,24}[bu]?\\*["']|\s*[>{]|,?\s+\W?\w+\W{0,2}[:=])"""  # `" value=`
    rb"""|["']?[\])]? ?(?:\|\||\?[?:]|or|[!=]==?|\{) ?["']"""  # `"] || "`, ` == "`
    rb'|\[\w{0,16}\] = "'  # `[16] = "`
    rb"|" + TYPING_CALL + rb"|</(?:dt|th)>"
    rb"|[>\xe2-\xef]|\]\r?\n| <<"  # the end of a tag or section, a wide character, a here-document
    rb"""| (?:(?:is|was|to):? |)["'`\xe2]|\(["']| \w{1,12}(?:=| = )["']"""  # ` is "`, ` value="`
    rb"""|[ \w()"'*-]{0,60}[:=]\** *\r?\n(?!\s*(?:[a-z_]+[ (.]|"{3}|#))"""  # a block, not of code
    rb"|(?P<last_word> (?:for|is) [^\n]{0,80} (?=\S{0,63}\d)\S{8,64}(?:\r?\n|\Z))"
    rb"| is:? [\w-]{6,80}(?:[.,!\r\n]|\Z)"  # ` is swordfish.`
)
# Always matches at the end of a term. `re` runs `(?:x|)` faster than `(?:x)?`.
_AFTER_TERM: Final = lazy_regex(
    rb"(?P<rest_of_name>(?:(?<![\x80-\xff])[\w-]*(?:\.\w[\w-]*)*|))"
    rb"(?:(?=(?P<heading>%s))|)"
    rb"(?:(?=(?P<binding>%s))|)"
    # The text that counts as nearby: the rest of the line, and the next one.
    rb"[^\n]{0,%d}(?:\n[\s`]{0,40}(?:[\w.@-]{1,40}\r?\n|)[^\n]{0,%d}|)"
    % (MAY_FOLLOW_HEADING, _MAY_BIND_VALUE, MAX_BYTES_AFTER_NAME, MAX_BYTES_BEFORE_NAME)
)
# A nearby secret is a word of six or more characters, with a digit, a symbol or odd capitals.
_MAY_BE_NEARBY_SECRET: Final = lazy_regex(
    rb"[\d!@#$%^&A-Z]"
    rb"(?:(?<=\d)|(?<=\w[!@#$%^&])(?=\w\w)"
    rb"|(?<=[a-z][A-Z])(?=[A-Z]{0,3}[a-z]{1,2}[A-Z](?![a-z]{3})"
    rb"|[a-z]{0,4}[A-Z][a-z]?[A-Z][a-z]{1,2}\b))"
    # It is one of six characters of a word. X stands for any such character.
    + rb"(?:(?<=X{6})|(?<=X{4})X{2}|(?<=X{2})X{4}|X{5}|(?<=X{5})X|(?<=X{3})X{3})".replace(
        b"X", rb"""[^\s"'`(),=:]"""
    )
)
# After these, a name is a variable or a label, whatever follows it.
_BINDING_PREFIXES: Final = (
    *(b"ENV ", b"SET ", b"secret set ", b"config set "),
    *(b"name: ", b"key: ", b"kind: ", b'; name="'),
)


def _find_named_secrets(
    pattern: Re2Pattern, text: bytes, exempt: Container[str]
) -> Iterator[SecretMatch]:
    """Yield the secrets of each sensitive name of which `pattern` matches a part."""
    position = table_end = block_end = 0  # how far names, tables and blocks have been read
    has_groups = pattern.groups
    for term in pattern.finditer(text):
        term_start, term_end = term.span(term.lastindex or 0 if has_groups else 0)
        after = term_end > position and _AFTER_TERM.match(text, term_end)
        if not after:
            continue
        position = after.end("rest_of_name")
        found = _read_name(text, term_start, position)
        if found is None or found.name in exempt:
            continue
        sensitivity = found.sensitivity
        names_value = sensitivity is not LOGIN_HINT

        if names_value and after["heading"] is not None and found.start >= table_end:
            cells, table_end = find_column_secrets(text, found.start, found.end, exempt)
            if cells:
                yield from cells
                position = text.find(b"\n", found.end, cells[0].start) + 1 or found.end
                continue

        may_be_nearby = (
            sensitivity.value_format
            or after["last_word"]
            or _MAY_BE_NEARBY_SECRET.search(text, found.start - len(found.before), after.end())
        )
        if not (may_be_nearby or after["binding"] is not None or _is_bound_by_position(found)):
            continue
        if sensitivity.value_format:
            found.end = skip(_NUMBER_WORD, text, found.end)
        values: list[Range] = []
        if names_value:
            values = find_assigned_values(found) or find_labeled_values(found)
            if values:
                position = max(position, values[-1][1])
            elif found.start >= block_end:
                values, block_end = find_block_values(found)
        values = values or find_stated_values(found)
        if not values and may_be_nearby:
            values = find_nearby_values(found)
        yield from _to_matches(found, values)


def _read_name(text: bytes, term_start: int, end: int) -> FoundName | None:
    """Return the whole name that has a term at `term_start`, if it is sensitive."""
    line = text[max(term_start - MAX_BYTES_BEFORE_NAME, 0) : term_start].rpartition(b"\n")[2]
    before = line.rstrip(_NAME_BYTES)
    start = term_start - len(line) + len(before)
    name = text[max(start, end - MAX_NAME_CHARS) : end].decode(errors="ignore")
    sensitivity = classify_name(name)
    if len(name) <= 6 or before.endswith((b"+", b"/")):
        sensitivity = _reclassify_in_context(name, sensitivity, before, text[end : end + 1])
    return FoundName(text, start, end, name, sensitivity, before) if sensitivity else None


def _reclassify_in_context(
    name: str, sensitivity: Sensitivity | None, before: bytes, after: bytes
) -> Sensitivity | None:
    """Correct for a short name that is the middle of base64, or ends a phrase: "page token"."""
    if len(before) > 24 and before[-1] in b"+/" and is_random_key(before[-24:].decode("latin-1")):
        return None
    if before.endswith(b"</") and after == b">":
        return None  # its opening tag has been read
    if (name == "PASS" and before.endswith(b"--- ")) or (name == "secret" and b"arn:" in before):
        return None  # a Go test's result, or where AWS keeps a secret
    if name.lower() not in ("key", "keys", "token"):
        return sensitivity
    word = _WORD_BEFORE.search(before[-17:]) if before.endswith(b" ") else None
    of_phrase = classify_name(f"{word[1].decode() if word else 'a'} {name}")
    is_record_key = of_phrase is KEY and after in b"\"'"
    return sensitivity if is_record_key else of_phrase


def _is_bound_by_position(found: FoundName) -> bool:
    """Return whether a name is an option, starts its line, or follows `ENV` or the like."""
    return found.name[0] == "-" or not found.before or found.before.endswith(_BINDING_PREFIXES)


def _to_matches(found: FoundName, values: list[Range]) -> list[SecretMatch]:
    return [
        SecretMatch(start, end, found.sensitivity.kind)
        for start, end in values
        if has_unmasked_text(found.text[start:end])
    ]


def _make_detector(pattern: str, trigger: str) -> Detector:
    return Detector("secret", pattern, trigger=trigger, search=_find_named_secrets)


NAME_DETECTOR: Final = _make_detector(
    build_terms_pattern(in_json=False), build_terms_pattern(in_json=True)
)
COMMON_NAME_DETECTORS: Final = (
    _make_detector(PASS_PATTERN, PASS_PATTERN),
    _make_detector(build_key_pattern(in_json=False), build_key_pattern(in_json=True)),
)
