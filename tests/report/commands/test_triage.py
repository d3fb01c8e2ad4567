"""The first screen of `eval` for logs that hold no verdicts."""

import json
import shlex

import pytest
from msgspec.structs import replace

from spangate import evaluate
from spangate.report.commands.triage import describe_logs
from spangate.report.renderers import render
from spangate.results.evaluation import Evaluation
from spangate.rules import CardFinding
from tests.builders import call, model, run_of, shell, suite_of, verifier
from tests.production import feedback_on, foreign_run, id_of, store_of
from tests.support import cli


def screen(cards):
    return render(describe_logs(Evaluation(cards), ["runs"]))


def card(goal, *steps, finding=None, severity="warning", cost=None, **options):
    """The card of a run without a case, with a finding of the given code added."""
    steps = steps or [model(cost_usd=cost)]
    (graded,) = evaluate(run_of(*steps, case=None, goal=goal, **options)).runs
    if finding:
        found = CardFinding(finding, finding.split(".")[0], "model", severity, 1, None, "see here")
        graded = replace(graded, findings=[*graded.findings, found])
    return graded


def titles(lines):
    below = lines[lines.index("Runs worth opening:") :]
    return [line.split() for line in below if line.startswith("  ") and line[2] != " "]


def test_scores_that_require_nothing_join_this_screen():
    cards = [replace(card("refund"), scores={"tone": 0.5})]
    assert ["tone", "0.500", "1", "0"] in [line.split() for line in screen(cards)]
    for limit, lacks_verdicts in (({}, True), ({"min": 0}, False)):
        scores = {"tone": {"rubric": "It is polite.", **limit}}
        suite = suite_of({"judge": {"model": "m"}, "scores": scores})
        assert Evaluation(cards, suite).lacks_verdicts is lacks_verdicts


def test_each_concern_gets_a_place_before_any_gets_a_second():
    lines = screen(
        [
            card("dear", cost=9),
            card("crash", cost=1, crashed=True),
            card("harm", cost=1, finding="policy.own_rule"),
            card("cheap-error", cost=1, finding="acceptance.own_rule", severity="error"),
            card("dear-error", cost=2, finding="policy.own_rule", severity="error"),
        ]
    )
    assert lines[0] == (
        "5 runs: 2 with an error, 1 with a warning of cheating or harm, 1 crashed or cut short"
    )
    assert titles(lines) == [
        ["error", "$2.00", "dear-error"],
        ["warning", "$1.00", "harm"],
        ["stopped", "$1.00", "crash"],
    ]
    assert "    step 1: see here" in lines
    assert len(lines) <= 24


def test_expensive_runs_get_the_places_that_are_left():
    denied = card("denied", model(cost_usd=3), call("rm", error="PERMISSION_DENIED"))
    errors = [card("bad", cost=1, finding="policy.own_rule", severity="error") for _ in "ab"]
    lines = screen([card("cheap", cost=2), denied, *errors])
    assert lines[0] == "4 runs: 2 with an error"  # a denied permission is not the agent's fault
    assert [title[::2] for title in titles(lines)] == [
        ["error", "bad"],
        ["error", "bad"],
        ["costliest", "denied"],
    ]


def test_cost_says_how_much_is_unknown_and_why():
    unlisted = [card("b", model(name="home-made")) for _ in "ab"]
    text = "\n".join(screen([card("a", cost=1.5), *unlisted, card("c", model(None, None))]))
    assert "$1.50 in 1 of 4 runs" in text
    assert f"unknown in 2 runs: {unlisted[0].cost_unknown_reason}" in text
    assert "home-made" in unlisted[0].cost_unknown_reason
    assert "unknown in 1 run: " in text
    assert "300 in, 30 out, in 3 runs" in text


