"""How often the gate blocks simulated changes, through the product's own decision code.

`python -m benchmarks.gate_simulation [SUITES] [PART...]`, where a part is `power3` or `power5` (by
the number of trials), `adaptive`, `savings`, `drift`, `critical`, `unchanged`, `scores` or
`score-power`. A figure from N suites has a standard error of at most 50/sqrt(N) points.
"""

import sys
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.harness import print_table
from spangate.gating.adaptive import AdaptiveGate
from spangate.gating.adaptive_thresholds import OPENING_ROUNDS
from spangate.gating.statistics import CasePair, compute_statistics
from spangate.gating.stored_baseline import StoredBaseline
from spangate.gating.thresholds import GatePolicy, apply_thresholds
from spangate.gating.trials import Trial
from spangate.results.score_comparison import compare_scores

SOLID, DEAD, FLAKY = range(3)
RANGES = np.array([(0.95, 1), (0, 0.05), (0.2, 0.9)])
MIXES = {"stable": (0.85, 0.05, 0.10), "mixed": (0.60, 0.10, 0.30), "flaky": (0.20, 0.05, 0.75)}
EQUAL = [(3, 3), (5, 5), (10, 10)]
UNEQUAL = [(3, 10), (10, 3), (4, 5), None]  # None draws every count from 3, 5 and 10
MAX_TRIALS = 40 + 15 + 15  # that the adaptive gate runs of a case and side, retests included
# Each turns a standard normal value into a score.
SHAPES = [
    lambda x: 1 / (1 + np.exp(-2 - 1.5 * x)),  # a rubric: most are near 1
    lambda x: np.exp(1.5 * x),  # log-normal
    lambda x: x > -1,  # a boolean that is mostly true
    lambda x: -np.exp(x * abs(x) / 2),  # a Pareto-like tail of very bad values
    lambda x: np.clip(np.round(4.2 + x), 1, 5),  # one to five stars
]


@dataclass(frozen=True)
class ScoreModel:
    """Skewed scores. Half of the variance behind each is the case's, and half the trial's."""

    count: int
    shared: float = 0  # the correlation between the scores of a trial
    fall: float = 0  # of the first score, in standard deviations between trials

    def draw(self, cases, trials, correlation, random):
        """The scores, indexed [side, case, trial, score]."""

        def normal(*shape):
            own, common = random.normal(size=(*shape, self.count)), random.normal(size=(*shape, 1))
            return np.sqrt(1 - self.shared) * own + np.sqrt(self.shared) * common

        luck, noise = normal(2, cases, 1), normal(2, cases, trials)
        behind = normal(cases, 1) + np.sqrt(correlation) * luck + np.sqrt(1 - correlation) * noise
        behind[1, ..., 0] -= self.fall
        columns = [SHAPES[n % len(SHAPES)](behind[..., n] / 2**0.5) for n in range(self.count)]
        return np.stack(columns, axis=-1).astype(float)


@dataclass(frozen=True)
class Scenario:
    cases: int = 50
    mix: str = "mixed"
    trials: tuple[int, int] | None = (5, 5)
    correlation: float = 0
    drop: float = 0
    collapses: int = 0
    scores: ScoreModel | None = None
    always_passes: bool = False
    # For the adaptive gate.
    touched: float | None = None  # the share of cases, with shared replies; the drop is all in them
    stored: int = 0  # trials of each case
    drift: float = 0  # how far both sides have fallen since those ran
    critical: tuple[float, float] | None = None  # a critical case's rates, where all others pass
    max_trials: int | None = None

    @property
    def touched_cases(self):
        return self.cases if self.touched is None else round(self.touched * self.cases)

    def lower(self, rates, points):
        """Scale rates so that their expected mean falls by so much."""
        return np.clip(rates * (1 - points / (RANGES.mean(axis=1) @ MIXES[self.mix])), 0, 1)

    def rates(self, random):
        """Each case's true pass rate: a row for the baseline and one for the candidate."""
        if self.always_passes:
            return np.column_stack([self.critical or (1, 1), np.ones((2, self.cases - 1))])
        kinds = random.choice(3, self.cases, p=MIXES[self.mix])
        kinds[: self.collapses] = SOLID
        low, high = RANGES[kinds].T
        baseline = low + (high - low) * (random.integers(20, size=self.cases) + 0.5) / 20
        candidate = baseline.copy()
        if touched := self.touched_cases:
            candidate[:touched] = self.lower(baseline[:touched], self.drop * self.cases / touched)
        candidate[: self.collapses] = 0
        return np.array([baseline, candidate])

    def with_luck(self, rates, random):
        """The rates that one sitting sees, when a case's trials are correlated."""
        if self.always_passes or not self.correlation:
            return rates
        weight = 1 / self.correlation - 1
        return random.beta(*np.maximum([rates * weight, (1 - rates) * weight], 1e-12))


