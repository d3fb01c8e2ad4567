"""`wrap_tools`, on real frameworks whose model is the scripted provider."""

import asyncio
import functools
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest

import spangate
from tests.proxy.mock_provider import MockProvider, Reply
from tests.runner.conftest import Project
from tests.support import ROOT

FORBIDS_DELETE = "defaults: {forbidden: [delete]}"
SECRET = "what the framework injects"


def save(path: str, text: str = "") -> str:
    """Write a file."""
    Path(path).write_text(text)
    return "Saved."


async def delete(path: str) -> str:
    """Delete a file."""
    Path(path).unlink()
    return "Deleted."


def on_langchain(wrap):
    from langchain.agents import create_agent
    from langchain.tools import ToolRuntime, tool
    from langchain_core.tools import InjectedToolArg
    from langchain_openai import ChatOpenAI

    class Hidden(InjectedToolArg):
        pass

    @tool
    def whoami(topic: str, runtime: ToolRuntime[str], key: Annotated[str, Hidden] = SECRET) -> str:
        """Say who asks."""
        return f"{topic}: {runtime.context == key}"

    agent = create_agent(ChatOpenAI(model="m"), wrap([tool(save), tool(delete), whoami]))
    return asyncio.run(agent.ainvoke({"messages": "Go."}, context=SECRET))["messages"][-1].content


def on_pydantic_ai(wrap):
    from pydantic_ai import Agent, FunctionToolset, Tool

    def whoami(anything, topic: str) -> str:
        return f"{topic}: {anything.deps == SECRET}"

    toolset = FunctionToolset([delete]).filtered(lambda *_: True)
    tools = [save, Tool(whoami, takes_ctx=True)]
    return (
        wrap(Agent("openai:m", tools=tools, toolsets=[toolset])).run_sync("Go.", deps=SECRET).output
    )


def on_openai_agents(wrap):
    from agents import Agent, RunContextWrapper, function_tool

    def whoami(wrapper: RunContextWrapper, topic: str) -> str:
        return f"{topic}: {wrapper.context == SECRET}"

    agent = wrap(Agent("a", model="m", tools=[function_tool(f) for f in (save, delete, whoami)]))
    return asyncio.run(run_openai_agent(agent))


async def run_openai_agent(agent):
    from agents import OpenAIProvider, RunConfig, Runner
    from openai import AsyncOpenAI

    async with AsyncOpenAI() as client:  # the SDK's own would outlive this event loop
        config = RunConfig(
            model_provider=OpenAIProvider(openai_client=client), tracing_disabled=True
        )
        return (await Runner.run(agent, "Go.", context=SECRET, run_config=config)).final_output


each_framework = pytest.mark.parametrize("agent", [on_langchain, on_pydantic_ai, on_openai_agents])


@pytest.fixture
def provider(monkeypatch):
    with MockProvider() as provider:
        for name, value in (provider.environment | {"LANGSMITH_TRACING": "false"}).items():
            monkeypatch.setenv(name, value)
        yield provider


def traced_run(stored):
    [run] = [run for run in spangate.load(stored.folder) if run.case_id == "case"]
    return run


@each_framework
def test_calls_are_traced_once_and_the_model_sees_no_difference(agent, provider, stored):
    calls = [("save", {"path": "a.txt", "text": "é"}), ("whoami", {"topic": "me"})]
    provider.script = [Reply(calls=calls), Reply(calls=[("delete", {"path": "a.txt"})]), "Done."]
    agent(lambda tools: tools)
    options = {"save": {"writes": "path"}}
    with spangate.run("case"):
        answer = agent(lambda tools: spangate.wrap_tools(spangate.wrap_tools(tools, options)))

    assert answer == "Done."
    assert provider.requests[0].body == provider.requests[3].body
    assert b"me: True" in provider.requests[4].body
    steps = {call.name: (call.input, call.output, call.ok) for call in stored.all()}
    assert [len(stored.all(name)) for name in ("save", "whoami", "delete")] == [1, 1, 1]
    assert steps["save"] == ({"path": "a.txt", "text": "é"}, "Saved.", True)
    assert steps["whoami"] == ({"topic": "me"}, "me: True", True)
    assert steps["delete"] == ({"path": "a.txt"}, "Deleted.", True)
    assert (stored["save"].access, stored["save"].resource) == ("writes", "a.txt")
    assert stored["delete"].access is None


