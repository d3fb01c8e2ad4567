"""Reads Gemini CLI's sessions, which it keeps in `~/.gemini/tmp/PROJECT/chats`.

Older versions write one document. Newer ones write a header, and then each message again whenever
it changes. Their `$rewindTo` and `$patch` lines are skipped: these change what the model is shown
from then on, and not what happened.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import Struct, field

from spangate.dialects.attributes import as_dict, as_name
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, dump
from spangate.outcomes import find_exit_code, record_failure
from spangate.readers.coding_tools import Edit, Read, Shell, Write
from spangate.readers.conversation import Conversation
from spangate.readers.formats.coding_agents import session_logs
from spangate.readers.input_file import InputFile, open_input
from spangate.readers.registry import Reader
from spangate.readers.run_builder import RunBuilder
from spangate.readers.timestamps import parse_timestamp
from spangate.text import lazy_regex
from spangate.trajectory import Span

MAX_FOOTER_CHARS: Final = 400
MAX_PATH_CHARS: Final = 1000

_WHAT: Final = "record of a Gemini CLI session"
_SHELL: Final = "run_shell_command"
_AGENT_TOOLS: Final = ("invoke_agent", "delegate_to_agent", "codebase_investigator", "generalist")
_FILE_TOOLS: Final = {
    "read_file": Read("file_path", "absolute_path"),
    "write_file": Write("file_path"),
    "replace": Edit("file_path"),
}
_TOOLS: Final = {
    **_FILE_TOOLS,
    _SHELL: Shell("command", trusts_ok=True),
    **dict.fromkeys(
        (
            *("read_many_files", "list_directory", "glob", "grep_search", "search_file_content"),
            *("google_web_search", "web_fetch", "write_todos", "update_topic", "activate_skill"),
            *("ask_user", "enter_plan_mode", "exit_plan_mode", "complete_task"),
            *_AGENT_TOOLS,  # what a sub-agent changes shows in its own steps
        ),
        Read(),
    ),
}
_NOT_A_PROMPT: Final = ("<session_context>", "<hook_context>", "<state_snapshot>")
_WRAPPER: Final = ("<untrusted_context>\n", "\n</untrusted_context>")
_IN_BACKGROUND: Final = ("Command moved to background", "Command is running in background")
_STOPPED: Final = ("Command was cancelled", "Command was automatically cancelled")
_SEPARATOR: Final = lazy_regex(r"[/\\]")
_SLASH_COMMAND: Final = lazy_regex(r"/[\w:-]+(?!\S)")
_DENIED: Final = lazy_regex(r"User (?:denied|did not allow)|denied by policy")
_SIGNAL: Final = lazy_regex(r"\nSignal: (?!0\b|\(none\))\w+\Z")
_PROCESS_IDS: Final = lazy_regex(r"(?:\n(?:Background PIDs|Process Group PGID): .*)+\Z")


class _Call(Struct, rename="camel", gc=False):
    name: str
    id: str | None = None
    args: Json = None
    result: Json = None
    status: str | None = None
    timestamp: Json = None  # of its end
    agent_id: str | None = None


class _Message(Struct, rename="camel", gc=False):
    id: str | None = None
    type: str | None = None
    timestamp: Json = None
    content: Json = None
    display_content: Json = None  # a prompt as it was typed, without the files that it names
    thoughts: list[dict[str, Json]] | None = None
    tokens: dict[str, Json] | None = None
    model: str | None = None
    tool_calls: list[_Call] | None = None


class _Update(Struct, gc=False):
    messages: list[_Message] = []


class _Record(_Message, rename="camel", gc=False):
    """A header, a whole session, a message or a change."""

    session_id: str | None = None
    project_hash: str | None = None
    start_time: Json = None
    messages: list[_Message] = []
    update: _Update | None = field(default=None, name="$set")


class _Session(NamedTuple):
    header: _Record
    messages: dict[str | int, _Message]  # by id, in the order in which they first came


class GeminiCliReader(Reader):
    """A session's messages, of which the model's hold their tool calls and the results."""

    title = "Gemini CLI sessions"
    precedence = 70

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a session or its header."""
        return record.fields().keys() >= {"sessionId", "projectHash"}

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each session in which something was said."""
        for header, messages in _read_sessions(file):
            identity = [header.session_id, header.start_time]
            run = RunBuilder("gemini-cli", identity, name="gemini", grows=True)
            run.root.name, run.root.session = "Gemini CLI", header.session_id
            adder = _StepAdder(run, file, _find_subagent_files(file, header))
            adder.add_messages(run.conversation, _Session(header, messages))
            adder.add_remaining_subagents()
            session_logs.finish_session(run, _TOOLS, _find_project(run, header), file)
            if len(run.spans) > 1:
                yield run

    def find_linked_files(self, file: InputFile) -> list[Path]:
        """Return the files of the session's sub-agents."""
        if b'"projectHash"' not in file.head or b'"messages": [' in file.head:
            return []  # the versions that write one document keep no such files
        headers = [record.decode(_Record, _WHAT) for record in islice(file.records(), 1)]
        return [path for header in headers for path in _find_subagent_files(file, header).values()]


