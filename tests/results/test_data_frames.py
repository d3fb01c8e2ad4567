"""`Evaluation.to_arrow` and `to_pandas`."""

import sys

import pyarrow as pa
import pytest

from spangate import Evaluation, InputError
from spangate.results import data_frames
from tests.builders import scored


@pytest.fixture
def evaluation():
    return Evaluation(
        [
            scored(
                {"tone": 0.5, "passed": 1.0}, "a", trial=1, labels={"model": "m", "tone": "dry"}
            ),
            scored(
                {"tone": None},
                "b",
                trial=None,
                passed=None,
                labels={},
                score_reasons={"tone": "no \ud800"},
            ),
            scored({"late": 2.0}, "c", trial=3, passed=False, labels={"trial": "x"}),
        ]
    )


@pytest.mark.parametrize("batch", [1, 100])
def test_scores_and_labels_are_columns_and_never_hide_another(evaluation, monkeypatch, batch):
    monkeypatch.setattr(data_frames, "_CARDS_PER_BATCH", batch)
    table = evaluation.to_arrow()
    assert table.select(range(1, 10)).to_pydict() == {
        "case_id": ["a", "b", "c"],
        "trial": [1, None, 3],
        "passed": [True, None, False],
        "late": [None, None, 2.0],
        "scores.passed": [1.0, None, None],
        "tone": [0.5, None, None],
        "model": ["m", None, None],
        "labels.tone": ["dry", None, None],
        "labels.trial": [None, None, "x"],
    }
    assert table["score_reasons.tone"].to_pylist() == [None, "no ?", None]
    assert table["acceptance.works"].to_pylist() == [True] * 3
    assert (table["errored"].type, table["errored"].null_count) == (pa.string(), 3)


def test_a_data_frame_keeps_types_where_values_are_unknown(evaluation):
    frame = evaluation.to_pandas()
    assert [str(frame[name].dtype) for name in ("passed", "trial", "tone")] == [
        "boolean",
        "Int64",
        "float64",
    ]
    assert frame.passed.isna().tolist() == [False, True, False]
    assert frame[frame.passed].case_id.tolist() == ["a"]
    assert Evaluation([]).to_pandas().empty


def test_without_pandas_the_error_says_what_to_install(evaluation, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(InputError, match=r"pip install 'spangate\[pandas\]'"):
        evaluation.to_pandas()