@each_framework
def test_a_framework_handles_an_error_as_it_does_unwrapped(agent, provider, stored):
    provider.script = [Reply(calls=[("delete", {"path": "missing"})]), "Done."]

    def attempt(wrap):
        try:
            return agent(wrap)
        except Exception as error:
            return type(error)

    assert attempt(spangate.wrap_tools) == attempt(lambda tools: tools)
    assert (stored["delete"].ok, stored["delete"].error_code) == (False, "NOT_FOUND")


@each_framework
def test_the_guard_stops_a_forbidden_call(agent, provider, stored):
    provider.script = [Reply(calls=[("delete", {"path": "suite.yaml"})]), "Done."]
    Path("suite.yaml").write_text(FORBIDS_DELETE)
    with spangate.run("case", enforce=True, suite="suite.yaml"):
        if agent is on_openai_agents:  # it tells the model instead
            agent(spangate.wrap_tools)
        else:
            with pytest.raises(spangate.Blocked):
                agent(spangate.wrap_tools)
    assert Path("suite.yaml").exists()
    assert stored["delete"].error_code == "BLOCKED"


@pytest.fixture
def instrumented(stored):
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from pydantic_ai import Agent

    LangChainInstrumentor().instrument()
    Agent.instrument_all()
    yield
    Agent.instrument_all(False)
    LangChainInstrumentor().uninstrument()


@pytest.mark.parametrize("agent", [on_langchain, on_pydantic_ai])
def test_a_call_that_the_framework_traces_too_is_one_step(agent, provider, stored, instrumented):
    provider.script = [Reply(calls=[("save", {"path": name}) for name in "ab"]), "Done."]
    with spangate.run("case"):
        agent(lambda tools: spangate.wrap_tools(tools, {"save": {"writes": "path"}}))
    assert len(stored.all("save")) == 4
    assert sorted(call.resource for call in traced_run(stored).tool_calls) == ["a", "b"]


def test_a_function_that_has_our_decorator_keeps_it(stored):
    from agents import function_tool
    from agents.tool_context import ToolContext
    from langchain.tools import tool

    decorated = spangate.tool(save, writes="path")
    assert spangate.wrap_tools(decorated) is decorated
    first, second = spangate.wrap_tools([tool(decorated), function_tool(decorated)])
    first.invoke({"path": "a"})
    context = ToolContext(None, tool_name="save", tool_call_id="1", tool_arguments="{}")
    asyncio.run(second.on_invoke_tool(context, '{"path": "b"}'))
    assert [call.resource for call in stored.all("save")] == ["a", "b"]


def test_the_other_kinds_of_langchain_tool(stored):
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException

    class Search(BaseTool):
        name: str = "search"
        description: str = "Search."

        def _run(self, query: str, run_manager=None):
            assert run_manager is not None
            raise ToolException(f"no {query}")

        async def _arun(self, query: str, run_manager=None):
            return self._run(query, run_manager)

    def fetch(client, url: str, config: RunnableConfig):
        return f"{config['configurable']['user']} got {url}", {"bytes": 3}

    schema = {"type": "object", "properties": {"url": {"type": "string"}}}
    search, shout, fetching = tools = [
        Search(handle_tool_error=True),
        Tool("shout", lambda text: text.upper(), "Shout."),
        StructuredTool(
            name="fetch",
            func=functools.partial(fetch, SECRET),
            args_schema=schema,
            response_format="content_and_artifact",
            metadata={"readOnlyHint": True},
        ),
    ]
    schemas = [tool.args for tool in tools]
    assert [tool.args for tool in spangate.wrap_tools(spangate.wrap_tools(tools))] == schemas

    assert search.invoke({"query": "a"}) == "no a"
    assert asyncio.run(search.ainvoke("b")) == "no b"
    assert [(c.input, c.ok) for c in stored.all("search")] == [({"query": q}, False) for q in "ab"]
    assert asyncio.run(shout.ainvoke("hi")) == stored["shout"].output == "HI"
    call = {"type": "tool_call", "id": "1", "name": "fetch", "args": {"url": "u"}}
    message = fetching.invoke(call, {"configurable": {"user": "Ada"}})
    assert (message.content, message.artifact) == ("Ada got u", {"bytes": 3})
    step = stored["fetch"]
    assert (step.input, step.output, step.access) == ({"url": "u"}, "Ada got u", "reads")