def _read_sessions(file: InputFile) -> Iterator[_Session]:
    session = None
    for record in file.records(allow_cut=True):
        found = record.decode(_Record, _WHAT)
        if found.session_id and not (session and found.session_id == session.header.session_id):
            if session:
                yield session
            session = _Session(found, {})
        if session is None:
            raise record.error("this Gemini CLI session does not start with its `sessionId`")
        messages = session.messages
        for message in [*found.messages, found] if found.id or found.type else found.messages:
            messages[message.id or len(messages)] = message
        for message in found.update.messages if found.update else ():  # it may be trimmed
            messages.setdefault(message.id or len(messages), message)
    if session:
        yield session


def _find_subagent_files(file: InputFile, header: _Record) -> dict[str, Path]:
    """Return the files in the folder that is named after a session, by their agents' ids."""
    path = session_logs.find_path(file)
    folder = path and session_logs.find_subfolder(path, header.session_id)
    return (
        {each.name.partition(".")[0]: each for each in session_logs.list_logs(folder)}
        if folder
        else {}
    )


def _find_project(run: RunBuilder, header: _Record) -> str | None:
    """Return the project's folder, which the log gives only as a hash, from the paths in it."""
    calls = (as_dict(span.input) for span in run.spans if span.name in _FILE_TOOLS)
    for path in {as_text(call.get("file_path") or call.get("absolute_path")) for call in calls}:
        for separator in _SEPARATOR.finditer(path, 0, MAX_PATH_CHARS):
            folder = path[: separator.start()]
            if hashlib.sha256(folder.encode()).hexdigest() == header.project_hash:
                return folder
    return None


class _StepAdder:
    """Adds the steps of a run's agents to it, and those of each sub-agent's file only once."""

    def __init__(self, run: RunBuilder, file: InputFile, subagents: dict[str, Path]) -> None:
        self._run, self._file, self._subagents, self._unread = run, file, subagents, dict(subagents)

    def add_messages(self, agent: Conversation, session: _Session) -> None:
        is_billed = False  # whether the latest message is a response with its tokens
        messages = [*session.messages.values(), _Message()]
        for agent.number, (message, following) in enumerate(pairwise(messages), 1):
            time_ns, text = parse_timestamp(message.timestamp), _read_text(message.content)
            if message.type == "user":
                is_billed = False
                is_local = _SLASH_COMMAND.match(text) and following.type != "gemini"
                if text and not (is_local or text.startswith(_NOT_A_PROMPT)):
                    agent.add_user_turn(_read_text(message.display_content) or text, time_ns)
            elif message.type == "gemini":
                if _is_response(message):
                    # After a notice, a response's calls get a message of their own.
                    if message.tokens or text or not is_billed:
                        _add_response(agent, message, text, time_ns)
                        is_billed = bool(message.tokens)
                    self._add_calls(agent, message)
            elif message.type == "error" and "API Error" in text:
                session_logs.add_api_error(agent, text, time_ns)
            elif message.type not in ("info", "warning", "error"):
                self._run.mark_path_unknown("it has a message of an unknown type")
                self._run.describe(model_calls_unknown=bool(message.tokens))

    def add_remaining_subagents(self) -> None:
        """Add the sub-agents that no call names, as when their caller was interrupted."""
        while self._unread:
            self._add_subagent(next(iter(self._unread)), None)

    def _add_calls(self, agent: Conversation, message: _Message) -> None:
        calls = message.tool_calls or [
            _Call(as_text(call.get("name")) or "unknown", as_name(call.get("id")), call.get("args"))
            for call in _select_parts(message.content, "functionCall")
        ]
        spans = [agent.add_call(call.id, call.name, call.args) for call in calls]
        for call, span in zip(calls, spans, strict=True):
            if call.agent_id in self._unread:
                self._add_subagent(call.agent_id, span)
            elif call.agent_id not in self._subagents and (
                call.agent_id or (call.name in _AGENT_TOOLS and call.status == "success")
            ):
                self._run.mark_incomplete(session_logs.MISSING_SUBAGENT, self._file)
            if call.result is not None or call.status in ("success", "error", "cancelled"):
                _end_call(agent, call, span)

    def _add_subagent(self, agent_id: str, caller: Span | None) -> None:
        name = caller and (as_name(as_dict(caller.input).get("agent_name")) or caller.name)
        agent = self._run.start_subagent(name or "sub-agent", caller)
        with open_input(self._unread.pop(agent_id)) as file:
            for session in _read_sessions(file):
                self.add_messages(agent, session)
            session_logs.check_for_cut(self._run, file)


