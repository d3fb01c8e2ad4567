"""From what the user names to where the spans lie: in stores, in Parquet files or in memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Final, TypeAlias, TypeVar

from spangate.errors import InputError
from spangate.message_history import MAX_PLAIN_CHARS, History, split_json_array
from spangate.parallel import ProcessPool
from spangate.sources import trace_files as spilling
from spangate.sources.paths import expand, may_hold_runs
from spangate.store import Store, is_store, layout
from spangate.store.filesystem import LocalFolder
from spangate.store.index import estimate_size
from spangate.store.segment import Segment, scan_segments
from spangate.trajectory import Span

Source: TypeAlias = "str | os.PathLike[str]"
T = TypeVar("T")

MAX_MEMORY_BYTES: Final = 192 * 2**20  # files that hold more go through a temporary folder
FILES_PER_TASK: Final = 1000
_INTERNAL: Final = frozenset(
    {layout.MARKER, layout.FULL_FOLDER, layout.INDEX_FOLDER, layout.WORK_FOLDER}
)


@dataclass
class SourceSet:
    stores: list[Store] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)  # spills, and Parquet files named alone
    held: list[Span] = field(default_factory=list)

    def in_memory(self) -> list[Span]:
        """The spans that are in no segment. Ask before `scan`, as journals turn into segments."""
        return [*self.held, *chain.from_iterable(store.unsealed() for store in self.stores)]

    def scan(self, read: Callable[[Segment], T]) -> Iterator[T]:
        yield from map(read, self.segments)
        for store in self.stores:
            yield from scan_segments(store.folder, read)


@contextmanager
def open_sources(
    sources: Sequence[Source], workers: ProcessPool | None = None
) -> Iterator[SourceSet]:
    """Files are read now, by `workers` if they are large or many."""
    inputs, files = resolve(sources, workers)
    with ExitStack() as cleanup:
        if files and workers and (shares := spilling.shares_of(files, workers)):
            folder = cleanup.enter_context(temporary_folder(workers))
            inputs.segments += spilling.spill_shares(folder, shares, workers)
        else:
            spans, size = read_files(files), 0
            for span in spans:
                inputs.held.append(span)
                size += estimate_size(span)
                if size > MAX_MEMORY_BYTES:
                    folder = cleanup.enter_context(temporary_folder())
                    held, inputs.held = iter(inputs.held), []
                    inputs.segments += spilling.spill(folder, chain(held, spans))
        yield inputs


def stream_spans(sources: Sequence[Source], workers: ProcessPool | None = None) -> Iterator[Span]:
    """Every span of the sources, in little memory. One may come twice."""
    inputs, files = resolve(sources, workers)  # now, so that a wrong name is refused at once
    in_memory = inputs.in_memory()
    stored = chain.from_iterable(inputs.scan(lambda segment: list(segment.spans())))
    return chain(map(_with_history, chain(stored, in_memory)), read_files(files, workers))


def _with_history(span: Span) -> Span:
    """Format 1 has a model's messages as text, however long."""
    text = span.input_json or ""
    if (
        span.kind == "model"
        and len(text) > MAX_PLAIN_CHARS
        and (messages := split_json_array(text))
    ):
        span.input_json, span.history = None, History.of(messages)
    return span


def read_files(files: Sequence[str], workers: ProcessPool | None = None) -> Iterator[Span]:
    if files and workers and (shares := spilling.shares_of(files, workers)):
        with temporary_folder(workers) as folder:
            for spill in spilling.spill_shares(folder, shares, workers):
                yield from spill.spans()
                spill.delete()
    else:
        for file in files:
            yield from spilling.FileRange(file).spans()


@contextmanager
def temporary_folder(writers: ProcessPool | None = None) -> Iterator[Path]:
    """If the block fails, `writers` may be at work in it, and are stopped first."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="spangate-") as folder:
        try:
            yield Path(folder)
        except BaseException:
            if writers:
                writers.stop()
            raise


def resolve(
    sources: Sequence[Source], workers: ProcessPool | None = None
) -> tuple[SourceSet, list[str]]:
    """The stores and Parquet files among the sources, and the other files. Each comes once."""
    if not sources:
        raise InputError("no source is named", remedy="Name a store, a file, a folder or a glob")
    found = expand(sources, stored_in, lambda files: _sift(files, workers))
    ours = {name: name if "://" in name else _real(name) for name in found if stored_in(name)}
    inputs, places = SourceSet(), set(ours.values())
    for name, real in ours.items():
        if not _is_parquet(name) or is_store(name):
            inputs.stores.append(Store(name))
        elif str((path := Path(real)).parent) not in places:
            inputs.segments.append(Segment(LocalFolder(path.parent), path.stem))
    return inputs, [name for name in found if name not in ours]


def stored_in(path: str) -> str | None:
    """The store or Parquet file that a path is or, as with `STORE/*`, is a part of."""
    if "://" in path or _is_parquet(path):
        return path
    if not _INTERNAL.isdisjoint(path.split(os.sep)):  # noqa: PTH206 - of 100,000 files
        return next((str(folder) for folder in Path(path).parents if is_store(folder)), None)
    return path if not os.path.isfile(path) and is_store(path) else None  # noqa: PTH113


def _sift(files: Sequence[str], workers: ProcessPool | None) -> Iterable[bool]:
    lots = [files[start : start + FILES_PER_TASK] for start in range(0, len(files), FILES_PER_TASK)]
    effort = len(files) * spilling.FILE_BYTES / spilling.BYTES_PER_SPAN
    if workers and workers.start_for(effort, len(lots)):
        return chain.from_iterable(workers.map(may_hold_runs, lots))
    return may_hold_runs(files)


def _real(path: str) -> str:
    return os.path.realpath(Path(path).expanduser())


def _is_parquet(path: str) -> bool:
    return path.endswith(layout.SPANS_SUFFIX)
