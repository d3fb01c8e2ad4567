"""SQL over a store, by DuckDB: sealed and unsealed spans, once each."""

from __future__ import annotations

import glob
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final, NamedTuple

import duckdb
import msgspec
from msgspec import inspect

from spangate.errors import InputError
from spangate.store import layout
from spangate.store.filesystem import LocalFolder
from spangate.store.parquet.reader import check_copy
from spangate.store.parquet.writer import write_segments
from spangate.store.segment import Segment, scan_segments
from spangate.store.store import Store
from spangate.trajectory import Span

_MANY_FILES: Final = 200
_SMALL_BYTES: Final = 256 * 1024
_SCALARS: Final = {
    inspect.StrType: "VARCHAR",
    inspect.LiteralType: "VARCHAR",
    inspect.IntType: "BIGINT",
    inspect.FloatType: "DOUBLE",
    inspect.BoolType: "BOOLEAN",
}
_EMPTY: Final = {False: "false", "": "''", (): "[]"}  # what a file that lacks the column means


class View(NamedTuple):
    """A table that is computed only if the query needs it."""

    row_type: type[msgspec.Struct]
    rows: Iterable[msgspec.Struct]


class QueryResult(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


@contextmanager
def run_query(store: Store, sql: str, **views: Callable[[], View]) -> Iterator[QueryResult]:
    """Run a query over `spans` and `views`. Its rows can be read inside the block.

    DuckDB can write any file that it can read, even within a SELECT. So it gets copies, in a
    temporary folder, and can reach nothing else.
    """
    with TemporaryDirectory(prefix="spangate-") as name:
        scratch = Path(name).resolve()
        settings: Any = {
            "allow_persistent_secrets": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(scratch / "spill"),
        }
        with duckdb.connect(config=settings) as database:
            try:
                database.execute(f"""
                    SET TimeZone = 'UTC';
                    SET enable_progress_bar = false;
                    SET allowed_directories = [{_quoted(str(scratch))}, {_pattern(scratch)}];
                    SET enable_external_access = false;
                    SET lock_configuration = true;
                """)
                _define_spans(database, _snapshot(store, LocalFolder(scratch)))
                yield _answer(database, sql, views.copy(), scratch)
            except duckdb.PermissionException:
                raise InputError(
                    "a query cannot read or write files or load extensions",
                    remedy="Save its rows with --output csv, or give DuckDB itself STORE/*.parquet",
                ) from None
            except duckdb.Error as error:
                names = " and ".join(["spans", *views])
                hint = f"\nThe tables are {names}; `DESCRIBE spans` lists the columns."
                lost = isinstance(error, duckdb.CatalogException | duckdb.BinderException)
                raise InputError(f"{error}{hint if lost else ''}") from None


def _answer(
    database: Any, sql: str, views: dict[str, Callable[[], View]], scratch: Path
) -> QueryResult:
    while True:
        try:
            return _run(database, sql)
        except duckdb.CatalogException as error:
            missing = (n for n in views if f"with name {n} does not exist" in str(error).lower())
            if (name := next(missing, None)) is None:
                raise
            _define(database, name, views.pop(name)(), scratch / f"{name}.jsonl")


def _run(database: Any, sql: str) -> QueryResult:
    relation = database.sql(sql)
    if relation is None:
        raise InputError("the query gives no rows", remedy="Try: SELECT * FROM spans LIMIT 5")
    # Python would need pytz for a time with a zone.
    cells = [
        f"#{number}::VARCHAR" if "TIME ZONE" in str(kind) else f"#{number}"
        for number, kind in enumerate(relation.types, 1)
    ]
    # Into a table first, so that any error comes before the first row is printed.
    database.execute('DROP TABLE IF EXISTS "the result"')
    relation.project(", ".join(cells)).create('"the result"')
    cursor = database.execute('FROM "the result"')
    batches = iter(lambda: cursor.fetchmany(2048), [])
    return QueryResult(relation.columns, (row for batch in batches for row in batch))


def _snapshot(store: Store, scratch: LocalFolder) -> list[Path]:
    """Checked copies of the store's Parquet files, and further files for its other spans."""
    files: list[Path] = []

    def unless_listed(segment: Segment) -> list[Span]:
        # DuckDB holds 200 KB for each file, so that thousands of small ones are merged first.
        if len(files) >= _MANY_FILES and segment.folder.size(segment.spans_file) < _SMALL_BYTES:
            return list(segment.spans())
        copy = scratch.root / f"{len(files):08}{layout.SPANS_SUFFIX}"
        copy.write_bytes(segment.folder.read(segment.spans_file))
        check_copy(copy, str(segment))
        files.append(copy)
        return []

    spans = chain(store.unsealed(), chain.from_iterable(scan_segments(store.folder, unless_listed)))
    written = write_segments(scratch, spans)
    return files + [scratch.root / segment.spans_file for segment in written]


def _define_spans(database: Any, files: list[Path]) -> None:
    fields = [f for f in msgspec.structs.fields(Span) if f.name in layout.COLUMNS]
    types = _column_types(Span)
    rows = "SELECT " + ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in types.items())
    rows += " WHERE false"
    if files:
        listed = f"[{', '.join(map(_pattern, files))}]"
        stored = f"read_parquet({listed}, union_by_name = true, hive_partitioning = false, "
        stored += "filename = true, file_row_number = true)"
        database.execute(f"""
            CREATE TEMP TABLE "repeated rows" AS
            SELECT filename, file_row_number FROM {stored}
            WHERE hash(trace_id, span_id) IN
                (SELECT hash(trace_id, span_id) FROM {stored} GROUP BY ALL HAVING count(*) > 1)
            QUALIFY row_number() OVER (PARTITION BY trace_id, span_id ORDER BY filename) > 1
        """)
        if database.sql('FROM "repeated rows" LIMIT 1').fetchall():
            stored += ' ANTI JOIN "repeated rows" USING (filename, file_row_number)'
        rows = f"({rows}) UNION ALL BY NAME (FROM {stored})"
    columns = ", ".join(
        f'coalesce("{f.name}", {_EMPTY[f.default]}) AS "{f.name}"'
        if f.default in _EMPTY
        else f'"{f.name}"'
        for f in fields
    )
    database.execute(f"CREATE TEMP VIEW spans AS SELECT {columns} FROM ({rows})")


