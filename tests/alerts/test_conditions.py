"""Each alert fires on its incident, and on nothing else."""

import random

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.stats import hypergeom

from spangate.alerts import AlertPolicy, SlidingWindow, find_alerts
from spangate.alerts.run_counts import RunCounts
from spangate.results.evaluation import evaluate
from spangate.stats import fisher_p
from spangate.suite import Suite
from tests.alerts.traffic import HOUR, NOW, cards
from tests.builders import call, run_of, suite_of

DENIED = "PERMISSION_DENIED"
YESTERDAY = NOW - 24 * HOUR


def usual(count, at_s, **shape):
    """Runs of 4 to 8 steps."""
    return [card for steps in range(4, 9) for card in cards(count // 5, at_s, steps=steps, **shape)]


def codes(runs, **policy):
    return [alert.code for alert in find_alerts(runs, AlertPolicy(**policy))]


def test_a_surge_of_denials_names_its_tool_task_type_and_runs():
    denied = cards(12, NOW, error=DENIED)
    week = usual(500, YESTERDAY) + cards(5, YESTERDAY, error=DENIED)
    [alert] = find_alerts(week + usual(30, NOW) + usual(900, NOW, task_type="chat") + denied)
    assert alert.key == ("permission_denied_surge", "fix", "fetch")
    assert "12 of 42 fix runs that called it (28.6%), up from 1.0%" in alert.message
    assert set(alert.run_ids) < {card.run_id for card in denied}


def test_a_new_tool_that_is_always_denied_is_a_surge():
    [alert] = find_alerts(usual(300, YESTERDAY) + cards(8, NOW, tool="new", error=DENIED))
    assert alert.tool == "new"


@pytest.mark.parametrize(
    "latest",
    [
        lambda: cards(3, NOW, error=DENIED),
        lambda: cards(1, NOW, error=DENIED, steps=8) + usual(50, NOW),
        lambda: cards(30, NOW, error="TIMEOUT"),
        lambda: cards(200, NOW, error=DENIED) + usual(9800, NOW),
        lambda: cards(4, NOW, steps=60),
        lambda: cards(2, NOW, steps=60) + usual(20, NOW),
        lambda: cards(500, NOW, steps=15),
        lambda: cards(500, NOW, steps=60, task_type="new"),
    ],
    ids=["few", "one retrying", "other error", "traffic", "few long", "outliers", "slower", "mix"],
)
def test_these_raise_nothing(latest):
    assert codes(usual(490, YESTERDAY) + cards(10, YESTERDAY, error=DENIED) + latest()) == []


@pytest.mark.parametrize(("long", "short"), [(20, 0), (10, 90)])
def test_steps_double_in_all_runs_or_in_the_tail(long, short):
    slow = cards(long, NOW, steps=16)
    [alert] = find_alerts(usual(500, YESTERDAY) + usual(short, NOW) + slow)
    assert alert.code == "steps_doubled"
    assert "from 8 to 16" in alert.message
    assert set(alert.run_ids) <= {card.run_id for card in slow}


def test_one_false_claim_or_one_expensive_run_is_enough():
    liar, expensive = cards(1, NOW, lies=True), cards(1, NOW, cost=2.5)
    alerts = find_alerts(liar + expensive + cards(1, NOW, cost=2.0), AlertPolicy(max_cost=2))
    assert [(alert.code, alert.run_ids) for alert in alerts] == [
        ("false_claim", [liar[0].run_id]),
        ("cost_cap", [expensive[0].run_id]),
    ]


def test_a_suites_budget_is_a_cap(tmp_path):
    (tmp_path / "suite.yaml").write_text("defaults: {budget: {max_cost: 2}}\n")
    [alert] = find_alerts(cards(1, NOW, cost=2.5), suite=Suite.load(tmp_path / "suite.yaml"))
    assert "$2.5 against a cap of $2" in alert.message


def test_the_window_and_the_baseline_end_exactly():
    newest = cards(1, NOW)
    assert codes(newest + cards(1, NOW - HOUR + 1, lies=True)) == ["false_claim"]
    assert codes(newest + cards(1, NOW - HOUR - 1, lies=True)) == []
    assert codes(newest + cards(1, NOW - HOUR - 1, lies=True), window_s=2 * HOUR) == ["false_claim"]
    runs = usual(100, NOW - 170 * HOUR) + cards(20, NOW, steps=30)
    assert codes(runs) == []
    assert codes(runs, baseline_s=170 * HOUR) == ["steps_doubled"]


def test_what_could_not_be_checked_is_noted():
    window = SlidingWindow.from_cards(cards(3, NOW, cost=None), AlertPolicy(max_cost=1), Suite())
    assert window.find_alerts() == []
    assert [note[-4:] for note in window.list_notes()] == [": 3.", ": 3."]


def test_a_run_can_be_removed_and_slides_out_of_the_window():
    window, [liar] = (
        SlidingWindow(AlertPolicy(), Suite(), NOW * 10**9),
        cards(1, NOW + 5, lies=True),
    )
    window.add(liar)
    window.remove(liar)
    assert window.find_alerts() == []
    window.add(liar)
    for hours, firing, runs in ((0.9, 1, (1, 0)), (1.1, 0, (0, 1)), (171, 0, (0, 0))):
        window.advance(int((NOW + hours * HOUR) * 1e9))
        assert (len(window.find_alerts()), window.count_runs()) == (firing, runs)


@pytest.mark.parametrize("rate", [4, 40])
def test_a_healthy_week_in_which_traffic_triples_raises_nothing(rate):
    """After a week to learn from, with a long tail of steps and 3% of runs denied."""
    chance, window = random.Random(rate), SlidingWindow(AlertPolicy(), Suite(), NOW * 10**9)
    for half_hour in range(-336, 336):
        now = NOW + (half_hour + 336) * HOUR // 2
        window.advance(now * 10**9)
        for _ in range(round(rate / 2 * (1 + 2 * max(half_hour, 0) / 336))):
            shape = {
                "steps": min(1 + int(chance.lognormvariate(1.5, 0.7)), 40),
                "task_type": chance.choice(["fix", "chat"]),
                "error": DENIED if chance.random() < 0.03 else None,
            }
            window.add(*cards(1, now, **shape))
        assert half_hour < 0 or window.find_alerts() == []
    for card in cards(60, now, steps=40, error=DENIED):
        window.add(card)
    assert [alert.code for alert in window.find_alerts()] == [
        "permission_denied_surge",
        "steps_doubled",
    ]


def with_scores(values, at_s, **fields):
    return [replace(cards(1, at_s)[0], scores={"tone": value}, **fields) for value in values]


def tones(count, mean, seed=0):
    chance = random.Random(seed)
    return [chance.gauss(mean, 0.1) for _ in range(count)]


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (tones(300, 0.8), tones(30, 0.65)),
        (tones(300, -2), tones(30, -2.3)),
        ([1] * 285 + [0] * 15, [1] * 25 + [0] * 15),
        (tones(500, 0.8), tones(90, 0.8) + [0] * 10),
        ([5] * 40, [4] * 10),
    ],
    ids=["shifted", "negative", "yes or no", "a bad tail", "constant"],
)
def test_a_score_that_got_worse_is_an_alert_in_either_direction(before, now):
    latest = with_scores(now, NOW)
    [alert] = find_alerts(with_scores(before, YESTERDAY) + latest)
    assert alert.key == ("score_worsened", "fix", "tone")
    assert f"tone fell from {numpy.mean(before):.4g} to {numpy.mean(now):.4g}" in alert.message
    assert {card.run_id: card.scores["tone"] for card in latest}[alert.run_ids[0]] == min(now)

    def mirror(sign):
        sides = ((before, YESTERDAY), (now, NOW))
        return [
            card
            for values, at_s in sides
            for card in with_scores([sign * v for v in values], at_s, lower_is_better=["tone"])
        ]

    assert codes(mirror(1)) == []
    assert "tone rose from" in find_alerts(mirror(-1))[0].message


