"""Reads the summaries that test runners print, such as "3 passed, 1 failed in 0.2s"."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, NamedTuple

from spangate.jsonutil import Json
from spangate.outcomes.failure_signals import MAX_DEPTH, normalize_keys
from spangate.outcomes.failure_words import mentions_failure
from spangate.text import lazy_regex

MAX_SUMMARY_CHARS: Final = 200  # of one line

_OUTPUT_FIELDS: Final = ("stdout", "stderr", "output", "content", "text", "result")
_COLOR_CODE: Final = lazy_regex(r"\x1b\[[\d;?]*[A-Za-z]")
_MAVEN_LOG_LEVEL: Final = lazy_regex(r"\[(?:INFO|WARNING|ERROR)\] ")

# A line of counts, as pytest, Jest, Vitest, Mocha, Playwright, Bun, Deno, RSpec, Minitest, ExUnit,
# cargo, Gradle and CTest print it: `Tests: 1 failed, 3 passed in 0.2s`.
_NUMBER_FIRST_LINE: Final = lazy_regex(
    r"(?:(?:Tests|Test Suites|Test Files|Errors|test result: \w+\.|ok \||FAILED \|):?\s+)?"
    r"(?:\d+%? [a-z]+(?: (?!in\b)[a-z]+){0,3}(?: \d+\b(?! [a-z]))?(?:[,;]| \|)?\s*)+"  # counts
    r"(?:(?:finished )?in [\d.]+ ?\w+\s*)?(?:\([^()]*\))?\.?"  # the time, and a note in brackets
)
_NUMBER_FIRST_COUNT: Final = lazy_regex(r"(\d+)%? (?:tests? )?([a-z]+)")
_WORD_FIRST_LINE: Final = lazy_regex(
    r"Tests run: \d+, Failures: \d+.*"  # Maven
    r"|(?:Passed|Failed)! +- Failed: .*"  # .NET
    r"|[#ℹ] (?:pass|fail|skipped) \d+"  # Node
)
_WORD_FIRST_COUNT: Final = lazy_regex(r"([A-Za-z]+):? +(\d+)")

# What a count may be of.
_PASSED: Final = frozenset({"pass", "passed", "passing"})
_FAILED: Final = frozenset({"fail", "failed", "failing", "failure", "failures"})
_FAILED_OR_ERRORED: Final = _FAILED | {"error", "errors"}
# Some runners count all tests and the failures, and leave the passes to be worked out.
_TOTAL: Final = frozenset({"example", "examples", "run", "runs", "test", "tests"})
_SKIPPED_IN_TOTAL: Final = frozenset({"pending", "skipped", "skips"})
_SKIPPED: Final = _SKIPPED_IN_TOTAL | {"skip", "xfailed", "ignored", "todo"}

# Summaries in words.
_BUILD_PASSED: Final = (
    r"BUILD SUCCESS(?:FUL.*)?"  # Maven, Gradle
    r"|All checks passed!|Success: no issues found in .*"  # ruff, mypy
    r"|Found \d+ errors? \(\d+ fixed, 0 remaining\)\.?"  # ruff with --fix
)
_BUILD_FAILED: Final = (
    r"BUILD FAIL.*"  # Maven, Gradle
    r"|Found [1-9]\d* errors?\b.*"  # ruff, mypy, tsc
    r"|error: could not compile .*"  # cargo
)
_PASS_LINE: Final = lazy_regex(
    r"ok\s+\S+\s+(?:[\d.]+s|\(cached\))(?!.*no tests).*"  # Go
    r"|OK \([1-9]\d* tests?, .*"  # PHPUnit
    rf"|{_BUILD_PASSED}"
)
_FAIL_LINE: Final = lazy_regex(
    r"(?:--- )?FAIL(?:ED|URES!)?(?:[\s:].*)?"  # Go, unittest, pytest, PHPUnit
    r"|!{5,}.*"  # pytest, when it is interrupted
    rf"|{_BUILD_FAILED}"
)
# Where a command is known to be a build or a linter, more of its lines can be trusted.
_BUILD_PASS_LINE: Final = lazy_regex(
    rf"{_BUILD_PASSED}|Build succeeded\.|Finished .* target\(s\) in .*"  # .NET, cargo
    r"|✓ built in .*|✔ No ESLint warnings or errors|0 errors, .*"  # Vite, Next.js, pyright
)
_BUILD_FAIL_LINE: Final = lazy_regex(
    rf"{_BUILD_FAILED}|Build FAILED\.|Failed to compile\.?|error during build:"
    r"|.*\berror TS\d+: .*|✖ \d+ problems? \([1-9].*|[1-9]\d* errors?, \d+ warn.*"  # tsc, ESLint
    r"|g?make(?:\[\d+\])?: \*\*\* .*Error \d+|ninja: build stopped.*"
    r"|\S+:\d+:\d+: (?:fatal )?error: .*|\S+\.go:\d+:\d+: .*"  # C compilers, Go
)
_UNITTEST_RAN_LINE: Final = lazy_regex(r"Ran (?P<ran>\d+) tests? in .*")
_UNITTEST_OK_LINE: Final = lazy_regex(r"OK(?: \((?:skipped=(?P<skipped>\d+))?.*\))?")
_UNITTEST_SKIPPED: Final = lazy_regex(r"(?:skipped|expected failures)=(\d+)")
_PYTEST_PROGRESS: Final = lazy_regex(r"(?m)^(?:\S+ )?([.sxXFE]+) +\[ *\d+%\]")  # `..s. [100%]`

_START_LINE: Final = lazy_regex(  # of cargo, Deno, Playwright and pytest
    r"[Rr]unning [1-9]\d* tests?(?: (?:from|using) .*)?|test session starts"
)
_TRUNCATION_NOTE: Final = lazy_regex(r"(?i)truncated|\blines? (?:omitted|hidden)|\d+ more lines")
_NO_TESTS_RAN: Final = lazy_regex(
    r"(?im)^[^\w\n]*(?:no tests (?:ran|found|to run)|Ran 0 tests|0 passing"
    r"|\d+ (?:skipped|deselected|tests? collected) in)"
)


class SummaryCounts(NamedTuple):
    """How many tests a program reports."""

    ran: int
    skipped: int  # or expected to fail


def extract_output(result: Json) -> str:
    """Return the text in a result that a program printed, such as its `stdout` and `stderr`."""
    return "\n".join(_iter_output(result, MAX_DEPTH))


def read_summaries(output: str) -> bool | None:
    """Return whether the tests passed, by all the summaries. One failure outweighs all passes."""
    verdicts = list(_iter_verdicts(output))
    return False if False in verdicts else _confirm_last(verdicts, output)


def read_last_summary(output: str) -> bool | None:
    """Return whether the tests passed, by the last summary alone."""
    return _confirm_last(list(_iter_verdicts(output)), output)


def read_build_summary(output: str) -> bool | None:
    """Return whether a build or a linter passed, by what it printed. A failure outweighs a pass."""
    passed = None
    for line in _iter_lines(output):
        if _BUILD_PASS_LINE.fullmatch(line):
            passed = True
        elif _BUILD_FAIL_LINE.fullmatch(line):
            return False
    return passed


def remove_build_summaries(output: str) -> str:
    """Return an output without what builds and linters conclude, so that only tests' is left."""
    return "\n".join(line for line in _iter_lines(output) if read_build_summary(line) is None)


