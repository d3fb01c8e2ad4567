"""What a check's output says beyond its exit code."""

import pytest

from spangate.outcomes.testrun_summaries import count_tests
from spangate.runner.checks.command_output import read_verdict_after_exit_0

CARGO = "running 1 test\ntest result: ok. 1 passed; 0 failed; 0 ignored\n\n"


@pytest.mark.parametrize(
    "command, output, passed",
    [
        ("python -m pytest -q", "", None),
        ("pytest -q", "s  [100%]\n1 skipped in 0.01s", None),
        ("pytest -q", "\x1b[32m2 passed\x1b[0m in 0.01s", True),
        ("pytest -qq", "..s  [100%]", True),
        ("pytest -q > log.txt", "", True),
        ("pytest -q | tail", "1 failed, 1 passed in 0.01s", False),
        ("python -m unittest", "Ran 0 tests in 0.000s\n\nOK", None),
        ("python -m unittest", "Ran 1 test in 0.000s\n\nOK (skipped=1)", None),
        ("python -m unittest", "Ran 2 tests in 0.000s\n\nOK (skipped=1)", True),
        ("python check.py", "", True),
        ("ruff check --fix", "Found 1 error (1 fixed, 0 remaining).", True),
        ("ruff check --fix | cat", "Found 2 errors (1 fixed, 1 remaining).", False),
        ("cargo test", f"{CARGO}running 1 test", None),
        ("cargo test", f"{CARGO}running 1 test\ntest result: ok. 0 passed; 1 ignored", True),
        ("sh tests.sh", "1 passed in 0.01s\n=== test session starts ===", None),
        ("pytest -q -s", "3 passed, 1 failed\n.\n3 passed in 0.01s", True),
        ("sh tests.sh", "3 passed, 1 failed\n.\n3 passed in 0.01s", None),
        ("sh tests.sh", "3 passed in 0.01s\n1 failed in 0.01s", False),
    ],
)
def test_exit_code_0_passes_only_if_the_test_runner_agrees(command, output, passed):
    assert read_verdict_after_exit_0(command, output).ok is passed


@pytest.mark.parametrize(
    "output, skipped",
    [
        (".sx [100%]\n=== 1 passed, 1 skipped, 1 xfailed in 0.01s ===", 2),
        ("tests/test_a.py .sx  [100%]", 2),
        ("Ran 4 tests in 0.0s\n\nFAILED (failures=1, skipped=2, expected failures=1)", 3),
        ("Tests:       2 skipped, 3 passed, 5 total", 2),
        ("Tests run: 5, Failures: 0, Errors: 0, Skipped: 1", 1),
        ("# pass 3\n# fail 0\n# skipped 1", 1),
        ("the importer skipped 3 rows\n2 passed in 0.01s", 0),
    ],
)
def test_skipped_tests_are_counted(output, skipped):
    assert count_tests(output).skipped == skipped


@pytest.mark.parametrize(
    "output, ran",
    [
        ("1 failed, 2 passed, 1 skipped, 1 error in 0.01s", 3),
        ("SUBFAILED(n=1) a.py::b\nSUBFAILED(n=2) a.py::b\n3 failed in 0.01s", 1),
        (".Fs [100%]", 2),
        ("Ran 4 tests in 0.0s\n\nFAILED (failures=9, skipped=1)", 3),
        ("5 examples, 2 failures, 1 pending", 4),
        ("99% tests passed, 5 tests failed out of 500", 0),
        (CARGO + CARGO, 2),
    ],
)
def test_tests_that_ran_are_counted(output, ran):
    assert count_tests(output).ran == ran