@pytest.mark.parametrize(
    "now",
    [tones(9, 0.1), [*tones(30, 0.8), -1e300], tones(3000, 0.78), [None] * 50, tones(50, 0.95)],
    ids=["few", "one outlier", "a slight drift", "unknown", "better"],
)
def test_these_scores_raise_nothing(now):
    assert codes(with_scores(tones(3000, 0.8, seed=1), YESTERDAY) + with_scores(now, NOW)) == []


def test_a_healthy_week_with_ten_skewed_scores_raises_nothing():
    chance, window = random.Random(0), SlidingWindow(AlertPolicy(), Suite(), NOW * 10**9)
    draws = (lambda: chance.betavariate(5, 0.4), lambda: -chance.lognormvariate(0, 1.5))
    for hour in range(168):
        window.advance((NOW + hour * HOUR) * 10**9)
        for card in cards(12, NOW + hour * HOUR):
            window.add(replace(card, scores={str(n): draws[n % 2]() for n in range(10)}))
        assert window.find_alerts() == []


def test_a_score_is_noted_while_unknown_and_can_be_taken_back():
    window = SlidingWindow.from_cards(
        with_scores([1] * 50, YESTERDAY) + (ungraded := with_scores([None] * 12, NOW)),
        AlertPolicy(),
        Suite(),
    )
    assert window.list_notes() == ["Runs in which the score tone is unknown: 12."]
    graded = [replace(card, scores={"tone": 0}) for card in ungraded]
    for old, new in zip(ungraded, graded, strict=True):
        window.remove(old)
        window.add(new)
    assert (window.list_notes(), len(window.find_alerts())) == ([], 1)
    for card in graded:
        window.remove(card)
    assert window.find_alerts() == []


