"""The run view: each step on a common clock, beside the step of a passing trial."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.context import enrich_step
from spangate.jsonutil import Json, as_text, dump, parse
from spangate.redaction import truncate_to_summary
from spangate.report.commands.timeline import summarize_step
from spangate.report.html.navigation import PageAddress, Pagination
from spangate.report.html.report_data import ReportData
from spangate.results.step_alignment import AlignedSteps, align_steps
from spangate.scoring.card import Card, CardFinding
from spangate.trajectory import Run, Step

STEPS_PER_PAGE: Final = 400


class WaterfallRow(Struct, frozen=True):
    step: Step | None
    other: Step | None
    difference: str
    findings: Sequence[CardFinding]
    bar: tuple[str, str] | None  # its start and its length, as shares of the run


def build_run_context(
    subject: ReportData, card: Card, run: Run, address: PageAddress
) -> dict[str, Any]:
    side, other_card = subject.passing_trial(card) or (None, None)
    other = side.find(other_card.run_id) if side and other_card and run.steps else None
    if other:
        pairs = align_steps(run.steps, other.steps)
    else:
        pairs = [AlignedSteps(step, None, "same") for step in run.steps]
    focus = address.number("step") or (card.first_deviation and card.first_deviation.step)
    place = next((n for n, pair in enumerate(pairs) if pair.step and pair.step.number == focus), 0)
    paged = Pagination(pairs, address.number("page") or place // STEPS_PER_PAGE + 1, STEPS_PER_PAGE)

    findings: dict[int | None, list[CardFinding]] = {}
    for finding in card.findings:
        findings.setdefault(finding.step, []).append(finding)
    clock = _clock(run.steps)
    rows = [
        WaterfallRow(
            pair.step and enrich_step(pair.step, subject.suite),
            pair.other,
            pair.difference,
            findings.get(pair.step.number, ()) if pair.step else (),
            _bar(pair.step, *clock) if pair.step and clock else None,
        )
        for pair in paged.items
    ]
    return {
        "card": card,
        "run": run,
        "rows": rows,
        "paged": paged,
        "timed": clock is not None,
        "metered": any(row.step.input_tokens or row.step.cost_usd for row in rows if row.step),
        "shown": {row.step.number for row in rows if row.step},
        "other": other and other_card,
        "other_is_baseline": side is not subject.runs,
        "trials": subject.runs.by_case.get(card.case_id, ()),
        "gist": summarize_step,
        "changed": _changed,
        "payload": lambda text: readable(text, subject.full_payloads),
        "prose": lambda text: readable(dump(text), subject.full_payloads),
    }


def _changed(step: Step, other: Step) -> str:
    """The gist of only those arguments that differ, which a cut line might otherwise hide."""
    own, theirs = step.input, other.input
    if not (isinstance(own, dict) and isinstance(theirs, dict)):
        return summarize_step(step)
    differing = {name: value for name, value in own.items() if value != theirs.get(name)}
    return summarize_step(replace(step, input_json=dump(differing or own)))


def _clock(steps: Sequence[Step]) -> tuple[int, int] | None:
    starts = [step.start_ns for step in steps if step.start_ns is not None]
    ends = [step.end_ns for step in steps if step.end_ns is not None]
    return (min(starts), max(ends)) if starts and ends and max(ends) > min(starts) else None


def _bar(step: Step, start: int, end: int) -> tuple[str, str] | None:
    if step.start_ns is None or step.end_ns is None:
        return None
    length = max((step.end_ns - step.start_ns) / (end - start), 0.012)
    return f"{min((step.start_ns - start) / (end - start), 1 - length):.1%}", f"{length:.1%}"


def readable(json_text: str, whole: bool) -> str:
    """A payload as a person reads it. This is the one place where its tier is chosen."""
    json_text = json_text if whole else truncate_to_summary(json_text)[0]
    value = parse(json_text)
    if isinstance(value, str):
        return value
    if isinstance(value, list) and any(map(_is_message, value)):
        return "\n\n".join(map(_message, value))
    return msgspec.json.format(json_text)


def _is_message(value: Json) -> bool:
    return isinstance(value, dict) and "role" in value and isinstance(value.get("parts"), list)


def _message(message: Json) -> str:
    if not _is_message(message):
        return as_text(message)
    parts = (
        part["content"] if isinstance(part, dict) and part.keys() == {"type", "content"} else part
        for part in message["parts"]
    )
    return f"{as_text(message['role'])}: " + "\n".join(map(as_text, parts))
