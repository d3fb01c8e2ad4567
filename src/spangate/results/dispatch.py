"""Grades pieces here, on other cores or on a Ray cluster. The cards are the same."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from spangate.errors import InputError
from spangate.parallel import ProcessPool, WorkerPool
from spangate.scoring.grader import Graded, Grader
from spangate.scoring.settling import Filed, filed
from spangate.sources.partition import Partition
from spangate.sources.source_set import temporary_folder


def on_this_machine(
    grader: Grader, pieces: Sequence[Partition], workers: ProcessPool
) -> Iterator[Graded | Filed]:
    spans = sum(piece.size for piece in pieces)
    if len(pieces) > 1 and _can_be_sent(grader) and workers.start_for(spans, len(pieces)):
        return _spread(grader, pieces, workers)
    return grader.grade(run for piece in pieces for run in piece.runs())


def on_ray(grader: Grader, pieces: Sequence[Partition], address: str) -> Iterator[Graded | Filed]:
    from spangate.parallel.ray_cluster import connect_to_ray, fill_working_dir

    if not _can_be_sent(grader):
        remedy = "Keep locks, files and connections out of its attributes"
        raise InputError("a rule cannot be pickled, so it cannot be sent to Ray", remedy=remedy)
    with temporary_folder() as folder:
        fill_working_dir(folder, with_code=grader.has_own_rules)
        with connect_to_ray(address, folder) as cluster:
            yield from _spread(grader, map(Partition.portable, pieces), cluster)


def _spread(
    grader: Grader, pieces: Iterable[Partition], workers: WorkerPool
) -> Iterator[Graded | Filed]:
    return chain.from_iterable(workers.map(_Grading(grader), pieces))


@dataclass(frozen=True)
class _Grading:
    grader: Grader

    def __call__(self, piece: Partition) -> Sequence[Graded | Filed]:
        graded = self.grader.grade(piece.runs())
        if self.grader.for_judge:  # who has yet to have a say
            return list(graded)
        return [filed(each.card, each.conduct, packed=True) for each in graded]


def _can_be_sent(grader: Grader) -> bool:
    if not grader.rules:
        return True
    import cloudpickle

    try:
        cloudpickle.loads(cloudpickle.dumps(grader.rules))
    except Exception:  # whatever a user's object raises
        return False
    return True
