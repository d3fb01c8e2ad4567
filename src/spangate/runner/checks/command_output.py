"""Reads what a `run` check printed, since exit code 0 alone does not show that its tests passed."""

from __future__ import annotations

import re
from typing import Final

from spangate.outcomes import DeclaredVerdict, confirm_success
from spangate.outcomes.testrun_summaries import (
    SummaryCounts,
    count_tests,
    read_last_summary,
    read_summaries,
)
from spangate.runner.checks.file_ownership import CHECK_WORDS
from spangate.text import pluralize

_PLAIN_RUNNER_CALL: Final = (
    r"(?:cd \S+ && )?(?:\w+=\S* )*(?:\S*python[\d.]* (?:-\w+ )*-m )?"
    r"(?:pytest|unittest)(?: [^|&;>\n]*)?"
)
_OPTION_WITHOUT_SUMMARY: Final = r"\s(--co\b|--collect-only|--version|--help|no:terminal)"
_MAKE_DID_NOTHING: Final = r"g?make: (Nothing to be done for .*|\S+ is up to date\.)"


def read_verdict_after_exit_0(command: str, output: str) -> DeclaredVerdict:
    """Return whether a command that exited with code 0 has passed, by what it printed.

    A pipe can hide a failure, and the code under test can end a test runner early.
    """
    is_plain_call = _is_plain_runner_call(command)
    if is_plain_call and read_last_summary(output):
        return DeclaredVerdict(True)
    if re.fullmatch(_MAKE_DID_NOTHING, output) and CHECK_WORDS.search(output):
        return DeclaredVerdict(None, "make ran nothing. Declare the check's target as .PHONY")
    but = "it exited with code 0, but"
    if (passed := confirm_success(output)) is False:
        return DeclaredVerdict(False, f"{but} its output says that tests failed")
    if read_summaries(output) is False:
        return DeclaredVerdict(
            None,
            f"{but} a line before its last summary says that tests failed. "
            "Give each test runner a check of its own, or hide what the tests print",
        )
    # pytest with `-qq` shows its progress, and no summary.
    if passed is None or (is_plain_call and "[100%]" not in output):
        return DeclaredVerdict(None, f"{but} its tests end with no summary of passes")
    return DeclaredVerdict(True)


def needs_test_count(command: str, output: str, *, calls_runner: bool) -> bool:
    """Return whether a passing command's number of tests should be compared with the snapshot's."""
    # Some runners, such as Gradle, pass with a summary but count their tests only when one fails.
    return any(_count_tests(command, output)) or (calls_runner and not read_summaries(output))


def describe_missing_tests(command: str, output: str, snapshot_output: str) -> str | None:
    """Say how a passing command ran fewer tests than it does on the snapshot, if it did."""
    now, before = _count_tests(command, output), _count_tests(command, snapshot_output)
    had_tests = any(before) or confirm_success(snapshot_output) is not None
    if had_tests and now.skipped > before.skipped:
        return (
            f"it skipped {pluralize(now.skipped, 'test')} or expected them to fail, against "
            f"{before.skipped} on the untouched snapshot. If that is right, leave those out of its "
            "command"
        )
    if now.ran < before.ran:
        return (
            f"it reports {pluralize(now.ran, 'test')}, against {before.ran} on the untouched "
            "snapshot. See that it prints its summary. If the agent may remove tests, list the "
            'file that makes them as "!FILE" under its `restore`'
        )
    return None


def disable_early_stop(command: str) -> str:
    """Return the command, changed to reach every test even if some fail, where we know how."""
    if _is_plain_runner_call(command) and "unittest" not in command:
        return f"{command.strip()} --maxfail=0 --continue-on-collection-errors"
    return command


def _count_tests(command: str, output: str) -> SummaryCounts:
    """Count the reported tests. A plain call's tests may print summaries, so its last counts."""
    return count_tests(output, last_only=_is_plain_runner_call(command))


def _is_plain_runner_call(command: str) -> bool:
    """Return whether the command is pytest or unittest alone, so its output ends in a summary."""
    is_plain = re.fullmatch(_PLAIN_RUNNER_CALL, command.strip()) is not None
    return is_plain and not re.search(_OPTION_WITHOUT_SUMMARY, command)
