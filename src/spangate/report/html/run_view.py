"""The page of one run: its conversation, its timeline, or its steps beside a passing trial's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

from markupsafe import Markup

from spangate.analysis.context import RunContext, enrich_step
from spangate.analysis.reviews import list_reviews
from spangate.analysis.subagents import find_subagents
from spangate.jsonutil import as_text, dump
from spangate.report.commands.bisect import list_evidence, state_result
from spangate.report.commands.review import QUEUE_REASONS, format_review
from spangate.report.commands.timeline import (
    format_subagents,
    is_coding_session,
    list_feedback,
    name_step,
    summarize_step,
)
from spangate.report.html import conversation
from spangate.report.html.navigation import STEPS_PER_PAGE, PageAddress, Pagination
from spangate.report.html.page_queries import ReportData, Timeline
from spangate.report.html.payloads import PayloadFormatter, mark_differences
from spangate.report.html.views import MAX_TRIALS_SHOWN
from spangate.results.bisect_report import read_bisect_report
from spangate.results.step_alignment import align_steps
from spangate.trajectory import Run, Step

_MIN_BAR_WIDTH: Final = 0.012  # as a share of the run, so that an instant step stays visible
_MAX_EARLIER_TURNS: Final = 10


class ComparedStep(NamedTuple):
    """A step of the run, a step of the passing trial, or both side by side."""

    step: Step | None
    other: Step | None
    difference: str
    texts: list[tuple[str, Markup, Markup]]  # each label, with our text and theirs


def list_layouts(timeline: Timeline) -> list[str | None]:
    """Return the values that the option `show` can take for a run. None is its conversation."""
    if not timeline.run.steps:
        return [None]
    return [None, "timeline", "comparison"] if timeline.passing_run else [None, "timeline"]


def build_run_context(data: ReportData, timeline: Timeline, address: PageAddress) -> dict[str, Any]:
    """Return what the template `run.html` needs."""
    card, run, layouts = timeline.card, timeline.run, list_layouts(timeline)
    layout = address.get("show") if address.get("show") in layouts else None
    focus = address.get_number("step") or card.find_focus_step() or 1
    number = address.get_number("page") or (focus - 1) // STEPS_PER_PAGE + 1
    page = Pagination(run.steps, number, STEPS_PER_PAGE)
    suite = RunContext.build(run, data.suite).suite  # which may be the one stored with the run
    steps = [enrich_step(step, suite) for step in page.items]
    findings = defaultdict(list)
    for finding in card.findings:
        findings[finding.step].append(finding)
    payloads, bisection = PayloadFormatter(is_full=data.full_payloads), read_bisect_report(run)
    context = {
        "card": card,
        "run": run,
        "layout": layout,
        "layouts": layouts,
        "page": page,
        "steps": steps,
        "shown_steps": {step.number for step in steps},
        "findings": findings,
        "bisection": bisection and (state_result(bisection), list_evidence(bisection)),
        "feedback": [*list_feedback(run), *map(format_review, list_reviews(run))],
        "trials": timeline.trials if 1 < len(timeline.trials) <= MAX_TRIALS_SHOWN else (),
        "passing": timeline.passing_trial,
        "subagent_names": format_subagents(card),
        "payloads": payloads,
        "name_step": name_step,
        "summarize_step": partial(summarize_step, is_coding=is_coding_session(run)),
        **_find_place_in_queue(data, run, address),
    }
    if layout == "timeline":
        bars = _place_bars(run.steps)
        return context | {"bars": bars, "subagents": find_subagents(run)}
    if layout == "comparison":
        return context | {"rows": list(_compare_steps(timeline, page, payloads))}
    return context | _build_conversation(run, steps, page)


def _find_place_in_queue(data: ReportData, run: Run, address: PageAddress) -> dict[str, Any]:
    queue = data.queue if address.get("in_queue") else []
    place = next((n for n, each in enumerate(queue) if each.run_id == run.run_id), -1)
    return {
        "queue_reason": QUEUE_REASONS[queue[place].reason] if place >= 0 else None,
        "next_queued": next(iter(queue[place + 1 :]), None),
    }


def _build_conversation(run: Run, steps: Sequence[Step], page: Pagination[Step]) -> dict[str, Any]:
    said = {step.number: conversation.read_said(step) for step in steps}
    replies = [said[step.number].strip() for step in steps if step.kind in ("model", "message")]
    for step in steps:
        if step.kind == "finish" and said[step.number].strip() in replies[-1:]:
            said[step.number] = ""
    is_first, is_last = page.number == 1, page.number == page.page_count
    told = [said[step.number].strip() for step in steps if step.kind != "user"]
    has_answer = (run.answer or "").strip()[:200] in [text[:200] for text in told if text][-1:]
    has_goal = any(step.kind == "user" for step in steps)
    return {
        "entries": conversation.nest_steps(run, steps),
        "said": said,
        "prompts": conversation.find_new_in_prompts(run),
        "read_reasoning": conversation.read_reasoning,
        "unanswered": _find_unanswered(run, steps),
        "earlier_turns": run.earlier_turns[-_MAX_EARLIER_TURNS:] if is_first else (),
        "goal": run.goal if is_first and not has_goal else None,
        "answer": run.answer if is_last and not has_answer else None,
    }


def _find_unanswered(run: Run, steps: Sequence[Step]) -> dict[int, str]:
    """Return, as JSON, the parts of each reply that no later step shows."""
    called = {call.name for call in run.tool_calls}
    found = {
        step.number: conversation.list_requests(step)
        for step in steps
        if step.kind == "model" and not (step.asked_names and called.issuperset(step.asked_names))
    }
    return {number: dump(parts) for number, parts in found.items() if parts}


def _place_bars(steps: Sequence[Step]) -> dict[int, tuple[str, str]]:
    """Return each timed step's left edge and width, as percentages of the run."""
    times = {s.number: (s.start_ns, s.end_ns) for s in steps if s.start_ns and s.end_ns}
    first_ns = min((start for start, _ in times.values()), default=0)
    total_ns = max((end for _, end in times.values()), default=0) - first_ns
    bars = {}
    for number, (start_ns, end_ns) in times.items() if total_ns > 0 else ():
        width = max((end_ns - start_ns) / total_ns, _MIN_BAR_WIDTH)
        bars[number] = f"{min((start_ns - first_ns) / total_ns, 1 - width):.1%}", f"{width:.1%}"
    return bars


