"""Parses YAML 1.2 within limits on size, and finds the line of a value."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, ClassVar

import yaml

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.jsonutil import Json

MAX_DEPTH = 64
MAX_VALUES = 5_000_000  # with aliases expanded

# YAML 1.2's plain scalars. Under 1.1 `no` is false, `12:30` is 750 and a date is not a string,
# and none of those would equal the argument that a tool was given.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]{1,2})",
    "merge": r"<<",
}


class _Loader(yaml.CSafeLoader):
    """Reads scalars as YAML 1.2 does, takes keys as strings, and refuses duplicate keys."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{form})$"))
            for tag, form in _SCALARS.items()
        ]
    }
    # A case is digested and sent to its trials as JSON, which has none of these types.
    yaml_constructors: ClassVar[dict[Any, Any]] = {
        **yaml.CSafeLoader.yaml_constructors,
        "tag:yaml.org,2002:timestamp": yaml.CSafeLoader.construct_yaml_str,
        "tag:yaml.org,2002:binary": yaml.CSafeLoader.construct_yaml_str,
        "tag:yaml.org,2002:set": lambda loader, node: list(loader.construct_mapping(node)),
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    problem = f"duplicate key `{key.value}`"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, file: StrPath) -> Json:
    """Return the value of a YAML text that was read from `file`."""
    try:
        _enforce_limits(text, file)
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"not valid YAML or JSON: {getattr(error, 'problem', error)}",
            file=file,
            line=mark.line + 1 if mark else None,
            remedy=_suggest_remedy(text, mark.line if mark else 0),
        ) from None


def _suggest_remedy(whole: str, line: int) -> str:
    text = "".join(whole.splitlines()[line : line + 1])
    if text.startswith("```"):
        return "Remove the Markdown fence"
    if text.lstrip().startswith("//"):
        return "Remove the comment, or start it with #"
    return "Check the indentation (spaces, not tabs), and quote text with `:` or `*`"


def _enforce_limits(text: str, file: StrPath) -> None:
    """Count the values before building them, as a few lines of aliases can expand to a billion."""
    total, sizes = 0, dict[str | None, int]()
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # until it closes, an alias to it is a cycle
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > MAX_VALUES or len(open_collections) > MAX_DEPTH:
            problem = f"over the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values"
            line = event.start_mark.line + 1 if event.start_mark else None
            raise InputError(problem, file=file, line=line)


def find_line(text: str, path: Sequence[str | int]) -> int | None:
    """Return the line of the value at `path`, or of as much of the path as exists."""
    try:
        node = marked = yaml.compose(text, _Loader)
    except yaml.YAMLError:
        return None
    for part in path:
        if isinstance(node, yaml.MappingNode):
            pairs = ((key, value) for key, value in node.value if key.value == part)
            marked, node = next(pairs, (marked, None))
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            marked = node = node.value[part]
    return marked.start_mark.line + 1 if marked else None
