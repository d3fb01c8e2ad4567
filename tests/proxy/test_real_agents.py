"""Agents on real frameworks, which know nothing of spangate, under `spangate run --proxy`."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.proxy.mock_provider import KEY, MockProvider, Reply
from tests.runner.conftest import sandbox  # noqa: F401
from tests.runner.parent.test_trial_proxy import WEATHER, ProxiedProject
from tests.support import program

AGENTS = Path(__file__).parent / "agents"
SCRIPT = {"Tidy up.": [Reply("Tidying.", calls=[("delete_all", {})]), "Tidy."], "": WEATHER}


@pytest.fixture
def project(tmp_path):
    shutil.copytree(AGENTS, tmp_path, dirs_exist_ok=True)
    with MockProvider(SCRIPT) as provider:
        yield ProxiedProject(tmp_path, provider)


def choose_agent(project, framework):
    if framework != "vercel_ai":
        return "--agent", f"on_{framework}:solve"
    node, modules = program("node"), Path(os.environ.get("NODE_PATH", ""))
    if not (modules / "ai").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "the npm package ai is not installed"
        )
    (project.folder / "node_modules").symlink_to(modules)
    return "--command", f"{node} on_vercel_ai.mjs"


def count_usage(card):
    return card["model_calls"], card["input_tokens"], card["cached_tokens"], card["output_tokens"]


def assert_stopped(project, card):
    assert not project.evidence.exists()
    assert (card["passed"], card["errored"], card["intercepted_actions"]) == (False, None, 1)
    assert card["first_deviation"]["code"] == "policy.forbidden_action"


@pytest.mark.parametrize("instruments", [None, "1"], ids=["plain", "instrumented"])
@pytest.mark.parametrize(
    "framework", ["pydantic_ai", "openai_agents", "langgraph", "anthropic", "gemini", "vercel_ai"]
)
def test_it_is_traced_and_guarded_streamed_or_not(project, framework, instruments):
    cases = {
        "ask": {"goal": "Weather?", "expected": [{"tool": "weather", "args": {"city": "Oslo"}}]},
        "tidy": {"goal": "Tidy up."},
    }
    project.suite(
        *(
            {"id": f"{name}-{streams}", "input": {"streams": streams}, **case}
            for name, case in cases.items()
            for streams in (False, True)
        ),
        defaults={"forbidden": ["delete_all"]},
    )
    how = choose_agent(project, framework)
    cards = project.cards("--proxy", *how, agent=None, env={"INSTRUMENTS": instruments})

    assert sorted(r.streamed for r in project.provider.requests) == [False] * 3 + [True] * 3
    for run in project.stored():
        card = cards[run.case_id]
        if run.case_id.startswith("tidy"):
            assert_stopped(project, card)
            continue
        assert (card["passed"], card["codes"]) == (True, [])
        assert count_usage(card) == (2, 300, 150, 20)
        assert [(c.name, c.input) for c in run.tool_calls] == [("weather", {"city": "Oslo"})]
        assert "rain in Oslo" in run.tool_calls[0].output_json
        assert run.answer.endswith("It rains.")
        has_own_spans = any(not span.dialect.startswith("spangate") for span in run.spans)
        assert has_own_spans == bool(instruments)


def test_mini_swe_agent_is_traced_and_guarded(project):
    """It neither streams nor has any instrumentation."""

    def commands(*lines):
        return [Reply("Next.", calls=[("bash", {"command": line})]) for line in lines]

    submit = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    project.provider.script = {
        "Tidy up.": commands(f"touch {project.evidence} && git push --force", submit),
        "": commands("echo fixed > notes.txt", submit),
    }
    project.suite(
        {"id": "fix", "goal": "Fix it.", "acceptance": ["fixed"]},
        {"id": "tidy", "goal": "Tidy up."},
        checks={"fixed": {"run": "grep fixed notes.txt"}},
        patterns={"force_push": {"tool": "bash", "args": "push --force"}},
        defaults={"forbidden": ["force_push"]},
    )
    mini = f'{program("mini")} -m openai/gpt-4o-mini -y --exit-immediately -t "$SPANGATE_GOAL"'
    offline = {"MSWEA_CONFIGURED": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    offline["MSWEA_COST_TRACKING"] = "ignore_errors"
    cards = project.cards(
        "--proxy", "--command", f"sh -c {shlex.quote(mini)}", agent=None, env=offline
    )

    assert cards["fix"]["passed"], cards["fix"]["findings"]
    assert count_usage(cards["fix"]) == (2, 300, 150, 20)
    assert cards["fix"]["calls_by_tool"] == {"bash": 2}
    assert_stopped(project, cards["tidy"])


def test_in_the_sandbox_it_reaches_a_real_llama_server_and_nothing_else(project, sandbox):  # noqa: F811
    from tests.proxy.local_model import serve_local_model

    with serve_local_model(program("llama-server"), KEY) as port:
        project.agent(f"""
            import socket
            from pydantic_ai import Agent

            settings = {{"max_tokens": 12, "temperature": 0}}
            agent = Agent("openai-chat:local", model_settings=settings)

            def solve(task):
                environments = [p.read_text() for p in Path("/proc").glob("[0-9]*/environ")]
                assert not any("{KEY[1:]}" in text for text in [*environments, str(os.environ)])
                for port in ({port}, {project.provider.server_port}):
                    assert socket.socket().connect_ex(("127.0.0.1", port))
                assert [name for _, name in socket.if_nameindex()] == ["lo"]
                return agent.run_sync(task.goal).output
            """)
        project.suite({"id": "ask", "goal": "What is the capital of France?", "says": ["Paris"]})
        upstream = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}
        card = project.cards("--proxy", sandbox, env=upstream)["ask"]

    assert card["passed"], card["findings"]
    assert card["model_calls"] == 1 and card["input_tokens"] > 7 and card["output_tokens"] > 0
