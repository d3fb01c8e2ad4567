"""Turns OpenHands' events into steps, in the form of version 0 or of the SDK that replaced it.

In both, an action is a tool call and an observation is its result. The actions of one response
each repeat that response's id.
"""

from __future__ import annotations

from typing import Final

from msgspec import Struct, field

from spangate.dialects.attributes import as_dict, as_name, get_first, join_text_blocks
from spangate.dialects.usage import read_tokens
from spangate.jsonutil import Json, as_text, dump
from spangate.readers.conversation import MISSING_CALL, Conversation
from spangate.readers.formats.coding_agents.session_logs import record_unknown_outcome
from spangate.readers.input_file import InputFile
from spangate.readers.run_builder import Amount, RunBuilder
from spangate.readers.timestamps import parse_timestamp
from spangate.trajectory import Span

_STILL_RUNNING: Final = -1  # as an exit code
# The tools that actions became, once models could call functions.
_TOOL_NAMES: Final = {"run": "execute_bash", "run_ipython": "execute_ipython_cell"}
_FILE_TOOLS: Final = ("str_replace_editor", "file_editor", "read", "edit", "write", "edit_file")
_NOT_ARGUMENTS: Final = frozenset({"thought", "confirmation_state", "hidden", "blocking"})
_BOOKKEEPING: Final = frozenset(
    {"system", "recall", "null", "start", "initialize", "pause", "resume", "stop", "summarize"}
    | {"change_agent_state", "condensation", "condensation_request"}
    | {"SystemPromptEvent", "PauseEvent", "InterruptEvent", "TokenEvent", "StreamingDeltaEvent"}
    | {"Condensation", "CondensationRequest", "CondensationSummaryEvent", "HookExecutionEvent"}
    | {"ConversationStateUpdateEvent", "LLMCompletionLogEvent", "SecurityAnalysisEvent"}
)


class TokenUsage(Struct, gc=False):
    """The tokens of one response, or of many, as OpenHands counts them."""

    model: str | None = None
    response_id: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def to_usage(self) -> dict[str, Json]:
        """Return the counts in the form that `read_tokens` takes."""
        counts = ("prompt_tokens", "completion_tokens", "cache_write_tokens", "reasoning_tokens")
        return {key: getattr(self, key) for key in counts} | {
            "cached_tokens": self.cache_read_tokens
        }


class Metrics(Struct, gc=False):
    """What one model, or all of them, has used so far."""

    accumulated_cost: Amount = 0
    accumulated_token_usage: TokenUsage | None = None
    token_usages: list[TokenUsage] = []


class _Function(Struct, gc=False):
    arguments: Json = None


class _ToolCall(_Function, gc=False):
    id: str | None = None
    function: _Function | None = None


class _Reply(Struct, gc=False):
    content: Json = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct, gc=False):
    message: _Reply = field(default_factory=_Reply)