def _is_response(message: _Message) -> bool:
    """Return whether a model wrote a message, rather than Gemini CLI as it rebuilt its history."""
    return bool(message.model or message.tokens or message.tool_calls) or isinstance(
        message.content, str
    )


def _add_response(agent: Conversation, message: _Message, text: str, time_ns: int | None) -> None:
    agent.add_response(time_ns, model=message.model, usage=message.tokens)
    for thought in message.thoughts or ():
        lines = (as_text(thought.get(key)) for key in ("subject", "description"))
        agent.add_text("\n".join(filter(None, lines)), "reasoning")
    agent.add_text(text)


def _end_call(agent: Conversation, call: _Call, span: Span) -> None:
    responses = _select_parts(call.result, "functionResponse")
    response = as_dict(responses[0].get("response")) if responses else {}
    error = response.get("error")
    result = response.get("output", error) or _read_text(call.result) or ""
    if isinstance(result, str):
        result = result.removeprefix(_WRAPPER[0]).removesuffix(_WRAPPER[1])
    is_command = call.name == _SHELL and isinstance(result, str)
    exit_code = find_exit_code(result) if is_command else None
    if is_command:  # they differ each time, and would hide that a result is repeated
        result = result[:-MAX_FOOTER_CHARS] + _PROCESS_IDS.sub("", result[-MAX_FOOTER_CHARS:])
    details = {"is_error": call.status == "error", "error": error, "exit_code": exit_code}
    agent.add_result(call.id, result, details, parse_timestamp(call.timestamp))
    text = as_text(error or result)
    if call.status == "cancelled" or (is_command and text.startswith(_STOPPED)):
        session_logs.record_refusal(span, text, was_interrupted=not _DENIED.search(text))
    elif error and _DENIED.search(text):
        session_logs.record_refusal(span, text)
    elif is_command and text.startswith(_IN_BACKGROUND):
        session_logs.record_unknown_outcome(span)
    elif is_command and _SIGNAL.search(text[-MAX_FOOTER_CHARS:]):
        record_failure(span, text)
    elif call.name in _TOOLS and call.status == "success" and not (error or exit_code):
        session_logs.record_success(span)
        if call.name == "complete_task":
            agent.agent.output_json = dump(call.args)


def _select_parts(content: Json, key: str) -> list[dict[str, Json]]:
    parts = content if isinstance(content, list) else [content]
    return [as_dict(part[key]) for part in parts if isinstance(part, dict) and key in part]


def _read_text(content: Json) -> str:
    if isinstance(content, list):
        return "".join(map(_read_text, content))
    if isinstance(content, dict):
        return "" if content.get("thought") else as_text(content.get("text"))
    return as_text(content)
