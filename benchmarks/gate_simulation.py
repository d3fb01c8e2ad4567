"""How often the gate blocks simulated changes, through the product's own decision code.

`python -m benchmarks.gate_simulation [SUITES] [PART...]`, where a part is `power3` or `power5` (by
the number of trials), `adaptive`, `unchanged`, `scores` or `score-power`. A figure from N suites
has a standard error of at most 50/sqrt(N) points.
"""

import sys
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from benchmarks.harness import print_table
from spangate.gating.adaptive import OPENING_ROUNDS, AdaptiveGate
from spangate.gating.statistics import CasePair, compute_statistics
from spangate.gating.thresholds import GatePolicy, apply_thresholds
from spangate.gating.trials import Trial
from spangate.results.score_comparison import compare_scores

SOLID, DEAD, FLAKY = range(3)
RANGES = np.array([(0.95, 1), (0, 0.05), (0.2, 0.9)])
MIXES = {"stable": (0.85, 0.05, 0.10), "mixed": (0.60, 0.10, 0.30), "flaky": (0.20, 0.05, 0.75)}
EQUAL = [(3, 3), (5, 5), (10, 10)]
UNEQUAL = [(3, 10), (10, 3), (4, 5), None]  # None draws every count from 3, 5 and 10
ROUNDS = 8 + 15  # the most that the adaptive gate runs a case, retests included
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

    def rates(self, random):
        """Each case's true pass rate: a row for the baseline and one for the candidate."""
        if self.always_passes:
            return np.ones((2, self.cases))
        kinds = random.choice(3, self.cases, p=MIXES[self.mix])
        kinds[: self.collapses] = SOLID
        low, high = RANGES[kinds].T
        baseline = low + (high - low) * (random.integers(20, size=self.cases) + 0.5) / 20
        candidate = baseline * (1 - self.drop / (RANGES.mean(axis=1) @ MIXES[self.mix]))
        candidate[: self.collapses] = 0
        return np.array([baseline, candidate])

    def with_luck(self, rates, random):
        """The rates that one sitting sees, when a case's trials are correlated."""
        if self.always_passes or not self.correlation:
            return rates
        weight = 1 / self.correlation - 1
        return random.beta(np.maximum(rates * weight, 1e-12), (1 - rates) * weight)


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


def adaptive(scenario, suites, seed=0):
    """The share of suites blocked, and the mean number of runs."""
    random, outcomes = np.random.default_rng(seed), []
    for suite in range(suites):
        lasting = scenario.rates(random)
        opening, lasting = scenario.with_luck(lasting, random).tolist(), lasting.tolist()
        values = scenario.scores and scenario.scores.draw(scenario.cases, ROUNDS, 0, random)
        gate = AdaptiveGate(map(str, range(scenario.cases)), seed=suite)
        while batch := gate.pending():
            for request, draw in zip(batch, random.random(len(batch)).tolist(), strict=True):
                rates = opening if request.trial <= OPENING_ROUNDS else lasting
                side, case = int(request.side == "candidate"), int(request.case_id)
                scores = (
                    name_scores(values[side, case, request.trial - 1]) if scenario.scores else {}
                )
                passed = draw < rates[side][case]
                gate.record(request, Trial(request.case_id, request.trial, passed, scores=scores))
        outcomes.append((gate.verdict().blocked, gate.trials_run))
    return np.mean(outcomes, axis=0)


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
    luck = {f"none, 50, correlation {value}": {"correlation": value} for value in (0.1, 0.3)}
    rows = []
    for name, change in (CHANGES | luck).items():
        scenario = Scenario(**change)
        blocked, runs = adaptive(scenario, suites * 50 // scenario.cases)
        rows.append([name, f"{100 * blocked:.1f}", f"{runs:,.0f}", f"{scenario.cases * 10:,}"])
    print_table(["Change, cases", "% blocked", "Mean runs", "Runs with 5 fixed trials"], rows)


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
        blocked, runs = adaptive(scenario, suites, seed) if is_adaptive else (0, 0)
        rows.append([*row, f"{100 * blocked:.1f}", f"{runs:,.0f}"] if runs else [*row, "", ""])
    print_table(["Scenario", "% blocked", "% warned", "Adaptive: % blocked", "Mean runs"], rows)


PARTS = {
    "power3": partial(power_table, trials=3),
    "power5": partial(power_table, trials=5),
    "adaptive": adaptive_table,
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
