from copy import deepcopy

import pytest

from spangate import Suite
from spangate.results.table import collect_cards
from spangate.scoring.grader import Grader
from tests.builders import call, found, run_of, verifier

GOOD, BAD = verifier("works", True), verifier("works", False)


@pytest.fixture(params=[1000, 0], ids=["in memory", "on disk"])
def finalize(request, monkeypatch):
    monkeypatch.setattr("spangate.results.table.MAX_CARDS_IN_MEMORY", request.param)

    def grade_and_finalize(runs):
        graded = list(Grader(Suite()).grade(reversed(runs)))
        given = deepcopy(graded)
        cards = list(collect_cards(graded))
        assert graded == given  # the server finalizes the same ones again
        return cards

    return grade_and_finalize


def test_cases_come_in_natural_order_with_the_runs_of_no_case_last(finalize):
    cases = ["2", "10", "Z", "a", "é", "语", None, None]
    runs = [run_of(GOOD, case=case) for case in cases]
    assert [card.run_id for card in finalize(runs)] == [run.run_id for run in runs]


def test_trials_without_a_number_follow_the_numbered_ones_in_order_of_time(finalize):
    runs = [run_of(GOOD), run_of(GOOD, trial=5), run_of(GOOD), run_of(GOOD, trial=2)]
    lone = run_of(GOOD, case=None)
    trials = [(card.run_id, card.trial) for card in finalize([*runs, lone])]
    in_order = [run.run_id for run in (runs[3], runs[1], runs[0], runs[2], lone)]
    assert trials == list(zip(in_order, [2, 5, 6, 7, None], strict=True))


def test_a_failed_trial_is_compared_with_the_passing_ones_of_its_invocation(finalize):
    runs = [
        run_of(call("a"), call("b"), BAD, invocation="first"),
        run_of(call("a"), GOOD, invocation="first"),
        run_of(call("a"), call("b"), GOOD, invocation="second"),
        run_of(call("c"), BAD, invocation="third"),
    ]
    assert [found(card, "planning.diverged") for card in finalize(runs)] == [[2], [], [], []]


def test_a_missing_call_is_one_that_every_passing_trial_made(finalize):
    runs = [
        run_of(call("a"), call("b"), call("c"), GOOD),
        run_of(call("a"), call("c"), GOOD),
        run_of(call("a"), BAD),
    ]
    messages = [each.message for each in finalize(runs)[-1].findings]
    assert "a call to c is missing that the 2 passing trials of this case made" in messages