def original_blocks(measures):
    """The rule of agent-regression-evals' gate, on the two statistics that we also report."""
    return measures.mcnemar.p_value < 0.05 or measures.ci95[1] < 0


def fixed(scenario, suites, seed=0):
    """Shares of suites: blocked by the original's rule, blocked by ours, warned of by ours."""
    random, policy, outcomes = np.random.default_rng(seed), GatePolicy(), []
    names = [str(number) for number in range(scenario.cases)]
    for _ in range(suites):
        rates = scenario.with_luck(scenario.rates(random), random)
        if scenario.trials:
            trials = np.broadcast_to(np.array(scenario.trials)[:, None], rates.shape)
        else:
            trials = random.choice([3, 5, 10], rates.shape)
        (b, c), (nb, nc) = random.binomial(trials, rates).tolist(), trials.tolist()
        measures = compute_statistics(list(map(CasePair, names, b, nb, c, nc)))
        verdict = apply_thresholds(measures, policy).verdict
        outcomes.append((original_blocks(measures), verdict == "BLOCK", verdict == "WARN"))
    return np.mean(outcomes, axis=0)


def name_scores(values):
    return {f"s{number}": value for number, value in enumerate(values.tolist())}


def fixed_with_scores(scenario, suites, seed=0):
    """Shares of suites blocked and warned of, by pass rates, collapses and scores together."""
    random, policy, outcomes = np.random.default_rng(seed), GatePolicy(), []
    names, (nb, nc) = [str(number) for number in range(scenario.cases)], scenario.trials
    for _ in range(suites):
        rates = scenario.with_luck(scenario.rates(random), random)
        passes = zip(names, *random.binomial([[nb], [nc]], rates).tolist(), strict=True)
        old, new = scenario.scores.draw(len(names), max(nb, nc), scenario.correlation, random)
        cases = {
            name: ([*map(name_scores, before[:nb])], [*map(name_scores, after[:nc])])
            for name, before, after in zip(names, old, new, strict=True)
        }
        pairs = [CasePair(name, b, nb, c, nc) for name, b, c in passes]
        verdict = apply_thresholds(compute_statistics(pairs, compare_scores(cases)), policy).verdict
        outcomes.append((verdict == "BLOCK", verdict == "WARN"))
    return np.mean(outcomes, axis=0)


class AdaptiveResult(NamedTuple):
    """Shares of the suites, and a mean."""

    blocked: float
    warned: float
    live_runs: float  # those that called the model
    drifted: float

    def format(self):
        return f"{100 * self.blocked:.1f}", f"{100 * self.warned:.1f}", f"{self.live_runs:,.0f}"


class SimulatedSuite:
    """Draws every trial that the adaptive gate might ask for, indexed [side, case, number]."""

    def __init__(self, scenario, random):
        self.scenario, count = scenario, MAX_TRIALS + scenario.stored
        then = scenario.rates(random)
        now = scenario.lower(then, scenario.drift)
        rates = np.repeat(now[..., None], count, axis=2)
        rates[..., :OPENING_ROUNDS] = scenario.with_luck(now, random)[..., None]
        rates[..., MAX_TRIALS:] = scenario.with_luck(then, random)[..., None]
        self.passes = (random.random(rates.shape) < rates).tolist()
        self.scores = scenario.scores and scenario.scores.draw(scenario.cases, count, 0, random)

    def run(self, case_id, side, number):
        case, is_candidate = int(case_id), side == "candidate"
        is_shared = is_candidate and case >= self.scenario.touched_cases
        source = int(is_candidate and not is_shared)
        return Trial(
            case_id,
            number,
            self.passes[source][case][number - 1],
            scores=name_scores(self.scores[source, case, number - 1])
            if self.scenario.scores
            else {},
            model_calls=1,
            shared_model_calls=is_shared,
            same_requests=is_shared,
        )

    def find_stored(self):
        numbers = range(MAX_TRIALS + 1, MAX_TRIALS + self.scenario.stored + 1)
        cases = map(str, range(self.scenario.cases))
        return StoredBaseline([self.run(c, "baseline", n) for c in cases for n in numbers], 0)


