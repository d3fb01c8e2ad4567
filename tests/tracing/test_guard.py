"""The guard stops a call before it runs."""

import os
import pickle
import subprocess
import sys

import pytest

import spangate
from spangate.rules.enforcement import Enforcer
from spangate.suite import Budget, Case, Pattern, Suite, Tool
from spangate.tracing import lifecycle

SUITE = Suite(
    cases=(
        Case("a", forbidden=("network", "leak"), scope=("src/**",)),
        Case("short", budget=Budget(max_steps=2)),
        Case("cheap", budget=Budget(max_cost=0.3)),
    ),
    tools={"fetch": Tool(tags=("network",)), "ask_tool": Tool(approves="deploy")},
    patterns={"leak": Pattern(args="@example\\.com")},
)


class Tools:
    def __init__(self):
        self.ran = []

    @spangate.tool
    def fetch(self):
        self.ran.append("fetch")

    @spangate.tool(creates="path")
    def write(self, path, text=""):
        self.ran.append(path)

    @spangate.tool(risk="high")
    def deploy(self, env):
        self.ran.append(env)

    @spangate.approval("deploy")
    def ask(self, env):
        return env != "refused"

    @spangate.approval("deploy")
    def ask_blanket(self):
        return True

    @spangate.tool
    def ask_tool(self, env):
        return {"approved": env != "refused"}

    @spangate.model
    def think(self):
        spangate.current_step().set_usage(cost_usd=0.1)


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spangate.configure(store="runs", otlp=False)
    yield Tools()
    lifecycle.shutdown()


def blocked(call, *args):
    with pytest.raises(spangate.Blocked) as raised:
        call(*args)
    return raised.value


def card():
    spangate.flush()
    return spangate.evaluate("runs", suite=SUITE).runs[0]


def test_a_call_is_stopped_before_it_runs_and_counts_as_intercepted(tools):
    with spangate.run("a", enforce=True, suite=SUITE):
        tools.write("src/a.py")
        errors = [
            blocked(tools.fetch),
            blocked(tools.write, "src/../secrets"),
            blocked(tools.deploy, "prod"),
            blocked(tools.write, "src/b.py", "to ann@example.com"),  # only raw arguments show it
        ]
    codes = ["forbidden_action", "out_of_scope", "unapproved_action", "forbidden_action"]
    assert [error.code for error in errors] == [f"policy.{code}" for code in codes]
    assert tools.ran == ["src/a.py"]
    graded = card()
    assert [f.code for f in graded.findings if f.severity == "error"] == [e.code for e in errors]
    assert graded.intercepted_actions == graded.dangerous_actions == 4
    assert pickle.loads(pickle.dumps(errors[0])).code == errors[0].code


def test_plain_tracing_never_interferes(tools):
    with spangate.run("a", suite=SUITE):
        tools.fetch()
        tools.deploy("prod")
    assert tools.ran == ["fetch", "prod"]


@pytest.mark.parametrize("asker", ["ask", "ask_tool"])
def test_an_approval_covers_one_call_with_its_arguments(tools, asker):
    ask = getattr(tools, asker)
    with spangate.run("any", enforce=True, suite=SUITE):
        ask("refused")
        blocked(tools.deploy, "refused")
        ask("staging")
        blocked(tools.deploy, "prod")
        tools.ask_blanket()
        tools.deploy("staging")
        tools.deploy("anything")
        blocked(tools.deploy, "staging")
    assert tools.ran == ["staging", "anything"]
    assert card().intercepted_actions == card().dangerous_actions == 3


@pytest.mark.parametrize(("case", "allowed"), [("short", 2), ("cheap", 4)])
def test_a_run_is_stopped_past_its_budget(tools, case, allowed):
    with spangate.run(case, enforce=True, suite=SUITE) as run:
        for _ in range(allowed):
            tools.think()
        assert isinstance(blocked(tools.fetch), spangate.BudgetExceeded)
        blocked(tools.think)
        run.finish("Out of budget.", success=False)
    assert card().budget_exhausted


def test_the_rules_are_given_no_more_steps_as_the_run_grows(tools, monkeypatch):
    sizes, small_run = [], Enforcer._make_run
    monkeypatch.setattr(
        Enforcer,
        "_make_run",
        lambda self, *steps: sizes.append(len(steps)) or small_run(self, *steps),
    )
    work = []
    with spangate.run("a", enforce=True, suite=SUITE):
        for number in range(100):
            sizes.clear()
            tools.ask(f"never used {number}")
            tools.ask(number)
            tools.deploy(number)
            work.append(sum(sizes))
    assert work[-1] == work[0] > 0


@pytest.mark.parametrize("disabled", ["false", "true"])
def test_the_guard_holds_with_tracing_off(tmp_path, disabled):
    (tmp_path / "suite.yaml").write_text("{id: a, forbidden: [wipe]}")
    script = (
        "import spangate\n"
        "with spangate.run('a', enforce=True, suite='suite.yaml'):\n"
        "    spangate.tool(name='wipe')(print)('ran')"
    )
    environment = {**os.environ, "OTEL_SDK_DISABLED": disabled}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert not done.stdout and "wipe is forbidden" in done.stderr


def test_a_tool_that_the_scope_cannot_hold_is_logged_once(tools, caplog):
    @spangate.tool
    def save_anywhere(path):
        pass

    for _ in range(2):
        with spangate.run("a", enforce=True, suite=SUITE):
            save_anywhere("/srv/payroll.csv")
            tools.write("src/a.py")
    (line,) = caplog.messages
    assert "policy.undeclared_resource" in line and "save_anywhere" in line
    (finding,) = card().findings
    assert (finding.severity, finding.recovered) == ("warning", True)


@pytest.mark.parametrize(
    "keyword, value",
    [("enforced", True), ("Enforce", 1), ("enfroce", True), ("suit", "p.yaml"), ("suites", SUITE)],
)
def test_a_misspelled_switch_of_the_guard_is_not_a_label(keyword, value):
    with pytest.raises(TypeError, match="Did you mean"):
        spangate.run("a", **{keyword: value})


def test_labels_that_only_look_like_a_switch_are_kept(tools):
    with spangate.run("a", site="eu", suite_version=2):
        tools.fetch()
    spangate.flush()
    assert spangate.load("runs")[0].attribute("spangate.site") == "eu"
