"""What a command line among a call's arguments selects, and whether it may edit files."""

from __future__ import annotations

import shlex
from typing import Final

from spangate.analysis.calls.arguments import parse_arguments
from spangate.analysis.calls.tool_config import is_read_only
from spangate.jsonutil import Json
from spangate.text import lazy_regex
from spangate.trajectory import Step

_COMMAND: Final = lazy_regex(r"(?i)(?:command|cmd|argv|args|line|script|code)s?")
_SEPARATOR: Final = lazy_regex(r"&&|\|\||[;|\n]")
_QUOTED: Final = lazy_regex(r"""'[^']*'|"[^"`$]*\"""")
_SILENCED: Final = lazy_regex(r"\d?>(?:&\d|\s*/dev/null)")
_LEAVES_FILES: Final = lazy_regex(
    r"\s*(?:(?:cat|cd|date|diff|echo|grep|head|ls|pwd|rg|sleep|tail|wc|which)"
    r"|git (?:add|branch|commit|diff|log|push|show|status|tag)|gh (?:pr|issue) create)\b[^>`$]*|\s*"
)
# Options of test runners that change what is printed, and ones that leave tests out.
_PRESENTATION: Final = lazy_regex(
    r"-[qvsx]+|-r\w+|--(?:quiet|verbose|tb|colou?r|maxfail|bail)(?:=.*)?"
)
_FILTER: Final = lazy_regex(
    r"-[kmtg]|--?(?:lf|last-failed|deselect|ignore|grep|filter|run|only)(?:=.*)?"
)


def is_command_argument(argument: str) -> bool:
    """Whether an argument's name says that it holds a command line or a program."""
    return _COMMAND.fullmatch(argument) is not None


def may_edit_files(call: Step) -> bool:
    """Whether an undeclared tool ran a command that is not known to leave files as they are."""
    if call.access is not None or is_read_only(call):
        return False
    if (arguments := parse_arguments(call)) is None:
        return call.input_digest is not None
    lines = (_as_line(value) for name, value in arguments.items() if is_command_argument(name))
    bare = (_SILENCED.sub("", _QUOTED.sub("''", line)) for line in lines)
    return not all(
        _LEAVES_FILES.fullmatch(each) for line in bare for each in _SEPARATOR.split(line)
    )


def _as_line(command: Json) -> str:
    return command if isinstance(command, str) else shlex.join(_words(command))


def covers_command(wide: Json, narrow: Json) -> bool:
    """Whether one test command runs all that another does: `pytest`, for `pytest -x tests/a.py`."""
    (program, targets, filters), (other, picked, more) = _parts(wide), _parts(narrow)
    takes_all = bool(picked) and all(any(covers_path(t, each) for t in targets) for each in picked)
    return program == other and (not targets or takes_all) and filters <= more


def covers_path(wide: str, narrow: str) -> bool:
    """Whether one path or test id is another, or holds it."""
    folder = wide.removesuffix("...").rstrip("/")
    return folder in (".", narrow) or narrow.startswith((f"{folder}/", f"{folder}::"))


def _parts(command: Json) -> tuple[list[str], list[str], set[tuple[str, str]]]:
    """The program with the options that we do not know, the paths, and the filters."""
    program: list[str] = []
    targets, filters = [], set()
    words = iter(_words(command))
    for word in words:
        if word == "-m" and len(program) == 1 and "python" in program[0]:
            program.clear()  # `python -m pytest` is `pytest`
        elif _FILTER.fullmatch(word):
            takes_value = "=" not in word and word not in ("--lf", "--last-failed")
            filters.add((word, next(words, "") if takes_value else ""))
        elif program and not word.startswith("-") and ("/" in word or "." in word):
            targets.append(word)
        elif not _PRESENTATION.fullmatch(word):
            program.append(word)
    return program, targets, filters


def _words(command: Json) -> list[str]:
    if not isinstance(command, str):
        return list(map(str, command)) if isinstance(command, list) else []
    try:
        return shlex.split(command)
    except ValueError:
        return [command]