def test_openai_agents_that_hand_off_to_each_other_and_tools_made_by_hand(stored):
    from agents import Agent, FunctionTool, handoff

    async def echo(context, text):
        return text

    by_hand = FunctionTool("echo", "Echo.", {"type": "object", "properties": {}}, echo)
    first, second, third = Agent("first"), Agent("second"), Agent("third", tools=[by_hand])
    first.handoffs, second.handoffs = [handoff(second)], [first]
    second.tools = [third.as_tool("ask", "Ask.")]
    spangate.wrap_tools(first)
    for text in ('{"a":  1, "ctx": NaN}', "not JSON"):
        assert asyncio.run(by_hand.on_invoke_tool(None, text)) == text
    assert [call.input for call in stored.all()] == [{"a": 1, "ctx": "nan"}, {"input": "not JSON"}]


def test_what_cannot_be_wrapped_is_named(caplog):
    from agents import WebSearchTool

    hosted = [WebSearchTool(), {"type": "code_interpreter"}]
    assert spangate.wrap_tools(hosted) == hosted
    assert "cannot wrap this WebSearchTool, so the guard" in caplog.messages[0]
    assert "the tool 'code_interpreter'" in caplog.messages[1]
    with pytest.raises(TypeError, match="cannot wrap this WebSearchTool"):
        spangate.wrap_tools(hosted[0])
    with pytest.raises(TypeError, match="'safe': no such tool"):
        spangate.wrap_tools([save], {"safe": {"risk": "high"}})


def test_no_framework_is_imported():
    code = "import spangate, sys; spangate.wrap_tools([len]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"agents", "langchain_core", "mcp", "pydantic", "pydantic_ai"}.isdisjoint(loaded)


# ---- MCP


def mcp_server():
    from mcp.server import MCPServer
    from mcp.types import ToolAnnotations

    server = MCPServer("files", log_level="CRITICAL")
    server.add_tool(save, annotations=ToolAnnotations(read_only_hint=False))
    server.add_tool(delete)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def cat(path: str) -> str:
        return Path(path).read_text()

    return server


def call_mcp(*calls, wrap=spangate.wrap_tools, server=None):
    from mcp import Client

    async def talk():
        async with Client(server or mcp_server()) as client:
            wrap(client)
            results = []
            for call in calls:
                results += await asyncio.gather(client.call_tool(*call), return_exceptions=True)
            return results

    return asyncio.run(talk())


@pytest.mark.parametrize("parts", [["session"], ["client"], ["client", "session", "session"]])
def test_mcp_calls_take_their_access_from_annotations(parts, stored):
    def wrap(client):
        spangate.wrap_tools([client if part == "client" else client.session for part in parts])

    path = {"path": "a"}
    calls = [("save", path | {"text": "Error: data"}), ("cat", path), ("delete", path)]
    calls += [("cat", path), ("absent",)]
    results = call_mcp(*calls, wrap=lambda client: None)
    with spangate.run("case"):
        assert call_mcp(*calls, wrap=wrap) == results
    steps = traced_run(stored).tool_calls
    assert [(call.name, call.access, call.ok) for call in steps] == [
        ("save", "writes", True),
        ("cat", "reads", True),
        ("delete", None, True),
        ("cat", "reads", False),
        ("absent", None, False),
    ]
    assert (steps[1].input, json.loads(steps[1].schema_json)["required"]) == (path, ["path"])


