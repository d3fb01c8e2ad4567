"""The overview's headline metrics, intervals and trends."""

import random

import pytest
from msgspec.structs import replace

from spangate.results.filters import TableFilters
from spangate.results.metrics import HEADLINE_METRICS
from spangate.results.summary import summarize
from spangate.results.table import ResultsTable
from spangate.results.trends import build_overviews
from tests.report.html.traffic import grade_traffic


@pytest.fixture(scope="module")
def cards():
    return [
        replace(card, scores={"steps": None if card.passed is None else card.total_steps})
        for card in grade_traffic()
    ]


def build_overview(cards):
    return build_overviews(TableFilters(ResultsTable(cards)).select([{}]))[0]


@pytest.mark.parametrize("seed", range(25))
def test_the_overview_agrees_with_the_summary_whatever_is_unknown(cards, seed):
    chance = random.Random(seed)
    fields = ("case_id", "success", "cost_usd", "duration_s", "tool_calls", "start_ns")
    absent = chance.sample(fields, chance.randrange(3))
    some = [
        replace(card, **dict.fromkeys([*absent, chance.choice(fields)]))
        for card in chance.sample(cards, chance.randrange(1, 40))
    ]
    summary, overall = summarize(some), build_overview(some).overall
    assert overall.runs == summary.runs == len(some)
    assert overall.scores["steps"].ci95 == pytest.approx(summary.scores["steps"].ci95)
    for metric in HEADLINE_METRICS:
        series = overall.series[metric.name]
        assert series.value == pytest.approx(getattr(summary, metric.name)), metric.name
        if metric.unit == "rate":
            assert series.interval == pytest.approx(summary.rates[metric.name].interval)


def test_each_point_of_a_trend_is_the_summary_of_its_period(cards):
    overview, counted = build_overview(cards), 0
    width = overview.periods.width_s * 10**9
    for number, start in enumerate(overview.periods.starts_ns):
        summary = summarize([card for card in cards if start <= card.start_ns < start + width])
        counted += summary.runs
        mean = summary.scores["steps"].mean if summary.runs else None
        assert overview.overall.scores["steps"].trend[number] == pytest.approx(mean)
        for name, series in overview.overall.series.items():
            assert series.trend[number] == pytest.approx(getattr(summary, name)), name
    assert counted == len(cards)


def test_a_period_with_no_known_outcome_is_a_gap_in_the_trend(cards):
    overview = build_overview(cards)
    second = overview.periods.starts_ns[1]
    some = [replace(card, success=None) if card.start_ns < second else card for card in cards]
    trend = build_overview(some).overall.series["success_rate"].trend
    assert trend[0] is None
    assert trend[1:] == overview.overall.series["success_rate"].trend[1:]


def test_only_the_commonest_task_types_get_a_row(cards, monkeypatch):
    monkeypatch.setattr("spangate.results.trends.MAX_TASK_TYPES", 2)
    names = ["rare", *["o'dd \"\x00?"] * 2, *[""] * 3]
    some = [replace(cards[0], labels={"task_type": name}) for name in names]
    overview = build_overview(some)
    rows = [(name, headlines.runs) for name, headlines in overview.by_task_type.items()]
    assert rows == [("", 3), (names[1], 2)]
    assert (overview.task_type_count, overview.overall.runs) == (3, 6)
    assert build_overview(some[:1]).by_task_type == {}


def test_the_intervals_of_cost_and_duration_cover_the_truth(cards):
    chance, rounds = random.Random(0), 200
    samples = [
        replace(
            cards[0],
            labels={"round": str(number)},
            case_id=str(case),
            success=chance.random() < ease,
            cost_usd=chance.expovariate(1),
            duration_s=chance.random(),
        )
        for number in range(rounds)
        for case in range(50)
        for ease in [chance.uniform(0.4, 1)] * 4
    ]
    slices = TableFilters(ResultsTable(samples)).select([{"round": str(n)} for n in range(rounds)])
    overviews = build_overviews(slices).values()
    for name, truth in {"cost_per_success": 1 / 0.7, "p95_duration_s": 0.95}.items():
        intervals = [overview.overall.series[name].interval for overview in overviews]
        assert 0.9 <= sum(low <= truth <= high for low, high in intervals) / rounds < 1, name
