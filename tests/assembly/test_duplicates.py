"""One call is one step, however many spans describe it."""

import random

import pytest
from msgspec.structs import replace

from spangate.assembly.runs import assemble_runs
from tests.assembly.spans import (
    agent,
    asks,
    calls,
    model,
    models,
    returns,
    rows,
    runs,
    says,
    span,
    the_run,
    tool,
    user,
)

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


RESPONSE = {"gen_ai.response.id": "chatcmpl-9Zx81Kq4Lm"}
CALL = ("call_7Hq2LmX9aB1", "refund", {"order": 1})


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ({"tokens": 104}, {"tokens": 100}, (100, None)),
        ({}, {"tokens": 100}, (100, None)),
        ({"tokens": 100}, {}, (100, None)),
        ({"tokens": 100, "more": CACHED}, {"tokens": 40}, (100, 60)),
        (
            {"tokens": 700, "more": RESPONSE | {"gen_ai.usage.output_tokens": 90}},
            {"tokens": 100, "more": RESPONSE},
            (100, None),
        ),
    ],
    ids=["estimated", "outer has none", "inner has none", "without the cache", "same id"],
)
def test_figures_that_differ_or_are_missing(outer, inner, expected):
    first, second = model("m", "a", 1, 9, **outer), model("n", "a", 2, 8, scope="client", **inner)
    assert tokens(the_run(ROOT, first, second)) == [expected]


# Each makes the second of two calls that run side by side another call.
DIFFERENCES = {
    "size": {"tokens": 150},
    "model": {"more": {"gen_ai.request.model": "m-mini"}},
    "prompt": {"reads": [user("Is it safe?")]},
    "reply": {"writes": says("No.")},
    "reply, with equal counts": {"writes": says("No."), "tokens": 100},
    "request": {"writes": asks(CALL)},
    "response id": {"more": {"gen_ai.response.id": "chatcmpl-5Tb72Jr3Nn"}},
    "outcome": {"failed": True},
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_calls_that_only_look_alike_stay_apart(difference):
    same = {"reads": [user("Is it due?")], "writes": says("Yes."), "tokens": 100}
    first = model("m", "a", 1, 9, more=RESPONSE, **same)
    for changes, count in (({}, 1), (DIFFERENCES[difference], 2)):
        second = model("n", "a", 2, 8, scope="client", **same | {"tokens": 102} | changes)
        assert len(models(the_run(ROOT, first, second))) == count


def test_times_alone_join_neither_a_short_call_nor_another_trace():
    assert len(models(the_run(ROOT, model("m", "a", 1, 90), model("n", "a", 2, 8, scope="x")))) == 2
    assert len(runs(model("m", None, 1, 9), model("n", None, 2, 8, scope="x", trace="t2"))) == 2


@pytest.mark.parametrize("seed", range(200))
def test_each_real_call_is_one_step(seed):
    """Calls of one size run side by side or in a row, and a second library reports some again."""
    chance = random.Random(seed)
    spans, expected, start = [agent("a", None, 0, 10**6)], [], 1
    for number in range(chance.randint(1, 8)):
        end = start + chance.randint(200, 260)
        reply = says(f"Reply {number}")
        response = {"gen_ai.response.id": f"chatcmpl-9Zx81Kq{number}"}
        scopes = chance.choice([["framework"], ["client"], ["framework", "client"]])
        for depth, scope in enumerate(scopes):
            is_nested = depth and chance.random() < 0.3
            spans.append(
                model(
                    f"{scope}{number}",
                    f"framework{number}" if is_nested else "a",
                    start + depth * chance.randint(0, 5),
                    end - depth * chance.randint(0, 5),
                    writes=reply,
                    tokens=chance.choice([None, 0, 500, 500 + chance.randint(-20, 20)]),
                    more=chance.choice([response, {}]),
                    scope=scope,
                )
            )
        expected.append([reply])
        start = chance.choice([start, start + 3, end + 1])
    chance.shuffle(spans)
    assert sorted((step.output for step in models(the_run(*spans))), key=str) == expected


def test_a_response_with_a_span_for_each_block_is_one_call():
    blocks = [says("Refunding."), asks(CALL)]
    spans = [
        model(f"m{n}", "a", n + 1, n + 2, writes=block, tokens=100, more=RESPONSE)
        for n, block in enumerate(blocks)
    ]
    run = the_run(ROOT, *spans)
    assert (tokens(run), calls(run)) == ([(100, None)], [("refund", {"order": 1}, None)])


def test_a_mock_that_repeats_its_id_makes_a_call_each_time():
    spans = [model(f"m{n}", "a", 2 * n, 2 * n + 1, tokens=100, more=RESPONSE) for n in (1, 2)]
    assert len(models(the_run(ROOT, *spans))) == 2


def test_a_continued_run_that_repeats_an_earlier_request_made_it_once():
    history = [user("Refund it."), asks(CALL), returns(CALL[0], "done")]
    run = the_run(
        model("m", None, 1, 2, reads=history[:1], writes=asks(CALL)),
        model("n", None, 3, 4, reads=history, writes=asks(CALL, ("c", "notify", {})), trace="t2"),
    )
    assert [call.name for call in run.tool_calls] == ["refund", "notify"]
