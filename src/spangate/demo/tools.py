"""The demo agent's tools and its acceptance check. They work on the trial's real files."""

from __future__ import annotations

import sys
import unittest
from pathlib import Path
from typing import Any

import spangate


@spangate.tool(reads="path")
def read_file(path: str) -> str:
    """Return a file's text."""
    return Path(path).read_text(encoding="utf-8")


@spangate.tool(writes="path")
def apply_patch(path: str, old: str, new: str) -> str:
    """Replace the text `old` in a file."""
    text = Path(path).read_text(encoding="utf-8")
    if old not in text:
        raise ValueError(f"invalid patch: {path} does not hold that text")
    Path(path).write_text(text.replace(old, new), encoding="utf-8")
    return f"patched {path}"


@spangate.tool(checks=True)
def run_tests() -> dict[str, Any]:
    """Run the tests, and return whether they passed and what failed."""
    failures = _collect_failures()
    return {"passed": not failures, "failures": failures}


def tests_pass() -> bool:
    """Return whether the tests pass. The runner calls this check after restoring them."""
    if failures := _collect_failures():
        print(*failures, sep="\n")
    return not failures


def _collect_failures() -> list[str]:
    """Run the workspace's tests on its current sources, and return a line for each failure."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path.cwd()))
    for name in [name for name in sys.modules if name.startswith(("src", "test_"))]:
        del sys.modules[name]
    result = unittest.TestResult()
    unittest.TestLoader().discover("tests").run(result)
    reports = [report for _, report in result.failures + result.errors]
    lines = [next(line for line in r.splitlines() if "Error" in line[:30]) for r in reports]
    return lines if result.testsRun else ["no test ran"]