def _define(database: Any, name: str, view: View, file: Path) -> None:
    encode = msgspec.json.Encoder().encode
    with file.open("wb") as lines:
        lines.writelines(encode(row) + b"\n" for row in view.rows)
    types = ", ".join(
        f"{_quoted(n)}: {_quoted(t)}" for n, t in _column_types(view.row_type).items()
    )
    database.execute(f"""
        CREATE TEMP VIEW {name} AS FROM read_json({_pattern(file)},
            format = 'newline_delimited', columns = {{{types}}}, maximum_object_size = 268435456)
    """)


def _column_types(row_type: type[msgspec.Struct]) -> dict[str, str]:
    return {
        f.encode_name: _sql_type(inspect.type_info(f.type))
        for f in msgspec.structs.fields(row_type)
    }


def _sql_type(python_type: inspect.Type) -> str:
    match python_type:
        case inspect.UnionType(types=[known, inspect.NoneType()]):
            return _sql_type(known)
        case inspect.CollectionType(item_type=item):
            return f"{_sql_type(item)}[]"
        case inspect.TupleType(item_types=items) if len(set(map(_sql_type, items))) == 1:
            return f"{_sql_type(items[0])}[]"
        case inspect.DictType(key_type=inspect.StrType(), value_type=value):
            return f"MAP(VARCHAR, {_sql_type(value)})"
        case inspect.StructType(fields=fields) | inspect.DataclassType(fields=fields):
            members = ", ".join(
                f'"{field.encode_name}" {_sql_type(field.type)}' for field in fields
            )
            return f"STRUCT({members})"
    return _SCALARS.get(type(python_type), "JSON")


def _pattern(file: Path) -> str:
    return _quoted(glob.escape(str(file)))


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
