"""Reads the closing summaries of test runners in a program's output."""

from __future__ import annotations

import re
from typing import Final

from spangate.lazy import regex
from spangate.outcomes.signs import MAX_DEPTH, fields_of, speaks_of_trouble
from spangate.values import Json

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


def passed_despite(output: str) -> bool | None:
    """Whether a program that reported success did pass: a pipe may hide a failing summary."""
    summary = summary_in(output)
    return None if summary is None and _NOTHING_RAN.search(output) else summary is not False


def printed(result: Json, depth: int = MAX_DEPTH) -> list[str]:
    """The texts in a result that a program wrote."""
    if isinstance(result, dict):
        result = [value for name, value in fields_of(result).items() if name in _OUTPUT_FIELDS]
    if isinstance(result, list) and depth:
        return [text for item in result for text in printed(item, depth - 1)]
    return [result] if isinstance(result, str) else []


def summary_in(output: str) -> bool | None:
    """What the summaries of test runners in this output say. One failure outweighs all passes."""
    passed, unittest_ran = False, 0
    for raw in _COLOUR.sub("", output).splitlines():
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
