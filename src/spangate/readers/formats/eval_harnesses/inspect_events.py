"""Turns the events of a sample in an Inspect log into steps.

A sample's `messages` are only the conversation as it stood at the end, so they lack what
sub-agents did and what compaction removed. Its `events` have every call, and also the graders'.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from typing import Final, cast

from msgspec import Struct, field

from spangate.dialects.attributes import as_dict, get_first
from spangate.dialects.message_formats import unwrap_result
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, dump
from spangate.outcomes import record_failure
from spangate.readers.conversation import Conversation
from spangate.readers.run_builder import RunBuilder, TrialNumber
from spangate.readers.timestamps import parse_timestamp
from spangate.trajectory import Span

# Of a call's `origin`. The others are Inspect's own: scorers, approvers, monitors and so on.
_AGENTS_ORIGINS: Final = (None, "agent", "tool", "helper", "compaction", "sampling")
_SCORER_SPANS: Final = ("scorer", "scorers")
_ATTACHMENT: Final = "attachment://"
_ERROR_TYPES: Final = {"parsing": "invalid argument", "approval": "permission denied"}


class _Call(Struct, gc=False):
    id: str
    function: str
    arguments: Json = None


class _Message(Struct, gc=False):
    role: str
    content: str | list[dict[str, Json]] = ""
    id: str | None = None
    source: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: Json = None
    error: Json = None


class _Choice(Struct, gc=False):
    message: _Message


class _Output(Struct, gc=False):
    model: str = ""
    choices: list[_Choice] = []
    completion: str = ""
    usage: dict[str, Json] | None = None
    error: str | None = None


class _Response(Struct, gc=False):
    usage: Json = None
    service_tier: Json = None


class _Exchange(Struct, gc=False):
    response: _Response | list[Json] | str | None = None  # as the provider sent it


class _Event(Struct, gc=False):
    """An event of any kind. What makes a log large, such as a model's input, is not decoded."""

    event: str
    timestamp: str | None = None
    completed: str | None = None
    pending: bool | None = None
    origin: str | None = None
    error: Json = None
    # Of a span, or of the step that stood for one in logs before May 2025.
    span_id: str | None = None
    parent_id: str | None = None
    id: Json = None
    type: Json = None
    name: Json = None
    action: Json = None
    events: list[_Event] = []  # in those logs, what happened within a tool call or a subtask
    # Of a model call.
    model: Json = None
    role: Json = None
    output: _Output | str | None = None  # text is a sandbox command's
    cache: Json = None
    call: _Exchange | None = None
    agent_tool_call_ids: list[str] | None = None
    # Of a tool call.
    function: Json = None
    arguments: Json = None
    result: Json = None
    failed: bool | None = None
    intermediate: bool = False  # of a score


class _Score(Struct, gc=False):
    value: Json = None


class _Error(Struct, gc=False):
    message: str


class InspectSample(Struct):
    """One epoch of one sample, as a log holds it."""

    id: str | int
    epoch: TrialNumber
    input: str | list[_Message] = ""
    messages: list[_Message] = []
    output: _Output = field(default_factory=_Output)
    events: list[_Event] = []
    attachments: dict[str, str] = {}
    scores: dict[str, _Score] | None = None
    metadata: dict[str, Json] | None = None
    uuid: str | None = None
    error: _Error | None = None
    limit: Json = None
    invalidation: Json = None


class _Input(Struct):
    input: list[_Message] | dict[str, Json] | str | None = None
    input_refs: list[tuple[int, int]] | None = None  # ranges of the pool, in place of `input`

    def list_backwards(self, pooled: list[_Message]) -> Iterator[_Message]:
        for start, end in reversed(self.input_refs or ()):
            yield from map(pooled.__getitem__, reversed(range(len(pooled))[start:end]))
        yield from reversed(self.input) if isinstance(self.input, list) else ()


class _Pool(Struct):
    messages: list[_Message] = []


class _Inputs(Struct):
    """What a sample's model calls were sent: with each of them, or pooled in newer logs."""

    events: list[_Input] = []
    events_data: _Pool | None = None


class _Scope(Struct, eq=False):
    """A part of a sample with a conversation of its own: the agent, a sub-agent or a tool call."""

    name: str
    parent: _Scope | None = None
    call: Span | None = None
    is_agent: bool = False


_SCORING: Final = _Scope("scorer")


def add_sample_steps(run: RunBuilder, sample: InspectSample, record: JsonRecord) -> bool:
    """Add a sample's steps, goal and answer. Return whether its error, if any, is a scorer's."""
    return _SampleSteps(run, sample, record).add_all()


