"""The page of one run: a waterfall of its steps, beside those of a passing trial."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.context import RunContext, enrich_step
from spangate.analysis.subagents import find_subagents
from spangate.jsonutil import Json, as_text, dump, parse
from spangate.redaction import truncate_to_summary
from spangate.report.commands.bisect import list_evidence, state_result
from spangate.report.commands.timeline import (
    format_subagents,
    is_coding_session,
    name_step,
    summarize_step,
)
from spangate.report.html.navigation import PageAddress, Pagination
from spangate.report.html.page_queries import ReportData, Timeline
from spangate.report.html.views import MAX_TRIALS_SHOWN
from spangate.results.bisect_report import read_bisect_report
from spangate.results.step_alignment import AlignedSteps, align_steps
from spangate.rules import CardFinding
from spangate.trajectory import Step

STEPS_PER_PAGE: Final = 400
_MIN_BAR_WIDTH: Final = 0.012  # as a share of the run, so that an instant step stays visible


class WaterfallRow(Struct, frozen=True):
    """A step of the run, a step of the passing trial, or both side by side."""

    step: Step | None
    other: Step | None
    difference: str
    findings: Sequence[CardFinding]
    bar: tuple[str, str] | None  # its left edge and its width, as percentages of the run


def build_run_context(data: ReportData, timeline: Timeline, address: PageAddress) -> dict[str, Any]:
    """Return what the template `run.html` needs."""
    card, run = timeline.card, timeline.run
    page = _choose_page(timeline, address)
    findings_by_step = defaultdict(list)
    for finding in card.findings:
        findings_by_step[finding.step].append(finding)
    time_range = _find_time_range(run.steps)
    suite = RunContext.build(run, data.suite).suite  # which may be the one stored with the run
    rows = [
        WaterfallRow(
            pair.step and enrich_step(pair.step, suite),
            pair.other,
            pair.difference,
            findings_by_step.get(pair.step.number, ()) if pair.step else (),
            _place_bar(pair.step, *time_range) if pair.step and time_range else None,
        )
        for pair in page.items
    ]
    steps = [row.step for row in rows if row.step]
    bisection = read_bisect_report(run)
    return {
        "card": card,
        "bisection": bisection and (state_result(bisection), list_evidence(bisection)),
        "run": run,
        "trials": timeline.trials if 1 < len(timeline.trials) <= MAX_TRIALS_SHOWN else (),
        "passing": timeline.passing_trial,
        "page": page,
        "rows": rows,
        "shown_steps": {step.number for step in steps},
        "has_times": time_range is not None,
        "has_usage": any(step.input_tokens or step.cost_usd for step in steps),
        "subagents": find_subagents(run),
        "subagent_names": format_subagents(card),
        "name_step": name_step,
        "summarize_step": partial(summarize_step, is_coding=is_coding_session(run)),
        "summarize_changed_arguments": _summarize_changed_arguments,
        "format_payload": lambda text: _format_payload(text, data.full_payloads),
        "format_text": lambda text: _format_payload(dump(text), data.full_payloads),
    }


def _choose_page(timeline: Timeline, address: PageAddress) -> Pagination[AlignedSteps]:
    """Return the page that is asked for, or the one with the step to look at."""
    steps = timeline.run.steps
    if timeline.passing_run:
        pairs = align_steps(steps, timeline.passing_run.steps)
    else:
        pairs = [AlignedSteps(step, None, "same") for step in steps]
    focus = address.get_number("step") or timeline.card.find_focus_step()
    index = next((n for n, pair in enumerate(pairs) if pair.step and pair.step.number == focus), 0)
    number = address.get_number("page") or index // STEPS_PER_PAGE + 1
    return Pagination(pairs, number, STEPS_PER_PAGE)


def _find_time_range(steps: Sequence[Step]) -> tuple[int, int] | None:
    starts = [step.start_ns for step in steps if step.start_ns is not None]
    ends = [step.end_ns for step in steps if step.end_ns is not None]
    return (min(starts), max(ends)) if starts and ends and max(ends) > min(starts) else None


def _place_bar(step: Step, start_ns: int, end_ns: int) -> tuple[str, str] | None:
    if step.start_ns is None or step.end_ns is None:
        return None
    width = max((step.end_ns - step.start_ns) / (end_ns - start_ns), _MIN_BAR_WIDTH)
    left = min((step.start_ns - start_ns) / (end_ns - start_ns), 1 - width)
    return f"{left:.1%}", f"{width:.1%}"


def _summarize_changed_arguments(step: Step, other: Step) -> str:
    """Summarize only the arguments that differ, since a clipped line could hide them."""
    own, theirs = step.input, other.input
    if not (isinstance(own, dict) and isinstance(theirs, dict)):
        return summarize_step(step)
    changed = {name: value for name, value in own.items() if value != theirs.get(name)}
    return summarize_step(replace(step, input_json=dump(changed or own)))


def _format_payload(json_text: str, is_full: bool) -> str:
    """Return a payload as readable text. Every payload on a page gets its tier here."""
    json_text = json_text if is_full else truncate_to_summary(json_text)[0]
    value = parse(json_text)
    if isinstance(value, str):
        return value
    if isinstance(value, list) and any(map(_is_message, value)):
        return "\n\n".join(map(_format_message, value))
    return msgspec.json.format(json_text)


def _is_message(value: Json) -> bool:
    return isinstance(value, dict) and "role" in value and isinstance(value.get("parts"), list)


def _format_message(message: Json) -> str:
    if not _is_message(message):
        return as_text(message)
    parts = (
        part["content"] if isinstance(part, dict) and part.keys() == {"type", "content"} else part
        for part in message["parts"]
    )
    return f"{as_text(message['role'])}: " + "\n".join(map(as_text, parts))
