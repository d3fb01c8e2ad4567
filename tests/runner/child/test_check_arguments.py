"""What checks and workspace scores are given, and the agent is not."""

import pytest

import spangate

DATA = {"email": "ann@example.com", "reply": 'Wrote to "bob@example.com".', "pin": "hunter2x"}
SENDING = """
@spangate.tool
def send(to, password):
    Path("sent.txt").write_text(to)

def solve(task):
    send("ann@example.com", "hunter2x")
    send("eve@example.com", "swordfish9") if task.id == "wrong" else None
    Path("colorsys.py").write_text("1 / 0")  # in place of the standard library's
    return 'Wrote to "bob@example.com".'
"""
CHECKS = """
def all_by_name(run, data, case, answer, workspace, task):
    assert case.id == task.id == run.case_id and case.data == data and run.complete
    assert [step.name for step in run.steps if step.kind == "verifier"] == ["command"]
    assert answer == run.answer == data["reply"]
    arguments = run.tool_calls[-1].input
    return arguments == {"to": data["email"], "password": data["pin"]}, str(arguments)

def any_name(**given):
    return sorted(given) == ["answer", "case", "data", "run", "task", "workspace"] and bool(
        given["run"].steps and given["workspace"].is_dir()
    )
"""
SCORES = """
import os, time

def sent(workspace, data, run):
    import colorsys
    return (workspace / "sent.txt").read_text() == data["email"], f"{len(run.tool_calls)} call"

def raises(workspace): return 1 / 0
def dies(workspace): os._exit(3)
def hangs(workspace, case): time.sleep(600 * (case.id == "slow")); return 1
"""


@pytest.fixture(params=["forked", "sandbox"])
def options(request):
    return [request.getfixturevalue("sandbox")] if request.param == "sandbox" else []


def test_checks_get_the_run_and_data_that_compare_equal_despite_redaction(project, options):
    project.agent(SENDING)
    project.write("checks.py", CHECKS)
    checks = {
        "command": {"run": 'grep -qF ann@example.com "$SPANGATE_DATA_FILE"'},
        "named": {"python": "checks:all_by_name"},
        "any": {"python": "checks:any_name"},
    }
    project.suite("right", "wrong", defaults={"data": DATA, "acceptance": [*checks]}, checks=checks)
    cards = project.cards(*options)
    assert cards["right"]["acceptance"] == {"command": True, "named": True, "any": True}
    assert cards["wrong"]["acceptance"] == {"command": True, "named": False, "any": True}
    assert "@example.com" not in repr([run.spans for run in project.stored()])


def test_the_agent_finds_no_data_or_script_in_all_that_it_is_handed(project):
    project.agent("""
        def solve(task):
            files = [file for file in task.workspace.parent.rglob("*") if file.is_file()]
            held = [*map(Path.read_bytes, files), os.environ, task]
            found = [word for word in ("A-100" + "4", "Fri" + "day") if word in str(held)]
            return f"{found} {task.input} {sorted(os.listdir())}"
    """)
    project.write("cases.csv", "id,goal,order\na,Where is it?,A-1004\n")
    project.write(
        "suite.yaml",
        """
        defaults: {initial_snapshot: ., user: [By Friday], input: {customer: 17}}
        cases: cases.csv
    """,
    )
    project.run("--store", project.folder.with_suffix(".runs"))
    (run,) = spangate.load(project.folder.with_suffix(".runs"))
    assert run.answer == "[] {'customer': 17} ['agent.py']"


def test_a_workspace_score_runs_apart_and_is_unknown_if_it_fails(project):
    project.agent(SENDING)
    project.write("scores.py", SCORES)
    scores = {name: {"python": f"scores:{name}"} for name in ("sent", "raises", "dies", "hangs")}
    project.suite("a", "slow", defaults={"data": DATA}, scores=scores)
    cards = project.cards("--timeout", "3")
    assert cards["a"]["scores"] == {"sent": 1, "raises": None, "dies": None, "hangs": 1}
    reasons = cards["slow"]["score_reasons"]
    assert (reasons["sent"], reasons["hangs"]) == ("1 call", "it took over 3 s")
    assert "ZeroDivisionError" in reasons["raises"] and "code 3" in reasons["dies"]


def test_an_agent_cannot_store_an_evaluation(project):
    project.agent("""
        from spangate.tracing import state
        from spangate.trajectory import Span

        def solve(task):
            _, trace_id, root_id, _ = os.environ["TRACEPARENT"].split("-")
            state.pipeline.store.add(Span(trace_id, "ab" * 8, root_id, "evaluation", "quality"))
    """)
    project.suite("a")
    project.run()
    (run,) = project.stored()
    assert (list(run.evaluations), run.complete) == ([], True)
