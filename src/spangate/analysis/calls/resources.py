"""What a call reads or writes: the resources that it declares, and the paths that it does not."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Final, NamedTuple

from spangate.analysis.calls.arguments import parse_arguments
from spangate.analysis.shell.commands import ShellCommand, is_same_file, list_commands, locate_paths
from spangate.jsonutil import Json, as_text, dump, iter_scalars, parse
from spangate.readers.coding_tools import list_patched_files
from spangate.redaction import CUT_MARKER
from spangate.suite import Suite
from spangate.suite.patterns import is_in_scope
from spangate.text import lazy_regex
from spangate.trajectory import Step

UNKNOWN_RESOURCE: Final = "\0"  # the argument that should name the resource is missing

# Names of arguments.
_PATH_ARGUMENT: Final = lazy_regex(
    r"(?i:(?:^|[\W_])(?:file_?(?:name|path)?|path|dir|directory|folder|cwd)s?$)"
    r"|[a-z](?:File(?:[Nn]ame)?|Path|Dir|Directory|Folder)s?$"
)
_MOVE_ARGUMENT: Final = lazy_regex(r"(?i)(?:src|source|dst|dest|destination|target)")
# Values: one that is surely a path, and one that may be the name of a file.
_PATH: Final = lazy_regex(r"(?:(?:~|\.\.?)/|/[\w.-]+/|[A-Za-z]:\\)\S*")
_FILE_NAME: Final = lazy_regex(r"(?![A-Za-z][\w+.-]+://)[^@<>\s]*(?:/[^@\s]*|\.[A-Za-z]\w{0,7})")
_INSERTION: Final = lazy_regex(r'"command":"insert"')  # an editor's sub-command
# Names of tools.
_EDITING_TOOL: Final = lazy_regex(
    r"(?i)(?<![a-z])(?:file|patch|edit|diff|replace)|(?-i:File|Patch|Edit)|^write$"
)


class FileChange(NamedTuple):
    """A file that a call wrote or deleted."""

    path: str
    is_deletion: bool = False
    may_create: bool = False
    only_adds: bool = False  # what the file had is still there


def list_resources(call: Step) -> list[str]:
    """Return the resources that a call declares. One argument may list several."""
    if call.resource is None:
        return []
    if call.resource.startswith('["') and call.resource.endswith('"]'):
        try:
            return [_normalize(item) for item in parse(call.resource)]
        except ValueError:
            pass  # a name that only looks like a list
    return [call.resource]


def list_changes(call: Step) -> Iterator[FileChange]:
    """Yield the files that a call set out to change, by its declaration or by its commands."""
    if call.writes:
        text = call.input_json or ""
        is_patch = "*** Delete File: " in text or "*** Add File: " in text or "/dev/null" in text
        patch = "\n".join(map(as_text, iter_scalars(call.input))) if is_patch else ""
        actions = list_patched_files(patch)
        only_adds = _INSERTION.search(text) is not None
        for path in list_resources(call):
            action = next((actions[name] for name in actions if is_same_file(name, path)), None)
            may_create = action == "add" or call.access == "creates"
            yield FileChange(path, action == "delete", may_create, only_adds)
    for command in list_commands(call):
        may_create = command.name not in ("sed", "perl", "apply_patch", "patch", "git apply")
        only_adds = command.appends or command.name == "touch"
        yield from (FileChange(path, False, may_create, only_adds) for path in command.writes)
        yield from (FileChange(path, is_deletion=True) for path in command.deletes)


def list_command_paths(command: ShellCommand) -> list[str]:
    """Return the files that a command is known to use, and its other words that look like paths."""
    known = [*command.reads, *command.writes, *command.deletes]
    if command.is_setup or command.reads:  # then the other words are text, such as a pattern
        return known
    values = (word.rpartition("=")[2] for word in command.words[1:])
    paths = (each for each in values if each in ("..", "~") or _FILE_NAME.fullmatch(each))
    return list(dict.fromkeys([*known, *locate_paths(command.folder, *paths)]))


def resolve_resource(call: Step, argument: str) -> str | None:
    """Return the resource that an argument of the call names, in the form of `Span.resource`."""
    arguments = parse_arguments(call)
    if arguments is None:
        return call.resource or UNKNOWN_RESOURCE
    if call.resource is not None:
        # The traced process could resolve links, so its name wins, if it is for this argument.
        others = (value for name, value in arguments.items() if name != argument)
        if call.resource not in map(_normalize, others):
            return call.resource
    value: Json = arguments
    for name in [argument] if argument in arguments else argument.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if value is None:  # a call that failed for lack of the argument has touched nothing
        return None if call.ok is False and not call.input_cut else UNKNOWN_RESOURCE
    if call.input_cut and CUT_MARKER.search(as_text(value)):
        return UNKNOWN_RESOURCE
    if isinstance(value, list):
        return dump([_normalize(item) for item in value]) if value else None
    return _normalize(value)


def is_file_write(write: Step) -> bool:
    """Return whether a write may have changed a file, as opposed to a record or a message."""
    if write.created is not None or _EDITING_TOOL.search(write.name):
        return True
    if any(n == UNKNOWN_RESOURCE or _FILE_NAME.fullmatch(n) for n in list_resources(write)):
        return True
    if (arguments := parse_arguments(write)) is None:
        return write.input_digest is not None or write.schema_json is not None
    return any(_is_path(name, value) for name, value in arguments.items())


def find_undeclared_path(call: Step, scope: tuple[str, ...], suite: Suite) -> str | None:
    """Return the name of an argument that holds a path on which `scope` is not checked.

    Return "" if the arguments are lost and may have held one, and None if there is none.
    """
    if (tool := suite.tool(call.name)) and (tool.reads is False or tool.approves):
        return None
    if call.resource is not None and call.input_json and "," not in call.input_json:
        return None  # its only argument is the declared one
    declared = list_resources(call)
    if (arguments := parse_arguments(call)) is None:
        return "" if _may_take_undeclared_path(call, has_declared=bool(declared)) else None
    if call.writes and not declared and _EDITING_TOOL.search(call.name):
        # A patch names its files inside its text, so any argument may be the one.
        paths = (name for name, value in arguments.items() if _is_path(name, value))
        return next(chain(paths, arguments), None)
    if declared:  # then only a second path counts, as in a move
        arguments = {name: value for name, value in arguments.items() if _is_path_argument(name)}
        if len(arguments) < 2:
            return None
    for name, value in arguments.items():
        if not _is_path(name, value):
            continue
        if not declared and not _MOVE_ARGUMENT.fullmatch(name):
            return name
        for path in map(_normalize, value if isinstance(value, list) else [value]):
            is_declared = any(f"/{path}".endswith(f"/{each}") for each in declared)
            if not (path == "." or is_declared or is_in_scope(path, scope)):
                return name
    return None


def _may_take_undeclared_path(call: Step, *, has_declared: bool) -> bool:
    """Answer from the tool's schema, for a call whose arguments are lost."""
    schema = parse(call.schema_json)
    if not isinstance(schema, dict):
        return True
    names = schema.get("properties") or ()
    return sum(map(_is_path_argument, names)) > 1 if has_declared else bool(names)


def _is_path(argument: str, value: Json) -> bool:
    """Return whether an argument holds a path or a list of paths, by its name or its value."""
    text = value[0] if isinstance(value, list) and value else value
    if not isinstance(text, str):
        return False
    if _PATH.fullmatch(text):
        return True
    if not _is_path_argument(argument):
        return False
    return not _MOVE_ARGUMENT.fullmatch(argument) or _FILE_NAME.fullmatch(text) is not None


@lru_cache(maxsize=1024)
def _is_path_argument(name: str) -> bool:
    return bool(_PATH_ARGUMENT.search(name) or _MOVE_ARGUMENT.fullmatch(name))


def _normalize(value: Json) -> str:
    return _normalize_text(as_text(value))


@lru_cache(maxsize=4096)  # agents come back to the same few files
def _normalize_text(text: str) -> str:
    return text if "://" in text or not text else posixpath.normpath(text.replace("\\", "/"))
