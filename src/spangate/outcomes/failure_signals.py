"""Finds the signals of failure in what a tool returned, and says how strong they are."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from http import HTTPStatus
from typing import Final

from msgspec import Struct

from spangate.jsonutil import Json, as_text, parse, parse_python_literal
from spangate.outcomes.error_codes import classify_error
from spangate.outcomes.failure_words import NEGATED_FAILURE
from spangate.text import lazy_regex

MAX_LINE_CHARS: Final = 240  # that are read of a result's first and last line
MAX_ENVELOPE_CHARS: Final = 600  # that are searched for an exit code, at each end of a result
MAX_DEPTH: Final = 4


class SignalStrength(IntEnum):
    """How plainly a result shows that its call failed."""

    REPORTED = 1  # it reports a failure: the call's own, or one in the data that it fetched
    ERROR = 2  # the whole result is an error
    STATED = 3  # it has an error flag, an exit code or an HTTP status


class FailureSignal(Struct, frozen=True):
    """The strongest signal in a result, with the text and the HTTP status that show it."""

    strength: SignalStrength
    message: str
    http_status: int | None = None


def find_failure_signal(
    result: Json, *, is_fetched: bool = False, depth: int = MAX_DEPTH
) -> FailureSignal | None:
    """Return the strongest signal in a result, if any. `is_fetched` is for a tool that reads."""
    if isinstance(result, str):
        result = parse_if_structured(result)
        if isinstance(result, str):
            return _find_in_text(result.strip(), is_fetched)
    if isinstance(result, dict):
        if _SIGNAL_FIELDS.isdisjoint(map(_normalize_key, result)) and "stdout" not in result:
            return None
        return _find_in_record(result, is_fetched, depth)
    match result:
        case [{"type": "text", "text": text}, *_] if depth:  # MCP's content
            return find_failure_signal(text, is_fetched=is_fetched, depth=depth - 1)
        case [{"stdout": _}, *_] if not is_fetched and find_exit_code(result):
            return FailureSignal(SignalStrength.STATED, as_text(result))
        case [False, str(reason)]:
            return FailureSignal(SignalStrength.REPORTED, reason)
    return None


def parse_if_structured(result: Json) -> Json:
    """Parse a result that is JSON or a repr in a string, as in transcripts. Keep any other."""
    if not isinstance(result, str):
        return result
    if result in ("true", "false", "True", "False"):
        return result.lower() == "true"
    if not result.lstrip().startswith(("{", "[{", "(True,", "(False,")):
        return result
    try:
        return parse(result)
    except (ValueError, RecursionError):
        return parse_python_literal(result)


def find_exit_code(result: Json) -> int | None:
    """Return the exit code that a record, or the envelope around a command's output, states."""
    if isinstance(result, str):
        return _find_exit_code_in_text(result)
    if isinstance(result, list):  # the Responses API has a record for each command of a call
        is_shell_output = result and all(isinstance(r, dict) and "stdout" in r for r in result)
        return _pick_worst(map(find_exit_code, result)) if is_shell_output else None
    if not isinstance(result, dict):
        return None
    codes = [
        code
        for key, code in result.items()
        if type(code) is int and _normalize_key(key) in _EXIT_CODE_FIELDS
    ]
    if not codes and not _COMMAND_OUTPUT_KEYS.isdisjoint(result):
        inner = (result.get(key) for key in _COMMAND_DETAILS_KEYS)
        return _pick_worst(find_exit_code(each) for each in inner if isinstance(each, dict))
    return _pick_worst(codes)


def _pick_worst(codes: Iterable[int | None]) -> int | None:
    return max((code for code in codes if code is not None), key=abs, default=None)


# ---- Texts. Only the first line counts, and a harness's lines around a command's output.

