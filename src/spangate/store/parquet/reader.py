"""Read a segment, a row group at a time."""

from __future__ import annotations

import errno
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from spangate.errors import InputError
from spangate.store import layout, tiers
from spangate.store.checksums import ParquetChecksums, damaged
from spangate.store.parquet import full_tier
from spangate.store.parquet import tables as columns
from spangate.store.segment import Segment
from spangate.trajectory import Span


class _File:
    """An open Parquet file, of which nothing is read unchecked."""

    def __init__(self, file: Any, name: str) -> None:
        self._name = name
        self._checksums = ParquetChecksums(file, name)
        with self._naming_damage():
            self._parquet = pq.ParquetFile(file, page_checksum_verification=True)
            self.metadata = self._parquet.metadata
            version = (self.metadata.metadata or {}).get(layout.FORMAT_KEY.encode(), b"")
            if not (self._checksums.present or self._agrees_with_itself()):
                raise damaged(name)
        layout.check_format(version.decode(errors="replace"), name)

    def check(self) -> None:
        for block in range(self.metadata.num_row_groups):
            if self._checksums.present:
                self._checksums.check(self.metadata, block)
            else:
                self.table(block)

    def table(self, block: int, names: Sequence[str] | None = None) -> pa.Table:
        self._checksums.check(self.metadata, block)
        with self._naming_damage():
            return self._parquet.read_row_group(block, names, use_threads=False)

    def first_row(self, block: int) -> int:
        return sum(self.metadata.row_group(number).num_rows for number in range(block))

    def _agrees_with_itself(self) -> bool:
        """Without checksums, a footer still says its columns' names and its rows' number twice."""
        metadata = self.metadata
        names = [metadata.schema.column(n).path for n in range(metadata.num_columns)]
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return self.first_row(metadata.num_row_groups) == metadata.num_rows and all(
            [group.column(n).path_in_schema for n in range(group.num_columns)] == names
            for group in groups
        )

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, OSError) and (error.errno or "AWS Error" in str(error)):
                raise
            raise damaged(self._name) from error


class SegmentReader:
    """Reads a segment. Whatever it finds damaged raises an InputError that names the file."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._denied = False
        self._files = ExitStack()
        self._summary = self._open(segment.spans_file)
        self.blocks: int = self._summary.metadata.num_row_groups

    def __enter__(self) -> SegmentReader:
        return self

    def __exit__(self, *error: object) -> None:
        self._files.close()

    def table(self, block: int, names: Sequence[str] | None = None) -> pa.Table:
        """The meta and summary tiers of a row group; all columns unless some are named."""
        return self._summary.table(block, names)

    def spans(
        self,
        block: int,
        wanted: Callable[[str], bool] | None = None,
        names: Sequence[str] | None = None,
    ) -> list[Span]:
        """The spans of a row group, with the full tier put back.

        `wanted` picks traces by their id. `names` picks columns, and leaves the full tier out.
        """
        table, rows = self.table(block, names), None
        if wanted is not None:
            traces = table["trace_id"].to_pylist()
            picked = set(filter(wanted, set(traces)))
            rows = [row for row, trace in enumerate(traces) if trace in picked]
            if not rows:
                return []
        spans = columns.to_spans(_take(table, rows))
        if names is None and self._full is not None:
            full = self._full.table(block)
            for name in tiers.FULL_COLUMNS:
                if full[name].null_count < full.num_rows:
                    for span, value in zip(spans, _take(full[name], rows).to_pylist(), strict=True):
                        if value is not None:
                            setattr(span, name, value)
            histories = full_tier.histories_in(full, self._full.first_row(block), rows)
            for span, history in compress(zip(spans, histories, strict=True), histories):
                span.input_json, span.history = None, history
        return spans

    def rows(self, block: int) -> list[tiers.Row]:
        """A row group with its tiers apart, to be written anew. Raises rather than lose any."""
        table, file = self.table(block), self._full
        if self._denied:
            raise PermissionError(errno.EACCES, "only its owner can rewrite", str(self._segment))
        if not columns.DEFAULTS.keys() >= set(table.column_names):
            raise InputError(
                "has columns that this release would lose",
                file=str(self._segment),
                remedy=layout.UPGRADE,
            )
        spans = columns.to_spans(table)
        if file is None:
            return [(span, tiers.NOTHING_CUT) for span in spans]
        full = file.table(block)
        texts = [full[name].to_pylist() for name in tiers.FULL_COLUMNS]
        wholes: Any = zip(*texts, full_tier.histories_in(full, file.first_row(block)), strict=True)
        return list(zip(spans, wholes, strict=True))

    @cached_property
    def _full(self) -> _File | None:
        segment = self._segment
        try:
            return self._open(segment.full_file)
        except FileNotFoundError:
            segment.folder.size(segment.spans_file)  # raises if it went with the whole segment
        except PermissionError:
            self._denied = True
            _warn_of_private_tier(str(segment.folder))
        return None

    def _open(self, name: str) -> _File:
        folder = self._segment.folder
        return _File(self._files.enter_context(folder.open(name)), f"{folder}/{name}")


def check_copy(copy: Path, original: str) -> None:
    """Check all of a Parquet file that another library is to read. An error names the original."""
    with pa.OSFile(str(copy)) as file:
        _File(file, original).check()


def _take(table: Any, rows: list[int] | None) -> Any:
    if rows is None:
        return table
    if rows[-1] - rows[0] + 1 == len(rows):  # the usual case, which needs no pyarrow.compute
        return table.slice(rows[0], len(rows))
    return table.take(columns.to_array(rows, pa.int64()))


@cache
def _warn_of_private_tier(store: str) -> None:
    logging.getLogger("spangate").warning(
        "%s: the full tier is its owner's alone; long payloads are read as summaries", store
    )
