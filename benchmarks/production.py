"""The error rates of `patterns` and the corrected pass rate, and the speed of it and `find`.

`python -m benchmarks.production [SPANS]` sets the size of the timed stores.
"""

import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from scipy.sparse import csc_array

from benchmarks.harness import print_table
from spangate.results.agreement import Stratum, correct_rate
from spangate.results.association_tests import REFERENCE_SHARE, find_associations
from spangate.results.evaluation import evaluate_with
from spangate.results.patterns import FALSE_REPORT_RATE, find_patterns
from spangate.results.table import ResultsTable
from spangate.scoring.grader import Grader
from spangate.suite import Suite

DATA = Path(__file__).parents[2] / "shared" / "data"
# The true pass rate, and how often the judge passes a good run and a bad one.
JUDGES = [(0.6, 0.95, 0.6), (0.5, 0.9, 0.5), (0.8, 0.7, 0.1), (0.3, 0.95, 0.3), (0.9, 0.98, 0.5)]


def grade(source):
    return list(evaluate_with(Grader(Suite(), lists_features=True), source).runs)


def shuffle_outcomes(cards, chance, *, across_cases):
    """Give each case's outcomes to its runs in another order and, if asked, to another case."""
    cases = defaultdict(list)
    for card in cards:
        cases[card.case_id].append(card)
    outcomes = [[card.passed for card in own] for own in cases.values()]
    if across_cases:
        chance.shuffle(outcomes)
    return [
        replace(card, passed=passed)
        for own, drawn in zip(cases.values(), outcomes, strict=True)
        for card, passed in zip(own, chance.sample(drawn, len(own)), strict=True)
    ]


def count_false_reports(cards, shuffles, *, across_cases):
    chance = random.Random(0)
    shuffled = (shuffle_outcomes(cards, chance, across_cases=across_cases) for _ in range(shuffles))
    return sum(bool(find_patterns(ResultsTable(each)).patterns) for each in shuffled)


def simulate_search(chance, cases, trials, rate, effect):
    """Search 100 features, of which the first raises the failure rate by `effect`."""
    runs = cases * trials
    shares = np.concatenate([[REFERENCE_SHARE], chance.uniform(0, 1, 99) ** 3 * 0.5 + 5 / runs])
    features = chance.random((runs, 100)) < shares
    failed = chance.random(runs) < rate + effect * (features[:, 0] - REFERENCE_SHARE)
    matrix, numbers = csc_array(features.astype(float)), np.arange(runs) // trials
    found = find_associations(matrix, failed.astype(float), numbers, FALSE_REPORT_RATE)
    return found.within_cases | found.between_cases, found.smallest_effect


def measure_coverage(truth, on_good, on_bad, *, simulations, runs=5000, reviews=100):
    """Return how often the interval covers the truth, and its mean width."""
    chance, covered, width = np.random.default_rng(0), 0, 0
    for _ in range(simulations):
        good = chance.random(runs) < truth
        judged = chance.random(runs) < np.where(good, on_good, on_bad)
        sample = judged[:reviews], good[:reviews]
        strata = [
            Stratum(v, (judged == v).sum(), (sample[0] == v).sum(), sample[1][sample[0] == v].sum())
            for v in (False, True)
        ]
        low, high = correct_rate(strata).interval
        covered, width = covered + (low <= truth <= high), width + high - low
    return covered / simulations, width / simulations


def main():
    rows = [
        (
            name,
            *(count_false_reports(cards, 200, across_cases=across) for across in (True, False)),
        )
        for name in ("agentdojo", "tau-bench")
        if (DATA / name).exists() and (cards := grade(DATA / name))
    ]
    print_table(("Reports in 200 shuffles", "across cases", "within cases"), rows)
    rows, chance = [], np.random.default_rng(0)
    for shape in ((100, 8, 0.35), (50, 4, 0.5), (2000, 1, 0.1), (20_000, 1, 0.02), (1, 500, 0.05)):
        nulls = [simulate_search(chance, *shape, 0) for _ in range(400)]
        effect = np.median([smallest or 1 for _, smallest in nulls])
        power = np.mean([simulate_search(chance, *shape, effect)[0][0] for _ in range(200)])
        false = np.mean([found.any() for found, _ in nulls])
        rows.append((*shape, f"{false:.1%}", f"{effect:.1%}", f"{power:.0%}"))
    print_table(("Cases", "Trials", "Fail", "False reports", "Smallest effect", "Found"), rows)
    covers = [measure_coverage(*judge, simulations=4000) for judge in JUDGES]
    rows = [
        (*j, f"{share:.1%}", f"{width:.1%}")
        for j, (share, width) in zip(JUDGES, covers, strict=True)
    ]
    print_table(("True rate", "Passes good", "Passes bad", "Covered", "Width"), rows)


if __name__ == "__main__":
    main()
