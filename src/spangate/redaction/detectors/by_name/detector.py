"""Finds the secrets that a telling name gives away in text, whatever the syntax around it.

Each mention of a name is read in the closest way that fits: as a column's header, as the left side
of an assignment, as the label of a record's value, as the head of a block, or as a word near one.
Every look around a name is bounded, or skips what it has read, so that time stays linear.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import Any, Final

from spangate.redaction.detectors.base import Detector, Range, SecretMatch
from spangate.redaction.detectors.by_name import assignments, tables
from spangate.redaction.detectors.by_name import nearby_values as nearby
from spangate.redaction.detectors.by_name.assignments import (
    MAX_AFTER,
    MAX_BEFORE,
    NameInText,
    end_of,
)
from spangate.redaction.detectors.by_name.sensitive_names import (
    HINT,
    KEY,
    MAX_NAME,
    Sensitivity,
    classify_name,
    mention_patterns,
)
from spangate.redaction.detectors.value_heuristics import is_opaque
from spangate.text import lazy_regex

_NAME_BYTES: Final = bytes(byte for byte in range(128) if chr(byte).isalnum() or chr(byte) in "_.-")
_WORD_BEFORE: Final = lazy_regex(rb"([A-Za-z]{2,16}) \Z")
_NUMBER_WORD: Final = lazy_regex(rb"(?i) (?:number|code|no\b\.?|nr\b\.?|#)")

# Most mentions are code or prose with no value in sight. One match takes the rest of the name and
# says which closer looks are worth their time. `re` takes `(?:x|)` faster than `(?:x)?`.
_SURROUNDINGS: Final = lazy_regex(
    rb"""
    (?P<rest> (?:(?<![\x80-\xff]) [\w-]* (?:\.\w[\w-]*)* | ) )
    (?: (?=(?P<heading> %s )) | )
    (?: (?=(?P<binding>
        [\]"'`*\\?]{0,9} [ \t]{0,40} (?:[|?]{0,2}[:=]{1,2}>?|<-) (?![=>]) [ \t]{0,80} (?![ \t\r\n])
        (?! (?:str|None|Optional|bool|int|bytes)\b [^=\n]{0,40} (?:\n|=\ None)  # a type
          | [a-z_]+ [._(] [\w.]* [,()\[] | [A-Za-z]+\[                       # an expression
          | True\b | False\b )
      | \]?\\{0,7}["'] (?: \]?,\ {0,24}[bu]?\\*["'] | \s*[>{] | ,?\s+\W?\w+\W{0,2}[:=] )  # a label
      | ["']?[\])]? \ ?(?:\|\||\?[?:]|or|[!=]==?|\{)\ ?["'] | \[\w{0,16}\]\ =\ "
      | %s | </(?:dt|th)>
      | [>\xe2-\xef] | \]\r?\n | \ <<
      | \ (?:(?:is|was|to):?\ |) ["'`\xe2] | \(["'] | \ \w{1,12}(?:=|\ =\ )["']
      | [\ \w()"'*-]{0,60} [:=]\**\ *\r?\n (?!\s*(?:[a-z_]+[\ (.]|"{3}|\#))              # a block
      | (?P<last_word> \ (?:for|is)\ [^\n]{0,80} \ (?=\S{0,63}\d) \S{8,64} (?:\r?\n|\Z) )
      | \ is:?\ [\w-]{6,80} (?:[.,!\r\n]|\Z)
    )) | )
    (?P<lines> [^\n]{0,%d} (?:\n [\s`]{0,40} (?:[\w.@-]{1,40}\r?\n|) [^\n]{0,%d}|) )
    """
    % (tables.AFTER_HEADING, assignments.TYPED_INTO, MAX_AFTER, MAX_BEFORE),
    re.VERBOSE,
)
# A secret that no syntax binds to its name is a longer word with a digit, a symbol or odd capitals.
_UNLIKE_WORDS: Final = lazy_regex(
    rb"""[\d!@\#$%^&A-Z]
    (?: (?<=\d) | (?<=\w[!@\#$%^&]) (?=\w\w)
      | (?<=[a-z][A-Z]) (?= [A-Z]{0,3} [a-z]{1,2} [A-Z] (?![a-z]{3})
                          | [a-z]{0,4}[A-Z][a-z]?[A-Z][a-z]{1,2}\b ) )
    (?: (?<=X{6}) | (?<=X{4})X{2} | (?<=X{2})X{4} | X{5} | (?<=X{5})X | (?<=X{3})X{3} )
    """.replace(b"X", rb"""[^\s"'`(),=:]"""),
    re.VERBOSE,
)
# What stands before a variable or a label.
_MARKS: Final = (
    b"ENV ",
    b"name: ",
    b"key: ",
    b"kind: ",
    b'; name="',
    b"secret set ",
    b"SET ",
    b"config set ",
)


def _named_secrets(regexp: Any, text: bytes, exempt: Container[str]) -> Iterator[SecretMatch]:
    position = table_end = block_end = 0
    surroundings, has_groups = _SURROUNDINGS.match, regexp.groups
    for match in regexp.finditer(text):
        start, end = match.span(match.lastindex or 0 if has_groups else 0)
        around = end > position and surroundings(text, end)
        if not around:
            continue
        position = end = around.end("rest")
        line = text[start - MAX_BEFORE if start > MAX_BEFORE else 0 : start].rpartition(b"\n")[2]
        before = line.rstrip(_NAME_BYTES)
        first = start - len(line)
        start = first + len(before)
        name, verdict = _name(text[start if end - start < MAX_NAME else end - MAX_NAME : end])
        if len(name) <= 6 or before.endswith((b"+", b"/")):
            verdict = _in_context(name, verdict, before, text[end : end + 1])
        if verdict is None or name in exempt:
            continue
        if around["heading"] is not None and start >= table_end and verdict is not HINT:
            cells, table_end = tables.column_secrets(text, start, end, exempt)
            if cells:
                yield from cells
                position = text.find(b"\n", end, cells[0].start) + 1 or end  # past the header
                continue
        is_marked = name[0] == "-" or not before or before.endswith(_MARKS)
        is_bound = is_marked or around["binding"] is not None
        is_near = (
            verdict.spelling
            or around["last_word"]
            or _UNLIKE_WORDS.search(text, first, around.end())
        )
        if not (is_bound or is_near):
            continue
        end = end_of(_NUMBER_WORD, text, end) if verdict.spelling else end
        mention = NameInText(text, start, end, name, verdict, before)
        ranges: list[Range] = []
        if verdict is not HINT:
            ranges = assignments.assigned(mention) or assignments.labelled(mention)
            position = max(position, ranges[-1][1] if ranges else 0)
            if not ranges and start >= block_end:
                ranges, block_end = assignments.block(mention)
        ranges = ranges or assignments.stated(mention) or (nearby.near(mention) if is_near else [])
        yield from (SecretMatch(*each, verdict.kind) for each in ranges if _is_unmasked(text, each))


@lru_cache(maxsize=4096)
def _name(spelling: bytes) -> tuple[str, Sensitivity | None]:
    name = spelling.decode(errors="ignore")
    return name, classify_name(name)


def _in_context(
    name: str, verdict: Sensitivity | None, before: bytes, after: bytes
) -> Sensitivity | None:
    """A short name may be the middle of base64, or the end of a longer one: "page token"."""
    if len(before) > 24 and before[-1] in b"+/" and is_opaque(before[-24:].decode("latin-1")):
        return None
    if before.endswith(b"</") and after == b">":
        return None  # its opening tag has been read
    if (name == "PASS" and before.endswith(b"--- ")) or (name == "secret" and b"arn:" in before):
        return None  # a test's result, or where AWS keeps a secret
    if name.lower() not in ("key", "keys", "token"):
        return verdict
    word = _WORD_BEFORE.search(before[-17:]) if before.endswith(b" ") else None
    longer = classify_name(f"{word[1].decode() if word else 'a'} {name}")
    return verdict if longer is KEY and after in b"\"'" else longer  # in quotes, a record's key


def _is_unmasked(text: bytes, where: Range) -> bool:
    return bool(text[where[0] : where[1]].strip(b"<\xff>"))


NAMES, *COMMON_NAMES = (
    Detector("secret", pattern, hint=hint, read=_named_secrets)
    for pattern, hint in zip(
        mention_patterns(in_json=False), mention_patterns(in_json=True), strict=True
    )
)
