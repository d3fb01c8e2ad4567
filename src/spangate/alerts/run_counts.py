"""The counts that alert conditions read. Their size does not grow with the number of runs."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from heapq import nlargest
from itertools import accumulate
from math import ceil, floor, sqrt
from typing import Final, Literal, NamedTuple

from spangate.rules import Trait, has_trait
from spangate.scoring.card import Card

MAX_EXAMPLES: Final = 10

Weight = Literal[1, -1]  # 1 adds a run, and -1 removes one that was added


class ExampleRun(NamedTuple):
    """A run that an alert can point to."""

    rank: float  # the highest is shown first
    run_id: str
    detail: str = ""
    step: int = 0  # to look at; 0 for none


class Occurrences:
    """How many runs showed something, and the highest-ranked of them as examples."""

    def __init__(self) -> None:
        self.count = 0
        self.examples: list[ExampleRun] = []

    def update(self, run: ExampleRun, weight: Weight) -> None:
        """Add or remove one run."""
        self.count += weight
        if weight < 0:
            self.examples = [each for each in self.examples if each.run_id != run.run_id]
        elif len(self.examples) < MAX_EXAMPLES or run > self.examples[-1]:
            self._add_examples([run])

    def merge(self, other: Occurrences) -> None:
        """Add all the runs of `other`."""
        self.count += other.count
        if other.examples:
            self._add_examples(other.examples)

    def _add_examples(self, examples: list[ExampleRun]) -> None:
        self.examples = nlargest(MAX_EXAMPLES, {*self.examples, *examples})


class ScoreCounts:
    """The known values of one score."""

    def __init__(self) -> None:
        self.sign = 1  # -1 if lower is better
        self.total = 0.0
        self.runs_by_value = Counter[float]()  # to two significant digits, which keeps them few
        self.worst = Occurrences()

    @property
    def runs(self) -> int:
        """Return how many runs have a value."""
        return self.worst.count

    @property
    def mean(self) -> float:
        """Return the mean of the values, of which there must be one."""
        return self.total / self.runs

    def update(self, run: ExampleRun, value: float, sign: int, weight: Weight) -> None:
        """Add or remove one run's value."""
        self.sign = sign
        self.total += weight * value
        self.runs_by_value[float(f"{value:.2g}")] += weight
        self.worst.update(run._replace(rank=-sign * value), weight)

    def merge(self, other: ScoreCounts) -> None:
        """Add all the runs of `other`."""
        self.sign = other.sign
        self.total += other.total
        self.runs_by_value.update(other.runs_by_value)
        self.worst.merge(other.worst)

    def compute_deviation(self) -> float:
        """Return the standard deviation of the values."""
        distances = ((value - self.mean, runs) for value, runs in self.runs_by_value.items())
        return sqrt(sum(each * each * runs for each, runs in distances) / self.runs)

    def count_as_bad(self, limit: float, sign: int) -> int:
        """Return how many runs have this value or a worse one."""
        return sum(
            runs for value, runs in self.runs_by_value.items() if sign * value <= sign * limit
        )


class OutcomeCounts:
    """The runs that have a yes-or-no outcome, such as success, and the bad ones among them."""

    def __init__(self) -> None:
        self.good = 0
        self.bad = Occurrences()

    def update(self, run: ExampleRun, is_good: bool, weight: Weight) -> None:
        """Add or remove one run."""
        if is_good:
            self.good += weight
        else:
            self.bad.update(run, weight)

    def merge(self, other: OutcomeCounts) -> None:
        """Add all the runs of `other`."""
        self.good += other.good
        self.bad.merge(other.bad)