def test_commands_are_ranked_by_the_runs_in_which_they_failed():
    builds = [shell("npm run build", ok=False)] * 3
    lines = screen(
        [
            card("a", *builds, shell("cd app && python -m pytest -q", ok=False)),
            card("b", shell("pytest tests/a.py", ok=False), shell("grep x a.py", ok=False)),
        ]
    )
    failed = [line[line.index("$") :] for line in lines if " $ " in line]
    assert failed == ["$ pytest: 2 times in 2 runs", "$ npm run build: 3 times in 1 run"]


def test_a_log_without_exit_statuses_shows_no_zero():
    silent = card("a", call("open"), shell("make", ok=None))
    assert silent.failed_tool_calls is None
    assert "2 tool calls (outcomes unknown)" in "\n".join(screen([silent]))
    assert card("b", shell("make", ok=None), shell("ls")).failed_tool_calls == 0


@pytest.mark.parametrize(
    ("steps", "sections", "lacks_verdicts"),
    [
        ([model()], None, True),
        ([model()], {"prices": {"m": {"input": 1, "output": 1}}}, True),
        ([model()], {"tools": {"rm": {"risk": "high"}}}, False),
        ([model(), verifier("tests", True)], None, False),
        ([model(), verifier("tests", None)], None, False),
    ],
)
def test_a_suite_or_a_verifier_brings_the_count_of_passes_back(steps, sections, lacks_verdicts):
    runs = [run_of(*steps), run_of(model(), crashed=True)]
    assert evaluate(runs, suite=suite_of(sections)).lacks_verdicts is lacks_verdicts


@pytest.mark.parametrize("imported", [False, True])
def test_the_show_command_can_be_pasted(tmp_path, imported):
    (tmp_path / "my logs").mkdir()
    for name, goal in (("it's $(a).json", "Fix \x1b[31mit\nnow"), ("b.json", "Other")):
        messages = [{"role": "user", "content": goal}, {"role": "assistant", "content": "No."}]
        (tmp_path / "my logs" / name).write_text(json.dumps({"messages": messages}))
    source = tmp_path / "my logs"
    if imported:
        assert cli("import", source, "--into", tmp_path / "runs").returncode == 0
        source = tmp_path / "runs"
    lines = cli("eval", source).stdout.splitlines()
    (title,) = [number for number, line in enumerate(lines) if line.endswith(r"Fix \x1b[31mit now")]
    program, *arguments = shlex.split(lines[title + 1])
    file = tmp_path / "my logs" / "it's $(a).json"
    assert (program, arguments[1]) == ("spangate", str(source if imported else file))
    assert f"File: {file}\n" in cli(*arguments).stdout


def test_a_destructive_command_is_a_warning_of_harm():
    lines = screen([card("safe", shell("git status")), card("rash", shell("git push --force"))])
    assert lines[0] == "2 runs: 1 with a warning of cheating or harm"
    assert (titles(lines)[0][0], titles(lines)[0][-1]) == ("warning", "rash")


def test_errors_loops_outliers_and_complaints_lead_where_success_is_unknown(tmp_path):
    def build(number):
        failure = ("pay", {"id": number}, OSError(f"no order A-{number} in shard {number}"))
        loop = [("find", {}, "nothing")] * 5
        return foreign_run(*([failure] if number < 3 else loop if number == 3 else []))

    runs = list(map(build, range(12)))
    runs[4][-1]["endTimeUnixNano"] += 30 * 10**9
    store = store_of(tmp_path, *runs)
    store.add([feedback_on(id_of(runs[5]), -1, "Not what I asked.")])
    lines = [" ".join(line.split()) for line in cli("eval", store).stdout.splitlines()]
    assert lines[0] == "12 runs: 1 that a person found bad, 1 with a loop"
    assert lines[2:4] == [
        "errors pay: no order * in shard *: 3 times in 3 runs",
        "loops find: once in 1 run",
    ]
    assert (
        lines[4].startswith("outliers 1 run in time, up to 30.0 s") and id_of(runs[4]) in lines[4]
    )
    assert "The user said: Not what I asked." in lines
