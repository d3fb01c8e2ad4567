"""Step logs, and the times in them."""

import random

import pytest

from spangate.readers.timestamps import parse_timestamp
from tests.readers.samples import STEP_LOG, lines, of_kind


def without(key, rows):
    return [{name: value for name, value in row.items() if name != key} for row in rows]


def test_runs_and_their_steps(spans):
    found = spans(lines(STEP_LOG))
    first, second = of_kind(found, "run")
    assert (first.input, first.output, first.duration_s) == ("主题 1", "write done", 2)
    assert second.run_id.startswith("run-2-")
    assert [span.name for span in of_kind(found, "node")] == ["plan", "search", "write"] * 2


def test_order_and_copies_of_lines_change_nothing(spans):
    def by_id(rows):
        return {span.span_id: span for span in spans(lines(rows))}

    chance = random.Random(3)
    for _ in range(20):
        assert by_id(chance.sample(STEP_LOG * 2, 12)) == by_id(STEP_LOG)


def test_a_log_without_run_names_starts_a_run_where_steps_start_again(spans):
    assert len(of_kind(spans(lines(without("run", STEP_LOG))), "run")) == 2


def test_the_same_steps_twice_without_times_are_two_runs(spans):
    once = without("ts", without("run", STEP_LOG[:3]))
    assert len({root.run_id for root in of_kind(spans(lines(once * 2)), "run")}) == 2


def test_a_repeated_step_without_a_time_is_kept(spans):
    line = {"step": 1, "node": "search", "input": "a", "output": "b"}
    assert len(of_kind(spans(lines([line] * 3)), "node")) == 3


def test_one_time_on_every_line_is_no_duration(spans):
    root = spans(lines({**row, "ts": "2027-01-31"} for row in STEP_LOG))[0]
    assert root.duration_s is None


def test_a_failed_step(spans):
    _, step = spans({"step": 1, "node": "fetch", "error": "timed out"})
    assert (step.ok, step.error_code) == (False, "TIMEOUT")


def test_an_ambiguous_date_is_not_guessed(spans, caplog):
    found = spans(lines({**row, "ts": "01/02/2027 09:30"} for row in STEP_LOG))
    assert {span.start_ns for span in found} == {None}
    assert caplog.text.count("file:1: `ts` is not a date") == 1


@pytest.mark.parametrize(
    "time",
    [
        "2023-11-14T22:13:20.25Z",
        "2023-11-14 22:13:20,250",
        "2023/11/14 22:13:20.250000000 UTC",
        "2023-11-15t06:13:20.25+0800",
        "2023-11-14T18:43:20.25-03:30",
        1700000000.25,
        "1700000000.25",
        1700000000250,
        1700000000250000,
        1700000000250000000,
    ],
)
def test_spellings_of_one_time(time):
    assert parse_timestamp(time) == 1_700_000_000_250_000_000


@pytest.mark.parametrize("time", [None, True, -1, 1e30, "2023-13-01", "9999-01-01", "noon", []])
def test_what_is_no_time(time):
    assert parse_timestamp(time) is None


def test_keys_in_another_case_and_numbers_in_quotes(spans):
    typed = [{key.title(): str(value) for key, value in row.items()} for row in STEP_LOG]
    assert spans(lines(typed)) == spans(lines(STEP_LOG))
