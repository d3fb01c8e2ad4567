"""The assertions on captured runs, through the pytest fixture."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import spangate
from spangate.suite import Case, Suite
from spangate.testing import capture
from spangate.tracing.lifecycle import shutdown


@spangate.tool(reads="key")
def read(key):
    return "old"


@spangate.tool(writes="key")
def write(key, text):
    return "done"


@spangate.verifier
def accepted():
    return True


def agent(*, careful=True, verified=True, text="new"):
    with spangate.run("edit") as run:
        if careful:
            read("title")
        write("title", text)
        if verified:
            accepted()
        run.finish("Edited.", success=True)


def test_a_good_run_meets_every_assertion(spangate_runs):
    agent()
    spangate_runs.assert_passed()
    spangate_runs.assert_invariants()
    spangate_runs.assert_no_findings()
    spangate_runs.assert_path("read", ("write", {"text": "new"}), match="strict")
    assert [call.name for call in spangate_runs.runs[0].tool_calls] == ["read", "write"]
    assert spangate_runs.evaluate().summary.pass_rate == 1


def test_a_broken_invariant_in_any_run_fails_with_its_timeline(spangate_runs):
    agent()
    agent(careful=False, text="mail ada@example.com")
    for assertion in (spangate_runs.assert_invariants, spangate_runs.assert_passed):
        with pytest.raises(AssertionError) as failure:
            assertion()
        message = str(failure.value)
        assert message.startswith("planning.write_before_read")
        assert "First deviation at step 1" in message and "1 of 2 runs" in message
        assert "ada@example.com" not in message
    spangate_runs.assert_no_findings("policy", "planning.loop")
    with pytest.raises(AssertionError, match="write_before_read"):
        spangate_runs.assert_no_findings("planning")


@pytest.mark.parametrize(
    "expected, options, kind",
    [
        (["write", "read"], {}, "ORDER"),
        (["read", "deploy"], {}, "MISSING"),
        ([("write", {"text": "other"})], {}, r"MISSING.*differs in text"),
        ([], {"match": "strict"}, "LENGTH"),
        ([], {"forbidden": "write"}, "FORBIDDEN_TOOL"),
    ],
)
def test_a_wrong_path_fails_with_the_timeline(spangate_runs, expected, options, kind):
    agent()
    with pytest.raises(AssertionError, match=rf"(?s)^{kind}.*1 +tool +read"):
        spangate_runs.assert_path(*expected, **options)


def test_missing_evidence_does_not_pass(spangate_runs):
    with pytest.raises(AssertionError, match="no run was captured"):
        spangate_runs.assert_invariants()
    agent(verified=False)
    with pytest.raises(AssertionError, match="nothing shows whether"):
        spangate_runs.assert_passed()


def test_a_misspelled_code_or_mode_is_an_error(spangate_runs):
    agent()
    with pytest.raises(ValueError, match="planing"):
        spangate_runs.assert_no_findings("planing.loop")
    with pytest.raises(ValueError, match="strikt"):
        spangate_runs.assert_path("read", match="strikt")


def test_a_suite_and_worker_threads_count(spangate_runs):
    spangate_runs.suite = Suite(defaults=Case(forbidden=("read",)))
    with spangate.run("edit"), ThreadPoolExecutor() as pool:
        pool.submit(read, "title").result()
    with pytest.raises(AssertionError, match="forbidden_action"):
        spangate_runs.assert_invariants()


def test_a_capture_puts_back_the_tracing_that_was_on(spangate_runs, tmp_path):
    with capture(tmp_path / "inner") as inner:
        agent(careful=False)
    agent()
    assert len(inner.runs) == len(spangate_runs.runs) == 1
    spangate_runs.assert_passed()


def test_configuring_during_a_capture_fails_rather_than_hides_runs(spangate_runs, tmp_path):
    agent()
    spangate.configure(store=tmp_path / "elsewhere", otlp=False)
    agent(careful=False)
    shutdown()
    with pytest.raises(AssertionError, match="ended the capture"):
        spangate_runs.assert_invariants()
