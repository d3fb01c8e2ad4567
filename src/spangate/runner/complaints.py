"""What a promoted case takes from people: the reviewer's step and note, and the user's words."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import dropwhile, takewhile
from typing import Final

import msgspec

from spangate.jsonutil import Json, extract_message_texts
from spangate.scoring.card import Card
from spangate.suite import Case
from spangate.trajectory import Run, Step

_RUBRIC: Final = "The agent does not repeat this mistake, which it made in an earlier attempt: "
_MIN_PROSE_WORDS: Final = 4


def list_rejected_calls(run: Run, card: Card) -> list[Step]:
    """Return the call at the step that a reviewer failed, or the calls that a model asked for."""
    if card.review is None or card.review.passed or card.review.step is None:
        return []
    step, *later = run.steps[card.review.step - 1 :]
    if step.kind == "model":
        following = takewhile(lambda each: each.kind != "model", later)
        return [each for each in following if each.kind == "tool" and each.name in step.asked_names]
    return [step] if step.kind == "tool" else []


def describe_complaint(
    run: Run, card: Card, rejected: Sequence[Step], original: Case, *, has_judge: bool
) -> dict[str, Json]:
    """Return the keys of a case that hold what a reviewer, or else the user, found wrong."""
    note = (card.review and card.review.note) or run.comment
    is_complaint = not card.review.passed if card.review else (card.rating or 0) < 0 or card.undone
    keys: dict[str, Json] = {"review_note": note} if note else {}
    if note and is_complaint and has_judge:
        keys["review_rubric"] = _RUBRIC + note
    if calls := [
        _describe_call(call) for call in rejected if call.input_json and not call.input_cut
    ]:
        earlier = msgspec.to_builtins(original.must_not_call)
        known = [(each["tool"], each.get("args")) for each in earlier]
        keys["must_not_call"] = [
            *earlier,
            *(c for c in calls if (c["tool"], c["args"]) not in known),
        ]
    return keys


def list_earlier_messages(run: Run) -> list[dict[str, str]]:
    """Return what was said before a run's goal: in its session, or else in its first prompt."""
    messages = [
        {"role": role, "content": text}
        for turn in run.earlier_turns
        for role, text in (("user", turn.goal), ("assistant", turn.answer))
        if text
    ]
    prompt = next((step.input for step in run.steps if step.kind == "model"), None)
    if messages or run.joined_turns or not isinstance(prompt, list):
        return messages
    messages = [
        {"role": role, "content": text}
        for message in prompt
        for role in ("user", "assistant")
        for text in extract_message_texts([message], role)
    ]
    earlier = list(dropwhile(lambda each: each["role"] == "user", reversed(messages)))[::-1]
    return earlier if len(earlier) < len(messages) else []


def _describe_call(call: Step) -> dict[str, Json]:
    """Leave prose out, as a model words it anew each time, and the mistake would then pass."""
    arguments = call.input if isinstance(call.input, dict) else {}
    exact = {
        name: value
        for name, value in arguments.items()
        if name == call.command_argument
        or not (isinstance(value, str) and len(value.split()) >= _MIN_PROSE_WORDS)
    }
    return {"tool": call.name, "args": exact or arguments}
