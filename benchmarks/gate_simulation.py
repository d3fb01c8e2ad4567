"""How often the gate blocks simulated changes, through the product's own decision code.

`python -m benchmarks.gate_simulation [SUITES] [PART...]`, where a part is `power3` or `power5` (by
the number of trials), `adaptive` or `unchanged`. A figure from N suites has a standard error of at
most 50/sqrt(N) points.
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

SOLID, DEAD, FLAKY = range(3)
RANGES = np.array([(0.95, 1), (0, 0.05), (0.2, 0.9)])
MIXES = {"stable": (0.85, 0.05, 0.10), "mixed": (0.60, 0.10, 0.30), "flaky": (0.20, 0.05, 0.75)}
EQUAL = [(3, 3), (5, 5), (10, 10)]
UNEQUAL = [(3, 10), (10, 3), (4, 5), None]  # None draws every count from 3, 5 and 10


@dataclass(frozen=True)
class Scenario:
    cases: int = 50
    mix: str = "mixed"
    trials: tuple[int, int] | None = (5, 5)
    correlation: float = 0
    drop: float = 0
    collapses: int = 0

    def rates(self, random):
        """Each case's true pass rate: a row for the baseline and one for the candidate."""
        kinds = random.choice(3, self.cases, p=MIXES[self.mix])
        kinds[: self.collapses] = SOLID
        low, high = RANGES[kinds].T
        baseline = low + (high - low) * (random.integers(20, size=self.cases) + 0.5) / 20
        candidate = baseline * (1 - self.drop / (RANGES.mean(axis=1) @ MIXES[self.mix]))
        candidate[: self.collapses] = 0
        return np.array([baseline, candidate])

    def with_luck(self, rates, random):
        """The rates that one sitting sees, when a case's trials are correlated."""
        if not self.correlation:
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


def adaptive(scenario, suites, seed=0):
    """The share of suites blocked, and the mean number of runs."""
    random, outcomes = np.random.default_rng(seed), []
    for suite in range(suites):
        lasting = scenario.rates(random)
        opening, lasting = scenario.with_luck(lasting, random).tolist(), lasting.tolist()
        gate = AdaptiveGate(map(str, range(scenario.cases)), seed=suite)
        while batch := gate.pending():
            for request, draw in zip(batch, random.random(len(batch)).tolist(), strict=True):
                rates = opening if request.trial <= OPENING_ROUNDS else lasting
                passed = draw < rates[request.side == "candidate"][int(request.case_id)]
                gate.record(request, Trial(request.case_id, request.trial, passed))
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


PARTS = {
    "power3": partial(power_table, trials=3),
    "power5": partial(power_table, trials=5),
    "adaptive": adaptive_table,
    "unchanged": unchanged_table,
}


def main():
    suites, *parts = sys.argv[1:] or ["1000"]
    for part in parts or PARTS:
        PARTS[part](int(suites))


if __name__ == "__main__":
    main()
