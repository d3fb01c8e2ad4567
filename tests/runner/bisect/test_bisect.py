"""`spangate bisect`, through real processes, the proxy and a mock provider."""

import json
import os
import pty
import shlex
import subprocess
import sys
from itertools import count
from random import Random

import pytest

import spangate
from spangate.store import Store
from spangate.store.retention import prune
from tests.proxy.mock_provider import MockProvider, RawReply, Reply
from tests.runner.parent.test_trial_proxy import AS_COMMAND, GITHUB_TOKEN, ProxiedProject

FRAMEWORK_AGENT = """
    from pydantic_ai import Agent

    agent = Agent("openai:gpt-4o-mini")

    @agent.tool_plain
    def write_file(path: str, text: str) -> str:
        Path(path).write_text(text)
        return "written"

    def solve(task):
        return agent.run_sync(task.goal).output
    """
CHECK = """
    def all_good():
        return {file.read_text()[:4] for file in Path().glob("*.txt")} == {"good"}
    """


class Model:
    """It writes a file with each reply. One of them may be bad, which a later one seldom fixes."""

    def __init__(self, replies=6, planted=3, before=1.0, after=0.0, seed=0):
        self.replies, self.planted, self.before, self.after = replies, planted, before, after
        self.is_doomed, self.good, self._random = False, "good", Random(seed)

    def __call__(self, request):
        number, chance = request.turn + 1, 1 if self.is_doomed else self._random.random()
        if number == self.replies:
            return "Done."
        path, text = f"{number}.txt", self.good
        if number == self.planted and chance >= (self.before - self.after) / (1 - self.after):
            text = "bad"
        elif number == self.replies - 1 and chance < self.after:
            path = f"{self.planted}.txt"
        return Reply(calls=[("write_file", {"path": path, "text": text})])


class Files(ProxiedProject):
    def __init__(self, folder, provider):
        super().__init__(folder, provider)
        self.agent(CHECK, "checks")
        self.set_case()

    def set_case(self, **fields):
        case = {"id": "write", "goal": "Write.", "acceptance": ["good"], **fields}
        self.suite(case, checks={"good": {"python": "checks:all_good"}})

    def fail(self, *args, agent="bare:solve"):
        """The id of a new run that fails."""
        self.provider.script.is_doomed = True
        (card,) = self.run("--proxy", *args, agent=agent)["runs"]
        self.provider.script.is_doomed = False
        self.provider.requests.clear()
        assert card["passed"] is False
        return card["run_id"]

    def bisect(self, run_id, *args, code=0, how=("--agent", "bare:solve", "--yes"), **options):
        done = self.cli("bisect", "runs", run_id[:8], *how, *args, "--output", "json", **options)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if code == 3 else json.loads(done.stdout)


@pytest.fixture
def project(tmp_path):
    with MockProvider(Model()) as provider:
        yield Files(tmp_path, provider)


def test_it_finds_the_reply_and_show_and_the_report_lead_with_it(project):
    run_id = project.fail()
    found = project.bisect(run_id)

    assert (found["result"], found["step"], found["model_call"]) == ("found", 5, 3)
    assert found["confidence"] >= 0.97 and found["cost_usd"] > 0
    assert found["before"]["passed"] == found["before"]["reruns"] == found["passed"]
    assert (found["after"]["passed"], found["after"]["reruns"]) == (
        0,
        found["reruns"] - found["passed"],
    )
    assert found["reply"] == 'write_file(path="3.txt", text="bad")'
    assert found["instead"] == 'write_file(path="3.txt", text="good")'
    shown = project.cli("show", "runs", run_id).stdout.splitlines()
    assert shown[1].startswith("Lost at step 5, with the model's reply 3")
    assert (
        json.loads(project.cli("show", "runs", run_id, "--output", "json").stdout)["bisect"]
        == found
    )
    project.cli("report", "runs", "--out", "report.html")
    assert "Lost at step 5" in (project.folder / "report.html").read_text()


