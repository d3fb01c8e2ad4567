"""Finds values that only stand near a telling name, and look like what it names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from spangate.lazy import regex
from spangate.redaction.appearance import is_hash_or_id, is_identifier, is_password_like, is_random
from spangate.redaction.assignments import JOINT, MAX_AFTER, Mention, is_code, trimmed, value_at
from spangate.redaction.names import (
    BACKUP_CODES,
    HINT,
    KEY,
    PHRASE,
    Telling,
    is_descriptive,
    telling_field,
)
from spangate.redaction.shapes import Range

_MASK: Final = b"\xff"  # fills a pseudonym
_IN_CODE: Final = regex(r"^[.,)(\[]|\w[(\[]|[=!:]=|&&|\|\||[<>]=")
_QUERY: Final = regex(r"[?&/][\w-]+=[^=]|^//|a-z|0-9|\w\(\w+=|^\w+!r")  # or a pattern, or a call
_GIVES: Final = regex(
    r"(?i)\b(?:typ(?:e|ed|ing)|enter(?:ed)?|input|us(?:e|ed|ing)|tr(?:y|ied)|pasted?"
    r"|put|fill(?:ed)?|echo):? \Z"
)
_JOINED_WORDS: Final = regex(r"[A-Za-z]{3,}(?:-[A-Za-z]{3,}){2,}")
_PIECE: Final = regex(
    rb"""(?P<labels>(?:\\*["']?-{0,2}(?P<label>[A-Za-z_][\w.-]{0,40})"""
    rb"""(?P<joint>\\*["']?(?: ?=>? ?|: ?(?!//)))){0,3})"""
    rb"""(?:(?<![A-Za-z]{3})(?P<quote>\\*["'`])(?P<quoted>(?![),\]])[^\s"'`]{1,4096}?)(?P=quote)"""
    rb"""|(?P<bare>[^\s"'`<>|,;(){}\[\]*=\\\x80-\xff]"""
    rb"""(?:[^\s"'`<>|,;\\\x80-\xff]|[\xc3-\xc9][\x80-\xbf]){0,4096}))"""
)
_LINKS: Final = (
    "is|are|was|to|be|now|as|ist|lautet|est|es|é|è|är|er|jest|на|это|は|는|은|是|为|為"
    "|:|=|->|→|—|–|："
)
_LINK: Final = regex(
    rf"""(?:\W*|(?:[^.!?;,，。\n]|\.\w)*(?:\b|(?![a-z]))(?:{_LINKS})(?: now)?)"""
    rf"""(?:[\s"'`*:(\\]|<[^<>]*>)*"""
    r"""|(?:\W|<[^<>]*>)*"""
)
_STATED: Final = regex(rb"""(?: (?:is|was|to):?)? (?=["'\xe2])|\((?=["'])""")
_CALLS_IT: Final = regex(rb"""["'`]? (?:is|as|was)(?: [\w'-]{1,12}){0,4} \Z""")
_VALUE_LABELS: Final = regex(r"(?i)value|default|text|plain|body|data|literal|string|new|old|pass")
_NEXT_LINE: Final = regex(
    rb"""[^\n]{0,120}\n(?:[ \t\r]{0,40}(?:```\w{0,12})?\n){0,3}[ \t>+]{0,40}"""
    rb"""(?:<\w[^<>\n]{0,80}>){0,3}"""
    rb"""(?:(?i:user|customer|caller|human|a|answer|output|stdout|value|text|- text|me): +)?"""
    rb"""["'`*]{0,2}([^\s"'`<]{6,4096}?)["'`*]{0,2}[,;)]{0,2}[ \t\r]{0,9}(?:</|\n|\Z)"""
)
_GAP_WORDS: Final = regex(
    r"(?i)(?:[\W是为為は]|<[^<>]*>|\b(?:on|at|us|me|is|of|\d\d?[.)] )\b)*|.*value\W*"
)
_BETWEEN_CODES: Final = regex(rb"""(?:[\s,;|"'`*-]|\d\d?[.)] |and |\xe2\x80\xa2){1,24}""")


def near(mention: Mention) -> list[Range]:
    """Values that look like secrets on the name's line, or alone on the next."""
    text = mention.text
    end = text.find(b"\n", mention.end, mention.end + MAX_AFTER)
    end = mention.end + MAX_AFTER if end < 0 else end
    if _MASK in text[mention.end : end]:
        return []  # redacted before; going on would take more with each pass
    if mention.verdict.spelling:
        return _spelled(mention, mention.verdict.spelling)
    if mention.verdict.certain and (stated := _STATED.match(text, mention.end)):
        is_setter = mention.name.lower().rpartition(".")[2].startswith(("set", "with", "password"))
        if (is_setter or stated[0] != b"(") and (ranges := value_at(mention, stated.end(), b" ")):
            return ranges
    ranges = list(_after(mention, end))
    if ranges or mention.verdict is KEY:
        return ranges
    return _on_next_line(mention) or list(_before(mention))


def _pieces(mention: Mention, start: int, end: int) -> Iterator[tuple[Range, re.Match[bytes]]]:
    """The words and strings that begin in a range, without those that are code."""
    text = mention.text
    while (piece := _PIECE.search(text, start, end + 1024)) and piece.start() < end:
        start = piece.end()
        if piece["quoted"]:
            if not _QUERY.search(mention.string(*piece.span("quoted"))):
                yield piece.span("quoted"), piece
        elif len(piece["bare"]) >= 6:
            first = piece.start("bare")
            last = first + len(trimmed(piece["bare"].rstrip(b"*?")))
            word = mention.string(first, start)
            if not (is_code(word) or is_identifier(word.rstrip(".:)")) or _QUERY.search(word)):
                yield (first, last), piece


def _after(mention: Mention, end: int) -> Iterator[Range]:
    verdict = mention.verdict
    joint = JOINT.match(mention.text, mention.end)
    opener = mention.text[joint.end() : joint.end() + 2].strip()[:1] if joint else b""
    is_container = opener in (b"{", b"[", b"(")
    previous = ""
    for (start, stop), piece in _pieces(mention, mention.end, end):
        gap = mention.string(mention.end, start)
        if _is_of_something_else(piece, gap, is_container) or (not gap and mention.name.isascii()):
            continue
        value = mention.string(start, stop)
        if piece["quoted"] is None and _IN_CODE.search(gap) and not is_random(value):
            continue  # code has its literals in quotes
        if previous and not is_container and is_hash_or_id(value) != is_hash_or_id(previous):
            continue
        is_argument = piece["quoted"] and (is_container or gap.startswith("("))
        if is_argument or gap.endswith(" / "):  # the second is `user / password`
            fits = is_password_like(value) or (is_container and verdict.linked(value))
        elif _is_linked(gap, value):
            is_phrase = verdict.certain and gap.endswith(" is ") and _JOINED_WORDS.fullmatch(value)
            fits = verdict.linked(value) or bool(is_phrase)
        else:
            fits = verdict.nearby(value)
        if fits:
            previous = value
            yield start, stop


def _is_linked(gap: str, value: str) -> bool:
    """Whether the words between a name and a value tie the two, as "for the database is" does."""
    if value.isdigit() and not re.fullmatch(r" (?:is |was |to )?|(?: for [\w ]+)?(?::| is) ", gap):
        return False
    return _LINK.fullmatch(gap) is not None and not _names_something_else(gap)


def _names_something_else(gap: str) -> bool:
    """True of "password reset link: " and "token count is "."""
    words = re.findall(r"[A-Za-z]+", gap)
    if not words or words[0] in ("for", "of", "to", "on", "is", "was", "has", "will"):
        return words[-2:] in (["sent", "to"], ["due", "to"])
    return any(map(is_descriptive, words)) or "sent" in words


def _is_of_something_else(piece: re.Match[bytes], gap: str, is_container: bool) -> bool:
    """Whether a value has a name of its own, as in `request_id=...` or "commit ..."."""
    if piece["label"] is None:
        word = re.search(r"([A-Za-z_]+)[ \"'#]+\Z", gap[-32:])
        return word is not None and is_descriptive(word[1])
    label = piece["label"].decode()
    if is_descriptive(label):
        return True
    if is_container or _VALUE_LABELS.search(piece["labels"].decode()) or telling_field(label):
        return False
    return piece["joint"].strip() != b":"


def _on_next_line(mention: Mention) -> list[Range]:
    line = _NEXT_LINE.match(mention.text, mention.end)
    if line is None:
        return []
    value = mention.string(*line.span(1))
    if is_code(value) or is_identifier(value.rstrip(":")) or re.match(r"[\w.-]+[=:][^=]|-", value):
        return []
    rest = re.sub(rb"<[^<>]*>", b"", line[0].partition(b"\n")[0]).strip(b" \r*")
    if rest.endswith((b":", b"?", b"is", "：".encode())) and mention.verdict is not HINT:
        test = mention.verdict.linked
    elif len(rest) < 3 or not is_hash_or_id(value):
        test = mention.verdict.nearby
    else:
        return []
    return [line.span(1)] if test(value) else []


def _before(mention: Mention) -> Iterator[Range]:
    """As in "use hunter2 as the password" and `echo ... | login --password-stdin`."""
    text = mention.text
    first = mention.start - len(mention.before)
    for (start, stop), piece in _pieces(mention, first, mention.start):
        value = mention.string(start, stop)
        is_cut = start == first and first > 0 and text[first - 1 : first] != b"\n"
        if stop > mention.start or is_cut or mention.verdict is HINT:
            continue
        if _CALLS_IT.match(text, stop, mention.start):
            fits = mention.verdict.linked(value)
        else:
            is_piped = re.search(rb" [|>] ", text[stop : mention.start])
            is_given = is_piped or _GIVES.search(mention.string(first, start).rstrip("\"'`"))
            is_compared = piece["quoted"] and mention.verdict.certain and HINT.nearby(value)
            fits = bool(is_compared or (is_given and mention.verdict.nearby(value)))
        if fits and not _is_of_something_else(piece, mention.string(first, start), False):
            yield start, stop


def _spelled(mention: Mention, spelling: re.Pattern[bytes]) -> list[Range]:
    """Numbers, codes and phrases, which are told by their spelling and by what leads to them."""
    text, verdict = mention.text, mention.verdict
    position, ranges = mention.end, list[Range]()
    limit = position + (MAX_AFTER if verdict in (PHRASE, BACKUP_CODES) else 64)
    while (found := spelling.search(text, position, limit + 400)) and found.start() < limit:
        position = found.end()
        if not verdict.accepts(found[0].decode(errors="replace")):
            continue
        if ranges:
            if not _BETWEEN_CODES.fullmatch(text, ranges[-1][1], found.start()):
                break
        elif not _leads_to_value(mention.string(mention.end, found.start()), verdict):
            continue
        ranges.append(found.span())
        if verdict is not BACKUP_CODES and b"[" not in text[mention.end : ranges[0][0]]:
            break
        limit = position + 24
    if not ranges and (given := _CODE_FIRST.search(mention.before)):
        start = mention.start - len(mention.before) + given.start(1)
        if verdict.accepts(given[1].decode()):
            ranges.append((start, start + len(given[1])))
    return ranges


_CODE_FIRST: Final = regex(
    rb"(?<![\w.-])(\d[\d -]{2,20}\d) (?:is|as) (?:your|my|the)(?: \w{1,16}){0,3} \Z"
)


def _leads_to_value(gap: str, verdict: Telling) -> bool:
    if verdict in (PHRASE, BACKUP_CODES):
        return re.search(r"(?:[:=\n\"'>]|\bis|\bare)[\W\d]*\Z", gap) is not None
    if _GAP_WORDS.fullmatch(gap):
        return gap.count("\n") < 3 and not gap.startswith(". ")
    return _LINK.fullmatch(gap) is not None and not _names_something_else(gap)
