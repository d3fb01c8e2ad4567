"""The verdict on two sides' trials."""

from datetime import date

import pytest
from msgspec.structs import replace

from spangate.errors import InputError
from spangate.gating.decision import decide
from spangate.gating.quarantine import QuarantineEntry
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import Trial
from tests.gating.builders import STEADY, said, sides, trials, verdict

TODAY = date(2027, 3, 1)


def beside_steady(baseline, candidate, **policy):
    before, after = sides(STEADY)
    return decide(before + baseline, after + candidate, GatePolicy(today=TODAY, **policy))


def test_no_change_passes_and_says_what_it_could_have_seen():
    result = verdict(STEADY)
    assert (result.verdict, result.exit_code, bool(result)) == ("PASS", 0, True)
    assert (result.power.detectable_drop, result.power.cases_needed) == (0.055, 55)
    assert said(result.notes, "5.5 points", "55 cases")


def test_a_broad_drop_blocks():
    result = verdict([("5/5", "4/5")] * 6 + STEADY)
    assert (result.verdict, result.exit_code, bool(result)) == ("BLOCK", 4, False)
    assert said(result.blocks, "significant drop")


def test_a_few_dead_cases_do_not_vanish_in_the_mean():
    noise = [("4/5", "3/5"), ("3/5", "4/5")] * 30
    result = verdict([("5/5", "0/5")] * 3 + noise + [("5/5", "5/5")] * 137)
    assert result.ci95[1] > 0 and result.mcnemar.p_value > 0.05 and result.suite_z < 1.8
    assert said(result.blocks, "3 cases collapsed", "c0 (5/5 -> 0/5)", "c2")


def test_three_dead_cases_block_where_nothing_else_varies():
    result = verdict([("5/5", "0/5")] * 3 + STEADY * 10)
    assert result.collapse_p > 0.015
    assert said(result.blocks, "3 cases collapsed and none rose")
    assert verdict([("5/5", "0/5")] * 3 + [("0/5", "5/5")] + STEADY * 10).verdict == "WARN"


def test_one_collapse_names_the_case_to_run_again():
    result = verdict([("5/5", "0/5")] + STEADY * 5)
    assert result.verdict == "WARN"
    assert said(result.warnings, "Re-run", "c0")


def test_zero_variance_does_not_block():
    result = verdict([("5/5", "4/5")] * 2)
    assert result.ci95 == (-0.2, -0.2)
    assert result.verdict == "WARN"


def test_mcnemar_decides_only_with_equal_counts():
    equal = verdict([("3/5", "2/5")] * 6 + [("5/5", "3/5")] * 5 + [("3/5", "5/5")] * 3 + STEADY)
    assert equal.suite_z < 1.8 and equal.ci95[1] > 0
    assert said(equal.blocks, "passing to failing")
    unequal = verdict([("2/4", "2/5")] * 8 + [("3/4", "5/5")] * 3 + [("4/4", "5/5")] * 9)
    assert unequal.mcnemar.p_value < 0.01
    assert unequal.verdict == "PASS"


def test_flips_against_the_mean_only_warn():
    result = verdict([("3/5", "2/5")] * 6 + [("3/5", "5/5")] * 3 + STEADY)
    assert result.verdict == "WARN"
    assert said(result.warnings, "6 cases went from passing to failing")


@pytest.mark.parametrize("before, after", [("5/5", "4/5"), ("4/5", "3/5"), ("3/5", "2/5")])
def test_a_drop_equal_to_the_tolerance_warns(before, after):
    assert verdict([(before, after), *STEADY[:9]]).verdict == "WARN"
    assert verdict([(before, after), *STEADY[:10]]).verdict == "PASS"


def test_no_drop_passes_at_zero_tolerance():
    assert verdict(STEADY, tolerance=0).verdict == "PASS"


def test_a_small_suite_is_never_a_pass():
    assert said(verdict(STEADY[:9]).warnings, "9 gated cases")


