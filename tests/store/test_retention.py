import pytest
from msgspec.structs import replace

from spangate.jsonutil import dump
from spangate.redaction import get_default_redactor
from spangate.sources.run_loader import load
from spangate.store.filesystem import LocalFolder
from spangate.store.retention import merge_small_segments, prune
from spangate.store.segment import write_segments
from spangate.trajectory import Span
from tests.store.making import (
    DAY_NS,
    LONG,
    NOW_NS,
    all_text,
    contents,
    many_runs,
    rows_in,
    run_spans,
    same,
    seal,
)
from tests.support import cli, cli_json


def aged():
    return [s for n, age in enumerate((1, 10, 40)) for s in run_spans(n, days_old=age, output=LONG)]


def first_calls(folder):
    return [run.steps[0] for run in sorted(load(folder), key=lambda run: run.run_id)]


def test_each_tier_is_kept_for_its_time(store, folder):
    store.add(aged())
    before = contents(folder)
    planned = cli_json("prune", folder, "--dry-run")
    assert contents(folder) == before
    assert cli_json("prune", folder) == planned | {"dry_run": False}
    assert (planned["full_dropped"], planned["summaries_dropped"]) == (6, 3)

    fresh, older, oldest = first_calls(folder)
    assert (fresh.output_json, fresh.output_cut) == (LONG, False)
    assert older.output_cut and older.output["text"].startswith("the quick")
    assert (oldest.input_json, oldest.output_json, oldest.output_digest) == (None, None, "out")
    assert [run.reward for run in load(folder)] == [1, 1, 1]
    assert cli("prune", folder).stdout == "Nothing to prune.\n"


def test_retention_can_be_set(store, folder):
    store.add(aged())
    prune(store, summary_days=float("inf"), full_days=20)
    assert [step.output_json == LONG for step in first_calls(folder)] == [True, True, False]
    prune(store, summary_days=0)
    assert "quick" not in all_text(folder)


def test_prose_goes_from_attributes_and_errors_while_facts_stay(store, folder):
    kept = {"spangate.task_type": "fix a bug", "service.name": "shop-api", "http.status": 500}
    prose = {"prompt": "some private words", "备注": "一些私人的话", "history": ["private"]}
    span = Span("t", "s", start_ns=NOW_NS - 40 * DAY_NS, error_code="TIMEOUT")
    store.add([replace(span, attributes_json=dump(kept | prose), error_message="private too")])
    prune(store)
    assert list(store.spans()) == [replace(span, attributes_json=dump(kept))]


def test_spans_with_no_time_age_from_when_they_were_stored(store, monkeypatch):
    spans = [Span("t", name, input_json='"words"') for name in "ab"]
    store.add(spans[:1])
    store.add(spans[1:])
    monkeypatch.setattr("time.time_ns", lambda: NOW_NS + 20 * DAY_NS)
    assert prune(store).files_after == 1
    assert same(store.spans(), spans)
    monkeypatch.setattr("time.time_ns", lambda: NOW_NS + 32 * DAY_NS)
    assert prune(store).summaries_dropped == 2


def test_retention_reaches_a_running_writers_journal(store, folder):
    with store.journal() as journal:
        journal.extend(run_spans(1, days_old=40, output=LONG))
        assert prune(store).summaries_dropped == 3
        assert "quick" not in all_text(folder)
        journal.extend(run_spans(2))
    assert rows_in(folder) == (8, 8)


def test_small_files_are_merged_and_duplicates_dropped(store, folder, small_sizes):
    spans = many_runs(60)
    write_segments(store.folder, spans)
    write_segments(store.folder, spans[:100])
    for start in range(0, 40, 4):
        write_segments(store.folder, spans[start : start + 4])
    done = prune(store)
    assert done.duplicates == 140
    assert done.files_after == len(store.segments()) <= done.files_before - 10
    assert rows_in(folder) == (240, 240)
    assert same(store.spans(), spans)


def test_merging_waits_for_several_files_and_never_for_a_lock(store):
    for number in range(8):
        assert merge_small_segments(store) == 0
        seal(store, run_spans(number))
    with store.folder.lock_maintenance():
        assert merge_small_segments(store) == 0
    assert merge_small_segments(store) == 7
    assert same(store.spans(), many_runs(8))


class Killed(BaseException):
    pass


@pytest.mark.parametrize("steps", range(9))
def test_a_prune_that_dies_at_any_step_loses_nothing(store, folder, monkeypatch, steps):
    for number in range(2):
        seal(store, run_spans(number, output=LONG))
    remaining = iter(range(steps))

    def dying(method):
        def step(*arguments):
            if next(remaining, None) is None:
                raise Killed
            method(*arguments)

        return step

    with monkeypatch.context() as patch, pytest.raises(Killed):
        for name in ("move_in", "delete"):
            patch.setattr(LocalFolder, name, dying(getattr(LocalFolder, name)))
        prune(store)
    assert same(store.spans(), many_runs(2, output=LONG))

    prune(store)
    assert same(store.spans(), many_runs(2, output=LONG))
    assert rows_in(folder) == (8, 8)
    assert [len(list((folder / part).iterdir())) for part in ("_full", "_index")] == [1, 1]


def test_a_run_is_erased_from_files_and_journals_with_its_foreign_children(store, folder):
    gone = run_spans(1, output=LONG.replace("quick", "ERASE-ME"))
    child = Span(gone[0].trace_id, "foreign", gone[0].span_id, input_json='"ERASE-ME"')
    elsewhere = replace(gone[0], trace_id="f" * 32)
    kept = run_spans(2, days_old=99, output=LONG)
    store.add([*gone[1:], *kept, elsewhere])
    with store.journal() as journal:
        journal.extend([child, gone[0]])
        assert cli_json("prune", folder, "--run", "run-000001")["erased"] == 6
        assert "ERASE-ME" not in all_text(folder)
        assert "run-000001" not in all_text(folder)
        journal.extend(run_spans(3))
    assert same(store.spans(), kept + run_spans(3))


def test_a_tenant_is_erased_and_its_neighbor_in_the_same_trace_is_not(store, folder):
    tenant = get_default_redactor().text("ann@example.com")
    gone = run_spans(1, tenant=tenant, trace="a" * 32) + run_spans(3, tenant=tenant)
    gone.append(Span("a" * 32, "foreign", gone[0].span_id))
    kept = run_spans(2, trace="a" * 32) + run_spans(4)
    store.add(gone + kept)
    assert cli_json("prune", folder, "--tenant", "ann@example.com")["erased"] == 9
    assert same(store.spans(), kept)


@pytest.mark.parametrize(
    "flags", [["--run", "run-00000"], ["--tenant", "nobody"], ["--full-days", "-1"]]
)
def test_a_mistake_changes_nothing(store, folder, flags):
    store.add(aged())
    done = cli("prune", folder, *flags)
    assert done.returncode == 3
    assert "Traceback" not in done.stderr
    assert same(store.spans(), aged())