_EXIT_CODE: Final = (  # `Exit code: 1`, `Command failed with exit status 2`, `<returncode>1`
    r"\W{0,3}(?:(?:the )?(?:command|process) )?"
    r"(?:(?:failed|exited|finished|completed) with (?:exit )?|exit[ _]?|return[ _]?)"
    r"(?:code|status)\W{1,3}?(?P<code>-?\d{1,10})\b"
)
_EXIT_CODE_LINE: Final = lazy_regex(rf"(?is)(?:<exception>.*?</exception>\s*)?{_EXIT_CODE}")
_LABELED_LINE: Final = r"[a-z][a-z ]{1,24}:.*"
# Among labeled lines above `Output:`, or below labeled output. Elsewhere, the command printed it.
_EXIT_CODE_IN_HEADER: Final = lazy_regex(
    rf"(?i)(?:(?!output:){_LABELED_LINE}\n){{1,4}}{_EXIT_CODE}\r?\n(?:{_LABELED_LINE}\n){{0,3}}output:"
)
_LABELED_OUTPUT: Final = lazy_regex(r"(?i)(?:<\w+>\s*)?(?:command|output|stdout):")
_EXIT_CODE_IN_FOOTER: Final = lazy_regex(
    rf"(?i)\n{_EXIT_CODE}\r?(?:\n{_LABELED_LINE}){{0,4}}(?:\s*</\w+>)?\Z"
)
_BRACKETED_EXIT_CODE: Final = lazy_regex(rf"(?im)^(?=\[){_EXIT_CODE}\.?\](?:\s*\[.*\])*\Z")
_TAGGED_OUTPUT: Final = lazy_regex(r"(?s)<\w+>-?\d+</\w+>\s*<output>(.*)</output>")
_HTTP_STATUS_LINE: Final = lazy_regex(  # `HTTP/1.1 503`, `404 Not Found`
    r"(?i)(?P<protocol>HTTP(?:/[\d.]+)?(?: error)?:? )?(?P<status>[45]\d\d)\b[ :-]*(?P<rest>.*)"
)
_ERROR_LINE: Final = lazy_regex(
    r"(?i:\[?(?:tool )?(?:error|exception|fatal)\s*(?:[:!\]]|- |code\b|\d{3}\b)"  # `Error: `
    r"|error (?:executing|running|calling|invoking|while|occurred)\b|an error occurred\b"
    # What frameworks tell the model about a call that they did not run.
    r"|(?:the )?tool (?:call|execution) (?:was )?(?:denied|rejected|not approved)"
    r"|<tool_use_error>|(?:permission|access) denied\b"
    r"|(?:the )?(?:request|operation|connection) timed out\b"
    r"|user rejected the tool call|unknown tool\b|\d+ validation errors?\b)"
    r"|[\w.]{1,80}(?:Error|Exception)[:(]"  # `ValueError: `
    r"|(?:错误|\w{0,6}失败)[:：]"  # `查询失败：`
)
_FAILURE_REPORT_LINE: Final = lazy_regex(
    r"(?i)\W{0,3}(?:(?:failed|unable) to \w|could(?: not|n't) \w"  # `Could not connect`
    r"|(?:[a-z]+ ){0,2}(?:fail(?:ed|ure)?|error)(?:\W*$|:))"  # `Refund failed: `
)
_LATER_LOG_LINE: Final = lazy_regex(r"\n\W?(?:INFO|DEBUG|WARN|WARNING)\b")


def _find_exit_code_in_text(text: str) -> int | None:
    head, tail = text[:MAX_ENVELOPE_CHARS].lstrip(), text[-MAX_ENVELOPE_CHARS:].rstrip()
    stated = _EXIT_CODE_LINE.match(head) or _EXIT_CODE_IN_HEADER.match(head)
    if not stated and _LABELED_OUTPUT.match(head):
        for line in reversed(list(re.finditer("\n", tail))):  # the last is the harness's own
            if stated := _EXIT_CODE_IN_FOOTER.match(tail, line.start()):
                break
    if not stated and tail.endswith("]"):
        stated = _BRACKETED_EXIT_CODE.search(tail)
        if stated and stated["code"] == "-1":  # in this form, the command is still running
            return None
    return int(stated["code"]) if stated else None


def _find_in_text(text: str, is_fetched: bool) -> FailureSignal | None:
    if _find_exit_code_in_text(text):
        tagged = _TAGGED_OUTPUT.fullmatch(text)
        return FailureSignal(SignalStrength.STATED, (tagged and tagged[1].strip()) or text)
    line = text[:MAX_LINE_CHARS].partition("\n")[0]
    http = _HTTP_STATUS_LINE.match(line)
    if http and (http["protocol"] or _starts_with_reason_phrase(int(http["status"]), http["rest"])):
        return FailureSignal(SignalStrength.ERROR, text, int(http["status"]))
    if _ERROR_LINE.match(line):
        may_be_data = is_fetched and _LATER_LOG_LINE.search(text) is not None
    elif line.startswith("Traceback (most recent call last)"):
        may_be_data = is_fetched
    elif _FAILURE_REPORT_LINE.match(line) and not NEGATED_FAILURE.search(line):
        # "Failed to print labels" may be a ticket's title. "Failed to connect: timeout" is not.
        may_be_data = line != text or classify_error(None, text) == "INTERNAL"
    else:
        return None
    return FailureSignal(SignalStrength.REPORTED if may_be_data else SignalStrength.ERROR, text)


def _starts_with_reason_phrase(status: int, text: str) -> bool:
    phrases = (known.phrase.lower() for known in HTTPStatus if known == status)
    return text.lower().startswith((*phrases, "client error", "server error"))


# ---- Records. Field names are as `normalize_keys` spells them.

