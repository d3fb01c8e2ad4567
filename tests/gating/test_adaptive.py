"""The gate that chooses its own trials."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from benchmarks.gate_simulation import Scenario, adaptive, fixed
from spangate.errors import InputError
from spangate.gating.adaptive import AdaptiveGate
from spangate.gating.quarantine import QuarantineEntry
from spangate.gating.stored_baseline import StoredBaseline
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import Trial
from spangate.gating.verdict_types import StoredUse
from tests.gating.builders import said

CASES = [f"c{n}" for n in range(12)]
OPENING = 12 * 2 * 3
FORBIDDEN = {"policy.forbidden_action": "runtime"}


def drive(passes, *, limit=None, codes=lambda request: {}, touched=None, **options):
    """With `touched`, replies are shared, and only those cases' requests differ."""
    gate, asked = AdaptiveGate(CASES, shares_replies=touched is not None, **options), []
    while batch := gate.pending():
        for request in batch:
            if len(asked) == limit:
                return gate, asked
            asked.append(request)
            outcome = Trial(request.case_id, request.trial, passes(request), codes=codes(request))
            if touched is not None and request.side == "candidate":
                outcome = replace(outcome, same_requests=request.case_id not in touched)
            gate.record(request, outcome)
    return gate, asked


def failing(*case_ids, trials=range(99), outcome=False):
    """An agent whose candidate fails these trials of these cases."""

    def passes(request):
        hit = request.side == "candidate" and request.case_id in case_ids
        return outcome if hit and request.trial in trials else True

    return passes


def test_no_change_passes_after_three_shuffled_rounds():
    gate, asked = drive(failing())
    assert gate.verdict().verdict == "PASS"
    assert len(set(asked)) == len(asked) == OPENING
    assert [request.trial for request in asked] == sorted(request.trial for request in asked)
    assert asked != drive(failing(), seed=1)[1]


def test_one_collapse_is_confirmed_with_five_fresh_pairs_that_stay_out_of_the_rates():
    gate, asked = drive(failing("c3"))
    result = gate.verdict()
    assert said(result.blocks, "confirmed", "c3")
    assert Counter(request.case_id for request in asked[OPENING:]) == {"c3": 10}
    assert result.cases[0].candidate_trials == 3


def test_a_suspect_that_recovers_is_cleared():
    gate, _ = drive(failing("c3", trials=[1, 2]))
    assert not gate.verdict().blocked
    assert not said(gate.verdict().warnings, "neither confirmed")


def test_a_suspect_undecided_after_fifteen_pairs_warns():
    gate, _ = drive(failing("c3", trials=[1, 2, 4, 6, 8, 10, 12, 14, 16]))
    assert gate.verdict().verdict == "WARN"
    assert said(gate.verdict().warnings, "neither confirmed nor cleared", "c3")


def test_a_broad_drop_blocks_at_once():
    gate, asked = drive(failing(*CASES[:7], trials=[1]))
    assert said(gate.verdict().blocks, "significant drop")
    assert len(asked) == OPENING


@pytest.mark.parametrize("budget, rounds", [(None, 14), (200, 8)])
def test_a_borderline_drop_spends_the_budget_and_then_blocks_at_the_lower_limit(budget, rounds):
    gate, asked = drive(failing(*CASES[:4], trials=[1]), max_trials=budget)
    assert len(asked) == 12 * 2 * rounds
    assert said(gate.verdict().blocks, "significant drop")
    assert said(gate.verdict().notes, "--max-trials")


def test_a_budget_that_the_opening_would_pass_is_refused():
    with pytest.raises(InputError, match="--max-trials must be 72 or more"):
        AdaptiveGate(CASES, max_trials=OPENING - 1)


def test_one_failure_of_a_critical_case_is_retested_and_cleared():
    gate, asked = drive(failing("c0", trials=[5]), critical=["c0"])
    assert {request.case_id for request in asked[OPENING:]} == {"c0"}
    assert gate.verdict().verdict == "PASS"
    assert said(gate.verdict().notes, "critical case fell, but did no worse", "c0 (5/5 -> 4/5)")


def test_a_critical_case_that_fails_its_retests_too_blocks():
    gate, asked = drive(failing("c0", trials=[5, 7, 9]), critical=["c0"])
    assert len(asked) == OPENING + 2 * 6
    assert said(gate.verdict().blocks, "critical", "4 fresh pairs", "c0 (5/5 -> 4/5)")


def test_a_critical_failure_blocks_if_the_budget_leaves_no_retest():
    gate, _ = drive(failing("c0", trials=[5]), critical=["c0"], max_trials=OPENING + 4)
    assert said(gate.verdict().blocks, "not cleared by retests")


