import csv
import io
import json

import pyarrow.parquet as pq
import pytest

from spangate.errors import InputError
from spangate.jsonutil import dump
from spangate.report.commands.sql import render_csv_rows, render_json_rows
from spangate.results.sql import RunsTable, run_query
from spangate.scoring.card import Card
from spangate.store import Store, layout
from spangate.store.retention import prune
from spangate.store.segment import write_segments
from spangate.trajectory import Span
from tests.builders import scored
from tests.production import feedback_on, foreign_run, id_of, store_of
from tests.store.making import LONG, contents, many_runs, run_spans, seal
from tests.support import cli, cli_json


def rows(store, sql, grade_runs=None):
    with run_query(store, sql, grade_runs) as result:
        return list(result.rows)


def test_spans_holds_sealed_and_unsealed_spans_once_each(tmp_path):
    store = Store(tmp_path / "it's [a] day=1", create=True)
    assert rows(store, "SELECT count(*) FROM spans") == [(0,)]
    for _ in range(2):
        write_segments(store.folder, run_spans(1))
    with store.journal() as journal:
        journal.extend(run_spans(1) + run_spans(2))
        counts = rows(store, "SELECT run_id, count(*) FROM spans GROUP BY ALL ORDER BY 1 DESC")
    assert counts == [("run-000002", 4), ("run-000001", 4)]
    assert [row[0] for row in rows(store, "DESCRIBE spans")] == list(layout.COLUMNS)


def test_many_small_files_give_the_same_rows(store, monkeypatch):
    monkeypatch.setattr("spangate.results.sql.MAX_COPIED_FILES", 2)
    for number in (1, 2, 3, 3, 1):
        write_segments(store.folder, run_spans(number))
    assert rows(store, "SELECT count(*), count(DISTINCT span_id) FROM spans") == [(12, 12)]


def test_a_column_that_a_file_lacks_is_its_default(store, folder):
    store.add(run_spans(1))
    (file,) = folder.glob("*.parquet")
    pq.write_table(pq.read_table(file).drop_columns(["tags", "checks", "risk"]), file)
    assert rows(store, "SELECT DISTINCT tags, checks, risk FROM spans") == [([], False, None)]


def test_the_store_is_graded_only_for_a_query_that_reads_runs(store):
    def grade_runs():
        asked.append(prune(store))  # and the files move while it is
        return RunsTable(Span, [dump({"trace_id": "t", "span_id": "s"})])

    asked = []
    for number in range(2):
        seal(store, run_spans(number))
    assert rows(store, "SELECT count(*) AS runs FROM spans", grade_runs) == [(8,)]
    assert not asked
    assert rows(store, "SELECT count(spans.name) FROM RUNS, spans", grade_runs) == [(8,)]
    assert len(asked) == 1


def test_a_score_is_looked_up_by_its_name(store):
    cards = [
        scored({"it's": 1, "It's": 5}),
        scored({"it's": 2}),
        scored({"it's": None}),
        scored({}),
    ]
    sql = "SELECT avg(scores['it''s']), count(scores['it''s']), max(scores['It''s']) FROM runs"
    assert rows(store, sql, lambda: RunsTable(Card, map(dump, cards))) == [(1.5, 2, 5)]


def test_runs_holds_the_cards(store, folder):
    store.add(many_runs(2))
    sql = """SELECT labels['tenant'] AS tenant, sum(tool_calls) AS calls, avg(cost_usd) AS cost,
             count(*) FILTER (success) AS good, any_value(first_deviation.code) AS code,
             max(to_timestamp(0)) AS moment FROM runs GROUP BY 1;"""
    moment = "1970-01-01 00:00:00+00"
    assert cli_json("sql", folder, sql) == [
        {"tenant": "acme", "calls": 6, "cost": None, "good": 2, "code": None, "moment": moment}
    ]


