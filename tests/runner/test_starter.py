"""The starter files, with the CI job's script run for real."""

import json
import subprocess

import pytest
import yaml

from tests.gating.test_ci import shell
from tests.support import program

JOB = ".github/workflows/spangate.yml"


def scripts(project):
    steps = yaml.safe_load((project.folder / JOB).read_text())["jobs"]["gate"]["steps"]
    return [step["run"] for step in steps if "run" in step]


def test_init_overwrites_nothing_and_its_job_is_valid(project):
    assert project.cli("init").returncode == 0
    project.write("agent.py", "mine")
    assert project.cli("init").returncode == 3
    assert (project.folder / "agent.py").read_text() == "mine"
    subprocess.run([program("actionlint"), project.folder / JOB], check=True)


@pytest.mark.parametrize("fix, verdict", [("Hello", "WARN"), ("Helo", "BLOCK")])
def test_the_job_fails_when_a_module_of_the_agent_breaks(project, tmp_path_factory, fix, verdict):
    project.cli("init")
    agent = (project.folder / "agent.py").read_text()
    project.write("agent.py", "from words import FIX\n" + agent.replace('"Hello"', "FIX"))
    project.write("src/words.py", "FIX = 'Hello'")
    git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in ("init", "add .", "commit -m base", "update-ref refs/remotes/origin/main HEAD"):
        subprocess.run([*git, *words.split()], cwd=project.folder, check=True)
    project.write("src/words.py", f"FIX = {fix!r}")
    scratch = str(tmp_path_factory.mktemp("runner"))
    variables = {"GITHUB_BASE_REF": "main", "PYTHONPATH": str(project.folder / "src")}
    code = shell(scripts(project)[-1], project.folder, RUNNER_TEMP=scratch, **variables)
    assert f"gate: {verdict}" in (project.folder / "summary.md").read_text()
    assert (code != 0) == (verdict == "BLOCK")


@pytest.mark.parametrize(
    "url, vcs, installed",
    [
        ("https://token@example.com/s.git", True, "git+https://example.com/s.git@abc1"),
        ("ssh://git@example.com/s.git", True, "git+ssh://git@example.com/s.git@abc1"),
        ("https://example.com/s.whl", False, "https://example.com/s.whl"),
        ("file:///clone", True, "FILL IN"),
    ],
)
def test_the_job_installs_from_where_this_copy_came(project, monkeypatch, url, vcs, installed):
    record = {"url": url} | ({"vcs_info": {"vcs": "git", "commit_id": "abc1"}} if vcs else {})
    project.write("site/spangate-1.dist-info/METADATA", "Name: spangate\nVersion: 1\n")
    project.write("site/spangate-1.dist-info/direct_url.json", json.dumps(record))
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"))
    said = project.cli("init").stdout
    assert installed in scripts(project)[0]
    assert ("fill in" in said) == (installed == "FILL IN")


@pytest.mark.parametrize(
    "settings", [None, '[project]\nname = "mine"', "[tool.spangate]\njobs = 2\n"]
)
def test_a_new_project_has_the_proxy_on_and_keeps_its_settings(project, settings):
    if settings:
        project.write("pyproject.toml", settings)
    said = project.cli("init").stdout
    assert (project.folder / "pyproject.toml").read_text().startswith(settings or "")
    done = project.attempt("--faults", "model_error", "--output", "json")
    if settings and "spangate" in settings:
        assert "set `proxy = true`" in said and "Add --proxy" in done.stderr
    else:
        document = json.loads(done.stdout)
        assert (document["runs"][0]["passed"], document["notes"]) == (True, [])


def test_init_keeps_the_runs_out_of_git(project):
    project.write(".gitignore", "*.pyc")
    assert project.cli("init").returncode == 0
    assert (project.folder / ".gitignore").read_text() == "*.pyc\n/runs/\n"
