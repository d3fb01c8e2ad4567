"""Spans from our decorators, alone and mixed with a framework's spans."""

from itertools import count

import pytest
from msgspec.structs import replace

from spangate.assembly.runs import assemble_runs
from spangate.jsonutil import dump
from spangate.trajectory import Span
from tests.assembly.spans import EPOCH_NS, REDACTOR, agent, asks, calls, model, models, rows, tool


class Process:
    """Makes spans as one process of the SDK does: numbered in the order in which they end."""

    def __init__(self, run_id="r", name="p", trace="t1"):
        self.shared = {
            "run_id": run_id,
            "process": name,
            "dialect": "spangate",
            "scope": "spangate",
        }
        self.trace, self.numbers = trace, count()

    def __call__(self, kind, name, parent, start, end, facts=None, **fields):
        times = (EPOCH_NS + start * 10**6, EPOCH_NS + end * 10**6)
        row = Span(self.trace, name, parent, kind, name, *times, **self.shared, **fields)
        row.sequence, row.attributes_json = next(self.numbers), facts and dump(facts)
        return REDACTOR.span(row)


@pytest.fixture
def whole():
    row = Process()
    return [
        row("tool", "read", "root", 1, 2, {"spangate.tenant": "acme"}),
        row("tool", "write", "root", 3, 4),
        row("finish", "finish", "root", 5, 5, {"spangate.claim": True}, output_json='"Fixed."'),
        row(
            "run",
            "root",
            "remote",
            0,
            9,
            {"spangate.tenant": "acme", "spangate.acceptance": ["tests"]},
            case_id="c",
            trial=0,
        ),
    ]


def test_a_whole_run(whole):
    [run] = assemble_runs(whole)
    assert (run.run_id, run.case_id, run.trial, run.complete) == ("r", "c", 0, True)
    assert (run.answer, run.claim, run.acceptance) == ("Fixed.", True, ("tests",))
    assert (run.labels, run.duration_s) == ({"tenant": "acme"}, 0.009)


@pytest.mark.parametrize("lost", range(4))
def test_any_lost_span_makes_the_run_incomplete(whole, lost):
    del whole[lost]
    [run] = assemble_runs(whole)
    assert (run.complete, run.crashed, run.labels) == (False, False, {"tenant": "acme"})


def test_verifiers_and_feedback_join_from_other_traces(whole):
    verifier = Process(name="q", trace="t2")("verifier", "tests", None, 20, 30)
    feedback = Process(name="s", trace="t3")(
        "feedback", "f", None, 999, 999, {"spangate.undone": True}
    )
    [run] = assemble_runs([feedback, verifier, *whole])
    assert (run.steps[-1].name, run.undone, run.complete, run.duration_s) == (
        "tests",
        True,
        True,
        0.009,
    )
    assert list(assemble_runs([feedback])) == []


def test_a_frameworks_spans_go_to_the_run_above_them():
    one, other = Process("one"), Process("other")
    roots = [one("run", "r1", None, 0, 9), other("run", "r2", None, 1, 9)]
    foreign = rows(
        [agent("a", "r1", 2, 8), tool("t1", "a", 3, 4, "x"), tool("t2", "r2", 3, 4, "y")]
    )
    found = {
        run.run_id: [call.name for call in run.tool_calls] for run in assemble_runs(roots + foreign)
    }
    assert found == {"one": ["x"], "other": ["y"]}


@pytest.mark.parametrize(
    ("parent", "known_as"),
    [("t", "save"), ("root", "save"), ("t", "files_put")],
    ids=["nested", "sibling", "renamed"],
)
def test_a_decorated_tool_inside_a_frameworks_is_one_call_and_ours_wins(parent, known_as):
    row = Process()
    ours = [
        row("tool", "save", parent, 4, 5, access="writes", input_json='{"n":1}'),
        row("run", "root", None, 0, 9),
    ]
    theirs = [
        model("m", "root", 1, 2, writes=asks(("c", known_as, {"n": 1}))),
        tool("t", "root", 3, 6, known_as, "c", {"n": 1}),
    ]
    [run] = assemble_runs(ours + rows(theirs))
    assert [(call.name, call.access, call.call_id) for call in run.tool_calls] == [
        ("save", "writes", "c")
    ]
    assert run.complete


def test_a_decorated_model_function_takes_what_the_clients_span_knows():
    row = Process()
    ours = [row("model", "choose", "root", 1, 4, output_json="7"), row("run", "root", None, 0, 9)]
    [run] = assemble_runs(ours + rows([model("client", "choose", 2, 3, tokens=100)]))
    assert [(step.name, step.input_tokens) for step in models(run)] == [("choose", 100)]


def test_a_request_that_was_refused_approval_is_not_a_call():
    row = Process()
    asked = {"asked_ids": ("c",), "asked_names": ("deploy",)}
    spans = [
        row("model", "m1", "root", 1, 2, **asked),
        row("approval", "deploy", "root", 3, 4, ok=False),
        row("model", "m2", "root", 5, 6, answered_ids=("c",), answered_codes=("OK",)),
        row("run", "root", None, 0, 9),
    ]
    assert calls(next(assemble_runs(spans))) == []
    spans[1] = replace(spans[1], ok=True)
    assert calls(next(assemble_runs(spans))) == [("deploy", None, True)]
