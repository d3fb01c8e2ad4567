"""The report's filters, and the figures and lists of runs under several of them at once."""

from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from spangate.results.breakdowns import build_histograms, count_layers_by_slice
from spangate.results.filters import TIME_WINDOWS_S, TableFilters
from spangate.results.run_lists import interleave_failures, list_runs, list_trials
from spangate.results.summary import summarize, summarize_slices
from spangate.results.table import ResultsTable
from spangate.results.trends import build_overviews
from tests.report.html.traffic import grade_traffic


@pytest.fixture(scope="module")
def cards():
    return grade_traffic()


def select_all(cards):
    return TableFilters(ResultsTable(cards)).select([{}])


def passes(card, filters, newest_ns):
    return all(
        card.start_ns >= newest_ns - TIME_WINDOWS_S[value] * 10**9
        if name == "time"
        else card.labels.get(name, "(unknown)") == value
        for name, value in filters.items()
    )


def test_labels_with_few_values_are_offered_after_the_usual_ones(cards):
    def label(number):
        own = {"region": "eu" if number % 3 else "us", "request": str(number), "team": "a"}
        usual = {"tenant": str(number), "commit": str(number % 2), "page": str(number % 2)}
        return own | usual | ({"beta": "yes"} if number < 2 else {})

    table = ResultsTable([replace(cards[0], labels=label(number)) for number in range(30)])
    filters = TableFilters(table, reserved=["page"])
    assert filters.choices == {
        "tenant": [str(number) for number in range(30)],
        "beta": ["(unknown)", "yes"],
        "region": ["eu", "us"],
    }
    assert list(filters.choices) == ["tenant", "beta", "region"]
    assert {"request", "team", "commit", "model", "time"} <= filters.names
    assert "page" not in filters.names


def test_each_choice_lists_the_runs_that_pass_it(cards):
    filters, newest_ns = TableFilters(ResultsTable(cards)), max(card.start_ns for card in cards)
    assert {key: sorted(each) for key, each in filters.list_passing_runs().items()} == {
        (name, value): [n for n, card in enumerate(cards) if passes(card, {name: value}, newest_ns)]
        for name, values in filters.choices.items()
        for value in values
    }


@pytest.mark.parametrize(
    "query",
    [
        summarize_slices,
        build_overviews,
        count_layers_by_slice,
        partial(build_histograms, column="cost_usd"),
        list_trials,
    ],
)
def test_overlapping_selections_get_the_figures_of_their_own_runs(cards, query):
    choices = [{}, {"model": "nobody's"}, {"model": "small"}, {"model": "small", "time": "week"}]
    together = query(TableFilters(ResultsTable(cards)).select(choices))
    newest_ns = max(card.start_ns for card in cards)
    assert sorted(together) == [0, 2, 3]
    for number, found in together.items():
        own = [card for card in cards if passes(card, choices[number], newest_ns)]
        assert found == query(select_all(own))[0]


def test_layers_add_up_to_the_failures_and_the_waste(cards):
    summary, layers = summarize(cards), count_layers_by_slice(select_all(cards))[0]
    assert sum(each.runs for each in layers) == summary.failed
    assert sum(each.wasted_cost or 0 for each in layers) == pytest.approx(summary.wasted_cost)


@given(st.lists(st.none() | st.just(0) | st.floats(1e-9, 1e9), max_size=200), st.booleans())
def test_a_histogram_counts_each_known_value_once(cards, values, whole):
    column, known = "total_steps" if whole else "cost_usd", [v for v in values if v is not None]
    some = [replace(cards[0], **{column: v and (int(v) if whole else v)}) for v in values]
    found = build_histograms(select_all(some), column).get(0)
    assert sum(found.counts if found else ()) == len(known)
    assert not found or (len(found.counts) <= 25 and min(found.counts) >= 0)
    assert not (found and whole) or found.width >= 1


def test_lists_are_newest_first_and_a_code_leads_with_its_first_deviations(cards):
    blind = next(card for card in cards if card.first_deviation and card.passed is False)
    code = blind.first_deviation.code
    some = [
        replace(blind, start_ns=1),
        replace(blind, start_ns=3, first_deviation=None, passed=True),
        replace(blind, start_ns=2, case_id=None),
        replace(blind, start_ns=None, first_deviation=None, findings=[]),
    ]

    def lists(kind):
        return {name: list(each) for name, each in list_runs(select_all(some), kind)[0].items()}

    assert lists("all") == {"": [1, 2, 0, 3]}
    assert lists("verdict") == {"passed": [1], "failed": [2, 0, 3]}
    assert lists("layer") == {blind.first_deviation.layer: [2, 0], "unexplained": [3]}
    assert lists("code")[code] == [2, 0, 1]
    assert lists("case") == {blind.case_id: [0, 1, 3]}
    assert list(interleave_failures(ResultsTable(some)).list_positions()) == [2, 3, 0, 1]
