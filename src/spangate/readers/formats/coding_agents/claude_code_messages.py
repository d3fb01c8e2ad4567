"""Turns Claude Code's messages into steps, for its session logs and its stream-json alike."""

from __future__ import annotations

from typing import Final

from msgspec import Struct

from spangate.dialects.attributes import as_dict, as_name
from spangate.dialects.message_formats import unwrap_result
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, dump
from spangate.readers.coding_tools import Edit, Read, Shell, Write
from spangate.readers.conversation import MISSING_CALL, Conversation
from spangate.readers.formats.coding_agents import session_logs
from spangate.readers.input_file import InputFile
from spangate.readers.run_builder import RunBuilder
from spangate.text import lazy_regex
from spangate.trajectory import Span

AGENT_TOOLS: Final = ("Task", "Agent")
_POLLS: Final = ("BashOutput", "TaskOutput")
_FILE_TOOLS: Final = {
    "Read": Read("file_path"),
    "NotebookRead": Read("notebook_path"),
    "Edit": Edit("file_path"),
    "MultiEdit": Edit("file_path"),
    "NotebookEdit": Edit("notebook_path"),
    "Write": Write("file_path"),
    "Bash": Shell("command", trusts_ok=True),
    "PowerShell": Shell("command", trusts_ok=True),
}
TOOLS: Final = _FILE_TOOLS | dict.fromkeys(
    (
        *("Glob", "Grep", "LS", "LSP", "WebFetch", "WebSearch", "ToolSearch", "Skill"),
        *("TodoRead", "TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList", "TaskStop"),
        *("EnterPlanMode", "ExitPlanMode", "AskUserQuestion", "KillShell", "KillBash"),
        *_POLLS,
        *AGENT_TOOLS,  # what a sub-agent changes shows in its own steps
    ),
    Read(),
)

_PASSIVE_BLOCKS: Final = ("redacted_thinking", "image", "document", "compaction", "fallback")
# Claude Code writes these in the user's name.
_NOT_A_PROMPT: Final = lazy_regex(
    r"\s*<(?:local-command-|bash-|ide_|system-reminder|task-notification|user-prompt-submit-hook)"
)
_DENIED: Final = lazy_regex(
    r"The user doesn't want to |Claude requested permissions"
    r"|Permission (?:to use|for this)|This (?:Bash )?command (?:requires|contains) |PreToolUse:"
)
_INTERRUPTED: Final = lazy_regex(r"\[Request interrupted|Cancelled: |Sibling tool call errored")
_STATED_EXIT_CODE: Final = lazy_regex(r"exit code (-?\d{1,10})\)?\s*$")
_POLLED_EXIT_CODE: Final = lazy_regex(
    r"(?:<\w+>[^<]*</\w+>\s*){0,6}<exit_code>(-?\d{1,10})</exit_code>"
)
_BACKGROUND_ID: Final = lazy_regex(r"Command running in background with ID: (\w+)")


class Block(Struct, gc=False):
    """A block of a message's content."""

    type: str
    text: str = ""
    thinking: str = ""
    id: str | None = None
    name: str = ""
    input: Json = None
    tool_use_id: str | None = None
    content: Json = None
    is_error: bool | None = None


class Message(Struct, gc=False):
    """A message in the form of Anthropic's API, or one block of a response."""

    content: str | list[Block] | None = None
    id: str | None = None
    model: str | None = None
    usage: dict[str, Json] | None = None

    @property
    def blocks(self) -> list[Block]:
        """The content as blocks, even if it is plain text."""
        content = self.content or []
        return [Block("text", content)] if isinstance(content, str) else content

    @property
    def text(self) -> str:
        """The text of all its blocks."""
        return "\n".join(block.text for block in self.blocks if block.text)


class ToolDetails(Struct, rename="camel", gc=False):
    """What Claude Code logs beside a result. An MCP server may put anything under these keys."""

    agent_id: Json = None
    background_task_id: Json = None
    interrupted: Json = None


Details = ToolDetails | str | list[Json] | float | bool | None


