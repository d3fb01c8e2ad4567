"""Adds a case to a suite file by inserting text, so that its comments and layout stay."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Sequence
from pathlib import Path
from textwrap import indent
from typing import Any, Final

import yaml

from spangate.errors import InputError
from spangate.files import write_atomically
from spangate.jsonutil import Json
from spangate.suite.data_files import is_data_file
from spangate.suite.model import Suite

_UNPRINTABLE_IN_YAML: Final = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def add_cases(file: Path, *cases: dict[str, Json]) -> None:
    """Append cases. The file is replaced only if the result loads, with its other cases intact."""
    if is_data_file(file):
        remedy = f"Name a suite file that says `cases: {file.name}`"
        raise InputError("a case cannot be added to a data file", file=file, remedy=remedy)
    file = file.resolve()
    raw = file.read_bytes() if file.exists() else b""
    before = Suite.load(file).cases if raw.strip() else ()
    text = raw.decode("utf-8-sig")
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n")
    if not text.strip():
        text = '{"cases": []}\n' if file.suffix == ".json" else "cases:\n"
    byte_order_mark = codecs.BOM_UTF8 if raw.startswith(codecs.BOM_UTF8) else b""

    def validate(draft: Path) -> None:
        after = Suite.load(draft).cases
        added = [case.id for case in after[len(before) :]]
        if after[: len(before)] != before or added != [case["id"] for case in cases]:
            raise ValueError

    try:
        content = byte_order_mark + _insert_cases(text, cases).replace("\n", newline).encode()
        write_atomically(file, content, validate=validate)
    except (ValueError, IndexError, yaml.YAMLError):
        remedy = "Nothing was changed. List its cases under `cases:`, or name another file"
        raise InputError(
            "a case cannot be added to this layout", file=file, remedy=remedy
        ) from None


def _insert_cases(text: str, cases: Sequence[dict[str, Json]]) -> str:
    # JSON may be indented with tabs, which YAML refuses; a space keeps every position.
    root: Any = yaml.compose(text.replace("\t", " "), yaml.SafeLoader)
    node: Any = root
    if isinstance(root, yaml.MappingNode):
        entries = {key.value: value for key, value in root.value}
        if "cases" not in entries:
            return _insert_cases(_add_case_list(text, root, is_case="id" in entries), cases)
        node = entries["cases"]
    if isinstance(node, yaml.ScalarNode) and node.tag.endswith(":str"):
        return _insert_cases(_make_path_a_list(text, root, node), cases)
    if not isinstance(node, yaml.SequenceNode):  # `cases:` with nothing under it
        text = text[: node.start_mark.index] + text[node.end_mark.index :]
        return _insert_lines(text, node.start_mark.index, _format_yaml(cases, 2))
    if not node.flow_style:
        dash = text.rindex("-", 0, node.value[-1].start_mark.index)
        column = dash - text.rfind("\n", 0, dash) - 1
        return _insert_lines(
            text, _find_end(node), _format_yaml(cases, min(column, node.start_mark.column))
        )
    if not node.value and not root.flow_style:
        head = text[: node.start_mark.index].rstrip(" ")
        return _insert_lines(head + text[node.end_mark.index :], len(head), _format_yaml(cases, 2))
    at = _find_end(node.value[-1]) if node.value else node.start_mark.index + 1
    margin = " " * (node.value[-1].start_mark.column if node.value else 2)
    item = indent(",\n".join(_format_json(case, 2) for case in cases), margin)
    return f"{text[:at]}{',' if node.value else ''}\n{item}{text[at:]}"


def _add_case_list(text: str, root: yaml.MappingNode, *, is_case: bool) -> str:
    """Turn a lone case into a list of one, or give a suite without cases the key `cases`."""
    start, end = root.start_mark.index, _find_end(root)
    if root.flow_style and is_case:
        return f"{text[:start]}[{text[start:end]}]{text[end:]}"
    if root.flow_style:
        at = _find_end(root.value[-1][1])
        return f'{text[:at]},\n  "cases": []{text[at:]}'
    if is_case:
        return f"{text[:start]}- {indent(text[start:], '  ')[2:]}"
    return _insert_lines(text, end, " " * root.start_mark.column + "cases:\n")


def _make_path_a_list(text: str, root: yaml.MappingNode, path: yaml.ScalarNode) -> str:
    """Turn `cases: PATH` into a list of one, so that the data file itself stays as it is."""
    start, end = path.start_mark.index, path.end_mark.index
    if root.flow_style:
        return f"{text[:start]}[{text[start:end]}]{text[end:]}"
    return f"{text[:start].rstrip()}\n{' ' * root.start_mark.column}  - {text[start:]}"


def _find_end(node: yaml.Node) -> int:
    """Return where its last value ends. A block's own end is past the next section's comments."""
    end = 0
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        if isinstance(last, tuple):
            end, last = last[0].end_mark.index, last[1]
        node = last
    return int(max(end, node.end_mark.index))  # an alias has the position of its anchor


def _insert_lines(text: str, at: int, lines: str) -> str:
    """Insert after the line that contains `at`, or that ends there."""
    text = text if text.endswith("\n") else text + "\n"
    at = text.index("\n", at - 1) + 1
    return text[:at] + lines + text[at:]


def _format_yaml(cases: Sequence[dict[str, Json]], column: int) -> str:
    """Write one key per line, with values in JSON, which every version of YAML reads alike."""
    return "".join(
        f"{' ' * column}{'  ' if number else '- '}{key}: {_format_json(value)}\n"
        for case in cases
        for number, (key, value) in enumerate(case.items())
    )


def _format_json(value: Json, indent: int | None = None) -> str:
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    return _UNPRINTABLE_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
