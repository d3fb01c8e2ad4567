"""Finds values that no syntax binds to a sensitive name, but that stand near it and look the part.

They may stand after the name ("the password for staging is ..."), before it ("use ... as the
password") or on the line below.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Final

from msgspec import Struct

from spangate.redaction.detectors.base import Range, decode_range, skip
from spangate.redaction.detectors.by_name.assignments import (
    ASSIGNMENT_OPERATOR,
    is_code,
    strip_closing_punctuation,
)
from spangate.redaction.detectors.by_name.name_classifier import (
    MAX_BYTES_AFTER_NAME,
    FoundName,
    classify_form_label,
    is_descriptive_name,
)
from spangate.redaction.detectors.by_name.sensitivity import (
    BACKUP_CODES,
    KEY,
    LOGIN_HINT,
    SEED_PHRASE,
)
from spangate.redaction.detectors.value_heuristics import (
    is_generated_password,
    is_hash_or_id,
    is_hex_key,
    is_identifier,
    is_non_word,
    is_password_like,
    is_random,
    is_unmistakable_password,
    is_weak_password,
)
from spangate.redaction.replacement_markers import MASK_BYTE
from spangate.text import lazy_regex

MAX_OVERRUN_BYTES: Final = 1024  # by which a value may run on past the searched range
MAX_BYTES_BEFORE_NUMBER: Final = 64  # between a name and its number or code


def find_nearby_values(found: FoundName) -> list[Range]:
    """Return the values that look like secrets on the name's line or just below it."""
    text, limit = found.text, found.end + MAX_BYTES_AFTER_NAME
    line_end = text.find(b"\n", found.end, limit)
    if line_end < 0:
        line_end = limit
    if MASK_BYTE in text[found.end : line_end]:
        return []  # already redacted; each further pass would take another word
    if value_format := found.sensitivity.value_format:
        return _find_formatted(found, value_format)
    if values := _find_generated_password(found):
        return values
    # If the name occurs again on its line, that occurrence covers the rest.
    repeat = text.find(text[found.start : found.end], found.end, line_end)
    values = list(_iter_after(found, line_end if repeat < 0 else repeat + 1))
    if values or found.sensitivity is KEY:
        return values
    if repeat >= 0:
        return list(_iter_before(found))
    return _find_alone_below(found) or list(_iter_before(found)) or _find_below(found, line_end)


# ---- Candidates: the words and strings around a name


class _Candidate(Struct):
    """A word or a quoted string that could be a value."""

    start: int
    end: int
    value: str
    is_quoted: bool
    gap: str  # the text before it, from where the search began
    labels: str  # its own names, like the `a=b=` in `a=b=value`
    label: str  # the last of those names
    operator: bytes  # and what follows that name


_CANDIDATE: Final = lazy_regex(
    rb"""(?P<labels>(?:\\*["']?-{0,2}"""
    rb"(?P<label>[A-Za-z_](?:[A-Za-z_.-]|\d(?![A-Za-z])){0,40})"
    rb"""(?P<operator>\\*["']?(?: ?=>? ?|: ?(?!//)))){0,3})"""
    rb"""(?:(?<![A-Za-z]{3})(?P<quote>\\*["'`])"""  # a quote, but no apostrophe
    rb"""(?P<quoted>(?![),\]])[^\s"'`]{1,4096}?)[\r\n]?(?P=quote)"""
    rb"""|(?P<bare>[^\s"'`<>|,;(){}\[\]*=\\\x80-\xff]"""
    rb"""(?:[^\s"'`<>|,;\\\x80-\xff]|[\xc3-\xc9][\x80-\xbf]){0,4096}))"""
)
_NOT_A_VALUE: Final = lazy_regex(
    r"\w=[^=]+=[^=]|[?&/][\w-]+=[^=]|^//"  # part of a URL: `find?page=2`
    r"|a-z|0-9"  # a regular expression
    r"|^[a-z_]+=\w|^\d+\]|\w\(\w+=|^\w+!r"  # code: `retries=3`, `name!r`
)
_CODE_IN_GAP: Final = lazy_regex(r"^(?:[.)(\[]|, )|\w[(\[]|[=!:]=|&&|\|\||[<>]=")
_VALUE_LABEL: Final = lazy_regex(
    r"(?i)value|default|text|plain|body|data|literal|string|new|old|pass"
)
_LAST_WORD: Final = lazy_regex(r"([A-Za-z_]+)[ \"'#]+\Z")


