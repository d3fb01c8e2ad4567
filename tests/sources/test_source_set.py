"""Stores and files give the same runs, however they are partitioned."""

import pickle
import random
import shutil
import subprocess
import sys

import pytest

from spangate.assembly.runs import assemble_runs
from spangate.assembly.session_grouping import BY_SESSION
from spangate.errors import InputError
from spangate.sources.run_loader import find_run, load
from spangate.sources.source_set import open_sources, stream_spans
from spangate.store import Store
from spangate.store.retention import prune
from spangate.store.segment import write_segments
from tests.sources.inputs import ALL_CAPTURES, CAPTURE, by_id, conversation, mixed
from tests.store.making import LONG, contents, many_runs, run_spans, seal
from tests.support import cli, cli_json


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
    expected = by_id(BY_SESSION.assemble(list(stream_spans(ALL_CAPTURES))))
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


def test_folders_and_globs_may_hold_stores_and_files(tmp_path, caplog):
    for number in range(2):
        Store(tmp_path / "week" / str(number), create=True).add(run_spans(number, output=LONG))
    shutil.copy(CAPTURE, tmp_path / "week")
    (tmp_path / "week" / "README.md").write_text("Notes")
    copied = load(tmp_path / "week" / CAPTURE.name)
    expected = by_id([*copied, *assemble_runs(many_runs(2, output=LONG))])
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
