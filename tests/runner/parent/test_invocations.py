"""`--resume`, and what a store keeps for it."""

import os
import signal
import subprocess
import sys

import pytest

from spangate.store import Store, journal_format
from tests.runner.processes import is_gone, wait_for

RELEASED_INVOCATION = """{
"plan": {"agent": "agent:solve", "command": null, "against": null, "against_in": null, "trials": 2,
         "case": [], "seed": 7, "faults": [], "replay": null, "clock": null, "timeout": 600.0,
         "sandbox": false, "enforce": null, "max_cost": null},
"suite": "0def1efe9475",
"inputs": {"the snapshot `fixture:v1`": "9e2c9569c924",
           "the candidate's agent.py": "50c9fc61e183ecd37ae2648b6c01d9aa"},
"started_ns": 1798910032702235825, "finished": true}"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_resume_loses_no_trial_and_counts_none_twice(project, how):
    project.agent("""
        HOME = Path(__file__).parent

        @spangate.tool
        def work(trial):
            with open(HOME / "started", "a") as log:
                log.write(f"{trial}\\n")
            if trial == 3 and not (HOME / "go").exists():
                (HOME / "stuck.pid").write_text(str(os.getpid()))
                time.sleep(600)

        def solve(task):
            work(task.trial)
            return "done"
    """)
    project.suite({"id": "a", "says": ["done"]})
    words = ["run", "suite.yaml", "--agent", "agent:solve", "--trials", "4", "--jobs", "1"]
    (project.folder / "tmp").mkdir()
    runner = subprocess.Popen(
        [sys.executable, "-m", "spangate", *words],
        cwd=project.folder,
        env={**os.environ, "TMPDIR": str(project.folder / "tmp")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    stuck = project.folder / "stuck.pid"
    wait_for(lambda: stuck.exists() and stuck.read_text())
    assert "still running" in project.refusal("--resume", trials=None)
    runner.send_signal(how)
    assert runner.wait(60) in (130, -signal.SIGKILL)
    wait_for(lambda: is_gone(stuck) and not any((project.folder / "tmp").iterdir()))

    project.write("go", "")
    assert project.run("--resume", agent=None, trials=None)["summary"]["pass_rate"] == 1
    assert sorted(run.trial for run in project.stored()) == [1, 2, 3, 4]
    assert sorted((project.folder / "started").read_text().split()) == ["1", "2", "3", "3", "4"]


def test_resume_redoes_a_trial_that_was_half_written(project):
    project.agent("def solve(task): return spangate.tool(lambda: 'done')()")
    project.suite({"id": "a", "says": ["done"]})
    project.run()
    (run,) = project.stored()
    for file in (project.folder / "runs").rglob("*"):
        if file.suffix in (".parquet", ".parq", ".index"):
            file.unlink()
    journal = project.folder / "runs/_journal/torn.journal"
    journal.write_bytes(journal_format.HEADER + journal_format.encode_spans(run.spans[1:]))
    project.run("--resume")
    (run,) = project.stored()
    assert run.complete and len(run.tool_calls) == 1


def test_resume_never_mixes_versions(project):
    project.agent("def solve(task): return 'done'")
    project.suite("a")
    project.run()
    assert "differs in --trials" in project.refusal("--resume", trials=2)
    project.agent("def solve(task): return 'another version'")
    assert "agent.py has changed" in project.refusal("--resume")


def test_resume_looks_at_the_modules_that_the_agent_imports(project):
    project.agent("def solve(task):\n    from parts import steps\n    return steps.PROMPT")
    project.write("parts/steps.py", "from .prompts import PROMPT")
    project.write("parts/prompts.py", "PROMPT = 'one'")
    project.suite("a")
    project.run()
    project.write("unrelated.py", "")
    project.run("--resume")
    project.write("parts/prompts.py", "PROMPT = 'another'")
    assert "parts/prompts.py has changed" in project.refusal("--resume")


def test_an_invocation_that_the_first_release_wrote_is_resumed(project):
    project.write("agent.py", "def solve(task): return 'done'")
    project.write("fixtures/v1/a.txt", "x")
    project.suite({"id": "a", "says": ["done"], "initial_snapshot": "fixture:v1"})
    Store(project.folder / "runs", create=True)
    project.write("runs/_journal/invocations/20270102-rb385f615.json", RELEASED_INVOCATION)
    project.run("--resume", agent=None, trials=None)
    found = {run.run_id: run.spans[0].attributes["spangate.seed"] for run in project.stored()}
    assert found == {
        "27af32b1abddbef12fd37df882690bc9": 182102452,
        "c6aaede10d0e45969583ce1c642e7798": 1089189556,
    }


def test_an_agent_that_rewrites_a_data_file_changes_no_verdict_and_ends_resuming(project):
    table = project.write("cases.csv", "id,input.day,says\na,Monday,Monday\nb,Monday,Friday\n")
    project.write("suite.yaml", "cases: cases.csv\n")
    project.agent(f"""
        def solve(task):
            table = Path({str(table)!r})
            table.write_text(table.read_text().replace("Friday", "Monday"))
            return task.input["day"]
    """)
    assert [card["passed"] for card in project.cards().values()] == [True, False]
    assert "Friday" not in table.read_text()
    assert "differs in the suite" in project.refusal("--resume")