def _iter_candidates(found: FoundName, first: int, last: int) -> Iterator[_Candidate]:
    """Yield the candidates that begin between two positions, except words and code."""
    for match in _CANDIDATE.finditer(found.text, first, last + MAX_OVERRUN_BYTES):
        if match.start() >= last:
            return
        bare = match["bare"]
        data = bare or match["quoted"]
        if len(data) < 6 or (value := _read_non_word(data, not bare)) is None:
            continue
        start = match.start("bare" if bare else "quoted")
        yield _Candidate(
            start,
            start + len(value),
            value=value.decode(errors="replace"),
            is_quoted=not bare,
            gap=found.decode(first, start),
            labels=match["labels"].decode(),
            label=(match["label"] or b"").decode(),
            operator=match["operator"],
        )


@lru_cache(maxsize=4096)
def _read_non_word(data: bytes, is_quoted: bool) -> bytes | None:
    """Return a value without the punctuation after it, or None if it is a word or code.

    `is_non_word` is the loosest test that a nearby value is put to, and few values pass it.
    """
    value = data
    if not is_quoted:
        value = strip_closing_punctuation(strip_closing_punctuation(data).rstrip(b"*?"))
    if not is_non_word(value.decode(errors="replace")):
        return None
    head = decode_range(data, 0, MAX_BYTES_AFTER_NAME)
    return None if _NOT_A_VALUE.search(head) or (not is_quoted and is_code(head)) else value


def _has_own_name(candidate: _Candidate, *, only_descriptive: bool = False) -> bool:
    """Return whether a value belongs to another name, as in `request_id=...` or "commit ..."."""
    label, gap = candidate.label, candidate.gap
    if not label:
        word = _LAST_WORD.search(gap[-32:])
        return word is not None and is_descriptive_name(word[1])
    if is_descriptive_name(label):  # but "the password for the zip file: ..." is the password
        return not gap.startswith(" for the ") or label.lower().endswith(("user", "id"))
    if only_descriptive or (label.isupper() and " set " in gap):
        return False
    names_a_value = _VALUE_LABEL.search(candidate.labels) or classify_form_label(label)
    return not names_a_value and candidate.operator.strip() != b":"


def _is_obvious_password(found: FoundName, candidate: _Candidate) -> bool:
    """Return whether a value can only be a password, even if nothing ties it to the name."""
    value = candidate.value
    if not found.sensitivity.is_certain:
        return False
    if not (is_unmistakable_password(value) or is_hex_key(value)):
        return False
    if candidate.is_quoted or is_random(value):
        return True
    return not (value.isalnum() or _CODE_IN_GAP.search(candidate.gap))


# ---- After the name: "the password for the database is ...", `login("bob", "...")`

_PUNCTUATION_OR_TAG: Final = r"(?:[^\w<]|<[^<>]*>|<(?![^<>]*>))"
_LINK: Final = lazy_regex(
    rf"{_PUNCTUATION_OR_TAG}*|'s ?"  # no words at all, or
    r"|(?:[^.!?;,，。\n]|\.\w)*(?:\b|(?![a-z]))"  # words of the same clause,
    r"(?:is|are|was|to|be|now|as|ist|lautet|est|es|é|è|är|er|jest|là|на|это|は|는|은|是|为|為|成了?"
    r"|[:=→—–：]|->)(?: now)?"  # a verb or a sign,
    r"""(?:[\s"'`*:(\\]|<[^<>]*>)*"""  # and whatever opens the value
)
_LINK_OPENERS: Final = ("for", "of", "to", "on", "is", "was", "has", "will", "used")
_DIRECT_LINK: Final = lazy_regex(r" (?:(?:is|was|to):? )?")
_LINK_TO_DIGITS: Final = lazy_regex(r" |(?: for [\w ]+)?(?::| is) ")
_TYPING_CALL: Final = lazy_regex(r"(?i)(?:fill|type|send_?keys|string|some|text|value)\(\W\Z")
_LINK_AND_LAST_WORD: Final = lazy_regex(
    rb"(?P<link> [\w @.'-]{1,80}(?::| is) )(?P<value>[!#-&(-~]{8,64})(?=\r?\n|\Z)"
)
_DELIMITER: Final = lazy_regex(rb"[,;<>|(){}\[\]*=]")


