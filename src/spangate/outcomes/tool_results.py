"""Decides a tool call's outcome from its result, by what the tool is known or guessed to do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from spangate.jsonutil import Json, as_text, dump
from spangate.outcomes.check_output import read_check_result
from spangate.outcomes.error_codes import classify_error, record_failure
from spangate.outcomes.failure_signals import (
    FailureSignal,
    SignalStrength,
    find_exit_code,
    find_failure_signal,
    is_failed_status,
    parse_if_structured,
)
from spangate.outcomes.failure_words import MAX_STATUS_MESSAGE_CHARS, mentions_failure
from spangate.outcomes.tool_access import guess_access
from spangate.outcomes.write_results import read_write_result
from spangate.stored_names import EXIT_CODE, ErrorCode
from spangate.trajectory import Span

# Beside a result, these are about the call. Inside one, they may be what the call found.
_REFUSED_STATUSES: Final = ("denied", "blocked", "rejected")


def record_result(call: Span, result: Json, flag: bool | None = None) -> None:
    """Set a call's `ok` from its result and, if it failed, its error.

    `flag` is an error flag that came with the result, such as `is_error`; None if there was none.
    A span's status is no such flag: it only says that the call returned.
    """
    access = call.access or guess_access(call.name)
    signal = find_failure_signal(result, is_fetched=access == "reads" and not call.checks)
    if flag or (signal and signal.strength is SignalStrength.STATED):
        call.error_code = call.error_code or _classify_result(result, signal)
        record_failure(call, (signal and signal.message) or as_text(result))
        return
    is_error = signal is not None and signal.strength is SignalStrength.ERROR
    call.result_clean = False
    if call.checks:
        has_exited = isinstance(result, str) and call.attributes.get(EXIT_CODE) == 0
        call.ok = read_check_result([0, result] if has_exited else result)
    elif is_error and flag is None:
        call.ok = False
    elif access == "reads" or (access is None and flag is False):
        call.ok = True
    elif access is None:
        is_message = isinstance(result, str) and len(result) <= MAX_STATUS_MESSAGE_CHARS
        is_doubtful = is_message and mentions_failure(result) and find_exit_code(result) != 0
        call.ok = None if signal or is_doubtful else True
    else:
        call.ok = read_write_result(call, result, signal)
        call.result_clean = call.ok is True
    if call.ok is False and (is_error or not call.checks):  # a check that fails has still worked
        call.error_code = _classify_result(result, signal)
        call.error_message = (signal and signal.message) or None


def record_logged_result(call: Span, keys: Mapping[str, Json], result: Json) -> None:
    """Do as `record_result`, but first read the keys that a log or a harness puts beside it.

    A command's exit code is kept as an attribute. What was decided for an earlier result is undone.
    """
    call.error_code = call.error_message = None
    error, flag = keys.get("error"), keys.get("is_error", keys.get("isError"))
    status = as_text(keys.get("outcome") or keys.get("status")).lower()
    is_flagged = flag or keys.get("ok") is False or keys.get("success") is False
    has_failed_status = is_failed_status(status) or status in _REFUSED_STATUSES
    exit_code = find_exit_code(dict(keys)) if keys else None
    if exit_code is not None:
        _keep_exit_code(call, exit_code)
    if error or is_flagged or has_failed_status or exit_code:
        message = as_text(result if error is True or not error else error)
        error_type = as_text(keys.get("code") or keys.get("error_code")) or status
        record_failure(call, message, error_type or None)
    elif exit_code == 0 and not (call.checks or call.writes):  # whatever it printed is data
        call.ok, call.result_clean = True, False
    else:
        says_no_error = flag is False or keys.get("error", "") is None
        record_result(call, result, False if says_no_error else None)
    if exit_code is None:
        exit_code = find_exit_code(parse_if_structured(result))
        if exit_code == 0 or (exit_code and call.ok is False):  # or else it is in fetched data
            _keep_exit_code(call, exit_code)


def _keep_exit_code(call: Span, exit_code: int) -> None:
    call.attributes_json = dump({**call.attributes, EXIT_CODE: exit_code})


def _classify_result(result: Json, signal: FailureSignal | None) -> ErrorCode:
    if signal is None:
        return classify_error(None, as_text(result))
    return classify_error(None, signal.message or as_text(result), signal.http_status)
