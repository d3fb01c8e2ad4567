"""Reads a command line among a call's arguments: whether it edits files, and what it tests."""

from __future__ import annotations

import shlex
from typing import Final, NamedTuple

from spangate.analysis.calls.arguments import parse_arguments
from spangate.analysis.calls.tool_config import is_read_only
from spangate.jsonutil import Json
from spangate.text import lazy_regex
from spangate.trajectory import Step

_COMMAND_ARGUMENT: Final = lazy_regex(r"(?i)(?:command|cmd|argv|args|line|script|code)s?")
_SEPARATOR: Final = lazy_regex(r"&&|\|\||[;|\n]")
_QUOTED: Final = lazy_regex(r"""'[^']*'|"[^"`$]*\"""")
_HARMLESS_REDIRECT: Final = lazy_regex(r"\d?>(?:&\d|\s*/dev/null)")
_NON_EDITING_COMMAND: Final = lazy_regex(
    r"\s*(?:(?:cat|cd|date|diff|echo|grep|head|ls|pwd|rg|sleep|tail|wc|which)"
    r"|git (?:add|branch|commit|diff|log|push|show|status|tag)|gh (?:pr|issue) create)\b[^>`$]*|\s*"
)
# Options of test runners that only change what is printed, and options that leave tests out.
_OUTPUT_OPTION: Final = lazy_regex(
    r"-[qvsx]+|-r\w+|--(?:quiet|verbose|tb|colou?r|maxfail|bail)(?:=.*)?"
)
_FILTER_OPTION: Final = lazy_regex(
    r"-[kmtg]|--?(?:lf|last-failed|deselect|ignore|grep|filter|run|only)(?:=.*)?"
)


def is_command_argument(name: str) -> bool:
    """Return whether an argument's name says that it holds a command line or a program."""
    return _COMMAND_ARGUMENT.fullmatch(name) is not None


def may_edit_files(call: Step) -> bool:
    """Return whether an undeclared tool ran a command that is not known to leave files alone."""
    if call.access is not None or is_read_only(call):
        return False
    if (arguments := parse_arguments(call)) is None:
        return call.input_digest is not None
    lines = (_join(value) for name, value in arguments.items() if is_command_argument(name))
    unquoted = (_HARMLESS_REDIRECT.sub("", _QUOTED.sub("''", line)) for line in lines)
    commands = (command for line in unquoted for command in _SEPARATOR.split(line))
    return not all(map(_NON_EDITING_COMMAND.fullmatch, commands))


def covers_command(wide: Json, narrow: Json) -> bool:
    """Return whether one test command runs all that another does, as `pytest` does `pytest a/`."""
    one, other = _parse_test_command(wide), _parse_test_command(narrow)
    is_covered = (any(covers_path(ours, each) for ours in one.paths) for each in other.paths)
    covers_paths = not one.paths or (bool(other.paths) and all(is_covered))
    return one.program == other.program and covers_paths and one.filters <= other.filters


def covers_path(wide: str, narrow: str) -> bool:
    """Return whether one path or test id equals or contains another."""
    folder = wide.removesuffix("...").rstrip("/")
    return folder in (".", narrow) or narrow.startswith((f"{folder}/", f"{folder}::"))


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
        elif program and not word.startswith("-") and ("/" in word or "." in word):
            paths.append(word)
        elif not _OUTPUT_OPTION.fullmatch(word):
            program.append(word)
    return parsed


def _join(command: Json) -> str:
    return command if isinstance(command, str) else shlex.join(_split(command))


def _split(command: Json) -> list[str]:
    if not isinstance(command, str):
        return list(map(str, command)) if isinstance(command, list) else []
    try:
        return shlex.split(command)
    except ValueError:
        return [command]