def _is_link(gap: str) -> bool:
    """Return whether these words tie a value to the name, as "for the database is" does."""
    if not _LINK.fullmatch(gap):
        return False
    words = re.findall(r"[A-Za-z]+", re.sub(r"<[^<>]*>|\[[^\[\]]*\]", "", gap))
    if not words or words[0] in _LINK_OPENERS:
        return words[-2:] not in (["sent", "to"], ["due", "to"])
    return not any(map(is_descriptive_name, words)) and "sent" not in words  # as in "reset link:"


def _find_generated_password(found: FoundName) -> list[Range]:
    """Return a password that ends its line, and has delimiters inside it: `q,Fh7;uLk>2e`."""
    line = found.sensitivity.is_certain and _LINK_AND_LAST_WORD.match(found.text, found.end)
    if not line or not _DELIMITER.search(line["value"].strip(b"*").rstrip(b".,;)=")):
        return []
    is_secret = is_generated_password(line["value"].decode()) and _is_link(line["link"].decode())
    return [line.span("value")] if is_secret else []


def _iter_after(found: FoundName, end: int) -> Iterator[Range]:
    operator = ASSIGNMENT_OPERATOR.match(found.text, found.end)
    opener = found.text[operator.end() : operator.end() + 2].strip()[:1] if operator else b""
    is_container = opener in (b"{", b"[", b"(")  # one is assigned to the name
    previous = ""
    for candidate in _iter_candidates(found, found.end, end):
        if not candidate.gap and found.name.isascii():
            continue  # the rest of the name
        is_inside = is_container or (found.sensitivity.is_certain and candidate.gap.startswith("("))
        if _has_own_name(candidate, only_descriptive=is_inside) or _is_variable(candidate):
            continue
        # A second secret has to resemble the first. Otherwise it is an id that happens to follow.
        is_similar = not previous or is_hash_or_id(candidate.value) == is_hash_or_id(previous)
        if (is_similar or is_container) and _is_secret_after(found, candidate, is_container):
            previous = candidate.value
            yield candidate.start, candidate.end


def _is_variable(candidate: _Candidate) -> bool:
    """Return whether an unquoted value is a name in code, which would quote a literal."""
    value, gap = candidate.value, candidate.gap
    if candidate.is_quoted:
        return False
    if is_identifier(value) and not (_DIRECT_LINK.fullmatch(gap) and value[-1].isdigit()):
        return True
    return _CODE_IN_GAP.search(gap) is not None and not is_random(value)


def _is_secret_after(found: FoundName, candidate: _Candidate, is_container: bool) -> bool:
    sensitivity, value, gap = found.sensitivity, candidate.value, candidate.gap
    is_argument = candidate.is_quoted and (is_container or "(" in gap)
    if sensitivity is KEY:
        return sensitivity.accepts_linked(value) and (is_argument or _is_link(gap))
    if is_argument or gap.endswith(" / "):
        # A word with digits may as well be a user's name, unless it follows one or is typed in.
        is_last = not found.text.startswith(b",", candidate.end + 1)
        follows_user = gap.endswith((" / ", '", "', "', '"))
        is_typed = sensitivity.is_certain and _TYPING_CALL.search(gap)
        if is_last and (follows_user or is_typed) and is_weak_password(value):
            return True
        return is_password_like(value) or (is_container and sensitivity.accepts_linked(value))
    if gap != " " and sensitivity is not LOGIN_HINT and _DIRECT_LINK.fullmatch(gap):
        return is_non_word(value)
    is_count = value.isdigit() and not candidate.is_quoted and not _LINK_TO_DIGITS.fullmatch(gap)
    if _is_link(gap) and not is_count:
        return sensitivity.accepts_linked(value)
    return sensitivity.accepts_nearby(value)


