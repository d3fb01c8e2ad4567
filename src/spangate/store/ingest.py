"""Add spans to a store: each once, and none unless all of them could be read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from spangate.store import layout
from spangate.store.duplicates import identities_in
from spangate.store.filesystem import Folder, LocalFolder
from spangate.store.index import batches_of
from spangate.store.parquet import writer as writing
from spangate.store.segment import list_segments
from spangate.trajectory import Span

_FEW_BLOCKS: Final = 8


def add(folder: Folder, spans: Iterable[Span], unsealed: list[Span]) -> int:
    count = 0

    def new_spans() -> Iterator[Span]:
        nonlocal count
        blocks = batches_of(spans, writing.ROW_GROUP_BYTES)
        first = list(islice(blocks, _FEW_BLOCKS))
        # A small addition need not learn the identities of a large store.
        few = list(chain(*first)) if len(first) < _FEW_BLOCKS else None
        held = identities_in(list_segments(folder), like=few)
        held.unseen(unsealed)
        for block in chain(first, blocks):
            unseen = held.unseen(block)
            count += len(unseen)
            yield from unseen

    with TemporaryDirectory(layout.PARTIAL_SUFFIX, dir=folder.workspace) as staging:
        for segment in writing.write_segments(LocalFolder(Path(staging)), new_spans()):
            for name in (segment.full_file, segment.index_file, segment.spans_file):
                if (file := Path(staging, name)).exists():
                    folder.adopt(name, file)
    return count
