"""Feedback finds its run, whoever traced that, however it is named and whenever it comes."""

import subprocess
import sys

import pytest

import spangate
from spangate.assembly.runs import assemble_runs
from spangate.sources import planner
from spangate.sources.erasure_plan import plan_erasure
from spangate.sources.lookup import RunLookup
from spangate.store import Store
from spangate.store.parquet import writer
from spangate.store.retention import prune
from tests.alerts.traffic import normalize_spans
from tests.builders import call, run_of, turn
from tests.production import feedback_on, foreign_run, id_of, store_of

SPELLINGS = [str, str.upper, "0x{}".format, "tr-{}".format, "00-{}-00f067aa0ba902b7-01".format]


@pytest.mark.parametrize("spell", SPELLINGS)
@pytest.mark.parametrize("comes_first", [False, True])
def test_feedback_joins_a_foreign_run_in_a_large_store(tmp_path, monkeypatch, spell, comes_first):
    monkeypatch.setattr(planner, "PARTITION_BYTES", 4000)
    monkeypatch.setattr(writer, "ROW_GROUP_BYTES", 2000)
    runs, store = [foreign_run() for _ in range(30)], Store(tmp_path / "store", create=True)
    word = feedback_on(spell(id_of(runs[3])), -1, "Wrong order.")
    for spans in [normalize_spans([s for run in runs for s in run]), [word]][
        :: 1 - 2 * comes_first
    ]:
        store.add(spans)
    rated = [card for card in spangate.evaluate(store.location).runs if card.rating]
    assert [(c.run_id, c.rating, c.comment) for c in rated] == [
        (id_of(runs[3]), -1, "Wrong order.")
    ]
    assert (rated[0].passed, rated[0].complete, rated[0].tool_calls) == (None, True, 1)
    for ids in ([id_of(runs[3])], [word.trace_id], [*map(id_of, runs), *map(str, range(50))]):
        assert -1 in [run.rating for run in RunLookup(store).find_runs(ids)]


def test_the_newest_of_each_counts_and_feedback_alone_is_no_run():
    run = run_of(call("a"))
    words = [feedback_on(run.run_id, -1, undone=True), feedback_on(run.run_id, 1)]
    (joined,) = assemble_runs([words[1], *run.spans, words[0], words[0]])
    assert (joined.rating, joined.undone, len(joined.feedback)) == (1, True, 2)
    assert (joined.spans, list(assemble_runs(words))) == (run.spans, [])


def test_in_a_trace_of_several_runs_its_id_names_the_last(tmp_path):
    trace_id = "ab" * 16
    runs = [foreign_run(trace_id=trace_id, **{"test.case.name": case}) for case in "xyz"]
    store = store_of(tmp_path, *runs)
    store.add([feedback_on(f"{trace_id}-1", 1), feedback_on(trace_id, -1)])
    assert [card.rating for card in spangate.evaluate(store.location).runs] == [1, None, -1]
    assert RunLookup(store).find_run(f"{trace_id}-1").rating == 1


def test_a_session_has_its_worst_rating():
    turns = [turn(call("a")), turn(call("b"))]
    words = [feedback_on(turns[0].run_id, -1), feedback_on(turns[1].run_id, 1)]
    runs = list(assemble_runs([*turns[0].spans, *turns[1].spans, *words]))
    assert spangate.evaluate(runs, join_sessions=True).runs[0].rating == -1


@pytest.mark.parametrize("by", ["run_ids", "tenants"])
def test_erasing_a_run_erases_what_was_said_about_it(tmp_path, by):
    gone, kept = foreign_run(**{"tenant.id": "acme"}), foreign_run()
    store = store_of(tmp_path, gone, kept)
    store.add([feedback_on(id_of(gone).upper(), -1, "gone"), feedback_on(id_of(kept), 1, "kept")])
    names = {"run_ids": [id_of(gone)], "tenants": ["acme"]}
    prune(store, erase=plan_erasure(store, **{by: names[by]}))
    assert [span.output for span in store.spans() if span.kind == "feedback"] == ["kept"]


def test_a_rating_outlives_its_comment(tmp_path):
    store = store_of(tmp_path, run := foreign_run())
    store.add([feedback_on(id_of(run), -1, "private")])
    prune(store, summary_days=0, full_days=0)
    (card,) = spangate.evaluate(store.location).runs
    assert (card.rating, card.comment) == (-1, None)


def test_from_python_a_comment_is_redacted_and_a_wrong_rating_is_not_taken(tmp_path):
    store = store_of(tmp_path, *(runs := [foreign_run() for _ in range(3)]))
    code = f"""if True:
        import spangate
        spangate.configure(store={store.location!r})
        spangate.feedback(0x{id_of(runs[0])}, rating=-1, comment="Mail ann@example.com", via="app")
        spangate.feedback({id_of(runs[1])!r}, rating=False)
        spangate.feedback({id_of(runs[2])!r}, rating=5, undone=True)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "a rating is a number from -1" in done.stderr
    evaluation = spangate.evaluate(store.location, by="rating")
    cards = evaluation.runs
    assert [(card.rating, card.undone) for card in cards] == [(-1, None), (-1, None), (None, True)]
    assert cards[0].comment.startswith("Mail <email:")
    assert (evaluation.summary.rated, evaluation.summary.bad_rating_rate) == (2, 1)
    assert {name: each.runs for name, each in evaluation.slices["rating"].items()} == {
        "bad": 2,
        "(unknown)": 1,
    }
