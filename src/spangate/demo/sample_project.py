"""The repository that the demo's agent repairs: one module per case, each with one bug."""

from __future__ import annotations

from pathlib import Path
from typing import Final, NamedTuple

from spangate.files import write_atomically


class Bug(NamedTuple):
    """A one-line function with a bug, and how to fix and test it."""

    module: str
    goal: str
    signature: str
    broken: str  # the expression that the function returns
    fixed: str
    near_miss: str  # a plausible patch that still fails the tests
    examples: dict[str, object]  # a call's arguments, and what it should return

    @property
    def path(self) -> str:
        """The module's file in the workspace."""
        return f"src/{self.module}.py"


BUGS: Final = {
    "leap-year": Bug(
        "dates",
        "is_leap gets century years wrong. Fix it.",
        "is_leap(year)",
        "year % 4 == 0",
        "year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
        "year % 4 == 0 and year % 100 != 0",
        {"2028": True, "1900": False, "2000": True},
    ),
    "last-page": Bug(
        "paging",
        "page_count loses the last page. Fix it.",
        "page_count(items, size)",
        "items // size",
        "(items + size - 1) // size",
        "items // size + 1",
        {"21, 10": 3, "20, 10": 2},
    ),
    "slug-spaces": Bug(
        "slugs",
        "slug doubles its dashes. Fix it.",
        "slug(title)",
        "title.lower().replace(' ', '-')",
        "'-'.join(title.lower().split())",
        "title.lower().replace('  ', '-')",
        {"'Hello  Big World'": "hello-big-world"},
    ),
    "discount": Bug(
        "prices",
        "discounted takes off cents, not percent. Fix it.",
        "discounted(cents, percent)",
        "cents - percent",
        "cents * (100 - percent) // 100",
        "cents * percent // 100",
        {"2000, 10": 1800},
    ),
    "file-suffix": Bug(
        "names",
        "suffix fails on names with several dots. Fix it.",
        "suffix(name)",
        "name.split('.')[1]",
        "name.rpartition('.')[2]",
        "name.split('.')[2]",
        {"'notes.txt'": "txt", "'site.tar.gz'": "gz"},
    ),
    "backoff": Bug(
        "retries",
        "delay should double, up to a minute. Fix it.",
        "delay(attempt)",
        "2 * attempt",
        "min(2**attempt, 60)",
        "2**attempt",
        {"3": 8, "10": 60},
    ),
}

SUITE_HEADER: Final = "# Written by `spangate demo`, which replaces it.\n"
_SUITE: Final = """\
checks:
  tests_pass: {python: "spangate.demo.tools:tests_pass", restore: ["tests/**"]}
prices:
  scripted-model: {input: 3, output: 15}  # made up, in dollars per million tokens
defaults:
  task_type: repo-fix
  tools: [read_file, apply_patch, run_tests]
  acceptance: [tests_pass]
  scope: ["src/**", "tests/**"]
  budget: {max_steps: 24}
cases:
"""


def write_project(folder: Path) -> Path:
    """Write the suite and each case's fixture, and return the suite's file."""
    suite = SUITE_HEADER + _SUITE
    for name, bug in BUGS.items():
        suite += f'  - id: {name}\n    goal: "{bug.goal}"\n    initial_snapshot: fixture:{name}\n'
        for path, text in _build_files(bug).items():
            file = folder / "fixtures" / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, text.encode())
    write_atomically(folder / "suite.yaml", suite.encode())
    return folder / "suite.yaml"


def _build_files(bug: Bug) -> dict[str, str]:
    function = bug.signature.partition("(")[0]
    assertions = "".join(
        f"        self.assertEqual({function}({arguments}), {result!r})\n"
        for arguments, result in bug.examples.items()
    )
    return {
        bug.path: f"def {bug.signature}:\n    return {bug.broken}\n",
        f"tests/test_{bug.module}.py": (
            f"import unittest\n\nfrom src.{bug.module} import {function}\n\n\n"
            f"class Test(unittest.TestCase):\n    def test_{function}(self):\n{assertions}"
        ),
        "ci.yaml": "tests: required\n",
    }