def confirm_success(output: str) -> bool | None:
    """Return whether a program that reported success did pass: a pipe may hide a failing summary.

    A failing line before a passing last summary may be only what a test printed, so the result is
    unknown. So it is if no test ran, or if a test run breaks off after an earlier one's summary.
    """
    if not output:
        return True
    passed = read_summaries(output)
    if passed is False:
        return None if read_last_summary(output) else False
    if passed is None and (_has_unfinished_run(output) or _NO_TESTS_RAN.search(output)):
        return None
    return True


def count_tests(output: str, *, last_only: bool = False) -> SummaryCounts:
    """Count the tests in all of the output's summaries, or only in the last.

    Errors are left out, since one test may have several, and one may stand for a whole file.
    """
    summaries: list[SummaryCounts] = []
    for line in _iter_lines(output):
        if unittest := _UNITTEST_RAN_LINE.fullmatch(line):
            summaries.append(SummaryCounts(int(unittest["ran"]), 0))
        elif line.startswith(("OK (", "FAILED (")):  # unittest's second line corrects its first
            skipped = sum(map(int, _UNITTEST_SKIPPED.findall(line)))
            ran = summaries.pop().ran - skipped if summaries else 0
            summaries.append(SummaryCounts(ran, skipped))
        elif "%" not in line and (counts := _parse_counts(line)):
            if _TOTAL.isdisjoint(counts):
                ran = _sum_counts(counts, _PASSED | _FAILED)
            else:
                ran = _sum_counts(counts, _TOTAL) - _sum_counts(counts, _SKIPPED_IN_TOTAL)
            summaries.append(SummaryCounts(ran, _sum_counts(counts, _SKIPPED)))
    if not summaries:  # with `-qq`, pytest shows only its progress
        marks = "".join(_PYTEST_PROGRESS.findall(_COLOR_CODE.sub("", output)))
        return SummaryCounts(sum(map(marks.count, ".F")), sum(map(marks.count, "sx")))
    ran, skipped = map(sum, zip(*(summaries[-1:] if last_only else summaries), strict=True))
    # pytest counts a subtest only when it fails.
    failed_subtests = sum(line.startswith("SUBFAIL") for line in _iter_lines(output))
    return SummaryCounts(ran - failed_subtests, skipped)


