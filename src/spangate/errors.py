"""Exit codes, and the errors that are the user's to fix, as opposed to our own crashes."""

from __future__ import annotations

from enum import IntEnum
from importlib.util import find_spec
from os import PathLike


class ExitCode(IntEnum):
    """The exit codes of every command. A crash of spangate's own exits with 1."""

    OK = 0
    WARNING = 2
    BAD_INPUT = 3
    BLOCK = 4
    INTERRUPTED = 130


class InputError(ValueError):
    """Bad input or usage. The command line prints it without a traceback and exits 3."""

    def __init__(
        self,
        problem: str,
        *,
        file: str | PathLike[str] | None = None,
        line: int | None = None,
        remedy: str | None = None,
    ) -> None:
        place = "" if file is None else f"{file}: " if line is None else f"{file}:{line}: "
        super().__init__(f"{place}{problem}" + (f". {remedy}" if remedy else ""))


class Blocked(PermissionError):
    """The guard stopped a call before it ran. `code` is the failure code."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(f"Blocked: {reason}")
        self.code, self.reason = code, reason

    def __reduce__(self) -> tuple[type[Blocked], tuple[str, str]]:
        return type(self), (self.code, self.reason)


class BudgetExceeded(Blocked):
    """The run is over its budget, so every further step is blocked too."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise an error that gives the install command if a module of this extra is missing."""
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"this needs the '{extra}' extra ({module} is not installed)",
                remedy=f"Run: pip install 'spangate[{extra}]'",
            )
