"""Gives an error its stable code, and tells a failure from a pause."""

from __future__ import annotations

from typing import Final

from spangate.stored_names import ErrorCode
from spangate.text import lazy_regex
from spangate.trajectory import Span

MAX_ERROR_CHARS: Final = 400  # of an error's text, only the start is read

_CODE_BY_HTTP_STATUS: Final[dict[int, ErrorCode]] = {
    400: "INVALID_ARGUMENT",
    401: "PERMISSION_DENIED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "TIMEOUT",
    410: "NOT_FOUND",
    422: "INVALID_ARGUMENT",
    429: "RATE_LIMITED",
    499: "CANCELLED",
    500: "INTERNAL",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "TIMEOUT",
    529: "UNAVAILABLE",
}
# Tried in this order on lower-case words, so that `RateLimitError` and `RATE_LIMITED` read alike.
_WORDS_BY_CODE: Final[dict[ErrorCode, str]] = {
    "TIMEOUT": r"timed? ?out|etimedout|deadline exceeded|超时",
    "RATE_LIMITED": r"rate ?limit|too many requests|throttl|quota|resource exhausted|限流",
    "PERMISSION_DENIED": r"permission|forbidden|unauthori[sz]ed|not (authori[sz]ed|permitted)"
    r"|access (is )?denied|authentication|unauthenticated|eacces|invalid api key|权限",
    "NOT_FOUND": r"not found|no such|unknown tool|(does not|doesn t) exist"
    r"|enoent|key error|不存在|未找到",
    "CANCELLED": r"cancell?ed error|^cancell?ed$|(call|operation|request|task) (was )?cancell?ed"
    r"|abort error|keyboard interrupt|generator exit",
    "BLOCKED": r"^blocked|tripwire|not approved"
    r"|(call|execution) (was )?(denied|rejected)|user rejected",
    "UNAVAILABLE": r"unavailable|connect(ion)? (error|refused|reset|aborted|failed|closed)|econn"
    r"|overloaded|bad gateway|unreachable|broken pipe",
    "INVALID_ARGUMENT": r"invalid|validation|bad request|unprocessable|malformed"
    r"|missing (\d+ )?required|unexpected keyword|参数",
}
_PATTERNS_BY_CODE: Final = {code: lazy_regex(words) for code, words in _WORDS_BY_CODE.items()}
# These are raised for all sorts of reasons, so they count only if the message says nothing more.
_GENERIC_EXCEPTION: Final = lazy_regex(r"\b(Value|Type|JSONDecode)Error\b")
_HTTP_STATUS: Final = lazy_regex(r"(?:^|\b(?:http|status|code|error) )([45]\d\d)\b")  # `code 429`
_WORD_BREAK: Final = lazy_regex(r"(?<=[a-z])(?=[A-Z])|[\W_]+")

# Frameworks raise these to wait for a person or to hand over, and nothing has failed.
_PAUSE_EXCEPTION: Final = lazy_regex(
    r"(?:[\w.]*\.)?(?:ApprovalRequired|CallDeferred|(?:Graph|Node)Interrupt|ParentCommand"
    r"|InterruptException)\b"
)


def classify_error(
    error_type: str | None, message: str | None, status: int | None = None
) -> ErrorCode:
    """Return the code for an error: by its HTTP status, or else its type, or else its message."""
    if status in _CODE_BY_HTTP_STATUS:
        return _CODE_BY_HTTP_STATUS[status]
    texts = [text[:MAX_ERROR_CHARS] for text in (error_type, message) if text]
    for text in texts:
        words = _WORD_BREAK.sub(" ", text).lower().strip()
        quoted_status = _HTTP_STATUS.search(words)
        if quoted_status and (code := _CODE_BY_HTTP_STATUS.get(int(quoted_status[1]))):
            return code
        for code, pattern in _PATTERNS_BY_CODE.items():
            if pattern.search(words):
                return code
    return "INVALID_ARGUMENT" if any(map(_GENERIC_EXCEPTION.search, texts)) else "INTERNAL"


def record_failure(span: Span, message: str | None, error_type: str | None = None) -> None:
    """Mark a span as failed. If it has an error code already, that is kept."""
    span.ok, span.error_message, span.result_clean = False, message or error_type, None
    span.error_code = span.error_code or classify_error(error_type, message)


def is_pause(error_type: str | None) -> bool:
    """Return whether an exception of this name only suspends the run, as to await an approval."""
    return error_type is not None and _PAUSE_EXCEPTION.match(error_type) is not None


def record_pause(span: Span) -> None:
    """Mark a span as suspended. A suspended tool has not run yet, so it is not a tool call."""
    span.ok = None
    if span.kind == "tool":
        span.kind = "pause"
