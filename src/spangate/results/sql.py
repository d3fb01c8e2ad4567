"""Runs a user's SQL on a store: on its `spans`, sealed or not, and on the cards of its `runs`."""

from __future__ import annotations

import glob
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final, NamedTuple

import duckdb
import msgspec

from spangate.assembly.session_grouping import BY_SESSION, SessionGrouping
from spangate.errors import InputError
from spangate.results.database import connect, derive_columns, encode_row, fetch_rows, quote
from spangate.sources.run_ids import list_run_ids
from spangate.store import Store, layout
from spangate.store.filesystem import LocalFolder
from spangate.store.parquet.reader import check_copy
from spangate.store.segment import Segment, scan_segments, write_segments
from spangate.trajectory import Span

# DuckDB holds 200 KB for each file, so after this many, small files are merged and not copied.
MAX_COPIED_FILES: Final = 200
_SMALL_FILE_BYTES: Final = 256 * 1024
_MAX_CARD_BYTES: Final = 2**28
_NEEDS_RUN_IDS: Final = "this query needs the ids of the runs"
_DEFAULTS_SQL: Final = {False: "false", "": "''", (): "[]"}  # for a file that lacks the column


class QueryResult(NamedTuple):
    """The names of a query's columns, and its rows."""

    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


class RunsTable(NamedTuple):
    """The contents of `runs`. The type comes with them, so that `spans` needs no grading code."""

    card_type: type[msgspec.Struct]
    cards_json: Iterable[str]


@contextmanager
def run_query(
    store: Store,
    sql: str,
    grade_runs: Callable[[], RunsTable] | None = None,
    grouping: SessionGrouping = BY_SESSION,
) -> Iterator[QueryResult]:
    """Run a query, whose rows can be read inside the block.

    `grade_runs` is called only if the query reads `runs`. DuckDB can write to any file that it can
    read, even within a SELECT, so it gets copies in a temporary folder and can reach nothing else.
    """
    with TemporaryDirectory(prefix="spangate-") as name:
        folder = Path(name).resolve()
        with connect(temp_directory=str(folder / "spill")) as database:
            try:
                database.execute(f"""
                    SET TimeZone = 'UTC';
                    SET allowed_directories = [{quote(str(folder))}, {_quote_path(folder)}];
                    SET enable_external_access = false;
                    SET lock_configuration = true;
                """)
                _define_spans(
                    database, _copy_store(store, LocalFolder(folder)), is_joined=grouping.join
                )
                # Each is slow to make, so that waits until a query fails for the lack of it.
                missing: dict[str, Callable[[], None]] = {
                    _NEEDS_RUN_IDS: partial(_add_run_ids, database, store, grouping, folder)
                }
                if grade_runs:
                    missing["with name runs does not exist"] = lambda: _define_runs(
                        database, grade_runs(), folder / "runs.jsonl"
                    )
                yield _execute_with(database, sql, missing)
            except duckdb.Error as error:
                raise _explain(error) from None


def _execute_with(
    database: duckdb.DuckDBPyConnection, sql: str, missing: Mapping[str, Callable[[], None]]
) -> QueryResult:
    """Run a query. On an error with a text in `missing`, call that function and try again."""
    try:
        return _execute(database, sql)
    except duckdb.Error as error:
        if (text := next((each for each in missing if each in str(error).lower()), None)) is None:
            raise
    missing[text]()
    return _execute_with(database, sql, {key: each for key, each in missing.items() if key != text})


def _execute(database: duckdb.DuckDBPyConnection, sql: str) -> QueryResult:
    relation = database.sql(sql)
    if relation is None:
        raise InputError("the query gives no rows", remedy="Try: SELECT * FROM spans LIMIT 5")
    # Python would need pytz for a time with a zone.
    cells = [
        f"#{number}::VARCHAR" if "TIME ZONE" in str(sql_type) else f"#{number}"
        for number, sql_type in enumerate(relation.types, 1)
    ]
    # Into a table first, so that any error comes before the first row is printed.
    database.execute('DROP TABLE IF EXISTS "the result"')
    relation.project(", ".join(cells)).create('"the result"')
    return QueryResult(relation.columns, fetch_rows(database.execute('FROM "the result"')))


def _explain(error: duckdb.Error) -> InputError:
    if isinstance(error, duckdb.PermissionException):
        return InputError(
            "a query cannot read or write files or load extensions",
            remedy="Save its rows with --output csv, or give DuckDB itself STORE/*.parquet",
        )
    if isinstance(error, duckdb.CatalogException | duckdb.BinderException):
        hint = "The tables are spans and runs; `DESCRIBE spans` lists the columns."
        return InputError(f"{error}\n{hint}")
    return InputError(str(error))


