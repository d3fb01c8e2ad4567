"""Stores and files give the same runs, however they are partitioned or looked up."""

import pickle
import random
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from spangate.assembly import assemble_runs
from spangate.errors import InputError
from spangate.sources.lookup import RunLookup
from spangate.sources.runs import find_run, load
from spangate.sources.source_set import open_sources, stream_spans
from spangate.store import Store
from spangate.store.retention import prune
from spangate.store.segment import write_segments
from spangate.trajectory import Span
from tests.store.making import LONG, NOW_NS, contents, many_runs, run_spans, seal
from tests.support import CAPTURES, cli, cli_json

CAPTURE = CAPTURES / "pydantic-ai" / "trace.otlp.jsonl"
ALL_CAPTURES = sorted(CAPTURES.glob("*/trace.otlp.jsonl"))


def by_id(runs):
    return sorted(runs, key=lambda run: run.run_id)


def conversation(number, parent=None):
    """Three model calls, each in a trace of its own, tied only by the ids of tool calls."""
    calls = [(), *((f"call_{number:04d}abcdefgh{turn}123",) for turn in range(2)), ()]
    return [
        Span(
            f"{turn}{number:031x}",
            f"{turn}{number:015x}",
            parent,
            kind="model",
            dialect="genai",
            start_ns=NOW_NS + (number + 30 * turn) * 10**9,
            end_ns=NOW_NS + (number + 30 * turn) * 10**9 + 5,
            answered_ids=calls[turn],
            answered_codes=("OK",) * len(calls[turn]),
            asked_ids=calls[turn + 1],
            asked_names=("search",) * len(calls[turn + 1]),
        )
        for turn in range(3)
    ]


def mixed(parent=None):
    """Runs of one trace, runs that cross traces by their id, and runs that do so by calls."""
    spans = many_runs(60)
    spans += [replace(spans[n], trace_id=f"e{n:031x}", span_id="far") for n in range(0, 240, 28)]
    calls = [span for number in range(40) for span in conversation(number, parent)]
    return spans + sorted(calls, key=lambda span: span.start_ns)


