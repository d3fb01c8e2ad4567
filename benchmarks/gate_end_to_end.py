"""The simulated scenarios again, on a pydantic-ai agent, through real processes and the proxy.

`python -m benchmarks.gate_end_to_end [SUITES]`. A comparison takes about a minute, so the sample
is small. The provider is a loopback mock that passes each case at its drawn rate.
"""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import mean

import numpy as np

from benchmarks.gate_simulation import Scenario
from benchmarks.harness import print_table
from tests.proxy.mock_provider import MockProvider
from tests.runner.bisect import test_bisect
from tests.runner.test_gate_end_to_end import Model, Shop

SCENARIOS = {
    "No change": Scenario(touched=0),
    "-5 points, 30% touched": Scenario(touched=0.3, drop=0.05),
    "-5 points, a new prompt, 20 stored trials": Scenario(drop=0.05, stored=20),
    "1 dead case": Scenario(touched=0.02, collapses=1),
}
REPLIES = 20
SEARCHES_PER_SUITE = 5


@contextmanager
def open_project(kind, model):
    with tempfile.TemporaryDirectory() as name, MockProvider(model) as provider:
        project = kind(Path(name), provider)
        project.timeout_s = None
        yield project


def compare(scenario, seed):
    """Whether it was blocked, whether it warned, and how many runs called the model."""
    model = Model(*scenario.rates(np.random.default_rng(seed)), seed)
    with open_project(Shop, model) as shop:
        if scenario.stored:
            shop.run_main(scenario.stored)
            shop.change(prompt="Be quick.")
        else:
            shop.change(vague=range(scenario.touched_cases))
        document = shop.gate(*(["--reuse-baseline", "1d"] if scenario.stored else []))
    runs = [*document["runs"], *document["baseline_runs"]]
    live = sum(run["model_calls"] > run["shared_model_calls"] for run in runs)
    return document["verdict"] == "BLOCK", document["verdict"] == "WARN", live


def bisect(seed):
    """Whether the planted reply was named, and the number of re-runs."""
    planted = Random(seed).randint(1, REPLIES - 2)
    model = test_bisect.Model(REPLIES, planted, before=0.7, after=0.05, seed=seed)
    with open_project(test_bisect.Files, model) as project:
        project.agent(test_bisect.FRAMEWORK_AGENT)
        run_id = project.fail(agent="agent:solve")
        found = project.bisect(run_id, how=("--agent", "agent:solve", "--yes"))
    return found["model_call"] == planted, found["reruns"]


def main():
    suites = int(sys.argv[1]) if sys.argv[1:] else 4
    os.environ.setdefault("SPANGATE_KEY", "a key for the benchmark")
    rows = []
    for name, scenario in SCENARIOS.items():
        blocked, warned, live = zip(*(compare(scenario, n) for n in range(suites)), strict=True)
        rows.append([name, f"{sum(blocked)} of {suites}", sum(warned), f"{mean(live):.0f}"])
    print_table(["50 mixed cases", "Blocked", "Warned", "Mean live runs"], rows)
    right, reruns = zip(*map(bisect, range(SEARCHES_PER_SUITE * suites)), strict=True)
    row = [f"{REPLIES} replies", f"{sum(right)} of {len(right)}", f"{mean(reruns):.1f}"]
    print_table(["`bisect`, 0.7 then 0.05", "Right", "Mean re-runs"], [row])


if __name__ == "__main__":
    main()
