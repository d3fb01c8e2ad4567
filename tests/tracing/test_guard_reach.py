"""The guard and the verdict reach every worker, the user's own rules and the whole process."""

import multiprocessing
import queue
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest
from pandas import DataFrame
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    ToolDenied,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai import RunContext as PydanticContext
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

import spangate
from spangate.errors import InputError
from tests.builders import suite_of

POLICY = suite_of(forbidden=["drop"])
RULES = """
from spangate import Finding, Rule

class Own(Rule):
    severity = "error"

class Large(Own):
    code = "policy.large"

    def check(self, run):
        payments = [call for call in run.tool_calls if call.name == "pay"]
        if sum(call.input["amount"] for call in payments) > 100:
            yield Finding(self.code, "over 100", payments[-1])

class Receipt(Own):
    code = "policy.receipt"

    def check(self, run):
        for call in run.tool_calls:
            if call.name == "pay" and not call.output:
                yield Finding(self.code, "no receipt", call)

class Audited(Own):
    code = "policy.audited"

    def check(self, run):
        for at, call in enumerate(run.tool_calls):
            if call.name == "pay" and "audit" not in [c.name for c in run.tool_calls[at:]]:
                yield Finding(self.code, "never audited", call)
"""


@spangate.tool
def drop():
    Path("dropped").touch()


@spangate.tool(risk="high")
def deploy(env):
    Path(env).touch()


def passes():
    spangate.verifier("v")(lambda: True)()


def verdicts(store, suite=POLICY):
    spangate.flush()
    return [card.passed for card in spangate.evaluate(store.folder, suite=suite).runs]


class QueueWorker:
    """A worker as people write one by hand."""

    def __enter__(self):
        self._jobs, self._results = queue.Queue(), queue.Queue()
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._jobs.put(None)

    def _serve(self):
        for job in iter(self._jobs.get, None):
            try:
                self._results.put(job())
            except Exception as error:
                self._results.put(error)

    def apply(self, job):
        self._jobs.put(job)
        if isinstance(result := self._results.get(), Exception):
            raise result


class Executor(ProcessPoolExecutor):
    def __init__(self):
        super().__init__(1, multiprocessing.get_context("fork"))
        self.apply(int)  # which starts its worker

    def apply(self, job):
        self.submit(job).result()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("enforce", [True, False])
@pytest.mark.parametrize(
    "worker",
    [
        lambda: ThreadPool(1),
        lambda: multiprocessing.get_context("fork").Pool(1),
        Executor,
        QueueWorker,
    ],
)
def test_a_worker_that_is_older_than_the_run(stored, worker, enforce):
    with worker() as pool:
        with spangate.run("bad", enforce=enforce, suite=POLICY), suppress(spangate.Blocked):
            passes()
            pool.apply(drop)
        with spangate.run("good", enforce=enforce, suite=POLICY):
            passes()
            pool.apply(int)
    assert Path("dropped").exists() is not enforce
    assert verdicts(stored) == [False, True]


@pytest.mark.parametrize("enforce", [True, False])
def test_a_call_that_may_be_for_either_of_two_runs_lets_neither_pass(stored, enforce):
    with QueueWorker() as pool, spangate.run("a", enforce=enforce, suite=POLICY):
        passes()
        with spangate.run("b"), suppress(spangate.Blocked):
            passes()
            pool.apply(drop)
    assert Path("dropped").exists() is not enforce
    assert True not in verdicts(stored)


def test_a_policy_for_the_whole_process(store):
    spangate.configure(store.folder, enforce=True, suite=POLICY)
    with pytest.raises(spangate.Blocked):
        drop()
    for options in {}, {"enforce": True, "suite": suite_of(forbidden=["other"])}:
        with spangate.run("case", **options), pytest.raises(spangate.Blocked):
            drop()
    spangate.approval("deploy")(lambda: "yes")()
    deploy("once")
    with pytest.raises(spangate.Blocked):
        deploy("twice")
    spangate.configure(store.folder)
    drop()


