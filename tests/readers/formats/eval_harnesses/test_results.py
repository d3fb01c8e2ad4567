"""The rows of a results file as runs."""

from spangate import stored_names
from spangate.readers.formats.eval_harnesses.results import build_steps
from spangate.readers.result_rows import read_results
from tests.readers.samples import RESULTS, lines, of_kind, save

ROW = {"case_id": "a", "trial": 1, "passed": True}


def test_a_row_as_a_run(spans):
    calls = [
        {"tool": "quote", "args": {"id": 1}, "outcome": "failed", "code": "RATE_LIMITED"},
        {"tool": "cache", "outcome": "completed"},
    ]
    row = {**ROW, "critical": True, "latency_ms": 1500, "model": "m", "trajectory": calls}
    root, failed, fine = spans(row)
    assert (root.case_id, root.trial) == ("a", 1)
    assert root.run_id.startswith("a-t1-")
    assert root.attributes == {
        stored_names.RECORDED_PASS: True,
        stored_names.CRITICAL: True,
        stored_names.DURATION_S: 1.5,
        "spangate.model": "m",
        "latency_ms": 1500,
    }
    assert (failed.input, failed.ok, failed.error_code) == ({"id": 1}, False, "RATE_LIMITED")
    assert (fine.input, fine.ok) == ({}, True)


def test_an_unknown_path_differs_from_an_empty_one(spans):
    unknown, empty = spans([ROW, {**ROW, "trial": 2, "trajectory": []}])
    assert unknown.attributes[stored_names.PATH_UNKNOWN] is True
    assert stored_names.PATH_UNKNOWN not in empty.attributes


def test_equal_rows_of_different_files_are_different_runs(spans):
    def run_ids(rows):
        return {root.run_id for root in of_kind(spans(lines(rows)), "run")}

    other = [*RESULTS[:2], {**RESULTS[2], "passed": False}]
    assert run_ids(RESULTS).isdisjoint(run_ids(other))
    assert run_ids(RESULTS) == run_ids(RESULTS[::-1])


def test_a_run_is_not_named_after_a_secret(spans):
    key = "AKIA" + "Q3EGT7JX" * 2
    root, call = spans({**ROW, "case_id": key, "trajectory": [{"tool": "t"}]})
    assert root.run_id == call.run_id == root.trace_id[:16]
    assert key not in repr(root)


def test_the_steps_for_a_path_check_have_the_same_outcomes(tmp_path):
    calls = [{"tool": "refund", "args": {"id": 1}, "error": "timeout"}, {"tool": "mail"}]
    (row,) = read_results(save(tmp_path, {**ROW, "trajectory": calls}))
    found = [(step.number, step.name, step.input, step.error_code) for step in build_steps(row)]
    assert found == [(1, "refund", {"id": 1}, "TIMEOUT"), (2, "mail", {}, None)]
