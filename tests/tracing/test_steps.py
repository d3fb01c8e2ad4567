import asyncio
import functools
import inspect
import json
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest

import spangate


def test_a_tool_records_its_arguments_by_name_and_what_was_declared(stored):
    class RunContext:
        pass

    class Repo:
        @spangate.tool(risk="high", tags=["network"], version="2")
        def deploy(self, run: RunContext, env: Literal["prod", "test"], *rest, wait: int = 1):
            return {"id": 7}

    assert Repo().deploy(RunContext(), "prod", "x", wait=2) == {"id": 7}
    span = stored["deploy"]
    assert (span.kind, span.ok, span.risk, span.tags) == ("tool", True, "high", ("network",))
    assert (span.version, span.retries) == ("2", 0)
    assert span.input == {"env": "prod", "rest": ["x"], "wait": 2}
    assert span.output == {"id": 7}


def test_the_schema_follows_the_signature_and_allows_what_it_cannot_describe(stored):
    @spangate.tool
    def find(text: str, where: Path, limit: "int | None" = 3, mode: str = None, other=0):  # noqa: RUF013
        pass

    find("a", Path())
    schema = json.loads(stored["find"].schema_json)
    assert schema["required"] == ["text", "where"]
    assert schema["additionalProperties"] is False
    assert schema["properties"]["text"] == {"type": "string"}
    assert schema["properties"]["where"] == schema["properties"]["other"] == {}
    assert {"type": "null"} in schema["properties"]["limit"]["anyOf"]
    assert {"type": "null"} in schema["properties"]["mode"]["anyOf"]


@pytest.mark.parametrize("kind", ["context", "model", "tool", "retrieval", "approval", "verifier"])
def test_each_kind_works_bare_with_options_and_as_a_block(stored, kind):
    step = getattr(spangate, kind)

    def bare():
        return True

    step(bare)()
    step("titled")(bare)()
    step(name="named", version="1")(bare)()
    with step("block", input={"a": 1}) as handle:
        handle.set_output(True)
        handle.set_usage(input_tokens=3, cost_usd=0.5)
    assert [(s.kind, s.name, s.ok) for s in stored.all()] == [
        (kind, name, True) for name in ("bare", "titled", "named", "block")
    ]
    block = stored["block"]
    assert (block.input, block.output, block.input_tokens) == ({"a": 1}, True, 3)
    assert block.cost_usd == 0.5


def test_decoration_keeps_what_frameworks_read():
    def plain(a: int, *, b: str = "x") -> str:
        """Does a thing."""

    async def coroutine(a: int): ...

    def generator(a: int):
        yield

    async def async_generator(a: int):
        yield

    tests = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    for function in (plain, coroutine, generator, async_generator):
        traced = spangate.tool(function)
        assert inspect.signature(traced) == inspect.signature(function)
        assert (traced.__name__, traced.__doc__) == (function.__name__, function.__doc__)
        assert traced.__annotations__ == function.__annotations__
        assert [test(traced) for test in tests] == [test(function) for test in tests]


def test_other_callables_can_be_decorated(stored):
    class Tools:
        @spangate.tool
        @staticmethod
        def static(a):
            return a

        @spangate.tool
        @classmethod
        def of_class(cls, a):
            return a

        async def __call__(self, a):
            return a

    assert [Tools().static(1), Tools.of_class(2), asyncio.run(spangate.tool(Tools())(3))] == [
        1,
        2,
        3,
    ]
    assert spangate.tool(functools.partial(Tools.static.__wrapped__))(4) == 4
    assert spangate.tool(max)(4, 5) == 5
    assert [span.input for span in stored.all()] == [
        *({"a": n} for n in range(1, 5)),
        {"args": [4, 5]},
    ]


def test_mistyped_options_are_refused_at_decoration():
    with pytest.raises(TypeError, match="no argument 'pth'"):
        spangate.tool(reads="pth")(lambda path: None)
    with pytest.raises(TypeError, match="'write'"):
        spangate.tool(write="path")


