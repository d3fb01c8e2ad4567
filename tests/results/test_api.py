"""`spangate.compare`."""

import json

import pytest

import spangate
from spangate import Evaluation, InputError
from tests.builders import scored


def write_results(file, passed, model):
    rows = [{"case_id": f"c{n}", "trial": 1, "passed": passed, "model": model} for n in range(4)]
    file.write_text("\n".join(map(json.dumps, rows)))
    return file


def test_paths_and_evaluations_mix(tmp_path):
    old = write_results(tmp_path / "z.jsonl", True, "big")
    new = write_results(tmp_path / "a.jsonl", False, "small")
    by_path = spangate.compare(old, new)
    assert (by_path.reference, by_path.values[0].passed.delta) == (str(old), -1)
    by_model = spangate.compare(spangate.evaluate(old), new, by="model", reference="small")
    assert (by_model.values[0].paired_cases, by_model.values[0].passed.delta) == (4, 1)
    assert repr(by_model) == "<SliceComparison by model: big against small>"


def test_one_source_needs_a_dimension():
    with pytest.raises(InputError, match="nothing to compare"):
        spangate.compare(Evaluation([scored({})]))
