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
        assert gated.pop("next_commands") == [" ".join([*ran["next_commands"], *suite])]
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
        naming_the_suite = {"notes": [], "next_commands": []}
        assert alone | naming_the_suite == given | naming_the_suite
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
