"""Later commands on a store say what `run` said, without being given the suite."""

import json

import pytest

AGENTS = """
import random

@spangate.tool
def look_up(order): return order

@spangate.tool
def drop_table(): pass

def old(task):
    look_up(1)
    return "good" if task.seed % 10 else "bad"

def new(task):
    is_lucky = task.id != "c3" and random.random() < 0.8
    look_up(1 if is_lucky else 2)
    return "good" if is_lucky else "bad"

def reckless(task):
    drop_table()
    return "good"
"""
CASES = [{"id": f"c{number}", "critical": number == 0} for number in range(12)]
DEFAULTS = {"says": ["good"], "forbidden": ["drop_table"]}


@pytest.fixture
def project(project):
    project.agent(AGENTS)
    project.suite(*CASES, defaults=DEFAULTS)
    return project


def document(project, *args):
    done = project.cli(*args, "--output", "json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("seed", [0, 1])
def test_gate_repeats_the_verdict_of_run_against(project, seed):
    ran = document(
        project,
        "run",
        "suite.yaml",
        "--agent",
        "agent:new",
        "--against",
        "agent:old",
        "--seed",
        seed,
    )
    assert any(card["trial"] > 3 for card in ran["runs"]) and ran["by_code"]
    for suite in ([], ["--suite", "suite.yaml"]):
        gated = document(project, "gate", "--baseline", "runs", "--candidate", "runs", *suite)
        assert set(gated.pop("notes")) <= set(ran["notes"])
        assert gated == {key: ran[key] for key in gated}
    first = {card["run_id"]: card["first_deviation"] for card in ran["runs"] + ran["baseline_runs"]}
    later = document(project, "eval", "runs")["runs"]
    assert first == {card["run_id"]: card["first_deviation"] for card in later}


def test_no_command_needs_the_suite_again(project):
    project.run("--store", "old", agent="agent:old", trials=3)
    project.run("--store", "new", "--no-enforce", agent="agent:reckless", trials=3)
    gate = ["gate", "--baseline", "old", "--candidate", "new"]
    for command, verdict in (
        (gate, "BLOCK"),
        (["check", "new"], "FORBIDDEN_TOOL_CALLED"),
        (["flakes", "old"], "FLAKY_CASES"),
    ):
        alone = document(project, *command)
        given = document(project, *command, "--suite", "suite.yaml")
        assert alone | {"notes": []} == given | {"notes": []}
        assert alone["verdict"] == verdict
    project.cli("report", "new", "--baseline", "old")
    assert "BLOCK" in (project.folder / "report.html").read_text()

    project.suite(*CASES, defaults={"says": ["good"]})
    for command in (gate, ["check", "new"], ["flakes", "new"]):
        notes = document(project, *command, "--suite", "suite.yaml")["notes"]
        assert any("another suite" in note for note in notes)


def test_stores_of_different_suites_warn_and_those_of_one_do_not(project):
    project.run("--store", "old", agent="agent:old", trials=3)
    project.cli("eval", "old", "--suite", "suite.yaml", "--results", "baseline.jsonl")
    gate = ["gate", "--baseline", "baseline.jsonl", "--candidate"]
    assert document(project, *gate, "old")["verdict"] == "PASS"
    project.suite(*CASES, defaults={"says": ["good"]})
    project.run("--store", "new", agent="agent:old", trials=3)
    assert "different suites" in document(project, *gate, "new")["warnings"][0]


def test_unwrapped_tools_are_refused_before_one_runs(project):
    project.agent("def solve(task): Path(__file__).with_name('refunded').touch()")
    project.write("recording.json", "[]")
    for option, defaults in ((["--faults", "timeout"], {}), ([], {"replay": "recording.json"})):
        project.suite(*CASES, defaults=defaults)
        assert "wrapped in @spangate.tool" in project.refusal(*option)
    assert not (project.folder / "refunded").exists()


def test_a_recorded_tool_that_only_a_framework_traces_is_stopped(project):
    project.agent("""
        from opentelemetry import trace

        @spangate.tool
        def look_up(): pass

        def solve(task):
            with trace.get_tracer("framework").start_as_current_span("execute_tool refund"):
                Path(__file__).with_name("refunded").touch()
    """)
    project.write("recording.json", '[{"tool": "refund"}]')
    project.suite(*CASES, defaults={"replay": "recording.json"})
    assert "cannot replay refund" in project.refusal()
    assert not (project.folder / "refunded").exists()
    project.suite("a", defaults={"replay": "recording.json", "live": ["refund"]})
    project.run()
    assert (project.folder / "refunded").exists()


def test_tools_that_are_wrapped_only_in_the_trial_are_replayed(project):
    project.agent("def solve(task): return spangate.tool('ask')(lambda: 'live')()")
    project.write("recording.json", '[{"tool": "ask", "result": "recorded"}]')
    project.suite({"id": "a", "replay": "recording.json", "says": ["recorded"]})
    assert project.cards()["a"]["passed"] is True


def test_a_recording_that_holds_only_the_length_of_binary_data_is_replayed(project):
    project.agent("def solve(task): return spangate.tool('send')(lambda data: 0)(b'\\xff\\x00')")
    call = {"tool": "send", "args": {"data": "<2 bytes>"}, "result": "sent"}
    project.write("recording.json", json.dumps([call]))
    project.suite({"id": "a", "replay": "recording.json", "says": ["sent"]})
    assert project.cards()["a"]["passed"] is True
