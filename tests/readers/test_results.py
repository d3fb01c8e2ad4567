"""Results files, as rows and as runs."""

import json
import subprocess
import sys

import pytest

from spangate import conventions
from spangate.errors import InputError
from spangate.readers.result_rows import ResultRow, is_results_file, read_results
from tests.readers.samples import CHAT, RESULTS, lines, of_kind, save

ROW = {"case_id": "a", "trial": 1, "passed": True}


def test_a_row_keeps_its_line_and_its_other_keys(tmp_path):
    row = {**ROW, "case_id": 7, "critical": True, "note": "x", "trajectory": [{"tool": "t"}]}
    assert read_results(save(tmp_path, "\n" + lines([row]))) == [
        ResultRow("7", 1, True, [{"tool": "t", "args": {}}], None, True, 2, {"note": "x"})
    ]


def test_rows_in_a_list_know_their_lines(tmp_path):
    path = save(tmp_path, json.dumps([ROW, {**ROW, "trial": 2}], indent=2))
    assert [result.line for result in read_results(path)] == [2, 7]


def test_rows_without_a_trial_are_numbered_by_case(tmp_path):
    path = save(tmp_path, lines({"case_id": case, "passed": True} for case in "aba"))
    assert [result.trial for result in read_results(path)] == [1, 1, 2]


@pytest.mark.parametrize("trial", [1, 1.0, "1"])
def test_a_repeated_case_and_trial_names_both_lines(tmp_path, trial):
    path = save(tmp_path, lines([ROW, {**ROW, "case_id": "b"}, {**ROW, "trial": trial}]))
    with pytest.raises(InputError, match=r"line 3 repeat those on line 1"):
        read_results(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"case_id": None}, "`case_id`"),
        ({"case_id": True}, "`case_id`"),
        ({"trial": 1.5}, "`trial`"),
        ({"trial": True}, "`trial`"),
        ({"trial": 10**30}, "`trial`"),
        ({"passed": "false"}, "`passed`"),
        ({"passed": 1}, "`passed`"),
        ({"critical": "no"}, "`critical`"),
        ({"Critical": True}, "must be written `critical`"),
        ({"cost_usd": "0,25"}, "`cost_usd`"),
        ({"cost_usd": -1}, "`cost_usd`"),
        ({"trajectory": "search"}, "`trajectory`"),
        ({"trajectory": ["search"]}, "`tool`"),
        ({"trajectory": [{"tool": "search", "args": []}]}, "`args`"),
    ],
)
def test_an_odd_row_is_named_with_its_cause(tmp_path, change, cause):
    path = save(tmp_path, lines([{**ROW, "case_id": "b"}, {**ROW, **change}]))
    with pytest.raises(InputError, match=f"file:2: .*{cause}"):
        read_results(path)


def test_a_last_row_that_is_cut_off_is_an_error(tmp_path):
    with pytest.raises(InputError, match="file:3: the JSON is cut off"):
        read_results(save(tmp_path, lines(RESULTS)[:-9]))


def test_a_cost_of_nan_is_unknown(tmp_path):
    (result,) = read_results(save(tmp_path, {**ROW, "cost_usd": float("nan")}))
    assert result.cost_usd is None


def test_what_is_a_results_file(tmp_path):
    assert is_results_file(save(tmp_path, lines(RESULTS)))
    assert not is_results_file(save(tmp_path, [{"case_id": "a", "owner": "me"}]))
    assert not is_results_file(save(tmp_path, CHAT))
    assert not is_results_file(save(tmp_path, {**ROW, "trajectory": CHAT}))
    assert not is_results_file(tmp_path)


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
        conventions.RECORDED_PASS: True,
        conventions.CRITICAL: True,
        conventions.DURATION_S: 1.5,
        "spangate.model": "m",
        "latency_ms": 1500,
    }
    assert (failed.input, failed.ok, failed.error_code) == ({"id": 1}, False, "RATE_LIMITED")
    assert (fine.input, fine.ok) == ({}, True)


def test_an_unknown_path_differs_from_an_empty_one(spans):
    unknown, empty = spans([ROW, {**ROW, "trial": 2, "trajectory": []}])
    assert unknown.attributes[conventions.PATH_UNKNOWN] is True
    assert conventions.PATH_UNKNOWN not in empty.attributes


def test_equal_rows_of_different_files_are_different_runs(spans):
    def run_ids(rows):
        return {root.run_id for root in of_kind(spans(lines(rows)), "run")}

    other = [*RESULTS[:2], {**RESULTS[2], "passed": False}]
    assert run_ids(RESULTS).isdisjoint(run_ids(other))
    assert run_ids(RESULTS) == run_ids(RESULTS[::-1])


def test_reading_results_loads_nothing_heavy():
    script = "import sys, spangate.readers.result_rows; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"spangate.dialects", "spangate.redaction", "google.protobuf"}.isdisjoint(loaded)


def test_a_run_is_not_named_after_a_secret(spans):
    key = "AKIA" + "Q3EGT7JX" * 2
    root, call = spans({**ROW, "case_id": key, "trajectory": [{"tool": "t"}]})
    assert root.run_id == call.run_id == root.trace_id[:16]
    assert key not in repr(root)


def test_spaces_around_a_case_id_make_no_other_case(tmp_path):
    (result,) = read_results(save(tmp_path, {**ROW, "case_id": " a "}))
    assert result.case_id == "a"
