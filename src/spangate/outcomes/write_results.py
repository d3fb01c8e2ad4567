"""Finds the hints of failure in a write's result, which leave its outcome unknown."""

from __future__ import annotations

import re
from itertools import islice
from typing import Final

from spangate.jsonutil import Json, iter_scalars
from spangate.outcomes.failure_signals import (
    ENVELOPE_FIELDS,
    MAX_DEPTH,
    MAX_LINE_CHARS,
    NO_TROUBLE,
    STATUS_FIELDS,
    WRAPPER_FIELDS,
    fields_of,
    is_http_error,
    sign_of_failure,
    structured,
)
from spangate.outcomes.tool_access import words_of
from spangate.text import lazy_regex

MAX_REMARK_CHARS: Final = 80  # further into a text, a word such as "not" is likelier its content
MAX_ITEMS: Final = 200  # of each list and record that is searched

_ERROR_LINE: Final = lazy_regex(r"(?im)^(?:remote: |npm )?(?:error|fatal|err!)(?:[:! ]|$)")
# An XML fault, a web page, SQL that changed no row, and work that has only been set going.
_NOT_DONE: Final = lazy_regex(
    r"(?s)<[^>]*>.{0,2000}?<(?:\w+:)?(?:Fault|Errors?)>|<(?:\w+:)?(?:Fault|Error)\b"
    r"|(?i:<!doctype html|<html)"
    r"|(?:UPDATE|DELETE|INSERT 0) 0$|<(?:Future|Task|coroutine|(?:async_)?generator|A\w+Result)>$"
)
# Whole words, so that a file name such as errors.py is none. These are for lower-case text.
_WORD: Final = lazy_regex(r"[a-z'][\w/'-]*(?:\.\w+)*")
_TROUBLE_WORDS: Final = frozenset(
    """
    abort aborted can't cannot conflict declined denied err errno errors exceeded exceeds expired
    fail failed failing fails failure fatal forbidden illegal insufficient invalid killed
    rate-limited refused rejected sorry timed-out timeout unable unauthorised unauthorized
    unavailable unknown unreachable unsuccessful unsupported
    """.split()  # noqa: SIM905
)
_TROUBLE_PHRASES: Final = (
    *("timed out", "not found", "no such", "rolled back", "rate limit", "too many", "bad gateway"),
    *("bad request", "went wrong", "try again", "segmentation fault", "dry run", "dry-run"),
    *("失败", "错误", "拒绝", "无法", "不足", "超时", "不存在", "❌", "✗"),
)
_NEGATION: Final = lazy_regex(
    r"\b(?:not?|nothing|never|already|missing|required?|must|locked|blocked|skipped)\b"
    r"|n['’]t\b|^0 (?:rows?|records?|files?|items?)\b|不|未|没"
)
_SENTENCE_END: Final = lazy_regex(r"[.!?]\s|[。！？]")
_CHANGE_COUNT: Final = lazy_regex(r"affected|modified|updated|deleted|inserted|matched|rowcount")


def leaves_doubt(result: Json, tool: str, *, depth: int = MAX_DEPTH) -> bool:
    """Whether a write's result hints at a failure."""
    result = structured(result)
    if isinstance(result, str):
        return _text_leaves_doubt(result.strip(), tool)
    if isinstance(result, dict):
        return _record_leaves_doubt(result, tool, depth)
    if isinstance(result, list):
        match result:
            case [int(code), str(), *_] | [None, str(code)] if code is not True:
                return bool(code) and code not in range(200, 300)
        items = result[:MAX_ITEMS] if depth else ()
        return any(_part_leaves_doubt(item, tool, depth - 1) for item in items)
    return result is False or (type(result) is int and result < 0)


def without_echoes(result: Json, arguments: Json) -> Json:
    """The result without what it only repeats, such as the title of the ticket that it made."""
    if not isinstance(arguments, dict):
        return result
    result = structured(result)
    if isinstance(result, dict):
        verbs = [each for each in arguments.values() if isinstance(each, str) and each.isalpha()]
        outcomes = [f"{verb.removesuffix('e')}ed" for verb in verbs]  # "reject" gives "rejected"
        return {
            name: without_echoes(value, arguments)
            for name, value in result.items()
            if not (name in arguments and arguments[name] == value) and value not in outcomes
        }
    for given in islice(iter_scalars(arguments), MAX_ITEMS) if isinstance(result, str) else ():
        if isinstance(given, str) and " " in given.strip():
            result = result.replace(given, "…")
    return result


