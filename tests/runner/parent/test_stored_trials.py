"""Which of a store's trials `--reuse-baseline` takes for the baseline's."""

import os
from datetime import timedelta

import pytest

import spangate
from spangate.errors import InputError
from spangate.stored_names import PROVENANCE

AGENT = """
    @spangate.model
    def ask():
        model = os.environ.get("MODEL", "small")
        return {"model": model, "choices": [], "usage": {"prompt_tokens": 1}}

    def solve(task):
        ask()
        return "done"
    """


@pytest.fixture
def project(project, monkeypatch):
    project.agent(AGENT)
    project.write("prompt.txt", "Be brief.")
    project.suite({"id": "a", "says": ["done"]})
    monkeypatch.chdir(project.folder)
    return project


def run(**options):
    return spangate.run_suite("suite.yaml", "agent:solve", **options)


def reuse(age="7d", **options):
    """How many stored trials were used, and the notices."""
    results = run(against="agent:solve", reuse_baseline=age, **options)
    return results.verdict.stored_baseline.trials, " ".join(results.notices)


def test_plain_runs_and_both_sides_of_a_gate_count_once_for_each_seed(project):
    run(trials=5)
    run(trials=2)
    run(against="agent:solve", seed=77)
    used, notices = reuse(timedelta(hours=1))

    assert used == 5 + 3
    assert "2 trials with the seed of another" in notices
    assert reuse()[0] > used  # it chose a seed of its own


def test_it_says_why_nothing_could_be_reused(project, monkeypatch):
    assert reuse(store="empty") == (
        0,
        "No stored trial was reused: empty has no earlier trial of these cases.",
    )
    run(trials=2)
    assert "the closest 2 were older than" in reuse("0.001s")[1]
    assert "other options" in reuse(timeout=99)[1]
    assert "other values of --vary" in reuse(vary={"tone": ["dry"]})[1]
    project.run("--store", "by-cli")  # whose import path is not that of these tests
    for name, reason in {
        "MODEL": "another model",
        "OPENAI_BASE_URL": "another provider's URL",
        "SPANGATE_KEY": "another redaction key",
    }.items():
        environment = {name: "http://127.0.0.1:9/v1"}
        done = project.attempt(
            "--against",
            "agent:solve",
            "--reuse-baseline",
            "1w",
            "--store",
            "by-cli",
            trials=None,
            env=os.environ | environment,
        )
        assert reason in " ".join(done.stdout.split())
    project.write("site/extra-1.0.dist-info/METADATA", "")
    project.write("prompt.txt", "Be exact.")
    assert "another source tree" in reuse()[1]
    monkeypatch.syspath_prepend(project.folder / "site")
    assert "other installed packages" in reuse()[1]


def test_a_changed_case_or_snapshot_loses_only_its_own_trials(project):
    project.write("base/agent.py", (project.folder / "agent.py").read_text())
    project.write("fixtures/files/note", "old")
    cases = [{"id": name, "says": ["done"]} for name in "abc"]
    cases[2]["initial_snapshot"] = "fixture:files"
    project.suite(*cases)
    run(against="agent:solve", against_in="base")

    project.write("fixtures/files/note", "new")
    project.suite(cases[0], {"id": "b", "says": ["do"]}, cases[2], {"id": "d", "says": ["done"]})
    assert reuse(against_in="base")[0] == 3


def test_a_secret_in_the_settings_is_stored_only_as_a_keyed_digest(project, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://me:hunter2@127.0.0.1:9/v1")
    run(trials=1)
    (stored,) = project.stored()
    assert {len(value) for value in stored.spans[0].attributes[PROVENANCE].values()} == {12}
    assert "hunter2" not in repr(stored.spans)
    assert "provenance" not in repr(stored.labels)


@pytest.mark.parametrize("age", ["7", "soon", "", "0d", 7, timedelta(0)])
def test_an_age_needs_a_unit(project, age):
    with pytest.raises(InputError, match="age with its unit"):
        reuse(age)
