"""Opens resolved paths as one set of spans, which lie in stores, in Parquet files or in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Final, TypeVar

from spangate.assembly.session_grouping import BY_SESSION, SessionGrouping
from spangate.errors import InputError
from spangate.files import StrPath
from spangate.message_history import MAX_PLAIN_CHARS, History, split_json_array
from spangate.parallel import ProcessPool
from spangate.sources.partition import Partition
from spangate.sources.paths import ResolvedPaths, resolve_paths
from spangate.sources.trace_files import (
    plan_read_tasks,
    read_files,
    run_read_tasks,
    temporary_folder,
    write_temporary_segments,
)
from spangate.store import Store
from spangate.store.filesystem import LocalFolder, display_name
from spangate.store.journal_format import JournalReader, list_journals
from spangate.store.segment import Segment, scan_segments
from spangate.store.segment_index import RowGroup, estimate_size
from spangate.text import abbreviate
from spangate.trajectory import Span

T = TypeVar("T")

MAX_MEMORY_BYTES: Final = 192 * 2**20  # beyond this, the spans of files go to a temporary store


@dataclass
class SourceSet:
    """All the spans that a command reads. `open_sources` makes one from paths."""

    stores: list[Store] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)  # temporary ones, and lone Parquet files
    file_spans: list[Span] = field(default_factory=list)  # of files that fit in memory
    paths: Sequence[StrPath] = ()  # as the user named them
    grouping: SessionGrouping = BY_SESSION

    def read_unsealed(self) -> list[Span]:
        """Return the spans that are in no segment: those of small files and of journals.

        Call this before `scan`, or a journal that is sealed in between would be missed by both.
        """
        return [*self.file_spans, *chain.from_iterable(store.unsealed() for store in self.stores)]

    def scan(self, read: Callable[[Segment], T]) -> Iterator[T]:
        """Yield `read(segment)` for every segment, following merges that happen meanwhile."""
        yield from map(read, self.segments)
        for store in self.stores:
            yield from scan_segments(store.folder, read)

    @contextmanager
    def open_partitions(self) -> Iterator[Sequence[Partition]]:
        """Yield partitions of bounded size that split no run or session, the oldest first.

        They can be pickled, and are valid inside the block. If the set was opened from paths
        and these hold no spans, that is an InputError.
        """
        unsealed = self.read_unsealed()
        indexes = self.scan(_read_index)
        with ExitStack() as cleanup:
            if first := next(indexes, None):
                from spangate.sources.planner import plan_partitions  # it needs NumPy

                partitions = plan_partitions(
                    chain([first], indexes),
                    unsealed,
                    lambda: cleanup.enter_context(temporary_folder()),
                )
            else:
                partitions = [Partition(len(unsealed), unsealed)] if unsealed else []
            if self.paths and not partitions:
                raise no_runs_error(self.paths)
            yield [replace(partition, grouping=self.grouping) for partition in partitions]


class FollowedStore(SourceSet):
    """A store that is read again and again, each journal from where the last read stopped.

    It therefore does not notice when a span that it has read is erased from a journal.
    """

    def __init__(self, store: Store, grouping: SessionGrouping = BY_SESSION) -> None:
        super().__init__([store], grouping=grouping)
        self._journals: dict[Path, tuple[list[Span], JournalReader]] = {}

    def read_unsealed(self) -> list[Span]:
        """Return the spans of the store's journals, decoding only those that are new."""
        earlier, self._journals = self._journals, {}
        for journal in list_journals(self.stores[0].folder.work_dir):
            spans, reader = earlier.get(journal) or ([], JournalReader(journal))
            with suppress(FileNotFoundError, PermissionError):
                self._journals[journal] = spans + reader.read_spans(), reader
        return [span for spans, _ in self._journals.values() for span in spans]


@contextmanager
def open_sources(
    paths: Sequence[StrPath] | ResolvedPaths,
    workers: ProcessPool | None = None,
    grouping: SessionGrouping = BY_SESSION,
) -> Iterator[SourceSet]:
    """Yield the set of spans in any mix of stores, files, folders and globs.

    Files are read once, now, by `workers` if they are large or many. Stores are read on demand.
    """
    resolved = paths if isinstance(paths, ResolvedPaths) else resolve_paths(paths, workers)
    sources = replace(_open_storage(resolved), grouping=grouping)
    with ExitStack() as cleanup:
        if workers and (tasks := plan_read_tasks(resolved.files, workers)):
            folder = cleanup.enter_context(temporary_folder(workers))
            sources.segments += run_read_tasks(folder, tasks, workers)
        else:
            spans, size = read_files(resolved.files), 0
            for span in spans:
                sources.file_spans.append(span)
                size += estimate_size(span)
                if size > MAX_MEMORY_BYTES:
                    folder = cleanup.enter_context(temporary_folder())
                    # Only the iterator refers to the list, so it is freed once it is written.
                    so_far, sources.file_spans = iter(sources.file_spans), []
                    sources.segments += write_temporary_segments(folder, chain(so_far, spans))
        yield sources


def stream_spans(paths: Sequence[StrPath], workers: ProcessPool | None = None) -> Iterator[Span]:
    """Yield every span behind these paths, in little memory. A span may come twice."""
    resolved = resolve_paths(paths, workers)  # not lazily, so that a wrong path is refused at once
    sources = _open_storage(resolved)
    unsealed = sources.read_unsealed()
    sealed = chain.from_iterable(sources.scan(lambda segment: list(segment.spans())))
    stored = map(_convert_input_to_history, chain(sealed, unsealed))
    return chain(stored, _stream_files(resolved.files, workers))


def no_runs_error(paths: Sequence[StrPath], verb: str = "evaluate") -> InputError:
    """Return the error for paths that exist but contain no runs."""
    return InputError(
        f"there is nothing to {verb}: no runs were found",
        file=abbreviate([display_name(path) for path in paths]),
        remedy="Check the path, and that the agent was traced into it",
    )


def _read_index(segment: Segment) -> tuple[Segment, list[RowGroup], dict[str, list[str]]]:
    row_groups = segment.read_index().row_groups
    return segment, row_groups, segment.read_sessions(row_groups)


def _open_storage(resolved: ResolvedPaths) -> SourceSet:
    """Return a set with the stores and Parquet files, but without the other files' spans."""
    if not resolved.given:
        raise InputError("no source is named", remedy="Name a store, a file, a folder or a glob")
    segments = [Segment(LocalFolder(f.parent), f.stem) for f in map(Path, resolved.parquet_files)]
    return SourceSet(list(map(Store, resolved.stores)), segments, paths=resolved.given)


def _stream_files(files: Sequence[str], workers: ProcessPool | None) -> Iterator[Span]:
    if workers and (tasks := plan_read_tasks(files, workers)):
        with temporary_folder(workers) as folder:
            for segment in run_read_tasks(folder, tasks, workers):
                yield from segment.spans()
                segment.delete()
    else:
        yield from read_files(files)


def _convert_input_to_history(span: Span) -> Span:
    """Format 1 holds a model's messages as text, however long. As a history they are shared."""
    text = span.input_json or ""
    is_long_call = span.kind == "model" and len(text) > MAX_PLAIN_CHARS
    if is_long_call and (messages := split_json_array(text)):
        span.input_json, span.history = None, History.of(messages)
    return span