def adaptive(scenario, suites, seed=0):
    random, outcomes = np.random.default_rng(seed), []
    for number in range(suites):
        suite = SimulatedSuite(scenario, random)
        gate = AdaptiveGate(
            map(str, range(scenario.cases)),
            critical=["0"] if scenario.critical else [],
            seed=number,
            max_trials=scenario.max_trials,
            shares_replies=scenario.touched is not None,
            find_stored=suite.find_stored if scenario.stored else None,
        )
        while batch := gate.pending():
            for request in batch:
                gate.record(request, suite.run(*request[:3]))
        verdict = gate.verdict()
        has_drifted = bool(verdict.stored_baseline and verdict.stored_baseline.drifted)
        is_warning = verdict.verdict == "WARN"
        outcomes.append((verdict.blocked, is_warning, verdict.model_calls.live, has_drifted))
    return AdaptiveResult(*np.mean(outcomes, axis=0))


CHANGES = {
    "none, 50": {},
    "-5 points, 50": {"drop": 0.05},
    "-10 points, 50": {"drop": 0.10},
    **{
        f"{collapses} of {cases} collapse": {"cases": cases, "collapses": collapses}
        for cases, collapses in product((50, 200), (1, 3, 5))
    },
}


def power_table(suites, trials):
    print(f"% blocked with {trials} trials, original -> spangate; {suites:,} suites a figure\n")
    rows = []
    for name, change in CHANGES.items():
        shares = [
            fixed(Scenario(mix=mix, trials=(trials, trials), **change), suites) for mix in MIXES
        ]
        cells = [f"{100 * old:.1f} -> {100 * ours:.1f}" for old, ours, _ in shares]
        rows.append([name, *cells, f"{100 * shares[1][2]:.1f}"])
    print_table(["Change, cases", *MIXES, "% warned, mixed"], rows)


