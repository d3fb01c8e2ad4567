"""Works on each run of large logs as soon as it is read, so that no span need be kept.

Spans that were traced may lie anywhere among the sources, so they wait in a temporary store until
all have been read. A run that a reader made from a record is whole at once, unless it is one
of several turns of a session.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple, TypeVar

from spangate.assembly.runs import assemble_runs
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.parallel import ProcessPool
from spangate.readers.registry import holds_spans
from spangate.sources import trace_files
from spangate.sources.paths import ResolvedPaths
from spangate.sources.trace_files import (
    FileRange,
    ReadTask,
    estimate_work,
    plan_read_tasks,
    temporary_folder,
)
from spangate.trajectory import Run, Span, read_revision

T = TypeVar("T")


class _Copy(NamedTuple):
    """One reading of a run. Of several, the greatest counts, as it does when spans are merged."""

    revision: list[int]
    source_file: str | None
    results_file: str
    offset: int  # of its result in that file
    session: str  # or "", if it can have no earlier turns


@contextmanager
def map_whole_runs(
    work: Callable[[Run], T], paths: ResolvedPaths, workers: ProcessPool | None
) -> Iterator[Iterator[T] | None]:
    """Yield `work(run)` for each run, in no order, or None if `open_sources` must read the paths.

    That is so if they are small, hold anything but whole runs, or have a session of several.
    `work` may have been called by then. Its results wait in files, so they must be picklable.
    """
    is_small = estimate_work(paths.files) <= trace_files.BYTES_PER_TASK
    if paths.stores or paths.parquet_files or is_small or holds_spans(paths.files[0]):
        yield None
        return
    with temporary_folder(workers) as folder:
        process = partial(_process_task, work, folder)
        if workers and (tasks := plan_read_tasks(paths.files, workers)):
            outcomes = workers.map(process, tasks)
        else:
            outcomes = map(process, [ReadTask(list(map(FileRange, paths.files)), None)])
        latest: dict[str, _Copy] = {}
        sessions: dict[str, str] = {}
        for copies in outcomes:
            if copies is None or any(_is_second_turn(*each, sessions) for each in copies.items()):
                if workers:
                    workers.stop()  # others may still be writing to the folder
                yield None
                return
            for trace_id, copy in copies.items():
                latest[trace_id] = max(copy, latest.get(trace_id, copy))
        yield _load_results(sorted((c.results_file, c.offset) for c in latest.values()))


def _process_task(
    work: Callable[[Run], object], folder: Path, task: ReadTask
) -> dict[str, _Copy] | None:
    """Save the result for each run of a task, by trace id. None if one is not whole by itself."""
    latest: dict[str, _Copy] = {}
    sessions: dict[str, str] = {}
    with NamedTemporaryFile(dir=folder, delete=False) as file:
        spans: list[Span] = []
        for span in chain(task.read_spans(), [None]):
            if spans and (span is None or span.kind == "run"):
                (run,) = assemble_runs(spans)
                root, spans = spans[0], []
                revision = read_revision(root)
                session = (run.start_ns and run.session) or ""
                copy = _Copy(revision, root.source_file, file.name, file.tell(), session)
                if _is_second_turn(root.trace_id, copy, sessions):
                    return None
                latest[root.trace_id] = max(copy, latest.get(root.trace_id, copy))
                pickle.dump(work(run), file)
            if span is not None:
                if not _is_next_of_record(span, spans):
                    return None
                spans.append(span)
    return latest


def _is_second_turn(trace_id: str, copy: _Copy, sessions: dict[str, str]) -> bool:
    """Note the first trace of each session, and return whether this is another."""
    return bool(copy.session) and sessions.setdefault(copy.session, trace_id) != trace_id


def _is_next_of_record(span: Span, earlier: list[Span]) -> bool:
    """Return whether a span is the root of a run that a reader made, or its next span."""
    if earlier:
        return span.sequence == len(earlier) and span.run_id == earlier[0].run_id
    return span.kind == "run" and span.process is None and span.dialect != NATIVE_DIALECT


def _load_results(places: list[tuple[str, int]]) -> Iterator[T]:
    for name, group in groupby(places, itemgetter(0)):
        with Path(name).open("rb") as file:
            for _, offset in group:
                file.seek(offset)
                yield pickle.load(file)
