"""What `spangate bisect` found out about a run. It is stored with the run, as an evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

BisectResult: TypeAlias = Literal["found", "fails_from_start", "no_fall", "undecided"]


class Rerun(NamedTuple):
    """A re-run that got the failed run's first `kept` replies, and went on live."""

    kept: int
    passed: bool


class PassCount(Struct, frozen=True):
    """How many of some re-runs passed."""

    passed: int
    reruns: int


class Bisection(Struct, frozen=True, omit_defaults=True):
    """A search, finished or not. This is a stored format."""

    result: BisectResult
    reply: int | None  # the likeliest decisive one, counted from 1 among the recorded replies
    confidence: float
    replies: int
    reruns: Sequence[Rerun]
    setup: str  # a digest of the agent and the suite that were re-run
    cost_usd: float | None = None

    def count_passes(self, fewest_kept: int = 0, most_kept: int | None = None) -> PassCount:
        """Count the re-runs that kept so many replies."""
        kept = range(fewest_kept, 1 + (self.replies if most_kept is None else most_kept))
        outcomes = [rerun.passed for rerun in self.reruns if rerun.kept in kept]
        return PassCount(sum(outcomes), len(outcomes))
