"""Tool calls as the messages tell them, where a span is missing or says less."""

from __future__ import annotations

from hashlib import blake2b
from itertools import islice
from typing import Final, cast

import msgspec
from msgspec.structs import replace

from spangate.conventions import ErrorCode
from spangate.dialects.exchange import Part, calls_in, messages_in, results_in, sent_messages
from spangate.dialects.native import DIALECT as NATIVE
from spangate.outcomes import read_result
from spangate.rebuild.requests import Ledger, Request
from spangate.redaction import CUT
from spangate.trajectory import Span
from spangate.values import Json, dump

# How smolagents and pydantic-ai have the model hand in its answer.
_ANSWER_TOOLS: Final = ("final_answer", "final_result")


class Recovery:
    def __init__(self, ledger: Ledger, spans: list[Span]) -> None:
        self._ledger = ledger
        self._spans = spans
        self._results: dict[int, list[Part]] = {}
        self._own_results: dict[int, list[Part | None]] = {}
        self._delegates: dict[str, list[Span]] | None = None

    def applied_to(self, rows: list[Span]) -> tuple[list[Span], dict[int, Request]]:
        """The steps, then the calls that only a request shows; and the request behind each call."""
        steps, requests = [], {}
        for row in rows:
            if request := self._ledger.of_tool.get(id(row)):
                row = self._completed(row, request)
                requests[id(row)] = request
            steps.append(row)
        decorated = any(row.dialect == NATIVE and row.kind == "tool" for row in rows)
        refused = {row.name for row in rows if row.kind == "approval" and not row.ok}
        spanned = {
            row.name
            for row in rows
            if row.kind == "pause" or (row.kind == "tool" and row.dialect == NATIVE)
        }
        paused = {row.call_id or row.name for row in rows if row.kind == "pause"}
        for request in self._ledger.requests:
            # Where our decorators watch the tools, these are requests that the code turned down.
            never_ran = request.name in refused or (decorated and not request.answerer)
            never_ran |= not (
                request.answerer or paused.isdisjoint([request.call_id, request.name])
            )
            if request.name and not request.tool and (request.by_provider or not never_ran):
                step = self._step_for(request)
                # Where running it would have left a span, its "result" may be a person's refusal.
                is_watched = request.name in spanned or request.asker.scope == "pydantic-ai"
                if step.ok and step.kind == "tool" and is_watched and not request.by_provider:
                    step.ok, step.result_clean, step.output_json = None, False, None
                steps.append(step)
                requests[id(steps[-1])] = request
        return steps, requests

    def _step_for(self, request: Request) -> Span:
        """A step for a call that has no span. Its outcome is unknown until a result shows it."""
        asker = request.asker
        # A stream's span may be closed only after the next call has begun.
        times = [
            asker.end_ns or asker.start_ns,
            request.answerer.start_ns if request.answerer else None,
        ]
        step = Span(
            asker.trace_id,
            f"{asker.span_id}.{request.position + 1}",
            asker.span_id,
            "tool",
            request.name,
            min(filter(None, times), default=None),
            ok=None,
            call_id=request.call_id or None,
            dialect=asker.dialect,
            key_id=asker.key_id,
        )
        self._fill_arguments(step, request)
        self._fill_result(step, request)
        if step.ok is None and not request.answerer:
            if request.name.startswith(_ANSWER_TOOLS):
                return _as_finish(step, asker)
            self._fill_from_delegate(step)
        return step

    def _completed(self, tool: Span, request: Request) -> Span:
        """The span of a call, with what only the messages know."""
        if tool.dialect == NATIVE or tool.kind != "tool" or not request.name:
            return tool
        tool = replace(tool, name=request.name, call_id=tool.call_id or request.call_id or None)
        if not (tool.input_json or "").startswith("{"):
            self._fill_arguments(tool, request)
        if tool.output_json is None and tool.ok is not False:
            self._fill_result(tool, request)
        return tool

    def _fill_arguments(self, step: Span, request: Request) -> None:
        arguments = self._ledger.arguments(request)
        if isinstance(arguments, dict) or (arguments is not None and step.input_json is None):
            payload = _payload(arguments, request.asker.output_cut)
            step.input_json, step.input_digest, step.input_cut = payload

    def _fill_result(self, step: Span, request: Request) -> None:
        part, cut = self._result(request)
        code = request.code
        if part is not None and part.returned is not None:
            step.output_json, digest, step.output_cut = _payload(part.returned, cut)
            step.output_digest = step.output_digest or digest
            if not step.output_cut or not code:
                read_result(step, part.returned, part.is_error)
                return
        if code == "OK":
            step.ok = True
        elif code:
            step.ok, step.error_code = False, cast(ErrorCode, code)

    def _result(self, request: Request) -> tuple[Part | None, bool]:
        answerer = request.answerer
        if answerer is None:  # a provider's own tool has its result in the same response
            asker = request.asker
            if id(asker) not in self._own_results:
                calls = calls_in(messages_in(asker.output_json))
                whole = len(calls) == len(asker.asked_ids)
                self._own_results[id(asker)] = [result for _, result in calls] if whole else []
            own = self._own_results[id(asker)]
            return (own[request.position] if own else None), asker.output_cut
        if id(answerer) not in self._results:
            results = results_in(sent_messages(answerer, latest_first=True))
            new = list(islice(results, len(answerer.answered_ids)))[::-1]
            whole = tuple(part.id or "" for part in new) == answerer.answered_ids
            self._results[id(answerer)] = new if whole else []
        parts = self._results[id(answerer)]
        return (parts[request.answer_position] if parts else None), answerer.input_cut

    def _fill_from_delegate(self, step: Span) -> None:
        """A delegation may show only as the span of the agent that it started."""
        if self._delegates is None:
            self._delegates = {}
            for span in reversed(self._spans):
                if span.kind == "agent":
                    self._delegates.setdefault(span.name.removesuffix(".run"), []).append(span)
        if agents := self._delegates.get(step.name):
            agent = agents.pop()
            step.end_ns, step.ok = agent.end_ns, agent.ok
            step.error_code, step.error_message = agent.error_code, agent.error_message
            step.output_json, step.output_digest = agent.output_json, agent.output_digest
            step.output_cut = agent.output_cut


def _payload(value: Json, from_cut_text: bool) -> tuple[str, str | None, bool]:
    """Text, digest and whether it is cut. A digest of redacted text needs no key."""
    text = dump(value)
    if from_cut_text and CUT.search(text):
        return text, None, True
    canonical = msgspec.json.encode(value, order="sorted")
    return text, blake2b(canonical, digest_size=8).hexdigest(), False


def _as_finish(step: Span, asker: Span) -> Span:
    given = step.input
    lone = isinstance(given, dict) and list(given) == ["answer"]
    step.kind, step.ok = "finish", True
    step.output_json = dump(given["answer"]) if lone else step.input_json
    step.output_digest, step.output_cut = asker.output_digest, step.input_cut
    return step
