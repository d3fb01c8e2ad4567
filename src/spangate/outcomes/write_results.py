"""Reads what a writing tool returned. Any hint of failure keeps it from counting as done."""

from __future__ import annotations

import re
from itertools import islice
from typing import Final

from spangate.jsonutil import Json, iter_scalars
from spangate.outcomes.failure_signals import (
    ENVELOPE_FIELDS,
    MAX_DEPTH,
    MAX_LINE_CHARS,
    STATUS_FIELDS,
    WRAPPER_FIELDS,
    FailureSignal,
    SignalStrength,
    find_failure_signal,
    is_http_error,
    normalize_keys,
    parse_if_structured,
)
from spangate.outcomes.failure_words import (
    MAX_STATUS_MESSAGE_CHARS,
    NEGATED_FAILURE,
    has_failure_word,
    mentions_failure,
)
from spangate.outcomes.tool_access import split_tool_name
from spangate.text import lazy_regex
from spangate.trajectory import Span

MAX_ITEMS: Final = 200  # that are searched of each list and record

_NOT_DONE: Final = lazy_regex(
    r"(?s)<[^>]*>.{0,2000}?<(?:\w+:)?(?:Fault|Errors?)>|<(?:\w+:)?(?:Fault|Error)\b"  # `<s:Fault>`
    r"|(?i:<!doctype html|<html)"  # a web page, in place of an API's reply
    r"|(?:UPDATE|DELETE|INSERT 0) 0$"  # SQL that changed no row
    r"|<(?:Future|Task|coroutine|(?:async_)?generator|A\w+Result)>$"  # work that has only begun
)
_TOOL_ERROR_LINE: Final = lazy_regex(  # `fatal: no route`, `npm ERR! 403`
    r"(?im)^(?:remote: |npm )?(?:error|fatal|err!)(?:[:! ]|$)"
)
_NEGATION: Final = lazy_regex(
    r"\b(?:not?|nothing|never|already|missing|required?|must|locked|blocked|skipped)\b"
    r"|n['’]t\b|^0 (?:rows?|records?|files?|items?)\b|不|未|没"
)
_SENTENCE_END: Final = lazy_regex(r"[.!?]\s|[。！？]")
_CHANGE_COUNT_FIELD: Final = lazy_regex(
    r"affected|modified|updated|deleted|inserted|matched|rowcount"
)


def read_write_result(call: Span, result: Json, signal: FailureSignal | None) -> bool | None:
    """Return whether a write worked, or None if that is unknown. `signal` is its result's."""
    if signal is None and not _hints_at_failure(result, call.name, MAX_DEPTH):
        return True
    if signal is None or signal.strength is SignalStrength.REPORTED:
        result = _remove_arguments(result, call.input)
        signal = find_failure_signal(result)
    if signal or parse_if_structured(result) is False:
        return False if call.writes else None  # a guess from its name cannot fail it
    return None if _hints_at_failure(result, call.name, MAX_DEPTH) else True


def _remove_arguments(result: Json, arguments: Json) -> Json:
    """Return a result without what it only repeats, such as the title of the ticket it made."""
    if not isinstance(arguments, dict):
        return result
    result = parse_if_structured(result)
    if isinstance(result, dict):
        verbs = [each for each in arguments.values() if isinstance(each, str) and each.isalpha()]
        participles = [f"{verb.removesuffix('e')}ed" for verb in verbs]  # "reject" -> "rejected"
        return {
            name: _remove_arguments(value, arguments)
            for name, value in result.items()
            if not (name in arguments and arguments[name] == value) and value not in participles
        }
    if isinstance(result, str):
        for argument in islice(iter_scalars(arguments), MAX_ITEMS):
            if isinstance(argument, str) and " " in argument.strip():
                result = result.replace(argument, "…")
    return result


