"""Stores a search of `spangate bisect` with its run, and reads it back for people and for JSON."""

from __future__ import annotations

from typing import Final

from msgspec import Struct

from spangate.analysis.bisection import Bisection, BisectResult, PassCount
from spangate.analysis.evaluations import BISECT, StoredEvaluation, read_evaluations
from spangate.dialects.attributes import as_dict, as_list
from spangate.jsonutil import as_text, dump, extract_message_texts
from spangate.trajectory import Run, Span, Step

MAX_REPLY_CHARS: Final = 1000


class BisectReport(Struct, frozen=True, kw_only=True):
    """What `bisect --output json` prints. The fields from `likeliest_step` on need such a step."""

    run_id: str
    result: BisectResult
    step: int | None  # on the timeline, if a reply was found to be decisive
    model_call: int | None  # the same reply, counted from 1
    confidence: float
    reruns: int
    passed: int  # of those
    cost_usd: float | None
    likeliest_step: int | None = None  # even if it is still undecided
    reply: str | None = None
    before: PassCount | None = None  # the re-runs that did not keep that reply
    after: PassCount | None = None
    instead: str | None = None  # the first live reply of a passing re-run
    instead_model_call: int | None = None  # the call that this answered


def build_search_span(run: Run, search: Bisection, span_id: str | None) -> Span:
    """Return the span that stores a search so far. `span_id` is that of its likeliest step."""
    stored = StoredEvaluation(BISECT, verdict=search.result, at_span=span_id, bisection=search)
    return stored.to_span(run)


def build_example_span(run: Run, kept: int, live_call: Step) -> Span:
    """Return the span that stores what a passing re-run did after the replies that it kept."""
    return StoredEvaluation(f"{BISECT}.{kept}", reason=_format_reply(live_call)).to_span(run)


def read_bisect_report(run: Run) -> BisectReport | None:
    """Return what the latest search of a run found, if it has had one."""
    evaluations = read_evaluations(run) if run.evaluations else {}
    if not ((stored := evaluations.get(BISECT)) and (search := stored.bisection)):
        return None
    calls = [step for step in run.steps if step.kind == "model"]
    call = next((call for call in calls if call.span_id == stored.at_span), None)
    found, reply = call if search.result == "found" else None, search.reply or 0
    passes = [rerun.kept for rerun in search.reruns if rerun.passed]
    kept = max((kept for kept in passes if kept < reply), default=None)
    example = evaluations.get(f"{BISECT}.{kept}")
    number = calls.index(call) + 1 if call else 0  # an injected error is a call without a reply
    return BisectReport(
        run_id=run.run_id,
        result=search.result,
        step=found.number if found else None,
        model_call=number if found else None,
        confidence=search.confidence,
        reruns=len(search.reruns),
        passed=len(passes),
        cost_usd=search.cost_usd,
        likeliest_step=call.number if call else None,
        reply=_format_reply(call) if call else None,
        before=search.count_passes(most_kept=reply - 1) if reply else None,
        after=search.count_passes(fewest_kept=reply) if reply else None,
        instead=example.reason if example else None,
        instead_model_call=None if kept is None else number - reply + kept + 1,
    )


def _format_reply(call: Step) -> str | None:
    """Return what a model said and asked for in one line, or None if that is not kept."""
    parts = (part for each in as_list(call.output) for part in as_list(as_dict(each).get("parts")))
    requests = [
        f"{as_text(part.get('name'))}({_format_arguments(part.get('arguments'))})"
        for part in map(as_dict, parts)
        if part.get("type") == "tool_call"
    ]
    said = extract_message_texts(call.output, "assistant")
    text = " ".join([*requests, *map(dump, said)]) or call.error_message
    return text and text[:MAX_REPLY_CHARS]


def _format_arguments(arguments: object) -> str:
    pairs = (f"{name}={dump(value)}" for name, value in as_dict(arguments).items())
    return ", ".join(pairs) if isinstance(arguments, dict) else as_text(arguments)
