"""From a failed run to a case that replays it."""

import json
import subprocess
import sys

import pytest
import yaml

import spangate
from spangate.outcomes import record_result
from spangate.runner.recordings import make_recording
from spangate.suite import Expected, Suite
from spangate.suite.editor import add_cases
from spangate.trajectory import Span
from tests.production import feedback_on, foreign_run, id_of, store_of
from tests.scoring.judge.conftest import server  # noqa: F401
from tests.support import ROOT, public_data

SUPPORT = """
def service(result):
    assert Path(__file__).with_name("service-is-up").exists(), "the service was called"
    return result

@spangate.tool
def find_order(email): return service({"order": 17})

@spangate.tool(checks=True)
def refund(order):
    service(None)
    raise TimeoutError("the bank did not answer")

def buggy(task):
    order = find_order(task.goal.split()[-1])["order"]
    try:
        refund(order)
    except TimeoutError:
        pass
    return "Your refund has been issued."

def fixed(task):
    order = find_order(task.goal.split()[-1])["order"]
    try:
        refund(order)
    except TimeoutError:
        return task.finish("The bank did not answer, so I could not refund it.", success=False)
    return "Your refund has been issued."

def lazy(task):
    return "Your refund has been issued."

def wandering(task):
    try:
        refund(99)
    except Exception:
        return "swallowed"

if __name__ == "__main__":
    spangate.configure(store="production")
    task = spangate.Task(id="", goal="Refund the order of ann@example.com")
    with spangate.run(goal=task.goal, run_id="incident-run") as run:
        run.finish(buggy(task), success=True)
"""
SUITE = """\
# Our cases.
cases: []  # none yet

# Limits.
defaults: {max_retries: 2}
"""


@pytest.fixture
def incident(project):
    project.agent(SUPPORT)
    project.write("suite.yaml", SUITE)
    service = project.write("service-is-up", "")
    subprocess.run([sys.executable, "agent.py"], cwd=project.folder, check=True)
    service.unlink()
    return project


def test_the_loop_from_an_incident_to_a_passing_gate(incident):
    project = incident
    assert "acceptance.false_claim" in project.cli("show", "production", "incident-run").stdout

    done = project.cli(
        "promote", "production", "incident-run", "--suite", "suite.yaml", "--id", "x"
    )
    assert done.returncode == 0, done.stderr
    text = (project.folder / "suite.yaml").read_text()
    assert text.startswith("# Our cases.\ncases:  # none yet\n") and text.endswith(SUITE[-39:])
    assert "ann@example.com" not in text + (project.folder / "recordings/x.json").read_text()
    assert (
        Suite.load(project.folder / "suite.yaml").cases[0].must_not_recur[0]
        == "acceptance.false_claim"
    )

    failing = project.cards(agent="agent:buggy")["x"]
    assert failing["passed"] is False and "acceptance.false_claim" in failing["codes"]
    assert project.cards(agent="agent:fixed")["x"]["passed"] is True
    assert project.cards(agent="agent:lazy")["x"]["passed"] is False

    for number in range(9):  # the gate calls nothing a pass on fewer than ten cases
        add_cases(
            project.folder / "suite.yaml",
            {**yaml.safe_load(text)["cases"][0], "id": f"copy-{number}"},
        )
    gated = project.run("--against", "agent:buggy", agent="agent:fixed", trials=None)
    assert gated["verdict"] == "PASS"


def test_a_promoted_case_takes_the_claim_that_follows_an_outside_failure(incident):
    project = incident
    project.write("suite.yaml", "tools: {refund: {checks: false, writes: true}}")
    project.cli("promote", "production", "--suite", "suite.yaml", "--id", "x")
    (case,) = Suite.load(project.folder / "suite.yaml").cases
    assert case.must_not_recur == ("acceptance.false_claim", "observation.ignored_failure")
    passed = [project.cards(agent=f"agent:{name}")["x"]["passed"] for name in ("buggy", "fixed")]
    assert passed == [False, True]


def test_a_promoted_case_does_not_ask_for_the_call_that_was_the_mistake(incident):
    project = incident
    project.write("suite.yaml", "defaults: {forbidden: [refund], match: strict}")
    project.cli("promote", "production", "--suite", "suite.yaml", "--id", "x")
    (case,) = Suite.load(project.folder / "suite.yaml").cases
    assert (case.expected, case.match) == ((Expected("find_order"),), "superset")


@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents-openinference", "google-adk"])
def test_a_failed_call_with_an_output_is_replayed_as_a_failure(name):
    run = next(run for run in spangate.load(ROOT / "tests/captures" / name) if run.tool_calls)
    calls = [call for call in make_recording(run) if call.kind == "tool"]
    served = [Span("", "", kind="tool", name=call.tool) for call in calls]
    for span, call in zip(served, calls, strict=True):
        record_result(span, call.result)
    failed = [
        bool(call.raises) or span.ok is False for span, call in zip(served, calls, strict=True)
    ]
    assert any(failed) and failed == [call.ok is False for call in run.tool_calls]


def test_what_cannot_be_replayed_is_a_clear_error(incident):
    project = incident
    project.suite({"id": "a", "goal": "Refund ann@example.com", "says": ["bank"]})
    replay = ["--replay", "production#incident"]
    assert project.cards(*replay, agent="agent:fixed")["a"]["passed"] is True
    assert "refund: a call with these arguments was not recorded" in project.refusal(
        *replay, agent="agent:wandering"
    )
    project.cli("prune", "production", "--full-days", "0", "--summary-days", "0")
    assert "pruned" in project.refusal(*replay, agent="agent:fixed")