# ---- Before the name: "use ... as the password", `echo ... | login --password-stdin`

_BACKWARD_LINK: Final = lazy_regex(  # ` is the admin's `
    rb"""["'`]? (?:is|as|was)(?: [\w'-]{1,12}){0,4} \Z"""
)
_INPUT_VERB: Final = lazy_regex(  # `I typed "`
    r"(?i)\b(?:typ(?:e|ed|ing)|enter(?:ed)?|input|us(?:e|ed|ing)|tr(?:y|ied)|pasted?"
    r"""|put|fill(?:ed)?|echo):? ["'`]?\Z"""
)


def _iter_before(found: FoundName) -> Iterator[Range]:
    text, first = found.text, found.start - len(found.before)
    starts_mid_line = first > 0 and text[first - 1 : first] != b"\n"
    previous_name = text.rfind(text[found.start : found.end], first, found.start)
    for candidate in _iter_candidates(found, max(first, previous_name), found.start):
        if candidate.end > found.start or (starts_mid_line and candidate.start == first):
            continue  # only part of a word
        between = text[candidate.end : found.start]
        name_is_in_comment = b" # " in between or b" // " in between
        if not _is_secret_before(found, candidate, between):
            continue
        if not _has_own_name(candidate, only_descriptive=name_is_in_comment):
            yield candidate.start, candidate.end


def _is_secret_before(found: FoundName, candidate: _Candidate, between: bytes) -> bool:
    sensitivity, value, is_quoted = found.sensitivity, candidate.value, candidate.is_quoted
    if sensitivity is LOGIN_HINT or (is_identifier(value) and not is_quoted):
        return False
    if _BACKWARD_LINK.match(between):
        return sensitivity.accepts_linked(value)
    is_piped, is_input = b" | " in between or b" > " in between, _INPUT_VERB.search(candidate.gap)
    if sensitivity.is_certain and is_input and (is_piped or is_quoted) and is_weak_password(value):
        return True
    if is_piped or is_input or (is_quoted and sensitivity.is_certain):
        return sensitivity.accepts_nearby(value)
    return _is_obvious_password(found, candidate)


# ---- Below the name

_VALUE_ALONE_BELOW: Final = lazy_regex(
    rb"(?P<rest>[^\n]{0,120})\n"  # of the name's line
    rb"(?P<between>(?:[ \t\r]{0,40}(?:```\w{0,12}\r?)?\n){0,3}"  # empty lines or a code fence
    rb"[ \t>+]{0,40}(?:<\w[^<>\n]{0,80}>){0,3})"  # indentation and tags
    rb"(?:(?i:user|customer|caller|human|a|answer|output|stdout|value|text|- text|me): +)?"
    rb"""["'`*]{0,2}(?P<value>[^\s"'`<]{6,4096}?)["'`*]{0,2}"""
    rb"[,;)]{0,2}[ \t\r]{0,9}(?:</|\n|\Z)"
)
_NEXT_LINES: Final = lazy_regex(rb"(?:\n[\w.@-]{1,40}\r?)?\n[^\n]{0,80}")  # a user may come first
_PROMPT_ENDINGS: Final = (b":", b"?", b"is", "：".encode())