@pytest.mark.parametrize("sql", ["SELEC 1", "FROM nothing", "SELECT nam FROM spans", ""])
def test_a_bad_query_is_bad_input(store, sql):
    with pytest.raises(InputError):
        rows(store, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('{outside}')",
        "FROM '{outside}'",
        "FROM glob('{outside.parent}/*')",
        "FROM read_blob('{store}/_full/*')",
        "FROM read_text(current_setting('temp_directory') || '/../../../../../..{outside}')",
        "COPY (SELECT 1) TO '{outside}'",
        "COPY (SELECT 1) TO '{store}/x.parquet'",
        "COPY (SELECT 1) TO '{file}' (USE_TMP_FILE false)",
        "WITH x AS (COPY (SELECT 1) TO '{file}' (USE_TMP_FILE false)) FROM x",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{outside}'",
        "ATTACH '{store}/other.db'; SELECT 1",
        "EXPORT DATABASE '{store}'; SELECT 1",
        "SET enable_external_access = true; FROM read_text('{outside}')",
        "SET allowed_paths = ['{outside}']; FROM read_text('{outside}')",
        "SET log_query_path = '{outside}'; SELECT 1",
        "PRAGMA enable_profiling; SET profiling_output = '{outside}'; SELECT 1",
        "LOAD '{outside}'; SELECT 1",
    ],
)
def test_a_query_reaches_no_file(store, folder, tmp_path, sql):
    store.add(run_spans(1, output=LONG))
    outside = tmp_path / "outside.csv"
    outside.write_text("canary\n")
    before = contents(tmp_path)
    with pytest.raises(InputError):
        rows(store, sql.format(outside=outside, store=folder, file=next(folder.glob("*.parquet"))))
    assert contents(tmp_path) == before


def test_a_query_may_prepare_its_own_tables_and_macros(store, tmp_path, monkeypatch):
    (scratch := tmp_path / "it's [odd]").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    store.add(run_spans(1))
    sql = "CREATE MACRO f(n) AS 2 * n; CREATE TABLE t AS FROM spans; SELECT f(count(*)) FROM t"
    assert rows(store, sql) == [(8,)]


def test_the_table_shows_text_as_text(store, folder):
    store.add([Span("t", "s", name="\x1b[2Jgone")])
    done = cli("sql", folder, "SELECT name, 12 AS amount, model FROM spans")
    assert done.stdout.splitlines() == [
        "  name         amount  model",
        "  \\x1b[2Jgone      12  NULL",
        "",
        "1 row",
    ]


def test_csv_runs_no_formula_and_keeps_numbers():
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1"]
    row = [*formulas, -1.5, None, 'a "b",\nc', ["=x"], True]
    text = "\n".join(render_csv_rows(["=name"] * len(row), [row]))
    header, cells = csv.reader(io.StringIO(text, newline=""))
    assert set(header) == {"'=name"}
    assert cells == [*("'" + f for f in formulas), "-1.5", "", 'a "b",\nc', '["=x"]', "true"]


@pytest.mark.parametrize("count", range(3))
def test_json_keeps_every_row_and_column(count):
    text = "\n".join(render_json_rows(["a", "a"], [(1, float("nan"))] * count))
    assert json.loads(text) == [{"a": 1, "a_": None}] * count


def test_every_span_has_its_runs_id_and_a_run_its_whole_goal_and_answer(tmp_path):
    shared = [foreign_run(trace_id="ab" * 16, **{"test.case.name": case}) for case in "xy"]
    store = store_of(tmp_path, run := foreign_run(answer="word " * 900 + "end"), *shared)
    store.add([feedback_on(id_of(run).upper(), -1)])
    query = (
        "SELECT run_id, count(*) AS n, max(answer[-3:]) AS a FROM spans JOIN runs USING (run_id)"
    )
    rows = cli_json("sql", store, f"{query} GROUP BY ALL")
    assert {row["run_id"]: (row["n"], row["a"]) for row in rows} == {
        id_of(run): (3, "end"),
        f"{'ab' * 16}-1": (2, "ay."),
        f"{'ab' * 16}-2": (2, "ay."),
    }
    assert cli_json("sql", store, "SELECT count(*) AS n FROM spans WHERE run_id IS NULL") == [
        {"n": 0}
    ]
