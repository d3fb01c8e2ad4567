"""Finds the signs of failure in what a tool returned, and says how strong they are."""

from __future__ import annotations

from enum import IntEnum
from functools import lru_cache
from http import HTTPStatus
from typing import Final, NamedTuple

from spangate.jsonutil import Json, as_text, parse, parse_python_literal
from spangate.outcomes.error_codes import classify_error
from spangate.text import lazy_regex

MAX_LINE_CHARS: Final = 240  # of a result's first and last line; a report stands at either end
MAX_DEPTH: Final = 4


class SignalStrength(IntEnum):
    """How plainly a result shows that its call failed."""

    NONE = 0
    REPORT = 1  # a failure if the call made it, and data if the call fetched it
    ERROR = 2  # the whole result is an error
    STATED = 3  # an error flag, an exit code or an HTTP status


class FailureSignal(NamedTuple):
    """The strongest sign in a result, with the text and the HTTP status that show it."""

    sign: SignalStrength
    message: str = ""
    status: int | None = None


_NOTHING: Final = FailureSignal(SignalStrength.NONE)

_EXIT_FIELDS: Final = ("returncode", "exitcode", "exitstatus", "rc")
_HTTP_FIELDS: Final = ("statuscode", "httpstatus", "httpstatuscode", "status", "code")
_ERROR_FIELDS: Final = ("error", "errors", "err", "errormessage", "errorcode", "exception")
STATUS_FIELDS: Final = ("status", "state", "outcome", "result")
_TEXT_FIELDS: Final = ("message", "detail", "reason", "msg", "text")
WRAPPER_FIELDS: Final = ("result", "data", "body", "response", "content", "output")
_FLAG_FIELDS: Final = {"ok": False, "success": False, "succeeded": False, "iserror": True}
_DECIDING_FIELDS: Final = frozenset(
    {*_EXIT_FIELDS, *_HTTP_FIELDS, *_ERROR_FIELDS, *STATUS_FIELDS, *_FLAG_FIELDS, *WRAPPER_FIELDS}
    | {"failed", "failures"}
)
# A record with no other fields describes the call, and not something that the call found.
ENVELOPE_FIELDS: Final = (
    _DECIDING_FIELDS
    | {*_TEXT_FIELDS, "details", "type", "errortype", "requestid", "retryafter", "hint"}
    | {"url", "command", "traceback", "meta", "structuredcontent", "jsonrpc", "value"}
)
_BOOLEANS: Final = ("true", "false", "True", "False")
_TRANSPORT_FIELDS: Final = ("headers", "stdout", "stderr")
_FAILED_STATES: Final = frozenset(
    {"error", "errored", "fail", "failed", "failure", "timeout", "timedout"}
)

_EXIT_TEXT: Final = lazy_regex(
    r"(?i)\W{0,3}(?:(?:command|process) )?(?:(?:failed|exited|finished) with (?:exit )?"
    r"|exit[ _]?|return[ _]?)(?:code|status)\W{1,3}?(-?\d+)\b"
)
_HTTP_TEXT: Final = lazy_regex(r"(?i)(HTTP(?:/[\d.]+)?(?: error)?:? )?([45]\d\d)\b[ :-]*(.*)")
_ERROR_TEXT: Final = lazy_regex(
    r"(?i:\[?(?:tool )?(?:error|exception|fatal)\s*(?:[:!\]]|- |code\b|\d{3}\b)"
    r"|error (?:executing|running|calling|invoking|while|occurred)\b|an error occurred\b"
    # What frameworks tell the model of a call that they did not run.
    r"|(?:the )?tool (?:call|execution) (?:was )?(?:denied|rejected|not approved)"
    r"|<tool_use_error>|(?:permission|access) denied\b"
    r"|(?:the )?(?:request|operation|connection) timed out\b"
    r"|user rejected the tool call|unknown tool\b|\d+ validation errors?\b)"
    r"|[\w.]{1,80}(?:Error|Exception)[:(]|(?:错误|\w{0,6}失败)[:：]"
)
_REPORT_TEXT: Final = lazy_regex(
    r"(?i)\W{0,3}(?:(?:failed|unable) to \w|could(?: not|n't) \w"
    r"|(?:[a-z]+ ){0,2}(?:fail(?:ed|ure)?|error)(?:\W*$|:))"
)
_LOG_LINE: Final = lazy_regex(r"\n\W?(?:INFO|DEBUG|WARN|WARNING)\b")
_TRACEBACK: Final = "Traceback (most recent call last)"
# Each opening that shows a failure has one of these, so most texts are passed over at once.
_MAY_OPEN_A_FAILURE: Final = lazy_regex(
    r"(?i)e(?:rror|xception|xit)|fa(?:tal|il)|unable|could|denied|reject|approved|timed|unknown"
    r"|code|status|traceback|[45]\d\d|错误|失败"
)

NO_TROUBLE: Final = lazy_regex(
    r"(?i)\b(?:no|0|zero|without(?: any)?) (?:\w+ )?(?:errors?|fail\w+|issues?|problems?|warnings?"
    r"|conflicts?)\b|\b(?:errors?|fail\w+)\W{1,3}(?:0|none|null|false)\b"
)


@lru_cache(maxsize=4096)
def _field_name(key: str) -> str:
    return key.replace("_", "").replace("-", "").lower()


def fields_of(record: dict[str, Json]) -> dict[str, Json]:
    """The record with its keys in one spelling: `exit_code` and `exitCode` are `exitcode`."""
    return {_field_name(key): value for key, value in record.items()}


