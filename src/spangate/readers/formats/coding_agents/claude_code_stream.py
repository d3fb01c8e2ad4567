"""Reads what `claude -p` prints with `--output-format stream-json` or `json`.

The Claude Agent SDK receives the same lines. With `json` there is only the last, the result.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from msgspec import Struct, field

from spangate.dialects.attributes import as_count, as_name
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.readers.conversation import Conversation
from spangate.readers.formats.coding_agents import session_logs
from spangate.readers.formats.coding_agents.claude_code_messages import (
    ClaudeSession,
    Details,
    Message,
    require_message,
)
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.run_builder import Amount, RunBuilder
from spangate.readers.timestamps import parse_timestamp

_SIGNATURES: Final = (
    {"type", "session_id", "subtype", "tools"},
    {"type", "session_id", "subtype", "hook_name"},
    {"type", "session_id", "subtype", "num_turns"},
    {"type", "session_id", "message", "parent_tool_use_id"},
)
_WHAT: Final = "line of Claude Code's stream-json"
_KINDS: Final = ("user", "assistant", "result")
_LIMITS: Final = ("error_max_turns", "error_max_budget_usd")


class _Line(Struct, gc=False):
    type: str
    subtype: str | None = None
    session_id: str | None = None
    uuid: str | None = None
    timestamp: Json = None
    cwd: str | None = None
    claude_code_version: str | None = None
    parent_tool_use_id: str | None = None
    message: Message | str | None = None
    tool_use_result: Details = None
    is_synthetic: bool | None = field(default=None, name="isSynthetic")
    error: Json = None
    # Of a notification that a task has ended.
    task_id: str | None = None
    status: Json = None
    summary: Json = None


class _Result(Struct):
    subtype: str = ""
    is_error: bool | None = None
    result: Json = None
    structured_output: Json = None
    errors: list[Json] | None = None
    duration_ms: Amount | None = None
    usage: dict[str, Json] | None = None  # of the main agent, since the previous result
    # These two cover all calls of the session so far, also from before it was resumed.
    total_cost_usd: Amount | None = None
    model_usage: dict[str, dict[str, Json]] = field(default_factory=dict, name="modelUsage")


class ClaudeCodeStreamReader(Reader):
    """One line for each block of a message, and a result for each prompt."""

    title = "Claude Code's stream-json"
    precedence = 70

    def matches_record(self, record: JsonRecord) -> bool:
        """Match the opening line, a message or a result."""
        return any(record.fields().keys() >= keys for keys in _SIGNATURES)

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each session."""
        stream = None
        for record in file.records(allow_cut=True):
            line = session_logs.decode_line(record, _Line, _WHAT, lambda v: v["type"] in _KINDS)
            if line is None:
                continue
            if stream and line.session_id and line.session_id != stream.run.root.session:
                yield stream.finish()
                stream = None
            stream = stream or _Stream(line, record, file)
            stream.add(line, record)
        if stream:
            yield stream.finish()


