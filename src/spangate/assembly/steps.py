"""A run's steps: each call once, in order, numbered, and with parallel calls in one turn."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import astuple

from spangate.assembly.duplicates import merge_duplicates
from spangate.assembly.span_tree import SpanTree
from spangate.assembly.tool_calls import RequestedCall, ToolCallIndex, ToolCallRecovery
from spangate.dialects.attributes import as_dict
from spangate.dialects.native import NATIVE_DIALECT as NATIVE
from spangate.jsonutil import dump
from spangate.trajectory import STEP_KINDS, Span, Step


def recorded_steps(spans: list[Span]) -> list[Step]:
    """The steps of a transcript or a log, whose reader has settled what they are."""
    rows = sorted(
        [span for span in spans if span.kind in STEP_KINDS], key=lambda s: s.sequence or 0
    )
    models = {row.span_id: row for row in rows if row.kind == "model"}
    askers = {id(row): models[row.parent_id] for row in rows if row.parent_id in models}
    return _numbered(rows, askers, timed=False)


def traced_steps(spans: list[Span], tree: SpanTree, gaps: list[str]) -> list[Step]:
    """The steps among spans that are in order. What they show to be missing is added to `gaps`."""
    rows = merge_duplicates([span for span in spans if span.kind in STEP_KINDS], tree)
    ledger = ToolCallIndex(rows)
    if ledger.unasked_results:
        gaps.append("it has the result of a tool call that is not in it")
    if not ledger.requests:
        return _numbered(rows, {}, timed=True)
    requests = ledger.of_tool
    complete = rows
    if not all(map(_is_told_in_full, ledger.requests)):
        if any(not (request.tool or request.name) for request in ledger.requests):
            gaps.append("a model asked for tools that the trace does not name")
        complete, requests = ToolCallRecovery(ledger, spans).applied_to(rows)
    if len(complete) > len(rows) or len({row.start_ns for row in rows}) < len(rows):
        complete = _untied(complete, requests, rows)
    return _numbered(complete, {key: r.asker for key, r in requests.items()}, timed=True)


def _is_told_in_full(request: RequestedCall) -> bool:
    tool = request.tool
    if tool is None or tool.name != request.name or not (tool.call_id and tool.input_json):
        return False
    return tool.input_json[0] == "{" and (tool.output_json is not None or tool.ok is False)


def _untied(
    rows: list[Span], requests: Mapping[int, RequestedCall], known: list[Span]
) -> list[Span]:
    """What starts together goes by who asked for it, then by the order of asking."""
    places = {id(row): place for place, row in enumerate(known)}

    def key(placed: tuple[int, Span]) -> tuple[int, int, int]:
        place, row = placed
        if request := requests.get(id(row)):
            return row.start_ns or 0, places[id(request.asker)], request.position
        return row.start_ns or 0, place, -1

    return [row for _, row in sorted(enumerate(rows), key=key)]


def _numbered(rows: list[Span], askers: Mapping[int, Span], *, timed: bool) -> list[Step]:
    steps = []
    turns = 0
    turn_of: dict[int, int] = {}  # by the model call that asked
    model = None  # the latest
    running: dict[str | None, Step] = {}  # by parent, the tool call that ends last
    for number, row in enumerate(rows, 1):
        step = Step(*astuple(row))
        step.number, step.turn = number, turns + 1
        if row.kind == "tool":
            asker = askers.get(id(row)) or (
                model if model and _must_have_asked(model, row) else None
            )
            if asker:
                step.turn = turn_of.setdefault(id(asker), step.turn)
            elif timed:
                _join_overlapping(step, running)
            if (offering := asker or model) and offering.schema_json and not row.schema_json:
                step.schema_json = _schemas(offering.schema_json).get(row.name)
        elif row.kind == "model":
            model = row
        if step.turn > turns:
            turns += 1
        steps.append(step)
    return steps


def _must_have_asked(model: Span, tool: Span) -> bool:
    """With the model's output unknown, a tool call's id shows that the last model asked for it."""
    unknown = model.output_json is None and model.output_digest is None
    return unknown and tool.call_id is not None and model.dialect != NATIVE and not model.asked_ids


def _join_overlapping(step: Step, running: dict[str | None, Step]) -> None:
    """Calls under one parent that overlap in time were issued together."""
    other = running.setdefault(step.parent_id, step)
    if other is not step and step.start_ns and step.start_ns < (other.end_ns or 0):
        step.turn = other.turn
    if (step.end_ns or 0) >= (other.end_ns or 0):
        running[step.parent_id] = step


@lru_cache(maxsize=64)
def _schemas(offered: str) -> dict[str, str]:
    return {name: dump(schema) for name, schema in as_dict(offered).items()}
