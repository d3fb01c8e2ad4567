"""Reads how a call went from what it raised or returned."""

from __future__ import annotations

from traceback import walk_tb
from typing import Final

from spangate.outcomes import classify, is_pause, record_pause
from spangate.redaction import plain
from spangate.trajectory import Span

_MOST_FRAMES: Final = 20


def record_failure(span: Span, message: str | None) -> None:
    span.ok, span.error_message = False, message
    span.error_code = span.error_code or classify(None, message)


def record_error(span: Span, error: BaseException) -> dict[str, str]:
    """Mark the span with an exception, and return the attributes that describe it."""
    if isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
        return {}  # the consumer had enough, or the program chose to end
    name = type(error).__name__
    if is_pause(name):
        record_pause(span)
        return {}
    span.ok, span.result_clean = False, None
    span.error_message = message = plain(error).removesuffix(": ")
    if not isinstance(error, Exception | SystemExit):
        span.error_code = "CANCELLED"
    elif span.error_code is None:
        # An application's own class often says less than the one that it derives from.
        lineage = " ".join(kind.__name__ for kind in type(error).__mro__)
        span.error_code = classify(lineage, message.partition(": ")[2], _http_status(error))
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        for frame, line in walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("spangate.tracing.")
    ]
    return {"error.type": name, "exception.stacktrace": "\n".join(frames[-_MOST_FRAMES:])}


def _http_status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None
