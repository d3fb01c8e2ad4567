"""Finds the secrets that a telling name gives away in text, whatever the syntax around it.

Each mention of a name is read in the closest way that fits: as a column's header, as the left side
of an assignment, as the label of a record's value, as the head of a block, or as a word near one.
Every look around a name is bounded, or skips what it has read, so that time stays linear.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any, Final

from spangate.lazy import regex
from spangate.redaction import assignments, nearby, tables
from spangate.redaction.appearance import is_opaque
from spangate.redaction.assignments import MAX_AFTER, MAX_BEFORE, Mention, end_of
from spangate.redaction.names import HINT, KEY, MAX_NAME, PHRASE, Telling, mention_patterns, telling
from spangate.redaction.shapes import Find, Range, Shape

_NAME_END: Final = regex(rb"(?:[\w-]+|\.(?=\w))*")
_NAME_BYTES: Final = bytes(byte for byte in range(128) if chr(byte).isalnum() or chr(byte) in "_.-")
_WORD_BEFORE: Final = regex(rb"([A-Za-z]{2,16}) \Z")
_NUMBER_WORD: Final = regex(rb"(?i) (?:number|code|no\b\.?|nr\b\.?|#)")

# Most mentions are code or prose with no value in sight. These two tests pass over them quickly.
# The first is for syntax that may bind even a plain word to the name.
_MAY_BIND: Final = regex(
    rb"""[\]"'`*\\?]{0,9}[ \t]{0,40}(?:[:=]{1,2}>?|<-)[ \t]{0,80}"""
    rb"""(?!(?:str|None|Optional|bool|int|bytes)\b[^=\n]{0,40}(?:\n|= None)"""
    rb"""|[a-z]+[._][\w.]*[,()\[])"""
    rb"""|\]?\\{0,7}["'`\]]|[>\xe2-\xef]|(?: (?:is|was|to):?)? ["'\xe2]"""
    rb"""|\(["']| \w{1,12}(?:=| = )["']"""
    rb"""|[ \w()'-]{0,60}:\r?\n(?![ \t]*(?:[a-z_]+[ (.]|["#]))| is [\w-]{7,80}(?:[.,\n]|\Z)"""
)
# The second marks digits, symbols and odd capitals, of which any other secret has some.
_UNLIKE_WORDS: Final = regex(
    rb"[\d!@#$%^&A-Z](?:(?<=\d)(?:[A-Za-z!@#$%^&*]|[\d -]{2}|(?<=[A-Za-z]\d))"
    rb"|(?<=\w[!@#$%^&])\w|(?<=[a-z][A-Z])[a-z]{0,2}[A-Z](?![a-z]{3}|[A-Z]*\b(?<=[A-Z]{3})))"
)


def _named_secrets(regexp: Any, text: bytes, exempt: Container[str]) -> Iterator[Find]:
    position = table_end = block_end = 0
    while match := regexp.search(text, position):
        start, end = match.span(match.lastindex or 0) if regexp.groups else match.span()
        position = end = end_of(_NAME_END, text, end) if text[end - 1] < 128 else end
        before = text[max(start - MAX_BEFORE, 0) : start].rpartition(b"\n")[2]
        start -= len(before)
        before = before.rstrip(_NAME_BYTES)
        start += len(before)
        name = text[max(start, end - MAX_NAME) : end].decode(errors="ignore")
        verdict = None if name in exempt else _verdict(name, before, text[end : end + 1])
        if verdict is None:
            continue
        if start >= table_end and verdict is not HINT:
            cells, table_end = tables.column_secrets(text, start, end, exempt)
            yield from cells
            if cells:
                continue
        may_bind = verdict is not HINT and (_MAY_BIND.match(text, end) or _is_marked(name, before))
        if not (may_bind or verdict is PHRASE or _has_odd_word(text, start - len(before), end)):
            continue
        end = end_of(_NUMBER_WORD, text, end) if verdict.spelling else end
        mention = Mention(text, start, end, name, verdict, before)
        ranges: list[Range] = []
        if verdict is not HINT:
            ranges = assignments.assigned(mention) or assignments.labelled(mention)
            if ranges:
                position = max(position, ranges[-1][1])
            elif start >= block_end:
                ranges, block_end = assignments.block(mention)
        for first, last in ranges or nearby.near(mention):
            if text[first:last].strip(b"<\xff>"):
                yield Find(first, last, verdict.kind)


def _verdict(name: str, before: bytes, after: bytes) -> Telling | None:
    if len(before) > 24 and before[-1] in b"+/" and is_opaque(before[-24:].decode("latin-1")):
        return None  # the middle of base64
    if len(name) > 5 or name.lower() not in ("key", "keys", "token"):
        return telling(name)
    word = _WORD_BEFORE.search(before[-17:]) if before.endswith(b" ") else None
    verdict = telling(f"{word[1].decode() if word else 'a'} {name}")  # as in "page token"
    return None if verdict is KEY and after in b"\"'" else verdict  # the key of a record


def _is_marked(name: str, before: bytes) -> bool:
    """Whether what comes before a name makes it an option, a variable or a label."""
    return name.startswith("-") or before.endswith((b"ENV ", b"name: ", b"kind: "))


def _has_odd_word(text: bytes, start: int, end: int) -> bool:
    """Whether there is one on the name's line, or the next line with anything on it."""
    lines = _LINES.match(text, end, end + 2 * MAX_AFTER)
    return _UNLIKE_WORDS.search(text, start, lines.end() if lines else end) is not None


_LINES: Final = regex(rb"[^\n]*(?:\n[\s`]*(?:[a-z]+\n)?[^\n]*)?")

MENTIONS: Final = tuple(
    Shape("secret", pattern, hint=hint, read=_named_secrets)
    for pattern, hint in zip(
        mention_patterns(r"\b|_"), mention_patterns(r"\b|_|\\[bfnrt]"), strict=True
    )
)