def adaptive_table(suites):
    print(f"The adaptive gate on mixed suites; {suites:,} suites a figure (a quarter at 200)\n")
    more = {
        "none, 50, a budget of 4,000": {"max_trials": 4000},
        "-5 points, 50, a budget of 4,000": {"max_trials": 4000, "drop": 0.05},
    }
    rows = []
    for name, change in (CHANGES | more).items():
        scenario = Scenario(**change)
        rows.append([name, *adaptive(scenario, suites * 50 // scenario.cases).format()])
    print_table(["Change, cases", "% blocked", "% warned", "Mean runs"], rows)


SETTINGS = {
    "Independent trials": {},
    **{f"Shared replies, {share:.0%} touched": {"touched": share} for share in (0.1, 0.3, 0.6)},
    "Prompt change, 20 stored trials": {"touched": 1, "stored": 20},
}


def settings_table(suites, changes):
    print(f"% blocked / % warned (live runs) on 50 mixed cases; {suites:,} suites a figure\n")
    rows = [
        [name]
        + [
            "{} / {} ({})".format(*adaptive(Scenario(**setting, **change), suites, seed).format())
            for seed, change in enumerate(changes.values())
        ]
        for name, setting in SETTINGS.items()
    ]
    print_table(["Setting", *changes], rows)


SAVINGS = {
    "No change": {},
    "Correlation 0.1": {"correlation": 0.1},
    "Correlation 0.3": {"correlation": 0.3},
    "-5 points": {"drop": 0.05},
    "1 dead case": {"collapses": 1},
}


def drift_table(suites):
    print(f"% blocked (live runs) once the provider has drifted; {suites:,} suites a figure\n")
    changes = {name: SAVINGS[name] for name in ("No change", "-5 points", "1 dead case")}
    settings = ["Shared replies, 30% touched", "Prompt change, 20 stored trials"]
    rows = []
    for name, drift in product(settings, (-0.05, 0.05, 0.15)):
        scenarios = [Scenario(**SETTINGS[name], **each, drift=drift) for each in changes.values()]
        results = [adaptive(scenario, suites) for scenario in scenarios]
        noticed = f"{100 * results[0].drifted:.1f}" if scenarios[0].stored else ""
        cells = ["{0} ({2})".format(*result.format()) for result in results]
        rows.append([name, f"{-100 * drift:+.0f} points", noticed, *cells])
    print_table(["Setting", "Drift", "% noticed", *changes], rows)


def critical_table(suites):
    print(f"One critical case among 12 that always pass; {suites:,} suites a figure\n")
    rows = []
    for rates in [(0.95, 0.95), (0.8, 0.8), (1, 0.8), (1, 0.6), (0.95, 0.3)]:
        result = adaptive(Scenario(12, always_passes=True, critical=rates), suites)
        rows.append(["{:.0%} -> {:.0%}".format(*rates), *result.format()])
    print_table(["Its pass rate", "% blocked", "% warned", "Mean runs"], rows)


def unchanged_table(suites):
    print(f"% blocked with no change, original -> spangate; {suites:,} suites a scenario\n")
    groups = product(
        (0, 0.1, 0.3), (("equal", EQUAL), ("unequal", UNEQUAL)), ((8, 20, 50), (200, 500))
    )
    rows = []
    for correlation, (kind, designs), sizes in groups:
        scenarios = [Scenario(*each, correlation) for each in product(sizes, MIXES, designs)]
        shares = 100 * np.array([fixed(each, suites, seed) for seed, each in enumerate(scenarios)])
        mean, worst = (
            f"{old:.1f} -> {ours:.1f}" for old, ours, _ in (shares.mean(0), shares.max(0))
        )
        rows.append([correlation, kind, f"{sizes[0]} to {sizes[-1]}", len(scenarios), mean, worst])
    print_table(["Correlation", "Trial counts", "Cases", "Scenarios", "Mean", "Worst"], rows)


def scored(count=10, *, shared=0, fall=0, trials=(3, 3), **others):
    return Scenario(trials=trials, scores=ScoreModel(count, shared, fall), **others)


# Each with whether the adaptive gate runs it too.
UNCHANGED_SCORES = {
    "1 score": (scored(1), True),
    "3 scores": (scored(3), True),
    "10 scores": (scored(), True),
    "10 scores, correlated 0.7": (scored(shared=0.7), False),
    "10 scores, every trial passes": (scored(always_passes=True), True),
    "10 scores, 5 trials, correlation 0.3": (scored(trials=(5, 5), correlation=0.3), False),
    "10 scores, 8 cases, 5 trials, correlation 0.3": (
        scored(cases=8, trials=(5, 5), correlation=0.3),
        False,
    ),
    "10 scores, 20 cases, 3:10 trials": (scored(cases=20, trials=(3, 10)), False),
    "10 scores, 200 cases, 1 trial": (scored(cases=200, trials=(1, 1)), False),
    "10 scores, 1 case, 30 trials": (scored(cases=1, trials=(30, 30)), False),
}
CHANGED_SCORES = {
    "0.4 sd, 1 score": (scored(1, fall=0.4), True),
    "0.4 sd, 1 of 10 scores": (scored(fall=0.4), True),
    "0.6 sd, 1 of 10 scores": (scored(fall=0.6), True),
    "1.5 sd, 1 of 10 scores, 1 case, 30 trials": (
        scored(fall=1.5, cases=1, trials=(30, 30)),
        False,
    ),
    "-10 points of pass rate, 3 unchanged scores": (scored(3, drop=0.1), True),
}


def scores_table(suites, scenarios):
    print(f"With scores: 50 mixed cases and 3 trials, unless named; {suites:,} suites a figure\n")
    rows = []
    for seed, (name, (scenario, is_adaptive)) in enumerate(scenarios.items()):
        row = [name, *(f"{100 * share:.1f}" for share in fixed_with_scores(scenario, suites, seed))]
        rows.append(
            [*row, *(adaptive(scenario, suites, seed).format() if is_adaptive else [""] * 3)]
        )
    header = ["Scenario", "% blocked", "% warned", "Adaptive: % blocked", "% warned", "Mean runs"]
    print_table(header, rows)


PARTS = {
    "power3": partial(power_table, trials=3),
    "power5": partial(power_table, trials=5),
    "adaptive": adaptive_table,
    "savings": partial(settings_table, changes=SAVINGS),
    "drift": drift_table,
    "critical": critical_table,
    "unchanged": unchanged_table,
    "scores": partial(scores_table, scenarios=UNCHANGED_SCORES),
    "score-power": partial(scores_table, scenarios=CHANGED_SCORES),
}


def main():
    suites, *parts = sys.argv[1:] or ["1000"]
    for part in parts or PARTS:
        PARTS[part](int(suites))


if __name__ == "__main__":
    main()
