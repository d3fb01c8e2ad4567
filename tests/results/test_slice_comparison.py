"""`compare`, on runs and on results files."""

import random

import pytest
from scipy import stats

import spangate
from spangate.errors import InputError
from spangate.results.evaluation import evaluate
from spangate.results.slice_comparison import compare
from tests.builders import call, run_of, step, suite_of, verifier
from tests.gating.builders import as_rows, marked_trials, write_rows
from tests.support import cli_json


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
    for change in comparison.values:
        (cause,) = change.by_layer
        assert cause.name == {"slow": "tool", "confused": "model"}[change.value]
        assert cause.delta == pytest.approx(-change.passed.delta)
        assert (change.paired_cases, change.success.interval[1] < 0) == (20, True)


@pytest.mark.parametrize("paired", [True, False])
def test_intervals_equal_scipy(paired):
    old, new = [3, 5, 2, 8, 4], [4, 9, 2, 9, 7]
    runs = [
        run_of(*[call("a")] * steps, case=f"{case}{'' if paired else side}", side=side)
        for side, lengths in (("baseline", old), ("candidate", new))
        for case, steps in enumerate(lengths)
    ]
    (change,) = compare(evaluate(runs).runs, "side").values
    test = stats.ttest_rel(new, old) if paired else stats.ttest_ind(new, old, equal_var=False)
    assert change.steps.interval == pytest.approx(tuple(test.confidence_interval()))
    assert change.success.delta is None


def test_a_mechanism_on_against_off():
    runs = [run_of(step("mark", "reflection"), verifier("v", True)), run_of(verifier("v", False))]
    comparison = compare(evaluate(runs).runs, "reflection")
    assert (comparison.reference, comparison.values[0].success.delta) == ("off", 1)
    with pytest.raises(InputError, match="no run has a value for `nonsense`"):
        compare(evaluate(runs).runs, "nonsense")


@pytest.mark.parametrize(
    "before, after, rates",
    [("+++??", "+++-?", (1, 0.6)), ("++-ee", "+--?e", (0.6667, 0.25)), ("+++++", "+++ee", (1, 1))],
)
def test_gate_and_compare_count_alike(tmp_path, before, after, rates):
    files = [
        write_rows(tmp_path / f"{name}.jsonl", as_rows(marked_trials(*[marks] * 12), side=name))
        for name, marks in (("baseline", before), ("candidate", after))
    ]
    verdict = spangate.gate(*files)
    (change,) = compare(spangate.evaluate(*files, by="side").runs, "side").values
    assert (verdict.baseline.pass_rate, verdict.candidate.pass_rate) == rates
    assert (round(change.passed.baseline, 4), change.passed.candidate) == pytest.approx(rates)
    deltas = {cause.name: cause.delta for cause in change.by_code}
    assert deltas == pytest.approx({cause.name: cause.delta for cause in verdict.by_code}, abs=1e-4)
    assert sum(deltas.values()) == pytest.approx(-change.passed.delta)


def test_unknown_trials_fail_in_a_slice_and_are_dropped_from_the_reference(tmp_path):
    files = [
        write_rows(tmp_path / name, as_rows(marked_trials(*[marks] * 12), side=name))
        for name, marks in (("baseline", "+++??"), ("candidate", "+++-?"))
    ]
    (change,) = cli_json("compare", *files, "--by", "side")["values"]
    for mean in (change["passed"], change["success"]):
        assert list(mean) == ["reference", "value", "delta", "interval"]
        assert [mean["reference"], mean["value"], mean["delta"]] == pytest.approx([1, 0.6, -0.4])
    causes = {cause.pop("name"): cause for cause in change["by_code"]}
    assert list(causes) == ["unexplained", "unknown"]
    assert list(causes["unknown"]) == ["layer", "reference", "value", "delta", "example"]
    assert causes["unknown"]["value"] == pytest.approx(0.2)
    assert causes["unknown"]["example"].startswith("c0-t5")


def test_no_drop_is_invented_where_nothing_decides_success():
    runs = [run_of(call("a"), case=case, side=side) for side in ("old", "new") for case in "xy"]
    (change,) = compare(evaluate(runs).runs, "side").values
    assert (change.passed.candidate, change.success.candidate, change.by_code) == (None, None, [])
