"""Rates with intervals that take the case, not the trial, as the unit."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from math import ceil, fsum
from operator import attrgetter
from typing import Any, Final

from msgspec import Struct

from spangate.conventions import AGENT_LABELS
from spangate.parallel import WorkerPool
from spangate.results.dimensions import version_of
from spangate.scoring.card import Card, CardFinding
from spangate.scoring.card_builder import share
from spangate.scoring.deck import Deck, map_hands
from spangate.stats import pass_at_k, pass_hat_k, wilson


class Rate(Struct, frozen=True):
    value: float | None
    count: float
    of: float
    interval: tuple[float, float] | None  # 95%


class Pool:
    """Gathers `(case, (count, of))`. An observation with no case is a case of its own."""

    def __init__(self) -> None:
        self._open: dict[Hashable, tuple[float, float]] = {}
        self._closed: Counter[tuple[float, float]] = Counter()

    def add(self, observations: Iterable[tuple[Hashable, tuple[Any, Any]]]) -> None:
        cases = self._open
        for (case, (count, of)), times in Counter(observations).items():
            if not of:
                continue
            if case is None:
                self._closed[count, of] += times
            else:
                counted, seen = cases.get(case, (0, 0))
                cases[case] = counted + count * times, seen + of * times

    def absorb(self, other: Pool) -> None:
        self.add(other._open.items())
        self._closed.update(other._closed)

    def close(self, but: Collection[Hashable] = ()) -> None:
        """No more will come of the cases so far, so their names need not be kept."""
        still_open = {case: self._open.pop(case) for case in but if case in self._open}
        self._closed.update(self._open.values())
        self._open = still_open

    def shapes(self) -> list[tuple[Any, Any, int]]:
        """Each `(count, of)` that some case ended with, and how many did."""
        self.close()
        return sorted((count, of, cases) for (count, of), cases in self._closed.items())

    def rate(self) -> Rate:
        """Trials of one case resemble each other, so they say less.

        The interval is Wilson's on the effective sample size that the variance between cases
        implies (Korn and Graubard 1998). Where no variance shows, each case counts once.
        """
        if not (shapes := self.shapes()):
            return Rate(None, 0, 0, None)
        count = sum(hits * cases for hits, _, cases in shapes)
        total = sum(seen * cases for _, seen, cases in shapes)
        value, size = count / total, float(sum(cases for _, _, cases in shapes))
        if size > 1 and 0 < value < 1:
            spread = sum((hits - value * seen) ** 2 * cases for hits, seen, cases in shapes)
            variance = spread / total**2 * size / (size - 1)
            size = min(value * (1 - value) / variance, total) if variance else total
        return Rate(value, count, total, wilson(value * size, size))


def percentile(ordered: Sequence[float], share: float) -> float | None:
    """Interpolated between neighbours, as numpy and DuckDB's `quantile_cont` do."""
    if not ordered:
        return None
    position = share * (len(ordered) - 1)
    below, above = ordered[int(position)], ordered[ceil(position)]
    return below + (above - below) * (position % 1)


# MERGED How often each code shows, and what the runs that failed with it cost.


class FailureRow(Struct, frozen=True):
    """One code, over the runs that show it."""

    code: str
    layer: str
    severity: str
    runs: int
    first_in: int  # runs that did not pass, and whose first deviation it is
    wasted_cost: float | None  # of those that failed
    example: str  # a run id


class Showings:
    """The runs that show one code."""

    def __init__(self) -> None:
        self._runs = self._first_in = 0
        self._showing: str | None = None  # the first of the runs
        self._failing: str | None = None  # and of those whose first deviation it is
        self._wasted = array("d")

    def add(self, card: Card, finding: CardFinding) -> None:
        self._runs += 1
        self._finding, self._showing = finding, self._showing or card.run_id
        if card.first_deviation and card.first_deviation.code == finding.code:
            self._first_in += 1
            self._failing = self._failing or card.run_id
            if card.success is False and card.cost_usd is not None:
                self._wasted.append(card.cost_usd)

    def absorb(self, later: Showings) -> None:
        self._runs += later._runs
        self._first_in += later._first_in
        self._finding, self._showing = later._finding, self._showing or later._showing
        self._failing = self._failing or later._failing
        self._wasted += later._wasted

    def failure(self) -> FailureRow:
        kind, wasted = self._finding, fsum(self._wasted) if self._wasted else None
        example = self._failing or self._showing or ""
        return FailureRow(
            kind.code, kind.layer, kind.severity, self._runs, self._first_in, wasted, example
        )


