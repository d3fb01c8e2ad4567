"""The search for the decisive reply, on simulated re-runs."""

import pytest

from benchmarks.bisect_simulation import simulate
from spangate.analysis.bisection import Rerun
from spangate.runner.bisect.search import BisectSearch


@pytest.mark.parametrize("replies, reruns", [(20, 25), (50, 30)])
def test_it_names_the_planted_reply_in_few_reruns(replies, reruns):
    outcome = simulate(0.7, 0.05, replies, searches=300)
    assert outcome.right >= 0.95 and outcome.reruns <= reruns


@pytest.mark.parametrize("replies", [1, 2, 7, 300])
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_without_noise_it_finds_any_reply(replies, place):
    planted, search = max(round(place * replies), 1), BisectSearch(replies)
    while chosen := search.choose(4):
        assert len(chosen) <= 4 and all(0 <= kept <= replies for kept in chosen)
        for kept in chosen:
            search.record(Rerun(kept, kept < planted))
    assert search.estimate()[:2] == ("found", planted)


@pytest.mark.parametrize("passed, result", [(False, "fails_from_start"), (True, "no_fall")])
def test_outcomes_that_never_vary_name_no_step(passed, result):
    search = BisectSearch(20)
    while chosen := search.choose(1):
        search.record(Rerun(chosen[0], passed))
    assert search.estimate()[:2] == (result, None)


def test_a_search_goes_on_from_its_stored_reruns():
    search = BisectSearch(20)
    for _ in range(5):
        (kept,) = search.choose(1)
        search.record(Rerun(kept, kept < 12))
    resumed = BisectSearch(20, search.reruns)
    assert (resumed.choose(4), resumed.estimate()) == (search.choose(4), search.estimate())
    assert resumed.estimate().result == "undecided"