_EXIT_CODE_FIELDS: Final = ("returncode", "exitcode", "exitstatus", "rc")
# Beside a command's output, a record under one of these keys may hold its exit code.
_COMMAND_OUTPUT_KEYS: Final = frozenset({"output", "stdout", "content"})
_COMMAND_DETAILS_KEYS: Final = ("metadata", "outcome", "extra", "artifact")
_HTTP_STATUS_FIELDS: Final = ("statuscode", "httpstatus", "httpstatuscode", "status", "code")
_ERROR_FIELDS: Final = ("error", "errors", "err", "errormessage", "errorcode", "exception")
_FAILURE_LIST_FIELDS: Final = ("failed", "failures")
_FAILURE_FLAGS: Final = {"ok": False, "success": False, "succeeded": False, "iserror": True}
STATUS_FIELDS: Final = ("status", "state", "outcome", "result")
WRAPPER_FIELDS: Final = ("result", "data", "body", "response", "content", "output")
_SIGNAL_FIELDS: Final = frozenset(
    {*_EXIT_CODE_FIELDS, *_HTTP_STATUS_FIELDS, *_ERROR_FIELDS, *_FAILURE_LIST_FIELDS}
    | {*_FAILURE_FLAGS, *STATUS_FIELDS, *WRAPPER_FIELDS}
)
_MESSAGE_FIELDS: Final = ("message", "detail", "reason", "msg", "text")
# An envelope describes the call itself, and not something that the call found. It is a record
# with no fields but these, or with a field of an HTTP response or a process.
ENVELOPE_FIELDS: Final = (
    _SIGNAL_FIELDS
    | {*_MESSAGE_FIELDS, "details", "type", "errortype", "requestid", "retryafter", "hint"}
    | {"url", "command", "traceback", "meta", "structuredcontent", "jsonrpc", "value"}
)
_TRANSPORT_FIELDS: Final = frozenset({"headers", "stdout", "stderr"})
_FAILED_STATUSES: Final = frozenset(
    {"error", "errored", "fail", "failed", "failure", "timeout", "timedout"}
)


def normalize_keys(record: dict[str, Json]) -> dict[str, Json]:
    """Return a record with its keys in one spelling: `exit_code` and `exitCode` are `exitcode`."""
    return {_normalize_key(key): value for key, value in record.items()}


def is_http_error(status: Json) -> bool:
    """Return whether a value is a status from 400 to 599."""
    return type(status) is int and 400 <= status < 600


def is_failed_status(status: Json) -> bool:
    """Return whether a value is a word for failure, in any spelling: `FAIL`, `timed_out`."""
    if not isinstance(status, str) or len(status) >= 12:
        return False
    return _normalize_key(status) in _FAILED_STATUSES


@lru_cache(maxsize=4096)
def _normalize_key(key: str) -> str:
    return key.replace("_", "").replace("-", "").lower()


def _find_in_record(record: dict[str, Json], is_fetched: bool, depth: int) -> FailureSignal | None:
    fields = normalize_keys(record)
    data_fields = fields.keys() - ENVELOPE_FIELDS
    is_envelope = not data_fields or not _TRANSPORT_FIELDS.isdisjoint(fields)
    errors = filter(None, map(fields.get, _ERROR_FIELDS))
    error = next((each for each in errors if type(each) is not float), None)  # not a measurement
    http_status = next(filter(is_http_error, map(fields.get, _HTTP_STATUS_FIELDS)), None)
    if not is_envelope and http_status == fields.get("code"):
        http_status = None  # an area code, or a product's

    if http_status or find_exit_code(record) or _has_failure_flag(fields):
        may_be_data = is_fetched and not is_envelope
        strength = SignalStrength.REPORTED if may_be_data else SignalStrength.STATED
    elif error:
        # An error that repeats an argument is still an error. A job with its error is a record.
        is_about_error = next(iter(fields)) in _ERROR_FIELDS
        is_error = is_envelope or is_about_error or len(data_fields) + ("status" in fields) <= 1
        strength = SignalStrength.ERROR if is_error else SignalStrength.REPORTED
    elif _has_failed_status(fields):
        # For a read, "failed" is as likely to be the state of what it asked about.
        says_error = _normalize_key(str(fields.get("status"))) == "error"
        is_error = is_envelope and (says_error or not is_fetched)
        strength = SignalStrength.ERROR if is_error else SignalStrength.REPORTED
    else:
        return _find_in_wrapped(fields, is_fetched, depth) if is_envelope and depth else None
    messages = filter(None, (error, *map(fields.get, _MESSAGE_FIELDS)))
    message = next((each for each in messages if not isinstance(each, int)), record)
    return FailureSignal(strength, as_text(message), http_status)


def _find_in_wrapped(fields: dict[str, Json], is_fetched: bool, depth: int) -> FailureSignal | None:
    """Return the strongest signal under an envelope's `result`, `data` or the like."""
    signals = (
        find_failure_signal(fields[name], is_fetched=is_fetched, depth=depth - 1)
        for name in WRAPPER_FIELDS
        if name in fields
    )
    strongest = max(filter(None, signals), key=lambda signal: signal.strength, default=None)
    # Only a bare wrapper, like ADK's `{"result": ...}`, counts as fully as what it holds.
    if strongest is None or len(fields) == 1:
        return strongest
    return FailureSignal(SignalStrength.REPORTED, strongest.message, strongest.http_status)


def _has_failure_flag(fields: dict[str, Json]) -> bool:
    return any(fields.get(name) is value for name, value in _FAILURE_FLAGS.items())


def _has_failed_status(fields: dict[str, Json]) -> bool:
    lists_failures = any(map(fields.get, _FAILURE_LIST_FIELDS))
    return lists_failures or any(map(is_failed_status, map(fields.get, STATUS_FIELDS)))
