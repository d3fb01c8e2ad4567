"""Shortens a run to the text that the LLM judge is shown, and decides what it is asked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct

from spangate.analysis.context import RunContext
from spangate.jsonutil import as_text, dump, extract_message_texts
from spangate.redaction import get_default_redactor
from spangate.scoring.card import Card
from spangate.scoring.success import decide_success
from spangate.trajectory import Step

MAX_TOTAL_CHARS: Final = 48_000  # of all payloads in one record
MAX_CHARS_PER_TEXT: Final = 8_000
MAX_STEPS: Final = 200
MAX_FINDINGS: Final = 5

_NOT_KEPT: Final = "[not kept]"


class JudgeInput(Struct, frozen=True, gc=False):
    """All that the judge needs of a run. It is small, so workers can return it without the run."""

    record: str  # JSON lines, so that no text in it can pose as a step
    findings: str  # what the rules found, in the same form
    span_ids: Mapping[int, str]  # by step number, for the steps that are shown
    stages: Mapping[int, str]  # by step number, for a step log whose nodes show no failure
    needs_outcome: bool  # whether the judge decides the run's success


def build_judge_input(run: RunContext, card: Card) -> JudgeInput | None:
    """Return what the judge is shown, or None if there is nothing to ask or nothing to read."""
    needs_outcome = _needs_outcome(run, card)
    if not (needs_outcome or card.success is False):
        return None
    if not (run.answer or any(step.output_json for step in run.steps)):
        return None
    steps, half = run.steps, MAX_STEPS // 2
    shown = steps if len(steps) <= MAX_STEPS else [*steps[:half], *steps[-half:]]
    # The run is redacted already, but text that comes from the suite is not.
    redact = get_default_redactor().text
    findings = (
        dump({"finding": redact(each.message), "at_step": each.step})
        for each in card.findings[:MAX_FINDINGS]
    )
    shows_no_failure = run.final_state is not None and not run.final_state.failures
    nodes = [step for step in shown if step.kind == "node"] if shows_no_failure else []
    return JudgeInput(
        "\n".join(_build_record_lines(run, shown, run.goal or redact(run.case.goal or ""))),
        "\n".join(findings),
        {step.number: step.span_id for step in shown},
        {node.number: run.suite.stages.find_stage(node.name) or node.name for node in nodes},
        needs_outcome,
    )


def _needs_outcome(run: RunContext, card: Card) -> bool:
    product = run.final_state.product if run.final_state else None
    if product and product.ok is False:
        return False  # the record says that its last product is an error, so nobody is asked
    is_complete = run.complete and not run.answer_lost
    return is_complete and decide_success(run, card.acceptance, judged=True)[1] == "judge"


def _build_record_lines(run: RunContext, shown: Sequence[Step], goal: str) -> Iterator[str]:
    texts = [_extract_texts(step) for step in shown]
    max_chars = _choose_max_chars([len(text) for each in texts for text in each.values()])
    if goal:
        yield dump({"goal": _cut(goal, MAX_CHARS_PER_TEXT)})
    if left_out := len(run.steps) - len(shown):
        yield dump({"steps_left_out_of_the_middle": left_out})
    for step, each in zip(shown, texts, strict=True):
        head = {"step": step.number, "kind": step.kind, "name": _cut(step.name, 200)}
        yield dump(head | {key: _cut(text, max_chars) for key, text in each.items() if text})
    if run.answer:
        yield dump({"answer": _cut(run.answer, MAX_CHARS_PER_TEXT)})


def _extract_texts(step: Step) -> dict[str, str]:
    error = (step.error_message or step.error_code or "failed") if step.ok is False else ""
    if step.kind == "model":  # its input only repeats the steps before it
        said = "\n".join(extract_message_texts(step.output, "assistant"))
        return {"said": said, "called": ", ".join(step.asked_names), "error": error}
    texts = {"input": "", "output": "", "error": error}
    if step.input_json or step.input_digest:
        texts["input"] = as_text(step.input) if step.input_json else _NOT_KEPT
    if step.output_json or step.output_digest:
        texts["output"] = as_text(step.output) if step.output_json else _NOT_KEPT
    return texts


def _choose_max_chars(lengths: Sequence[int]) -> int:
    """Return the length to cut texts to, so that they fit the total and short ones stay whole."""
    remaining = MAX_TOTAL_CHARS
    for index, length in enumerate(sorted(lengths)):
        if length > (share := remaining // (len(lengths) - index)):
            return min(share, MAX_CHARS_PER_TEXT)
        remaining -= length
    return MAX_CHARS_PER_TEXT


def _cut(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    return f"{text[: max_chars // 2]} [cut] {text[-max_chars // 2 :]}"
