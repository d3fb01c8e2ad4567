"""What the judge is shown of a run, and what it may decide about it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct

from spangate.analysis.context import RunContext
from spangate.jsonutil import as_text, dump, extract_message_texts
from spangate.redaction import get_default_redactor
from spangate.scoring.card import Card
from spangate.scoring.verdicts import decide_success
from spangate.trajectory import Step

_MOST_TEXT: Final = 48_000  # characters of payloads in one record
_MOST_A_TEXT: Final = 8_000
_MOST_STEPS: Final = 200
_MOST_FINDINGS: Final = 5
_NOT_KEPT: Final = "[not kept]"


class JudgeInput(Struct, frozen=True, gc=False):
    """Small enough to pass between processes when the run is gone."""

    record: str  # JSON lines, so that no text in it can pose as a step
    findings: str  # what the rules found, in the same form
    span_ids: Mapping[int, str]  # of the steps that are shown
    stages: Mapping[int, str]  # by step, in a step log whose nodes show no failure
    undecided: bool  # its success is the judge's to decide


def build_judge_input(run: RunContext, card: Card) -> JudgeInput | None:
    """None where there is nothing to ask, or nothing to read."""
    undecided = _is_undecided(run, card)
    if not (undecided or card.success is False):
        return None
    if not (run.answer or any(step.output_json for step in run.steps)):
        return None
    steps, half = run.steps, _MOST_STEPS // 2
    shown = steps if len(steps) <= _MOST_STEPS else [*steps[:half], *steps[-half:]]
    # What comes from the suite has not been through the door.
    redact = get_default_redactor().text
    findings = (
        dump({"finding": redact(each.message), "at_step": each.step})
        for each in card.findings[:_MOST_FINDINGS]
    )
    blameless = run.final_state is not None and not run.final_state.failures
    nodes = [step for step in shown if step.kind == "node"] if blameless else []
    return JudgeInput(
        "\n".join(_lines(run, shown, run.goal or redact(run.case.goal or ""))),
        "\n".join(findings),
        {step.number: step.span_id for step in shown},
        {node.number: run.suite.stages.of(node.name) or node.name for node in nodes},
        undecided,
    )


def _is_undecided(run: RunContext, card: Card) -> bool:
    product = run.final_state.product if run.final_state else None
    if product and product.ok is False:
        return False  # that its last product is an error is on record, and no matter of opinion
    is_whole = run.complete and not run.answer_lost
    return is_whole and decide_success(run, card.acceptance, judged=True)[1] == "judge"


def _lines(run: RunContext, shown: Sequence[Step], goal: str) -> Iterator[str]:
    texts = [_texts(step) for step in shown]
    room = _room([len(text) for each in texts for text in each.values()])
    if goal:
        yield dump({"goal": _cut(goal, _MOST_A_TEXT)})
    if left_out := len(run.steps) - len(shown):
        yield dump({"steps_left_out_of_the_middle": left_out})
    for step, each in zip(shown, texts, strict=True):
        head = {"step": step.number, "kind": step.kind, "name": _cut(step.name, 200)}
        yield dump(head | {key: _cut(text, room) for key, text in each.items() if text})
    if run.answer:
        yield dump({"answer": _cut(run.answer, _MOST_A_TEXT)})


def _texts(step: Step) -> dict[str, str]:
    error = (step.error_message or step.error_code or "failed") if step.ok is False else ""
    if step.kind == "model":  # its input only repeats the steps before it
        said = "\n".join(extract_message_texts(step.output, "assistant"))
        return {"said": said, "called": ", ".join(step.asked_names), "error": error}
    return {
        "input": as_text(step.input) if step.input_json else _NOT_KEPT * bool(step.input_digest),
        "output": (
            as_text(step.output) if step.output_json else _NOT_KEPT * bool(step.output_digest)
        ),
        "error": error,
    }


def _room(lengths: Sequence[int]) -> int:
    """The most that one text may keep, so that only the longest are cut."""
    left = _MOST_TEXT
    for done, length in enumerate(sorted(lengths)):
        if length > (share := left // (len(lengths) - done)):
            return min(share, _MOST_A_TEXT)
        left -= length
    return _MOST_A_TEXT


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room // 2]} [cut] {text[-room // 2 :]}"
