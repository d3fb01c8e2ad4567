"""Builds the spans of a run that a file holds as a record, such as a transcript or a log."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Final

import msgspec

from spangate import stored_names
from spangate.dialects.attributes import as_arguments
from spangate.dialects.usage import read_tokens
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text, canonical_json, dump
from spangate.outcomes import record_failure, record_logged_result
from spangate.readers.conversation import (
    Conversation,
    Origin,
    StepList,
    make_span_id,
)
from spangate.readers.input_file import InputFile
from spangate.redaction import Redactor
from spangate.trajectory import Kind, Span

# For a reader's typed records: numbers that the store's columns can hold.
TrialNumber = Annotated[int, msgspec.Meta(ge=0, le=stored_names.MAX_TRIAL)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]

_is_readable: Final = re.compile(r"[A-Za-z0-9][\w./-]{0,39}", re.ASCII).fullmatch


def fingerprint(value: Json) -> str:
    """Return 32 hex digits that are equal for equal values, whatever the order of their keys.

    A `JsonRecord`, or JSON as bytes, is not parsed: that is several times quicker, but only its
    spacing may then differ.
    """
    data = value.data if isinstance(value, JsonRecord) else value
    if isinstance(data, (bytes, msgspec.Raw)):
        with suppress(ValueError, RecursionError):  # it may hold NaN
            data = msgspec.json.format(data, indent=-1)
    else:
        data = canonical_json(data)
    return hashlib.sha256(data).hexdigest()[:32]


class RunBuilder:
    """Collects one run's steps, in order, under a root span. A reader yields it when it is done.

    `root` is that span, whose fields can be set directly, and `spans` lists all so far.
    """

    def __init__(
        self,
        format_name: str,
        content: Json,
        *,
        case_id: str | int | None = None,
        trial: int | None = None,
        name: str | None = None,
        model: str | None = None,
        copies: Counter[str] | None = None,
        grows: bool = False,
    ) -> None:
        """Start a run.

        Args:
            format_name: What the `dialect` column of its spans says.
            content: The run as the file holds it, parsed or as its `JsonRecord`. Its ids are the
                `fingerprint` of this, so that a run that is imported twice is stored once.
            case_id: The case that it ran.
            trial: Its number among that case's runs.
            name: What its id starts with, if it has no case.
            model: The model of those messages that name none.
            copies: A counter shared by the runs of a file, in a format where equal content can
                mean that the agent did the same thing twice. Each copy is then its own run.
            grows: The agent may add to this record later, and `content` is only what identifies
                it, such as its first event. It then keeps its run id as it grows, and of the
                revisions that were imported, the latest is the run.
        """
        trace_id = fingerprint(content)
        if copies is not None:
            copies[trace_id] += 1
            if copies[trace_id] > 1:
                trace_id = fingerprint([trace_id, copies[trace_id]])
        case_id = as_text(case_id) or None
        self.root = Span(
            trace_id,
            make_span_id(trace_id, 0),
            kind="run",
            name="run",
            run_id=_make_run_id(trace_id, case_id or name, trial),
            case_id=case_id,
            trial=trial,
            sequence=0,
            dialect=format_name,
        )
        self._steps = StepList(self.root)
        self.spans = self._steps.spans
        self.notices: list[str] = []  # for whoever reads the file to log
        self._model, self._grows = model, grows
        self._conversation: Conversation | None = None  # the main agent's
        self._conversations: list[Conversation] = []

    @property
    def conversation(self) -> Conversation:
        """The main agent's conversation."""
        self._conversation = self._conversation or self.start_conversation(self.root, self._model)
        return self._conversation

    def add_messages(self, messages: Iterable[Json], origin: Origin) -> None:
        """Add the steps in chat messages of any known form, pairing tool calls with results.

        It can be called again with later messages. `origin` is the record or file to name in an
        error.
        """
        for message in messages:
            self.conversation.add(message, origin)

    def start_conversation(self, agent: Span, model: str | None = None) -> Conversation:
        """Return a conversation whose steps go under `agent`, such as a sub-agent's span."""
        self._conversations.append(Conversation(self._steps, agent, model))
        return self._conversations[-1]

    def start_subagent(
        self, name: str, caller: Span | None = None, model: str | None = None
    ) -> Conversation:
        """Add a sub-agent under the call or agent that started it, and return its conversation."""
        return self.start_conversation(self.add_step("agent", name, caller), model)

    def add_tool_call(
        self, name: str, arguments: Json, result: Json, details: Mapping[str, Json] | None = None
    ) -> Span:
        """Add a tool call that has ended, and return its span.

        `details` are the keys that the log has beside the result. They are kept as attributes,
        and a stated failure among them, such as `error` or `exit_code`, decides the outcome.
        """
        arguments = as_arguments(arguments)
        span = self.add_step("tool", name, input=arguments, output=result, attributes=details)
        record_logged_result(span, details or {}, result)
        return span

    def add_step(
        self,
        kind: Kind,
        name: str,
        parent: Span | None = None,
        *,
        input: Json = None,
        output: Json = None,
        attributes: Mapping[str, Json] | None = None,
        **fields: Any,
    ) -> Span:
        """Add a span of any kind, and return it. `fields` are those of `Span`."""
        span = self._steps.add(kind, name, parent or self.root)
        span.input_json = None if input is None else dump(input)
        span.output_json = None if output is None else dump(output)
        span.attributes_json = dump(attributes) if attributes else None
        for field, value in fields.items():
            setattr(span, field, value)
        return span

    def add_usage_total(
        self,
        usage: dict[str, Json],
        *,
        model: str | None = None,
        provider: str | None = None,
        cost: float | None = None,
    ) -> Span:
        """Add the tokens that the whole run used, or all that it used of one model.

        This is for a log whose calls have no usage, or too little: the totals then count in place
        of the calls' own. `usage` is in any form that a provider gives.
        """
        model = model or self._model
        span = self.add_step("usage", "usage", model=model, provider=provider, cost_usd=cost)
        read_tokens(span, usage)
        return span

    def describe(
        self,
        attributes: Mapping[str, Json] | None = None,
        *,
        model: str | None = None,
        task_type: str | None = None,
        reward: float | None = None,
        passed: bool | None = None,
        scores: Mapping[str, float | None] | None = None,
        lower_is_better: Sequence[str] = (),
        critical: bool | None = None,
        duration_s: float | None = None,
        errored: str | None = None,
        exhausted: bool = False,
        path_unknown: bool = False,
        model_calls_unknown: bool = False,
    ) -> None:
        """Record what the file says about the run as a whole. None means unknown.

        Args:
            attributes: The record's other keys. Those named like a label become that label.
            model: The label `model`.
            task_type: The label `task_type`.
            reward: From 0 to 1, given by the code that checked the run.
            passed: The verdict of that code.
            scores: The numbers that it gave the run, by name.
            lower_is_better: The names of such scores.
            critical: Whether its case must not fail.
            duration_s: For a record that has a duration but no times.
            errored: Why the infrastructure lost this trial.
            exhausted: A limit on steps, time or cost ended it.
            path_unknown: The run may have made tool calls that the record does not show.
            model_calls_unknown: Its model turns are not one for each call of a model.
        """
        values = {
            stored_names.PREFIX + key if key in stored_names.LABELS else key: value
            for key, value in (attributes or {}).items()
        }
        facts = {
            stored_names.PREFIX + "model": model,
            stored_names.PREFIX + "task_type": task_type,
            stored_names.REWARD: None if reward is None else float(reward),
            stored_names.RECORDED_PASS: passed,
            stored_names.SCORES: scores or None,
            stored_names.LOWER_IS_BETTER: lower_is_better or None,
            stored_names.CRITICAL: critical,
            stored_names.DURATION_S: duration_s,
            stored_names.ERRORED: errored,
            stored_names.EXHAUSTED: exhausted or None,
            stored_names.PATH_UNKNOWN: path_unknown or None,
            stored_names.MODEL_CALLS_UNKNOWN: model_calls_unknown or None,
        }
        values.update((key, value) for key, value in facts.items() if value is not None)
        if values:
            self.root.attributes_json = dump({**self.root.attributes, **values})

    def mark_incomplete(self, reason: str, file: InputFile | None = None) -> None:
        """Record that a part of the run is missing, so that it cannot pass.

        `reason` is a clause in our own words, such as "its last line is cut off". It is kept for
        good, so it must not quote the log. With `file`, it is also logged as a notice.
        """
        reasons = self.root.attributes.get(stored_names.GAPS, [])
        if reason not in reasons:
            self.root.dropped = True
            self.describe({stored_names.GAPS: [*reasons, reason]})
            if file:
                file.notify(f"a run is incomplete, as {reason}")

    def mark_path_unknown(self, reason: str) -> None:
        """Record that the run may have made calls that were not read, with a notice of why."""
        self.describe(path_unknown=True)
        self.notices.append(f"a run's tool calls are unknown, as {reason}")

    def set_tool_definitions(self, tools: Json) -> None:
        """Give the calls so far their schemas, from the definitions that the model was sent."""
        schemas = {}
        for tool in tools if isinstance(tools, list) else ():
            function = tool.get("function", tool) if isinstance(tool, dict) else None
            if isinstance(function, dict):
                schema = function.get("parameters") or function.get("input_schema")
                if isinstance(schema, dict):
                    schemas[as_text(function.get("name"))] = dump(schema)
        for span in self.spans if schemas else ():
            if span.kind == "tool":
                span.schema_json = schemas.get(span.name)

    def set_goal(self, goal: Json) -> None:
        """Set what the agent was asked. By default it is the user's first message."""
        self.root.input_json = None if goal is None else dump(goal)

    def set_answer(self, answer: Json) -> None:
        """Set what the agent answered, for a run whose last message does not say."""
        self.root.output_json = None if answer is None else dump(answer)

    def set_crashed(self, error: Json) -> None:
        """Record that the agent ended with this error."""
        record_failure(self.root, as_text(error))

    def redact(self, redactor: Redactor) -> list[Span]:
        """Finish the run and return its spans, redacted."""
        for conversation in self._conversations:
            conversation.finish()
            if sign := conversation.find_unread_actions():
                self.mark_path_unknown(sign)
        if self._grows:
            self._name_revision()
        run_id = self.root.run_id or ""
        names = (self.root.case_id or "", run_id, run_id.rpartition("-")[0])
        if any(redactor.text(name) != name for name in names):  # never name a run after a secret
            for span in self.spans:
                span.run_id = _make_run_id(span.trace_id, None, None)
        return redactor.spans(self.spans)

    def _name_revision(self) -> None:
        """Give the spans ids that differ from those of the record when it was shorter."""
        last_ns = size = 0
        for span in self.spans:
            last_ns = max(last_ns, span.end_ns or span.start_ns or 0)
            size += 1 + len(span.input_json or "") + len(span.output_json or "")
            size += (span.input_tokens or 0) + (span.output_tokens or 0)
        # Of two that are otherwise equal, the one with a cut-off line was read earlier.
        revision = [last_ns // 10**9, size, not self.root.dropped]
        digest = fingerprint([self.root.trace_id, revision, self.root.attributes_json])
        self.describe({stored_names.REVISION: revision})
        prefix = digest[: stored_names.RECORD_ID_DIGITS]
        for span in self.spans:
            span.span_id = prefix + span.span_id[len(prefix) :]
            span.parent_id = span.parent_id and prefix + span.parent_id[len(prefix) :]


def _make_run_id(trace_id: str, name: str | None, trial: int | None) -> str:
    if not (name and _is_readable(name)):
        return trace_id[:16]
    numbered = "" if trial is None else f"-t{trial}"
    return f"{name.replace('/', '-')}{numbered}-{trace_id[:8]}"
