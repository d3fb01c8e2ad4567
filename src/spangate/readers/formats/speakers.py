"""Reads chats between named agents, such as AutoGen's and AG2's.

There a role says little: an agent's words and a terminal's output may both have the role `user`.
An agent may also act without a trace, so a run's calls are known only if nothing points to others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Final

from msgspec import Struct

from spangate.dialects.attributes import as_dict, as_list, as_name, get_first, join_text_blocks
from spangate.dialects.message_formats import to_genai
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.readers.coding_tools import Shell, declare_tools
from spangate.readers.conversation import MISSING_CALL
from spangate.readers.formats.coding_agents.session_logs import record_unknown_outcome
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.run_builder import RunBuilder, TrialNumber
from spangate.readers.timestamps import parse_timestamp
from spangate.stored_names import LABELS
from spangate.text import lazy_regex

FORMAT_NAME: Final = "speakers"

_CHAT_ROLES: Final = frozenset(
    {"system", "developer", "user", "human", "assistant", "ai", "model", "agent"}
    | {"tool", "function", "tool-call", "tool-response"}
)
_SPEAKER_KEYS: Final = ("source", "speaker", "sender", "name")
_CALL_KEYS: Final = ("tool_calls", "function_call")
_PEOPLE: Final = ("user", "human", "customer")
_TERMINAL: Final = lazy_regex(r"(?i)terminal|executor")
_MAY_BE_PERSON: Final = lazy_regex(r"(?i)user|human|customer|admin|proxy")
_EXIT_CODE: Final = lazy_regex(
    r"\s*(?:exitcode: |The script ran[\w ,.(]{1,70}exit code(?: was)?: )(?P<code>-?\d{1,9})"
    r"(?:\)|\. If you were expecting.*| \(execution \w+\))?\s*(?:Code output: ?|Its output was:\n)?"
)
_RAN_NOTHING: Final = ("There is no code", "No code block", "The code block was not confirmed")
_SHELLS: Final = ("bash", "sh", "shell", "zsh", "console")
_PYTHONS: Final = ("python", "python3", "py")
_RUNNABLE: Final = (*_SHELLS, *_PYTHONS, "", "pwsh", "powershell", "ps1", "javascript", "js")
_FINAL_ANSWER: Final = lazy_regex(r"(?m)^FINAL ANSWER: *(.+)")
# The types of AutoGen's messages and events.
_SPOKEN: Final = ("TextMessage", "MultiModalMessage", "StructuredMessage", "CodeGenerationEvent")
_ECHOES: Final = frozenset(
    {"ToolCallSummaryMessage", "HandoffMessage", "StopMessage", "ThoughtEvent", "SelectorEvent"}
    | {"ModelClientStreamingChunkEvent", "UserInputRequestedEvent", "SelectSpeakerEvent"}
    | {"MemoryQueryEvent"}
)


class _Chat(Struct):
    """AutoGen's `TaskResult`, or a record of the Who&When data set. `mistake_*` is not read."""

    messages: list[Json] | None = None
    history: list[Json] | None = None
    stop_reason: str | None = None
    question: str | None = None
    question_ID: str | int | None = None
    case_id: str | int | None = None
    trial: TrialNumber | None = None
    is_correct: bool | None = None
    is_corrected: bool | None = None
    passed: bool | None = None
    reward: bool | float | None = None


class SpeakersReader(Reader):
    """The chats that are no ordinary transcripts. The transcript reader hands over the others."""

    title = "chats between named agents"
    precedence = 25

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a question with its `history`, or messages that have a speaker but no role."""
        fields = record.fields()
        if "history" in fields and not fields.keys().isdisjoint(("is_correct", "is_corrected")):
            return "question_ID" in fields or matches(as_list(record.value()["history"]))
        if b'"content"' not in record.data or not any(
            f'"{key}"'.encode() in record.data for key in _SPEAKER_KEYS[:-1]
        ):
            return False
        value = record.value()
        messages = get_first(value, "messages", "history") if isinstance(value, dict) else value
        return _has_only_speaker(next(iter(as_list(messages)), value))

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield one run if the records are messages, and else a run for each record."""
        records = file.records(allow_cut=True)
        first = next(records)
        if _has_only_speaker(first.value()):
            run = _read_chat(first, [record.value() for record in chain([first], records)], file)
            if file.was_cut:
                run.mark_incomplete("its last message is cut off")
            yield run
        else:
            yield from (_read_chat(each, each.value(), file) for each in chain([first], records))


