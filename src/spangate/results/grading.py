"""Grades the runs of some sources: in this process, on other cores or on Ray."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from os import PathLike
from typing import TypeAlias

from spangate.assembly.session_grouping import SessionGrouping
from spangate.errors import InputError
from spangate.files import StrPath
from spangate.parallel import ProcessPool, WorkerPool
from spangate.scoring.grader import GradedRun, Grader
from spangate.sources.partition import Partition
from spangate.sources.paths import resolve_paths
from spangate.sources.source_set import SourceSet, open_sources
from spangate.sources.trace_files import temporary_folder
from spangate.sources.whole_runs import map_whole_runs
from spangate.store import Store
from spangate.trajectory import Run

Source: TypeAlias = StrPath | Run | SourceSet


def grade_sources(
    sources: Iterable[Source | Iterable[StrPath | Run]],
    grouping: SessionGrouping,
    grader: Grader,
    pool: ProcessPool,
    ray: str | None,
    stores: list[Store],
    read: list[StrPath | SourceSet],
) -> Generator[GradedRun, None, None]:
    """Grade every source. Add the stores to `stores`, and all that can be read again to `read`.

    Paths are opened together, as one run may be spread over several of them.
    """
    paths, source_sets = list[StrPath](), list[SourceSet]()

    def take_runs() -> Iterator[Run]:
        for given in sources:
            for each in [given] if isinstance(given, str | PathLike | Run | SourceSet) else given:
                if isinstance(each, Run):
                    yield each
                elif isinstance(each, SourceSet):
                    source_sets.append(replace(each, grouping=grouping))
                else:
                    paths.append(each)

    yield from grader.grade(grouping.apply(take_runs()))
    read += [*paths, *source_sets]
    for source_set in source_sets:
        stores += source_set.stores
        yield from _grade_source_set(source_set, grader, pool, ray)
    if paths:
        resolved = resolve_paths(paths, pool)
        if ray is None and grader.similarity is None:  # else grading is the part to spread out
            workers = pool if _can_pickle(grader) else None
            with map_whole_runs(grader.grade_run, resolved, workers) as graded:
                if graded is not None:
                    yield from graded
                    return
        with open_sources(resolved, pool, grouping) as source_set:
            stores += source_set.stores
            yield from _grade_source_set(source_set, grader, pool, ray)


def _grade_source_set(
    sources: SourceSet, grader: Grader, pool: ProcessPool, ray: str | None
) -> Iterator[GradedRun]:
    """Grade on Ray, on other cores or in this process. The cards are the same."""
    with sources.open_partitions() as partitions:
        spans = sum(partition.size for partition in partitions)
        if ray is not None:
            yield from _grade_on_ray(partitions, grader, ray)
        elif len(partitions) > 1 and _can_pickle(grader) and pool.start_for(spans, len(partitions)):
            yield from _grade_in_workers(partitions, grader, pool)
        else:
            for partition in partitions:
                yield from grader.grade(partition.read_runs())


def _grade_on_ray(
    partitions: Iterable[Partition], grader: Grader, address: str
) -> Iterator[GradedRun]:
    from spangate.parallel.ray_cluster import connect_to_ray, fill_working_dir

    if not _can_pickle(grader):
        remedy = "Keep locks, files and connections out of its attributes"
        raise InputError("a rule or score cannot be pickled to be sent to Ray", remedy=remedy)
    with temporary_folder() as folder:
        fill_working_dir(folder, with_code=grader.has_user_code)
        with connect_to_ray(address, folder) as cluster:
            yield from _grade_in_workers(map(Partition.make_portable, partitions), grader, cluster)


def _grade_in_workers(
    partitions: Iterable[Partition], grader: Grader, pool: WorkerPool
) -> Iterator[GradedRun]:
    return chain.from_iterable(pool.map(partial(_grade_partition, grader), partitions))


def _grade_partition(grader: Grader, partition: Partition) -> list[GradedRun]:
    return list(grader.grade(partition.read_runs()))


def _can_pickle(grader: Grader) -> bool:
    if not (grader.rules or grader.scores):
        return True
    import cloudpickle

    try:
        cloudpickle.loads(cloudpickle.dumps((grader.rules, grader.scores)))
    except Exception:  # a user's object can raise anything
        return False
    return True
