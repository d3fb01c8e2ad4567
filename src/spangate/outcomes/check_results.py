"""Reads what a checking tool returned. It passes only on positive evidence."""

from __future__ import annotations

from typing import Final

from spangate.jsonutil import Json
from spangate.outcomes.declared_verdicts import read_declared_verdict
from spangate.outcomes.failure_signals import (
    SignalStrength,
    exit_code_in,
    fields_of,
    sign_of_failure,
    structured,
)
from spangate.outcomes.testrun_summaries import confirm_success, printed, read_summaries
from spangate.outcomes.write_results import MAX_REMARK_CHARS, speaks_of_trouble
from spangate.text import lazy_regex

CHECK_FORMS: Final = (
    "return True or False, an exit code or the test runner's output, or give the tool "
    "`passes_when` in the suite"
)

_SAYS_FAILED: Final = lazy_regex(r"(?i)\bfail(?:ed|s|ing|ures?)?\b|失败")


def check_passed(result: Json) -> bool | None:
    """True on a yes, exit code 0 or a test runner's summary; False on a failure; else None."""
    result = structured(result)
    if type(result) is int:
        return result == 0
    if isinstance(result, dict) and result.get("passed") is True:
        return read_declared_verdict(result).ok  # it has read its own output
    output = "\n".join(printed(result))
    if (stated := _stated(result)) is not None:
        return stated and confirm_success(output)
    if (summary := read_summaries(output)) is False:
        return False
    if sign_of_failure(result).sign >= SignalStrength.REPORT:
        # Tests may log errors on their way to a passing summary.
        return (isinstance(result, str) or None) if summary else False
    if summary is None and len(output) <= MAX_REMARK_CHARS and _SAYS_FAILED.search(output):
        return False if speaks_of_trouble(output) else None
    return summary


def _stated(result: Json) -> bool | None:
    match result:
        case [code, str() | None] | [code, str() | None, str() | None] if type(code) is int:
            return code == 0
        case str():
            code = exit_code_in(result)
            return None if code is None else code == 0
    verdict = read_declared_verdict(result).ok
    return _counted(fields_of(result)) if verdict is None and isinstance(result, dict) else verdict


def _counted(fields: dict[str, Json]) -> bool | None:
    """A runner's summary as a record: `{"passed": 5, "failed": 0}`, or unittest's result."""
    failures = [fields[name] for name in ("failed", "failures", "errors") if name in fields]
    if any(failures):
        return False
    ran = fields.get("passed", fields.get("testsrun"))
    return True if failures and type(ran) is int and ran > 0 else None