def require_message(message: Message | str | None, record: JsonRecord) -> Message:
    """Return the message of a `user` or `assistant` line, or raise if it has none."""
    if not isinstance(message, Message) or message.content is None:
        raise record.error("not a valid Claude Code line: it has no `message` with `content`")
    return message


class ClaudeSession:
    """Takes the messages of one session's agents in order, and adds their steps to its run."""

    def __init__(self, run: RunBuilder, file: InputFile) -> None:
        self.run, self._file = run, file
        self._callers: dict[str | None, Span] = {}  # calls whose sub-agent has not been seen, by id
        self._caller_ids: dict[str | None, str | None] = {}  # by agent id, from the calls' results
        self._subagents: dict[str | None, Span] = {}  # by agent id
        self._running: dict[str, tuple[Conversation, Span]] = {}  # in the background, by task id
        self._command: tuple[str, int | None] | None = None  # may yet turn out to be local
        run.root.name = "Claude Code"

    def start_subagent(
        self, call_id: str | None, prompt: str = "", agent_id: str | None = None
    ) -> Conversation:
        """Add a sub-agent under the call that has its id or its prompt, or that names it."""
        call_id = call_id or self._caller_ids.get(agent_id)
        if call_id is None:
            callers = reversed(self._callers.items())
            call_id = next((k for k, c in callers if as_dict(c.input).get("prompt") == prompt), "")
        agent = self.run.start_subagent("sub-agent")
        self._subagents[agent_id] = agent.agent
        self._link(agent.agent, call_id)
        return agent

    def add_response(
        self, agent: Conversation, message: Message, time_ns: int | None, *, is_error: bool
    ) -> None:
        """Add a response, or the part of one that a line holds."""
        if self._command and agent.agent is self.run.root:
            agent.add_user_turn(*self._command)
            self._command = None
        if message.model == "<synthetic>":  # no model wrote it
            if is_error or message.text.startswith("API Error"):
                session_logs.add_api_error(agent, message.text, time_ns)
            return
        turn = agent.add_response(
            time_ns, response_id=message.id, model=message.model, usage=message.usage
        )
        for block in message.blocks:
            if block.type == "text":
                agent.add_text(block.text)
            elif block.type == "thinking":
                agent.add_text(block.thinking, "reasoning")
            elif block.type.endswith("tool_use") and block.name:
                self._add_call(agent, block, turn)
            elif block.type.endswith("tool_result"):  # of a tool that the provider ran
                has_failed = str(as_dict(block.content).get("type")).endswith("_error")
                block.is_error = block.is_error or has_failed
                self._add_result(agent, block, None, time_ns)
            elif block.type not in _PASSIVE_BLOCKS:
                self.run.mark_path_unknown("a response has a block of an unknown type")

    def add_results(
        self,
        agent: Conversation,
        message: Message,
        details: Details,
        time_ns: int | None,
        *,
        denied: bool = False,
    ) -> bool:
        """Give the results in a user's message to their calls. Return whether it has any."""
        results = [block for block in message.blocks if block.type == "tool_result"]
        for block in results:
            call = self._add_result(agent, block, details, time_ns)
            if call and block.is_error:
                text = call.error_message or ""
                if _INTERRUPTED.match(text):
                    session_logs.record_refusal(call, text, was_interrupted=True)
                elif denied or _DENIED.match(text):
                    session_logs.record_refusal(call, text)
        return bool(results)

    def add_prompt(self, agent: Conversation, message: Message, time_ns: int | None) -> None:
        """Add what the user said, without what Claude Code wrote in the user's name."""
        texts = []
        for text in filter(None, (block.text for block in message.blocks)):
            if text.startswith(("<command-name>", "<command-message>")):
                command = f"{_read_tag(text, 'command-name')} {_read_tag(text, 'command-args')}"
                self._command = command.strip(), time_ns
            elif text.startswith("<task-notification>"):
                self.end_command(*(_read_tag(text, n) for n in ("task-id", "status", "summary")))
            elif text.startswith("<local-command-std"):
                self._command = None
            elif not _NOT_A_PROMPT.match(text):
                texts.append(text)
        if texts:
            self._command = None
            agent.add_user_turn("\n".join(texts), time_ns)

    def end_command(self, task_id: str | None, status: str | None, summary: str) -> None:
        """Give a command that ran in the background the outcome that a notification states."""
        stated = _STATED_EXIT_CODE.search(summary)
        if task_id in self._running and (stated or status == "failed"):
            agent, call = self._running[task_id]
            agent.set_result(
                call, summary, {"exit_code": stated and int(stated[1]), "status": status}
            )

    def finish(self, folder: str | None) -> RunBuilder:
        """Return the run, once it has all its messages."""
        if any(call.ok is not False for call in self._callers.values()):
            self.run.mark_incomplete(session_logs.MISSING_SUBAGENT, self._file)
        session_logs.finish_session(self.run, TOOLS, folder, self._file)
        return self.run

    def _link(self, subagent: Span, call_id: str | None) -> None:
        """Put a sub-agent under a call, unless that only resumed it."""
        caller = self._callers.pop(call_id, None)
        if caller and subagent.parent_id == self.run.root.span_id:
            arguments, subagent.parent_id = as_dict(caller.input), caller.span_id
            subagent.name = as_name(arguments.get("subagent_type")) or subagent.name
            subagent.input_json = dump(arguments.get("prompt"))

    def _add_call(self, agent: Conversation, block: Block, turn: Span) -> None:
        earlier = agent.find_call(block.id or "")
        if earlier is None or earlier.parent_id != turn.span_id:  # a line may repeat blocks
            call = agent.add_call(block.id, block.name, block.input)
            if block.name in AGENT_TOOLS:
                self._callers[block.id] = call

    def _add_result(
        self, agent: Conversation, block: Block, details: Details, time_ns: int | None
    ) -> Span | None:
        result = _read_result(block.content)
        call = agent.add_result(
            block.tool_use_id, result, {"is_error": bool(block.is_error)}, time_ns
        )
        if call is None:
            if not agent.find_call(block.tool_use_id or ""):
                self.run.mark_incomplete(MISSING_CALL, self._file)
        elif call.name in TOOLS and not block.is_error:
            session_logs.record_success(call)
            if call.name in _POLLS:
                self._read_poll(call, as_text(result))
            elif isinstance(details, ToolDetails) and (agent_id := as_name(details.agent_id)):
                self._caller_ids[agent_id] = call.call_id
                if agent_id in self._subagents:
                    self._link(self._subagents[agent_id], call.call_id)
            elif isinstance(details, ToolDetails) and details.interrupted is True:
                session_logs.record_refusal(call, as_text(result), was_interrupted=True)
            elif task_id := _find_task_id(call, details, result):
                session_logs.record_unknown_outcome(call)
                self._running[task_id] = agent, call
        return call

    def _read_poll(self, poll: Span, result: str) -> None:
        """Give a command that ran in the background its outcome, if this poll saw it end."""
        arguments = as_dict(poll.input)
        task_id = as_text(arguments.get("bash_id") or arguments.get("task_id"))
        ended = _POLLED_EXIT_CODE.match(result)
        if ended and task_id in self._running:
            agent, call = self._running.pop(task_id)
            agent.set_result(call, result, {"exit_code": int(ended[1])})


def _find_task_id(call: Span, details: Details, result: Json) -> str | None:
    """Return the id under which a command goes on running. A sub-agent's lines have no details."""
    if isinstance(details, ToolDetails):
        return as_name(details.background_task_id)
    started = call.name == "Bash" and _BACKGROUND_ID.match(as_text(result))
    return started[1] if started else None


def _read_result(content: Json) -> Json:
    """Return a result's text as it is, or its blocks without the bytes of images."""
    if not isinstance(content, list):
        if isinstance(content, str) and content.startswith("<tool_use_error>"):
            return _read_tag(content, "tool_use_error")
        return content or ""
    for block in content:
        if isinstance(block, dict) and block.get("type") in ("image", "document"):
            block.pop("source", None)
    return unwrap_result(content)


def _read_tag(text: str, name: str) -> str:
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0]
