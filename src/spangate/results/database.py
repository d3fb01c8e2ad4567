"""A private DuckDB database that reaches no file or network, and holds structs as rows."""

from __future__ import annotations

import glob
import json
import os
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import msgspec
from msgspec import inspect

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_MEMORY_BYTES: Final = 192 * 2**20  # of a database that spills, unless its rows are very large
BYTES_PER_INSERT: Final = 2**22
ROWS_PER_FETCH: Final = 2048

# DuckDB cannot spill the rows that it is working on, and may hold a few copies of them.
_ROWS_PER_VECTOR: Final = 2048
_COPIES_PER_VECTOR: Final = 6

_SCALAR_TYPES: Final = {
    inspect.StrType: "VARCHAR",
    inspect.LiteralType: "VARCHAR",
    inspect.IntType: "BIGINT",
    inspect.FloatType: "DOUBLE",
    inspect.BoolType: "BOOLEAN",
}
_encode: Final = msgspec.json.Encoder().encode


def connect(**settings: Any) -> DuckDBPyConnection:
    """Open an in-memory database that loads no extension and sees no Python variable."""
    import duckdb

    connection = duckdb.connect(
        config={
            "allow_persistent_secrets": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            **settings,
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


class Database:
    """A database for our own queries. Any thread may use it.

    One that `spills` keeps to about `MAX_MEMORY_BYTES` and writes the rest to a temporary folder,
    which is removed with this object.
    """

    def __init__(self, *, spills: bool) -> None:
        import duckdb

        # With one thread, fractions are always added in the same order and give the same sum.
        settings = {"threads": 1, "enable_external_access": False, "temp_directory": ""}
        if not duckdb.__version__.startswith("1."):
            settings["async_threads"] = 0  # or a forked process crashes when it closes the database
        if spills:
            folder = tempfile.mkdtemp(prefix="spangate-")
            weakref.finalize(self, _remove_folder, folder, os.getpid())
            settings["temp_directory"] = folder
        self._connection, self._spills = connect(**settings), spills
        self._folder = Path(str(settings["temp_directory"]))  # the only one that DuckDB may use

    def load(
        self, table: str, columns: Mapping[str, str], rows: Iterable[object], select: str = "*"
    ) -> int:
        """Create a table from structs, a batch at a time, and return the number of rows.

        `select` can use `columns`, the row's `position` from 0, and the row's whole `json`.
        """
        batch_sql = f"""
            SELECT {select} FROM (
                SELECT unnest(from_json(json, {quote(json.dumps(columns))})),
                    $2::BIGINT + row_number() OVER () - 1 AS position, json
                FROM (SELECT unnest(string_split($1::VARCHAR, chr(10))) AS json))
        """
        statement, loaded = f"CREATE TABLE {table} AS", 0
        latest_sizes, largest_vector = deque[int](maxlen=_ROWS_PER_VECTOR), 0
        with self._open_cursor() as cursor:
            for lines in _encode_in_batches(rows):
                latest_sizes.extend(map(len, lines))
                if self._spills and sum(latest_sizes) > largest_vector:
                    largest_vector = sum(latest_sizes)
                    limit = MAX_MEMORY_BYTES + _COPIES_PER_VECTOR * largest_vector
                    cursor.execute(f"SET memory_limit = '{limit}B'")
                cursor.execute(
                    f"{statement} {batch_sql}", [b"\n".join(lines).decode() or None, loaded]
                )
                statement, loaded = f"INSERT INTO {table}", loaded + len(lines)
        return loaded

    def write_parquet(self, table: str) -> bytes:
        """Return a table of a database that spills as a Parquet file."""
        file = self._folder / "written.parquet"
        with self._open_cursor() as cursor:
            cursor.execute(f"""
                COPY {table} TO {quote(str(file))}
                (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE 4096)
            """)
        content = file.read_bytes()
        file.unlink()
        return content

    def attach_parquet(self, table: str, content: bytes | memoryview) -> None:
        """Make a Parquet file a table, which cannot be changed, of a database that spills."""
        file = self._folder / f"{table}.parquet"
        file.write_bytes(content)
        with self._open_cursor() as cursor:
            cursor.execute(f"""
                SET GLOBAL parquet_metadata_cache = true;
                CREATE VIEW {table} AS
                FROM read_parquet({quote(glob.escape(str(file)))}, hive_partitioning = false)
            """)

    def drop(self, table: str) -> None:
        """Delete a table, to free its memory and disk."""
        with self._open_cursor() as cursor:
            cursor.execute(f"DROP TABLE {table}")

    def query(self, sql: str, values: Sequence[object] = ()) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of a query whose parameters are `values`."""
        bound = [_replace_surrogates(each) if isinstance(each, str) else each for each in values]
        with self._open_cursor() as cursor:
            yield from fetch_rows(cursor.execute(sql, bound))

    @contextmanager
    def _open_cursor(self) -> Iterator[DuckDBPyConnection]:
        import duckdb

        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except duckdb.OperationalError as error:  # out of memory or disk
            reason = str(error).partition("\n")[0]
            raise OSError(
                f"there is no room for the cards: {reason}. Set TMPDIR to a disk with free space"
            ) from None


def fetch_rows(result: DuckDBPyConnection) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of the query that was just executed, without holding them all."""
    while rows := result.fetchmany(ROWS_PER_FETCH):
        yield from rows


def derive_columns(row_type: type[msgspec.Struct], *, with_optional: bool = True) -> dict[str, str]:
    """Return the SQL type of each field of a struct.

    Optional fields, at any depth, are those that JSON leaves out unless they are set.
    """

    def to_columns(struct: inspect.StructType | inspect.DataclassType) -> dict[str, str]:
        return {
            field.encode_name: to_sql(field.type)
            for field in struct.fields
            if with_optional or not _is_optional(field)
        }

    def to_sql(python_type: inspect.Type) -> str:
        match python_type:
            case inspect.UnionType(types=[known, inspect.NoneType()]):
                return to_sql(known)
            case inspect.CollectionType(item_type=item):
                return f"{to_sql(item)}[]"
            case inspect.TupleType(item_types=items) if len(set(map(to_sql, items))) == 1:
                return f"{to_sql(items[0])}[]"
            case inspect.DictType(key_type=inspect.StrType(), value_type=value):
                return f"MAP(VARCHAR, {to_sql(value)})"
            case inspect.StructType() | inspect.DataclassType():
                members = (f'"{name}" {each}' for name, each in to_columns(python_type).items())
                return f"STRUCT({', '.join(members)})"
        return _SCALAR_TYPES.get(type(python_type), "JSON")

    described = inspect.type_info(row_type)
    assert isinstance(described, inspect.StructType)
    return to_columns(described)


def encode_row(row: object) -> bytes:
    """Return a struct as one line of JSON."""
    try:
        return _encode(row)
    except UnicodeEncodeError:  # a user's rule can put half a surrogate pair in a message
        return json.dumps(msgspec.to_builtins(row), ensure_ascii=False).encode(errors="replace")


def quote(text: str) -> str:
    """Return text as an SQL string, for the places where DuckDB takes no parameter."""
    return "'" + text.replace("'", "''") + "'"


def _remove_folder(folder: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked process must leave it to its parent
        shutil.rmtree(folder, ignore_errors=True)


def _is_optional(field: inspect.Field) -> bool:
    return not field.required and field.default is field.default_factory is msgspec.NODEFAULT


def _encode_in_batches(rows: Iterable[object]) -> Iterator[list[bytes]]:
    """Yield the rows as JSON, in at least one batch."""
    lines: list[bytes] = []
    size = 0
    for row in rows:
        if size >= BYTES_PER_INSERT:
            yield lines
            lines, size = [], 0
        lines.append(encode_row(row))
        size += len(lines[-1])
    yield lines


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
