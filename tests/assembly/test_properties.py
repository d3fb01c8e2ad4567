"""Shuffling, duplicating and splitting spans never changes a run or its card."""

import copy
import random

import pytest

import spangate
from spangate.assembly.runs import assemble_runs
from spangate.readers.registry import read_spans
from spangate.store import Store
from tests.assembly.spans import REDACTOR
from tests.support import CAPTURES

FOLDERS = sorted(path for path in CAPTURES.iterdir() if path.is_dir())


def spans_in(folder):
    return [
        span for file in sorted(folder.glob("*.jsonl")) for span in read_spans(str(file), REDACTOR)
    ]


def disturbed(spans, seed):
    chance = random.Random(seed)
    spans = spans + copy.deepcopy(chance.choices(spans, k=chance.randrange(len(spans))))
    chance.shuffle(spans)
    return spans


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_order_and_duplicates_change_nothing(folder):
    spans = spans_in(folder)
    untouched = copy.deepcopy(spans)
    expected = list(assemble_runs(spans))
    for seed in range(10):
        assert list(assemble_runs(disturbed(spans, seed))) == expected
    assert spans == untouched


@pytest.fixture(scope="module")
def everything():
    return [span for folder in FOLDERS for span in spans_in(folder)]


def test_other_runs_change_nothing(everything):
    alone = {run.run_id: run for folder in FOLDERS for run in assemble_runs(spans_in(folder))}
    assert {run.run_id: run for run in assemble_runs(everything)} == alone


@pytest.mark.parametrize("seed", range(3))
def test_splitting_spans_over_stores_and_files_changes_no_card(everything, tmp_path, seed):
    spans = disturbed(everything, seed)
    stores = [tmp_path / "one", tmp_path / "other"]
    for start in range(6):
        Store(stores[start % 2], create=True).add(spans[start::6])
    expected = spangate.evaluate(*assemble_runs(everything)).runs
    assert sorted(spangate.evaluate(*stores).runs, key=run_id) == sorted(expected, key=run_id)


def run_id(card):
    return card.run_id


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_losing_spans_never_invents_a_call(folder):
    spans = spans_in(folder)
    for seed in range(20):
        chance = random.Random(seed)
        runs = list(assemble_runs(span for span in spans if chance.random() < 0.8))
        assert sum(len(run.tool_calls) for run in runs) <= 5, seed
        assert sum(step.kind == "model" for run in runs for step in run.steps) <= 5, seed
