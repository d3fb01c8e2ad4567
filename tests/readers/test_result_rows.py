"""The rows of a results file."""

import json
import subprocess
import sys

import pytest

from spangate.errors import InputError
from spangate.readers.result_rows import ResultRow, is_results_file, read_results
from tests.readers.samples import CHAT, RESULTS, lines, save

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


def test_reading_results_loads_nothing_heavy():
    script = "import sys, spangate.readers.result_rows; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"spangate.dialects", "spangate.redaction", "google.protobuf"}.isdisjoint(loaded)


def test_spaces_around_a_case_id_are_ignored(tmp_path):
    (result,) = read_results(save(tmp_path, {**ROW, "case_id": " a "}))
    assert result.case_id == "a"
