"""Splits a command line into simple commands, and says what its exit status tells about each."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Final

from msgspec import Struct

from spangate.analysis.shell.wrappers import find_inner_script, remove_wrappers
from spangate.redaction import PSEUDONYM
from spangate.text import lazy_regex

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_SCRIPT_CHARS: Final = 200_000
MAX_NESTING: Final = 30

_PLAIN_COMMAND: Final = lazy_regex(r"[\w./][\w./:,@+ =-]*")  # it needs no parser
_ESCAPE: Final = lazy_regex(r"(?s)\\\n|\\(.)")
_QUOTED_ESCAPE: Final = lazy_regex(r'\\\n|\\(["\\$`])')
_OPERATORS: Final = {"&&": "&&", "||": "||", "|": "|", "|&": "|", "&": "&", ";": ";"}
_SEQUENCES: Final = frozenset({"list", "pipeline", "redirected_statement", "heredoc_redirect"})
_GROUPS: Final = frozenset({"subshell", "compound_statement"})
_REDIRECTS: Final = frozenset({"file_redirect", "herestring_redirect", "heredoc_body"})
_NOT_STATEMENTS: Final = frozenset({"comment", "heredoc_start", "heredoc_end"})


class SimpleCommand(Struct, gc=False):
    """One program with its arguments, without quotes and without wrappers such as `timeout`."""

    words: tuple[str, ...]
    variables: tuple[str, ...] = ()  # NAME=VALUE
    folder: str = ""  # where `cd` has led, from where the line started
    inputs: tuple[str, ...] = ()  # files, by redirection
    outputs: tuple[str, ...] = ()
    appends: bool = False
    stdin: str = ""  # a here-document

    must_pass: bool = False  # if the line exits with 0, this ran and did so too
    may_fail_line: bool = False  # if this fails, the line may exit with its status
    is_ignored: bool = False  # `|| true` follows it
    status_echo: str | None = None  # the text, with `$?`, in which the next command prints that


class ShellSyntaxError(ValueError):
    """The line is not Bash, or is too long or too deeply nested to be read."""


def parse_script(script: str) -> list[SimpleCommand]:
    """Return the simple commands of a command line in order, or raise `ShellSyntaxError`."""
    return _ScriptReader("", 0).read_text(PSEUDONYM.sub("REDACTED", script))


@cache
def _load_grammar() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


class _Stage(Struct):
    """A command, or a group of them, with the operator that comes after it."""

    node: Node
    redirects: list[Node] = []
    operator: str = ";"
    commands: list[SimpleCommand] = []


class _ScriptReader:
    """Reads the commands of one shell process, keeping track of its folder and its options."""

    def __init__(self, folder: str, depth: int, options: str = "") -> None:
        if depth > MAX_NESTING:
            raise ShellSyntaxError
        self._folder, self._depth = folder, depth
        self._exits_on_error = self._has_pipefail = self._is_group = False
        self._set_options(options.split())

    def read_text(self, script: str) -> list[SimpleCommand]:
        if len(script) > MAX_SCRIPT_CHARS:
            raise ShellSyntaxError
        if _PLAIN_COMMAND.fullmatch(script):
            return self._read_words(script.split())
        from tree_sitter import Parser

        root = Parser(_load_grammar()).parse(script.encode(errors="replace")).root_node
        if root.has_error:
            raise ShellSyntaxError
        return self._read_block(root.children)

    def _read_block(self, nodes: list[Node]) -> list[SimpleCommand]:
        stages, chain = _list_stages(nodes), []
        for at, stage in enumerate(stages, 1):
            stage.commands = self._read_stage(stage)
            chain.append(stage)
            if stage.operator in (";", "&") or at == len(stages):
                self._mark_exit_status(chain, stages[at : at + 2])
                chain = []
        return [command for stage in stages for command in stage.commands]

    def _mark_exit_status(self, chain: list[_Stage], following: list[_Stage]) -> None:
        """Mark which commands of `a && b | c || d` its exit status says anything about."""
        next_words = _list_words(following[0].node) if following else []
        is_last = not following or next_words in (["exit"], ["exit", "$?"])
        counts = chain[-1].operator != "&" and (is_last or self._exits_on_error)
        is_alone = all(stage.operator not in ("&&", "||") for stage in chain)
        # `set -e` spares what comes before `&&`, and all of a group that does.
        ends_line = is_last or (is_alone and not self._is_group)
        echo = _find_status_echo(next_words)
        operators_before = [";"]  # each stage's pipeline
        for stage in chain:
            is_piped = stage.operator == "|"
            operators_before.append(operators_before[-1] if is_piped else stage.operator)
        is_rescued = is_ignored = False
        for at in reversed(range(len(chain))):
            stage = chain[at]
            if stage.operator == "||" and at + 1 < len(chain):
                fallback = [command.words for command in chain[at + 1].commands][-1:]
                is_ignored = fallback in ([("true",)], [(":",)], [("exit", "0")])
                still_fails = any(words[0] in ("false", "exit") for words in fallback)
                is_rescued |= is_ignored or not still_fails
            is_hidden = is_rescued or (stage.operator == "|" and not self._has_pipefail)
            is_proved = not is_hidden and operators_before[at] != "||"
            for command in stage.commands:
                if echo and command.must_pass and is_proved and stage.operator != "&&":
                    command.status_echo = echo
                command.is_ignored |= is_ignored
                command.may_fail_line &= counts and not is_hidden
                command.must_pass &= counts and ends_line and is_proved

    def _read_stage(self, stage: _Stage) -> list[SimpleCommand]:
        node, kind = stage.node, stage.node.type
        if kind == "command":
            commands = self._read_command(node, stage.redirects)
        elif kind in _GROUPS:
            inner = self._start_inner()
            commands = inner._read_block(node.children)
            self._folder = self._folder if kind == "subshell" else inner._folder
        elif kind == "test_command":
            commands = [self._make_command(["test"])]
        else:  # a loop, a condition, a negation or an assignment, which has a status of its own
            commands = [*self._read_nested(node), self._make_command([":"])]
            if kind not in ("variable_assignment", "declaration_command") or len(commands) > 1:
                commands[-1].words = ("test",)
        for redirect in stage.redirects if commands else ():
            _apply_redirect(commands[-1], redirect)
        return commands

    def _read_command(self, node: Node, redirects: list[Node]) -> list[SimpleCommand]:
        text = node.text or b""
        nested = self._read_nested(node) if b"(" in text or b"`" in text else []
        redirects += [child for child in node.children if child.type in _REDIRECTS]
        words = _list_words(node)
        for redirect in redirects:  # the grammar takes the words after a redirection for files
            words += map(_unquote, redirect.children_by_field_name("destination")[1:])
        return nested + self._read_words(words)

    def _read_words(self, given: list[str]) -> list[SimpleCommand]:
        words, variables = remove_wrappers(given)
        if inner := find_inner_script(words):
            script, options = inner
            return _ScriptReader(self._folder, self._depth + 1, options).read_text(script)
        command = self._make_command(words or [":"], variables)
        if command.words[0] in ("cd", "pushd"):
            target = words[-1] if len(words) > 1 else "~"
            self._folder = posixpath.normpath(posixpath.join(self._folder, target))
        elif command.words[0] == "set":
            self._set_options(words[1:])
        return [command]

    def _read_nested(self, node: Node) -> list[SimpleCommand]:
        """Return the commands anywhere inside a node. The line's status says nothing of them."""
        commands, pending = [], node.named_children[::-1]
        while pending:
            child = pending.pop()
            if child.type == "command" or child.type in _SEQUENCES:
                commands += self._start_inner()._read_block([child])
            elif node.type != "function_definition":
                pending += child.named_children[::-1]
        for command in commands:
            command.must_pass = command.may_fail_line = False
        return commands

    def _make_command(self, words: list[str], variables: tuple[str, ...] = ()) -> SimpleCommand:
        return SimpleCommand(
            tuple(words), variables, self._folder, must_pass=True, may_fail_line=True
        )

    def _start_inner(self) -> _ScriptReader:
        inner = _ScriptReader(self._folder, self._depth + 1)
        inner._exits_on_error, inner._has_pipefail = self._exits_on_error, self._has_pipefail
        inner._is_group = True
        return inner

    def _set_options(self, words: list[str]) -> None:
        is_on = True
        for word in words:
            if word.startswith(("-", "+")) and not word.startswith("--"):
                is_on = word[0] == "-"
                self._exits_on_error = is_on if "e" in word else self._exits_on_error
            elif word == "errexit":
                self._exits_on_error = is_on
            elif word == "pipefail":
                self._has_pipefail = is_on