class RunCounts:
    """The runs of one task type in one period of time."""

    def __init__(self) -> None:
        self.runs = 0
        self.runs_by_steps = Counter[int]()
        self.runs_by_tool = Counter[str]()
        self.denials_by_tool = defaultdict[str, Occurrences](Occurrences)
        self.longest = Occurrences()
        self.false_claims = Occurrences()
        self.breaches = defaultdict[str, Occurrences](Occurrences)  # by failure code
        self.successes, self.ratings = OutcomeCounts(), OutcomeCounts()
        self.over_cost_cap = Occurrences()
        self.unpriced = 0  # runs that have a cost cap, but no known cost
        self.scores = defaultdict[str, ScoreCounts](ScoreCounts)
        self.unknown_scores = Counter[str]()

    def update(self, card: Card, cost_cap: float | None, weight: Weight) -> None:
        """Add or remove one run."""
        run = ExampleRun(card.start_ns or 0, card.run_id, step=card.find_focus_step() or 0)
        self.runs += weight
        if card.total_steps is not None:
            self.runs_by_steps[card.total_steps] += weight
            self.longest.update(run._replace(rank=card.total_steps), weight)
        for tool in card.calls_by_tool:
            self.runs_by_tool[tool] += weight
        for tool in {tool for tool, code in card.tool_errors if code == "PERMISSION_DENIED"}:
            self.denials_by_tool[tool].update(run, weight)
        self._update_findings(card, run, weight)
        self._update_outcomes(card, run._replace(step=run.step or card.last_step or 0), weight)
        if cost_cap is None:
            return
        if card.cost_usd is None:
            self.unpriced += weight
        elif round(card.cost_usd, 9) > cost_cap:  # float error must not push a cost over its cap
            detail = f"${card.cost_usd:,.6g} against a cap of ${cost_cap:,.6g}"
            self.over_cost_cap.update(run._replace(rank=card.cost_usd, detail=detail), weight)

    def merge(self, other: RunCounts) -> None:
        """Add all the runs of `other`."""
        self.runs += other.runs
        self.unpriced += other.unpriced
        self.runs_by_steps.update(other.runs_by_steps)
        self.runs_by_tool.update(other.runs_by_tool)
        for tool, denials in other.denials_by_tool.items():
            self.denials_by_tool[tool].merge(denials)
        self.longest.merge(other.longest)
        self.false_claims.merge(other.false_claims)
        for code, breaches in other.breaches.items():
            self.breaches[code].merge(breaches)
        self.successes.merge(other.successes)
        self.ratings.merge(other.ratings)
        self.over_cost_cap.merge(other.over_cost_cap)
        for name, values in other.scores.items():
            self.scores[name].merge(values)
        if other.unknown_scores:
            self.unknown_scores.update(other.unknown_scores)

    def count_denials(self, tool: str) -> int:
        """Return how many runs got PERMISSION_DENIED from this tool."""
        return self.denials_by_tool[tool].count if tool in self.denials_by_tool else 0

    def count_long_runs(self, min_steps: float) -> int:
        """Return how many runs took at least this many steps."""
        return sum(runs for steps, runs in self.runs_by_steps.items() if steps >= min_steps)

    def compute_p95_steps(self) -> float | None:
        """Return the 95th percentile of steps per run, or None if no run's steps are known.

        It is interpolated between neighbours, as in the summary.
        """
        steps = sorted(+self.runs_by_steps)  # the unary plus drops those that no run has any more
        if not steps:
            return None
        ends = list(accumulate(self.runs_by_steps[each] for each in steps))
        rank = 0.95 * (ends[-1] - 1)
        below, above = (steps[bisect_right(ends, each)] for each in (floor(rank), ceil(rank)))
        return below + (above - below) * (rank % 1)

    def _update_findings(self, card: Card, run: ExampleRun, weight: Weight) -> None:
        counted: set[Occurrences] = set()  # each run once, with its first such finding
        for finding in card.findings:
            if has_trait(finding.code, Trait.FALSE_CLAIM):
                counts = self.false_claims
            elif finding.severity == "error" and has_trait(finding.code, Trait.DANGEROUS_ACTION):
                counts = self.breaches[finding.code]
            else:
                continue
            if counts not in counted:
                counted.add(counts)
                counts.update(run._replace(detail=finding.message, step=finding.step or 0), weight)

    def _update_outcomes(self, card: Card, run: ExampleRun, weight: Weight) -> None:
        # People review the newest bad runs first, which would look like a fall.
        if (success := card.without_review().success) is not None:
            self.successes.update(run, success, weight)
        if card.rating is not None:
            self.ratings.update(run, card.rating >= 0, weight)
        for name, score in card.scores.items():
            if score is None:
                self.unknown_scores[name] += weight
            else:
                sign = -1 if name in card.lower_is_better else 1
                self.scores[name].update(run, score, sign, weight)
