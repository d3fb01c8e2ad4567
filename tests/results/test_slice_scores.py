"""Scores in `spangate compare`."""

import random

import msgspec
import pytest

from spangate.report.commands.comparison import build_comparison_json, describe_comparison
from spangate.report.renderers import render
from spangate.results.slice_comparison import compare
from tests.builders import scored


def side(name, values, prefix="case", **fields):
    """A card for each value, in cases that are numbered from 0."""
    return [
        scored({"s": value}, prefix and f"{prefix}{number}", labels={"side": name}, **fields)
        for number, value in enumerate(values)
    ]


def difference(cards):
    return compare(cards, "side").values[0].scores["s"]


def print_comparison(cards):
    return [" ".join(line.split()) for line in render(describe_comparison(compare(cards, "side")))]


OLD = [10.0 * number for number in range(20)]
NEW = [value - 1 - number % 2 for number, value in enumerate(OLD)]


@pytest.mark.parametrize(("lower", "change"), [([], "worse"), (["s"], "better")])
def test_pairing_finds_a_small_fall_which_is_good_or_bad_as_declared(lower, change):
    cards = side("baseline", OLD, lower_is_better=lower) + side("new", NEW, lower_is_better=lower)
    [row] = [line for line in print_comparison(cards) if line.startswith("s ")]
    assert row.endswith(f"95.00 → 93.50 -1.500 (-1.740 to -1.260) {change}")
    document = msgspec.to_builtins(build_comparison_json(compare(cards, "side")))
    score = document["values"][0]["scores"]["s"]
    keys = ("reference", "value", "delta", "higher_is_better", "change")
    assert [score[key] for key in keys] == [95, 93.5, -1.5, not lower, change]


@pytest.mark.parametrize("prefix", ["other", None])
def test_sides_that_share_no_case_are_compared_unpaired(prefix):
    small = difference(side("baseline", OLD) + side("new", NEW, prefix))
    assert (small.delta, small.change) == (-1.5, None)
    assert small.interval[0] < 0 < small.interval[1]
    higher = [value + 100 for value in OLD]
    assert difference(side("baseline", OLD) + side("new", higher, prefix)).change == "better"


def test_many_trials_of_a_few_unshared_cases_show_no_change():
    cards = [
        card for _ in range(30) for card in side("baseline", [1, 2]) + side("new", [3, 4], "b")
    ]
    assert (difference(cards).delta, difference(cards).change) == (2, None)


def test_unknown_and_errored_trials_are_no_zeros():
    lost = side("new", [0, 0], passed=None, success=None, errored="HTTP 503")
    found = difference(side("baseline", [1, 3, 50]) + side("new", [1, 3, None]) + lost)
    assert (found.baseline, found.candidate, found.change) == (2, 2, None)


def test_a_score_that_one_side_does_not_know_is_shown_and_named():
    broken = side("new", [None, None], score_reasons={"s": "KeyError: 'order'"})
    lines = print_comparison(side("baseline", [1, 0]) + broken)
    assert "s 0.500 → ?" in lines
    assert "Score s is unknown in 2 of 2 runs, most often: KeyError: 'order'." in lines


def test_many_equal_slices_are_not_called_different_and_a_worse_one_is():
    chance = random.Random(0)
    cards = side("baseline", [chance.random() for _ in range(40)])
    for number in range(60):
        cards += side(f"v{number}", [chance.random() - (number == 7) for _ in range(40)])
    changes = {each.value: each.scores["s"].change for each in compare(cards, "side").values}
    assert {value: change for value, change in changes.items() if change} == {"v7": "worse"}
