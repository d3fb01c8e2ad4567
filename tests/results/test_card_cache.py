"""Cards from a store's cache must be those that grading afresh gives, whatever has happened."""

import os
import random
import shutil
import subprocess
import sys
import zlib

import msgspec
import pytest
import yaml

from spangate import evaluate, load
from spangate.analysis.reviews import build_review_span
from spangate.redaction import Redactor, get_default_redactor
from spangate.results import card_cache
from spangate.results.evaluation import evaluate_with
from spangate.results.table import ResultsTable
from spangate.scoring.grader import Grader
from spangate.sources.erasure_plan import plan_erasure
from spangate.store.cache_files import MAX_GROUPS
from spangate.store.retention import prune
from spangate.suite import Suite
from tests.production import feedback_on
from tests.report.html.traffic import END_NS, ENGLISH, SECOND, run_spans

pytestmark = pytest.mark.usefixtures("small_sizes")
SUITES = [
    "{}",
    "defaults: {forbidden: [read_order]}",
    "defaults: {budget: {max_steps: 7}}",
    "prices: {m: {input: 1, output: 2}}",
    "prices: {m: {input: 3, output: 2}}",
]


@pytest.fixture(autouse=True)
def cache_any_store(monkeypatch):
    monkeypatch.setattr(card_cache, "MIN_CACHED_SPANS", 0)
    monkeypatch.setattr(card_cache, "may_have_edited_prices", lambda: False)  # other tests load it


@pytest.fixture
def graded(monkeypatch):
    """The ids of the runs that have been graded."""
    ids, grade_run = [], Grader.grade_run
    monkeypatch.setattr(
        Grader, "grade_run", lambda g, run: ids.append(run.run_id) or grade_run(g, run)
    )
    return ids


def make_run(number, chance, session=None):
    fault = chance.choice([None, None, "argument", "timeout", "blind"])
    words = {**ENGLISH, "goal": f"GOAL-OF-{number}-" + "very long " * chance.choice([1, 150])}
    labels = {"prompt_version": f"v{number % 2}"}
    start = END_NS + number * 60 * SECOND
    spans = run_spans(
        f"r{number}", f"c{number % 5}", None, fault=fault, start=start, words=words, labels=labels
    )
    spans[0].model, spans[0].cost_usd = "m", None
    spans[0].attributes_json = f'{{"region": "r{number % 3}"}}'
    spans[-1].session = session
    return list(map(get_default_redactor().span, spans))


def fill(store, count=24):
    chance = random.Random(0)
    for first in range(0, count, 8):
        store.add(span for n in range(first, first + 8) for span in make_run(n, chance))


def list_cache(folder):
    return sorted((folder / "_cache").iterdir())


def grade(source, suite="{}", *, join=False, **options):
    grader = Grader(msgspec.convert(yaml.safe_load(suite), Suite), **options)
    evaluation = evaluate_with(grader, source, join_sessions=join, jobs=1)
    sql = "list(features ORDER BY position)"
    features = evaluation.table.value(sql) if grader.lists_features else None
    return b"".join(evaluation.stream_json()), features


@pytest.mark.parametrize("seed", range(3))
def test_cached_cards_equal_fresh_ones_after_any_changes(store, folder, seed, tmp_path):
    chance, numbers, late = random.Random(seed), iter(range(100, 999)), []
    fill(store)

    def pick():
        return chance.choice(load(folder))

    def add_run():
        spans = make_run(next(numbers), chance, chance.choice([None, "session"]))
        late.append(spans.pop(chance.randrange(len(spans) - 1)))
        store.add(spans)

    def damage():
        file = chance.choice(list_cache(folder))
        content = bytearray(file.read_bytes())
        content[chance.randrange(len(content))] ^= 1
        file.write_bytes(content[: chance.choice([len(content), 9])])

    changes = [
        add_run,
        add_run,
        lambda: late and store.add([late.pop()]),
        lambda: store.add([feedback_on(pick().run_id, rating=-1, comment="No. " * 400)]),
        lambda: store.add([build_review_span(pick(), chance.random() < 0.5, None, "Why")]),
        lambda: prune(
            store, erase=plan_erasure(store, [pick().run_id], []), summary_days=None, full_days=None
        ),
        lambda: prune(store, summary_days=chance.choice([None, 0])),
        damage,
        damage,
    ]
    asks = [
        {"suite": chance.choice(SUITES)},
        {"attributes": ["prompt_version"]},
        {"attributes": ["region"]},
        {"lists_features": True},
        {"max_text_chars": sys.maxsize},
        {"join": True},
        {"suite": chance.choice(SUITES)},
    ]
    for change in chance.sample(changes, len(changes)):
        grade(folder)
        change()
        for ask in ({}, chance.choice(asks)):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(card_cache, "MIN_CACHED_SPANS", 10**9)
                fresh = grade(folder, **ask)
            assert grade(folder, **ask) == fresh
            assert grade(folder, **ask) == fresh