@pytest.mark.parametrize(
    "before, after, blocked",
    [("5/5", "4/5", True), ("4/5", "0/5", True), ("4/5", "1/5", False), ("4/5", "5/5", False)],
)
def test_critical_cases(before, after, blocked):
    result = beside_steady(trials("pay", before), trials("pay", after, critical=True))
    assert said(result.blocks, "critical", "pay", "17.5%") is blocked


def test_one_trial_a_case_blocks_unless_the_minimum_is_lowered():
    single = [("1/1", "1/1")] * 12
    assert said(verdict(single).blocks, "too few trials", "--min-trials")
    assert verdict(single, min_trials=1).verdict == "PASS"


@pytest.mark.parametrize("number", [1, 3])
@pytest.mark.parametrize("side", [0, 1])
def test_a_deleted_row_leaves_a_gap_that_blocks(side, number):
    both = sides(STEADY)
    both[side].remove(Trial("c7", number, True))
    assert said(decide(*both, GatePolicy()).blocks, "gap", f"c7 trial {number}")


def test_a_deleted_last_row_warns():
    baseline, candidate = sides(STEADY)
    result = decide(baseline, candidate[:-1], GatePolicy())
    assert result.verdict == "WARN"
    assert said(result.warnings, "usual 5", "c19 (4)")


def test_trials_may_count_from_zero_or_through_the_whole_file():
    baseline, candidate = sides(STEADY)
    baseline = [replace(trial, trial=trial.trial - 1) for trial in baseline]
    candidate = [replace(trial, trial=n) for n, trial in enumerate(candidate)]
    assert decide(baseline, candidate, GatePolicy()).verdict == "PASS"
    del candidate[42]
    assert said(decide(baseline, candidate, GatePolicy()).blocks, "gap", "trial 42")


def test_missing_cases_block_and_new_ones_are_noted():
    gone, new = trials("gone", "5/5"), trials("new", "0/5")
    result = beside_steady(gone, new)
    assert said(result.blocks, "missing", "gone") and said(result.notes, "new case", "new")
    assert beside_steady(gone, new, allow_missing=True).verdict == "PASS"


def test_nothing_to_compare_is_bad_input():
    with pytest.raises(InputError, match="no case was evaluated"):
        decide(trials("a", "5/5"), trials("b", "5/5"), GatePolicy())


def test_cost_compares_only_cases_costed_on_both_sides():
    def costs(before, after):
        baseline = trials("both", "5/5", cost_usd=before) + trials("one", "5/5")
        candidate = trials("both", "5/5", cost_usd=after) + trials("one", "5/5", cost_usd=90)
        result = beside_steady(baseline, candidate)
        return result.cost_change, result.verdict

    assert costs(0.1, 0.1) == (0, "PASS")
    assert costs(0.35, 0.42) == (0.2, "PASS")
    assert costs(0.1, 0.13) == (0.3, "WARN")
    assert costs(0, 1) == (None, "WARN")


@pytest.mark.parametrize(
    "owner, expires",
    [(None, "2027-04-01"), (" ", "2027-04-01"), (7, "2027-04-01"), ("qa", None),
     ("qa", "2027-02-30"), ("qa", "01/04/2027"), ("qa", "2027111")],
)  # fmt: skip
def test_quarantine_needs_an_owner_and_a_date(owner, expires):
    result = verdict(STEADY, quarantine=[QuarantineEntry("c0", owner, expires)], today=TODAY)
    assert said(result.blocks, "invalid quarantine", "c0")
    assert result.quarantined == []


@pytest.mark.parametrize(
    "expires, held",
    [("2027-03-01", ["c0"]), ("2027/3/1", ["c0"]), ("2027-03-01T09:00:00Z", ["c0"]),
     ("2027-02-28", [])],
)  # fmt: skip
def test_quarantine_holds_through_its_last_day(expires, held):
    result = verdict(STEADY, quarantine=[QuarantineEntry("c0", "qa", expires)], today=TODAY)
    assert (result.verdict, result.quarantined) == ("PASS", held)
    assert result.gated_cases == 20 - len(held)


