import random

import pytest
from opentelemetry.propagate import inject

import spangate
from spangate.stored_names import CLAIM, UNDONE
from spangate.tracing.state import Interceptor, StubbedResult


@spangate.tool
def echo(text):
    return text


def test_a_run_reads_back_whole(stored):
    with spangate.run("fix-17", trial=2, goal="Fix it", task_type="repo", week=3) as run:
        with spangate.context("build"):
            echo("a")
        run.replan("stuck")
        run.takeover()
        run.label(tenant="acme")
        run.finish("Fixed.", success=True)
    spangate.feedback(run.run_id, undone=True)

    root = stored["fix-17"]
    assert (root.kind, root.input, root.ok) == ("run", "Fix it", True)
    assert root.attributes["spangate.week"] == 3
    assert stored["echo"].parent_id == stored["build"].span_id
    assert stored["build"].parent_id == root.span_id
    assert stored["finish"].attributes[CLAIM] is stored["feedback"].attributes[UNDONE] is True
    inside = stored.all()[:-1]
    assert {(s.run_id, s.case_id, s.trial, s.process) for s in inside} == {
        (run.run_id, "fix-17", 2, root.process)
    }
    assert sorted(span.sequence for span in inside) == list(range(6))

    (loaded,) = spangate.load(stored.folder)
    assert [step.name for step in loaded.steps] == ["build", "echo", "replan", "takeover", "finish"]
    assert (loaded.complete, loaded.answer, loaded.claim) == (True, "Fixed.", True)
    assert loaded.labels == {"task_type": "repo", "tenant": "acme", "week": "3"}
    assert loaded.undone is True


def test_a_run_that_raised_is_not_ok(stored):
    with pytest.raises(KeyError), spangate.run("a"):
        raise KeyError
    with pytest.raises(SystemExit), spangate.run("b"):
        raise SystemExit(0)
    assert (stored["a"].ok, stored["b"].ok) == (False, True)


def test_a_step_that_never_ended_leaves_its_run_incomplete(stored):
    with spangate.run():
        hanging = spangate.tool(lambda: (yield))()
        next(hanging)
    assert not spangate.load(stored.folder)[0].complete


def test_a_run_inside_another_has_its_own_steps(stored):
    with spangate.run("outer") as outer:
        with spangate.run("inner"):
            echo("in")
            outer.mark("note")
        echo("out")
    steps = {run.case_id: [s.name for s in run.steps] for run in spangate.load(stored.folder)}
    assert steps == {"outer": ["note", "echo"], "inner": ["echo"]}


def test_ids_are_independent_of_the_programs_random_seed(stored):
    numbers = set()
    for _ in range(5):
        random.seed(0)
        with spangate.run():
            echo("a")
        numbers.add(random.random())
    assert numbers == {random.Random(0).random()}
    assert len({span.span_id for span in stored.all()}) == 10
    assert len({span.run_id for span in stored.all()}) == 5


def test_context_crosses_processes_by_traceparent(stored, script):
    with spangate.run("case") as run, spangate.tool("spawn"):
        headers = {}
        inject(headers)
        script("spangate.configure('runs'); step()", TRACEPARENT=headers["traceparent"])
    assert stored["step"].parent_id == stored["spawn"].span_id
    (loaded,) = spangate.load(stored.folder)
    assert (loaded.run_id, loaded.complete) == (run.run_id, True)
    assert [step.name for step in loaded.steps] == ["spawn", "step"]


def test_a_sampler_keeps_or_drops_whole_runs(store, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    spangate.configure(store.folder)
    for number in range(100):
        with spangate.run("sampled" if number < 60 else "kept", always_sample=number >= 60):
            echo("a")
            echo("b")
    runs = spangate.load(store.folder)
    assert all(run.complete and len(run.steps) == 2 for run in runs)
    assert 0 < len(store.all("sampled")) < 60
    assert len(store.all("kept")) == 40


class Supervisor(Interceptor):
    def __init__(self):
        self.seen = []

    def before(self, span):
        if span.input == {"text": "forbidden"}:
            span.error_code, span.guard_code = "BLOCKED", "policy.forbidden_action"
            raise RuntimeError("stopped")
        return StubbedResult("recorded") if span.input == {"text": "replay"} else None

    def returned(self, span, result):
        return "" if result == "empty me" else result

    def ended(self, span):
        self.seen.append(span.output)


def test_an_interceptor_sees_raw_spans_and_can_stop_supply_or_change(stored):
    supervisor = Supervisor()
    with spangate.run(interceptor=supervisor):
        results = [echo("replay"), echo("empty me"), echo("ann@example.com")]
        with pytest.raises(RuntimeError, match="stopped"):
            echo("forbidden")
    assert results == supervisor.seen[:3] == ["recorded", "", "ann@example.com"]
    replayed, emptied, secret, blocked = stored.all("echo")
    assert (replayed.output, emptied.output) == ("recorded", "")
    assert "ann@" not in secret.output
    assert (blocked.ok, blocked.error_code) == (False, "BLOCKED")
    assert blocked.guard_code == "policy.forbidden_action"
