"""Shows payloads as what they are: Markdown, JSON, a terminal, an edit, or a difference.

All markup here is ours. Users' text is escaped, and nothing in it becomes a link or an image.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from html import unescape
from typing import Any, Final, Literal, NamedTuple

import msgspec
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from rapidfuzz.distance import Indel

from spangate.analysis.shell.commands import read_command_line
from spangate.dialects.attributes import as_dict, as_list
from spangate.jsonutil import Json, as_text, dump, parse
from spangate.redaction import truncate_to_summary
from spangate.text import escape_controls
from spangate.trajectory import Step

MAX_MARKDOWN_CHARS: Final = 100_000  # a longer message is shown as it was typed
MAX_COMPARED_ITEMS: Final = 10_000  # words or lines on each side; comparing is quadratic

_COLOR_CODE: Final = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\r(?=\n)")
# Control characters, and those that reverse the text after them.
_HIDDEN: Final = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_JSON_KEY: Final = re.compile(r"(?m)^( +)(&#34;.{0,200}?&#34;): ")
_WORD: Final = re.compile(r"[a-zA-Z0-9_À-ԯ]+|\s+|.", re.DOTALL)
_PATCH_START: Final = re.compile(r"\*\*\* Begin Patch|diff --git |--- \S.*\n\+\+\+ ")
_OLD_TEXT_ARGUMENT: Final = re.compile(r"old(|_?(?:str|string|text|source))", re.IGNORECASE)
_TAG: Final = re.compile(r"<[^<>]*>")
_FENCE: Final = re.compile(r"(?:```|~~~).*")
_LINE_CLASSES: Final = {"+": "added", "-": "removed"}


class PayloadBlock(NamedTuple):
    """A part of a payload, to show in a box of its own."""

    label: str
    html: Markup
    kind: Literal["plain", "terminal", "diff"] = "plain"


class PayloadFormatter:
    """Formats a run's payloads. Every payload on a page gets its tier here."""

    def __init__(self, *, is_full: bool) -> None:
        self._is_full = is_full

    def read(self, json_text: str | None) -> Json:
        """Return as much of a payload as pages may show."""
        is_whole = self._is_full or json_text is None
        return parse(json_text if is_whole else truncate_to_summary(json_text or "")[0])

    def limit(self, text: str) -> str:
        """Return as much of a text as pages may show."""
        return _clean(as_text(self.read(dump(text))))

    def format_message(self, text: str) -> Markup:
        """Return what someone said, as rendered Markdown."""
        text = self.limit(text)
        if len(text) <= MAX_MARKDOWN_CHARS and text.lstrip()[:2] not in ('{"', "{\n", "[{"):
            html = _load_markdown().render(text)
            # Markdown drops a table's extra cells, and what is nested too deeply.
            if _count_letters(unescape(_TAG.sub("", html))) >= _count_letters(_FENCE.sub("", text)):
                return Markup(html)
        return Markup("<pre>{}</pre>").format(_format_value(text))

    def list_blocks(self, step: Step) -> Iterator[PayloadBlock]:
        """Yield a call's input, output and error."""
        given, result = self.read(step.input_text), self.read(step.output_json)
        error = self.limit(step.error_message or "")
        if command := read_command_line(step):
            rest = {k: v for k, v in as_dict(given).items() if k != step.command_argument}
            yield self._format_terminal(command, result, error)
            yield from _list_parts("Other arguments", rest) if rest else ()
            return
        if step.input_text:
            yield from _list_arguments(step, given)
        if step.output_json:
            yield from _list_parts("Result", result)
        if error and error not in as_text(result):
            yield PayloadBlock("Error", escape(error))

    def format_value(self, label: str, json_text: str) -> Iterator[PayloadBlock]:
        """Yield the blocks of any payload."""
        return _list_parts(label, self.read(json_text))

    def to_text(self, json_text: str | None) -> str:
        """Return a payload as indented text."""
        return _to_text(self.read(json_text)) if json_text else ""

    def _format_terminal(self, command: str, result: Json, error: str) -> PayloadBlock:
        fields = as_dict(result).items()
        lines = [f"{k}: {dump(v)}" if not isinstance(v, str) else v for k, v in fields]
        output = _clean("\n".join(filter(None, lines)) if fields else as_text(result)).rstrip()
        if error.strip() not in output:
            output = f"{output}\n{error}".strip()
        html = Markup("<kbd>{}</kbd>{}").format(self.limit(command.strip()), output)
        return PayloadBlock("", html, "terminal")


def mark_differences(ours: str, theirs: str) -> tuple[Markup, Markup]:
    """Return two texts, each with the words marked that the other does not have in that place."""
    sides = _WORD.findall(ours), _WORD.findall(theirs)
    marked: tuple[list[str], list[str]] = [], []
    for is_equal, *parts in _compare(*sides):
        for html, words in zip(marked, parts, strict=True):
            text = escape("".join(words))
            html.append(text if is_equal or not text.strip() else f"<mark>{text}</mark>")
    return Markup("".join(marked[0])), Markup("".join(marked[1]))


