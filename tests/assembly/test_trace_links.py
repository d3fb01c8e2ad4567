"""Traces of one run are joined, and those of different runs never are."""

import pytest

from spangate.assembly.trace_links import LINK_COLUMNS, LINK_KINDS, link_traces
from spangate.trajectory import Span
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
    tool,
    user,
)

RANDOM = "call_Zx81kQp07LmB"


def rootless(name, call_id, start=0, goal="Go", **fields):
    """Two model calls, each in a trace of its own."""
    request = asks((call_id, "get", {"run": name}))
    history = [user(goal), request, returns(call_id, "ok")]
    return [
        model(
            f"{name}1",
            None,
            start,
            start + 2,
            reads=history[:1],
            writes=request,
            trace=f"{name}1",
            **fields,
        ),
        model(
            f"{name}2",
            None,
            start + 5,
            start + 7,
            reads=history,
            writes=says(name),
            trace=f"{name}2",
            **fields,
        ),
    ]


def outline(found):
    return [
        ([call.input["run"] for call in run.tool_calls], run.answer, run.complete) for run in found
    ]


WHOLE = [(["a"], "a", True), (["b"], "b", True)]


def test_overlapping_runs_are_linked_by_their_own_ids():
    found = runs(*rootless("a", RANDOM), *rootless("b", RANDOM + "2", start=1))
    assert outline(found) == WHOLE
    assert [run.run_id for run in found] == ["a1", "b1"]


def test_a_recurring_id_links_by_the_opening_message():
    for call_id in ("call_1", "functions.get_weather:0", RANDOM):
        spans = [*rootless("a", call_id), *rootless("b", call_id, start=1, goal="Stop")]
        assert outline(runs(*spans)) == WHOLE


def test_trials_of_one_task_link_if_they_take_turns():
    assert outline(runs(*rootless("a", "call_1"), *rootless("b", "call_1", start=10))) == WHOLE


@pytest.mark.parametrize("call_id", ["call_0", None])
def test_one_id_or_none_for_every_turn(call_id):
    history, spans = [user("Go")], []
    for n in range(4):
        reply = asks((call_id, "get", {"run": n})) if n < 3 else says("a")
        spans.append(
            model("m", None, 10 * n, 10 * n + 1, reads=history, writes=reply, trace=f"t{n}")
        )
        history = [*history, reply, returns(call_id, "ok")]
    assert outline(runs(*spans)) == [([0, 1, 2], "a", True)]


def test_ambiguous_results_are_not_linked_and_their_runs_are_incomplete():
    spans = [
        *rootless("a", "call_1"),
        *rootless("b", "call_1", start=1),
        *rootless("c", "call_1", start=20),
    ]
    assert [run.complete for run in runs(*spans)] == [False] * 4 + [True]


def test_a_request_that_failed_and_was_sent_again_stays_in_its_run():
    first, last = rootless("a", "call_1")
    failed = model(
        "f",
        None,
        3,
        4,
        trace="f",
        failed=True,
        more={"gen_ai.input.messages": last.attributes["gen_ai.input.messages"]},
    )
    [run] = runs(first, failed, last)
    assert ([step.ok for step in models(run)], run.crashed) == ([True, False, True], False)


def test_two_instrumentations_without_a_root_make_one_run():
    duplicates = rootless("a", "call_1", scope="other", tokens=9)
    for duplicate in duplicates:
        duplicate.trace_id += "x"
    [run] = runs(*rootless("a", "call_1", tokens=9), *duplicates)
    assert (len(models(run)), calls(run)) == (2, [("get", {"run": "a"}, True)])


def test_a_tool_span_in_its_own_trace_joins_by_its_id():
    [run] = runs(*rootless("a", RANDOM), tool("t", None, 3, 4, "get", RANDOM, trace="t"))
    assert [call.span_id for call in run.tool_calls] == ["t"]


def test_a_run_that_resumes_after_an_approval_is_one_run():
    first, last = rootless("a", RANDOM)
    first.parent_id, last.parent_id = "p", "q"
    [run] = runs(
        agent("p", None, 0, 3, trace="a1"), first, agent("q", None, 4, 9, trace="a2"), last
    )
    assert outline([run]) == WHOLE[:1]


def test_the_next_turn_of_a_session_is_another_run():
    session = {"gen_ai.conversation.id": "s"}
    history = [
        user("Go"),
        asks((RANDOM, "get", {})),
        returns(RANDOM, "ok"),
        says("a"),
        user("More"),
    ]
    later = model("n", None, 20, 22, reads=history, writes=says("b"), trace="n", more=session)
    found = runs(*rootless("a", RANDOM, more=session), later)
    assert [(run.session, run.goal, run.complete) for run in found] == [
        ("s", "Go", True),
        ("s", "More", True),
    ]


def test_duplicates_without_a_parent_never_link_two_runs():
    spans = []
    for name, start in (("a", 0), ("b", 1)):
        spans.append(agent("root", None, start, 20, trace=name))
        for call in rootless(name, "call_1", start, tokens=9):
            call.trace_id, call.parent_id = name, "root"
            spans.append(call)
        spans += rootless(name, "call_1", start, tokens=9, scope="client")
    found = runs(*spans)
    assert outline(found) == WHOLE
    assert [len(models(run)) for run in found] == [2, 2]


def test_linking_needs_only_the_link_columns():
    whole = rows([*rootless("a", RANDOM), *rootless("b", "call_1")])
    narrow = [
        Span(**{c: getattr(row, c) for c in LINK_COLUMNS})
        for row in whole
        if row.kind in LINK_KINDS
    ]
    assert link_traces([[row] for row in narrow]) == {
        "a1": "a1",
        "a2": "a1",
        "b1": "b1",
        "b2": "b1",
    }
