"""Makes a trial's model and tool steps from its requests and replies, and guards them."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from itertools import islice
from time import time_ns
from typing import Final

import msgspec
from msgspec.structs import replace

from spangate.assembly.tool_call_recovery import ANSWER_TOOLS
from spangate.dialects import model_messages
from spangate.dialects.attributes import as_dict, as_name, get_first
from spangate.dialects.message_formats import to_genai
from spangate.dialects.model_messages import MessagePart
from spangate.dialects.model_settings import SETTING_FIELDS, read_settings
from spangate.dialects.tool_spans import read_definitions
from spangate.dialects.usage import read_response
from spangate.jsonutil import Json, dump
from spangate.outcomes import classify_error, record_result
from spangate.proxy.apis import ModelApi
from spangate.proxy.http_messages import ProxyRequest
from spangate.proxy.replies import SHAPE_ERRORS, ReplyReader
from spangate.rules import Finding
from spangate.rules.enforcement import Enforcer, load_guarding_rules
from spangate.rules.execution.unread_reply import UnreadReply
from spangate.stored_names import PROXY_DIALECT, ErrorCode
from spangate.suite import Budget, Suite
from spangate.suite.patterns import matches_tool
from spangate.tracing import state
from spangate.tracing.calls.resource_names import locate_resource
from spangate.trajectory import Kind, Span

MAX_ERROR_MESSAGE_CHARS: Final = 10_000

_SYSTEM_KEYS: Final = ("system", "instructions", "systemInstruction", "system_instruction")
_DECODED_KEYS: Final = SETTING_FIELDS.union(["model", *_SYSTEM_KEYS])
_split_object: Final = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class StepRecorder:
    """The steps of one trial as the proxy sees them. They are not redacted.

    Args:
        suite: Has the trial's case as its `defaults`.
        enforces: Whether a step that breaks a rule or the budget is to be stopped.
        priced: Whether `cost_usd` is needed even if the case has no limit on it.
    """

    def __init__(
        self,
        suite: Suite,
        run_id: str,
        workspace: str,
        *,
        enforces: bool,
        priced: bool = False,
    ) -> None:
        self.spans: list[Span] = []
        self.waiting: list[Span] = []  # calls without a result, the latest reply's first
        self.asks_approval = False  # in the agent's own code, which the proxy cannot see
        self._suite, self._run_id, self._workspace = suite, run_id, workspace
        self._priced = priced
        self._user_rules = load_guarding_rules(suite.rules, suite.folder)
        self._offered_tools: set[str] = set()
        self._read_requests: set[str] = set()  # by span id
        case, tools = suite.defaults, suite.tools.values()
        has_limits = case.forbidden or case.scope is not None or case.budget != Budget()
        has_rules = has_limits or self._user_rules or any(tool.risk == "high" for tool in tools)
        self.guards = enforces and bool(has_rules)  # whether a reply has to wait for the guard

    @property
    def cost_usd(self) -> float:
        """What the model calls have cost so far, as far as it is known."""
        return self._enforcer.spent["max_cost"]

    @property
    def exhausted(self) -> bool:
        """Whether a step was stopped because the run is past its budget."""
        return self.guards and self._enforcer.exhausted

    def start_model_call(self, request: ProxyRequest) -> tuple[Span, Finding | None]:
        """Add a model call. Return it, with the reason to stop it if there is one."""
        is_gemini = request.api is ModelApi.GENERATE_CONTENT
        span = self._add_span("model", "generate_content" if is_gemini else "chat", time_ns())
        span.model, span.provider = request.model, request.provider
        return span, self._check(span)

    def read_request(self, span: Span, request: ProxyRequest) -> None:
        """Record a model call's input, and give the tool calls the results that are new in it."""
        if span.span_id in self._read_requests:
            return
        self._read_requests.add(span.span_id)
        try:
            self._read_body(span, _split_object(request.decode_body()))
        except SHAPE_ERRORS:
            span.input_cut = True
        messages = model_messages.iter_input_messages(span, latest_first=True)
        results = islice(model_messages.find_tool_results(messages), len(span.answered_ids))
        for result in reversed(list(results)):
            self._record_result(result, span.start_ns or 0)

    def read_usage(self, span: Span, request: ProxyRequest, response: dict[str, Json]) -> None:
        """Record what a reply says that it used, and count that against the budget."""
        with suppress(*SHAPE_ERRORS):
            read_response(span, response)
        if span.model is None:  # its price depends on that
            self.read_request(span, request)
        self._enforcer.record_end(self._enforcer.make_step(span))

    def read_reply(self, span: Span, request: ProxyRequest, reader: ReplyReader) -> Finding | None:
        """Record a reply and its tool calls. Return the reason to withhold it, if there is one."""
        problem, calls = reader.problem if span.ok or reader.error else None, []
        try:
            calls = _read_output(span, reader.response)
        except SHAPE_ERRORS:
            problem = "it is malformed"
        is_call_lost = reader.asks_for_tools and not span.asked_ids
        if self.guards and (is_call_lost or not all(map(self._can_check, calls))):
            problem = problem or "a tool call in it is incomplete"
        if problem and (refusal := self._mark_unread(span, problem)):
            return refusal
        if calls:  # the results that it answers may be approvals
            self.read_request(span, request)
        spans = [self._add_tool_call(call, span, n) for n, call in enumerate(calls) if call.name]
        breach = next(filter(None, [self._check(each) for each in spans]), None)
        if breach is None:
            self.waiting[:0] = spans
        for each in spans if breach else ():
            fail_call(each, "BLOCKED", each.error_message or "Blocked: it came with a blocked call")
            self._enforcer.record_end(self._enforcer.make_step(each))
        return breach

    def _mark_unread(self, span: Span, problem: str) -> Finding | None:
        message = f"the model's reply could not be read, as {problem}"
        span.guard_code, span.guard_message = UnreadReply.code, message
        if not self.guards:
            span.ok = span.ok and None
            return None
        span.guard_message += "; it was withheld, since a rule applies"
        span.asked_ids = span.asked_names = span.provider_codes = ()
        fail_call(span, "BLOCKED", f"Blocked: {span.guard_message}")
        return Finding(UnreadReply.code, span.guard_message)

    def _can_check(self, call: MessagePart) -> bool:
        """Return whether a call has a name and, if a rule depends on them, whole arguments."""
        arguments, case, name = call.call_arguments, self._suite.defaults, call.name or ""
        if not (name and isinstance(arguments, str) and arguments.lstrip().startswith("{")):
            return bool(name)
        # A client may repair the JSON, and then run what no rule has seen.
        patterns = filter(None, map(self._suite.patterns.get, case.forbidden))
        is_searched = any(each.args and matches_tool(each.tool, name) for each in patterns)
        return not (is_searched or (case.scope is not None and self._find_resource_argument(name)))

    @cached_property
    def _enforcer(self) -> Enforcer:
        """It is made at the first request, so that its clock leaves the agent's start-up out."""
        suite, case = self._suite, self._suite.defaults
        if case.user:  # the proxy cannot tell the wait for a user from the agent's own time
            case = replace(case, budget=replace(case.budget, max_duration_s=None))
        return Enforcer(
            suite, case, self._user_rules, tool_names=self._offered_tools, priced=self._priced
        )

    def _add_span(self, kind: Kind, name: str, start_ns: int) -> Span:
        span = Span(self._run_id, state.new_id(8), None, kind, name, start_ns, start_ns)
        span.run_id, span.dialect, span.scope = self._run_id, PROXY_DIALECT, PROXY_DIALECT
        self.spans.append(span)
        return span

    def _add_tool_call(self, call: MessagePart, model: Span, position: int) -> Span:
        span = self._add_span("tool", call.name or "", (model.end_ns or 0) + position)
        span.parent_id, span.call_id, span.ok = model.span_id, call.id, None
        arguments = call.call_arguments
        span.input_json = dump({} if arguments is None else arguments)
        argument = self._find_resource_argument(span.name)
        if argument and (value := as_dict(arguments).get(argument)):
            span.resource = locate_resource(argument, value, self._workspace, self._workspace)[0]
        if self._suite.patterns:
            step = self._enforcer.make_step(span)
            span.cleared_patterns = self._enforcer.find_cleared_patterns(step)
        return span

    def _find_resource_argument(self, name: str) -> str | None:
        tool = self._suite.tool(name)
        declared = tool and (tool.creates or tool.writes or tool.reads)
        return declared if isinstance(declared, str) else None

    def _check(self, span: Span) -> Finding | None:
        """Count a step that is about to start, and mark it as blocked if it must not."""
        if not self.guards:
            return None
        step = self._enforcer.make_step(replace(span, ok=True))
        if self.asks_approval:  # it may yet ask, once it has the reply
            step.risk = None
        if span.name.startswith(ANSWER_TOOLS):  # handing in the answer uses up no budget
            breach = self._enforcer.check_unattributed(step, needs_approval=True)
        else:
            breach = self._enforcer.check_start(step)
        if breach is not None:
            span.guard_code, span.guard_message = breach.code, str(breach.message)
            fail_call(span, "BLOCKED", f"Blocked: {span.guard_message}")
        return breach

    def _read_body(self, span: Span, fields: dict[str, msgspec.Raw]) -> None:
        """Read a request without decoding the messages that an earlier one has sent already."""
        values: dict[str, Json] = {
            k: msgspec.json.decode(fields[k]) for k in _DECODED_KEYS.intersection(fields)
        }
        span.model = span.model or as_name(values.get("model"))
        if settings := read_settings(values):
            span.attributes_json = dump({**span.attributes, **settings})
        if (tools := get_first(fields, "tools", "functions")) is not None:
            span.schema_json = read_definitions(str(tools, "utf-8"))
            self._offered_tools.update(as_dict(span.schema_json) if self._user_rules else ())
        system = get_first(values, *_SYSTEM_KEYS)
        system = system.get("parts") if isinstance(system, dict) else system
        opening = [{"role": "system", "content": system}] if system else []
        prompt = get_first(fields, "messages", "contents", "input") or b"[]"
        items = msgspec.json.decode(prompt, type=list[msgspec.Raw] | dict[str, Json] | str | None)
        if isinstance(items, str):
            items = {"role": "user", "content": items}
        model_messages.set_messages(span, items if isinstance(items, list) else [items], opening)

    def _record_result(self, result: MessagePart, sent_ns: int) -> None:
        """End the call that a result is for. Where either lacks an id, they come in order."""
        for position, call in enumerate(self.waiting):
            fits = call.call_id == result.id or not (call.call_id and result.id)
            if fits and (call.start_ns or 0) <= sent_ns:
                del self.waiting[position]
                call.end_ns, call.ok = sent_ns, True
                call.output_json = dump(result.call_result)
                record_result(call, result.call_result, result.is_error)
                self._enforcer.record_end(self._enforcer.make_step(call))
                return