def _list_stages(nodes: list[Node]) -> list[_Stage]:
    """Lay statements out flat, as the grammar groups `a && b 2>&1 | c` otherwise than Bash does."""
    stages: list[_Stage] = []
    redirected = 0  # the stage that a here-document's text belongs to
    for node in _iter_parts(nodes):
        kind = node.type
        if kind in _OPERATORS and stages:
            stages[-1].operator = _OPERATORS[kind]
        elif kind == "heredoc_start":
            redirected = len(stages) - 1
        elif kind in _REDIRECTS:
            stages = stages or [_Stage(node)]
            stages[redirected if kind == "heredoc_body" else -1].redirects.append(node)
        elif node.is_named and kind not in _NOT_STATEMENTS:
            stages.append(_Stage(node))
    return stages


def _iter_parts(nodes: list[Node]) -> Iterator[Node]:
    pending = nodes[::-1]
    while pending:
        node = pending.pop()
        if node.type in _SEQUENCES:
            pending += node.children[::-1]
        else:
            yield node


def _list_words(node: Node) -> list[str]:
    parts = node.named_children if node.type == "command" else ()
    return [_unquote(part) for part in parts if part.type not in _REDIRECTS]


def _unquote(node: Node) -> str:
    kind, text = node.type, (node.text or b"").decode()
    if kind == "raw_string":
        return text[1:-1]
    if kind == "string":
        return _QUOTED_ESCAPE.sub(r"\1", text[1:-1]) if "\\" in text else text[1:-1]
    if kind in ("concatenation", "command_name") and ("'" in text or '"' in text):
        return "".join(map(_unquote, node.children))
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def _apply_redirect(command: SimpleCommand, redirect: Node) -> None:
    if redirect.type != "file_redirect":
        command.stdin = (redirect.text or b"").decode()
    elif destination := redirect.child_by_field_name("destination"):
        operator = next(child.type for child in redirect.children if not child.is_named)
        path = _unquote(destination)
        if operator == "<":
            command.inputs += (path,)
        elif not operator.endswith("&") and not path.startswith(("/dev/null", "/dev/std", ">(")):
            command.outputs += (path,)
            command.appends = operator.endswith(">>")


def _find_status_echo(words: list[str]) -> str | None:
    text = " ".join(words[1:]) if words[:1] == ["echo"] else ""
    return text if text.count("$") == 1 and "$?" in text else None
