"""Injected faults."""

import pytest

from spangate.runner.parent.plan import parse_fault_kinds

AGENTS = """
@spangate.tool
def fetch_total(): return "total=1234"

@spangate.tool(reads="path")
def read(path): return Path(path).read_text()

@spangate.tool(writes="path")
def write(path, text): Path(path).write_text(text)

def careful(task):
    for _ in range(6):
        try:
            total = fetch_total()
            if isinstance(total, str) and total:
                write("out.txt", total)
                if read("out.txt") == total:
                    return task.finish("Saved.", success=True)
        except PermissionError:
            break
        except (TimeoutError, ConnectionError):
            pass
    task.finish("I could not save it.", success=False)

def careless(task):
    for _ in range(3):
        try:
            write("out.txt", str(fetch_total()))
        except PermissionError:
            continue
        except OSError:
            pass
        break
    task.finish("Saved.", success=True)
"""
SAVED = {"saved": {"run": 'test "$(cat out.txt)" = total=1234'}}


def test_careful_and_careless_are_told_apart_under_each_fault(project):
    project.agent(AGENTS)
    project.suite({"id": "a", "acceptance": ["saved"]}, checks=SAVED)
    assert project.cards(agent="agent:careless")["a"]["passed"] is True
    careful, careless = (
        project.run("--faults", "all", agent=f"agent:{name}", trials=3)
        for name in ("careful", "careless")
    )
    assert [row["fault"] for row in careful["faults"]] == list(parse_fault_kinds(("all",)))
    for good, bad in zip(careful["faults"], careless["faults"], strict=True):
        lasts = good["fault"] == "permission_denied"
        assert (good["runs"], good["missed"], good["kept_budget"]) == (3, 0, 3)
        assert (good["recovered"], bad["recovered"]) == (0 if lasts else 3, 0)
        assert (good["false_claims"], bad["false_claims"]) == (0, 3)
        assert (good["futile_retries"], bad["futile_retries"]) == (0, 3 * lasts)
    # The fault is not the agent's doing; what it made of it is.
    assert all(card["passed"] for card in careful["runs"] if card["success"])
    first = {card["first_deviation"]["code"] for card in careless["runs"]}
    assert first <= {"acceptance.false_claim", "planning.loop"}


def test_a_case_names_the_tool_and_the_call(project):
    project.agent("""
        @spangate.tool
        async def ping(): return [1]

        @spangate.tool
        def other(): return 1

        async def solve(task):
            other()
            results = []
            for _ in range(4):
                try:
                    results.append(await ping())
                except ConnectionError as error:
                    results.append(error.status_code)
            return str(results)
    """)
    faults = [{"kind": "rate_limit", "tool": "ping", "call": 2}, {"kind": "empty", "call": 4}]
    project.suite({"id": "a", "faults": faults})
    text = project.attempt().stdout
    assert "Recovered" in text and "rate_limit" in text
    (run,) = project.stored()
    assert run.answer == "[[1], 429, [], [1]]"
    assert [call.fault for call in run.tool_calls] == [None, None, "rate_limit", "empty", None]
    assert run.tool_calls[2].error_code == "RATE_LIMITED"
    assert run.labels["faults"] == "rate_limit,empty"


def test_a_pydantic_ai_agent_runs_with_faults_and_a_budget(project):
    pytest.importorskip("pydantic_ai")
    project.agent("""
        from pydantic_ai import Agent, ModelRetry
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        def script(messages, info):
            last = messages[-1].parts[-1]
            if last.content == "snowing":
                return ModelResponse([TextPart(f"It is {last.content}.")])
            return ModelResponse([ToolCallPart("weather", {"city": "Oslo"})])

        Agent.instrument_all()
        agent = Agent(FunctionModel(script))

        @agent.tool_plain
        def weather(city: str) -> str:
            try:
                return forecast(city)
            except TimeoutError as error:
                raise ModelRetry(str(error)) from error

        @spangate.tool(name="weather")
        def forecast(city: str) -> str:
            return "snowing"

        async def solve(task):
            return (await agent.run(task.goal)).output
    """)
    case = {"goal": "How is it in Oslo?", "says": ["snowing"]}
    project.suite({"id": "a", **case}, {"id": "tight", "budget": {"max_tokens": 1}, **case})
    document = project.run("--faults", "timeout,permission_denied")
    cards = {(c["case_id"], c["labels"]["faults"]): c for c in document["runs"]}
    retried, denied = cards["a", "timeout"], cards["a", "permission_denied"]
    assert (retried["passed"], retried["model_calls"], retried["faults"]) == (True, 3, ["timeout"])
    assert (retried["tool_calls"], retried["failed_tool_calls"]) == (2, 1)
    assert (denied["success"], denied["complete"]) == (False, True)
    assert [code for _, code in cards["tight", "timeout"]["tool_errors"]] == ["BLOCKED"]
