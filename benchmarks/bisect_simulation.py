"""How often `bisect` names a planted reply, through the product's own search.

`python -m benchmarks.bisect_simulation [SEARCHES]`
"""

import sys
from itertools import product
from random import Random
from typing import NamedTuple

import numpy as np

from benchmarks.harness import print_table
from spangate.analysis.bisection import Rerun
from spangate.runner.bisect.search import MAX_RERUNS, BisectSearch
from spangate.runner.parent.suite_runner import DEFAULT_JOBS


class Outcome(NamedTuple):
    """Shares of the searches, and a mean."""

    right: float
    wrong_step: float
    undecided: float
    reruns: float


def simulate(before, after, replies, searches, jobs=DEFAULT_JOBS, gradual=False):
    """Equal rates plant no reply, and neither does a `gradual` fall from one to the other."""
    random, outcomes = Random(0), []
    for _ in range(searches):
        planted, search = random.randint(1, replies), BisectSearch(replies)
        while batch := search.choose(min(jobs, MAX_RERUNS - len(search.reruns))):
            for kept in batch:
                share = kept / replies if gradual else kept >= planted
                search.record(Rerun(kept, random.random() < before + share * (after - before)))
        result, reply, _ = search.estimate()
        expected = None if gradual or before == after else planted
        is_decided = result != "undecided"
        is_wrong = result == "found" and reply != expected
        outcomes.append(
            (is_decided and reply == expected, is_wrong, not is_decided, len(search.reruns))
        )
    return Outcome(*np.mean(outcomes, axis=0))


RATES = {
    "0.7, then 0.05": (0.7, 0.05),
    "0.5, then 0": (0.5, 0),
    "0.5, then 0.1": (0.5, 0.1),
    "Never passes": (0, 0),
    "0.6 throughout": (0.6, 0.6),
    "From 0.7 to 0, gradually": (0.7, 0),
}


def main():
    searches = int(sys.argv[1]) if sys.argv[1:] else 1000
    rows = []
    for (name, rates), replies in product(RATES.items(), (20, 50)):
        parallel, serial = (
            simulate(*rates, replies, searches, jobs, gradual="gradual" in name)
            for jobs in (DEFAULT_JOBS, 1)
        )
        shares = [f"{100 * share:.1f}" for share in parallel[:3]]
        rows.append([name, replies, *shares, f"{parallel.reruns:.1f}", f"{serial.reruns:.1f}"])
    print(f"{searches:,} searches a figure, with {DEFAULT_JOBS} re-runs at a time\n")
    header = ["Pass rate", "Replies", "% right", "% wrong step", "% undecided", "Mean re-runs"]
    print_table([*header, "With --jobs 1"], rows)


if __name__ == "__main__":
    main()
