"""Roots, order, completeness and the facts of a run."""

import pytest

from spangate.assembly.runs import assemble_runs
from spangate.trajectory import Span
from tests.assembly.spans import (
    agent,
    asks,
    calls,
    model,
    returns,
    runs,
    says,
    span,
    the_run,
    tool,
    user,
)


def test_a_missing_parent_keeps_the_run_together_but_incomplete():
    run = the_run(tool("c", "b", 2, 3, "search"), agent("a", None, 0, 9))
    assert [call.name for call in run.tool_calls] == ["search"]
    assert not run.complete


@pytest.mark.parametrize(
    ("above", "complete"),
    [
        ([agent("p", "remote", 0, 9)], True),
        ([span("p", "remote", 0, 9)], True),
        ([agent("p", "http", 0, 9), span("http", "gone", 0, 9), agent("proxy", None, 0, 9)], True),
        ([], False),
    ],
    ids=["agent", "application span", "behind a gateway", "killed"],
)
def test_an_absent_parent_is_fine_only_above_the_agent(above, complete):
    assert the_run(*above, model("m", "p", 1, 2), tool("t", "p", 3, 4, "a")).complete is complete


def test_calls_straight_under_a_parent_known_to_be_remote_are_complete():
    assert the_run(model("m", "caller", 1, 2, remote_parent=True)).complete


def test_dropped_attributes_count_only_on_spans_that_matter():
    root = agent("a", None, 0, 9)
    assert not the_run(root, model("m", "a", 1, 2, dropped=True)).complete
    assert the_run(root, model("m", "a", 1, 2), span("GET", "m", 1, 2, dropped=True)).complete


def test_spans_that_are_each_others_parents_do_not_hang():
    run = the_run(model("a", "b", 0, 5), model("b", "a", 1, 2), tool("c", "c", 3, 4, "x"))
    assert not run.complete


def test_a_trace_without_a_model_or_a_tool_is_no_run():
    assert runs(agent("a", None, 0, 9), span("GET", None, 0, 1, trace="t2")) == []


def test_parallel_calls_share_a_turn_and_calls_in_a_row_do_not():
    stock, price = ("s", "stock", {}), ("p", "price", {})
    together = the_run(
        agent("a", None, 0, 9),
        model("m", "a", 1, 2, writes=asks(stock, price)),
        tool("t1", "a", 3, 4, "price", "p"),
        tool("t2", "a", 5, 6, "stock", "s"),
    )
    apart = the_run(
        agent("a", None, 0, 9),
        model("m1", "a", 1, 2, writes=asks(stock)),
        tool("t1", "a", 3, 4, "stock", "s"),
        model("m2", "a", 5, 6, writes=asks(price)),
        tool("t2", "a", 7, 8, "price", "p"),
    )
    assert [(step.number, step.turn) for step in together.steps] == [(1, 1), (2, 2), (3, 2)]
    assert [step.turn for step in apart.steps] == [1, 2, 3, 4]


def test_without_a_request_only_overlapping_calls_share_a_turn():
    run = the_run(
        agent("a", None, 0, 20),
        tool("t1", "a", 1, 8, "long"),
        tool("t2", "a", 2, 3, "short"),
        tool("t3", "t1", 4, 5, "nested"),
        tool("t4", "a", 6, 7, "late"),
        tool("t5", "a", 9, 10, "after"),
    )
    assert [call.turn for call in run.tool_calls] == [1, 1, 2, 1, 3]


def test_a_coarse_clock_does_not_mix_up_the_order():
    run = the_run(
        agent("a", None, 1, 1),
        model("z", "a", 1, 1, tokens=10, writes=asks(("1", "first", {}), ("2", "second", {}))),
        tool("b", "a", 1, 1, "second", "2"),
        tool("c", "a", 1, 1, "first", "1"),
        model("d", "a", 1, 1, tokens=20, writes=says("Done.")),
    )
    assert [step.span_id for step in run.steps] == ["z", "c", "b", "d"]


def test_the_goal_is_this_turns_message_and_the_answer_the_last_text():
    history = [user("Hello"), says("Hi!"), user("Refund it")]
    run = the_run(
        span("app", None, 0, 9), model("m", "app", 1, 2, reads=history, writes=says("Done.\n"))
    )
    assert (run.goal, run.answer, run.answer_lost) == ("Refund it", "Done.", False)


def test_a_model_call_inside_a_tool_is_not_the_answer():
    run = the_run(
        agent("a", None, 0, 9),
        tool("t", "a", 1, 5, "summarise"),
        model("m", "t", 2, 3, writes=says("x")),
    )
    assert run.answer is None


def test_only_a_failure_that_reaches_the_agent_is_a_crash():
    failed = tool("t", "a", 1, 2, "pay", failed=True, status_message="403 Forbidden")
    assert not the_run(agent("a", None, 0, 9), failed).crashed
    run = the_run(agent("a", None, 0, 9, failed=True), failed)
    assert run.crashed
    assert run.tool_calls[0].error_code == "PERMISSION_DENIED"


def test_case_trial_labels_and_reward_come_from_any_span():
    given = {
        "test.case.name": "refund",
        "spangate.trial": "2",
        "spangate.reward": 1,
        "tenant.id": "acme",
    }
    resource = {"vcs.ref.head.revision": "abc"}
    run = the_run(
        span("test", None, 0, 9, given),
        agent("a", "test", 1, 8, resource=resource),
        model("m", "a", 2, 3),
    )
    assert (run.case_id, run.trial, run.reward, run.duration_s) == ("refund", 2, 1.0, 0.007)
    assert run.labels == {"commit": "abc", "tenant": "acme", "model": "m"}


