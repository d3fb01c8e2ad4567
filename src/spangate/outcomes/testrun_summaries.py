"""Reads the closing summaries of test runners in a program's output."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from spangate.jsonutil import Json
from spangate.outcomes.failure_signals import MAX_DEPTH, fields_of
from spangate.outcomes.write_results import speaks_of_trouble
from spangate.text import lazy_regex

_OUTPUT_FIELDS: Final = ("stdout", "stderr", "output", "content", "text", "result")
_COLOUR: Final = lazy_regex(r"\x1b\[[\d;?]*[A-Za-z]")
_LOG_LEVEL: Final = lazy_regex(r"\[(?:INFO|WARNING|ERROR)\] ")
MAX_SUMMARY_CHARS: Final = 200

# A line that is nothing but counts: pytest, Jest, Vitest, Mocha, Playwright, Bun, Deno, RSpec,
# Minitest, ExUnit, cargo, Gradle and CTest; then Maven, .NET and Node, which put the word first.
_COUNTS: Final = lazy_regex(
    r"(?:(?:Tests|Test Suites|Test Files|Errors|test result: \w+\.|ok \||FAILED \|):?\s+)?"
    r"(?:\d+%? [a-z]+(?: (?!in\b)[a-z]+){0,3}(?: \d+\b(?! [a-z]))?(?:[,;]| \|)?\s*)+"
    r"(?:(?:finished )?in [\d.]+ ?\w+\s*)?(?:\([^()]*\))?\.?"
)
_LABELLED_COUNTS: Final = lazy_regex(
    r"Tests run: \d+, Failures: \d+.*|(?:Passed|Failed)! +- Failed: .*"
    r"|[#ℹ] (?:pass|fail|skipped) \d+"
)
_COUNT: Final = lazy_regex(r"(\d+)%? (?:tests? )?([a-z]+)")
_LABELLED_COUNT: Final = lazy_regex(r"([A-Za-z]+):? +(\d+)")
_BAD: Final = frozenset({"fail", "failed", "failing", "failure", "failures", "error", "errors"})
_GOOD: Final = frozenset({"pass", "passed", "passing"})
# These runners count what ran and what failed, and leave the passes to be worked out.
_RAN: Final = frozenset({"example", "examples", "run", "runs", "test", "tests"})
_IDLE: Final = frozenset({"pending", "skipped", "skips"})
_SKIPPED: Final = _IDLE | {"skip", "xfailed", "ignored", "todo"}
_UNITTEST_SKIPPED: Final = lazy_regex(r"(?:skipped|expected failures)=(\d+)")
_PYTEST_PROGRESS: Final = lazy_regex(r"(?m)^(?:\S+ )?([.sxXFE]+) +\[ *\d+%\]")

# unittest, Go, PHPUnit, Maven, Gradle, ruff and mypy close with a word.
_PASS_LINE: Final = lazy_regex(
    r"ok\s+\S+\s+(?:[\d.]+s|\(cached\))(?!.*no tests).*|OK \([1-9]\d* tests?, .*"
    r"|BUILD SUCCESS(?:FUL.*)?|All checks passed!|Success: no issues found in .*"
    r"|Found \d+ errors? \(\d+ fixed, 0 remaining\)\.?"
)
_FAIL_LINE: Final = lazy_regex(
    r"(?:--- )?FAIL(?:ED|URES!)?(?:[\s:].*)?|BUILD FAIL.*|!{5,}.*|Found [1-9]\d* errors?\b.*"
)
# cargo, Deno, Playwright and pytest open with a line of their own.
_START_LINE: Final = lazy_regex(
    r"[Rr]unning [1-9]\d* tests?(?: (?:from|using) .*)?|test session starts"
)
_CUT: Final = lazy_regex(r"(?i)truncated|\blines? (?:omitted|hidden)|\d+ more lines")
_UNITTEST_RAN: Final = lazy_regex(r"Ran (\d+) tests? in .*")
_UNITTEST_OK: Final = lazy_regex(r"OK(?: \((?:skipped=(\d+))?.*\))?")
_NOTHING_RAN: Final = lazy_regex(
    r"(?im)^[^\w\n]*(?:no tests (?:ran|found|to run)|Ran 0 tests|0 passing"
    r"|\d+ (?:skipped|deselected|tests? collected) in)"
)


class SummaryCounts(NamedTuple):
    """How many tests a program reports."""

    ran: int
    skipped: int  # or expected to fail


def confirm_success(output: str) -> bool | None:
    """Whether a program that reported success did pass: a pipe may hide a failing summary.

    A failing line before a passing last summary may be only what a test printed, so it is unknown.
    So is a run of tests that breaks off after an earlier one's summary.
    """
    summary = read_summaries(output)
    if read_last_summary(output) if summary is False else _is_cut_off(output):
        return None
    return None if summary is None and _NOTHING_RAN.search(output) else summary is not False


def printed(result: Json, depth: int = MAX_DEPTH) -> list[str]:
    """The texts in a result that a program wrote."""
    if isinstance(result, dict):
        result = [value for name, value in fields_of(result).items() if name in _OUTPUT_FIELDS]
    if isinstance(result, list) and depth:
        return [text for item in result for text in printed(item, depth - 1)]
    return [result] if isinstance(result, str) else []


def read_summaries(output: str) -> bool | None:
    """What the summaries of test runners in this output say. One failure outweighs all passes."""
    state = None
    for state in _states(output):
        if state is False:
            return False
    return None if state and _is_cut_off(output) else state


def read_last_summary(output: str) -> bool | None:
    """What the last summary of a test runner in this output says."""
    state = [None, *_states(output)][-1]
    return None if state and _is_cut_off(output) else state


def count_tests(output: str, *, last_only: bool = False) -> SummaryCounts:
    """Count the tests in all of the output's summaries, or in its last.

    Errors are left out, as one test may have several, and one may stand for a whole file.
    """
    tallies: list[SummaryCounts] = []
    for line in _lines(output):
        if unittest_ran := _UNITTEST_RAN.fullmatch(line):
            tallies.append(SummaryCounts(int(unittest_ran[1]), 0))
        elif line.startswith(("OK (", "FAILED (")):
            skipped = sum(map(int, _UNITTEST_SKIPPED.findall(line)))
            tallies.append(SummaryCounts(tallies.pop().ran - skipped if tallies else 0, skipped))
        elif "%" not in line and (counts := _counts(line)):
            ran = _total(counts, _RAN) - _total(counts, _IDLE)
            if _RAN.isdisjoint(counts):
                ran = _total(counts, (_GOOD | _BAD) - {"error", "errors"})
            tallies.append(SummaryCounts(ran, _total(counts, _SKIPPED)))
    if not tallies:  # pytest with `-qq` shows only its progress
        marks = "".join(_PYTEST_PROGRESS.findall(_COLOUR.sub("", output)))
        return SummaryCounts(sum(map(marks.count, ".F")), sum(map(marks.count, "sx")))
    ran, skipped = map(sum, zip(*(tallies[-1:] if last_only else tallies), strict=True))
    # pytest counts a subtest only when it fails.
    return SummaryCounts(ran - sum(line.startswith("SUBFAIL") for line in _lines(output)), skipped)


def _is_cut_off(output: str) -> bool:
    """Whether a runner started again after the last summary, and never came to its own."""
    has_restarted = False
    for line in reversed(list(_lines(output))):
        if _is_counts(line) or _PASS_LINE.fullmatch(line) or _UNITTEST_OK.fullmatch(line):
            return has_restarted
        has_restarted |= _START_LINE.fullmatch(line) is not None
    return False


def _lines(output: str) -> Iterator[str]:
    for raw in _COLOUR.sub("", output).splitlines():
        yield _LOG_LEVEL.sub("", raw.strip("= \t")[: MAX_SUMMARY_CHARS + 1])


def _states(output: str) -> Iterator[bool | None]:
    """After each line, what the latest summary says."""
    state, unittest_ran = None, 0
    for line in _lines(output):
        if ran := _UNITTEST_RAN.fullmatch(line):
            unittest_ran = int(ran[1])
        if unittest_ran and (ok := _UNITTEST_OK.fullmatch(line)):
            verdict: bool | None = unittest_ran > int(ok[1] or 0) or None
        else:
            verdict = _summary_line(line)
        if verdict is not None:
            state = verdict
        elif state and not _is_counts(line) and (speaks_of_trouble(line) or _CUT.search(line)):
            state = None  # what follows a summary may be a crash, or the next command's failure
        yield state


def _is_counts(line: str) -> bool:
    return bool(_COUNTS.fullmatch(line) or _LABELLED_COUNTS.fullmatch(line))


def _summary_line(line: str) -> bool | None:
    if _PASS_LINE.fullmatch(line):
        return True
    if _FAIL_LINE.fullmatch(line):
        return False
    counts = _counts(line)
    if _total(counts, _BAD):
        return False
    ran_some = not _BAD.isdisjoint(counts) and _total(counts, _RAN) > _total(counts, _IDLE)
    return _total(counts, _GOOD) > 0 or ran_some or None


def _counts(line: str) -> dict[str, int]:
    if len(line) > MAX_SUMMARY_CHARS or not _is_counts(line):
        return {}
    if _LABELLED_COUNTS.fullmatch(line):
        return {word.lower(): int(number) for word, number in _LABELLED_COUNT.findall(line)}
    return {word: int(number) for number, word in _COUNT.findall(re.sub(r"\(.*", "", line))}


def _total(counts: dict[str, int], words: frozenset[str]) -> int:
    return sum(number for word, number in counts.items() if word in words)
