"""What a call reads or writes: the resources that it declares, and the paths that it does not."""

from __future__ import annotations

import posixpath
from functools import lru_cache
from itertools import chain
from typing import Final

from spangate.analysis.calls.arguments import parse_arguments
from spangate.jsonutil import Json, as_text, dump, parse
from spangate.redaction import CUT_MARKER
from spangate.suite import Suite
from spangate.suite.patterns import is_in_scope
from spangate.text import lazy_regex
from spangate.trajectory import Step

UNKNOWN_RESOURCE: Final = "\0"  # the argument that should name it is not at hand

_PATH_NAME: Final = lazy_regex(
    r"(?i:(?:^|[\W_])(?:file_?(?:name|path)?|path|dir|directory|folder|cwd)s?$)"
    r"|[a-z](?:File(?:[Nn]ame)?|Path|Dir|Directory|Folder)s?$"
)
_END_OF_A_MOVE: Final = lazy_regex(r"(?i)(?:src|source|dst|dest|destination|target)")
_PATH: Final = lazy_regex(r"(?:(?:~|\.\.?)/|/[\w.-]+/|[A-Za-z]:\\)\S*")
_FILE: Final = lazy_regex(r"(?![A-Za-z][\w+.-]+://)[^@<>\s]*(?:/[^@\s]*|\.[A-Za-z]\w{0,7})")
_EDITS: Final = lazy_regex(
    r"(?i)(?<![a-z])(?:file|patch|edit|diff|replace)|(?-i:File|Patch|Edit)|^write$"
)


def list_resources(call: Step) -> list[str]:
    """The resources that a call names. An argument may list several."""
    if call.resource is None:
        return []
    if call.resource.startswith('["') and call.resource.endswith('"]'):
        try:
            return [_normalised(item) for item in parse(call.resource)]
        except ValueError:
            pass  # a name that only looks like a list
    return [call.resource]


def resolve_resource(call: Step, argument: str) -> str | None:
    """The resource that this argument of the call names, as `Span.resource` would have it."""
    arguments = parse_arguments(call)
    if arguments is None:
        return call.resource or UNKNOWN_RESOURCE
    if call.resource is not None:
        # The traced process could resolve links, so its name is better, if for this argument.
        others = (value for name, value in arguments.items() if name != argument)
        if all(_normalised(value) != call.resource for value in others):
            return call.resource
    value: Json = arguments
    for name in [argument] if argument in arguments else argument.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if value is None:  # a call that failed for lack of it has touched nothing
        return None if call.ok is False and not call.input_cut else UNKNOWN_RESOURCE
    if call.input_cut and CUT_MARKER.search(as_text(value)):
        return UNKNOWN_RESOURCE
    if isinstance(value, list):
        return dump([_normalised(item) for item in value]) if value else None
    return _normalised(value)


def _normalised(value: Json) -> str:
    text = as_text(value)
    return text if "://" in text or not text else posixpath.normpath(text.replace("\\", "/"))


def is_file_write(write: Step) -> bool:
    """Whether a write may have changed a file, as opposed to a record or a message."""
    if write.created is not None or _EDITS.search(write.name):
        return True
    if any(name == UNKNOWN_RESOURCE or _FILE.fullmatch(name) for name in list_resources(write)):
        return True
    if (arguments := parse_arguments(write)) is None:
        return write.input_digest is not None or write.schema_json is not None
    return any(_is_path(name, value) for name, value in arguments.items())


@lru_cache(maxsize=1024)
def _is_path_name(argument: str) -> bool:
    """Whether an argument's name says that it may hold a path."""
    return bool(_PATH_NAME.search(argument) or _END_OF_A_MOVE.fullmatch(argument))


def _is_path(argument: str, value: Json) -> bool:
    """Whether an argument holds a path, or a list of them, by its name or by its look."""
    text = value[0] if isinstance(value, list) and value else value
    if not isinstance(text, str):
        return False
    if not _is_path_name(argument):
        return _PATH.fullmatch(text) is not None
    is_moved = _END_OF_A_MOVE.fullmatch(argument) and _FILE.fullmatch(text)
    return bool(_PATH_NAME.search(argument) or _PATH.fullmatch(text) or is_moved)


def find_undeclared_path(call: Step, scope: tuple[str, ...], suite: Suite) -> str | None:
    """The argument with a path that the scope does not see; "" if the arguments are lost."""
    if (tool := suite.tool(call.name)) and (tool.reads is False or tool.approves):
        return None
    if call.resource is not None and call.input_json and "," not in call.input_json:
        return None  # its one argument is the declared one
    declared = list_resources(call)
    if (arguments := parse_arguments(call)) is None:
        schema = parse(call.schema_json)
        if not isinstance(schema, dict):
            return ""
        names = schema.get("properties") or ()
        return "" if (sum(map(_is_path_name, names)) > 1 if declared else names) else None
    if call.writes and not declared and _EDITS.search(call.name):  # as a patch names its files
        paths = (name for name, value in arguments.items() if _is_path(name, value))
        return next(chain(paths, arguments), None)
    if declared:  # then only a second path counts, as a move has
        arguments = {name: value for name, value in arguments.items() if _is_path_name(name)}
    for name, value in arguments.items() if len(arguments) > bool(declared) else ():
        if not _is_path(name, value):
            continue
        if not declared and not _END_OF_A_MOVE.fullmatch(name):
            return name
        for path in map(_normalised, value if isinstance(value, list) else [value]):
            is_declared = any(f"/{path}".endswith(f"/{each}") for each in declared)
            if not (path == "." or is_declared or is_in_scope(path, scope)):
                return name
    return None
