"""Each command that grades takes --join-sessions."""

import json

import pytest

from spangate.store import Store
from tests.builders import call, finish, turn
from tests.support import cli, cli_json


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Six conversations that meet their case, though none of their turns does alone."""
    monkeypatch.chdir(tmp_path)
    case = {"id": "case", "expected": [{"tool": "a"}, {"tool": "b"}]}
    (tmp_path / "suite.json").write_text(json.dumps({"cases": [case]}))
    runs = [
        turn(call(tool), finish("Done"), goal=f"Now {tool}", session=f"s{n}", version=n % 2)
        for n in range(6)
        for tool in "ab"
    ]
    Store("runs", create=True).add(span for run in runs for span in run.spans)
    return runs


def run_json(*arguments):
    return cli_json(*arguments, "--suite", "suite.json")


def test_eval_show_and_sql_agree(runs):
    assert run_json("eval", "runs")["summary"]["pass_rate"] == 0
    assert run_json("eval", "runs", "--join-sessions")["summary"]["pass_rate"] == 1
    shown = run_json("show", "runs", runs[1].run_id, "--join-sessions")
    assert [step["name"] for step in shown["steps"]] == ["a", "finish", "user", "b", "finish"]
    assert "Session: s0, after 1 turn\n" in cli("show", "runs", runs[1].run_id).stdout
    query = "SELECT count(*) AS n FROM runs WHERE passed"
    assert run_json("sql", "runs", query, "--join-sessions") == [{"n": 6}]


@pytest.mark.parametrize(
    "command",
    [
        "alerts runs",
        "check runs",
        "compare runs --by version",
        "flakes runs",
        "gate --baseline runs --candidate runs",
    ],
)
def test_the_option_changes_what_is_graded(runs, command):
    def run(*more):
        return cli(*command.split(), "--suite", "suite.json", *more)

    joined = run("--join-sessions")
    assert joined.returncode in (0, 2), joined.stderr
    assert joined.stdout != run().stdout


def test_the_report_shows_the_joined_timeline(runs, tmp_path):
    cli("report", "runs", "--join-sessions", "--suite", "suite.json")
    page = (tmp_path / "report.html").read_text()
    assert runs[0].run_id in page
    assert runs[1].run_id not in page