def speaks_of_trouble(text: str) -> bool:
    """Whether a text has a word for failure that it does not deny, as "no errors" does."""
    text = text.lower()
    return _names_trouble(text) and _names_trouble(NO_TROUBLE.sub("", text))


def _names_trouble(text: str) -> bool:
    words = _WORD.findall(text)
    if not _TROUBLE_WORDS.isdisjoint(words) or any(map(text.__contains__, _TROUBLE_PHRASES)):
        return True
    endings = ("error", "exception")
    return any(map(text.__contains__, endings)) and any(word.endswith(endings) for word in words)


def _text_leaves_doubt(text: str, tool: str) -> bool:
    first = text[:MAX_LINE_CHARS].partition("\n")[0].lower()
    last = text[-MAX_LINE_CHARS:].rpartition("\n")[2] if "\n" in text else ""
    if _NOT_DONE.match(text):
        return True
    if last and (sign_of_failure(last).sign or _ERROR_LINE.search(text)):
        return True
    if not (_names_trouble(first) or _NEGATION.search(first[:MAX_REMARK_CHARS])):
        return False
    # "Rejected" is what `reject_claim` is for.
    for word in words_of(tool):
        first = re.sub(rf"(?i)\b{word.removesuffix('y').removesuffix('e')}i?ed\b", "", first)
    sentence = _SENTENCE_END.split(NO_TROUBLE.sub("", first), maxsplit=1)[0]
    return speaks_of_trouble(first) or _NEGATION.search(sentence[:MAX_REMARK_CHARS]) is not None


def _part_leaves_doubt(part: Json, tool: str, depth: int) -> bool:
    found = sign_of_failure(part, depth=0).sign
    return bool(found) or leaves_doubt(part, tool, depth=depth)


def _record_leaves_doubt(record: dict[str, Json], tool: str, depth: int) -> bool:
    fields = fields_of(record)
    own = fields.keys() - ENVELOPE_FIELDS
    stems = tuple(word[:3] for word in words_of(tool))
    for name, value in list(fields.items())[:MAX_ITEMS]:
        if (name, value) in (("dryrun", True), ("returncode", None)):
            doubt = True
        elif value is False:
            # As in `{"sent": false}`. Beside other data, a false field is usually just that.
            is_done_flag = name.removeprefix("is").startswith(stems) and name.endswith(("ed", "nt"))
            doubt = is_done_flag or own == {name} or name in STATUS_FIELDS
        elif type(value) is int:
            doubt = value == 0 and _CHANGE_COUNT.search(name) is not None and len(own) <= 2
        elif isinstance(value, str):
            is_report = name in ENVELOPE_FIELDS or name == "stderr" or name.endswith("status")
            text = value.replace("_", " ") if name.endswith(STATUS_FIELDS) else value
            doubt = is_report and leaves_doubt(text, tool, depth=max(depth - 1, 0))
        else:
            is_nested = depth > 0 and isinstance(value, dict | list)
            doubt = is_nested and _nested_leaves_doubt(name, value, tool, depth - 1)
        if doubt:
            return True
    return False


def _nested_leaves_doubt(name: str, value: Json, tool: str, depth: int) -> bool:
    if name.removesuffix("s") in WRAPPER_FIELDS:
        return _part_leaves_doubt(value, tool, depth)
    if value and ("error" in name or "fail" in name or "reject" in name):
        return True
    match value:
        case [int(code), str()] if is_http_error(code):  # SMTP has the same range
            return True
    parts = value[:MAX_ITEMS] if isinstance(value, list) else [value]
    for part in (part for part in parts if isinstance(part, dict)):
        inner = ((k, v) for k, v in fields_of(part).items() if depth and isinstance(v, dict | list))
        if sign_of_failure(part, depth=0).sign or any(
            _nested_leaves_doubt(*each, tool, depth - 1) for each in inner
        ):
            return True
    return False