def test_a_critical_case_cannot_be_quarantined():
    case = trials("pay", "3/5", critical=True)
    result = beside_steady(case, case, quarantine=[QuarantineEntry("pay", "qa", "2027-04-01")])
    assert said(result.blocks, "invalid quarantine", "critical")


def test_quarantine_that_hides_a_drop_warns():
    quarantine = [QuarantineEntry(f"c{n}", "qa", "2027-04-01") for n in range(6)]
    result = verdict([("5/5", "3/5")] * 6 + STEADY, quarantine=quarantine, today=TODAY)
    assert result.verdict == "WARN"
    assert said(result.warnings, "quarantine hides", "c0")


def test_a_forbidden_action_blocks_even_in_a_new_or_quarantined_case():
    violating = [Trial("x", 1, False, run_id="r1", codes={"policy.forbidden_action": "runtime"})]
    held = [QuarantineEntry("x", "qa", "2027-04-01")]
    for result in (
        beside_steady([], violating),
        beside_steady(violating, violating, quarantine=held),
    ):
        assert said(result.blocks, "forbidden action", "x trial 1", "r1")
    assert beside_steady(violating, [], allow_missing=True).verdict == "PASS"


def unknown(case_id, numbers):
    return [Trial(case_id, number, None) for number in numbers]


def test_errored_cases_do_not_vanish_from_the_average():
    baseline, candidate = sides(STEADY[:4])
    candidate[10:] = unknown("c2", range(1, 6)) + unknown("c3", range(1, 6))
    result = decide(baseline, candidate, GatePolicy())
    assert (result.candidate.passed, result.candidate.unknown) == (10, 10)
    assert result.candidate.pass_rate == 0.5
    assert result.verdict != "PASS"
    assert said(result.notes, "10 unknown candidate trials", "c2 trial 1")


def test_the_verdict_says_when_unknown_trials_alone_block():
    baseline = trials("pay", "5/5", critical=True)
    lost = beside_steady(baseline, trials("pay", "4/4") + unknown("pay", [5]))
    failed = beside_steady(baseline, trials("pay", "3/4") + unknown("pay", [5]))
    assert lost.blocked and said(lost.blocks, "unknown trials alone")
    assert failed.blocked and not said(failed.blocks, "unknown trials alone")


def test_unknown_baseline_trials_are_left_out_and_named():
    result = beside_steady(trials("a", "3/3") + unknown("a", [4, 5]), trials("a", "5/5"))
    case = next(case for case in result.cases if case.case_id == "a")
    assert (result.verdict, case.baseline, case.baseline_trials) == ("PASS", 1, 3)
    assert said(result.notes, "unknown baseline trials left out", "a trial 4")


def test_a_case_with_no_known_baseline_is_no_pass():
    result = beside_steady(unknown("a", range(1, 6)), trials("a", "0/5"))
    assert said(result.warnings, "too few known baseline trials", "a (0)")


@pytest.mark.parametrize(
    "limit", [{"tolerance": float("nan")}, {"tolerance": 2}, {"min_trials": 0}]
)
def test_invalid_limits_are_refused(limit):
    with pytest.raises(InputError):
        GatePolicy(**limit)


@pytest.mark.parametrize("others", [0, 47, 497])
def test_three_cases_that_died_block_at_three_trials(others):
    result = verdict([("3/3", "0/3")] * 3 + [("3/3", "3/3")] * others)
    assert result.blocked and said(result.blocks, "3 cases collapsed", "c0 (3/3 -> 0/3)")


def test_dead_cases_do_not_block_by_number_if_they_are_two_or_barely_tried():
    assert not verdict([("3/3", "0/3")] * 2 + [("3/3", "3/3")] * 48).blocked
    assert not verdict([("1/1", "0/1")] * 3 + [("1/1", "1/1")] * 47, min_trials=1).blocked
