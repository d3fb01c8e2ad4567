"""Reads what a checking tool returned. A check passes only on positive evidence."""

from __future__ import annotations

from typing import Final

from spangate.jsonutil import Json
from spangate.outcomes.declared_verdicts import read_declared_verdict
from spangate.outcomes.failure_signals import (
    find_exit_code,
    find_failure_signal,
    normalize_keys,
    parse_if_structured,
)
from spangate.outcomes.failure_words import MAX_STATUS_MESSAGE_CHARS, mentions_failure
from spangate.outcomes.testrun_summaries import confirm_success, extract_output, read_summaries
from spangate.text import lazy_regex

# For messages about a check whose result is unknown.
CHECK_FORMS: Final = (
    "return True or False, an exit code or the test runner's output, or give the tool "
    "`passes_when` in the suite"
)

_FAIL_WORD: Final = lazy_regex(r"(?i)\bfail(?:ed|s|ing|ures?)?\b|失败")


def read_check_result(result: Json) -> bool | None:
    """Return True for a yes, exit code 0 or a passing summary; False for a failure; else None."""
    result = parse_if_structured(result)
    if type(result) is int:
        return result == 0
    if isinstance(result, dict) and result.get("passed") is True:
        return read_declared_verdict(result).ok  # the tool has read its own output
    output = extract_output(result)
    if (stated := _read_stated_result(result)) is not None:
        return stated and confirm_success(output)
    if (summary := read_summaries(output)) is False:
        return False
    if find_failure_signal(result):
        if not summary:
            return False
        return True if isinstance(result, str) else None  # passing tests may log errors
    is_short = len(output) <= MAX_STATUS_MESSAGE_CHARS
    if summary is None and is_short and _FAIL_WORD.search(output) and mentions_failure(output):
        return False
    return summary


def _read_stated_result(result: Json) -> bool | None:
    """Return what an exit code, a declared verdict or a record of counts says."""
    match result:
        case [code, str() | None] | [code, str() | None, str() | None] if type(code) is int:
            return code == 0  # beside stdout, and perhaps stderr
        case str():
            code = find_exit_code(result)
            return None if code is None else code == 0
    ok = read_declared_verdict(result).ok
    return _read_counts(normalize_keys(result)) if ok is None and isinstance(result, dict) else ok


def _read_counts(fields: dict[str, Json]) -> bool | None:
    """Read a record such as `{"passed": 5, "failed": 0}`, or unittest's result object."""
    failures = [fields[name] for name in ("failed", "failures", "errors") if name in fields]
    if any(failures):
        return False
    passed = fields.get("passed", fields.get("testsrun"))
    return True if failures and type(passed) is int and passed > 0 else None