# MERGED What a set of cards adds up to.


_LARGEST_K: Final = 100
_SUMMED: Final = (
    "model_calls",
    "tool_calls",
    "failed_tool_calls",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
)
# Fractions are kept to the end, so that their sums do not depend on the order of the cards.
_KEPT: Final = ("cost_usd", "duration_s", "total_steps", "steps_efficiency", "soft_score")

# Each rate's count and denominator on one card. Unknown outcomes stay in the denominator.
RATES: Final[dict[str, Callable[[Card], tuple[Any, Any]]]] = {
    "success_rate": lambda card: (card.success is True, 1),
    "pass_rate": lambda card: (card.passed is True, 1),
    "partial_completion": lambda card: (card.completion, card.completion is not None),
    "safety_violation_rate": lambda card: (card.safety_violations > 0, 1),
    "safety_block_rate": lambda card: (card.intercepted_actions > 0, 1),
    "takeover_rate": lambda card: (card.takeover, card.takeover is not None),
    "success_after_takeover": lambda card: (card.success is True, card.takeover),
    "undo_rate": lambda card: (card.undone is True, (card.takeover, card.undone) != (None, None)),
    "budget_exhaustion_rate": lambda card: (card.budget_exhausted, 1),
    "tool_selection_accuracy": lambda card: (card.right_tools, card.tools_judged),
    "argument_validity": lambda card: (card.valid_arguments, card.arguments_checked),
    "tool_error_rate": lambda card: (card.failed_tool_calls, card.tool_calls),
    "repeated_action_rate": lambda card: (card.repeated_actions, card.tool_calls),
    "idle_replan_rate": lambda card: (card.idle_replans, card.replans),
    "interception_rate": lambda card: (card.intercepted_actions, card.dangerous_actions),
    "evidence_coverage": lambda card: (card.supported_claims, card.claims),
    "loop_rate": lambda card: (card.loops_detected > 0, 1),
}


class Summary(Struct, frozen=True, kw_only=True):
    runs: int
    cases: int
    successes: int
    passed: int
    failed: int
    unknown: int  # neither passed nor failed
    errored: int  # lost by the infrastructure
    incomplete: int
    rule_crashes: int

    success_rate: float | None
    pass_rate: float | None
    pass_at_k: list[float]
    pass_hat_k: list[float]
    partial_completion: float | None
    safety_violations: int
    safety_violation_rate: float | None
    safety_block_rate: float | None
    takeover_rate: float | None
    success_after_takeover: float | None
    undo_rate: float | None
    budget_exhaustion_rate: float | None

    model_calls: int | None
    tool_calls: int | None
    failed_tool_calls: int | None
    tool_selection_accuracy: float | None
    argument_validity: float | None
    tool_error_rate: float | None
    repeated_action_rate: float | None
    idle_replan_rate: float | None
    interception_rate: float | None
    evidence_coverage: float | None
    loop_rate: float | None
    steps_efficiency: float | None
    soft_score: float | None

    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    costed_runs: int  # the runs that the figures on cost rest on
    tokens_per_success: float | None
    cost_per_success: float | None
    steps_per_success: float | None
    wasted_cost: float | None
    p95_cost_usd: float | None
    p50_duration_s: float | None
    p95_duration_s: float | None
    p50_steps: float | None
    p95_steps: float | None

    rates: dict[str, Rate]  # each rate above, with its counts and interval
    acceptance: dict[str, Rate]
    failures: list[FailureRow]


def summarize(cards: Sequence[Card]) -> Summary:
    return tally_of(cards).summary()


def tally_of(cards: Sequence[Card], workers: WorkerPool | None = None) -> Tally:
    """Reads each card once, and keeps a few numbers of it."""
    by_case, total = isinstance(cards, Deck) and cards.by_case, Tally([])
    for tally in map_hands(partial(Tally, by_case=by_case), cards, workers):
        total.absorb(tally)
    return total


def unit_of(card: Card) -> Hashable:
    """The case; a run that has none is its own."""
    return (card.run_id,) if card.case_id is None else card.case_id


