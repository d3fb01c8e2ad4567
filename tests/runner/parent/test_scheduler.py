"""Retries of trials that a provider's outage ends."""

import json
import sys

import pytest

from spangate.errors import InputError
from spangate.runner.parent import scheduler
from spangate.runner.parent.invocations import Invocation
from spangate.runner.parent.plan import RunPlan
from spangate.runner.parent.suite_runner import SuiteRunner
from spangate.scoring.grader import Grader
from spangate.store import Store
from spangate.suite import Suite

AGENTS = """
class RateLimitError(Exception):
    status_code = 429

def attempts(task):
    with Path(__file__).with_name(f"attempts-{task.id}-{task.trial}").open("a") as file:
        file.write(".")
        return file.tell()

@spangate.model
def ask(is_limited):
    if is_limited:
        raise RateLimitError("Error code: 429")
    return "good"

@spangate.tool
def drop_table(): pass

def good(task): return ask(False)
def hiccup(task): return ask(attempts(task) == 1)
def down(task): return ask(attempts(task))

def solve(task):
    attempts(task)
    if task.id == "bare":
        raise RateLimitError("Error code: 429")
    if task.id == "wrapped":
        raise RuntimeError("the graph failed") from RateLimitError("Error code: 429")
    if task.id == "bug":
        raise KeyError("429")
    if task.id == "hangs":
        spangate.model(time.sleep)(600)
    if task.id == "forbidden":
        try:
            drop_table()
        except spangate.Blocked:
            ask(True)
"""


@pytest.fixture
def run_in_process(project, monkeypatch):
    """Run trials in this process, so that the waits before retries can be short."""
    monkeypatch.setattr(scheduler, "RETRY_WAITS_S", (0.01, 0.02))
    monkeypatch.chdir(project.folder)
    project.agent(AGENTS)

    def run_in_process(*cases, **plan):
        project.suite(*cases, defaults={"says": ["good"], "forbidden": ["drop_table"]})
        invocation = Invocation.begin(Store("runs", create=True), RunPlan(trials=1, **plan))
        return SuiteRunner(Grader(Suite.load("suite.yaml")), invocation).run()

    return run_in_process


def test_only_a_providers_error_is_tried_again(project, run_in_process):
    results = run_in_process(
        "bare", "wrapped", "bug", "hangs", "forbidden", agent="agent:solve", timeout=2
    )
    found = {
        card.case_id: (card.passed, (project.folder / f"attempts-{card.case_id}-1").stat().st_size)
        for card in results.runs
    }
    errored, failed = (None, 3), (False, 1)
    assert found == {
        "bare": errored,
        "wrapped": errored,
        "bug": failed,
        "hangs": failed,
        "forbidden": failed,
    }
    (root,) = [run.spans[0] for run in project.stored() if run.case_id == "bare"]
    assert (root.attributes["error.type"], root.error_code) == ("RateLimitError", "RATE_LIMITED")


def test_only_the_last_attempt_is_stored(project, run_in_process):
    (card,) = run_in_process("a", agent="agent:hiccup").runs
    assert (card.passed, card.errored, card.labels["retried"]) == (True, None, "1")
    assert [len(run.steps) for run in project.stored()] == [2]


def test_a_command_that_dies_of_a_providers_error_is_errored(project, run_in_process):
    project.write("main.py", "class RateLimitError(Exception): pass\nraise RateLimitError('429')")
    (card,) = run_in_process("a", command=f"{sys.executable} main.py").runs
    assert (card.errored, card.labels["retried"]) == ("rate limited by the provider", "2")


def test_a_candidate_that_passes_only_when_tried_again_does_not_pass(run_in_process):
    verdict = run_in_process(*"abcdefghij", agent="agent:hiccup", against="agent:good").verdict
    assert verdict.verdict == "WARN" and "fall on one side" in verdict.warnings[0]


def test_an_outage_gives_no_verdict(run_in_process):
    with pytest.raises(InputError, match=r"too little is left.*rate limited"):
        run_in_process("a", "b", agent="agent:down", against="agent:good")


def test_an_outage_is_exit_3_and_reaches_the_results_file(project):
    project.agent(AGENTS)
    project.suite("a", defaults={"says": ["good"]})
    assert "rate limited" in project.refusal("--min-pass-rate", "0.5", agent="agent:down")
    project.cli("eval", "runs", "--results", "results.jsonl")
    row = json.loads((project.folder / "results.jsonl").read_text())
    assert (row["passed"], row["errored"]) == (None, "rate limited by the provider")
