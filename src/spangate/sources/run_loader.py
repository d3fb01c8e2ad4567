"""From paths straight to runs, for callers that need neither partitions nor workers."""

from __future__ import annotations

from collections.abc import Sequence

from spangate.files import StrPath
from spangate.sources.lookup import RunLookup
from spangate.sources.source_set import no_runs_error, open_sources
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