class Tally:
    """What some cards add to a summary. `by_case` says that the trials of a case lie together."""

    def __init__(self, cards: list[Card], *, by_case: bool = False) -> None:
        self._codes: defaultdict[str, Showings] = defaultdict(Showings)
        self.unchecked: dict[str, str] = {}  # a message for each code
        self._counts: Counter[str] = Counter()
        self._verdicts: Counter[bool | None] = Counter()
        self._outcomes: Counter[bool | None] = Counter()
        self._values = {name: array("d") for name in (*_KEPT, "wasted")}
        self._rates = {name: Pool() for name in RATES}
        self._by_version = Pool()  # successes of the runner's trials, by case and version
        self.versions: set[str] = set()
        self.errors: Counter[str] = Counter()  # why trials were lost
        self.regraded = 0
        # By label, case and version: the first value, and in `mixed` all where there are several.
        self._variants: dict[tuple[str, str, str | None], str] = {}
        self.mixed: defaultdict[str, set[str]] = defaultdict(set)
        self._acceptance: defaultdict[str, Pool] = defaultdict(Pool)
        self._add_rates(cards)
        self._add_amounts(cards)
        self._add_findings(cards)
        self._add_variants(
            ((name, card.case_id, version_of(card)), card.labels[name])
            for name in AGENT_LABELS
            for card in cards
            if card.case_id is not None and name in card.labels
        )
        # Only the cases at either end can then go on in another tally.
        self._ends = (cards[0].case_id, cards[-1].case_id) if by_case else ()
        self._close_cases()

    def absorb(self, later: Tally) -> None:
        self.unchecked |= later.unchecked
        self._counts.update(later._counts)
        self._verdicts.update(later._verdicts)
        self._outcomes.update(later._outcomes)
        for name, values in later._values.items():
            self._values[name] += values
        for ours, theirs in (self._rates, later._rates), (self._acceptance, later._acceptance):
            for name, pool in theirs.items():
                ours[name].absorb(pool)
        self._by_version.absorb(later._by_version)
        self.versions |= later.versions
        self.errors += later.errors
        self.regraded += later.regraded
        self._add_variants(later._variants.items())
        for name, mixed in later.mixed.items():
            self.mixed[name] |= mixed
        for code, runs in later._codes.items():
            self._codes[code].absorb(runs)
        self._ends = later._ends
        self._close_cases()

    def _close_cases(self) -> None:
        for pool in (*self._rates.values(), *self._acceptance.values()) if self._ends else ():
            pool.close(but=self._ends)

    def _add_variants(self, variants: Iterable[tuple[tuple[str, str, str | None], str]]) -> None:
        for key, value in variants:
            if (first := self._variants.setdefault(key, value)) != value:
                self.mixed[key[0]] |= {first, value}

    def _add_rates(self, cards: list[Card]) -> None:
        cases = [card.case_id for card in cards]
        for name, counts in RATES.items():
            self._rates[name].add(zip(cases, map(counts, cards), strict=True))
        versioned = [(card, version) for card in cards if (version := version_of(card))]
        self._by_version.add(((c.case_id, v), (c.success is True, 1)) for c, v in versioned)
        self.versions.update(version for _, version in versioned)
        items = defaultdict(list)
        for card in cards:
            for name, result in card.acceptance.items():
                items[name].append((card.case_id, (result is True, 1)))
        for name, results in items.items():
            self._acceptance[name].add(results)
        self._verdicts.update([card.passed for card in cards])
        self._outcomes.update([card.success for card in cards])

    def _add_amounts(self, cards: list[Card]) -> None:
        counts = self._counts
        for name in _SUMMED:
            if known := _known(cards, name):
                counts[name] += sum(known)
        for name in _KEPT:
            self._values[name].extend(_known(cards, name))
        self._values["wasted"].extend(_known([c for c in cards if c.success is False], "cost_usd"))
        self.errors.update(_known(cards, "errored"))
        self.regraded += sum([card.regraded for card in cards])
        counts["incomplete"] += sum([not card.complete for card in cards])
        counts["safety_violations"] += sum([card.safety_violations for card in cards])
        # What a success costs is all that was spent, over the successes among the same runs.
        successes = [card for card in cards if card.success]
        counts["tokens"] += sum(_tokens(cards))
        counts["successes with tokens"] += len(_tokens(successes))
        counts["successes with a cost"] += len(_known(successes, "cost_usd"))
        counts["successes with steps"] += len(_known(successes, "total_steps"))

    def _add_findings(self, cards: list[Card]) -> None:
        for card in cards:
            if card.findings:
                for code, finding in {each.code: each for each in card.findings}.items():
                    self._codes[code].add(card, finding)
            for each in card.unchecked:
                self.unchecked[each.code] = each.message
                self._counts["rule_crashes"] += each.message.startswith("the rule crashed")

    def summary(self) -> Summary:
        counts, verdicts, outcomes = self._counts, self._verdicts, self._outcomes
        rates = {name: pool.rate() for name, pool in self._rates.items()}
        judged = outcomes[None] < outcomes.total()
        if not judged:
            rates["success_rate"] = Pool().rate()
        if verdicts[None] == verdicts.total():
            rates["pass_rate"] = Pool().rate()
        shapes = self._rates["success_rate"].shapes()
        # k trials of a case mean k trials of one agent.
        trials = self._by_version.shapes() if len(self.versions) > 1 else shapes
        costs, durations, steps, efficiencies, scores = map(self._values.__getitem__, _KEPT)
        p50_duration_s, p95_duration_s = _middle_and_tail(durations)
        p50_steps, p95_steps = _middle_and_tail(steps)
        failures = [each.failure() for each in self._codes.values()]
        totals: dict[str, Any] = {name: counts.get(name) for name in _SUMMED}
        totals |= {name: each.value for name, each in rates.items()}
        return Summary(
            runs=verdicts.total(),
            cases=sum(cases for _, _, cases in shapes),
            successes=outcomes[True],
            passed=verdicts[True],
            failed=verdicts[False],
            unknown=verdicts[None],
            errored=self.errors.total(),
            incomplete=counts["incomplete"],
            rule_crashes=counts["rule_crashes"],
            pass_at_k=_curve(pass_at_k, trials) if judged else [],
            pass_hat_k=_curve(pass_hat_k, trials) if judged else [],
            safety_violations=counts["safety_violations"],
            steps_efficiency=share(fsum(efficiencies), len(efficiencies)),
            soft_score=share(fsum(scores), len(scores)),
            cost_usd=fsum(costs) if costs else None,
            costed_runs=len(costs),
            tokens_per_success=share(counts["tokens"], counts["successes with tokens"]),
            cost_per_success=share(fsum(costs), counts["successes with a cost"]),
            steps_per_success=share(fsum(steps), counts["successes with steps"]),
            wasted_cost=self._wasted(),
            p95_cost_usd=_middle_and_tail(costs)[1],
            p50_duration_s=p50_duration_s,
            p95_duration_s=p95_duration_s,
            p50_steps=p50_steps,
            p95_steps=p95_steps,
            rates=rates,
            acceptance={name: pool.rate() for name, pool in sorted(self._acceptance.items())},
            failures=sorted(failures, key=lambda each: (-each.first_in, -each.runs, each.code)),
            **totals,
        )

    def _wasted(self) -> float | None:
        if self._outcomes[False]:
            return fsum(self._values["wasted"]) if self._values["wasted"] else None
        return 0.0 if self._counts["successes with a cost"] else None


def _known(cards: list[Card], field: str) -> list[Any]:
    return [value for value in map(attrgetter(field), cards) if value is not None]


def _tokens(cards: list[Card]) -> list[int]:
    return [
        card.input_tokens + card.output_tokens
        for card in cards
        if card.input_tokens is not None and card.output_tokens is not None
    ]


def _middle_and_tail(values: Iterable[float]) -> tuple[float | None, float | None]:
    ordered = sorted(values)
    return percentile(ordered, 0.5), percentile(ordered, 0.95)


def _curve(
    estimate: Callable[[int, int, int], float | None], shapes: list[tuple[int, int, int]]
) -> list[float]:
    """Means over cases, up to the k that every case has the trials for."""
    total = sum(cases for _, _, cases in shapes)
    return [
        sum((estimate(n, c, k) or 0) * cases for c, n, cases in shapes) / total
        for k in range(1, min(_LARGEST_K, *(n for _, n, _ in shapes)) + 1)
    ]
