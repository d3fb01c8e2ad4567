"""Compares two commands that run tests, by whether one runs all that the other does."""

from __future__ import annotations

import shlex
from typing import Final, NamedTuple

from spangate.jsonutil import Json
from spangate.text import lazy_regex

_COMMAND_ARGUMENT: Final = lazy_regex(r"(?i)(?:command|cmd|argv|args|line|script|code)s?")
# Options of test runners that only change what is printed, and options that leave tests out.
_OUTPUT_OPTION: Final = lazy_regex(
    r"-[qvsx]+|-r(?!un$|ace$)\w+|-j\d+|--|--(?:quiet|verbose|silent|colou?r|bail|no-header|nocapture"
    r"|no-fail-fast|disable-warnings|runInBand|no-?cov\w*)(?:=.*)?"
)
_OUTPUT_VALUE_OPTION: Final = lazy_regex(
    r"-[jn]|--(?:tb|maxfail|durations|verbosity|reporter|parallel|timeout)(?:=.*)?|-count=.*"
)
_FILTER_OPTION: Final = lazy_regex(
    r"-[kmtg]|--?(?:lf|last-failed|deselect|ignore|grep|filter|run|only|skip"
    r"|testPathIgnorePatterns)(?:=.*)?"
)


def is_command_argument(name: str) -> bool:
    """Return whether an argument's name says that it holds a command line or a program."""
    return _COMMAND_ARGUMENT.fullmatch(name) is not None


def covers_command(wide: Json, narrow: Json, *, is_runner: bool = False) -> bool:
    """Return whether one test command runs all that another does, as `pytest` does `pytest a/`.

    `is_runner` says that the first word names the runner in full, with any sub-command.
    """
    one, other = _parse_test_command(wide), _parse_test_command(narrow)
    is_covered = (any(covers_path(ours, each) for ours in one.paths) for each in other.paths)
    covers_paths = not one.paths or (bool(other.paths) and all(is_covered))
    # A bare word after the runner, as in `cargo test parser`, picks some of its tests.
    extra = other.program[len(one.program) :]
    only_picks = is_runner and not any(word.startswith("-") for word in extra)
    same_program = one.program == other.program[: len(one.program)] and (not extra or only_picks)
    return same_program and covers_paths and one.filters <= other.filters


def covers_path(wide: str, narrow: str) -> bool:
    """Return whether one path or test id equals or contains another."""
    folder = wide.removesuffix("...").rstrip("/")
    return folder in (".", narrow) or narrow.startswith((f"{folder}/", f"{folder}::", f"{folder}."))


class _TestCommand(NamedTuple):
    program: list[str]  # with any options that we do not know
    paths: list[str]
    filters: set[tuple[str, str]]  # option and value


def _parse_test_command(command: Json) -> _TestCommand:
    parsed = program, paths, filters = _TestCommand([], [], set())
    words = iter(_split(command))
    for word in words:
        if word == "-m" and len(program) == 1 and "python" in program[0]:
            program.clear()  # `python -m pytest` is `pytest`
        elif _FILTER_OPTION.fullmatch(word):
            takes_value = "=" not in word and word not in ("--lf", "--last-failed")
            filters.add((word, next(words, "") if takes_value else ""))
        elif _OUTPUT_VALUE_OPTION.fullmatch(word):
            if "=" not in word:
                next(words, "")
        elif program and not word.startswith("-") and ("/" in word or "." in word):
            paths.append(word)
        elif not _OUTPUT_OPTION.fullmatch(word):
            program.append(word)
    return parsed


def _split(command: Json) -> list[str]:
    if not isinstance(command, str):
        return list(map(str, command)) if isinstance(command, list) else []
    try:
        return shlex.split(command)
    except ValueError:
        return [command]