def matches(messages: Sequence[Json]) -> bool:
    """Return whether a list of messages would be misread if it were read by their roles."""
    odd_roles = set()
    named: dict[str, Json] = {}  # the role of each speaker
    for message in map(as_dict, messages):
        role, name, content = message.get("role"), message.get("name"), message.get("content")
        if isinstance(role, str) and role.lower() not in _CHAT_ROLES:
            odd_roles.add(role)
        elif role in ("user", "assistant"):
            if isinstance(content, str) and _EXIT_CODE.match(content):
                return True
            if isinstance(name, str):
                named.setdefault(name, role)
            if role == "user" and name and message.get("tool_calls"):
                return True
        elif "tool_responses" in message:
            return True
    # The agent that starts a chat sees itself as the assistant, and a manager sees only users.
    roles = list(named.values())
    is_turned = roles[:1] == ["assistant"] and as_dict(messages[0]).get("name") in named
    is_managed = not any(as_dict(each).get("role") == "assistant" for each in messages)
    return len(odd_roles) > 1 or (len(roles) > 1 and "user" in roles and (is_turned or is_managed))


def add_steps(
    run: RunBuilder, messages: Sequence[Json], record: JsonRecord, file: InputFile
) -> None:
    """Add the steps in a chat between named agents to a run."""
    adder = _StepAdder(run, record, file)
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not _get_speaker(message):
            raise record.error(f"message {number} names no speaker")
        adder.add(message, number)
    adder.finish()


def _has_only_speaker(message: Json) -> bool:
    if not isinstance(message, dict) or "role" in message or "content" not in message:
        return False
    is_autogen = "source" in message and "models_usage" in message
    return is_autogen or isinstance(get_first(message, "speaker", "sender"), str)


def _read_chat(record: JsonRecord, value: Json, file: InputFile) -> RunBuilder:
    chat = record.convert({"messages": value} if isinstance(value, list) else value, _Chat, "chat")
    if (messages := chat.history if chat.messages is None else chat.messages) is None:
        raise record.error("this record has no list of messages")
    case_id = chat.question_ID if chat.case_id is None else chat.case_id
    labels = {key: value[key] for key in LABELS if isinstance(value, dict) and key in value}
    run = RunBuilder(FORMAT_NAME, [chat, labels], case_id=case_id, trial=chat.trial)
    run.set_goal(chat.question)
    verdicts = (chat.passed, chat.is_correct, chat.is_corrected)
    run.describe(
        labels,
        passed=next((verdict for verdict in verdicts if verdict is not None), None),
        reward=chat.reward,
        exhausted=(chat.stop_reason or "").startswith(("Maximum number of", "Token usage limit")),
    )
    add_steps(run, messages, record, file)
    return run