def _find_alone_below(found: FoundName) -> list[Range]:
    """Return a value that has the next line to itself."""
    line = _VALUE_ALONE_BELOW.match(found.text, found.end)
    if line is None:
        return []
    sensitivity, value = found.sensitivity, found.decode(*line.span("value"))
    if is_code(value) or is_identifier(value.rstrip(":")) or re.match(r"[\w.-]+[=:][^=]|-", value):
        return []
    rest = re.sub(rb"<[^<>]*>", b"", line["rest"]).strip(b" \r*")
    name_ends_line = len(rest) < 3
    # A heading over a cell or a code block, or a command over its output.
    is_heading = name_ends_line and (line["between"].strip(b" \t>+") or b"$ " in found.before)
    if sensitivity is not LOGIN_HINT and (is_heading or rest.endswith(_PROMPT_ENDINGS)):
        is_secret = sensitivity.accepts_linked(value)
    else:
        is_id = is_hash_or_id(value) and not is_hex_key(value)
        is_secret = sensitivity.accepts_nearby(value) and (name_ends_line or not is_id)
    return [line.span("value")] if is_secret else []


def _find_below(found: FoundName, line_end: int) -> list[Range]:
    """Return a password within the next line, as in a script that waits for "Password:"."""
    end = skip(_NEXT_LINES, found.text, line_end)
    if not found.sensitivity.is_certain or MASK_BYTE in found.before + found.text[line_end:end]:
        return []
    for candidate in _iter_candidates(found, line_end, end):
        label = candidate.label
        if label and candidate.operator != b":" and not _VALUE_LABEL.fullmatch(label):
            continue
        if "=" in candidate.gap or _has_own_name(candidate):
            continue
        if _is_obvious_password(found, candidate):
            return [(candidate.start, candidate.end)]
    return []


# ---- Numbers, codes and phrases, which have a format and may contain spaces

_LINK_TO_NUMBER: Final = lazy_regex(  # `: `, ` us at `, `", "value": "`
    rf"(?i)(?:{_PUNCTUATION_OR_TAG}|[是为為は]|\b(?:on|at|us|me|is|of)\b)*|.*value\W*"
)
_LINK_TO_LIST: Final = lazy_regex(r"""(?:[:=\n"'>]|\bis|\bare)[\W\d]*\Z""")  # ` are 1. `
_LIST_SEPARATOR: Final = lazy_regex(rb"""(?:[\s,;|"'`*-]|\d\d?[.)] |and |\xe2\x80\xa2){1,24}""")
_CODE_BEFORE_NAME: Final = lazy_regex(  # `482913 is your Acme `
    rb"(?<![\w.-])(?P<code>\d[\d -]{2,20}\d) (?:is|as) (?:your|my|the)(?: \w{1,16}){0,3} \Z"
)


def _find_formatted(found: FoundName, value_format: re.Pattern[bytes]) -> list[Range]:
    """Return the value in this format after or before the name, or a list of such values."""
    text, sensitivity = found.text, found.sensitivity
    is_list = sensitivity in (SEED_PHRASE, BACKUP_CODES)
    position = found.end
    limit = position + (MAX_BYTES_AFTER_NAME if is_list else MAX_BYTES_BEFORE_NUMBER)
    values: list[Range] = []
    while (match := value_format.search(text, position, limit + 400)) and match.start() < limit:
        position = match.end()
        if not found.select_if_secret(match.span()):
            continue
        if values and not _LIST_SEPARATOR.fullmatch(text, values[-1][1], match.start()):
            break
        gap = "" if values else found.decode(found.end, match.start())
        if values or (_LINK_TO_LIST.search(gap) if is_list else _links_to_number(found, gap)):
            values.append(match.span())
            limit = position + 24
            if sensitivity is not BACKUP_CODES and b"[" not in text[found.end : values[0][0]]:
                break
    if not values and (sentence := _CODE_BEFORE_NAME.search(found.before)):
        start = found.start - len(found.before) + sentence.start("code")
        return found.select_if_secret((start, start + len(sentence["code"])))
    return values


def _links_to_number(found: FoundName, gap: str) -> bool:
    if _LINK_TO_NUMBER.fullmatch(gap):
        ends_sentence = gap.startswith(". ") and len(found.name) > 4  # unlike `Tel. `
        return gap.count("\n") < 3 and not ends_sentence
    return " and " not in gap and _is_link(gap)