def exit_code_in(result: Json) -> int | None:
    """The exit code that a record or the start of a text states."""
    if isinstance(result, str):
        stated = _EXIT_TEXT.match(result.lstrip()[:MAX_LINE_CHARS])
        return int(stated[1]) if stated else None
    items = result.items() if isinstance(result, dict) else ()
    codes = [code for key, code in items if type(code) is int and _field_name(key) in _EXIT_FIELDS]
    return max(codes, key=abs) if codes else None


def structured(result: Json) -> Json:
    """The value that a text spells, as transcripts hold all results. Any other stays as it is."""
    if not isinstance(result, str):
        return result
    if result in _BOOLEANS:
        return result.lower() == "true"
    if not result.lstrip().startswith(("{", "[{", "(True,", "(False,")):
        return result
    try:
        return parse(result)
    except (ValueError, RecursionError):
        return parse_python_literal(result)


def sign_of_failure(
    result: Json, *, fetched: bool = False, depth: int = MAX_DEPTH
) -> FailureSignal:
    """The strongest sign in a result. `fetched` says that the tool only looks things up."""
    result = structured(result)
    if isinstance(result, str):
        return _in_text(result.strip(), fetched)
    if isinstance(result, dict):
        if _DECIDING_FIELDS.isdisjoint(map(_field_name, result)):
            return _NOTHING
        return _in_record(result, fetched, depth)
    match result:
        case [{"type": "text", "text": text}, *_] if depth:
            return sign_of_failure(text, fetched=fetched, depth=depth - 1)
        case [False, str(reason)]:
            return FailureSignal(SignalStrength.REPORT, reason)
    return _NOTHING


def _in_text(text: str, fetched: bool) -> FailureSignal:
    opening = text[:MAX_LINE_CHARS].partition("\n")[0]
    if not _MAY_OPEN_A_FAILURE.search(opening, 0, 90):
        return _NOTHING
    if exit_code_in(opening):
        return FailureSignal(SignalStrength.STATED, text)
    if (http := _HTTP_TEXT.match(opening)) and (http[1] or _is_status_line(http[2], http[3])):
        return FailureSignal(SignalStrength.ERROR, text, int(http[2]))
    if _ERROR_TEXT.match(opening):
        return FailureSignal(
            SignalStrength.REPORT if fetched and _LOG_LINE.search(text) else SignalStrength.ERROR,
            text,
        )
    if opening.startswith(_TRACEBACK):
        return FailureSignal(SignalStrength.REPORT if fetched else SignalStrength.ERROR, text)
    if _REPORT_TEXT.match(opening) and not NO_TROUBLE.search(opening):
        # "Failed to print labels" may be a ticket's title; "Failed to connect: timeout" is not.
        names_a_cause = opening == text and classify_error(None, text) != "INTERNAL"
        return FailureSignal(SignalStrength.ERROR if names_a_cause else SignalStrength.REPORT, text)
    return _NOTHING


def _is_status_line(status: str, rest: str) -> bool:
    phrases = (known.phrase.lower() for known in HTTPStatus if known == int(status))
    return rest.lower().startswith((*phrases, "client error", "server error"))


def _in_record(record: dict[str, Json], fetched: bool, depth: int) -> FailureSignal:
    fields = fields_of(record)
    own = fields.keys() - ENVELOPE_FIELDS
    is_envelope = not own or any(name in fields for name in _TRANSPORT_FIELDS)
    # A float under `error` is a measurement.
    error = next((e for n in _ERROR_FIELDS if (e := fields.get(n)) and type(e) is not float), None)
    status = next((s for s in map(fields.get, _HTTP_FIELDS) if is_http_error(s)), None)
    if status and not is_envelope and status == fields.get("code"):
        status = None  # an area code or a product's
    told = (error, *map(fields.get, _TEXT_FIELDS))
    message = next((each for each in told if each and not isinstance(each, int)), record)

    if status or exit_code_in(record) or any(fields.get(n) is v for n, v in _FLAG_FIELDS.items()):
        sign = SignalStrength.STATED if is_envelope or not fetched else SignalStrength.REPORT
    elif error:
        # An error that repeats an argument is still the error; a job with its error is a record.
        is_whole = next(iter(fields)) in _ERROR_FIELDS or len(own) + ("status" in fields) <= 1
        sign = SignalStrength.ERROR if is_envelope or is_whole else SignalStrength.REPORT
    elif _has_failed_status(fields):
        # To a look-up, "failed" is as likely the state of what it asked about.
        is_error = is_envelope and (
            not fetched or _field_name(str(fields.get("status"))) == "error"
        )
        sign = SignalStrength.ERROR if is_error else SignalStrength.REPORT
    else:
        inner = [fields[name] for name in WRAPPER_FIELDS if name in fields and depth]
        found = [sign_of_failure(each, fetched=fetched, depth=depth - 1) for each in inner]
        strongest = max(found, key=lambda each: each.sign, default=_NOTHING)
        # Only a bare wrapper, as ADK's `{"result": ...}`, stands for what it holds.
        if len(fields) == 1 or strongest.sign <= SignalStrength.REPORT:
            return strongest if is_envelope else _NOTHING
        return strongest._replace(sign=SignalStrength.REPORT) if is_envelope else _NOTHING
    return FailureSignal(sign, as_text(message), status)


def is_http_error(status: Json) -> bool:
    """Whether a value is a status of 400 to 599."""
    return type(status) is int and 400 <= status < 600


def is_failed_status(status: Json) -> bool:
    """Whether a value is a word for failure, in any spelling: `FAIL`, `timed_out`, `TimedOut`."""
    return isinstance(status, str) and len(status) < 12 and _field_name(status) in _FAILED_STATES


def _has_failed_status(fields: dict[str, Json]) -> bool:
    lists_failures = bool(fields.get("failed") or fields.get("failures"))
    return lists_failures or any(is_failed_status(fields.get(name)) for name in STATUS_FIELDS)