class _StepAdder:
    """Adds what each speaker says to a run, and notes whether calls may be missing."""

    def __init__(self, run: RunBuilder, record: JsonRecord, file: InputFile) -> None:
        self._run, self._chat, self._record, self._file = run, run.conversation, record, file
        self._code: list[tuple[str, str]] = []  # the blocks that await a terminal, with languages
        self._author = self._last_words = ""
        self._may_hide_calls = False
        self._has_all_usage = True

    def add(self, message: dict[str, Json], number: int) -> None:
        self._chat.number = number
        kind = as_text(message.get("type")).partition("[")[0] if "source" in message else ""
        speaker, content = _get_speaker(message), message.get("content")
        time_ns = parse_timestamp(get_first(message, "created_at", "timestamp"))
        if kind == "ToolCallRequestEvent":
            self._add_turn(message | {"content": None, "tool_calls": content}, time_ns)
        elif kind == "ToolCallExecutionEvent":
            self._add_results(as_list(content), time_ns)
        elif kind == "CodeExecutionEvent":
            result = as_dict(message.get("result"))
            self._run_code(as_text(result.get("output")), result.get("exit_code"), time_ns)
        elif kind and kind not in _SPOKEN:
            if kind not in _ECHOES:
                self._run.mark_incomplete("a message is of an unknown type", self._file)
            elif kind == "ToolCallSummaryMessage":
                self._last_words = as_text(content)
        elif message.get("role") in ("tool", "function"):
            self._add_results(as_list(message.get("tool_responses")) or [message], time_ns)
        elif speaker.lower() != "system" and message.get("role") not in ("system", "developer"):
            self._add_words(message, speaker, time_ns)

    def finish(self) -> None:
        final = _FINAL_ANSWER.search(self._last_words)
        answer = final[1] if final else self._last_words.strip().removesuffix("TERMINATE")
        run = self._run
        run.set_answer(answer.strip() or None)
        has_calls = any(span.kind == "tool" for span in run.spans)
        is_whole = not (self._may_hide_calls or self._code) and (has_calls or self._has_all_usage)
        if not is_whole:
            run.mark_path_unknown("its agents may have acted in ways that the chat does not show")
        run.describe(model_calls_unknown=not (is_whole and self._has_all_usage))
        declare_tools(run.spans, {"bash": Shell("command")})

    def _add_words(self, message: dict[str, Json], speaker: str, time_ns: int | None) -> None:
        text = join_text_blocks(message.get("content"))
        stated = _EXIT_CODE.match(text) if speaker != self._author else None
        is_first = len(self._run.spans) == 1 and not message.get("models_usage")
        if any(map(message.get, _CALL_KEYS)):
            self._add_turn(message, time_ns)
        elif stated:
            self._run_code(text[stated.end() :], int(stated["code"]), time_ns)
        elif not text.strip() or text.startswith(_RAN_NOTHING):
            return
        elif self._code and speaker != self._author and self._is_terminal(message, speaker):
            # AutoGen's own executor adds the exit code to the output unless it is 0.
            self._run_code(text, 0 if "models_usage" in message else None, time_ns)
        elif is_first or speaker.lower() in _PEOPLE:
            self._chat.add_user_turn(text, time_ns)
            self._note_code(text, speaker, is_agent=False)
        else:
            self._add_turn(message, time_ns)

    def _is_terminal(self, message: dict[str, Json], speaker: str) -> bool:
        if "models_usage" not in message or not self._has_all_usage:
            return _TERMINAL.search(speaker) is not None and not message.get("models_usage")
        # Where models state their usage, a speaker with none is a terminal or a person.
        return not message["models_usage"] and not _MAY_BE_PERSON.search(speaker)

    def _add_turn(self, message: dict[str, Json], time_ns: int | None) -> None:
        speaker, text = _get_speaker(message), join_text_blocks(message.get("content"))
        usage = get_first(message, "models_usage", "usage")
        chat, model = self._chat, as_name(message.get("model"))
        chat.add_response(time_ns, model=model, usage=as_dict(usage), speaker=speaker)
        chat.add_text(text)
        calls = {key: message[key] for key in _CALL_KEYS if message.get(key)}
        for call in to_genai({"role": "assistant", **calls})[0]["parts"] if calls else ():
            if not call["name"]:
                raise self._record.error(f"a tool call in message {chat.number} has no name")
            chat.add_call(call["id"], call["name"], call["arguments"])
        self._has_all_usage &= bool(usage)
        self._may_hide_calls |= "surfer" in speaker.lower()  # AutoGen's browse as they reply
        self._may_hide_calls |= isinstance(message.get("content"), list)  # a block may be a call
        if text.strip() != "TERMINATE":
            self._last_words = text
        self._note_code(text, speaker, is_agent=True)

    def _note_code(self, text: str, speaker: str, *, is_agent: bool) -> None:
        if blocks := list(_find_code(text)):
            # Earlier code may have run unseen, as terminals differ in how far back they look.
            self._may_hide_calls |= bool(self._code)
            self._code, self._author = blocks, speaker if is_agent else ""

    def _run_code(self, output: str, exit_code: Json, time_ns: int | None) -> None:
        """Add a call for each waiting block. They run in order, until one fails."""
        self._may_hide_calls |= not self._code
        blocks, self._code, self._author = self._code or [("", "")], [], ""
        for number, (language, code) in enumerate(blocks, 1):
            name, key = ("bash", "command") if language in _SHELLS else (language, "code")
            name = "python" if name in _PYTHONS else name or "terminal"
            call_id = f"{self._chat.number}.{number}"
            self._chat.add_call(call_id, name, {key: code} if code else None)
            if number == len(blocks):
                call = self._chat.add_result(call_id, output, {"exit_code": exit_code}, time_ns)
                if call and exit_code is None:
                    record_unknown_outcome(call)
            elif exit_code == 0:
                self._chat.add_result(call_id, "", {"exit_code": 0})

    def _add_results(self, results: list[Json], time_ns: int | None) -> None:
        for result in map(as_dict, results):
            call_id = as_name(get_first(result, "call_id", "tool_call_id"))
            if not self._chat.add_result(call_id, result.get("content"), result, time_ns):
                self._run.mark_incomplete(MISSING_CALL, self._file)


def _get_speaker(message: dict[str, Json]) -> str:
    """Return who speaks, without a note such as `(thought)` or `(-> Coder)`."""
    return as_text(get_first(message, *_SPEAKER_KEYS, "role")).partition(" (")[0]


def _find_code(text: str) -> Iterator[tuple[str, str]]:
    """Yield the language and the text of each fenced block that a terminal would run."""
    for block in text.split("```")[1:-1:2]:
        language, _, code = block.partition("\n")
        if (language := language.strip().lower()) in _RUNNABLE and code.strip():
            yield language, code.strip()
