"""Decides a tool call's outcome from its result, by what the tool is known to do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from spangate.conventions import ErrorCode
from spangate.jsonutil import Json, as_text
from spangate.outcomes.check_results import check_passed
from spangate.outcomes.error_codes import classify_error, record_failure
from spangate.outcomes.failure_signals import (
    FailureSignal,
    SignalStrength,
    exit_code_in,
    is_failed_status,
    sign_of_failure,
    structured,
)
from spangate.outcomes.tool_access import guess_access
from spangate.outcomes.write_results import (
    MAX_REMARK_CHARS,
    leaves_doubt,
    speaks_of_trouble,
    without_echoes,
)
from spangate.trajectory import Span

# Beside a result these are about the call. Inside one, they may be what the call found.
_REFUSED: Final = ("denied", "blocked", "rejected")


def record_result(call: Span, result: Json, flag: bool | None = None) -> None:
    """Set the call's `ok` and, if it failed, its error.

    `flag` is what the result's carrier says, as `is_error` does; None if it says nothing. A
    span's status is no such flag: it only tells that the call returned.
    """
    access = call.access or guess_access(call.name)
    found = sign_of_failure(result, fetched=access == "reads" and not call.checks)
    if flag or found.sign is SignalStrength.STATED:
        call.error_code = call.error_code or _code_for(found, result)
        record_failure(call, found.message or as_text(result))
        return
    call.result_clean = False
    if call.checks:
        call.ok = check_passed(result)
    elif found.sign is SignalStrength.ERROR and flag is None:
        call.ok = False
    elif access == "reads" or (access is None and flag is False):
        call.ok = True
    elif access is None:
        is_remark = isinstance(result, str) and len(result) <= MAX_REMARK_CHARS
        call.ok = None if found.sign or (is_remark and speaks_of_trouble(result)) else True
    else:
        call.ok = _write_worked(call, result, found.sign)
        call.result_clean = call.ok is True
    if call.ok is False and (found.sign is SignalStrength.ERROR or not call.checks):
        call.error_code, call.error_message = _code_for(found, result), found.message or None


def _code_for(found: FailureSignal, result: Json) -> ErrorCode:
    return classify_error(None, found.message or as_text(result), found.status)


def _write_worked(call: Span, result: Json, sign: SignalStrength) -> bool | None:
    if not (sign or leaves_doubt(result, call.name)):
        return True
    if sign < SignalStrength.ERROR:
        result = without_echoes(result, call.input)
        sign = sign_of_failure(result).sign
    if sign or structured(result) is False:
        return False if call.writes else None  # only its name says that it writes
    return None if leaves_doubt(result, call.name) else True


def record_logged_result(call: Span, keys: Mapping[str, Json], result: Json) -> None:
    """As `record_result`, with the keys that logs and harnesses put beside a result."""
    error = keys.get("error")
    status = as_text(keys.get("outcome") or keys.get("status")).lower()
    flagged = keys.get("is_error") or keys.get("ok") is False or keys.get("success") is False
    if (
        error
        or flagged
        or is_failed_status(status)
        or status in _REFUSED
        or exit_code_in(dict(keys))
    ):
        message = as_text(result if error is True or not error else error)
        error_type = as_text(keys.get("code") or keys.get("error_code")) or status
        record_failure(call, message, error_type or None)
    else:
        says_no_error = keys.get("is_error") is False or keys.get("error", "") is None
        record_result(call, result, False if says_no_error else None)
