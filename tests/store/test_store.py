import os
import shutil
import stat

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from spangate.errors import InputError
from spangate.jsonutil import dump
from spangate.sources.run_loader import load
from spangate.store import Store, StoreTail, is_store
from spangate.store.parquet import tables
from spangate.store.retention import merge_small_segments, prune
from spangate.trajectory import Span
from tests.store.making import LONG, all_text, many_runs, rows_in, run_spans, same, seal

VALUES = {
    pa.string(): st.text(max_size=5),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(allow_nan=False),
    pa.bool_(): st.booleans(),
}


def values_of(field):
    if pa.types.is_list(field.type):
        return st.lists(st.text(max_size=3), max_size=2).map(tuple)
    return st.none() | VALUES[field.type]


@given(st.lists(st.builds(Span, **{f.name: values_of(f) for f in tables.SCHEMA}), max_size=3))
def test_any_span_comes_back_from_arrow_as_it_was(spans):
    table = tables.to_table(spans)
    table.validate(full=True)
    assert tables.to_spans(table) == spans


def test_a_value_that_does_not_fit_its_column_becomes_null(store):
    seal(store, [Span("t", "a", input_tokens=2**70, trial="x"), Span("t", "b", input_tokens=5)])
    assert [(span.input_tokens, span.trial) for span in store.spans()] == [(None, None), (5, None)]


def test_pandas_and_duckdb_see_one_row_a_span(store, folder):
    seal(store, run_spans(1, output=LONG))
    store.add(run_spans(2))
    with store.journal() as journal:
        journal.append(Span("t", "unsealed"))
        assert len(pd.read_parquet(folder)) == 8
        assert rows_in(folder) == (8, 8)


def test_long_text_is_whole_only_in_owner_only_files(store, folder):
    prose = "a long story " * 400 + "FINAL-WORDS"
    facts = {"spangate.acceptance": [f"item {n}" for n in range(400)]}
    span = Span("t", "s", output_json=LONG, error_message=prose)
    span.attributes_json = dump({"note": prose, **facts})
    store.add([span])

    assert list(store.spans()) == [span]
    (private,) = (folder / "_full").iterdir()
    assert os.name == "nt" or stat.S_IMODE(private.stat().st_mode) == 0o600
    private.unlink()
    assert "FINAL-WORDS" not in all_text(folder)
    (summary,) = store.spans()
    assert summary.output_cut and not summary.input_cut
    assert summary.attributes.items() >= facts.items()


def test_text_that_fits_the_summary_is_stored_once(store, folder):
    store.add(run_spans(1))
    assert not (folder / "_full").exists()


@pytest.mark.parametrize("runs", [2, 150])
def test_adding_skips_stored_spans_sealed_or_not(store, folder, small_sizes, runs):
    spans = many_runs(runs)
    with store.journal() as journal:
        journal.append(spans[-1])
        assert store.add(spans[:3] * 2) == 3
        assert store.add(spans + spans) == len(spans) - 4
        assert store.add(spans) == 0
    assert rows_in(folder) == (len(spans), len(spans))


def test_input_that_fails_part_way_stores_nothing(store, folder, small_sizes):
    def spans():
        yield from many_runs(200)
        raise InputError("cut off")

    with pytest.raises(InputError):
        store.add(spans())
    assert not list(folder.rglob("*.parquet"))


def rewrite(folder, change):
    (file,) = folder.glob("*.parquet")
    pq.write_table(change(pq.read_table(file)), file)
    return file


def test_a_column_that_a_file_lacks_reads_as_its_default(store, folder):
    store.add([Span("t", "s", name="kept", tags=("a",), checks=True, risk="high")])
    rewrite(folder, lambda table: table.drop_columns(["tags", "checks", "risk"]))
    assert list(store.spans()) == [Span("t", "s", name="kept")]


def test_a_column_of_a_later_release_is_ignored_and_never_pruned_away(store, folder):
    store.add(run_spans(1, days_old=99))
    rewrite(folder, lambda table: table.append_column("later", table["name"]))
    assert same(store.spans(), run_spans(1, days_old=99))
    with pytest.raises(InputError, match="columns that this release would lose"):
        prune(store)
    assert "later" in pd.read_parquet(folder)


def test_a_newer_format_is_refused(store, folder):
    store.add(run_spans(1))
    rewrite(folder, lambda table: table.replace_schema_metadata({"spangate.format": "99"}))
    with pytest.raises(InputError, match=r"\.parquet: has store format 99.*Upgrade spangate"):
        load(folder)
    (folder / "_format").write_text("99\n")
    with pytest.raises(InputError, match="has store format 99"):
        Store(folder, create=True)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-99], lambda b: b"", lambda b: b[:40] + b"?" + b[41:]]
)
def test_a_damaged_file_is_named(store, folder, damage):
    store.add(run_spans(1))
    (file,) = folder.glob("*.parquet")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=f"{file.name}: is damaged"):
        load(folder)


def test_someone_elses_parquet_is_named(store, folder):
    pq.write_table(pa.table({"price": [1]}), folder / "prices.parquet")
    with pytest.raises(InputError, match=r"prices\.parquet: is not part of a spangate store"):
        load(folder)


def test_parquet_files_that_were_copied_alone_still_load(store, folder, tmp_path):
    store.add(many_runs(2))
    (tmp_path / "copy").mkdir()
    shutil.copy(next(folder.glob("*.parquet")), tmp_path / "copy" / "renamed.parquet")
    assert load(tmp_path / "copy") == load(tmp_path / "copy" / "renamed.parquet") == load(folder)


def test_a_path_that_is_not_a_store_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for name, problem in [("absent", "no such store"), ("file", "is a file"), (".", "not a store")]:
        assert not is_store(tmp_path / name)
        with pytest.raises(InputError, match=problem):
            Store(tmp_path / name)
    with pytest.raises(InputError, match="s3://"):
        Store("gs://bucket/runs", create=True)


def test_a_tail_reports_each_addition_once_through_seals_and_merges(store):
    tail, journal = StoreTail(store), store.journal()
    for number in range(9):
        spans = run_spans(number)
        journal.extend(spans)
        assert tail.read_new_traces() == {spans[0].trace_id}
        journal.seal()
        assert tail.read_new_traces() == set()
    assert merge_small_segments(store) == 8
    assert tail.read_new_traces() == set()

    journal.append(replace(spans[0], span_id="late"))
    journal.seal()
    assert tail.read_new_traces() == {spans[0].trace_id}
