"""Aligns the steps of two trials of a case, so that the report can show where they differ."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from spangate.scoring.card import Card
from spangate.trajectory import Step

StepDifference: TypeAlias = Literal["same", "arguments", "outcome", "extra", "missing"]
_MatchKey: TypeAlias = Callable[[Step], Hashable | None]  # None for a step that it does not match

_MAX_CANDIDATES: Final = 100  # the latest, since a case may have thousands of trials
_MAX_LOOKAHEAD: Final = 120  # in steps, since matching is worse than quadratic


class AlignedSteps(Struct, frozen=True, gc=False):
    """A step of this run beside its counterpart in the other. One of them may have none."""

    step: Step | None
    other: Step | None
    difference: StepDifference


def find_closest_pass(card: Card, trials: Sequence[Card]) -> Card | None:
    """Return the passing trial that is most like this run: first in its labels, then its calls."""

    def measure_distance(other: Card) -> tuple[int, int]:
        ours, theirs = card.calls_by_tool, other.calls_by_tool
        calls = sum(abs(ours.get(tool, 0) - theirs.get(tool, 0)) for tool in ours | theirs)
        return len(card.labels.items() ^ other.labels.items()), calls

    varied = card.labels.get("varied")
    same_variant = (trial for trial in reversed(trials) if trial.labels.get("varied") == varied)
    passing = (trial for trial in same_variant if trial.passed and trial.total_steps)
    return min(islice(passing, _MAX_CANDIDATES), key=measure_distance, default=None)


def align_steps(steps: Sequence[Step], others: Sequence[Step]) -> list[AlignedSteps]:
    """Return every step of both runs, in order, with the matching ones paired.

    Equal calls are paired first, then calls of the same tool, then the other steps.
    """
    key_ids = {step.key_id for step in (*steps, *others) if step.input_digest}
    digests_are_comparable = len(key_ids) <= 1

    def get_arguments(step: Step) -> str | None:
        return step.input_digest if digests_are_comparable else step.input_text

    def classify(step: Step | None, other: Step | None) -> StepDifference:
        if step is None or other is None:
            return "extra" if step else "missing"
        if step.kind == "tool" and get_arguments(step) != get_arguments(other):
            return "arguments"
        return "same" if (step.ok, step.error_code) == (other.ok, other.error_code) else "outcome"

    keys: list[_MatchKey] = [
        lambda step: (step.name, get_arguments(step)) if step.kind == "tool" else None,
        lambda step: step.name if step.kind == "tool" else None,
        lambda step: step.asked_names or None,
        lambda step: (step.kind, None if step.kind == "model" else step.name),
    ]
    return [AlignedSteps(*pair, classify(*pair)) for pair in _pair_steps(steps, others, keys)]


def _pair_steps(
    steps: Sequence[Step], others: Sequence[Step], keys: Sequence[_MatchKey]
) -> Iterator[tuple[Step | None, Step | None]]:
    """Pair steps by the first key, and those between two pairs by the remaining keys."""
    if not (keys and steps and others):
        yield from ((step, None) for step in steps)
        yield from ((None, other) for other in others)
        return
    start = other_start = 0
    for match, other_match in _find_matches(steps, others, keys[0]):
        yield from _pair_steps(steps[start:match], others[other_start:other_match], keys[1:])
        yield steps[match], others[other_match]
        start, other_start = match + 1, other_match + 1
    yield from _pair_steps(steps[start:], others[other_start:], keys[1:])


def _find_matches(
    steps: Sequence[Step], others: Sequence[Step], key: _MatchKey
) -> Iterator[tuple[int, int]]:
    """Yield the positions of steps whose keys are equal, increasing on both sides."""
    ours, theirs = (
        [
            (position, value)
            for position, step in enumerate(side)
            if (value := key(step)) is not None
        ]
        for side in (steps, others)
    )
    start = other_start = 0
    while start < len(ours) and other_start < len(theirs):
        left = ours[start : start + _MAX_LOOKAHEAD]
        right = theirs[other_start : other_start + _MAX_LOOKAHEAD]
        left_keys, right_keys = ([value for _, value in window] for window in (left, right))
        matcher = SequenceMatcher(None, left_keys, right_keys, autojunk=False)
        consumed = (len(left), len(right))
        for i, j, size in matcher.get_matching_blocks()[:-1]:
            yield from ((left[i + n][0], right[j + n][0]) for n in range(size))
            consumed = (i + size, j + size)
        # Skip the whole window if its last match is early, or progress would be slow.
        if max(consumed) < _MAX_LOOKAHEAD // 2:
            consumed = (_MAX_LOOKAHEAD, _MAX_LOOKAHEAD)
        start, other_start = start + consumed[0], other_start + consumed[1]