def test_reruns_reach_no_store_and_no_back_end(project):
    run_id = project.fail()
    project.bisect(run_id, env={"OTEL_EXPORTER_OTLP_ENDPOINT": project.provider.url})
    (card,) = spangate.evaluate(project.folder / "runs").runs
    assert (card.run_id, card.decisive_step, len(project.recordings())) == (run_id, 5, 1)
    assert {request.path for request in project.provider.requests} == {"/v1/chat/completions"}


def test_it_finds_the_reply_of_a_framework_agent_among_noisy_reruns(project):
    pytest.importorskip("pydantic_ai")
    project.provider.script = Model(replies=9, planted=4, before=0.7, after=0.05)
    project.agent(FRAMEWORK_AGENT)
    run_id = project.fail(agent="agent:solve")
    found = project.bisect(run_id, "--jobs", 1, how=("--agent", "agent:solve", "--yes"))
    assert found["model_call"] == 4


def test_a_command_in_the_sandbox_needs_no_yes(project, sandbox):
    run_id = project.fail(*AS_COMMAND, agent=None)
    assert project.bisect(run_id, how=(*AS_COMMAND, sandbox))["model_call"] == 3


def test_a_case_that_never_passes_has_no_step(project):
    project.provider.script.before = 0
    found = project.bisect(run_id := project.fail())
    assert (found["result"], found["step"], found["passed"]) == ("fails_from_start", None, 0)
    assert "No step: this case fails from the start" in project.cli("show", "runs", run_id).stdout


def test_a_failure_that_no_reply_caused_has_no_step(project):
    project.provider.script.planted = None
    project.agent(f"{CHECK.rstrip()} and not os.environ.get('BROKEN')\n", "checks")
    project.environment["BROKEN"] = "1"
    found = project.bisect(project.fail(), env={"BROKEN": None})
    assert (found["result"], found["step"], found["passed"]) == ("no_fall", None, found["reruns"])


def test_it_stops_at_the_cost_cap_and_resumes_without_paying_again(project):
    run_id = project.fail()
    first = project.bisect(run_id, "--max-cost", 0.0005, code=2)
    assert (first["result"], first["step"]) == ("undecided", None)
    assert 0 < first["cost_usd"] <= 0.0005
    project.provider.requests.clear()
    assert project.bisect(run_id, "--max-reruns", first["reruns"], "--resume", code=2) == first
    assert not project.provider.requests
    assert project.bisect(run_id, "--resume")["model_call"] == 3

    project.write("bare.py", (project.folder / "bare.py").read_text() + "CHANGED = True\n")
    assert "has changed since this search began" in project.bisect(run_id, "--resume", code=3)


def test_outside_the_sandbox_it_asks_before_it_repeats_actions(project):
    run_id = project.fail()
    refusal = project.bisect(run_id, how=("--agent", "bare:solve"), code=3)
    assert "write_file" in refusal and "--yes" in refusal
    command = [sys.executable, "-m", "spangate", "bisect", "runs", run_id, "--agent", "bare:solve"]
    for answer, code in ((b"n\n", 130), (b"y\n", 0)):
        assert not project.provider.requests
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        done = subprocess.run(
            command, stdin=terminal, cwd=project.folder, env=project.environment, check=False
        )
        assert done.returncode == code


def test_the_guard_is_on_though_the_run_had_it_off(project):
    def script(request):
        deletes = request.turn == 1 and script.is_doomed
        return Reply(calls=[("delete_all", {})]) if deletes else model(request)

    model, project.provider.script = Model(planted=None), script
    project.set_case(forbidden=["delete_all"])
    run_id = project.fail("--no-enforce")
    project.evidence.unlink()
    assert project.bisect(run_id)["model_call"] == 2
    assert not project.evidence.exists()


def test_reruns_have_the_runs_seed_variant_and_fault(project):
    project.agent("""
        from bare import work
        def solve(task):
            return work(f"{task.seed} {task.params}")
        """)
    project.provider.script.is_doomed = True
    options = ("--proxy", "--vary", "size=1,2", "--faults", "model_error,model_rate_limit")
    card = max(project.run(*options)["runs"], key=lambda c: (c["labels"]["varied"], c["trial"]))
    (run,) = (run for run in project.stored() if run.run_id == card["run_id"])
    project.provider.script.is_doomed = False
    project.provider.requests.clear()
    found = project.bisect(run.run_id, how=("--agent", "agent:solve", "--yes"))

    (goal,) = {request.json["messages"][0]["content"] for request in project.provider.requests}
    assert goal in run.steps[0].input_text
    assert '"bad"' in found["reply"] and found["instead_model_call"] == found["model_call"]