def test_only_what_a_change_touches_is_graded_again(store, folder, graded):
    fill(store, 48)
    first = evaluate(folder)
    assert len(graded) == 48
    graded.clear()
    assert evaluate(folder).runs == first.runs
    assert type(evaluate(folder, by="prompt_version").runs) is list
    grade(folder, lists_features=True, max_text_chars=sys.maxsize)
    assert graded == []
    store.add(make_run(99, random.Random(0)))
    assert len(evaluate(folder).runs) == 49
    assert "r99" in graded
    assert len(graded) < 12


def test_another_key_or_release_grades_again(store, folder, graded, monkeypatch):
    fill(store, 8)
    evaluate(folder)
    monkeypatch.setattr(card_cache, "_digest_code", lambda: "another release")
    evaluate(folder)
    monkeypatch.setattr(card_cache, "get_default_redactor", lambda: Redactor(key="another key"))
    evaluate(folder)
    assert len(graded) == 24


def test_a_users_scorer_is_always_asked(store, folder):
    def level(run):
        return levels[0]

    fill(store, 8)
    for levels in ([0.25], [0.75]):
        assert evaluate(folder, scores=[level]).summary.scores["level"].mean == levels[0]


def test_another_process_uses_the_cache(store, folder, tmp_path):
    fill(store, 8)
    (tmp_path / "suite.yaml").write_text(
        "defaults: {forbidden: [a, b, c, d]}\ntools: {e: {tags: [f, g]}}"
    )
    program = (
        "import sys, spangate, spangate.results.card_cache as cache; cache.MIN_CACHED_SPANS = 0;"
        "spangate.evaluate(sys.argv[1], suite=sys.argv[2])"
    )
    seen = []
    for seed in "12":
        command = [sys.executable, "-c", program, folder, tmp_path / "suite.yaml"]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
        seen.append([(file, file.stat().st_mtime_ns) for file in list_cache(folder)])
    assert seen[0] == seen[1] != []
    assert {file.stat().st_mode & 0o777 for file in list_cache(folder)} == {0o600}


def test_an_erased_run_leaves_nothing_in_the_cache(store, folder):
    def read_cache():
        contents = (file.read_bytes().partition(b"\n")[2][:-4] for file in list_cache(folder))
        return [
            "".join(map(str, ResultsTable.from_parquet(each))).encode()
            if each.startswith(b"PAR1")
            else zlib.decompress(each)
            for each in contents
        ]

    fill(store, 64)
    for suite in SUITES[:2]:
        grade(folder, suite)
    assert sum(b"GOAL-OF-3-" in each for each in read_cache()) == 4
    prune(store, erase=plan_erasure(store, ["r3"], []), summary_days=None, full_days=None)
    assert not any(b"GOAL-OF-3-" in each for each in read_cache())


def test_cards_that_were_graded_during_an_erasure_are_not_kept(store, folder, monkeypatch):
    def erase_first(runs):
        monkeypatch.setattr(card_cache, "_encode", encode)
        prune(store, erase=plan_erasure(store, [runs[0].card.run_id], []))
        return encode(runs)

    encode = card_cache._encode
    fill(store, 8)
    monkeypatch.setattr(card_cache, "_encode", erase_first)
    evaluate(folder, jobs=1)
    assert list_cache(folder) == []


def test_a_store_that_cannot_be_written_still_works(store, folder):
    fill(store, 8)
    expected = grade(folder)
    shutil.rmtree(folder / "_cache")
    (folder / "_cache").write_text("not a folder")
    assert grade(folder) == expected


def test_the_cache_does_not_grow_with_every_suite_or_run(store, folder):
    fill(store, 8)
    for steps in range(1, 8):
        grade(folder, f"defaults: {{budget: {{max_steps: {steps}}}}}")
        store.add(make_run(100 + steps, random.Random(0)))
    assert len({file.name.partition("-")[0] for file in list_cache(folder)}) == MAX_GROUPS


def test_cards_of_spans_that_moved_after_the_planning_are_not_kept(store, folder, monkeypatch):
    def merge_first(cache, *arguments):
        prune(store, summary_days=None, full_days=0)
        prune(store, erase=plan_erasure(store, ["r0"], []), summary_days=None, full_days=None)
        return grade_partitions(cache, *arguments)

    grade_partitions = card_cache._CardCache.grade
    fill(store, 8)
    monkeypatch.setattr(card_cache._CardCache, "grade", merge_first)
    assert len(evaluate(folder, jobs=1).runs) == 7
    assert not (folder / "_cache").exists()
