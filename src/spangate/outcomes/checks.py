"""Reads what a checking tool returned. It passes only on positive evidence."""

from __future__ import annotations

import re
from typing import Final

from spangate.lazy import regex
from spangate.outcomes.declared import declared_verdict
from spangate.outcomes.signs import (
    MAX_DEPTH,
    MAX_REMARK_CHARS,
    Sign,
    exit_code_in,
    fields_of,
    sign_of_failure,
    speaks_of_trouble,
    structured,
)
from spangate.values import Json

CHECK_FORMS: Final = (
    "return True or False, an exit code or the test runner's output, or give the tool "
    "`passes_when` in the suite"
)

_OUTPUT_FIELDS: Final = ("stdout", "stderr", "output", "content", "text", "result")
_COLOUR: Final = regex(r"\x1b\[[\d;?]*[A-Za-z]")
_LOG_LEVEL: Final = regex(r"\[(?:INFO|WARNING|ERROR)\] ")
MAX_SUMMARY_CHARS: Final = 200

# A line that is nothing but counts: pytest, Jest, Vitest, Mocha, Playwright, Bun, Deno, RSpec,
# Minitest, ExUnit, cargo, Gradle and CTest; then Maven, .NET and Node, which put the word first.
_COUNTS: Final = regex(
    r"(?:(?:Tests|Test Suites|Test Files|Errors|test result: \w+\.|ok \||FAILED \|):?\s+)?"
    r"(?:\d+%? [a-z]+(?: (?!in\b)[a-z]+){0,3}(?: \d+)?(?:[,;]| \|)?\s*)+"
    r"(?:(?:finished )?in [\d.]+ ?\w+\s*)?(?:\([^()]*\))?\.?"
)
_LABELLED_COUNTS: Final = regex(
    r"Tests run: \d+, Failures: \d+.*|(?:Passed|Failed)! +- Failed: .*|[#ℹ] (?:pass|fail) \d+"
)
_COUNT: Final = regex(r"(\d+)%? (?:tests? )?([a-z]+)")
_LABELLED_COUNT: Final = regex(r"([A-Za-z]+):? +(\d+)")
_BAD: Final = frozenset({"fail", "failed", "failing", "failure", "failures", "error", "errors"})
_GOOD: Final = frozenset({"pass", "passed", "passing"})
# These runners count what ran and what failed, and leave the passes to be worked out.
_RAN: Final = frozenset({"example", "examples", "run", "runs", "test", "tests"})
_IDLE: Final = frozenset({"pending", "skipped", "skips"})

# unittest, Go, PHPUnit, Maven, Gradle, ruff and mypy close with a word.
_PASS_LINE: Final = regex(
    r"ok\s+\S+\s+(?:[\d.]+s|\(cached\))(?!.*no tests).*|OK \([1-9]\d* tests?, .*"
    r"|BUILD SUCCESS(?:FUL.*)?|All checks passed!|Success: no issues found in .*"
)
_FAIL_LINE: Final = regex(
    r"(?:--- )?FAIL(?:ED|URES!)?(?:[\s:].*)?|BUILD FAIL.*|!{5,}.*|Found [1-9]\d* errors?\b.*"
)
_UNITTEST_RAN: Final = regex(r"Ran (\d+) tests? in .*")
_UNITTEST_OK: Final = regex(r"OK(?: \((?:skipped=(\d+))?.*\))?")
_NOTHING_RAN: Final = regex(
    r"(?im)^\W*(?:no tests (?:ran|found|to run)|Ran 0 tests|0 passing"
    r"|\d+ (?:skipped|deselected) in)"
)
_SAYS_FAILED: Final = regex(r"(?i)\bfail(?:ed|s|ing|ures?)?\b|失败")


def check_passed(result: Json) -> bool | None:
    """True on a yes, exit code 0 or a test runner's summary; False on a failure; else None."""
    result = structured(result)
    if type(result) is int:
        return result == 0
    stated = _stated(result)
    output = _COLOUR.sub("", "\n".join(_printed(result)))
    summary = _summary(output)
    if stated is False or summary is False:
        return False  # a pipe may have swallowed the exit code
    if stated:
        return None if summary is None and _NOTHING_RAN.search(output) else True
    if sign_of_failure(result).sign >= Sign.REPORT:
        return None if summary else False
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
    verdict = declared_verdict(result).ok
    return _counted(fields_of(result)) if verdict is None and isinstance(result, dict) else verdict


def _counted(fields: dict[str, Json]) -> bool | None:
    """A runner's summary as a record: `{"passed": 5, "failed": 0}`, or unittest's result."""
    failures = [fields[name] for name in ("failed", "failures", "errors") if name in fields]
    if any(failures):
        return False
    ran = fields.get("passed", fields.get("testsrun"))
    return True if failures and type(ran) is int and ran > 0 else None


def _printed(result: Json, depth: int = MAX_DEPTH) -> list[str]:
    if isinstance(result, dict):
        result = [value for name, value in fields_of(result).items() if name in _OUTPUT_FIELDS]
    if isinstance(result, list) and depth:
        return [text for item in result for text in _printed(item, depth - 1)]
    return [result] if isinstance(result, str) else []


def _summary(output: str) -> bool | None:
    """What the summaries of test runners in this output say. One failure outweighs all passes."""
    passed, unittest_ran = False, 0
    for raw in output.splitlines():
        line = _LOG_LEVEL.sub("", raw.strip("= \t")[: MAX_SUMMARY_CHARS + 1])
        if ran := _UNITTEST_RAN.fullmatch(line):
            unittest_ran = int(ran[1])
        if unittest_ran and (ok := _UNITTEST_OK.fullmatch(line)):
            verdict: bool | None = unittest_ran > int(ok[1] or 0) or None
        else:
            verdict = _summary_line(line)
        if verdict is False:
            return False
        # What follows a summary may be a crash, or the next command's failure.
        passed = verdict or (passed and (_is_counts(line) or not speaks_of_trouble(line)))
    return passed or None


def _is_counts(line: str) -> bool:
    return bool(_COUNTS.fullmatch(line) or _LABELLED_COUNTS.fullmatch(line))


def _summary_line(line: str) -> bool | None:
    if _FAIL_LINE.fullmatch(line):
        return False
    if _PASS_LINE.fullmatch(line):
        return True
    if len(line) > MAX_SUMMARY_CHARS or not _is_counts(line):
        return None
    if _LABELLED_COUNTS.fullmatch(line):
        counts = {word.lower(): int(number) for word, number in _LABELLED_COUNT.findall(line)}
    else:
        counts = {word: int(number) for number, word in _COUNT.findall(re.sub(r"\(.*", "", line))}

    def total(words: frozenset[str]) -> int:
        return sum(number for word, number in counts.items() if word in words)

    if total(_BAD):
        return False
    counts_failures = not _BAD.isdisjoint(counts)
    return total(_GOOD) > 0 or (counts_failures and total(_RAN) > total(_IDLE)) or None