class _Stream:
    """Takes the lines of one session."""

    def __init__(self, first: _Line, record: JsonRecord, file: InputFile) -> None:
        # A resumed session prints only what is new, so its id does not tell the streams apart.
        self.run = RunBuilder("claude-code-stream", record.value(), name="claude", grows=True)
        self.run.root.session = first.session_id
        self._session, self._file = ClaudeSession(self.run, file), file
        self._agents: dict[str | None, Conversation] = {None: self.run.conversation}
        self._results: list[_Result] = []
        self._seen: set[str] = set()
        self._inputs: dict[str | None, int] = {}  # the tokens sent for each response
        self._folder: str | None = None
        self._model: str | None = None
        self._has_ended = self._has_path = self._has_hidden_calls = False

    def add(self, line: _Line, record: JsonRecord) -> None:
        if line.type in ("user", "assistant"):
            if line.uuid not in self._seen:
                self._seen.update(filter(None, [line.uuid]))
                self._add_message(line, require_message(line.message, record), record.line or 0)
        elif line.type == "result":
            self._results.append(record.decode(_Result, "Claude Code result"))
            self._has_ended = True
        elif line.subtype == "init":
            self._folder, self.run.root.version = line.cwd, line.claude_code_version
        elif line.subtype == "compact_boundary":
            self._has_hidden_calls = True
        elif line.subtype == "task_notification":
            self._session.end_command(line.task_id, as_name(line.status), as_text(line.summary))
        elif isinstance(line.message, Message) and line.message.content:
            self.run.mark_path_unknown("it has a message of an unknown type")

    def finish(self) -> RunBuilder:
        run = self.run
        if not self._has_path:
            run.mark_path_unknown("it has no messages, which `--output-format stream-json` gives")
            run.describe(model_calls_unknown=True)
        if self._results:
            self._add_totals()
        if self._has_ended:
            self._add_ending(self._results[-1])
        else:
            run.mark_incomplete("it stops before its result", self._file)
        return self._session.finish(self._folder)

    def _add_message(self, line: _Line, message: Message, number: int) -> None:
        session, caller_id = self._session, line.parent_tool_use_id
        if caller_id not in self._agents:
            self._agents[caller_id] = session.start_subagent(caller_id)
            self._has_hidden_calls = True  # a sub-agent's responses are not all printed
        agent, time_ns = self._agents[caller_id], parse_timestamp(line.timestamp)
        agent.number = number
        if line.type == "assistant":
            self._has_path = True
            if caller_id is None:
                self._has_ended = False
                self._model = message.model if message.model != "<synthetic>" else self._model
            if message.usage:  # it is from the start of the response
                message.usage.pop("output_tokens", None)
                self._inputs[message.id] = _count_inputs(message.usage)
            session.add_response(agent, message, time_ns, is_error=bool(line.error))
        else:
            has_results = session.add_results(agent, message, line.tool_use_result, time_ns)
            if not (has_results or line.is_synthetic):
                session.add_prompt(agent, message, time_ns)

    def _add_totals(self) -> None:
        """Add the tokens and the cost, leaving out what an earlier stream of the session has."""
        run, last = self.run, self._results[-1]
        usages = [result.usage for result in self._results if result.usage]
        # Small side calls, as for a title, are in the cost but read nothing from the cache.
        own = sum(as_count(usage.get("cache_read_input_tokens")) or 0 for usage in usages)
        total = sum(as_count(u.get("cacheReadInputTokens")) or 0 for u in last.model_usage.values())
        if last.model_usage and (self._has_hidden_calls or (total > own and not self._has_path)):
            for model, usage in last.model_usage.items():
                run.add_usage_total(usage, model=model)
        # Early versions give only the last response's usage, which is no total.
        elif sum(map(_count_inputs, usages)) >= sum(self._inputs.values()):
            for usage in usages:
                run.add_usage_total(usage, model=self._model or _find_main_model(last))
            if total > own:
                return
        if self._has_ended:
            run.root.cost_usd = last.total_cost_usd or None

    def _add_ending(self, result: _Result) -> None:
        run, is_exhausted = self.run, result.subtype in _LIMITS
        seconds = sum(each.duration_ms or 0 for each in self._results) / 1000
        model = None if self._has_path else _find_main_model(result)
        run.describe(model=model, duration_s=seconds or None, exhausted=is_exhausted)
        if is_exhausted:
            return
        if result.is_error or result.subtype.startswith("error"):
            run.set_crashed(
                result.result or "; ".join(map(as_text, result.errors or [result.subtype]))
            )
        else:
            run.set_answer(result.structured_output or result.result or None)


def _count_inputs(usage: dict[str, Json]) -> int:
    return sum(as_count(count) or 0 for key, count in usage.items() if key.endswith("input_tokens"))


def _find_main_model(result: _Result) -> str | None:
    """Return the model that wrote the most."""
    usages = result.model_usage
    return max(usages, key=lambda m: as_count(usages[m].get("outputTokens")) or 0, default=None)