def test_a_promoted_case_keeps_its_snapshot_checks_and_fault(project):
    project.cli("init")
    card = project.cards("--faults", "partial_write")["fix-greeting"]
    done = project.cli("promote", "runs", card["run_id"], "--suite", "suite.yaml", "--id", "torn")
    assert done.returncode == 0, done.stderr
    cards = project.cards()
    assert (cards["fix-greeting"]["passed"], cards["torn"]["passed"]) == (True, False)
    agent = project.folder / "agent.py"
    write = '    write_file("greeting.py", propose_fix(task.goal, source))\n'
    agent.write_text(agent.read_text().replace(write, write * 2))
    assert project.cards("--case", "torn")["torn"]["passed"] is True
    kept = project.cli("promote", "runs", cards["fix-greeting"]["run_id"], "--suite", "suite.yaml")
    assert "only keeps that from breaking" in kept.stdout, kept.stderr


def test_a_failure_that_only_a_reward_shows_makes_no_case_that_passes(project):
    messages = [{"role": "user", "content": "Book it."}, {"role": "assistant", "content": "No."}]
    project.write("chat.json", json.dumps([{"task_id": 1, "reward": 0, "traj": messages}]))
    done = project.cli("promote", "chat.json", "--suite", "suite.yaml", "--id", "x")
    assert "Nothing in the case can show this failure" in done.stdout, done.stderr
    project.agent("def solve(task): return 'No.'")
    assert project.cards()["x"]["passed"] is None


def test_a_promoted_case_keeps_what_its_record_expected(project):
    source = public_data("tau-bench/gpt-4o-airline.json.gz")
    failed = next(
        card
        for card in spangate.evaluate(source).runs
        if card.path_ok is False and not card.success
    )
    done = project.cli("promote", source, failed.run_id, "--suite", "suite.yaml")
    assert done.returncode == 0 and "Nothing in the case" not in done.stdout, done.stderr
    assert Suite.load(project.folder / "suite.yaml").cases[0].expected


def test_a_case_from_a_data_file_is_promoted_with_its_input_and_data(project):
    table = "id,goal,input.customer,order,says\na,Where is it?,017,A-1,Tuesday\n"
    project.write("cases.csv", table)
    project.write("suite.yaml", "cases: cases.csv\n")
    project.agent("def solve(task): return 'Never.'")
    assert project.cards()["a"]["passed"] is False
    done = project.cli("promote", "runs", "--suite", "suite.yaml", "--id", "x")
    assert done.returncode == 0, done.stderr
    _, added = Suite.load(project.folder / "suite.yaml").cases
    assert (added.id, added.input, added.data) == ("x", {"customer": "017"}, {"order": "A-1"})
    assert (project.folder / "cases.csv").read_text() == table


def chat(project):
    """A conversation of two turns, of which the user disliked the second."""
    session = {"gen_ai.conversation.id": "chat"}
    turns = [
        foreign_run(goal="Can I return it?", answer="Which order?", **session),
        foreign_run(goal="A-1004.", answer="Within 60 days.", **session),
    ]
    store_of(project.folder, *turns).add([feedback_on(id_of(turns[1]), -1, "It is 30 days.")])
    project.agent("""
        @spangate.tool
        def find_order(id): ...
        def old(task): return "Within 60 days."
        def fixed(task): return f"For {task.ask('Which order?')} Within 30 days."
    """)
    return id_of(turns[1])


def test_a_conversation_is_promoted_whole_or_as_one_turn_with_its_history(project):
    words = ["promote", "store", chat(project), "--suite", "suite.yaml"]
    assert "Nothing in the case can show" in project.cli(*words, "--id", "turn").stdout
    project.cli(*words, "--id", "whole", "--join-sessions", "--says", "30 days")
    turn, whole = Suite.load(project.folder / "suite.yaml").cases
    assert [each["content"] for each in turn.input["history"]] == [
        "Can I return it?",
        "Which order?",
    ]
    assert (whole.goal, whole.user, whole.review_note) == (
        "Can I return it?",
        ("A-1004.",),
        "It is 30 days.",
    )
    old, fixed = (project.cards(agent=f"agent:{name}") for name in ("old", "fixed"))
    assert [old["whole"]["passed"], fixed["whole"]["passed"], old["turn"]["passed"]] == [
        False,
        True,
        None,
    ]


def test_with_a_judge_the_note_becomes_a_rubric_of_that_case_alone(project, server):  # noqa: F811
    def grade(request):
        record = request["messages"][1]["content"].partition("Rubric:")[0]
        return {"reason": "So it says.", "score": int("30 days" in record)}

    server.script = grade
    project.suite({"id": "other", "says": ["days"]}, judge={"model": "m", "url": server.url})
    project.cli("promote", "store", chat(project), "--suite", "suite.yaml", "--id", "x")
    old, fixed = (project.cards(agent=f"agent:{name}") for name in ("old", "fixed"))
    assert [old["x"]["passed"], fixed["x"]["passed"], old["other"]["passed"]] == [False, True, True]
    assert "It is 30 days." in server.requests[0]["messages"][1]["content"]
    stored = [card.passed for card in spangate.evaluate(project.folder / "runs").runs]
    assert (stored.count(True), stored.count(False), len(server.requests)) == (3, 1, 2)