@pytest.mark.parametrize("table", [(5, 10, 0, 200), (8, 20, 1, 100), (90, 4000, 30_000, 3_000_000)])
def test_the_exact_test_agrees_with_scipy(table):
    hits, runs, earlier, earlier_runs = table
    expected = hypergeom.sf(hits - 1, runs + earlier_runs, hits + earlier, runs)
    assert fisher_p(*table) == pytest.approx(expected, rel=1e-6)


@given(st.lists(st.integers(0, 50), min_size=1, max_size=60))
def test_p95_of_steps_equals_numpy_even_after_a_run_is_removed(steps):
    counts, [card] = RunCounts(), cards(1, NOW)
    for each in [*steps, 99]:
        counts.update(replace(card, total_steps=each), None, 1)
    counts.update(replace(card, total_steps=99), None, -1)
    assert counts.compute_p95_steps() == pytest.approx(numpy.quantile(steps, 0.95))


def test_a_forbidden_action_raises_an_alert_at_its_step():
    runs = [run_of(call("a"), call("wipe"), call("wipe")), run_of(call("a"))]
    (alert,) = find_alerts(evaluate(runs, suite=suite_of(forbidden=["wipe"])).runs)
    assert alert.key == ("policy_violation", None, "policy.forbidden_action")
    assert alert.examples == [(runs[0].run_id, 2)] and "1 of 2 runs" in alert.message


def with_outcomes(at_s, field, **counts):
    values = {"success": (True, False), "rating": (1.0, -1.0)}[field]
    by_word = {"good": values[0], "bad": values[1], "unknown": None}
    return [
        replace(card, **{field: by_word[word]})
        for word, count in counts.items()
        for card in cards(count, at_s)
    ]


@pytest.mark.parametrize(
    ("field", "code"), [("success", "success_fell"), ("rating", "ratings_fell")]
)
@pytest.mark.parametrize(
    ("before", "now", "fires"),
    [
        ({"good": 450, "bad": 50}, {"good": 25, "bad": 25}, True),
        ({"good": 450, "bad": 50}, {"good": 42, "bad": 8}, False),
        ({"good": 45, "bad": 5, "unknown": 900}, {"good": 450, "bad": 50}, False),
        ({"unknown": 490, "bad": 10}, {"unknown": 35, "bad": 15}, True),
        ({"unknown": 500}, {"good": 35, "bad": 15}, False),
    ],
)
def test_a_fall_in_success_or_ratings(field, code, before, now, fires):
    runs = with_outcomes(YESTERDAY, field, **before) + with_outcomes(NOW, field, **now)
    alerts = find_alerts(runs)
    assert [alert.code for alert in alerts] == [code] * fires
    assert all(step == 3 for alert in alerts for step in alert.steps)