def _compare(
    old: Sequence[str], new: Sequence[str]
) -> Iterator[tuple[bool, Sequence[str], Sequence[str]]]:
    """Yield the stretches of two sequences, each with whether it is the same in both."""
    if max(len(old), len(new)) > MAX_COMPARED_ITEMS:
        yield old == new, old, new
        return
    at = new_at = 0
    for start, new_start, size in Indel.opcodes(old, new).as_matching_blocks():
        is_only_a_space = size == 1 and old[start] == " " and (start > at or new_start > new_at)
        if not is_only_a_space:  # or every word of a changed sentence would be marked alone
            yield False, old[at:start], new[new_at:new_start]
            at, new_at = start + size, new_start + size
            yield True, old[start:at], new[new_start:new_at]


def _list_arguments(step: Step, given: Json) -> Iterator[PayloadBlock]:
    """Yield a call's arguments, with those that describe an edit as a diff."""
    if isinstance(given, str) and _PATCH_START.match(given):
        yield _format_diff(given.splitlines())
        return
    rest, diffs = dict(as_dict(given)), [_take_edit(given)]
    for name, value in as_dict(given).items():
        if isinstance(value, str) and _PATCH_START.match(value):
            diffs.append(({name}, value.splitlines()))
        elif isinstance(value, str) and step.coding_tool == "write" and "\n" in value:
            diffs.append(({name}, [f"+{line}" for line in value.splitlines()]))
        elif (edits := list(map(_take_edit, as_list(value)))) and all(each[0] for each in edits):
            diffs += [({name}, lines) for _, lines in edits]
    for names, _ in diffs:
        rest = {name: value for name, value in rest.items() if name not in names}
    if rest or not isinstance(given, dict):
        yield from _list_parts("Arguments" if step.kind == "tool" else "Input", rest or given)
    yield from (_format_diff(lines) for names, lines in diffs if names)


def _take_edit(arguments: Json) -> tuple[set[str], list[str]]:
    """Return the names of the arguments that replace one text by another, and their diff."""
    for name, old in as_dict(arguments).items():
        found = _OLD_TEXT_ARGUMENT.fullmatch(name)
        new = arguments.get(f"new{found[1]}") if found else None
        if found and isinstance(old, str) and isinstance(new, str):
            if old.splitlines() == new.splitlines():  # only line endings differ
                old, new = dump(old), dump(new)
            lines: list[str] = []
            for is_equal, before, after in _compare(old.splitlines(), new.splitlines()):
                lines += [f"{' ' if is_equal else '-'}{line}" for line in before]
                lines += [] if is_equal else [f"+{line}" for line in after]
            return {name, f"new{found[1]}"}, lines
    return set(), []


def _format_diff(lines: Sequence[str]) -> PayloadBlock:
    spans = (
        f'<span class="{_LINE_CLASSES.get(line[:1], "")}">{escape(_clean(line))}\n</span>'
        for line in lines
    )
    return PayloadBlock("", Markup("".join(spans)), "diff")


def _list_parts(label: str, value: Json) -> Iterator[PayloadBlock]:
    """A text of several lines gets a block of its own, as JSON would make one line of it."""
    long = {k: v for k, v in as_dict(value).items() if isinstance(v, str) and "\n" in v}
    rest = {k: v for k, v in value.items() if k not in long} if long else value
    if rest or not long:
        yield PayloadBlock(label, _format_value(rest))
    yield from (PayloadBlock(name, _format_value(text)) for name, text in long.items())


def _format_value(value: Json) -> Markup:
    text = _to_text(value)
    html = escape(text)
    return Markup(_JSON_KEY.sub(r"\1<var>\2</var>: ", str(html))) if text[:1] in "{[" else html


def _to_text(value: Json) -> str:
    text = value if isinstance(value, str) else dump(value)
    if text[:1] in "{[":  # tools often return JSON as a string
        with suppress(ValueError, RecursionError):
            text = msgspec.json.format(text)
    return _clean(text)


def _count_letters(text: str) -> int:
    return sum(map(str.isalpha, text))


def _clean(text: str) -> str:
    return _HIDDEN.sub(lambda found: escape_controls(found[0]), _COLOR_CODE.sub("", text))


@cache
def _load_markdown() -> MarkdownIt:
    """Links stay as they were typed, so that a reader sees where they lead."""
    markdown = MarkdownIt("zero", {"breaks": True}).enable(
        [
            "backticks",
            "blockquote",
            "emphasis",
            "fence",
            "heading",
            "hr",
            "list",
            "newline",
            "table",
        ]
    )
    # A table's alignment would need a style attribute, and headings belong to the page.
    tags = {"th_open": "<th>", "td_open": "<td>"}
    tags |= {"heading_open": '<p class="subheading">', "heading_close": "</p>"}

    def render_tag(renderer: Any, tokens: Any, index: int, *_: Any) -> str:
        return tags[tokens[index].type]

    def render_emphasis(renderer: Any, tokens: Any, index: int, *_: Any) -> str:
        """Only `**` is read as emphasis, since `*.py` and `__init__` must keep their signs."""
        token = tokens[index]
        return f"<{'/' * (token.nesting < 0)}strong>" if token.markup == "**" else str(token.markup)

    for name in tags:
        markdown.add_render_rule(name, render_tag)
    for name in ("em_open", "em_close", "strong_open", "strong_close"):
        markdown.add_render_rule(name, render_emphasis)
    return markdown
