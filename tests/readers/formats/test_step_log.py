"""Step logs."""

import random

from tests.readers.samples import STEP_LOG, lines, of_kind


def without(key, rows):
    return [{name: value for name, value in row.items() if name != key} for row in rows]


def test_runs_and_their_steps(spans):
    found = spans(lines(STEP_LOG))
    first, second = of_kind(found, "run")
    assert (first.input, first.output, first.duration_s) == ("主题 1", "write done", 2)
    assert second.run_id.startswith("run-2-")
    assert [span.name for span in of_kind(found, "node")] == ["plan", "search", "write"] * 2


def test_order_and_duplicate_lines_change_nothing(spans):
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


def test_one_time_on_every_line_gives_no_duration(spans):
    root = spans(lines({**row, "ts": "2027-01-31"} for row in STEP_LOG))[0]
    assert root.duration_s is None


def test_a_failed_step(spans):
    _, step = spans({"step": 1, "node": "fetch", "error": "timed out"})
    assert (step.ok, step.error_code) == (False, "TIMEOUT")


def test_an_ambiguous_date_is_not_guessed(spans, caplog):
    found = spans(lines({**row, "ts": "01/02/2027 09:30"} for row in STEP_LOG))
    assert {span.start_ns for span in found} == {None}
    assert caplog.text.count("file:1: `ts` is not a date") == 1


def test_keys_in_another_case_and_numbers_in_quotes(spans):
    typed = [{key.title(): str(value) for key, value in row.items()} for row in STEP_LOG]
    assert spans(lines(typed)) == spans(lines(STEP_LOG))
