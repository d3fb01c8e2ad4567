"""Lets a reader say what its agent's own tools do, so that rules work with no suite.

    TOOLS = {
        "Read": Read("file_path"),
        "Grep": Read(),
        "Edit": Edit("file_path"),
        "Write": Write("file_path"),
        "apply_patch": Patch("input"),
        "editor": Editor("command", {"view": Read("path"), "create": Write("path")}),
        "Bash": Shell("command"),
    }
    declare_tools(run.spans, TOOLS, folder=cwd)  # once the run has all its results

Where versions of a tool name an argument differently, list the names: `Read("path", "file_path")`.
"""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Final

from spangate.jsonutil import Json, dump
from spangate.outcomes import classify_error
from spangate.outcomes.failure_words import MAX_STATUS_MESSAGE_CHARS
from spangate.stored_names import EXIT_CODE
from spangate.text import lazy_regex
from spangate.trajectory import Span

_PATCHED_FILE: Final = lazy_regex(
    r"(?m)^\*\*\* (?P<action>Add|Update|Delete|Move) (?:File|to): *(?P<path>.*\S)"
    r"|^--- (?:a/)?(?P<old>[^\t\r\n]+).*\n\+\+\+ (?:b/)?(?P<new>[^\t\r\n]+)"  # a unified diff
)
_OVERWROTE: Final = lazy_regex(r"(?i)\boverwrote\b|\bhas been updated\b")


class ToolMeaning(ABC):
    """What one of an agent's tools does, with the names of the argument that says on what."""

    def __init__(self, *arguments: str) -> None:
        self._names = arguments

    @abstractmethod
    def declare(self, call: Span, arguments: Json, folder: str | None) -> None:
        """Record on a call what it did."""

    def _find_value(self, arguments: Json) -> Json:
        """Return the argument's value. A tool that takes free text has no other argument."""
        if not isinstance(arguments, dict):
            return arguments if self._names else None
        return next(filter(None, map(arguments.get, self._names)), None)


class Read(ToolMeaning):
    """Reads the file or files that its argument names. With none, it only changes nothing."""

    def declare(self, call: Span, arguments: Json, folder: str | None) -> None:
        """Mark the call as a read."""
        call.coding_tool, call.access = "read", "reads"
        call.resource = _to_resource(self._find_value(arguments), folder)


class Edit(ToolMeaning):
    """Changes a part of a file that exists."""

    def declare(self, call: Span, arguments: Json, folder: str | None) -> None:
        """Mark the call as a write."""
        call.coding_tool, call.access = "edit", "writes"
        call.resource = _to_resource(self._find_value(arguments), folder)


class Write(ToolMeaning):
    """Writes or creates a whole file."""

    def declare(self, call: Span, arguments: Json, folder: str | None) -> None:
        """Mark the call as creating its file, unless its result says that the file was there."""
        has_overwritten = _OVERWROTE.search(call.output_json or "", 0, 400)
        call.coding_tool, call.access = "write", "writes" if has_overwritten else "creates"
        call.resource = _to_resource(self._find_value(arguments), folder)


class Patch(ToolMeaning):
    """Applies a patch that names its own files: a unified diff, or `*** Begin Patch`."""

    def declare(self, call: Span, arguments: Json, folder: str | None) -> None:
        """Mark the call as a write of each file in the patch."""
        patch = self._find_value(arguments)
        files = list_patched_files(patch) if isinstance(patch, str) else {}
        call.coding_tool = "edit"
        call.access = "creates" if set(files.values()) == {"add"} else "writes"
        call.resource = _to_resource(list(files), folder)


class Editor(ToolMeaning):
    """Does one of several things, by the sub-command in an argument."""

    def __init__(self, argument: str, commands: Mapping[str, ToolMeaning]) -> None:
        super().__init__(argument)
        self._commands = commands

    def declare(self, call: Span, arguments: Json, folder: str | None) -> None:
        """Mark the call as its sub-command says. An unknown one stays undeclared."""
        command = self._find_value(arguments)
        if isinstance(command, str) and command in self._commands:
            self._commands[command].declare(call, arguments, folder)


class Shell(ToolMeaning):
    """Runs the command in its argument, which is text or a list of words.

    The call's `ok` is taken for the command's exit status, so a call that only returned, with no
    exit code, is made unknown. Give `trusts_ok=True` if the agent's log flags every status but 0.
    """

    def __init__(self, *arguments: str, trusts_ok: bool = False) -> None:
        super().__init__(*arguments)
        self._trusts_ok = trusts_ok

    def declare(self, call: Span, arguments: Json, folder: str | None) -> None:
        """Mark the call as a shell command."""
        given = (name for name in self._names if isinstance(arguments, dict) and name in arguments)
        call.coding_tool, call.command_argument = "shell", next(given, self._names[0])
        if call.ok and not self._trusts_ok and EXIT_CODE not in call.attributes:
            call.ok = None
        # A word such as "timeout" deep in a program's output does not say why that failed.
        first_line, _, rest = (call.error_message or "").partition("\n")
        is_long = len(rest) > MAX_STATUS_MESSAGE_CHARS and call.error_code != "INTERNAL"
        if is_long and call.error_code == classify_error(None, call.error_message):
            call.error_code = classify_error(None, first_line)


# Anthropic's text editor tool, which SWE-agent, OpenHands and Inspect each have a copy of.
STR_REPLACE_EDITOR: Final = Editor(
    "command",
    {"view": Read("path"), "create": Write("path")}
    | dict.fromkeys(("str_replace", "insert", "undo_edit"), Edit("path")),
)


def declare_tools(
    spans: Iterable[Span], tools: Mapping[str, ToolMeaning], folder: str | None = None
) -> None:
    """Record what each call of these tools did. Paths inside `folder` become relative to it."""
    for span in spans:
        if span.kind == "tool" and (meaning := tools.get(span.name)):
            meaning.declare(span, span.input, folder)


def list_patched_files(patch: str) -> dict[str, str]:
    """Return the files that a patch names, each with "add", "update" or "delete"."""
    files = {}
    for match in _PATCHED_FILE.finditer(patch):
        if match["path"]:
            files[match["path"]] = match["action"].lower().replace("move", "add")
        elif match["new"] == "/dev/null":
            files[match["old"]] = "delete"
        else:
            files[match["new"]] = "add" if match["old"] == "/dev/null" else "update"
    return files


def _to_resource(paths: Json, folder: str | None) -> str | None:
    """Return a path, or a list of paths, in the form of `Span.resource`."""
    prefix = f"{_normalize(folder).rstrip('/')}/" if folder else ""
    names = [
        f"{_normalize(path)}/".removeprefix(prefix)[:-1] or "."
        for path in (paths if isinstance(paths, list) else [paths])
        if path and isinstance(path, str)
    ]
    return dump(names) if len(names) > 1 else next(iter(names), None)


def _normalize(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))