class _SampleSteps:
    def __init__(self, run: RunBuilder, sample: InspectSample, record: JsonRecord) -> None:
        self._run, self._sample, self._record = run, sample, record
        self._main = _Scope("agent")
        self._scopes: dict[str | None, _Scope] = {}  # by span id
        self._conversations: dict[tuple[_Scope, str | None], Conversation] = {}  # and by origin
        self._conversations[self._main, None] = run.conversation
        self._tool_scopes: dict[str, deque[_Scope]] = defaultdict(deque)  # before their events
        self._callers: dict[str, Conversation] = {}  # by call id
        self._logged_calls = {e.id for e in _walk(sample.events) if type(e.id) is str}
        self._is_scoring = self._has_scorer_failed = self._has_run_commands = False
        self._replies = [
            m for m in sample.messages if m.role == "assistant" and m.source != "input"
        ]
        self._has_later_prompts = any(map(_is_later_prompt, sample.messages))
        self._seen_prompts: set[str] = set()

    def add_all(self) -> bool:
        run, sample = self._run, self._sample
        given = [_Message("user", sample.input)] if isinstance(sample.input, str) else sample.input
        for message in given:
            if message.role == "user":
                self._add_prompt(run.conversation, message, run.root.start_ns)
        self._add_events(sample.events, self._main)
        if not any(span.kind in ("model", "tool") for span in run.spans):
            # The solver called its model past Inspect, and left what it chose to in `messages`.
            for message in sample.messages:
                if _is_later_prompt(message):
                    self._add_prompt(run.conversation, message, None)
                elif message.role == "assistant" and message.source != "input":
                    event = _Event("model", output=_Output(choices=[_Choice(message)]))
                    self._add_model_call(event, self._main)
            run.describe(path_unknown=not self._callers, model_calls_unknown=True)
        elif any(c.id not in self._callers for m in self._replies for c in m.tool_calls or ()):
            run.describe(path_unknown=True)
        elif self._has_run_commands and not self._callers:
            run.describe(path_unknown=True)  # the solver ran what its model wrote as text
        last = sample.output.choices[0].message if sample.output.choices else None
        answer = last and not last.tool_calls and self._read_text(last.content)
        if answer := answer or self._resolve(sample.output.completion):
            run.set_answer(answer)
        return self._has_scorer_failed

    def _add_events(self, events: list[_Event], outer: _Scope) -> None:
        steps = [outer]
        graders = self._find_unmarked_graders(events)
        for position, event in enumerate(events):
            scope = self._scopes.get(event.span_id, steps[-1])
            if event.event == "span_begin":
                parent = self._scopes.get(event.parent_id, outer)
                self._scopes[as_text(event.id)] = self._open_scope(event, parent)
            elif event.event == "step" and event.action == "begin":
                steps.append(self._open_scope(event, scope))
            elif event.event == "step":
                del steps[max(len(steps) - 1, 1) :]
            elif event.event == "error":
                self._has_scorer_failed = self._is_scoring and self._sample.error is not None
            elif scope is _SCORING or event.origin not in _AGENTS_ORIGINS:
                continue
            elif event.event == "model" and event.role != "grader" and position not in graders:
                self._add_model_call(event, scope)
            elif event.event == "tool":
                call = self._add_tool_result(event, scope)
                self._add_events(event.events, _Scope(call.name, scope, call))
            elif event.event == "sandbox" and event.action == "exec":
                self._has_run_commands |= self._run.spans[-1].kind == "model"
            elif event.events:
                self._add_events(event.events, scope)

    def _find_unmarked_graders(self, events: list[_Event]) -> set[int]:
        """Return the positions of the model calls that graded an attempt while the agent ran."""
        if not any(event.intermediate for event in events):
            return set()
        found, is_before_score = set(), False
        replies = set(map(self._identify, self._replies))
        for position, event in reversed(list(enumerate(events))):
            if event.event in ("score", "tool"):
                is_before_score = event.intermediate
            elif is_before_score and isinstance(event.output, _Output) and event.origin is None:
                if any(self._identify(c.message) in replies for c in event.output.choices):
                    is_before_score = False
                else:
                    found.add(position)
        return found

    def _open_scope(self, event: _Event, parent: _Scope) -> _Scope:
        name = as_text(event.name)
        if parent is _SCORING or event.type in _SCORER_SPANS:
            self._is_scoring = self._is_scoring or parent is self._main
            return _SCORING
        if event.type == "tool":
            self._tool_scopes[name].append(scope := _Scope(name, parent))
            return scope
        if event.type != "agent":
            return parent
        if parent is self._main:  # the solver itself is an agent
            scope = _Scope(name, parent, is_agent=True)
            self._conversations[scope, None] = self._run.conversation
            return scope
        if not parent.is_agent:  # a tool that is an agent, or a handoff
            parent.name, parent.is_agent = name, True
            return parent
        return _Scope(name, parent, is_agent=True)

    def _find_conversation(self, scope: _Scope, origin: str | None = None) -> Conversation:
        """Return a scope's conversation, or the one beside it for calls that are not its turns."""
        origin = None if origin in ("agent", "tool") else origin
        if (scope, origin) not in self._conversations:
            above = scope if origin else scope.parent or self._main
            caller = scope.call or self._find_conversation(above).agent
            started = self._run.start_subagent(origin or scope.name, caller)
            self._conversations[scope, origin] = started
        return self._conversations[scope, origin]

    def _add_prompt(self, conversation: Conversation, message: _Message, time: Json) -> None:
        text = self._read_text(message.content)
        conversation.add({"role": "user", "content": text, "timestamp": time}, self._record)

    def _add_new_prompts(self, conversation: Conversation, event: _Event) -> None:
        """Add what the user said since the last reply. Only a model call's input places it."""
        pooled, by_event = self._inputs
        sent = by_event[id(event)].list_backwards(pooled) if id(event) in by_event else ()
        for message in reversed(list(takewhile(lambda m: m.role != "assistant", sent))):
            # A call that failed is made again with the same messages.
            if _is_later_prompt(message) and message.id not in self._seen_prompts:
                self._seen_prompts.update(filter(None, [message.id]))
                self._add_prompt(conversation, message, event.timestamp)

    def _add_model_call(self, event: _Event, scope: _Scope) -> None:
        conversation = self._find_conversation(scope, event.origin)
        output = event.output if isinstance(event.output, _Output) else _Output()
        message = output.choices[0].message if output.choices else _Message("assistant")
        if self._has_later_prompts:  # or else the inputs need not be decoded
            self._add_new_prompts(conversation, event)
        calls, renamed = [], iter(event.agent_tool_call_ids or ())
        for call in message.tool_calls or ():
            arguments = self._resolve(call.arguments)
            calls.append({"id": next(renamed, call.id), "name": call.function, "args": arguments})
            self._callers[calls[-1]["id"]] = self._callers[call.id] = conversation
        provider, _, requested = as_text(event.model).partition("/")
        is_replayed = event.cache == "read"  # from Inspect's own cache, so nothing was billed
        usage = {"input_tokens": 0, "output_tokens": 0} if is_replayed else output.usage
        reply = {
            "role": "assistant",
            "content": list(self._convert_content(message.content)),
            "tool_calls": calls,
            "timestamp": event.completed or event.timestamp,
            "model": output.model.removeprefix(f"{provider}/") or requested or None,
            "provider": provider,
            "usage": usage if is_replayed else _choose_usage(usage, event.call),
            "cost": usage and usage.get("total_cost"),
        }
        span = cast("Span", conversation.add(reply, self._record))
        span.cost_usd = 0.0 if is_replayed else span.cost_usd
        span.start_ns = parse_timestamp(event.timestamp) if event.completed else span.start_ns
        if error := event.error or output.error:
            record_failure(span, as_text(self._resolve(error)))
        for call_id in (call["id"] for call in calls if call["id"] not in self._logged_calls):
            if answer := self._tool_messages.get(call_id):
                details = self._read_error(answer.error)
                conversation.add_result(call_id, self._read_result(answer.content), details)

    def _convert_content(self, content: str | list[dict[str, Json]]) -> Iterator[Json]:
        for block in self._resolve([content] if isinstance(content, str) else content):
            kind = as_dict(block).get("type")
            if kind == "tool_use":  # a tool that the provider ran, with its result
                name = block.get("name") or block.get("tool_type")
                yield block | {"type": "server_tool_call", "name": name}
                yield block | {"type": "tool_call_response"}
            elif kind == "reasoning":
                thought = block.get("summary" if block.get("redacted") else "reasoning")
                yield {"type": kind, "text": thought}
            else:
                yield block

    def _add_tool_result(self, event: _Event, scope: _Scope) -> Span:
        call_id, name = as_text(event.id), as_text(event.function)
        if not name:
            raise self._record.error("a tool event has no `function`")
        conversation = self._callers.get(call_id) or self._find_conversation(scope)
        end_ns = parse_timestamp(event.completed or event.timestamp)
        result, details = self._read_result(event.result), self._read_error(event.error)
        if event.failed and not details:
            details = {"error": "the tool raised an exception"}
        call = conversation.add_result(call_id, result, details, end_ns)
        if call is None:  # the solver made this call itself
            call = self._run.add_step("tool", name, conversation.agent, call_id=call_id or None)
            conversation.set_result(call, result, details)
            self._callers[call_id] = conversation
        if event.pending and not details:  # a limit or a crash came before its result
            call.ok = call.output_json = None
        # An approver may have changed the arguments, and these are the ones that it ran with.
        call.input_json = dump(self._resolve(event.arguments) or {})
        call.start_ns = parse_timestamp(event.timestamp) if event.completed else call.start_ns
        call.end_ns = end_ns
        if self._tool_scopes[name]:
            self._tool_scopes[name].popleft().call = call
        return call

    @cached_property
    def _inputs(self) -> tuple[list[_Message], dict[int, _Input]]:
        """The pool of messages, and each event's input by the `id` of that event."""
        inputs = self._record.decode(_Inputs, "Inspect sample")
        by_event = dict(zip(map(id, self._sample.events), inputs.events, strict=True))
        return inputs.events_data.messages if inputs.events_data else [], by_event

    @cached_property
    def _tool_messages(self) -> dict[str, _Message | None]:
        """The results of calls that a bridged agent ran itself. None where an id is ambiguous."""
        pooled, by_event = self._inputs
        sent = (event.input for event in by_event.values() if isinstance(event.input, list))
        found: dict[str, _Message | None] = {}
        for messages in (pooled, *sent, self._sample.messages):
            seen: set[str] = set()
            for message in messages:
                if message.role == "tool":
                    # The first is the result itself, which compaction may have shortened later.
                    call_id = as_text(message.tool_call_id)
                    is_reused = call_id in seen and messages is not pooled
                    found[call_id] = None if is_reused else found.get(call_id, message)
                    seen.add(call_id)
        return found

    def _identify(self, message: _Message) -> str:
        """Return what tells a generated message from others, in logs with or without ids."""
        calls = message.tool_calls
        return message.id or (calls[0].id if calls else self._read_text(message.content))

    def _read_text(self, content: str | list[dict[str, Json]]) -> str:
        texts = [content] if isinstance(content, str) else (block.get("text") for block in content)
        return "\n".join(self._resolve(text) for text in texts if isinstance(text, str))

    def _read_result(self, result: Json) -> Json:
        blocks = result if isinstance(result, list) else [result]
        if blocks and all(isinstance(block, dict) and "type" in block for block in blocks):
            kinds = [{"type": block["type"]} for block in blocks]  # images are not kept
            return unwrap_result(self._read_text(blocks)) or kinds
        return unwrap_result(self._resolve(result))

    def _read_error(self, error: Json) -> dict[str, Json]:
        if not error:
            return {}
        kind = as_text(as_dict(error).get("type"))
        message = self._resolve(error.get("message") if isinstance(error, dict) else error)
        return {"error": message or kind or True, "code": _ERROR_TYPES.get(kind, kind)}

    def _resolve(self, value: Json) -> Json:
        """Return a value with the long texts that the log keeps apart put back in."""
        if isinstance(value, dict):
            return {key: self._resolve(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._resolve, value))
        if not (isinstance(value, str) and value.startswith(_ATTACHMENT)):
            return value
        text = self._sample.attachments.get(value.removeprefix(_ATTACHMENT))
        if text is None:
            self._run.mark_incomplete("an attachment is missing from its sample")
        return value if text is None else text


def _is_later_prompt(message: _Message) -> bool:
    return message.role == "user" and message.source != "input"


def _choose_usage(usage: dict[str, Json] | None, call: _Exchange | None) -> Json:
    """Return the provider's own usage if the log has it, as that shows all that changes a bill."""
    if not (usage and call and isinstance(call.response, _Response)):
        return usage
    own = as_dict(call.response.usage)
    # One call of Inspect's can take several requests, of which it logs one.
    if not own or get_first(own, "output_tokens", "completion_tokens") != usage.get(
        "output_tokens"
    ):
        return usage
    return {"service_tier": call.response.service_tier} | own


def _walk(events: Iterable[_Event]) -> Iterator[_Event]:
    for event in events:
        yield event
        if event.events:
            yield from _walk(event.events)
