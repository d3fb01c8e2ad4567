"""What a results file keeps of a run, and that old ones stay comparable."""

import json
from pathlib import Path

import pytest

import spangate
from spangate.gating.trials import write_results
from tests.builders import run_of, verifier
from tests.support import cli, cli_json

# The first release wrote baseline.jsonl from the other two files. Never regenerate it.
RELEASED = Path(__file__).parent / "released"


def read_rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def keep_results(file, **labels):
    """Write a results file of one run for each value of each label. Only the first one passes."""
    runs = [
        run_of(
            verifier("done", not number), trial=number + 1, **dict(zip(labels, values, strict=True))
        )
        for number, values in enumerate(zip(*labels.values(), strict=True))
    ]
    write_results(spangate.evaluate(runs), file)
    return file


def test_a_released_baseline_equals_todays_and_has_the_same_setup(tmp_path):
    runs, suite, released = (RELEASED / n for n in ("runs.jsonl", "suite.yaml", "baseline.jsonl"))
    write_results(spangate.evaluate(runs, suite=suite), tmp_path / "today.jsonl")
    for today, then in zip(read_rows(tmp_path / "today.jsonl"), read_rows(released), strict=True):
        assert today.items() >= then.items()
        assert today.keys() - then.keys() <= {"total_steps", "duration_s"}
    verdict = spangate.gate(released, runs, suite=suite)
    assert (verdict.mean_delta, verdict.blocks) == (0, [])
    assert verdict.warnings == ["only 2 gated cases; under 10 are too few to call a pass"]


def test_a_users_own_label_is_a_key_of_the_row(tmp_path):
    file = keep_results(tmp_path / "results.jsonl", region=["eu", "us"])
    assert [row["region"] for row in read_rows(file)] == ["eu", "us"]


@pytest.mark.parametrize(
    "name",
    [
        "region",
        "codes",
        "setup",
        "cost_usd",
        "Trial",
        "trajectory",
        "messages",
        "steps",
        "total_steps",
        "score.x",
    ],
)
def test_any_label_selects_and_slices_the_rows(tmp_path, name):
    file = keep_results(tmp_path / "results.jsonl", **{name: ["good", "bad"]})
    where = {"baseline_where": {name: "good"}, "candidate_where": {name: "bad"}}
    verdict = spangate.gate(file, file, min_trials=1, **where)
    assert (verdict.mean_delta, verdict.by_code[0].name) == (-1, "acceptance.failed_check")
    slices = spangate.evaluate(file, by=name).slices[name]
    assert {value: each.passed for value, each in slices.items()} == {"bad": 0, "good": 1}


def test_labels_survive_grading_a_results_file_again(tmp_path):
    file = keep_results(tmp_path / "results.jsonl", region=["eu", "us"])
    cards = cli_json("eval", file)["runs"]
    assert [card["labels"] for card in cards] == [{"region": "eu"}, {"region": "us"}]


def test_labels_named_like_the_setup_are_not_taken_for_it(tmp_path):
    file = keep_results(tmp_path / "results.jsonl", budget=["low", "high"], suite=["a", "b"])
    first, second = read_rows(file)
    assert first["setup"] == second["setup"]


def test_no_label_keeps_a_results_file_from_being_written_again(tmp_path):
    first = keep_results(tmp_path / "first.jsonl", task_type=["trajectory"])
    for _ in range(2):
        assert cli("eval", first, "--results", tmp_path / "second.jsonl").returncode == 0
