"""All that alerts need to know about some runs, in a size that does not grow with them."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from heapq import nlargest
from itertools import accumulate
from typing import Any, Final, NamedTuple

from spangate.results.summary import percentile
from spangate.rules.acceptance.false_claim import FalseClaim
from spangate.scoring.card import Card

MAX_EXAMPLES: Final = 10


class ExampleRun(NamedTuple):
    rank: float  # the highest is shown first
    run_id: str
    detail: str = ""


class Occurrences:
    """How many runs showed something, and the most telling of them."""

    def __init__(self) -> None:
        self.count = 0
        self.examples: list[ExampleRun] = []

    def note(self, example: ExampleRun, weight: int) -> None:
        self.count += weight
        if weight < 0:
            self.examples = [each for each in self.examples if each.run_id != example.run_id]
        elif len(self.examples) < MAX_EXAMPLES or example > self.examples[-1]:
            self._keep([example])

    def absorb(self, other: Occurrences) -> None:
        self.count += other.count
        if other.examples:
            self._keep(other.examples)

    @property
    def run_ids(self) -> list[str]:
        return [example.run_id for example in self.examples]

    def _keep(self, examples: list[ExampleRun]) -> None:
        self.examples = nlargest(MAX_EXAMPLES, {*self.examples, *examples})


class RunCounts:
    """The runs of one task type in one stretch of time."""

    def __init__(self) -> None:
        self.runs = 0
        self.steps: Counter[int] = Counter()  # runs, by their number of steps
        self.callers: Counter[str] = Counter()  # runs, by each tool that they called
        self.denied: dict[str, Occurrences] = {}
        self.longest = Occurrences()
        self.false_claims = Occurrences()
        self.over_cap = Occurrences()
        self.unpriced = 0  # runs with a cap, but no known cost

    def count(self, card: Card, cap: float | None, weight: int) -> None:
        """Count a run in with weight 1, or out again with -1."""
        run_id, time = card.run_id, card.start_ns or 0
        self.runs += weight
        if card.total_steps is not None:
            self.steps[card.total_steps] += weight
            self.longest.note(ExampleRun(card.total_steps, run_id), weight)
        for tool in card.calls_by_tool:
            self.callers[tool] += weight
        for tool in {tool for tool, code in card.tool_errors if code == "PERMISSION_DENIED"}:
            self.denied.setdefault(tool, Occurrences()).note(ExampleRun(time, run_id), weight)
        if claims := [each.message for each in card.findings if each.code == FalseClaim.code]:
            self.false_claims.note(ExampleRun(time, run_id, claims[0]), weight)
        self.unpriced += weight * (cap is not None and card.cost_usd is None)
        # Rounded, as a sum of floats must not decide a cost that equals its cap.
        if cap is not None and card.cost_usd is not None and round(card.cost_usd, 9) > cap:
            detail = f"${card.cost_usd:,.6g} against a cap of ${cap:,.6g}"
            self.over_cap.note(ExampleRun(card.cost_usd, run_id, detail), weight)

    def absorb(self, other: RunCounts) -> None:
        self.runs += other.runs
        self.unpriced += other.unpriced
        self.steps.update(other.steps)
        self.callers.update(other.callers)
        for tool, sightings in other.denied.items():
            self.denied.setdefault(tool, Occurrences()).absorb(sightings)
        self.longest.absorb(other.longest)
        self.false_claims.absorb(other.false_claims)
        self.over_cap.absorb(other.over_cap)

    def p95_steps(self) -> float | None:
        return percentile(_Expanded(self.steps), 0.95)

    def runs_from(self, steps: float) -> int:
        """How many took at least this many steps."""
        return sum(runs for taken, runs in self.steps.items() if taken >= steps)


class _Expanded(Sequence[float]):
    """A histogram read as the sorted list of its values, which may be millions long."""

    def __init__(self, histogram: Counter[int]) -> None:
        self._values = sorted(+histogram)
        self._ends = list(accumulate(histogram[value] for value in self._values))

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def __getitem__(self, position: Any) -> Any:
        return self._values[bisect_right(self._ends, position)]
