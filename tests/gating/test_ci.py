"""The GitHub Action and the example jobs: linted, and their scripts run for real."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.gating.builders import STEADY, gate_files
from tests.runner.conftest import Project
from tests.support import ROOT, program

EXAMPLES = ROOT / "examples" / "ci"
ACTION = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))
CHANGES = {"PASS": STEADY, "WARN": STEADY[:3], "BLOCK": [("5/5", "0/5")] * 40, "ERROR": []}


def load(name):
    return yaml.safe_load((EXAMPLES / name).read_text(encoding="utf-8"))


def shell(script, folder, **variables):
    """As GitHub runs `shell: bash`."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    files = {"GITHUB_STEP_SUMMARY": "summary.md", "GITHUB_OUTPUT": "outputs", "RUNNER_TEMP": "."}
    command = [program("bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    kept = {name: os.environ[name] for name in ("HOME", "SPANGATE_KEY", "SPANGATE_RECORDING_KEY")}
    environment = kept | files | variables | {"PATH": path}
    environment["OPENAI_BASE_URL"] = environment["ANTHROPIC_BASE_URL"] = "http://127.0.0.1:9"
    environment["GOOGLE_GEMINI_BASE_URL"] = "http://127.0.0.1:9"
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode


def run_action(folder, **given):
    inputs = {name: spec.get("default") for name, spec in ACTION["inputs"].items()}
    inputs |= {"baseline": "baseline.jsonl", "candidate": "candidate.jsonl", **given}
    step = ACTION["runs"]["steps"][-1]
    variables = {
        name: inputs[value.removeprefix("${{ inputs.").removesuffix(" }}")]
        for name, value in step["env"].items()
    }
    return shell(step["run"], folder, **variables)


@pytest.mark.parametrize("verdict, code", [("PASS", 0), ("WARN", 0), ("BLOCK", 4), ("ERROR", 3)])
def test_the_action_fails_on_a_block_and_on_bad_input(tmp_path, verdict, code):
    gate_files(tmp_path, CHANGES[verdict])
    assert run_action(tmp_path) == code
    assert f"verdict={verdict}\n" in (tmp_path / "outputs").read_text()
    assert (f"gate: {verdict}" in (tmp_path / "summary.md").read_text()) == (verdict != "ERROR")


def test_the_action_passes_its_inputs_on_as_text(tmp_path):
    gate_files(tmp_path, [("1/1", "1/1")] * 3)
    name = "new $(touch ran); results.jsonl"
    (tmp_path / "candidate.jsonl").rename(tmp_path / name)
    assert (
        run_action(tmp_path, **{"candidate": name, "min-trials": "1", "fail-on-warn": "true"}) == 2
    )
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def repository(tmp_path):
    """A project on its main branch, which is its own remote."""
    project = Project(tmp_path / "project")
    project.agent("def solve(task): return 'done'")
    project.suite({"id": "a", "acceptance": ["is"]}, checks={"is": {"python": "check:is_done"}})
    project.write("check.py", "def is_done(answer): return answer == 'done'")
    project.write(".gitignore", "summary.md\noutputs\n")
    commit = "git -c user.name=test -c user.email=test@example.com commit -m base"
    script = f"git init -b main; git add .; {commit}; git remote add origin .; git fetch origin"
    assert shell(script, project.folder) == 0
    return project


def list_jobs(service):
    """The script for a push to main, and that for a pull request."""
    if service == "gitlab":
        return [
            "\n".join(load("gitlab.yml")[job]["script"]) for job in ("agent-main", "agent-gate")
        ]
    job = ACTION["runs"] if service == "action" else load("github.yml")["jobs"]["gate"]
    return [step["run"] for step in job["steps"] if "run" in step][-2:]


@pytest.mark.parametrize("service", ["github", "gitlab", "action"])
def test_a_pull_request_is_blocked_by_the_trials_that_main_has_stored(
    repository, tmp_path, service
):
    on_main, on_request = list_jobs(service)
    variables = dict.fromkeys(["GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"], "main")
    variables |= {"AGENT": "agent:solve", "SUITE": "suite.yaml", "REUSE_BASELINE": "7d"}
    variables |= {"TRIALS": "20", "RUNNER_TEMP": str(tmp_path), "SPANGATE_KEY": "of all jobs"}
    assert shell(on_main, repository.folder, **variables | {"SPANGATE_KEY": ""}) != 0
    assert shell(on_main, repository.folder, **variables) == 0

    repository.agent("def solve(task): return 'not yet'")
    assert shell(on_request, repository.folder, **variables) != 0
    report = (repository.folder / ("gate.xml" if service == "gitlab" else "summary.md")).read_text()
    assert "BLOCK" in report
    assert not list(tmp_path.rglob("*.recording"))


@pytest.mark.parametrize("code", [2, 3, 4])
def test_the_example_jobs_let_only_a_warning_through(repository, tmp_path, code):
    variables = dict.fromkeys(["GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"], "main")
    variables["RUNNER_TEMP"] = variables["TMPDIR"] = str(tmp_path)
    github, gitlab = (
        shell(
            f"spangate() {{ return {code}; }}\n{list_jobs(each)[1]}", repository.folder, **variables
        )
        for each in ("github", "gitlab")
    )
    allowed = load("gitlab.yml")["agent-gate"]["allow_failure"]["exit_codes"]
    assert (github == 0) == (gitlab in allowed) == (code == 2)
    assert gitlab == code


def test_actionlint_accepts_the_example_and_the_action(tmp_path):
    workflows = tmp_path / ".github" / "workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    shutil.copy(EXAMPLES / "github.yml", workflows)
    # actionlint reads an action only through a workflow that uses it.
    steps = [
        {"id": "gate", "uses": "./", "with": dict.fromkeys(ACTION["inputs"], "x")},
        {"run": "true", "env": {"VERDICT": "${{ steps.gate.outputs.verdict }}"}},
    ]
    user = {"on": "push", "jobs": {"gate": {"runs-on": "ubuntu-latest", "steps": steps}}}
    (workflows / "user.yml").write_text(yaml.safe_dump(user))
    done = subprocess.run([program("actionlint")], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_shellcheck_accepts_the_actions_scripts():
    script = "\n".join(step["run"] for step in ACTION["runs"]["steps"] if "run" in step)
    command = [program("shellcheck"), "--shell", "bash", "-"]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
