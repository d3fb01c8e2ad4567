"""Shortens a run to the text that the judge is shown.

It is JSON lines, so that no text in it can pose as a step.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from spangate.analysis.context import RunContext
from spangate.jsonutil import as_text, dump, extract_message_texts
from spangate.redaction import get_default_redactor
from spangate.scoring.card import Card
from spangate.trajectory import Run, Step

MAX_TOTAL_CHARS: Final = 48_000  # of the payloads of all steps in one record
MAX_CHARS_PER_TEXT: Final = 8_000
MAX_STEPS: Final = 200  # of the run, and as many again of the turns before it
MAX_EARLIER_TURNS: Final = 20
MAX_FINDINGS: Final = 5

_NOT_KEPT: Final = "[not kept]"

_Line = tuple[dict[str, object], dict[str, str]]  # its fixed fields, and the texts that may be cut


def select_shown_steps(run: Run) -> Sequence[Step]:
    """Return the steps that the record shows: of a long run, those at its two ends."""
    steps, half = run.steps, MAX_STEPS // 2
    return steps if len(steps) <= MAX_STEPS else [*steps[:half], *steps[-half:]]


def format_record(run: RunContext, *, with_prompts: bool = False) -> str:
    """Return the earlier turns of a run's session, and then its goal, steps and answer.

    `with_prompts` adds what its model was told in other ways, as in a system prompt.
    """
    # The run is redacted already, but text that comes from the suite is not.
    goal = run.goal or get_default_redactor().text(run.case.goal or "")
    shown = select_shown_steps(run)
    lines = list(_list_earlier_lines(run.earlier_turns))
    if with_prompts:
        lines += _list_prompt_lines(run)
    if goal:
        lines.append(({"goal": _cut(goal, MAX_CHARS_PER_TEXT)}, {}))
    if left_out := len(run.steps) - len(shown):
        lines.append(({"steps_left_out_of_the_middle": left_out}, {}))
    lines += (_make_step_line({"step": step.number}, step) for step in shown)
    if run.answer:
        lines.append(({"answer": _cut(run.answer, MAX_CHARS_PER_TEXT)}, {}))
    max_chars = _choose_max_chars([len(text) for _, texts in lines for text in texts.values()])
    return "\n".join(
        dump(fields | {key: _cut(text, max_chars) for key, text in texts.items() if text})
        for fields, texts in lines
    )


def format_findings(card: Card) -> str:
    """Return the first things that the rules found."""
    findings = [each for each in card.findings if not each.by_model][:MAX_FINDINGS]
    redact = get_default_redactor().text
    return "\n".join(dump({"finding": redact(f.message), "at_step": f.step}) for f in findings)


def format_case_data(run: RunContext) -> str:
    """Return the case's `data` as one more line of the record, or "" if it has none."""
    if not run.case.data:
        return ""
    text = _cut(dump(get_default_redactor().value(run.case.data)), MAX_CHARS_PER_TEXT)
    return "\n" + dump({"reference_data_that_the_agent_did_not_see": text})


def _list_earlier_lines(turns: Sequence[Run]) -> Iterator[_Line]:
    """Yield the latest turns, with the tool calls and retrievals of as many as fit."""
    first = max(len(turns) - MAX_EARLIER_TURNS, 0)
    if first:
        yield {"earlier_turns_left_out": first}, {}
    shown = list(enumerate(turns[first:], first + 1))
    kinds = ("tool", "retrieval", "context", "approval", "user")
    steps = [step for _, turn in shown for step in turn.steps if step.kind in kinds]
    kept = {id(step) for step in steps[-MAX_STEPS:]}
    for number, turn in shown:
        yield {"earlier_turn": number}, {"user_said": turn.goal or ""}
        yield from (
            _make_step_line({"earlier_turn": number}, s) for s in turn.steps if id(s) in kept
        )
        yield {"earlier_turn": number}, {"agent_said": turn.answer or ""}


def _list_prompt_lines(run: Run) -> Iterator[_Line]:
    """Yield the messages to the first and last model call that no other line shows."""
    calls = [step for step in run.steps if step.kind == "model"]
    seen = {run.goal, *(turn.goal for turn in run.earlier_turns[-MAX_EARLIER_TURNS:])}
    seen.update(text for s in run.steps if s.kind == "user" for text in _extract_texts(s).values())
    for messages in [call.input for call in (*calls[:1], *calls[1:][-1:])]:
        for role in ("system", "developer", "user"):
            for text in extract_message_texts(messages, role)[-MAX_EARLIER_TURNS:]:
                if text not in seen:
                    seen.add(text)
                    yield {"message_to_the_model": role}, {"text": text}


def _make_step_line(place: dict[str, object], step: Step) -> _Line:
    return place | {"kind": step.kind, "name": _cut(step.name, 200)}, _extract_texts(step)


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
