"""From paths straight to runs, for callers that need neither partitions nor workers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from spangate.files import StrPath
from spangate.parallel import ProcessPool
from spangate.sources.lookup import RunLookup as RunLookup
from spangate.sources.partition import Partition as Partition
from spangate.sources.source_set import SourceSet, open_sources
from spangate.sources.source_set import no_runs_error as no_runs_error
from spangate.trajectory import Run


def load(*sources: StrPath) -> list[Run]:
    """Return all the runs in any mix of stores, files, folders and globs."""
    with open_sources(sources) as source_set, source_set.open_partitions() as partitions:
        runs = [run for partition in partitions for run in partition.read_runs()]
    if not runs:
        raise no_runs_error(sources)
    return runs


def find_run(paths: Sequence[StrPath], run_id: str | None = None) -> Run:
    """Return one run from these paths, as `RunLookup.find_run` picks it."""
    with open_sources(paths) as sources:
        return RunLookup(sources).find_run(run_id)


# TEMP from here on, and the `as` re-exports above
pieces_of = SourceSet.open_partitions


@contextmanager
def partitions(
    paths: Sequence[StrPath], workers: ProcessPool | None = None
) -> Iterator[Sequence[Partition]]:
    with open_sources(paths, workers) as sources, sources.open_partitions() as found:
        yield found


def run_named(lookup: RunLookup, run_id: str | None, _: object) -> Run:
    return lookup.find_run(run_id)
