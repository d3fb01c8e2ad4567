"""What `spangate show` prints: one run step by step, with each finding under its step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Final

from spangate.jsonutil import Json, as_text, dump, extract_message_texts, parse
from spangate.redaction import truncate_to_summary
from spangate.report.display import clip, format_dollars, format_seconds
from spangate.report.document import Document, Heading, Paragraph, Table
from spangate.rules import CardFinding
from spangate.scoring.card import Card
from spangate.text import pluralize
from spangate.trajectory import Run, Step

_MAX_WIDTH: Final = 100
_MAX_NAME_WIDTH: Final = 28
_MAX_ANSWER_WIDTH: Final = 300
_MAX_STEPS: Final = 60  # a longer run is shown in excerpts
_EXCERPT_RADIUS: Final = 8  # in steps
_VERDICTS: Final = {True: "PASSED", False: "FAILED", None: "UNKNOWN"}
_OUTCOMES: Final = {True: "task done", False: "task not done", None: "success unknown"}


def describe_run(run: Run, card: Card, *, whole: bool = False) -> Document:
    """Return a run's verdict, steps and answer. A long run is abridged unless `whole`."""
    steps = run.steps if whole or len(run.steps) <= _MAX_STEPS else _select_excerpts(run, card)
    trial = "" if card.trial is None else f" trial {card.trial}"
    case = f"{card.case_id}{trial}, " if card.case_id else ""
    rows = list(_list_rows(steps, card))
    remarks = [
        *(_format_finding(finding) for finding in card.findings if finding.step is None),
        *(f"Could not check {each.code}: {each.message}" for each in card.unchecked),
        *(f"Incomplete: {gap}" for gap in card.gaps),
    ]
    answer = " ".join((run.answer or "")[:1000].split())
    return Document(
        [
            Heading(f"{_VERDICTS[card.passed]}: {case}run {card.run_id}"),
            *map(Paragraph, _list_introduction(run, card)),
        ],
        [Table(None, rows, right=[0], max_width=_MAX_WIDTH), *map(Paragraph, remarks)],
        [Paragraph(clip(f"Answer: {answer}", _MAX_ANSWER_WIDTH))] if run.answer else [],
    )


def build_timeline_json(run: Run, card: Card) -> dict[str, Any]:
    """Return the value that `show --output json` prints."""
    steps = [
        {
            "step": step.number,
            "kind": step.kind,
            "name": step.name,
            "span_id": step.span_id,
            "ok": step.ok,
            "error_code": step.error_code,
            "error_message": step.error_message,
            "turn": step.turn,
            "duration_s": step.duration_s,
            "input": step.input,
            "output": step.output,
        }
        for step in run.steps
    ]
    return {
        "run_id": run.run_id,
        "goal": run.goal,
        "answer": run.answer,
        "steps": steps,
        "card": card,
    }


def summarize_step(step: Step) -> str:
    """Return a step's content in one line: a call's arguments, or what was said."""
    given, result = (
        text and parse(truncate_to_summary(text)[0]) for text in (step.input_json, step.output_json)
    )
    if step.kind == "model" and step.asked_names:
        text = f"asks for {', '.join(step.asked_names)}"
    elif step.kind == "model":
        text = " ".join(extract_message_texts(result, "assistant")) or as_text(result)
    elif step.kind in ("tool", "approval", "retrieval"):
        text = _format_arguments(given)
    else:
        text = as_text(given if step.kind == "user" else result)
    return " ".join(text.split())


def _list_introduction(run: Run, card: Card) -> Iterator[str]:
    if first := card.first_deviation:
        where = f" at step {first.step}" if first.step else ""
        yield f"First deviation{where}: {first.code} (look at the {first.layer} layer)"
    yield _format_totals(card)
    if run.goal:
        yield clip(f"Goal: {' '.join(run.goal.split())}", _MAX_WIDTH)


def _format_totals(card: Card) -> str:
    source = f" (by {card.success_source})" if card.success_source else ""
    totals = [_OUTCOMES[card.success] + source]
    if card.total_steps is not None:
        totals.append(pluralize(card.total_steps, "step"))
    if card.input_tokens is not None:
        totals.append(pluralize(card.input_tokens + (card.output_tokens or 0), "token"))
    if card.cost_usd is not None:
        totals.append(format_dollars(card.cost_usd))
    if card.duration_s is not None:
        totals.append(format_seconds(card.duration_s))
    return ", ".join(totals).capitalize()


def _select_excerpts(run: Run, card: Card) -> list[Step]:
    """Return the steps near the start, the first deviation and the end."""
    deviation = card.first_deviation and card.first_deviation.step
    centers = (1, deviation or 1, len(run.steps))
    return [
        step
        for step in run.steps
        if any(abs(step.number - center) <= _EXCERPT_RADIUS for center in centers)
    ]


def _list_rows(steps: Sequence[Step], card: Card) -> Iterator[Sequence[str] | Paragraph]:
    findings: dict[int | None, list[CardFinding]] = {}
    for finding in card.findings:
        findings.setdefault(finding.step, []).append(finding)
    previous = 0
    for step in steps:
        if skipped := step.number - previous - 1:
            yield Paragraph(f"… {pluralize(skipped, 'step')} (--all shows them)", indent=1)
        previous = step.number
        yield (
            str(step.number),
            step.kind,
            clip(step.name, _MAX_NAME_WIDTH),
            "ok" if step.ok else "?" if step.ok is None else step.error_code or "failed",
            clip(summarize_step(step), _MAX_WIDTH),
        )
        for finding in findings.get(step.number, ()):
            yield Paragraph(_format_finding(finding, is_first=finding == card.first_deviation))


def _format_finding(finding: CardFinding, *, is_first: bool = False) -> str:
    kind: str = finding.severity
    if finding.by_model:
        kind += ", a model's opinion"
    elif finding.recovered:
        kind += ", recovered"
    return f"{'>>' if is_first else '  '}    ^ {finding.code} ({kind}): {finding.message}"


def _format_arguments(arguments: Json) -> str:
    if not isinstance(arguments, dict):
        return as_text(arguments)
    return ", ".join(f"{name}={dump(value)}" for name, value in arguments.items())
