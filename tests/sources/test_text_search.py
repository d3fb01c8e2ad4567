"""`find` looks in all that is left of a run, in files, journals and both tiers."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.errors import InputError
from spangate.sources.source_set import SourceSet
from spangate.sources.text_search import TextQuery, find_text
from spangate.store import Store
from spangate.store.retention import prune
from tests.alerts.traffic import as_json, normalize_spans
from tests.builders import call, run_of, step
from tests.production import feedback_on, foreign_run, id_of, store_of
from tests.support import cli, cli_json

FILLER = "nothing of interest here " * 400


def find(store, text, max_runs=10):
    return find_text(SourceSet([store]), TextQuery(text), max_runs)


@pytest.fixture(params=["sealed", "journal"])
def keep(request, tmp_path):
    store = Store(tmp_path / "store", create=True)
    with store.journal() as journal:

        def keep(spans):
            (store.add if request.param == "sealed" else journal.extend)(spans)
            return store

        yield keep


@pytest.mark.parametrize(
    ("text", "step", "field"),
    [
        ("a-1004", 2, "input"),
        ("DEEP INSIDE", 1, "output"),
        ('said "no"', 1, "output"),
        ("two lines", 1, "output"),
        ("ZÜRICH 订单", 1, "output"),
        ("ann@example.com", 1, "input"),
        ("hunter2-Xy9", 1, "input"),
        ("gateway timed", 2, "error"),
        ("my parcel", None, "goal"),
        ("on its way", None, "answer"),
        ("too slow", None, "comment"),
        ("eu-west", None, "attribute"),
    ],
)
def test_each_place_is_searched(keep, text, step, field):
    result = {"text": f'{FILLER} deep inside, he said "no" in two\nlines: Zürich 订单 {FILLER}'}
    run = foreign_run(
        ("login", {"user": "ann@example.com", "password": "hunter2-Xy9"}, result),
        ("pay", {"order": "A-1004"}, OSError("gateway timed out")),
        goal="Where is my parcel?",
        region="eu-west",
    )
    spans = normalize_spans([*foreign_run(answer="No."), *run])
    search = find(keep([*spans, feedback_on(id_of(run), -1, "Too slow.")]), text)
    assert [(each.run_id, each.step, each.field) for each in search.runs] == [
        (id_of(run), step, field)
    ]
    assert search.notes == [] and len(search.runs[0].excerpt) < 160
    assert not {"ann@example.com", "hunter2-Xy9"} & {text} or text not in search.runs[0].excerpt


def test_a_message_that_conversations_share_finds_each_of_them(keep):
    def chat(*texts):
        messages = [{"role": "user", "parts": [{"type": "text", "content": t}]} for t in texts]
        return run_of(step("model", "chat", messages), goal="Hi")

    shared = [f"{FILLER} {n}" for n in range(6)]
    runs = [chat(*shared, "the needle", FILLER), chat(*shared, "other", FILLER)]
    store = keep([span for run in runs for span in run.spans])
    assert [(each.run_id, each.field) for each in find(store, "needle").runs] == [
        (runs[0].run_id, "prompt")
    ]
    assert len(find(store, "here 3").runs) == 2
    assert find(store, "parts").runs == []


def test_it_says_what_was_pruned_or_has_another_key(tmp_path):
    store = store_of(tmp_path, run := foreign_run(("read", {}, f"start {FILLER} middle {FILLER}")))
    prune(store, full_days=0)
    assert (len(find(store, "start").runs), find(store, "middle").runs) == (1, [])
    assert find(store, "middle").notes[0].startswith("1 payload had been pruned or cut")
    prune(store, summary_days=0)
    assert (find(store, "start").runs, len(find(store, id_of(run)[4:20]).runs)) == ([], 1)
    done = cli("find", store, "bob@example.com", env={"SPANGATE_KEY": "another"})
    assert "another key" in done.stdout and "bob" not in done.stdout


def test_the_newest_come_first_up_to_the_limit(tmp_path):
    runs = [foreign_run() for _ in range(9)]
    (file := tmp_path / "traces.json").write_bytes(as_json([s for run in runs for s in run]))
    for source in (file, store_of(tmp_path, *runs)):
        found = cli_json("find", source, "where is", "--limit", 3)
        assert [each["run_id"] for each in found["runs"]] == [*map(id_of, runs[:-4:-1])]
        assert found["more"]


def test_a_match_across_two_rows_is_none(tmp_path):
    store = Store(tmp_path, create=True)
    store.add(run_of(call("abc"), call("def")).spans)
    assert (find(store, "cde").runs, len(find(store, "def").runs)) == ([], 1)


@given(
    st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1, max_size=12), st.booleans()
)
def test_any_text_is_found_however_deep_in_json(text, is_ascii):
    query, stored = TextQuery(text), f"a {text} b"
    for _ in range(3):
        assert query.search(stored.encode()) >= 0
        stored = json.dumps({"value": stored}, ensure_ascii=is_ascii)


@pytest.mark.parametrize("text", ["", " \n", "x" * 1001])
def test_no_text_or_too_much_is_refused(text):
    with pytest.raises(InputError, match="1 to 1,000 characters"):
        TextQuery(text)
