"""Sets two trials of a case side by side, so that what differs stands out."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import Final, Literal

from msgspec import Struct

from spangate.scoring.card import Card
from spangate.trajectory import Step

Difference = Literal["same", "arguments", "outcome", "extra", "missing"]
Key = Callable[[Step], Hashable | None]

_CANDIDATES: Final = 100  # the latest, since a case may have thousands of trials
_WINDOW: Final = 120  # matching is worse than quadratic, so it looks only this far ahead


class AlignedSteps(Struct, frozen=True, gc=False):
    step: Step | None
    other: Step | None
    difference: Difference


def find_closest_pass(card: Card, trials: Sequence[Card]) -> Card | None:
    """The passing trial that is most like this run: first in its setup, then in its calls."""

    def distance(other: Card) -> tuple[int, int]:
        mine, theirs = card.calls_by_tool, other.calls_by_tool
        calls = sum(abs(mine.get(tool, 0) - theirs.get(tool, 0)) for tool in mine | theirs)
        return len(card.labels.items() ^ other.labels.items()), calls

    passing = (each for each in reversed(trials) if each.passed and each.total_steps)
    return min(islice(passing, _CANDIDATES), key=distance, default=None)


def align_steps(steps: Sequence[Step], others: Sequence[Step]) -> list[AlignedSteps]:
    """Every step of both, in order. Equal calls pair first, then calls of a tool, then the rest."""
    keyed = [step.key_id for step in (*steps, *others) if step.input_digest]
    by_digest = len(set(keyed)) <= 1  # digests compare only under one key

    def arguments(step: Step) -> str | None:
        return step.input_digest if by_digest else step.input_text

    def difference(step: Step | None, other: Step | None) -> Difference:
        if step is None or other is None:
            return "extra" if step else "missing"
        if step.kind == "tool" and arguments(step) != arguments(other):
            return "arguments"
        return "same" if (step.ok, step.error_code) == (other.ok, other.error_code) else "outcome"

    keys: list[Key] = [
        lambda step: (step.name, arguments(step)) if step.kind == "tool" else None,
        lambda step: step.name if step.kind == "tool" else None,
        lambda step: step.asked_names or None,
        lambda step: (step.kind, None if step.kind == "model" else step.name),
    ]
    return [AlignedSteps(*pair, difference(*pair)) for pair in _pairs(steps, others, keys)]


def _pairs(
    steps: Sequence[Step], others: Sequence[Step], keys: Sequence[Key]
) -> Iterator[tuple[Step | None, Step | None]]:
    if not (keys and steps and others):
        yield from ((step, None) for step in steps)
        yield from ((None, other) for other in others)
        return
    left = right = 0
    for here, there in _anchors(steps, others, keys[0]):
        yield from _pairs(steps[left:here], others[right:there], keys[1:])
        yield steps[here], others[there]
        left, right = here + 1, there + 1
    yield from _pairs(steps[left:], others[right:], keys[1:])


def _anchors(steps: Sequence[Step], others: Sequence[Step], key: Key) -> Iterator[tuple[int, int]]:
    """The places of steps whose keys are equal, rising on both sides."""
    ours, theirs = (
        [(place, name) for place, step in enumerate(side) if (name := key(step)) is not None]
        for side in (steps, others)
    )
    left = right = 0
    while left < len(ours) and right < len(theirs):
        a, b = ours[left : left + _WINDOW], theirs[right : right + _WINDOW]
        matcher = SequenceMatcher(None, [n for _, n in a], [n for _, n in b], autojunk=False)
        taken = (len(a), len(b))
        for i, j, size in matcher.get_matching_blocks()[:-1]:
            yield from ((a[i + n][0], b[j + n][0]) for n in range(size))
            taken = (i + size, j + size)
        # A match near the start says little of what follows, and would make slow progress.
        if max(taken) < _WINDOW // 2:
            taken = (_WINDOW, _WINDOW)
        left, right = left + taken[0], right + taken[1]
