import random

import pytest
from scipy import stats

from spangate.errors import InputError
from spangate.results.evaluation import evaluate
from spangate.results.slice_comparison import compare
from tests.builders import call, run_of, step, suite_of, verifier


@pytest.mark.parametrize("case", [{"expected": [{"tool": "find"}, {"tool": "pay"}]}, {}])
def test_each_drop_lands_on_its_layer(case):
    chance = random.Random(2)
    faults = {"v1": None, "slow": call("pay", error="TIMEOUT"), "confused": call("cancel")}

    def trial(case_id, version):
        fault = faults[version] if chance.random() < 0.3 else None
        hiccup = [call("find", error="TIMEOUT")] * (chance.random() < 0.2)
        steps = [*hiccup, call("find"), fault or call("pay"), verifier("paid", not fault)]
        return run_of(*steps, case=str(case_id), prompt_version=version)

    runs = [
        trial(case_id, version) for version in faults for case_id in range(20) for _ in range(4)
    ]
    comparison = compare(evaluate(runs, suite=suite_of(**case)).runs, "prompt_version")
    assert comparison.reference == "v1"
    for contrast in comparison.values:
        (cause,) = contrast.by_layer
        assert cause.name == {"slow": "tool", "confused": "model"}[contrast.value]
        assert cause.delta == pytest.approx(-contrast.passed.delta)
        assert (contrast.paired_cases, contrast.success.interval[1] < 0) == (20, True)


@pytest.mark.parametrize("paired", [True, False])
def test_intervals_equal_scipy(paired):
    old, new = [3, 5, 2, 8, 4], [4, 9, 2, 9, 7]
    runs = [
        run_of(*[call("a")] * steps, case=f"{case}{'' if paired else side}", side=side)
        for side, lengths in (("baseline", old), ("candidate", new))
        for case, steps in enumerate(lengths)
    ]
    (contrast,) = compare(evaluate(runs).runs, "side").values
    test = stats.ttest_rel(new, old) if paired else stats.ttest_ind(new, old, equal_var=False)
    assert contrast.steps.interval == pytest.approx(tuple(test.confidence_interval()))
    assert contrast.success.delta is None


def test_a_mechanism_on_against_off():
    runs = [run_of(step("mark", "reflection"), verifier("v", True)), run_of(verifier("v", False))]
    comparison = compare(evaluate(runs).runs, "reflection")
    assert (comparison.reference, comparison.values[0].success.delta) == ("off", 1)
    with pytest.raises(InputError, match="no run has a value for `nonsense`"):
        compare(evaluate(runs).runs, "nonsense")