@pytest.mark.parametrize(
    ("step", "result", "ok"),
    [
        (spangate.tool(), False, True),
        (spangate.tool(), 1, True),
        (spangate.tool(), "Error: no such order", False),
        (spangate.tool(), {"error": "rate limit"}, False),
        (spangate.tool(checks=True), False, False),
        (spangate.tool(checks=True), True, True),
        (spangate.tool(checks=True), None, None),
        (spangate.tool(checks=True), 0, True),
        (spangate.tool(checks=True), 2, False),
        (spangate.tool(checks=True), subprocess.CompletedProcess([], 1), False),
        (spangate.tool(checks=True), subprocess.CompletedProcess([], 0), True),
        (spangate.tool(checks=True), {"exit_code": 1}, False),
        (spangate.tool(checks=True), (False, "2 failed"), False),
        (spangate.approval(), "ticket-7", None),
        (spangate.approval(), "yes", True),
        (spangate.approval(), {"approved": False}, False),
        (spangate.verifier(), False, False),
        (spangate.verifier(), subprocess.CompletedProcess([], 1), False),
        (spangate.verifier(), None, None),
    ],
)
def test_what_a_result_means(stored, step, result, ok):
    assert step(lambda: result)() is result
    assert stored["<lambda>"].ok is ok


def test_an_approval_block_that_gives_no_answer_grants_nothing(stored):
    with spangate.approval("deploy"):
        pass
    assert stored["deploy"].ok is None


class Slow(TimeoutError):
    pass


class HttpFailure(Exception):
    status_code = 429


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (Slow(), "TIMEOUT"),
        (HttpFailure(), "RATE_LIMITED"),
        (PermissionError("no"), "PERMISSION_DENIED"),
        (ValueError("no"), "INVALID_ARGUMENT"),
        (ValueError("order not found"), "NOT_FOUND"),
        (ConnectionResetError(), "UNAVAILABLE"),
        (KeyboardInterrupt(), "CANCELLED"),
        (RuntimeError("cut \ud83d"), "INTERNAL"),
        (Unprintable(), "INTERNAL"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_exception_is_classified_and_reaches_the_caller(stored, error, code):
    @spangate.tool
    def fail():
        raise error

    with pytest.raises(type(error)) as caught:
        fail()
    assert caught.value is error
    span = stored["fail"]
    assert (span.ok, span.error_code) == (False, code)
    assert span.attributes["error.type"] == type(error).__name__
    with spangate.context("later"):
        pass
    assert stored["later"].parent_id is None


def test_retries_count_the_same_failed_call_in_a_row(stored):
    @spangate.tool
    def fetch(page):
        return next(results)

    results = iter(["Error: busy", "Error: busy", "fine", "Error: busy", "fine"])
    with spangate.run():
        for page in (1, 1, 1, 1, 2):
            fetch(page)
    assert [span.retries for span in stored.all("fetch")] == [0, 1, 2, 0, 0]


def test_a_function_can_add_to_its_own_step(stored):
    @spangate.tool
    def paid():
        spangate.current_step().set_usage(cost_usd=0.02, retries=2)
        spangate.current_step().set_attribute("region", "eu")

    paid()
    span = stored["paid"]
    assert (span.cost_usd, span.retries, span.attributes) == (0.02, 2, {"region": "eu"})


@pytest.mark.parametrize("disabled", [False, True])
def test_everything_does_nothing_while_tracing_is_off(tmp_path, monkeypatch, disabled):
    if disabled:
        monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
        spangate.configure("runs")
    with spangate.run("case") as run, spangate.model("m") as step:
        step.set_input(1)
        step.set_output(2)
        spangate.current_step().set_usage(input_tokens=1)
        assert spangate.tool(lambda: 3)() == 3
        run.replan()
        run.finish("done")
    spangate.feedback(run.run_id, undone=True)
    assert spangate.flush()
    assert not list(tmp_path.iterdir())


def test_importing_the_package_loads_nothing_and_every_export_exists():
    done = subprocess.run(
        [sys.executable, "-c", "import spangate, sys; print(*sys.modules)"],
        capture_output=True,
        encoding="utf-8",
    )
    loaded = [
        name for name in done.stdout.split() if name.startswith(("spangate", "opentelemetry"))
    ]
    assert loaded == ["spangate"]
    assert all(callable(getattr(spangate, name)) for name in spangate.__all__)


def test_tracing_into_a_store_starts_without_the_heavy_packages(script):
    done = script("""
        spangate.configure("runs")
        step()
        print(*sys.modules)
    """)
    assert not {"pyarrow", "opentelemetry.sdk.trace", "google.protobuf"} & set(done.stdout.split())
    assert "spangate.tracing.output.pipeline" in done.stdout
