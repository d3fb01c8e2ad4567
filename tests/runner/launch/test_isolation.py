"""Each trial has its own process and folder, and leaves nothing behind."""

import os
import signal
import socket
import subprocess

import pytest
from click.testing import CliRunner

from spangate.cli.commands.run import command
from spangate.runner.parent import trial_executor
from tests.runner.processes import is_gone, wait_for
from tests.support import program

MISBEHAVING = """
def detach(name):
    code = "import os, sys, time; open(sys.argv[1], 'w').write(str(os.getpid())); time.sleep(600)"
    file = Path(__file__).with_name(name)
    subprocess.Popen([sys.executable, "-c", code, file], start_new_session=True)
    while not (file.exists() and file.read_text()):
        time.sleep(0.02)

@spangate.tool
def act(how):
    if how == "hang":
        detach("hang.pid")
        time.sleep(600)
    if how == "raise":
        raise KeyError("no such row")
    if how == "kill":
        os.kill(os.getpid(), 9)
    if how == "vanish":
        os._exit(0)
    if how == "exit":
        sys.exit(3)

def solve(task):
    print("noise")
    os.write(1, b"more noise")
    with spangate.context("build"):
        act(task.id)
    return "done"
"""


def test_a_crash_is_a_complete_failed_run_and_harms_no_other(project):
    project.agent(MISBEHAVING)
    project.suite("raise", "kill", "vanish", "exit", "fine", defaults={"says": ["done"]})
    cards = project.cards()
    assert cards.pop("fine")["passed"] is True
    for card in cards.values():
        assert (card["complete"], card["success"], card["tool_calls"]) == (True, False, 1)
    assert "signal 9" in str(cards["kill"]["findings"])
    assert all(run.complete for run in project.stored())


@pytest.mark.parametrize("can_fork", [True, False])
def test_the_time_limit_ends_the_whole_tree_and_shows_the_step(project, monkeypatch, can_fork):
    project.agent(MISBEHAVING)
    project.suite("hang")
    monkeypatch.setattr(trial_executor, "CAN_FORK", can_fork and trial_executor.CAN_FORK)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(project.folder)
    words = ["suite.yaml", "--agent", "agent:solve", "--trials", "1", "--timeout", "10"]
    CliRunner().invoke(command, words, catch_exceptions=False)
    (run,) = project.stored()
    assert (run.complete, run.crashed, run.exhausted) == (True, True, True)
    assert [(call.name, call.error_code) for call in run.tool_calls] == [("act", "TIMEOUT")]
    wait_for(lambda: is_gone(project.folder / "hang.pid"))


def test_each_trial_has_its_own_state_folder_seed_and_frozen_clock(project):
    project.write("fixtures/v1/data.txt", "original")
    project.agent("""
        import asyncio, datetime, random
        SEEN = []

        async def solve(task):
            SEEN.append(task.trial)
            await asyncio.sleep(0.01)
            before = Path("data.txt").read_text()
            Path("data.txt").write_text("changed")
            assert Path.cwd() == task.workspace and task.budget.max_steps == 5
            now = datetime.datetime.now(datetime.timezone.utc).isoformat()
            return f"{len(SEEN)} {before} {now} {task.goal} {task.tools[0]} {random.random()}"
    """)
    case = {"id": "a", "goal": "go", "tools": ["t"], "initial_snapshot": "fixture:v1"}
    project.suite({**case, "budget": {"max_steps": 5}, "clock": "2020-02-29T12:00:00Z"})
    first, second = (project.run(trials=2)["invocation"] for _ in range(2))
    runs = {(run.labels["invocation"], run.trial): run for run in project.stored()}
    assert runs[first, 1].answer.startswith("1 original 2020-02-29T12:00:00+00:00 go t ")
    assert runs[first, 1].answer == runs[second, 1].answer != runs[first, 2].answer
    assert runs[first, 2].answer.startswith("1 original")
    assert all(run.duration_s >= 0.01 and run.start_ns > 1.7e18 for run in runs.values())
    assert (project.folder / "fixtures/v1/data.txt").read_text() == "original"


def test_a_git_ref_is_a_snapshot(project):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run([program("git"), *identity, *words], cwd=project.folder, check=True)

    project.write("src/a.txt", "committed")
    project.write(".gitattributes", "src/* export-ignore")
    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--message", "Start")
    project.write("src/a.txt", "edited since")
    project.agent("def solve(task): return Path('src/a.txt').read_text()")
    project.suite({"id": "a", "initial_snapshot": "git:HEAD", "says": ["committed"]})
    assert project.cards()["a"]["passed"] is True
    project.suite({"id": "a", "initial_snapshot": "git:nowhere"})
    assert "cannot check out `git:nowhere`" in project.refusal()