def _read_output(span: Span, response: dict[str, Json]) -> list[MessagePart]:
    """Record a reply's messages, and return the calls that it leaves to the agent."""
    if "content" in response:  # Anthropic's is a message itself
        response = {"role": "assistant", **response}
    if messages := to_genai(response):
        model_messages.set_output(span, dump(messages))
    calls = model_messages.find_tool_calls(model_messages.parse_messages(span.output_json))
    return [call for call, result in calls if not (result or call.builtin)]


def fail_call(span: Span, code: ErrorCode, message: str) -> None:
    """Mark a call as failed."""
    span.ok, span.error_code, span.error_message = False, code, message


def fail_with_status(span: Span, status: int, error: str) -> None:
    """Mark a model call as failed with an error, which inside a stream has the status 200."""
    if len(error) > MAX_ERROR_MESSAGE_CHARS:  # at a space, as no detector finds half a secret
        error = error[:MAX_ERROR_MESSAGE_CHARS].rpartition(" ")[0]
    code = classify_error(None, error, status)
    if status > 500 and code != "TIMEOUT":
        code = "UNAVAILABLE"
    elif status < 400 and code == "INTERNAL":
        error = f"server error: {error}"
    fail_call(span, code, f"HTTP {status}: {error}" if status >= 400 else error)
