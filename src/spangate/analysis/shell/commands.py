"""Reads the commands of a shell call, each with what it does."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from msgspec.structs import astuple

from spangate.analysis.shell import programs
from spangate.analysis.shell.parser import (
    MAX_SCRIPT_CHARS,
    ShellSyntaxError,
    SimpleCommand,
    parse_script,
)
from spangate.analysis.shell.programs import CheckKind
from spangate.analysis.shell.wrappers import find_inner_script
from spangate.jsonutil import Json, as_text, parse
from spangate.readers.coding_tools import list_patched_files
from spangate.redaction import CUT_MARKER
from spangate.trajectory import Span

MAX_CACHED_CALLS: Final = 2048  # several rules ask about each call of a run


class ShellCommand(SimpleCommand, gc=False):
    """A simple command with what is known of its program. Its paths start from `folder`."""

    name: str = ""  # such as `pytest`, `go test` or `git push`; "" if the line could not be read
    arguments: tuple[str, ...] = ()  # its other words
    kind: CheckKind | None = None
    is_lookup: bool = False
    is_setup: bool = False
    may_edit: bool = True  # it is not known to leave files alone
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    deletes: Sequence[str] = ()

    @property
    def text(self) -> str:
        """The command as it could be typed."""
        return shlex.join(self.words)

    @property
    def is_read_only(self) -> bool:
        """Whether it surely changes nothing."""
        return (self.is_lookup or self.is_setup) and not self.may_edit

    @property
    def may_edit_unknown_files(self) -> bool:
        """Whether it may change files, and its words do not say which."""
        return self.may_edit and not (self.writes or self.deletes)


_UNREADABLE: Final = (ShellCommand((), may_fail_line=True),)


def read_command_line(call: Span) -> str | None:
    """Return what a shell call ran, as text. None for any other call, or if that is lost."""
    if call.command_argument is None or call.input_json is None:
        return None
    return _find_line(call.input_json, call.command_argument)


def list_commands(call: Span) -> Sequence[ShellCommand]:
    """Return the commands of a shell call, and none for any other call.

    A line that is lost, cut or not understood gives one command without a name.
    """
    if call.command_argument is None:
        return ()
    if call.input_json is None or len(call.input_json) > MAX_SCRIPT_CHARS:
        return _UNREADABLE
    return _list_commands(call.input_json, call.command_argument)


def parse_commands(line: Json) -> Sequence[ShellCommand]:
    """Return the commands of a line that is text or a list of words."""
    try:
        return tuple(map(_describe, parse_script(_to_text(line))))
    except ShellSyntaxError:
        return _UNREADABLE


def select_possible_failures(commands: Sequence[ShellCommand]) -> list[ShellCommand]:
    """Return the commands that may have failed their line, other than `cd` and the like."""
    return [each for each in commands if each.may_fail_line and not each.is_setup]


def name_failed_command(call: Span) -> str | None:
    """Return the name of the command that most likely failed a shell call, such as `npm test`."""
    suspects = select_possible_failures(list_commands(call))
    ranked = sorted(suspects, key=lambda each: (each.kind is not None, not each.is_lookup))
    return (ranked[-1].name or None) if ranked else None


def is_same_file(one: str, other: str) -> bool:
    """Return whether two paths may name one file, given that each may start from any folder."""
    return f"/{one}".endswith(f"/{other}") or f"/{other}".endswith(f"/{one}")


@lru_cache(maxsize=MAX_CACHED_CALLS)
def _list_commands(arguments_json: str, argument: str) -> Sequence[ShellCommand]:
    line = _find_line(arguments_json, argument)
    return _UNREADABLE if line is None or CUT_MARKER.search(line) else parse_commands(line)


def _find_line(arguments_json: str, argument: str) -> str | None:
    arguments = parse(arguments_json)
    line = arguments.get(argument) if isinstance(arguments, dict) else arguments
    return _to_text(line) if isinstance(line, str | list) else None


def _to_text(line: Json) -> str:
    if not isinstance(line, list):
        return as_text(line).strip()
    words = list(map(as_text, line))
    inner = find_inner_script(words)
    return inner[0] if inner and inner[1] in ("-c", "-lc") else shlex.join(words)


def _describe(simple: SimpleCommand) -> ShellCommand:
    command = ShellCommand(*astuple(simple))
    name, arguments = command.name, command.arguments = programs.split_name(simple.words)
    if programs.is_setup(name) and not (simple.inputs or simple.outputs):
        command.is_setup, command.may_edit = True, False
        return command
    is_script = name == "test" and simple.words[0] != name  # `bin/test`, and not the shell's own
    command.kind = "tests" if is_script else programs.find_check_kind(name, arguments)
    command.is_lookup = not is_script and programs.is_lookup(name, arguments)
    command.is_setup = programs.is_setup(name)
    reads, writes, deletes = programs.find_file_effects(name, arguments)
    if name in ("apply_patch", "patch", "git apply"):
        files = list_patched_files("\n".join((*arguments, simple.stdin)))
        writes = [path for path, action in files.items() if action != "delete"]
        deletes = [path for path, action in files.items() if action == "delete"]
    command.reads = locate_paths(simple.folder, *reads, *simple.inputs)
    command.writes = locate_paths(simple.folder, *writes, *simple.outputs)
    command.deletes = locate_paths(simple.folder, *deletes)
    is_harmless = programs.leaves_files_alone(name, arguments, command.kind)
    command.may_edit = bool(command.writes) or not is_harmless
    return command


def locate_paths(folder: str, *paths: str) -> Sequence[str]:
    """Return paths that start from a folder as they are seen from where the line started."""
    if not paths:
        return ()
    joined = (
        path if path.startswith(("~", "$")) else posixpath.join(folder, path) for path in paths
    )
    return tuple(map(posixpath.normpath, joined))