def test_with_shared_replies_further_trials_go_only_to_touched_cases():
    gate, asked = drive(failing("c1", "c2", trials=range(1, 99, 3)), touched=["c1", "c2"])
    assert {request.case_id for request in asked[OPENING:]} == {"c1", "c2"}
    assert (gate.verdict().verdict, gate.verdict().touched_cases) == ("BLOCK", 2)


def test_a_pair_with_equal_requests_and_another_verdict_is_touched():
    gate, _ = drive(failing("c3"), touched=[])
    assert (gate.verdict().verdict, gate.verdict().touched_cases) == ("BLOCK", 1)


def stored(passed):
    trials = [Trial(case, n, passed, run_id=f"{n:032x}") for case in CASES for n in range(20)]
    return lambda: StoredBaseline(trials, 3600)


def test_stored_trials_stand_in_for_the_baseline_after_one_fresh_round():
    gate, asked = drive(failing(*CASES[:7], trials=[2]), find_stored=stored(True))
    assert Counter(request.side for request in asked) == {"baseline": 12, "candidate": 36}
    assert gate.verdict().blocked
    assert gate.verdict().stored_baseline == StoredUse(240, 12, 3600, drifted=False)


@pytest.mark.parametrize("then", [True, False])
def test_a_drift_in_either_direction_leaves_only_fresh_trials(then):
    gate, asked = drive(lambda r: r.case_id == "c0" or not then, find_stored=stored(then))
    verdict = gate.verdict()
    assert len(asked) == OPENING and not verdict.blocked
    assert (verdict.stored_baseline.trials, verdict.stored_baseline.drifted) == (0, True)
    assert said(verdict.notes, "something besides the change has moved")


@pytest.mark.parametrize("trial, runs", [(1, OPENING), (4, OPENING + 2)])
def test_a_forbidden_action_blocks_and_ends_the_trials(trial, runs):
    def codes(request):
        return FORBIDDEN if request[:3] == ("c3", "candidate", trial) else {}

    gate, asked = drive(failing("c3"), codes=codes)
    assert said(gate.verdict().blocks, "forbidden", f"c3 trial {trial}")
    assert len(asked) == runs


def test_quarantined_cases_run_only_in_the_opening():
    policy = GatePolicy(quarantine=[QuarantineEntry("c3", "qa", "2999-01-01")])
    gate, asked = drive(failing("c3"), policy=policy)
    assert (gate.verdict().quarantined, gate.verdict().blocked) == (["c3"], False)
    assert len(asked) == OPENING


def test_a_collapse_made_of_unknown_trials_says_so():
    gate, _ = drive(failing("c3", outcome=None))
    assert said(gate.verdict().blocks, "unknown trials alone")


def test_stopping_early_is_never_a_pass():
    with pytest.raises(InputError, match="no case was evaluated"):
        drive(failing(), limit=0)[0].verdict()
    opening = drive(failing(), limit=OPENING - 1)[0].verdict("the cost cap")
    assert said(opening.blocks, "too few trials", "the cost cap")
    retests = drive(failing("c3"), limit=OPENING + 3)[0].verdict("the cost cap")
    assert retests.verdict == "WARN"
    assert said(retests.warnings, "the cost cap") and said(retests.warnings, "c3")


def test_recorded_outcomes_replay_in_any_order():
    def coin(request):
        return Random(str(tuple(request))).random() < (0.8 if request.side == "baseline" else 0.7)

    gate, asked = drive(coin, seed=5)
    again, replayed = AdaptiveGate(reversed(CASES), seed=5), []
    while batch := again.pending():
        replayed += batch
        for request in reversed(batch):
            again.record(request, Trial(request.case_id, request.trial, coin(request)))
    assert len(asked) > OPENING
    assert (replayed, again.verdict()) == (asked, gate.verdict())


def test_simulated_adaptive_gate_finds_one_collapse_cheaply():
    collapse, unchanged = adaptive(Scenario(collapses=1), 200), adaptive(Scenario(), 400)
    assert collapse.blocked >= 0.98 and collapse.live_runs <= 350
    assert unchanged.blocked < 0.05 and unchanged.warned < 0.1


def test_simulated_shared_and_stored_trials_find_a_fall_of_five_points():
    shared = adaptive(Scenario(touched=0.3, drop=0.05), 150)
    assert shared.blocked >= 0.9 and shared.live_runs <= 300
    assert adaptive(Scenario(touched=1, stored=20, drop=0.05), 100).blocked >= 0.8


def test_simulated_fixed_gate_finds_three_collapses_and_spares_no_change():
    original, ours, _ = fixed(Scenario(collapses=3), 2000)
    assert original < 0.3 and ours >= 0.9
    assert fixed(Scenario(), 3000)[1] < 0.05


def test_simulated_unequal_trial_counts_do_not_block_an_unchanged_agent():
    original, ours, _ = fixed(Scenario(200, "flaky", (4, 5)), 500)
    assert original > 0.5 and ours < 0.07
