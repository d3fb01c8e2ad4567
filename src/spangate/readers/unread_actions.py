"""Finds the signs that an agent acted in a form that was not read as a tool call.

Many agents write their actions as text, and get the results back as a user's messages. Read as a
chat, such a run would have "no calls", and so could break no rule about calls. These signs are
guesses, so they only ever make a run's path unknown.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Final

from spangate.jsonutil import Json
from spangate.outcomes import find_exit_code
from spangate.text import lazy_regex

MAX_END_CHARS: Final = 300  # that are read at either end of a message

# Types of items and blocks that are no action: thoughts, media and bookkeeping.
_PASSIVE_TYPE: Final = lazy_regex(
    r"(?i)text|reason|think|thought|refusal|summary|compact|citation|annotation|source|signature"
    r"|image|audio|video|media|blob|binary|document|^(?:input_|output_)?file|^uri$|cache|guard"
    r"|meta|system|usage|token|title|^step.?(?:start|finish)$|^remove$|^mcp_(?:list|approval)_"
    r"|^(?:session|info|data|container_upload|search_result)$"
)
_ACTION_KEY: Final = lazy_regex(
    r"(?i)(?:tool|function)_?(?:calls?|invocations?|uses?|name|input|args|results?)|tool|actions?"
    r"|commands?|arguments|observations?|intermediate_steps"
)
_CALL_MARKUP: Final = lazy_regex(
    r"(?i)<(?:[\w-]+:)?(?:(?:tool|function)[_-]?(?:calls?|use|code|name)|invoke|function"
    r"|use_mcp_tool|execute_\w+)[ =>]|\[TOOL_(?:CALLS|REQUEST)\]|<[|｜](?:python_tag|tool.?call)"
    r"|\bto=functions\.|```tool_(?:code|call)|\bAction: *\S.*\n+Action Input:"
)
_QUOTED: Final = lazy_regex(r"(?s)```(?!tool_).*?```|`[^`\n]+`")
_RESULT_LABEL: Final = lazy_regex(
    r"(?i)<(?:\w+_)?(?:response|results?|outputs?|observation|stdout|stderr|information)[ >]"
    r"|\W{0,4}(?:observation|(?:tool|function|execution|code|command|api)[ _-]"
    r"(?:call )?(?:results?|outputs?|response))(?: \d+| (?:of|for|from) .{1,60})?\W{0,3}[:\n]"
    r"|\[.{1,200}\] Result:"
)
# A last line that is a closing tag, JSON, `name(...)`, `name[...]` or `Action:`.
_POSSIBLE_ACTION: Final = lazy_regex(
    r"(?im)(?:</[\w:-]+>|\}|^\W{0,3}[\w.]+ ?[(\[].*[)\]]|^(?:\$|act(?:ion)?\b.{0,4}:) .*)\Z"
)
_PROMISE_TO_EXECUTE: Final = lazy_regex(
    r"(?i)\b(?:commands?|code|actions?|blocks?|scripts?|quer(?:y|ies))\b[^.\n]{0,60}"
    r"\b(?:(?:will be|is|are|gets?) (?:\w+ )?(?:executed|run))\b"
    r"|\b(?:exactly|only) one (?:\w+ ){0,2}(?:command|action)\b"
)
_PERSONAL_WORD: Final = lazy_regex(
    r"(?i)[?？](?:\s|$)|(?<![\w./-])(?:i|my|me|we|please|thanks?|ok(?:ay)?)(?![\w/=-]|\.\w)"
)
_OUTPUT_START: Final = lazy_regex(
    r"(?i)[<{\[/$]|\./|traceback\b|(?:your |the )?(?:command|code|script) (?:ran|executed|exited)"
    r"|(?:output|result|stdout|stderr|error|\w*sh|\w+error):"
)
_WORD: Final = lazy_regex(r"[¿¡(]?(?:[^\W\d_]|[-'’，、。！：])+[.,!:;)]*")


class UnreadActions:
    """Watches the messages of one conversation for actions that did not become tool calls."""

    def __init__(self) -> None:
        self._sign: str | None = None
        self._weak_sign: str | None = None  # one that a person who pastes output would give too
        self._reply: str | None = None  # the model's latest, if it made no call
        self._instructions = ""  # all that was said before the model's first reply
        self._has_replied = self._has_called = False

    @cached_property
    def _is_execution_promised(self) -> bool:
        return _PROMISE_TO_EXECUTE.search(self._instructions) is not None

    def describe(self, *, has_calls: bool) -> str | None:
        """Return the first sign, as a clause. `has_calls` is whether any call was read."""
        return self._sign or (None if has_calls else self._weak_sign)

    def note(self, sign: str) -> None:
        """Remember a sign that the caller has found."""
        self._sign = self._sign or sign

    def see_item(self, item: Mapping[str, Json]) -> None:
        """Look at something among the messages that is not a message."""
        if not _PASSIVE_TYPE.search(str(item.get("type"))) or has_action_key(item):
            self.note("it has an item of an unknown type")

    def see_reply(self, parts: list[Json], keys: Mapping[str, Json], *, has_calls: bool) -> None:
        """Look at a message of the model, given its GenAI parts and its own keys."""
        self._has_replied, self._reply, texts = True, None, []
        for part in parts:
            kind, content = part["type"], part.get("content")
            if kind == "text":
                texts.append(str(content or ""))
            elif kind == "data" and isinstance(content, dict) and has_action_key(content):
                self.note("a reply holds an action in an unknown form")
            elif not (kind.startswith("tool_call") or _PASSIVE_TYPE.search(kind)):
                self.note("a reply has a block of an unknown type")
        if has_calls:
            self._has_called = True
            return
        self._reply = text = "".join(texts).strip()
        if has_action_key(keys) or has_action_key(keys.get("extra")):
            self.note("a reply holds an action in an unknown form")
        elif self._has_called or self._weak_sign:
            return
        elif _CALL_MARKUP.search(text) and _CALL_MARKUP.search(_QUOTED.sub("", text)):
            self._weak_sign = "a reply writes a tool call as text"

    def see_prompt(self, text: str) -> None:
        """Look at a message of the user or the system that holds no tool's result."""
        reply, self._reply = self._reply, None
        if not self._has_replied:
            self._instructions += text
        elif reply is None:
            return
        elif _is_labeled_result(start := text[:MAX_END_CHARS].strip()):
            self.note("a reply is answered by what looks like a tool's result")
        elif self._weak_sign is None and _may_be_action(reply):
            is_output = self._is_execution_promised or _is_output(start)
            self._weak_sign = "a likely command is answered by its output" if is_output else None


def has_action_key(record: Json) -> bool:
    """Return whether a record has a value under a key such as `action` or `tool_name`."""
    return isinstance(record, dict) and any(
        value and value is not True and _ACTION_KEY.fullmatch(key) for key, value in record.items()
    )


def _is_labeled_result(start: str) -> bool:
    return _RESULT_LABEL.match(start) is not None or find_exit_code(start) is not None


def _may_be_action(reply: str) -> bool:
    return "```" in reply or _POSSIBLE_ACTION.search(reply[-MAX_END_CHARS:]) is not None


def _is_output(start: str) -> bool:
    """Return whether a message begins as a program writes, and not as a person does."""
    if not start or _OUTPUT_START.match(start):
        return True
    if _PERSONAL_WORD.search(start):
        return False
    line, _, rest = start.partition("\n")
    tokens = line.split()
    words = sum(_WORD.fullmatch(token) is not None for token in tokens)
    return 2 * words <= len(tokens) or (bool(rest) and len(tokens) <= 2 and line[-1].isalnum())