def test_one_trace_may_hold_several_tasks():
    def batch(*names):
        spans = [span("batch", None, 0, 99)]
        for n, name in enumerate(names):
            spans.append(agent(f"a{n}", "batch", 10 * n + 1, 10 * n + 9, called=name))
            spans.append(model(f"m{n}", f"a{n}", 10 * n + 2, 10 * n + 3))
        return runs(*spans)

    assert [(run.run_id, run.complete) for run in batch("x", "x")] == [
        ("t1-1", True),
        ("t1-2", True),
    ]
    assert [run.run_id for run in batch("researcher", "writer")] == ["t1"]


def test_test_cases_in_one_trace_are_runs_of_their_own():
    spans = [span("session", None, 0, 99)]
    for n, case in enumerate("ab"):
        spans.append(span(case, "session", 10 * n + 1, 10 * n + 9, {"test.case.name": case}))
        spans.append(tool(f"t{n}", case, 10 * n + 2, 10 * n + 3, f"tool_{case}"))
    assert [(run.case_id, run.tool_calls[0].name) for run in runs(*spans)] == [
        ("a", "tool_a"),
        ("b", "tool_b"),
    ]


def test_the_turns_of_one_test_case_are_one_run():
    spans = [span("test", None, 0, 99, {"test.case.name": "chat"})]
    for n in (10, 20):
        spans += [agent(f"a{n}", "test", n, n + 5), model(f"m{n}", f"a{n}", n + 1, n + 2)]
    assert len(the_run(*spans).steps) == 2


def test_an_agents_total_is_kept_apart_and_only_if_no_call_has_tokens():
    total = agent("a", None, 0, 9, more={"gen_ai.usage.input_tokens": 300})
    itemised = the_run(total, span("step", "a", 1, 8), model("m", "step", 2, 3, tokens=100))
    assert not itemised.usage_totals
    assert [s.input_tokens for s in the_run(total, tool("t", "a", 1, 2, "x")).usage_totals] == [300]


def test_tools_get_the_schema_that_the_model_was_offered():
    schema = {"type": "object", "required": ["id"]}
    offer = {"gen_ai.tool.definitions": [{"name": "get", "parameters": schema}]}
    run = the_run(
        agent("a", None, 0, 9), model("m", "a", 1, 2, more=offer), tool("t", "a", 3, 4, "get")
    )
    assert run.tool_calls[0].schema_json == '{"type":"object","required":["id"]}'


def test_a_transcripts_rows_keep_their_order_without_times():
    def row(sequence, kind, parent):
        return Span(
            "t",
            f"s{9 - sequence}",
            parent,
            kind,
            run_id="r",
            sequence=sequence,
            dialect="transcript",
        )

    rows = [
        row(0, "run", None),
        row(1, "user", "s9"),
        row(2, "model", "s9"),
        row(3, "tool", "s7"),
        row(4, "tool", "s7"),
    ]
    [run] = assemble_runs(reversed(rows))
    assert [(step.kind, step.turn) for step in run.steps] == [
        ("user", 1),
        ("model", 2),
        ("tool", 3),
        ("tool", 3),
    ]
    assert run.complete
    assert run.spans[0].kind == "run"


def test_a_run_of_fifty_thousand_steps_nested_and_with_one_call_id():
    spans = [Span("t", "s0", None, "agent", start_ns=1, end_ns=10**9, dialect="genai")]
    for n in range(1, 50_001):
        spans.append(
            Span(
                "t",
                f"s{n}",
                f"s{n - 1}",
                "tool",
                "x",
                2 * n,
                2 * n + 1,
                call_id="1",
                dialect="genai",
            )
        )
        if n % 2:
            spans[-1].kind, spans[-1].asked_ids, spans[-1].asked_names = "model", ("1",), ("x",)
    [run] = assemble_runs(spans)
    assert (len(run.steps), len(run.tool_calls), run.complete) == (50_000, 25_000, True)


def test_a_result_without_its_call_makes_the_run_incomplete():
    history = [user("Go"), asks(("c", "pay", {})), returns("c", "paid")]
    run = the_run(
        agent("a", None, 0, 9), model("m", "a", 1, 2, reads=history, writes=says("Done."))
    )
    assert not run.complete
    assert calls(run) == []


def test_every_label_is_kept_with_the_standard_ones_first():
    own = {"spangate.zone": "b", "spangate.region": "eu", "spangate.seed": 7, "spangate.none": None}
    facts = {"spangate.reward": 1, "spangate.trial": 2, "spangate.run.id": "r", "other": "x"}
    root = agent("a", None, 0, 9, more={**own, **facts, "spangate.tenant": "acme"})
    labels = the_run(root, model("m", "a", 1, 2)).labels
    assert list(labels.items()) == [
        ("tenant", "acme"),
        ("model", "m"),
        ("region", "eu"),
        ("seed", "7"),
        ("zone", "b"),
    ]


def test_the_seed_that_the_runner_sets_is_no_label():
    root = agent("a", None, 0, 9, more={"spangate.invocation": "i", "spangate.seed": 7})
    assert the_run(root, model("m", "a", 1, 2)).labels == {"invocation": "i", "model": "m"}