def test_the_policy_holds_with_tracing_off_and_a_bad_suite_changes_nothing(monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    spangate.configure(enforce=True, suite=POLICY)
    with pytest.raises(InputError, match="enforce=True"):
        spangate.configure(suite=POLICY)
    with pytest.raises(spangate.Blocked):
        drop()


@pytest.mark.parametrize("answer", [False, "No thanks", {"approve": False}, None])
def test_any_answer_but_yes_grants_nothing_and_revokes_an_earlier_yes(stored, answer):
    ask = spangate.approval("deploy")(lambda env: next(answers))
    answers = iter([True, True, answer])
    with spangate.run("case", enforce=True):
        ask("test"), ask("prod"), ask("prod")
        deploy("test")
        with pytest.raises(spangate.Blocked):
            deploy("prod")


@pytest.mark.parametrize("make", [lambda n: bytes([255, n]), lambda n: DataFrame({"amount": [n]})])
def test_an_approval_of_unrecorded_data_does_not_cover_other_data(stored, make):
    upload = spangate.tool("upload", risk="high")(lambda data, lock: None)
    with spangate.run("case", enforce=True):
        spangate.approval("upload")(lambda data, lock: True)(data := make(1), threading.Lock())
        with pytest.raises(spangate.Blocked):
            upload(make(2), threading.Lock())
        upload(data, threading.Lock())


def test_a_write_that_failed_half_way_outdates_a_check(stored):
    Path("a.py").write_text("good")
    save = spangate.tool("save", creates="path")(lambda path: Path(path).write_text("é", "ascii"))
    with spangate.run("case"), suppress(UnicodeEncodeError):
        passes()
        save("a.py")
    assert verdicts(stored) == [None]


def test_user_rules_block_only_a_call_that_they_can_check_beforehand(stored, tmp_path):
    (tmp_path / "guard_rules.py").write_text(RULES)
    named = [f"guard_rules:{name}" for name in ("Large", "Receipt", "Audited")]
    suite = suite_of({"rules": named, "folder": str(tmp_path)})
    paid = []
    pay = spangate.tool("pay")(lambda amount: paid.append(amount) or "receipt")
    audit = spangate.tool("audit")(lambda: None)
    with spangate.run("case", enforce=True, suite=suite):
        pay(60)
        audit()
        with pytest.raises(spangate.Blocked, match="over 100") as stopped:
            pay(60)
    assert (paid, stopped.value.code) == ([60], "policy.large")


@pytest.mark.parametrize(("enforce", "passed"), [(True, True), (False, None)])
def test_a_pattern_that_the_guard_cleared_is_not_open_after_redaction(stored, enforce, passed):
    suite = suite_of({"patterns": {"skip": {"args": "skip"}}}, forbidden=["skip"])
    with spangate.run("case", enforce=enforce, suite=suite):
        spangate.tool("note")(lambda text: None)("By ada@example.com")
        passes()
    assert verdicts(stored, suite) == [passed]


def test_a_file_that_holds_an_error_was_read_all_the_same(stored):
    Path("crash.log").write_text("Error: disk full\n")
    spangate.tool("open", reads="path")(lambda path: Path(path).read_text())("crash.log")
    assert stored["open"].ok is True


@pytest.mark.parametrize("wrap", [lambda function: function, spangate.tool(writes=True)])
def test_a_pause_for_approval_is_neither_a_call_nor_a_failure(stored, wrap):
    def model(messages, info):
        asks = ToolCallPart("close", {}, tool_call_id="call_k3J9xQ2mZp8w")
        return ModelResponse(parts=[asks if len(messages) == 1 else TextPart("Closed.")])

    def close(context: PydanticContext) -> str:
        if not context.tool_call_approved:
            raise ApprovalRequired
        return "closed"

    outputs = [str, DeferredToolRequests]
    agent = Agent(FunctionModel(model), output_type=outputs, capabilities=[Instrumentation()])
    agent.tool(wrap(close))
    with spangate.run("approved"):
        paused = agent.run_sync("Close it.")
        results = DeferredToolResults(approvals={"call_k3J9xQ2mZp8w": True})
        agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results)
    with spangate.run("waiting"):
        agent.run_sync("Close it.")
    suite = suite_of(expected=[{"tool": "close"}], match="strict")
    approved, waiting = spangate.evaluate(stored.folder, suite=suite).runs
    assert (approved.tool_calls, approved.passed, approved.findings) == (1, True, [])
    assert (waiting.tool_calls, waiting.failed_tool_calls) == (0, 0)
    assert verdicts(stored, suite_of(forbidden=["close"])) == [False, False]


@pytest.mark.parametrize("enforce", [True, False])
def test_a_nested_run_cannot_bypass_the_outer_guard(stored, enforce):
    with spangate.run("outer", enforce=enforce, suite=POLICY):
        passes()
        with spangate.run("sub-agent"), suppress(spangate.Blocked):
            drop()
    assert Path("dropped").exists() is not enforce
    assert verdicts(stored) == [None, False]


def test_a_call_that_a_person_denied_in_their_own_words_did_not_work(stored):
    outputs = [str, DeferredToolRequests]
    agent = Agent(TestModel(), output_type=outputs, capabilities=[Instrumentation()])
    agent.tool_plain(name="refund", requires_approval=True)(lambda: "ok")
    with spangate.run("case"):
        paused = agent.run_sync("Refund it.")
        denials = {
            call.tool_call_id: ToolDenied("Ask Ada first.") for call in paused.output.approvals
        }
        results = DeferredToolResults(approvals=denials)
        agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results)
    assert verdicts(stored, suite_of(expected=[{"tool": "refund"}])) == [None]


def test_an_agent_whose_crash_was_caught_has_crashed(stored):
    agent = Agent(TestModel(), capabilities=[Instrumentation()])
    agent.tool_plain(name="look")(lambda: "ok")
    with spangate.run("case"), suppress(UsageLimitExceeded):
        agent.run_sync("Look.", usage_limits=UsageLimits(request_limit=1))
    assert verdicts(stored, suite_of(expected=[{"tool": "look"}])) == [False]


def test_a_write_that_its_consumer_dropped_half_way_is_unknown(stored):
    @spangate.tool(writes=True)
    def roll_out():
        yield "starting"
        yield "done"

    next(steps := roll_out())
    steps.close()
    assert stored["roll_out"].ok is None