def _copy_store(store: Store, target: LocalFolder) -> list[Path]:
    """Return checked copies of the store's Parquet files, and new files for its other spans."""
    copies: list[Path] = []

    def copy_or_read(segment: Segment) -> list[Span]:
        """Copy the segment's file, or else return its spans to be merged."""
        folder, name = segment.folder, segment.spans_file
        if len(copies) >= MAX_COPIED_FILES and folder.size(name) < _SMALL_FILE_BYTES:
            return list(segment.spans())
        copy = target.root / f"{len(copies):08}{layout.SPANS_SUFFIX}"
        copy.write_bytes(folder.read(name))
        check_copy(copy, str(segment))
        copies.append(copy)
        return []

    spans = chain(store.unsealed(), chain.from_iterable(scan_segments(store.folder, copy_or_read)))
    merged = write_segments(target, spans)
    return copies + [target.root / segment.spans_file for segment in merged]


def _define_spans(
    database: duckdb.DuckDBPyConnection, files: list[Path], *, is_joined: bool
) -> None:
    """Create the view `spans`, which has each span once, and every column whatever the files."""
    nulls = (f'NULL::{sql_type} AS "{name}"' for name, sql_type in derive_columns(Span).items())
    rows = f"SELECT {', '.join(nulls)} WHERE false"
    if files:
        rows = f"({rows}) UNION ALL BY NAME (FROM {_read_without_duplicates(database, files)})"
    columns = (
        f'coalesce("{field.name}", {_DEFAULTS_SQL[field.default]}) AS "{field.name}"'
        if field.default in _DEFAULTS_SQL
        else f'"{field.name}"'
        for field in msgspec.structs.fields(Span)
        if field.name in layout.COLUMNS
    )
    database.execute(f"""
        CREATE TEMP VIEW "stored spans" AS SELECT {", ".join(columns)} FROM ({rows});
        CREATE TEMP VIEW spans AS SELECT * REPLACE (if(
            run_id IS NULL OR kind IN ('feedback', 'review') OR {is_joined},
            error('{_NEEDS_RUN_IDS}'), run_id) AS run_id) FROM "stored spans"
    """)


def _add_run_ids(
    database: duckdb.DuckDBPyConnection, store: Store, grouping: SessionGrouping, folder: Path
) -> None:
    """Give `spans` the ids that only assembling the runs can tell."""
    file = folder / "run-ids.jsonl"
    with file.open("wb") as lines:
        lines.writelines(encode_row(row) + b"\n" for row in list_run_ids(store, grouping))
    database.execute(f"""
        CREATE TEMP TABLE "run ids" AS FROM read_json({_quote_path(file)},
            format = 'newline_delimited',
            columns = {{trace_id: 'VARCHAR', span_id: 'VARCHAR', run_id: 'VARCHAR'}});
        CREATE OR REPLACE TEMP VIEW spans AS
        SELECT stored.* REPLACE (coalesce(one.run_id, whole.run_id, stored.run_id) AS run_id)
        FROM "stored spans" AS stored
        LEFT JOIN (FROM "run ids" WHERE span_id IS NULL) AS whole
            ON whole.trace_id = stored.trace_id
        LEFT JOIN (FROM "run ids" WHERE span_id IS NOT NULL) AS one
            ON one.trace_id = stored.trace_id AND one.span_id = stored.span_id
    """)


def _read_without_duplicates(database: duckdb.DuckDBPyConnection, files: list[Path]) -> str:
    """Find the rows that repeat an earlier span, and return SQL that reads all the others."""
    stored = f"""read_parquet([{", ".join(map(_quote_path, files))}], union_by_name = true,
        hive_partitioning = false, filename = true, file_row_number = true)"""
    database.execute(f"""
        CREATE TEMP TABLE "repeated rows" AS
        SELECT filename, file_row_number FROM {stored}
        WHERE hash(trace_id, span_id) IN
            (SELECT hash(trace_id, span_id) FROM {stored} GROUP BY ALL HAVING count(*) > 1)
        QUALIFY row_number() OVER (PARTITION BY trace_id, span_id ORDER BY filename) > 1
    """)
    if database.sql('FROM "repeated rows" LIMIT 1').fetchall():
        return f'{stored} ANTI JOIN "repeated rows" USING (filename, file_row_number)'
    return stored


def _define_runs(database: duckdb.DuckDBPyConnection, runs: RunsTable, file: Path) -> None:
    """Create the view `runs` on a file, since this database has no limit on its memory."""
    with file.open("wb") as lines:
        lines.writelines(f"{card}\n".encode() for card in runs.cards_json)
    columns = derive_columns(runs.card_type, with_optional=False)
    listed = ", ".join(f"{quote(name)}: {quote(sql_type)}" for name, sql_type in columns.items())
    database.execute(f"""
        CREATE TEMP VIEW runs AS FROM read_json({_quote_path(file)}, format = 'newline_delimited',
            columns = {{{listed}}}, maximum_object_size = {_MAX_CARD_BYTES})
    """)


def _quote_path(path: Path) -> str:
    """DuckDB reads a path as a glob."""
    return quote(glob.escape(str(path)))