@pytest.mark.parametrize("parent", [None, "remote"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_partitions_give_the_runs_that_memory_gives(store, folder, small_sizes, shuffled, parent):
    spans = mixed(parent)
    expected = by_id(assemble_runs(spans))
    assert len(expected) == 100
    if shuffled:
        random.Random(1).shuffle(spans)
    write_segments(store.folder, spans[:-20] + spans[:30])
    with store.journal() as journal:
        journal.extend(spans[-25:])
        with open_sources([folder]) as sources, sources.open_partitions() as partitions:
            assert len(partitions) > 4
            assert max(partition.size for partition in partitions) < len(spans) / 3
            assert any(partition.file for partition in partitions) == shuffled
            sent = pickle.loads(pickle.dumps(partitions))
            assert by_id(run for partition in sent for run in partition.read_runs()) == expected


def test_linking_in_windows_joins_what_lies_near(store, folder, small_sizes, monkeypatch):
    monkeypatch.setattr("spangate.sources.planner.MAX_LINKED_SPANS", 400)
    spans = [span for number in range(400) for span in conversation(number)]
    store.add(sorted(spans, key=lambda span: span.start_ns))
    assert by_id(load(folder)) == by_id(assemble_runs(spans))


def test_partitions_follow_their_spans_when_a_prune_moves_them(store, folder, small_sizes):
    for number in range(12):
        seal(store, run_spans(number, output=LONG))
    with open_sources([folder]) as sources, sources.open_partitions() as partitions:
        prune(store)
        seal(store, run_spans(99))
        runs = [run for partition in partitions for run in partition.read_runs()]
    assert by_id(runs) == by_id(assemble_runs(many_runs(12, output=LONG)))


def test_files_too_large_for_memory_give_the_same_runs(small_sizes, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    expected = by_id(assemble_runs(stream_spans(ALL_CAPTURES)))
    with open_sources(ALL_CAPTURES) as sources, sources.open_partitions() as partitions:
        assert len(partitions) > 1
        assert not any(partition.spans_in_memory for partition in partitions)
        assert by_id(run for partition in partitions for run in partition.read_runs()) == expected
    assert not list(tmp_path.iterdir())


def test_a_removed_temporary_file_is_an_error_and_loses_no_run(small_sizes):
    with open_sources(ALL_CAPTURES) as sources, sources.open_partitions() as partitions:
        sources.segments[0].delete()
        with pytest.raises(InputError, match="a temporary file has been removed"):
            [partition.read_spans() for partition in partitions]


def test_every_run_is_found_alone_as_it_is_among_all(store, folder, small_sizes):
    store.add(mixed())
    for run in by_id(assemble_runs(mixed()))[::7]:
        assert find_run([folder], run.run_id) == run


def test_the_runs_of_real_captures_are_found_in_a_store(store, folder, small_sizes):
    store.add(stream_spans(ALL_CAPTURES))
    for run in load(*ALL_CAPTURES):
        assert find_run([folder], run.run_id) == run


def test_a_run_is_found_by_a_unique_start_of_its_id(store, folder):
    store.add(run_spans(7))
    assert find_run([folder], None).run_id == "run-000007"
    store.add(run_spans(number)[0] for number in range(10, 50))
    store.add([replace(run_spans(123456)[0], run_id="run-0000"), *run_spans(654321)])
    assert find_run([folder], " RUN-65").run_id == "run-654321"
    assert find_run([folder], "run-0000").run_id == "run-0000"
    for prefix, problem in [(None, "several runs"), ("run-00001", "several"), ("x", "no run has")]:
        with pytest.raises(InputError, match=problem):
            find_run([folder], prefix)


def test_a_lookup_keeps_up_with_a_store_that_changes(store):
    lookup, journal = RunLookup(store), store.journal()
    traces = [f"{number:032x}" for number in range(8)]
    seal(store, many_runs(6))
    assert len(lookup.find_runs(traces)) == 6
    seal(store, run_spans(6))
    prune(store)
    journal.extend(run_spans(7))
    assert lookup.find_runs(traces[1:]) == list(assemble_runs(many_runs(8)))[1:]
    assert [run.run_id for run in lookup.find_runs(traces[:1])] == ["run-000000"]
    journal.close()


@pytest.mark.parametrize("count", [1, 2, 100])
def test_few_and_many_ids_are_looked_up_alike(store, small_sizes, count):
    store.add(many_runs(150))
    lookup, expected = RunLookup(store), list(assemble_runs(many_runs(150)))
    assert lookup.find_runs(run.run_id for run in expected[-count:]) == expected[-count:]
    assert lookup.find_runs([expected[3].spans[0].trace_id, "absent"]) == [expected[3]]


def test_folders_and_globs_may_hold_stores_and_files(tmp_path, caplog):
    for number in range(2):
        Store(tmp_path / "week" / str(number), create=True).add(run_spans(number, output=LONG))
    shutil.copy(CAPTURE, tmp_path / "week")
    (tmp_path / "week" / "README.md").write_text("Notes")
    expected = by_id([*load(CAPTURE), *assemble_runs(many_runs(2, output=LONG))])
    for sources in (["."], ["week/*"], ["**"], ["week", "week/0", "week/1/*.parquet"]):
        assert by_id(load(*(tmp_path / source for source in sources))) == expected
    assert load(*(tmp_path / "week" / "0").iterdir()) == list(
        assemble_runs(run_spans(0, output=LONG))
    )
    assert {record.args[1] for record in caplog.records} == {"README.md"}


def test_nothing_to_evaluate_is_an_error(store, folder):
    for look in (lambda: load(folder), lambda: find_run([folder], "a")):
        with pytest.raises(InputError, match="nothing to evaluate"):
            look()
    with pytest.raises(InputError, match="no such file"):
        load(folder, folder / "absent")


@pytest.mark.parametrize(
    ("in_store", "unwanted"), [(False, "pyarrow numpy duckdb"), (True, "pandas duckdb scipy")]
)
def test_loading_imports_only_what_it_needs(store, folder, in_store, unwanted):
    store.add(stream_spans([CAPTURE]))
    code = "import sys, spangate; spangate.load(sys.argv[1]); print(*sys.modules)"
    source = folder if in_store else CAPTURE
    modules = subprocess.check_output([sys.executable, "-c", code, source], text=True)
    assert set(modules.split()).isdisjoint(unwanted.split())


def test_importing_twice_stores_each_span_once_and_leaves_the_source(tmp_path, folder):
    source = tmp_path / "source"
    Store(source, create=True).journal().extend(run_spans(1, output=LONG))
    shutil.copy(CAPTURE, tmp_path)
    sources, before = [source, tmp_path / CAPTURE.name], contents(tmp_path)
    first = cli_json("import", *sources, "--into", folder)
    again = cli_json("import", *sources, "--into", folder)
    assert (again["added"], again["skipped"]) == (0, first["added"])
    assert by_id(load(folder)) == by_id(load(*sources))
    assert contents(tmp_path).items() >= before.items()


def test_a_bad_source_leaves_no_half_import(tmp_path, folder):
    (tmp_path / "bad.json").write_text('{"resourceSpans": [{"scopeSpans": 3}]}')
    done = cli("import", CAPTURE, tmp_path / "bad.json", "--into", folder)
    assert done.returncode == 3
    assert "bad.json:1" in done.stderr
    assert not list(folder.rglob("*.parquet"))