def test_an_agent_that_traces_itself_still_makes_one_run_per_trial(project):
    project.agent("""
        spangate.configure(store="elsewhere", patterns={"ticket": "TK-[0-9]+"})

        @spangate.tool
        def fetch(ticket): return ticket

        def solve(task):
            with spangate.run("its-own-name", prompt_version="v7", enforce=True) as run:
                try:
                    fetch("TK-123")
                except spangate.Blocked:
                    run.finish("Not allowed.", success=False)
            return "ignored"
    """)
    project.suite({"id": "a", "goal": "Close TK-123", "forbidden": ["fetch"]})
    project.run()
    (run,) = project.stored()
    assert (run.case_id, run.labels["prompt_version"], run.complete) == ("a", "v7", True)
    assert (run.answer, run.claim, run.tool_calls[0].error_code) == (
        "Not allowed.",
        False,
        "BLOCKED",
    )
    assert "TK-123" not in repr(run.spans)
    assert not (project.folder / "elsewhere").exists()


def test_a_killed_agent_keeps_its_own_labels_and_redaction(project):
    project.agent("""
        spangate.configure(patterns={"ticket": "TK-[0-9]+"})

        def solve(task):
            with spangate.run(prompt_version="v7"):
                spangate.tool(lambda: None)()
                os.kill(os.getpid(), 9)
    """)
    project.suite({"id": "a", "goal": "Close TK-123"})
    project.run()
    (run,) = project.stored()
    assert (run.labels["prompt_version"], run.complete, run.crashed) == ("v7", True, True)
    assert run.goal.startswith("Close <ticket:")


def test_an_agent_whose_import_starts_a_thread_is_not_forked(project):
    project.agent("""
        from concurrent.futures import ThreadPoolExecutor
        POOL = ThreadPoolExecutor(1)
        POOL.submit(int).result()

        def solve(task): return POOL.submit(str, "done").result(timeout=30)
    """)
    project.suite({"id": "a", "says": ["done"]})
    assert project.cards()["a"]["passed"] is True


def test_the_sandbox_keeps_the_agent_and_its_checks_in_and_lets_spans_out(project, sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        project.agent(f"""
            import socket, tempfile

            @spangate.tool
            def reach(): socket.create_connection({server.getsockname()}, 5)

            @spangate.tool
            def write(path): Path(path).write_text("x")

            def solve(task):
                outside = Path(__file__).with_name("outside.txt")
                for attempt in (reach, lambda: write(outside), lambda: write("../beside.txt")):
                    try:
                        attempt()
                    except OSError:
                        pass
                write("inside.txt")
                tempfile.TemporaryFile().close()
        """)
        check = f"test -f inside.txt && ! touch {project.folder}/by-check.txt"
        project.suite({"id": "a", "acceptance": ["c"]}, checks={"c": {"run": check}})
        assert project.cards(sandbox)["a"]["success"] is True
    assert [call.ok for call in project.stored()[0].tool_calls] == [False, False, False, True]
    assert not list(project.folder.glob("*.txt"))


def test_the_sandbox_refuses_where_it_cannot_run(project):
    project.agent("def solve(task): pass")
    project.suite("a")
    assert "needs bubblewrap" in project.refusal("--sandbox", env={**os.environ, "PATH": ""})


@pytest.mark.parametrize(
    ("source", "words", "message"),
    [
        ("def other(task): pass", [], "cannot load `agent:solve`"),
        ("def solve(): pass", [], "not a function of one argument"),
        ("1 / 0", [], "agent.py:4: cannot load"),
        ("os._exit(7)", [], "exited with code 7"),
        ("def solve(task): pass", ["--faults", "timeout"], "wrapped in @spangate.tool"),
        ("def solve(task): pass", ["--enforce"], "wrapped in @spangate.tool"),
        ("", ["--faults", "flood"], "there is no fault `flood`"),
        ("", ["--case", "b"], "no case `b`"),
        ("", ["--clock", "noon"], "not a date or time"),
        ("", ["--command", "true"], "either --agent or --command"),
    ],
)
def test_a_mistake_is_named(project, source, words, message):
    project.agent(source)
    project.suite("a")
    assert message in project.refusal(*words)
