"""One run, step by step, with its findings where they stand."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spangate.jsonutil import Json, as_text, dump, extract_message_texts, parse
from spangate.redaction import truncate_to_summary
from spangate.report.display import clip, escape_controls, format_dollars, format_seconds, table
from spangate.scoring.card import Card, CardFinding
from spangate.text import pluralize
from spangate.trajectory import Run, Step

_WIDTH = 100
_NEAR = 8  # how many steps around a finding a long timeline keeps
_LONG = 60
VERDICTS = {True: "PASSED", False: "FAILED", None: "UNKNOWN"}


def timeline_lines(run: Run, card: Card, *, whole: bool = False) -> Iterator[str]:
    trial = "" if card.trial is None else f" trial {card.trial}"
    case = f"{card.case_id}{trial}, " if card.case_id else ""
    yield escape_controls(f"{VERDICTS[card.passed]}: {case}run {card.run_id}")
    if first := card.first_deviation:
        where = f" at step {first.step}" if first.step else ""
        yield f"First deviation{where}: {first.code} (look at the {first.layer} layer)"
    yield _facts(card)
    if run.goal:
        yield clip(f"Goal: {' '.join(run.goal.split())}", _WIDTH)
    yield ""

    findings: dict[int | None, list[CardFinding]] = {}
    for finding in card.findings:
        findings.setdefault(finding.step, []).append(finding)
    steps = run.steps if whole or len(run.steps) <= _LONG else _excerpt(run, card)
    rows = [
        (str(s.number), s.kind, clip(s.name, 28), _status(s), clip(summarize_step(s), _WIDTH))
        for s in steps
    ]
    previous = 0
    for step, line in zip(steps, table(rows, right=(0,)), strict=True):
        if step.number > previous + 1:
            yield f"  … {pluralize(step.number - previous - 1, 'step')} (--all shows them)"
        previous = step.number
        yield clip(line, _WIDTH)
        for finding in findings.get(step.number, ()):
            yield _finding(finding, ">>" if finding == first else "  ")
    yield from (_finding(finding, "  ") for finding in findings.get(None, ()))
    yield from (
        escape_controls(f"Could not check {each.code}: {each.message}") for each in card.unchecked
    )
    yield from (escape_controls(f"Incomplete: {gap}") for gap in card.gaps)
    if run.answer:
        yield ""
        yield clip(f"Answer: {' '.join(run.answer[:1000].split())}", 3 * _WIDTH)


def build_timeline_json(run: Run, card: Card) -> dict[str, Any]:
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


def _facts(card: Card) -> str:
    outcome = {True: "task done", False: "task not done", None: "success unknown"}[card.success]
    facts = [outcome + (f" (by {card.success_source})" if card.success_source else "")]
    if card.total_steps is not None:
        facts.append(pluralize(card.total_steps, "step"))
    if card.input_tokens is not None:
        facts.append(pluralize(card.input_tokens + (card.output_tokens or 0), "token"))
    if card.cost_usd is not None:
        facts.append(format_dollars(card.cost_usd))
    if card.duration_s is not None:
        facts.append(format_seconds(card.duration_s))
    return ", ".join(facts).capitalize()


def _excerpt(run: Run, card: Card) -> list[Step]:
    first = card.first_deviation and card.first_deviation.step
    anchors = (1, first or 1, len(run.steps))
    return [step for step in run.steps if any(abs(step.number - at) <= _NEAR for at in anchors)]


def _status(step: Step) -> str:
    return "ok" if step.ok else "?" if step.ok is None else step.error_code or "failed"


def _finding(finding: CardFinding, pointer: str) -> str:
    source = (
        ", a model's opinion" if finding.by_model else ", recovered" if finding.recovered else ""
    )
    return escape_controls(
        f"{pointer}    ^ {finding.code} ({finding.severity}{source}): {finding.message}"
    )


def summarize_step(step: Step) -> str:
    """What a step was about, in a line."""
    given, got = (
        text and parse(truncate_to_summary(text)[0]) for text in (step.input_json, step.output_json)
    )
    if step.kind == "model":
        asked = f"asks for {', '.join(step.asked_names)}" if step.asked_names else ""
        text = asked or " ".join(extract_message_texts(got, "assistant")) or as_text(got)
    elif step.kind in ("tool", "approval", "retrieval"):
        text = _arguments(given)
    else:
        text = as_text(given if step.kind == "user" else got)
    return " ".join(text.split())


def _arguments(given: Json) -> str:
    if not isinstance(given, dict):
        return as_text(given)
    return ", ".join(f"{name}={dump(value)}" for name, value in given.items())