class _Response(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    usage: dict[str, Json] | None = None
    choices: list[_Choice] = []


class _CallMetadata(Struct, gc=False):
    function_name: str | None = None
    tool_call_id: str | None = None
    model_response: _Response = field(default_factory=_Response)


class Event(Struct, gc=False):
    """An event of either form. Only the SDK's has a `kind`."""

    id: int | str | None = None
    timestamp: Json = None
    source: str | None = None
    action: str | dict[str, Json] | None = None
    observation: str | dict[str, Json] | None = None
    content: Json = None
    # Version 0.
    args: dict[str, Json] = {}
    extras: dict[str, Json] = {}
    cause: int | str | None = None
    tool_call_metadata: _CallMetadata | None = None
    llm_metrics: Metrics | None = None
    # The SDK.
    kind: str | None = None
    llm_message: _Reply | None = None
    llm_response_id: str | None = None
    thought: Json = None
    tool_name: str | None = None
    tool_call_id: str | None = None
    tool_call: _ToolCall | None = None
    error: Json = None
    rejection_reason: Json = None
    code: Json = None
    detail: Json = None
    key: Json = None
    value: Json = None


class EventAdder:
    """Adds the events of one conversation to a run."""

    def __init__(
        self, run: RunBuilder, chat: Conversation, usages: dict[str, TokenUsage], file: InputFile
    ) -> None:
        """`usages` are those that are logged apart from the events, by response id."""
        self._run, self._usages, self._file = run, usages, file
        self._chats = [chat]  # with the agents that it has delegated to, innermost last
        self._calls: dict[int | str | None, Span] = {}  # by what their observations name
        self._asked: dict[tuple[str | None, str | None], Span] = {}
        self._last_turn: Span | None = None
        self._running: Span | None = None  # a command that had not ended at its observation
        self.failure: str | None = None  # why the conversation stopped, unless it went on

    def add(self, event: Event, number: int) -> None:
        """Add the event at this position."""
        self._chats[-1].number, time_ns = number, parse_timestamp(event.timestamp)
        if event.kind:
            self._add_sdk_event(event, time_ns)
        elif isinstance(event.action, str):
            self._add_action(event, event.action, time_ns)
        elif isinstance(event.observation, str):
            self._add_observation(event, time_ns)
        else:
            self._run.mark_incomplete("an event is of an unknown kind", self._file)

    def _add_action(self, event: Event, action: str, time_ns: int | None) -> None:
        chat, args, metadata = self._chats[-1], event.args, event.tool_call_metadata
        if event.source == "user":  # whatever else the user does is not the agent's work
            if action == "message":
                chat.add_user_turn(as_text(args.get("content")), time_ns)
            return
        if action in _BOOKKEEPING and not metadata:
            return
        words = join_text_blocks(args.get("content" if action == "message" else "thought"))
        name, call_id = _TOOL_NAMES.get(action, action), None
        arguments: Json = {key: value for key, value in args.items() if key not in _NOT_ARGUMENTS}
        response = metadata.model_response if metadata else _Response()
        if metadata:
            name, call_id = metadata.function_name or name, metadata.tool_call_id
            asked = response.choices[0].message.tool_calls if response.choices else None
            functions = (call.function for call in asked or () if call.id == call_id)
            arguments = next((each.arguments for each in functions if each), arguments)
        if call := self._asked.get((response.id, call_id)):
            if args.get("confirmation_state") and call.output_json is None:
                self._calls[event.id] = call  # it is logged again once the user has decided
                if args["confirmation_state"] == "rejected":
                    self._refuse(call, "The user rejected this action.")
                return
            response.id = None  # a server that gives all responses one id
        self._add_turn(response, words, time_ns)
        if metadata or action not in ("message", "finish", "reject"):
            call = self._calls[event.id] = self._calls[None] = chat.add_call(
                call_id, name, arguments
            )
            if response.id:
                self._asked[response.id, call_id] = call
            if action == "delegate":
                delegate = self._run.start_subagent(as_name(args.get("agent")) or "agent", call)
                self._chats.append(delegate)
        if action == "finish":
            outputs = as_dict(args.get("outputs"))
            self._finish(chat, args.get("final_thought") or outputs.get("content") or words)

    def _add_observation(self, event: Event, time_ns: int | None) -> None:
        kind, extras, text = event.observation, event.extras, as_text(event.content)
        if kind == "delegate" and len(self._chats) > 1:
            self._chats.pop()
        if kind == "agent_state_changed" and extras.get("agent_state") == "error":
            self.failure = as_text(extras.get("reason")) or "the agent stopped with an error"
        # An error with no cause is about a response that was rejected. The oldest logs name none.
        is_unpaired = kind in ("null", "agent_state_changed") or (event.id and not event.cause)
        call = None if is_unpaired else self._calls.get(event.cause)
        if call is None or call.output_json is not None:
            if kind in _TOOL_NAMES and event.source == "agent" and call is None:
                self._run.mark_incomplete(MISSING_CALL, self._file)
        elif kind == "user_rejected":
            self._refuse(call, text)
        else:
            code = get_first(as_dict(extras.get("metadata")) | extras, "exit_code")
            is_error = kind == "error" or extras.get("error") is True
            is_error = is_error or (kind != "run" and text.startswith("ERROR:"))
            self._add_result(call, text, code, is_error, time_ns)

    def _add_sdk_event(self, event: Event, time_ns: int | None) -> None:
        chat, kind, call = self._chats[-1], event.kind, self._calls.get(event.tool_call_id)
        if kind == "MessageEvent" and event.llm_message:
            text = join_text_blocks(event.llm_message.content)
            if event.source == "agent":
                self._add_turn(_Response(event.llm_response_id), text, time_ns)
            else:
                chat.add_user_turn(text, time_ns)
        elif kind == "ActionEvent" and event.tool_name:
            self._add_turn(
                _Response(event.llm_response_id), join_text_blocks(event.thought), time_ns
            )
            # `action` is what ran, after any repair. It is null if the call was invalid.
            given = as_dict(event.action).items()
            arguments: Json = {k: v for k, v in given if v is not None and k != "kind"}
            if event.tool_call and (not given or "data" in arguments):  # MCP's are wrapped
                arguments = (event.tool_call.function or event.tool_call).arguments
            call = chat.add_call(event.tool_call_id, event.tool_name, arguments)
            self._calls[event.tool_call_id] = call
            if event.tool_name == "finish":
                self._finish(chat, as_dict(arguments).get("message"))
        elif kind == "ObservationEvent" and call:
            seen = as_dict(event.observation)
            text = join_text_blocks(get_first(seen, "content", "output", "message"))
            is_error = bool(seen.get("is_error") or seen.get("error"))
            text = text or as_text(seen.get("error") or "")
            self._add_result(call, text, seen.get("exit_code"), is_error, time_ns)
        elif kind == "AgentErrorEvent" and call:
            self._add_result(call, as_text(event.error), None, True, time_ns)
        elif kind == "UserRejectObservation" and call:
            self._refuse(call, as_text(event.rejection_reason))
        elif kind == "ConversationErrorEvent":
            self.failure = f"{as_text(event.code)}: {as_text(event.detail)}"
        elif kind not in _BOOKKEEPING:
            reason = "an event is of an unknown kind, or its action is missing"
            self._run.mark_incomplete(reason, self._file)

    def _add_turn(self, response: _Response, words: str, time_ns: int | None) -> None:
        chat, usage, model = self._chats[-1], response.usage, response.model
        if logged := self._usages.get(response.id or ""):
            usage, model = usage or logged.to_usage(), logged.model or model
        turn = chat.add_response(time_ns, response_id=response.id, model=model)
        if turn is not self._last_turn:
            read_tokens(turn, usage or {})
            chat.add_text(words)
        self._last_turn, self.failure, chat.agent.output_json = turn, None, None

    def _add_result(
        self, call: Span, text: str, code: Json, is_error: bool, time_ns: int | None
    ) -> None:
        chat = self._chats[-1]
        details = {"is_error": is_error, "exit_code": None if code == _STILL_RUNNING else code}
        # An empty command waits for the one that is running, whose outcome it then reports.
        is_wait = code is not None and not as_dict(call.input).get("command")
        # These tools flag their errors. Any other result shows a file, whatever that says.
        judged = "" if call.name in _FILE_TOOLS and not is_error else text
        if not chat.add_result(call.call_id, judged, details, time_ns):
            chat.set_result(call, judged, details)
        if judged is not text:
            call.output_json = dump(text)
        if code == _STILL_RUNNING and not is_error:
            record_unknown_outcome(call)
            self._running = self._running or (None if is_wait else call)
        elif is_wait and self._running:
            chat.set_result(self._running, f"{self._running.output}\n{text}", details)
            chat.set_result(call, text, {"exit_code": 0})
        if code not in (None, _STILL_RUNNING):
            self._running = None

    def _refuse(self, call: Span, reason: str) -> None:
        self._chats[-1].set_result(call, reason, {"is_error": True})
        call.error_code = "PERMISSION_DENIED"

    def _finish(self, chat: Conversation, answer: Json) -> None:
        if answer and chat.agent is self._run.root:
            self._run.set_answer(as_text(answer).strip())


def find_task(events: list[Event]) -> str:
    """Return the first message among the SDK's events."""
    return next(
        (join_text_blocks(event.llm_message.content) for event in events if event.llm_message), ""
    )
