"""Reads a segment's Parquet files, a row group at a time, and checks every byte first."""

from __future__ import annotations

import errno
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spangate.errors import InputError
from spangate.store import layout
from spangate.store.checksums import ParquetChecksums, damage_error
from spangate.store.filesystem import SegmentFiles
from spangate.store.parquet.tables import to_array, to_histories, to_spans
from spangate.store.tiers import FULL_COLUMNS, NOTHING_CUT, FullTier, TieredSpan
from spangate.trajectory import Span


class SegmentReader:
    """An open segment. Any damage that it finds is an InputError that names the file."""

    def __init__(self, segment: SegmentFiles) -> None:
        self._segment = segment
        self._is_full_tier_denied = False
        self._open_files = ExitStack()
        self._summary = self._open(segment.spans_file)
        self.row_groups = range(self._summary.metadata.num_row_groups)

    def __enter__(self) -> SegmentReader:
        return self

    def __exit__(self, *error: object) -> None:
        self._open_files.close()

    def read_ids(self, row_group: int) -> tuple[list[str], list[str]]:
        """Return the trace ids and the span ids of a row group."""
        table = self._summary.read_table(row_group, ["trace_id", "span_id"])
        return table["trace_id"].to_pylist(), table["span_id"].to_pylist()

    def has_values(self, row_group: int, column: str) -> bool:
        """Return whether any span of a row group has a value in this column."""
        table = self._summary.read_table(row_group, [column])
        return any(values.null_count < len(values) for values in table.columns)

    def read_spans(
        self,
        row_group: int,
        is_wanted: Callable[[str], bool] | None = None,
        columns: Sequence[str] | None = None,
    ) -> list[Span]:
        """Return the spans of a row group, with the full tier put back.

        `is_wanted` selects traces by id. `columns` selects fields, and leaves out the full tier.
        """
        table, rows = self._summary.read_table(row_group, columns), None
        if is_wanted is not None:
            trace_ids = table["trace_id"].to_pylist()
            wanted = set(filter(is_wanted, set(trace_ids)))
            rows = [row for row, trace_id in enumerate(trace_ids) if trace_id in wanted]
            if not rows:
                return []
        spans = to_spans(_take(table, rows))
        if columns is None and self._full is not None:
            _restore_full_tier(spans, self._full, row_group, rows)
        return spans

    def read_tables(
        self, row_group: int, columns: Sequence[str]
    ) -> tuple[pa.Table, pa.Table | None]:
        """Return these columns of a row group, and its full tier if there is one."""
        full = self._full.read_table(row_group) if self._full else None
        return self._summary.read_table(row_group, columns), full

    def count_rows_before(self, row_group: int) -> int:
        """Return the number of a row group's first row."""
        return self._summary.count_rows_before(row_group)

    def read_tiers(self, row_group: int) -> list[TieredSpan]:
        """Return a row group with its tiers apart, to be rewritten. Raise rather than lose any."""
        table, full_file = self._summary.read_table(row_group), self._full
        if self._is_full_tier_denied:
            raise PermissionError(errno.EACCES, "only its owner can rewrite", str(self._segment))
        if not set(table.column_names).issubset(Span.__struct_fields__):
            raise InputError(
                "has columns that this release would lose",
                file=str(self._segment),
                remedy=layout.UPGRADE_REMEDY,
            )
        spans = to_spans(table)
        if full_file is None:
            return [(span, NOTHING_CUT) for span in spans]
        full = full_file.read_table(row_group)
        columns = [full[name].to_pylist() for name in FULL_COLUMNS]
        histories = to_histories(full, full_file.count_rows_before(row_group))
        return list(zip(spans, map(FullTier, *columns, histories), strict=True))

    @cached_property
    def _full(self) -> _CheckedFile | None:
        """The full tier, unless it is pruned, was never needed, or is another user's."""
        segment = self._segment
        try:
            return self._open(segment.full_file)
        except FileNotFoundError:
            segment.folder.size(segment.spans_file)  # raises if the whole segment is gone
        except PermissionError:
            self._is_full_tier_denied = True
            _warn_of_private_tier(str(segment.folder))
        return None

    def _open(self, name: str) -> _CheckedFile:
        folder = self._segment.folder
        return _CheckedFile(self._open_files.enter_context(folder.open(name)), f"{folder}/{name}")


def check_copy(copy: Path, original: str) -> None:
    """Check all of a Parquet file that another library is to read. An error names the original."""
    with pa.OSFile(str(copy)) as file:
        _CheckedFile(file, original).check_all()


class _CheckedFile:
    """An open Parquet file, of which nothing is read unchecked."""

    def __init__(self, file: Any, name: str) -> None:
        self._name = name
        self._checksums = ParquetChecksums(file, name)
        with self._reporting_damage():
            self._parquet = pq.ParquetFile(file, page_checksum_verification=True)
            self.metadata = self._parquet.metadata
            version = (self.metadata.metadata or {}).get(layout.FORMAT_KEY.encode(), b"")
            if not (self._checksums.are_present or self._is_footer_consistent()):
                raise damage_error(name)
        layout.check_format(version.decode(errors="replace"), name)

    def check_all(self) -> None:
        for row_group in range(self.metadata.num_row_groups):
            if self._checksums.are_present:
                self._checksums.check(self.metadata, row_group)
            else:
                self.read_table(row_group)  # which verifies the pages' own checksums

    def read_table(self, row_group: int, columns: Sequence[str] | None = None) -> pa.Table:
        self._checksums.check(self.metadata, row_group)
        with self._reporting_damage():
            return self._parquet.read_row_group(row_group, columns, use_threads=False)

    def count_rows_before(self, row_group: int) -> int:
        return sum(self.metadata.row_group(number).num_rows for number in range(row_group))

    def _is_footer_consistent(self) -> bool:
        """Even without checksums, a footer states the column names and the row count twice."""
        metadata = self.metadata
        names = [metadata.schema.column(n).path for n in range(metadata.num_columns)]
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return self.count_rows_before(metadata.num_row_groups) == metadata.num_rows and all(
            [group.column(n).path_in_schema for n in range(group.num_columns)] == names
            for group in groups
        )

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            # pyarrow raises OSError for a damaged file too, but without an error number.
            if isinstance(error, OSError) and (error.errno or "AWS Error" in str(error)):
                raise
            raise damage_error(self._name) from error


def _restore_full_tier(
    spans: list[Span], file: _CheckedFile, row_group: int, rows: list[int] | None
) -> None:
    full = file.read_table(row_group)
    for name in FULL_COLUMNS:
        if full[name].null_count < full.num_rows:
            for span, value in zip(spans, _take(full[name], rows).to_pylist(), strict=True):
                if value is not None:
                    setattr(span, name, value)
    histories = to_histories(full, file.count_rows_before(row_group), rows)
    for span, history in zip(spans, histories, strict=True):
        if history:
            span.input_json, span.history = None, history


def _take(table: Any, rows: list[int] | None) -> Any:
    """Return these rows of a table or a column; all of them for None."""
    if rows is None:
        return table
    if rows[-1] - rows[0] + 1 == len(rows):  # the usual case, which need not import pyarrow.compute
        return table.slice(rows[0], len(rows))
    return table.take(to_array(rows, pa.int64()))


@cache
def _warn_of_private_tier(store: str) -> None:
    logging.getLogger("spangate").warning(
        "%s: only its owner can read the full tier, so long payloads are read as summaries", store
    )