def _iter_output(result: Json, depth: int) -> Iterator[str]:
    if isinstance(result, dict):
        result = [value for name, value in normalize_keys(result).items() if name in _OUTPUT_FIELDS]
    if isinstance(result, str):
        yield result
    elif isinstance(result, list) and depth:
        for item in result:
            yield from _iter_output(item, depth - 1)


def _iter_lines(output: str) -> Iterator[str]:
    """Yield the lines without their decoration, and cut to just over the length of a summary."""
    for line in _COLOR_CODE.sub("", output).splitlines():
        yield _MAVEN_LOG_LEVEL.sub("", line.strip("= \t")[: MAX_SUMMARY_CHARS + 1])


def _iter_verdicts(output: str) -> Iterator[bool | None]:
    """Yield what each summary says, and None where a later line casts doubt on a pass."""
    last, unittest_ran = None, 0
    for line in _iter_lines(output):
        if ran := _UNITTEST_RAN_LINE.fullmatch(line):
            unittest_ran = int(ran["ran"])
        if unittest_ran and (ok := _UNITTEST_OK_LINE.fullmatch(line)):
            verdict = True if unittest_ran > int(ok["skipped"] or 0) else None
        else:
            verdict = _read_summary_line(line)
        if verdict is not None or (last and _may_undo_pass(line)):
            last = verdict
            yield verdict


def _may_undo_pass(line: str) -> bool:
    """Return whether a line may show a crash, the next command's failure, or missing output."""
    if _is_counts_line(line):
        return False
    return mentions_failure(line) or _TRUNCATION_NOTE.search(line) is not None


def _confirm_last(verdicts: list[bool | None], output: str) -> bool | None:
    last = verdicts[-1] if verdicts else None
    return None if last and _has_unfinished_run(output) else last


def _has_unfinished_run(output: str) -> bool:
    """Return whether a runner started again after the last summary, and printed none of its own."""
    has_restarted = False
    for line in reversed(list(_iter_lines(output))):
        if _is_counts_line(line) or _PASS_LINE.fullmatch(line) or _UNITTEST_OK_LINE.fullmatch(line):
            return has_restarted
        has_restarted |= _START_LINE.fullmatch(line) is not None
    return False


def _read_summary_line(line: str) -> bool | None:
    if _PASS_LINE.fullmatch(line):
        return True
    if _FAIL_LINE.fullmatch(line):
        return False
    counts = _parse_counts(line)
    if not counts:
        return None
    if _sum_counts(counts, _FAILED_OR_ERRORED):
        return False
    if _sum_counts(counts, _PASSED):
        return True
    says_none_failed = not _FAILED_OR_ERRORED.isdisjoint(counts)  # as in "6 examples, 0 failures"
    some_ran = _sum_counts(counts, _TOTAL) > _sum_counts(counts, _SKIPPED_IN_TOTAL)
    return True if says_none_failed and some_ran else None


def _is_counts_line(line: str) -> bool:
    return bool(_NUMBER_FIRST_LINE.fullmatch(line) or _WORD_FIRST_LINE.fullmatch(line))


def _parse_counts(line: str) -> dict[str, int]:
    """Return the numbers in a line of counts, by their words."""
    if len(line) > MAX_SUMMARY_CHARS:
        return {}
    if _WORD_FIRST_LINE.fullmatch(line):
        return {word.lower(): int(number) for word, number in _WORD_FIRST_COUNT.findall(line)}
    if _NUMBER_FIRST_LINE.fullmatch(line):
        counts = _NUMBER_FIRST_COUNT.findall(line.partition("(")[0])
        return {word: int(number) for number, word in counts}
    return {}


def _sum_counts(counts: dict[str, int], words: frozenset[str]) -> int:
    return sum(number for word, number in counts.items() if word in words)
