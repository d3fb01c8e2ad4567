"""One call is one step, however many spans describe it."""

import pytest
from msgspec.structs import replace

from spangate.assembly import assemble_runs
from tests.assembly.spans import agent, calls, model, models, rows, says, span, the_run, tool

ROOT = agent("a", None, 0, 99)
CACHED = {"gen_ai.usage.cache_read.input_tokens": 60}


def tokens(run):
    return [(step.input_tokens, step.cached_tokens) for step in models(run)]


def test_a_parents_total_is_not_added_to_the_calls_below_it():
    run = the_run(
        model("total", None, 0, 9, tokens=300),
        span("step", "total", 1, 8),
        model("m1", "step", 2, 3, tokens=100),
        model("m2", "step", 4, 5, tokens=200),
    )
    assert tokens(run) == [(100, None), (200, None)]


def test_three_nested_spans_of_one_call_are_merged():
    run = the_run(
        ROOT,
        model("framework", "a", 1, 9, writes=says("Hi")),
        model("router", "framework", 2, 8, tokens=100),
        model("client", "router", 3, 7, tokens=100, more=CACHED),
    )
    assert (tokens(run), run.answer) == ([(100, 60)], "Hi")


def test_a_clients_retries_stay_calls_of_their_own():
    run = the_run(
        ROOT,
        model("outer", "a", 1, 9, tokens=100, writes=says("Hi")),
        model("first", "outer", 2, 3, failed=True, status_message="429"),
        model("second", "outer", 4, 8, tokens=100),
    )
    assert [(step.error_code, step.input_tokens) for step in models(run)] == [
        ("RATE_LIMITED", None),
        (None, 100),
    ]
    assert run.answer == "Hi"


def test_a_model_called_by_a_tool_inside_a_model_span_counts():
    run = the_run(
        model("m", None, 0, 9, tokens=10),
        tool("t", "m", 1, 8, "ask"),
        model("sub", "t", 2, 3, tokens=20),
    )
    assert tokens(run) == [(10, None), (20, None)]


def test_siblings_from_two_instrumentations_are_one_call():
    duplicate = model("duplicate", "a", 2, 8, tokens=100, more=CACHED, scope="client")
    assert tokens(the_run(ROOT, model("m", "a", 1, 9, tokens=100), duplicate)) == [(100, 60)]


def test_equal_calls_side_by_side_stay_apart():
    same_id = {"gen_ai.response.id": "mock"}
    fanned = [model(f"m{n}", "a", 1, 9, tokens=100, more=same_id) for n in range(3)]
    duplicates = [
        model(f"c{n}", "a", 2, 8, tokens=100, more=same_id, scope="client") for n in range(3)
    ]
    assert (
        len(models(the_run(ROOT, *fanned))) == len(models(the_run(ROOT, *fanned, *duplicates))) == 3
    )


def test_equal_calls_one_after_the_other_stay_apart():
    run = the_run(
        ROOT, model("m", "a", 1, 4, tokens=100), model("n", "a", 5, 9, tokens=100, scope="client")
    )
    assert len(models(run)) == 2


@pytest.mark.parametrize(("start", "steps"), [(10, 1), (20, 1), (21, 2), (28, 2)])
def test_duplicates_overlap_for_at_least_half_of_the_shorter_span(start, steps):
    first = model("m", "a", 10, 30, tokens=100)
    second = model("n", "a", start, start + 60, tokens=100, scope="client")
    assert len(models(the_run(ROOT, first, second))) == steps


def test_a_tool_seen_by_the_framework_and_by_its_server_is_one_call():
    run = the_run(
        ROOT,
        tool("t", "a", 1, 9, "get", arguments={"id": 1}),
        tool("mcp", "t", 2, 8, "get", failed=True, scope="mcp"),
    )
    assert calls(run) == [("get", {"id": 1}, False)]


def test_the_whole_copy_of_a_span_beats_a_pruned_one_in_either_order():
    whole = rows([ROOT, tool("t", "a", 1, 2, "get", arguments={"id": 1})])
    pruned = [replace(row, input_json=None) for row in whole]
    for spans in (whole + pruned, pruned + whole):
        assert calls(next(assemble_runs(spans))) == [("get", {"id": 1}, True)]
