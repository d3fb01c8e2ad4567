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
from spangate.store.folders import Disk
from spangate.store.segment import Segment, scan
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


class Result(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


@contextmanager
def query(store: Store, sql: str, **views: Callable[[], View]) -> Iterator[Result]:
    """Run a query over `spans` and `views`. Its rows can be read inside the block."""
    with TemporaryDirectory(prefix="spangate-") as scratch:
        settings: Any = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(Path(scratch, "spill")),
        }
        with duckdb.connect(config=settings) as database:
            try:
                database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield _answer(database, store, sql, views.copy(), Path(scratch))
            except duckdb.Error as error:
                names = " and ".join(["spans", *views])
                hint = f"\nThe tables are {names}; `DESCRIBE spans` lists the columns."
                lost = isinstance(error, duckdb.CatalogException | duckdb.BinderException)
                raise InputError(f"{error}{hint if lost else ''}") from None


def _answer(
    database: Any, store: Store, sql: str, views: dict[str, Callable[[], View]], scratch: Path
) -> Result:
    files: list[Path] = []
    while True:
        try:
            files = files or _snapshot(store, Disk(scratch))
            _define_spans(database, files)
            return _run(database, sql)
        except duckdb.CatalogException as error:
            missing = (n for n in views if f"with name {n} does not exist" in str(error).lower())
            if (name := next(missing, None)) is None:
                raise
            _define(database, name, views.pop(name)(), scratch / f"{name}.jsonl")
        except duckdb.Error:
            if all(file.exists() for file in files):
                raise
            files = []  # a merge took one away


def _run(database: Any, sql: str) -> Result:
    relation = database.sql(sql)
    if relation is None:
        raise InputError("the query gives no rows", remedy="Try: SELECT * FROM spans LIMIT 5")
    # Python would need pytz for a time with a zone.
    cells = [
        f"#{number}::VARCHAR" if "TIME ZONE" in str(kind) else f"#{number}"
        for number, kind in enumerate(relation.types, 1)
    ]
    # Into a table first, so that no file is needed any more once the first row is printed.
    database.execute('DROP TABLE IF EXISTS "the result"')
    relation.project(", ".join(cells)).create('"the result"')
    cursor = database.execute('FROM "the result"')
    batches = iter(lambda: cursor.fetchmany(2048), [])
    return Result(relation.columns, (row for batch in batches for row in batch))


def _snapshot(store: Store, scratch: Disk) -> list[Path]:
    """Local Parquet files that hold every span. DuckDB would download an extension for S3."""

    def local(segment: Segment) -> Path:
        if isinstance(segment.folder, Disk):
            return segment.folder.root / segment.spans_file
        path = scratch.root / segment.spans_file
        path.write_bytes(segment.folder.read(segment.spans_file))
        return path

    files: list[Path] = []

    def unless_listed(segment: Segment) -> list[Span]:
        # DuckDB holds 200 KB for each file, so that thousands of small ones are merged first.
        if len(files) >= _MANY_FILES and segment.folder.size(segment.spans_file) < _SMALL_BYTES:
            return list(segment.spans())
        files.append(local(segment))
        return []

    spans = chain(store.unsealed(), chain.from_iterable(scan(store.folder, unless_listed)))
    if (first := next(spans, None)) is not None:
        from spangate.store.writing import write

        files.extend(map(local, write(scratch, chain([first], spans))))
    return files


def _define_spans(database: Any, files: list[Path]) -> None:
    fields = [f for f in msgspec.structs.fields(Span) if f.name in layout.COLUMNS]
    types = _column_types(Span)
    rows = "SELECT " + ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in types.items())
    rows += " WHERE false"
    if files:
        listed = f"[{', '.join(_quoted(glob.escape(str(file))) for file in files)}]"
        _check_formats(database, listed)
        stored = f"read_parquet({listed}, union_by_name = true, hive_partitioning = false, "
        stored += "filename = true, file_row_number = true)"
        database.execute(f"""
            CREATE OR REPLACE TEMP TABLE "repeated rows" AS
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
    database.execute(f"CREATE OR REPLACE TEMP VIEW spans AS SELECT {columns} FROM ({rows})")


def _check_formats(database: Any, listed: str) -> None:
    versions = database.sql(f"""
        SELECT decode(value), any_value(file_name) FROM parquet_kv_metadata({listed})
        WHERE key = {_quoted(layout.FORMAT_KEY)} GROUP BY ALL
    """)
    for version, file in versions.fetchall():
        layout.check_format(version, file)


def _define(database: Any, name: str, view: View, file: Path) -> None:
    encode = msgspec.json.Encoder().encode
    with file.open("wb") as lines:
        lines.writelines(encode(row) + b"\n" for row in view.rows)
    types = ", ".join(
        f"{_quoted(n)}: {_quoted(t)}" for n, t in _column_types(view.row_type).items()
    )
    database.execute(f"""
        CREATE TEMP VIEW {name} AS FROM read_json({_quoted(glob.escape(str(file)))},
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


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
