"""`spangate.run_suite`."""

import asyncio
import subprocess
import sys
import threading
from functools import partial

import pytest

import spangate
from spangate import Case, InputError, Suite
from spangate.runner.parent import scheduler

SUITE = Suite(cases=tuple(Case(id=name, says=("done",)) for name in "ab"))

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


LOCK = threading.Lock()  # which cannot be copied, so `solve` has to be imported


def solve(task):
    with LOCK:
        return "done"


def test_a_function_of_a_test_module_is_imported_and_can_resume():
    results = spangate.run_suite(SUITE, solve, trials=1, case="a")
    assert results and isinstance(results, spangate.Evaluation)
    assert repr(results) == "<SuiteResults 1 of 1 run passed>"
    assert spangate.evaluate(results.store).runs == results.runs
    assert spangate.run_suite(SUITE, solve, resume=True).invocation == results.invocation


def test_a_closure_keeps_its_traced_tools_inside_an_event_loop():
    @spangate.tool(reads="name")
    async def fetch(name):
        return "done"

    async def agent(task):
        try:
            return await fetch("x")
        except TimeoutError:
            return await fetch("x")

    async def main():
        return spangate.run_suite(SUITE, agent, trials=1, faults="timeout")

    cards = asyncio.run(main()).runs
    assert [(c.passed, c.calls_by_tool, c.faults) for c in cards] == [
        (True, {"fetch": 2}, ["timeout"])
    ] * 2


def test_values_keep_their_types():
    def agent(task):
        return "done" if task.params["careful"] is True else "lost"

    results = spangate.run_suite(
        SUITE, agent, vary={"careful": (True, False)}, min_pass_rate=0.5, trials=1
    )
    assert [(row.variant, row.pass_rate.mean) for row in results.variants.variants] == [
        ("careful=true", 1),
        ("careful=false", 0),
    ]
    assert not results and "careful=false is under min_pass_rate" in repr(results)
    assert "2 variants" in results._repr_html_()
    assert spangate.compare(results, by="careful", reference=True).values[0].passed.delta == -1


def test_a_baseline_gives_the_verdict_that_gate_repeats():
    def say(word, task):
        return word

    results = spangate.run_suite(SUITE, partial(say, "lost"), against=lambda task: "done")
    assert results.verdict.blocked and results.exit_code == 4 and not results
    assert spangate.gate(results.baseline, results).blocks == results.verdict.blocks
    assert spangate.compare(results.baseline, results).values[0].passed.delta == -1


def test_a_command_and_a_reference_run_from_a_suite_file(project):
    project.suite("a", defaults={"says": ["done"]})
    project.agent("def solve(task): return 'done'")
    for who in ({"agent": "agent:solve"}, {"command": "echo done"}):
        results = spangate.run_suite(project.folder / "suite.yaml", trials=1, **who)
        assert results.summary.passed == 1


def test_a_module_that_cannot_be_imported_by_name_is_copied(project):
    project.write(
        "my-tests/test_it.py",
        """
        import spangate

        @spangate.tool
        def fetch(): return "done"

        def solve(task): return fetch()

        def test_it():
            suite = spangate.Suite(cases=(spangate.Case(id="a", says=("done",)),))
            assert spangate.run_suite(suite, solve, trials=1).summary.tool_calls == 1
        """,
    )
    command = [sys.executable, "-m", "pytest", "--import-mode=importlib", "my-tests"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"trials": 0}, "above 0"),
        ({"trials": "3"}, "`trials`: Expected `int`"),
        ({"min_pass_rate": 80}, "from 0 to 1"),
        ({"command": "true"}, "either an agent or a command"),
        ({"vary": {"model": "a,b"}}, "must be a list"),
        ({"vary": {"model": []}}, "has no value"),
        ({"vary": {"model": [object()]}}, "not JSON serializable"),
        ({"resume": True}, "cannot find the agent by its name"),
        ({"against": lambda task: LOCK}, "cannot be copied"),
    ],
)
def test_bad_options_are_refused_before_anything_is_stored(project, options, problem):
    with pytest.raises(InputError, match=problem):
        spangate.run_suite(SUITE, lambda task: "done", **options)
    assert not (project.folder / "runs").exists()


def test_a_misspelled_option_is_a_type_error():
    with pytest.raises(TypeError, match="'trails'"):
        spangate.run_suite(SUITE, solve, trails=1)


def test_scores_are_compared_and_a_variant_that_only_errors_is_no_result(project, monkeypatch):
    monkeypatch.setattr(scheduler, "RETRY_WAITS_S", ())
    project.write("length_score.py", "def length(answer): return len(answer)")
    scores = {"length": {"python": "length_score:length", "higher_is_better": False}}
    project.suite(*"abcdefghij", defaults={"says": ["done"]}, scores=scores)

    class RateLimitError(Exception):
        status_code = 429

    def agent(task):
        if task.params["model"] == "down":
            raise RateLimitError("Error code: 429")
        return {"terse": "done", "wordy": "It is done."}[task.params["model"]]

    results = spangate.run_suite(
        "suite.yaml", agent, vary={"model": ["wordy", "terse", "down"]}, trials=1
    )
    assert "model=terse scores better on length than model=wordy, by 7.00" in str(results)
    assert results.exit_code == 3 and "10 of 10 trials with model=down errored" in results.errors[0]
    lengths = results.to_pandas().groupby("model").length.mean()
    assert (lengths["terse"], lengths["wordy"]) == (4, 11)


def test_a_scripts_own_redaction_reaches_its_trials(project):
    script = """
        spangate.configure(patterns={"ticket": "TK-[0-9]+"})
        suite = spangate.Suite(cases=(spangate.Case("a"),))
        spangate.run_suite(suite, lambda task: "See TK-4711.", trials=1)
    """
    project.agent(script, "script")
    subprocess.run([sys.executable, "script.py"], check=True)
    assert project.stored()[0].answer.startswith("See <ticket:")
