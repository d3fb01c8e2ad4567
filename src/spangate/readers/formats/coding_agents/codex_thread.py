"""Turns the lines of one Codex thread into steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from spangate.dialects.attributes import as_dict, as_name
from spangate.dialects.usage import read_tokens
from spangate.jsonutil import Json, as_text, dump
from spangate.readers.conversation import MISSING_CALL, Conversation
from spangate.readers.formats.coding_agents import session_logs
from spangate.readers.formats.coding_agents.codex_items import (
    Item,
    Output,
    read_content,
    read_output,
    record_output,
)
from spangate.readers.input_file import InputFile
from spangate.readers.run_builder import RunBuilder
from spangate.text import lazy_regex
from spangate.trajectory import Span

_NEEDED_LINES: Final = ("session_meta", "response_item", "turn_context", "token_usage_record")
_ENDINGS: Final = ("task_complete", "turn_complete", "turn_aborted", "error")
_PASSIVE_ITEMS: Final = ("ghost_snapshot", "additional_tools", "configuration_update")
# Codex writes these in the user's name: an element such as `<environment_context>`, or AGENTS.md.
_NOT_A_PROMPT: Final = lazy_regex(
    r"(?s)\s*(?:<(skill|image|\w{1,30}_\w{1,30})\b.*</\1>\s*\Z|</?image\b|# AGENTS\.md instructions"
    r"|Warning: apply_patch was requested)"
)
_RUNS_COMMAND: Final = lazy_regex(r"\btools\W{1,3}(?:exec_command|shell_command|shell)\b")


class Payload(Item, gc=False):
    """What a line of a rollout holds: an item of the Responses API, an event or a setting."""

    role: str | None = None
    summary: Json = None
    name: str | None = None
    namespace: str | None = None
    input: Json = None
    action: Json = None
    output: Json = None
    tools: Json = None
    item: Item | None = None
    turn_id: str | None = None
    model: str | None = None
    thread_settings: dict[str, Json] | None = None
    info: dict[str, Json] | None = None
    usage: dict[str, Json] | None = None
    response_id: str | None = None
    message: Json = None
    last_agent_message: str | None = None


def is_needed(line: Json) -> bool:
    """Return whether a line says something that a run needs."""
    if line["type"] != "event_msg":
        return line["type"] in _NEEDED_LINES or "payload" not in line
    event = as_dict(line.get("payload"))
    kind = as_text(as_dict(event.get("item", event)).get("type"))
    return kind in (*_ENDINGS, "token_count", "") or Item(kind).is_call


class CodexThread:
    """Takes one thread's lines in order, and adds their steps under its agent."""

    def __init__(
        self, run: RunBuilder, agent: Conversation, provider: str | None, file: InputFile
    ) -> None:
        self._run, self._agent, self._provider, self._file = run, agent, provider, file
        self._model: str | None = None
        self._tier: str | None = None
        self._time_ns: int | None = None
        self._turns: list[Span] = []
        self._is_turn_open = False  # whether the model's next item is part of its latest response
        # Early versions log a response once its calls have ended, each call beside its result.
        self._is_batched = self._has_state_lines = False
        self._unbilled: Span | None = None  # the latest response, until its usage is logged
        self._total: Json = None
        self._skipped_text = ""  # of the latest user's message, if it looked like Codex's own
        self._has_usage_records = False
        self._reports: dict[str, Item] = {}  # of calls whose output is yet to come, by call id
        self._running: dict[str, tuple[Span, list[str]]] = {}  # with their output, by process id
        self._spawns: list[Span] = []
        self._unseen_commands = 0  # that scripts ran, at least

    def add(self, kind: str, payload: Payload, time_ns: int | None, number: int) -> None:
        """Add a line. The kind "copy" stands for any that is from the thread's parent."""
        self._agent.number, self._time_ns = number, time_ns
        if kind == "response_item":
            self._add_item(payload)
        elif kind == "event_msg":
            self._add_event(payload)
        elif kind == "token_usage_record" and payload.usage:
            self._has_usage_records = True
            self._model = payload.model or self._model
            self._add_usage(payload.usage).response_id = payload.response_id
        elif kind in ("turn_context", "compacted", "state"):
            self._has_state_lines = kind == "state"
            self._model = payload.model or self._model
            self._is_turn_open = False
        elif kind == "copy" and payload.info:
            self._total = payload.info.get("total_token_usage")

    def finish(self, threads: Mapping[str, CodexThread]) -> None:
        """Put each sub-agent under the call that started it, and record what is missing."""
        by_name = {thread._agent.agent.name: thread for thread in threads.values()}
        for call in self._spawns:
            result = as_dict(call.output)
            key = as_name(result.get("agent_id") or result.get("task_name"))
            thread = threads.get(key or "") or by_name.get(key or "")
            if thread and (thread._agent.agent.sequence or 0) > (call.sequence or 0):
                thread._agent.agent.parent_id = call.span_id
            elif key and not thread:
                self._run.mark_incomplete(session_logs.MISSING_SUBAGENT, self._file)
        if self._total or self._has_usage_records:
            # A response that was broken off has no usage, and Codex does not count it as a call.
            for turn in self._turns:
                turn.kind = "other" if turn.input_tokens is None else turn.kind
            if self._unbilled:
                self._run.mark_incomplete("it stops in the middle of a turn", self._file)
        if self._unseen_commands > 0:
            self._run.mark_path_unknown("a script ran commands that Codex did not log")

    def _add_item(self, item: Payload) -> None:
        agent, kind = self._agent, item.type
        if kind == "message" and item.role == "assistant":
            self._open_turn()
            agent.add_text(as_text(read_content(item.content)))
        elif kind == "message":
            if item.role == "user":
                self._add_prompt(item.content)
        elif kind == "reasoning":
            self._open_turn()
            agent.add_text(as_text(read_content(item.content or item.summary)), "reasoning")
        elif kind.endswith("_call"):
            self._add_call(item)
        elif kind.endswith("_output"):
            self._is_turn_open &= self._is_batched
            self._add_output(item.call_id or "", read_output(item.output or as_text(item.tools)))
        elif kind == "agent_message":  # from another agent
            self._is_turn_open = False
            agent.agent.input_json = agent.agent.input_json or dump(read_content(item.content))
        elif kind not in _PASSIVE_ITEMS and "compaction" not in kind:
            self._run.mark_path_unknown("it has an item of an unknown type")

    def _add_event(self, event: Payload) -> None:
        if event.type == "token_count":
            self._count_tokens(event.info or {})
        elif event.type in _ENDINGS:
            self._is_turn_open, self._unbilled = False, None
            if error := as_dict(event.error).get("message") or event.message:
                session_logs.add_api_error(self._agent, as_text(error), self._time_ns)
            elif event.last_agent_message:
                self._agent.agent.output_json = dump(event.last_agent_message)
        elif event.type == "user_message" or (event.item and event.item.type == "UserMessage"):
            typed = event.message or read_content(event.item and event.item.content)
            if typed and typed == self._skipped_text:
                self._add_user_turn(typed)
        elif event.thread_settings:
            self._tier = as_name(event.thread_settings.get("service_tier"))
        elif event.type == "item_completed" or event.type.endswith("_end"):
            self._add_report(event.item or event)

    def _add_prompt(self, content: Json) -> None:
        blocks = map(as_dict, content) if isinstance(content, list) else [{"text": content}]
        texts = [as_text(block.get("text")) for block in blocks]
        self._skipped_text = "\n".join(texts)
        if text := "\n".join(text for text in texts if text and not _NOT_A_PROMPT.match(text)):
            self._add_user_turn(text)

    def _add_user_turn(self, text: str) -> None:
        self._is_turn_open, self._skipped_text, self._agent.agent.output_json = False, "", None
        self._agent.add_user_turn(text, self._time_ns)

    def _open_turn(self) -> Span:
        """Return the response that the model's items now belong to, as of the current line."""
        number = len(self._turns) + (not self._is_turn_open)
        turn = self._agent.add_response(
            self._time_ns,
            response_id=str(number),
            model=self._model,
            provider=self._provider,
        )
        if not self._is_turn_open:
            turn.response_id, self._unbilled = None, turn  # that id only counts this thread's turns
            self._is_turn_open, self._is_batched = True, self._has_state_lines
            self._agent.agent.output_json = None
            self._turns.append(turn)
        return turn

    def _count_tokens(self, info: Mapping[str, Json]) -> None:
        """Add the usage in a `token_count` event, unless that only repeats the previous one."""
        total, usage = info.get("total_token_usage"), as_dict(info.get("last_token_usage"))
        if total and total != self._total and not self._has_usage_records:
            is_inherited = self._total is None and total != usage and not self._unbilled
            self._total = total
            if (usage.get("input_tokens") or usage.get("output_tokens")) and not is_inherited:
                self._add_usage(usage)

    def _add_usage(self, usage: dict[str, Json]) -> Span:
        turn, self._is_turn_open = self._unbilled, False
        if turn is None:
            turn = self._open_turn()
            self._is_batched = True  # its items are yet to come
        self._unbilled = None
        read_tokens(turn, usage | {"service_tier": self._tier} if self._tier else usage)
        return turn

    def _add_call(self, item: Payload) -> None:
        self._open_turn()
        name = item.name or item.type.removesuffix("_call")
        if item.namespace and item.namespace.startswith("mcp__"):
            name = f"{item.namespace.rstrip('_')}__{name.lstrip('_')}"
        arguments: Json = next(
            (a for a in (item.arguments, item.input, item.action) if a is not None), {}
        )
        call = self._agent.add_call(item.call_id or item.id, name, arguments)
        if item.call_id is None and item.name is None:  # the provider ran it
            self._agent.set_result(call, item.status, {"status": item.status})
        elif name == "spawn_agent":
            self._spawns.append(call)

    def _add_output(self, call_id: str, output: Output) -> None:
        agent, details = self._agent, {"exit_code": output.exit_code}
        call = agent.add_result(call_id, output.text, details, self._time_ns)
        if call is None:
            if not agent.find_call(call_id):
                self._run.mark_incomplete(MISSING_CALL, self._file)
            return
        record_output(call, output)
        report = self._reports.pop(call_id, None)
        if call.name == "write_stdin":
            self._read_poll(call, output)
        elif report and output.exit_code is None:
            report.stdout = report.stdout or as_text(output.text)
            report.end_call(agent, call)
        elif output.process:
            self._running[output.process] = call, [as_text(output.text)]
        elif output.script not in (None, "failed") and _RUNS_COMMAND.search(as_text(call.input)):
            self._unseen_commands += 1

    def _read_poll(self, poll: Span, output: Output) -> None:
        """Give what a poll saw to the command that it polled. A failure is that command's."""
        process = as_text(as_dict(poll.input).get("session_id"))
        if process in self._running and (output.process or output.exit_code is not None):
            call, texts = self._running[process]
            texts.append(as_text(output.text))
            session_logs.record_success(poll)
            if output.exit_code is not None and call.ok is None:
                self._agent.set_result(call, "".join(texts), {"exit_code": output.exit_code})
                record_output(call, output)

    def _add_report(self, report: Item) -> None:
        """Add what Codex reports of a call. That is all there is of those that a script makes."""
        call_id = report.call_id or report.id or ""
        if not report.is_call or report.source in ("user_shell", "unified_exec_interaction"):
            return
        call = self._agent.find_call(call_id)
        if call is None:
            call = self._agent.add_call(call_id, *report.read_call())
            self._unseen_commands -= call.name == "exec_command"
        elif call.output_json is None:
            self._reports[call_id] = report
            return
        elif call.ok is not None:
            return
        report.end_call(self._agent, call)
        call.end_ns = max(self._time_ns or 0, call.start_ns or 0) or None