def test_a_simulated_user_says_the_same_for_as_long_as_replies_are_kept(project):
    def script(request):
        if "You play a user" in request.conversation:
            return json.dumps({"message": f"Order {next(numbers)}.", "done": True})
        return model(request)

    numbers, model, project.provider.script = count(1), project.provider.script, script
    project.agent("""
        from bare import work
        def solve(task):
            return work(task.ask("Which order?"))
        """)
    project.set_case(user={"persona": "You want a file."})
    suite = json.loads((project.folder / "suite.yaml").read_text())
    judge = {"model": "judge", "url": project.provider.url + "/v1"}
    project.write("suite.yaml", json.dumps(suite | {"judge": judge}))
    model.is_doomed = True
    run_id = project.fail(agent="agent:solve")
    model.is_doomed = False
    assert project.bisect(run_id, how=("--agent", "agent:solve", "--yes"))["model_call"] == 3
    assert {r.json["messages"][0]["content"] for r in project.provider.requests} == {"Order 1."}


def test_what_a_rerun_said_is_redacted_and_pruned_and_the_answer_stays(project):
    run_id = project.fail()
    project.provider.script.good = f"good {GITHUB_TOKEN}"
    assert GITHUB_TOKEN not in project.bisect(run_id)["instead"]
    assert GITHUB_TOKEN not in repr(project.stored()[0].evaluations)
    prune(Store(project.folder / "runs"), summary_days=0, full_days=0)
    found = json.loads(project.cli("show", "runs", run_id, "--output", "json").stdout)["bisect"]
    assert (found["step"], found["reply"], found["instead"]) == (5, None, None)


def test_a_blocked_change_names_the_command_that_bisects_it(project):
    project.agent("from bare import work\nsolve = lambda task: work('Hurry.')")
    hurried, careful = Model(before=0), project.provider.script
    project.provider.script = lambda r: (hurried if "Hurry" in r.conversation else careful)(r)
    document = project.run("--proxy", "--against", "bare:solve", trials=None, code=4)
    done = project.cli(*shlex.split(document["next_commands"][1])[1:], "--yes")
    assert done.stdout.startswith("No step"), done.stderr


def test_a_run_that_cannot_be_bisected_is_refused_with_the_reason(project):
    (passed,) = project.run("--proxy", agent="bare:solve")["runs"]
    assert "passed, so there is no step" in project.bisect(passed["run_id"], code=3)
    assert "not recorded" in project.bisect(project.fail("--no-record"), code=3)

    project.write("start/notes.md", "one")
    project.set_case(initial_snapshot="start")
    run_id = project.fail()
    project.agent("solve = lambda task: 1 / 0")
    crashed = project.bisect(run_id, how=("--agent", "agent:solve", "--yes"), code=3)
    assert "no model call" in crashed and "division by zero" in crashed
    assert "another key" in project.bisect(run_id, code=3, env={"SPANGATE_RECORDING_KEY": "other"})
    project.write("start/notes.md", "two")
    assert "snapshot has changed" in project.bisect(run_id, code=3)


def test_a_provider_that_has_lost_the_kept_replies_is_not_taken_for_a_decisive_reply(project):
    run_id, model = project.fail(), project.provider.script
    expired = RawReply(404, b'{"error": {"message": "No such response."}}')
    project.provider.script = lambda request: expired if request.turn else model(request)
    assert "No such response" in project.bisect(run_id, code=3)


def test_a_provider_that_refuses_the_key_is_not_taken_for_a_failing_case(project):
    run_id = project.fail()
    project.provider.script = [RawReply(401)]
    assert "had no verdict" in project.bisect(run_id, code=3)