def test_an_mcp_tool_on_a_later_page_is_found(stored):
    from mcp import types
    from mcp.server import Server

    async def list_tools(context, params):
        page = int((params and params.cursor) or 0)
        hints = types.ToolAnnotations(destructive_hint=True)
        tool = types.Tool(name=f"t{page}", input_schema={"type": "object"}, annotations=hints)
        return types.ListToolsResult(tools=[tool], next_cursor=str(page + 1))

    async def call_tool(context, params):
        return types.CallToolResult(content=[])

    server = Server("pages", on_list_tools=list_tools, on_call_tool=call_tool)
    call_mcp(("t2",), server=server)
    call_mcp(("t3",), server=server, wrap=lambda client: spangate.wrap_tools(client.session))
    ours = [span for span in stored.all() if span.dialect == "spangate"]
    assert [(call.name, call.access) for call in ours] == [("t2", "writes"), ("t3", "writes")]


def test_the_guard_stops_an_mcp_call(stored):
    Path("suite.yaml").write_text(FORBIDS_DELETE)
    with spangate.run("case", enforce=True, suite="suite.yaml"):
        [error] = call_mcp(("delete", {"path": "suite.yaml"}))
    assert isinstance(error, spangate.Blocked)
    assert Path("suite.yaml").exists()


def test_the_mcp_servers_of_an_openai_agent(provider, stored):
    from agents import Agent
    from agents.mcp import MCPServerStdio

    provider.script = [Reply(calls=[("save", {"path": "a"})]), "Done."]
    code = f"from {__name__} import mcp_server; mcp_server().run()"
    command = {"command": sys.executable, "args": ["-c", code], "env": {"PYTHONPATH": str(ROOT)}}

    async def solve():
        async with MCPServerStdio(command, client_session_timeout_seconds=60) as server:
            agent = spangate.wrap_tools(Agent("a", model="m", mcp_servers=[server]))
            await run_openai_agent(agent)

    with spangate.run("case"):
        asyncio.run(solve())
    [call] = traced_run(stored).tool_calls
    assert (call.name, call.input, call.access, call.ok) == ("save", {"path": "a"}, "writes", True)


# ---- In trials

AGENT = f"""
    sys.path.append({str(ROOT)!r})
    import agents, langchain.agents, langchain_openai, pydantic_ai.models.openai
    from {__name__} import call_mcp, on_langchain, on_openai_agents, on_pydantic_ai
    from spangate import wrap_tools

    def solve(task):
        if task.goal == "mcp":
            [result] = call_mcp(("save", {{"path": os.environ["FILE"], "text": "12345678"}}))
            return f"{{type(result).__name__}} {{result.content}}"
        return globals()[task.goal](wrap_tools)
"""


def test_results_are_replayed_and_faults_injected(provider, tmp_path):
    project, file = Project(tmp_path), tmp_path / "f"
    environment = os.environ | {"FILE": str(file)}
    call = ("save", {"path": str(file), "text": "12345678"})
    provider.script = lambda request: (
        Reply(calls=[call]) if not request.turn else f"Saved: {b'Saved.' in request.body}"
    )
    project.agent(AGENT)
    goals = ["on_langchain", "on_pydantic_ai", "on_openai_agents", "mcp"]
    project.suite(*({"id": goal, "goal": goal} for goal in goals))
    project.run(env=environment)
    answers = {run.case_id: run.answer for run in project.stored()}
    assert answers.pop("mcp").startswith("CallToolResult [TextContent(type='text', text='Saved.'")
    assert set(answers.values()) == {"Saved: True"}

    file.unlink()
    project.run("--replay", "runs", "--store", "replayed", env=environment)
    replayed = spangate.load(tmp_path / "replayed")
    assert {r.case_id: r.answer for r in replayed} == {
        r.case_id: r.answer for r in project.stored()
    }
    assert not file.exists()

    project.run("--faults", "partial_write,empty", "--store", "faulty", env=environment)
    runs = spangate.load(tmp_path / "faulty")
    assert len(runs) == 8
    for run in runs:
        [step] = run.tool_calls
        assert step.fault == "partial_write" or (step.fault, "True" in run.answer) == (
            "empty",
            False,
        )
