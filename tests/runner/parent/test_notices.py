"""A mistake in the options or the cases is named, and not left to look like the agent's."""

import pytest

import spangate
from spangate import Case, Suite


def run(tmp_path, agent, case, **options):
    return spangate.run_suite(Suite(cases=(case,)), agent, trials=1, store=tmp_path, **options)


@pytest.mark.parametrize(
    "agent, is_named",
    [
        (lambda task: task.params.get("model", "large"), True),
        (lambda task: task.params["modle"], False),
        (lambda task: {**task.params}, False),
        (lambda task: [*task.params.values()], False),
    ],
)
def test_a_parameter_that_the_agent_never_reads(tmp_path, agent, is_named):
    results = run(tmp_path, agent, Case("a"), vary={"modle": ["large", "small"]})
    assert any("task.params['modle']" in notice for notice in results.notices) is is_named


def test_a_variant_that_crashes(tmp_path):
    results = run(tmp_path, lambda task: 1 / task.params["n"], Case("a"), vary={"n": [1, 0]})
    assert any("n=0 crashed" in n and "ZeroDivisionError" in n for n in results.variants.notes)


def test_a_request_and_replies_under_other_headings(tmp_path):
    case = Case("a", data={"question": "Where is it?", "user_replies": "A-1"})
    goal, user = run(tmp_path, lambda task: task.ask("Which order?"), case).notices
    assert "question, user_replies" in goal and "no case has a `user`" in user


@pytest.mark.parametrize(("decorator", "passed"), [("", None), ("@spangate.tool", True)])
def test_an_agent_whose_calls_cannot_be_seen_passes_no_limit_on_them(project, decorator, passed):
    project.agent(f"{decorator}\ndef send(): ...\ndef solve(task): return 'Done.'")
    project.suite({"id": "limited", "forbidden": ["send"]}, "free", defaults={"says": ["done"]})
    cards = project.cards()
    assert (cards["limited"]["passed"], cards["free"]["passed"]) == (passed, True)
    assert project.cards("--command", "echo Done.", agent=None)["limited"]["passed"] is None
