"""What kind of failure an error is: its stable code, a mere pause, or a provider's outage."""

from __future__ import annotations

import re
from typing import Final

from spangate.conventions import ERRORED, ErrorCode
from spangate.text import lazy_regex
from spangate.trajectory import Run, Span

_BY_STATUS: Final[dict[int, ErrorCode]] = {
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
# Matched against lower-case words, so `RateLimitError` and `RATE_LIMITED` read alike.
_BY_WORDS: Final[dict[ErrorCode, str]] = {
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
# Raised for all sorts of reasons, so these count only when the message says nothing more.
_VAGUE_TYPES: Final = lazy_regex(r"\b(Value|Type|JSONDecode)Error\b")
_STATUS_IN_TEXT: Final = lazy_regex(r"(?:^|\b(?:http|status|code|error) )([45]\d\d)\b")
_WORD_BREAK: Final = lazy_regex(r"(?<=[a-z])(?=[A-Z])|[\W_]+")
_READ_CHARS: Final = 400

# Frameworks raise these to wait for a person or to hand over, and nothing has failed.
_PAUSE: Final = lazy_regex(
    r"(?:[\w.]*\.)?(?:ApprovalRequired|CallDeferred|(?:Graph|Node)Interrupt|ParentCommand"
    r"|InterruptException)\b"
)

_REFUSED_KEY: Final = lazy_regex(
    r"(?i)\b40[13]\b|api[ _-]?key|authenticat|unauthori[sz]ed|credential"
)
_SERVER_ERROR: Final = lazy_regex(r"(?i)(?:http|status|code|error)\W{0,3}5\d\d\b|server ?error")
# The exceptions of the providers' own clients, which no tool or agent raises by chance.
_CLIENT_ERROR: Final = lazy_regex(
    r"\b(?:API(?:Connection|Timeout|Status)?|RateLimit|Authentication|InternalServer"
    r"|Overloaded|ServiceUnavailable|ModelHTTP|ModelAPI|OpenAI|Anthropic)Error\b"
)


def classify_error(
    error_type: str | None, message: str | None, status: int | None = None
) -> ErrorCode:
    """The code for a failure, from its HTTP status, else its type, else its message."""
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    texts = [text[:_READ_CHARS] for text in (error_type, message) if text]
    for text in texts:
        words = _WORD_BREAK.sub(" ", text).lower().strip()
        if (found := _STATUS_IN_TEXT.search(words)) and (code := _BY_STATUS.get(int(found[1]))):
            return code
        for code, pattern in _BY_WORDS.items():
            if re.search(pattern, words):
                return code
    return "INVALID_ARGUMENT" if any(map(_VAGUE_TYPES.search, texts)) else "INTERNAL"


def record_failure(span: Span, message: str | None, error_type: str | None = None) -> None:
    """Mark the span as failed. An error code that it has already is kept."""
    span.ok, span.error_message, span.result_clean = False, message or error_type, None
    span.error_code = span.error_code or classify_error(error_type, message)


def is_pause(error_type: str | None) -> bool:
    """Whether an exception of this name only suspends the run, as when it awaits an approval."""
    return error_type is not None and _PAUSE.match(error_type) is not None


def record_pause(span: Span) -> None:
    """Mark the span as suspended. A tool then has not run yet, so it is no call."""
    span.ok, span.kind = None, "pause" if span.kind == "tool" else span.kind


def find_infrastructure_failure(run: Run) -> str | None:
    """Why the model's provider ended this run, or None if the agent had its chance."""
    if not run.spans:
        return None
    root = run.spans[0]
    if ERRORED in (root.attributes_json or "") and (recorded := root.attributes.get(ERRORED)):
        return str(recorded)
    last = next((step for step in reversed(run.steps) if step.kind == "model"), None)
    failed_last = last is not None and last.ok is False
    if run.exhausted or not (failed_last or run.crashed):
        return None
    if last is not None and failed_last:
        return None if last.fault else _outage(last)
    # The agent may call its provider with no span around the call.
    told = f"{root.attributes.get('error.type')} {root.error_message}"[:_READ_CHARS]
    raised_by_tool = any(
        call.ok is False and call.error_message == root.error_message for call in run.tool_calls
    )
    return _outage(root) if _CLIENT_ERROR.search(told) and not raised_by_tool else None


def _outage(span: Span) -> str | None:
    told = f"{span.attributes.get('error.type')} {span.error_message}"[:_READ_CHARS]
    if span.error_code == "RATE_LIMITED":
        return "rate limited by the provider"
    if span.error_code in ("UNAVAILABLE", "TIMEOUT"):
        return "the provider was down or out of reach"
    if span.error_code != "BLOCKED" and _REFUSED_KEY.search(told):
        return "the provider refused the key"
    if span.error_code == "INTERNAL" and _SERVER_ERROR.search(told):
        return "the provider had a server error"
    return None
