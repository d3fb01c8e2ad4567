"""The figures that only the pages use."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from spangate import evaluate
from spangate.results.breakdowns import by_layer, spread
from spangate.results.step_alignment import align_steps
from spangate.results.summary import summarize
from spangate.results.trends import SHARES, Columns
from spangate.trajectory import Step


@pytest.fixture(scope="module")
def cards(store):
    return list(evaluate(store).runs)


@pytest.mark.parametrize("seed", range(25))
def test_vitals_agree_with_the_summary_whatever_is_unknown(cards, seed):
    chance = random.Random(seed)
    fields = ("case_id", "success", "cost_usd", "duration_s", "tool_calls", "start_ns")
    absent = chance.sample(fields, chance.randrange(3))
    some = [
        replace(card, **dict.fromkeys([*absent, chance.choice(fields)]))
        for card in chance.sample(cards, chance.randrange(1, 40))
    ]
    summary, vitals = summarize(some), Columns(some).whole()
    assert (vitals.cases, vitals.passed, vitals.unknown) == (
        summary.cases,
        summary.passed,
        summary.unknown,
    )
    for name, vital in vitals.measures.items():
        assert vital.value == pytest.approx(getattr(summary, name)), name
    for name in SHARES:
        assert vitals.measures[name].interval == pytest.approx(summary.rates[name].interval), name


def test_each_point_of_a_trend_is_the_summary_of_its_period(cards):
    columns = Columns(cards)
    measures, width = columns.whole().measures, columns.periods.width_s * 10**9
    counted = 0
    for number, start in enumerate(columns.periods.starts_ns):
        summary = summarize([c for c in cards if start <= c.start_ns < start + width])
        counted += summary.runs
        for name, vital in measures.items():
            assert vital.trend[number] == pytest.approx(getattr(summary, name)), name
    assert counted == len(cards)


def test_a_period_of_unjudged_runs_is_a_gap_in_the_trend(cards):
    columns = Columns(cards)
    second = columns.periods.starts_ns[1]
    some = [replace(card, success=None) if card.start_ns < second else card for card in cards]
    trend = Columns(some).whole().measures["success_rate"].trend
    assert trend[0] is None
    assert trend[1:] == columns.whole().measures["success_rate"].trend[1:]


def test_the_intervals_of_cost_and_duration_cover_the_truth(cards):
    chance, covered, rounds = random.Random(0), {"cost_per_success": 0, "p95_duration_s": 0}, 200
    truth = {"cost_per_success": 1 / 0.7, "p95_duration_s": 0.95}
    for _ in range(rounds):
        sample = [
            replace(
                cards[0],
                case_id=str(case),
                success=chance.random() < ease,
                cost_usd=chance.expovariate(1),
                duration_s=chance.random(),
            )
            for case in range(50)
            for ease in [chance.uniform(0.4, 1)] * 4
        ]
        measures = Columns(sample).whole().measures
        for name, value in truth.items():
            low, high = measures[name].interval
            covered[name] += low <= value <= high
    assert all(0.9 <= hits / rounds < 1 for hits in covered.values()), covered


def test_layers_add_up_to_the_failures_and_the_waste(cards):
    summary, layers = summarize(cards), by_layer(cards)
    assert sum(each.runs for each in layers) == summary.failed
    assert sum(each.wasted_cost or 0 for each in layers) == pytest.approx(summary.wasted_cost)


@given(st.lists(st.none() | st.just(0) | st.floats(1e-9, 1e9), max_size=200), st.booleans())
def test_a_spread_counts_each_known_value_once(values, whole):
    known, found = [value for value in values if value is not None], spread(values, whole=whole)
    assert sum(found.counts if found else ()) == len(known)
    assert not found or (len(found.counts) <= 25 and min(found.counts) >= 0)


def steps(text):
    """`read:a` calls a tool with an argument; `.` is a model call."""
    return [
        Step("t", "s", kind="model" if word == "." else "tool", name=name, input_digest=argument)
        for word in text.split()
        for name, _, argument in [word.partition(":")]
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "differences"),
    [
        ("read:a write:a", "read:a write:b", "same arguments"),
        ("write:a", "read:a write:a", "missing same"),
        ("read:a read:b read:c", "read:c", "extra extra same"),
        (". read:a . . . . write:a", ". . . read:a . write:a", "same missing missing same same"),
    ],
)
def test_calls_align_before_other_steps(ours, theirs, differences):
    found = [pair.difference for pair in align_steps(steps(ours), steps(theirs))]
    assert found[: len(differences.split())] == differences.split()


WORDS = st.lists(st.sampled_from([".", "read:a", "read:b", "write:a"]), max_size=300).map(" ".join)


@given(WORDS, WORDS)
def test_an_alignment_keeps_every_step_of_both_in_order(ours, theirs):
    mine, others = steps(ours), steps(theirs)
    pairs = align_steps(mine, others)
    assert [id(pair.step) for pair in pairs if pair.step] == list(map(id, mine))
    assert [id(pair.other) for pair in pairs if pair.other] == list(map(id, others))


def test_long_runs_stay_aligned_after_a_detour():
    path = " ".join(f". read:{number}" for number in range(5000))
    pairs = align_steps(steps("write:x " * 30 + path), steps(path))
    assert [pair.difference for pair in pairs] == ["extra"] * 30 + ["same"] * 10_000
