"""A `RunContext` computes each analysis on first use, however it was made."""

import pytest

from spangate import Run, RunContext, Suite
from spangate.suite import Case
from spangate.trajectory import Step
from tests.builders import call, node, run_of, suite_of


def test_one_that_is_made_from_steps_has_every_analysis():
    steps = run_of(call("look"), call("look"), call("pay", error="TIMEOUT")).steps
    case = suite_of(expected=[{"tool": "pay"}]).defaults
    run = RunContext(run_id="", steps=steps, tool_calls=steps, case=case, suite=Suite())
    assert isinstance(run, Run)
    assert [each.number for each in (*run.repeats, *run.failed_calls)] == [2, 3]
    assert run.path.ok is False


def test_an_analysis_cannot_be_passed_in():
    with pytest.raises(TypeError):
        RunContext(run_id="", steps=(), tool_calls=(), case=Case(), suite=Suite(), loops=())


def test_an_analysis_runs_only_when_it_is_read_and_only_once():
    compared = []

    def similarity(earlier, later):
        compared.append(later)
        return 1.0

    texts = "demand is high", "buyers want more", "sales keep rising"
    run = RunContext.build(run_of(*(node("n", text) for text in texts)), Suite(), similarity)
    assert (run.failed_calls, compared) == ([], [])
    assert len(run.loops) == len(run.loops) == 1
    assert compared == list(texts[1:])


def test_excusing_the_path_leaves_the_original_as_it_was():
    run = RunContext.build(run_of(call("a")), suite_of(reference=[{"tool": "b"}]))
    excused = run.excuse_path()
    assert (run.off_path, excused.off_path) == (True, False)
    assert excused.path.ok is False


def test_raw_arguments_are_compared_with_unredacted_expected_ones():
    suite = suite_of(expected=[{"tool": "mail", "args": {"to": "ann@example.com"}}])
    steps = [Step("", "", None, "tool", "mail", input_json='{"to":"ann@example.com"}', number=1)]
    raw = Run(run_id="", steps=steps, tool_calls=steps)
    assert RunContext.build(raw, suite, raw=True).path.ok is True
    assert RunContext.build(run_of(call("mail", to="ann@example.com")), suite).path.ok is True