def _compare_steps(
    timeline: Timeline, page: Pagination[Step], payloads: PayloadFormatter
) -> Iterator[ComparedStep]:
    """Yield the rows of one page. A step of the passing trial goes with the run's before it."""
    assert timeline.passing_run
    card, number = timeline.card, 1
    marked = {card.decisive_step, *(finding.step for finding in card.findings)}
    for pair in align_steps(timeline.run.steps, timeline.passing_run.steps):
        number = pair.step.number if pair.step else number
        if not page.offset < number <= page.offset + STEPS_PER_PAGE:
            continue
        ours, theirs = (_read_texts(step, payloads) for step in (pair.step, pair.other))
        mark = mark_differences if pair.step and pair.other else _escape_both
        texts = [(k, *mark(ours.get(k, ""), theirs.get(k, ""))) for k in ours | theirs]
        difference: str = pair.difference
        if difference == "same" and ours != theirs:
            difference = "result" if "Result" in ours | theirs else "words"
        only_asks = not texts and all(s.kind == "model" for s in (pair.step, pair.other) if s)
        if not only_asks or difference == "outcome" or (pair.step and number in marked):
            yield ComparedStep(pair.step, pair.other, difference, texts)


def _escape_both(ours: str, theirs: str) -> tuple[Markup, Markup]:
    return Markup.escape(ours), Markup.escape(theirs)


def _read_texts(step: Step | None, payloads: PayloadFormatter) -> dict[str, str]:
    if step is None:
        return {}
    if step.kind in ("user", "model", "message", "finish"):
        texts = {"": payloads.limit(conversation.read_said(step))}
    else:
        texts = {"Arguments": payloads.to_text(step.input_text)}
        texts["Result"] = payloads.to_text(step.output_json)
    if step.error_message and step.error_message not in as_text(step.output):
        texts["Error"] = payloads.limit(step.error_message)
    return {label: text for label, text in texts.items() if text}