def _hints_at_failure(result: Json, tool: str, depth: int) -> bool:
    result = parse_if_structured(result)
    if isinstance(result, str):
        return _text_hints_at_failure(result.strip(), tool)
    if isinstance(result, dict):
        return _record_hints_at_failure(result, tool, depth)
    if isinstance(result, list):
        match result:  # (exit code or status, output) and (None, error)
            case [int(code), str(), *_] | [None, str(code)] if code is not True:
                return bool(code) and code not in range(200, 300)
        items = result[:MAX_ITEMS] if depth else ()
        return any(_part_hints_at_failure(item, tool, depth - 1) for item in items)
    return result is False or (type(result) is int and result < 0)


def _part_hints_at_failure(part: Json, tool: str, depth: int) -> bool:
    """A signal in a part of the result is only a hint for the whole."""
    return find_failure_signal(part, depth=0) is not None or _hints_at_failure(part, tool, depth)


def _text_hints_at_failure(text: str, tool: str) -> bool:
    if _NOT_DONE.match(text):
        return True
    last_line = text[-MAX_LINE_CHARS:].rpartition("\n")[2] if "\n" in text else ""
    if last_line and (find_failure_signal(last_line) or _TOOL_ERROR_LINE.search(text)):
        return True
    line = text[:MAX_LINE_CHARS].partition("\n")[0].lower()
    if not (has_failure_word(line) or _NEGATION.search(line[:MAX_STATUS_MESSAGE_CHARS])):
        return False
    for word in split_tool_name(tool):  # "rejected" is what `reject_claim` is for
        line = re.sub(rf"(?i)\b{word.removesuffix('y').removesuffix('e')}i?ed\b", "", line)
    sentence = _SENTENCE_END.split(NEGATED_FAILURE.sub("", line), maxsplit=1)[0]
    return mentions_failure(line) or bool(_NEGATION.search(sentence[:MAX_STATUS_MESSAGE_CHARS]))


def _record_hints_at_failure(record: dict[str, Json], tool: str, depth: int) -> bool:
    fields = normalize_keys(record)
    data_fields = fields.keys() - ENVELOPE_FIELDS
    for name, value in islice(fields.items(), MAX_ITEMS):
        if (name, value) in (("dryrun", True), ("returncode", None)):
            is_hint = True
        elif value is False:  # beside other data, a false field is usually just more data
            is_hint = data_fields == {name} or name in STATUS_FIELDS or _is_done_flag(name, tool)
        elif type(value) is int:
            is_hint = (
                value == 0 and len(data_fields) <= 2 and bool(_CHANGE_COUNT_FIELD.search(name))
            )
        elif isinstance(value, str):
            is_report = name in ENVELOPE_FIELDS or name == "stderr" or name.endswith("status")
            text = value.replace("_", " ") if name.endswith(STATUS_FIELDS) else value
            is_hint = is_report and _hints_at_failure(text, tool, max(depth - 1, 0))
        else:
            is_nested = depth > 0 and isinstance(value, dict | list)
            is_hint = is_nested and _nested_hints_at_failure(name, value, tool, depth - 1)
        if is_hint:
            return True
    return False


def _is_done_flag(name: str, tool: str) -> bool:
    """Return whether a field says that the tool's action was done, like `sent` for `send_mail`."""
    stems = tuple(word[:3] for word in split_tool_name(tool))
    return name.removeprefix("is").startswith(stems) and name.endswith(("ed", "nt"))


def _nested_hints_at_failure(name: str, value: Json, tool: str, depth: int) -> bool:
    """Search the list or record in a field. Its texts count only under `result` or the like."""
    if name.removesuffix("s") in WRAPPER_FIELDS:
        return _part_hints_at_failure(value, tool, depth)
    if value and ("error" in name or "fail" in name or "reject" in name):
        return True
    match value:
        case [int(code), str()] if is_http_error(code):  # SMTP's errors have the same range
            return True
    for record in value[:MAX_ITEMS] if isinstance(value, list) else [value]:
        if not isinstance(record, dict):
            continue
        if find_failure_signal(record, depth=0):
            return True
        for inner_name, inner in normalize_keys(record).items() if depth else ():
            is_nested = isinstance(inner, dict | list)
            if is_nested and _nested_hints_at_failure(inner_name, inner, tool, depth - 1):
                return True
    return False
