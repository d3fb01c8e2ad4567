"""From any mix of stores, files, folders and globs to runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Final

from spangate.errors import InputError
from spangate.parallel import ProcessPool
from spangate.sources.catalogue import Catalogue
from spangate.sources.lookup import RunLookup
from spangate.sources.partition import Partition
from spangate.sources.source_set import Source, SourceSet, open_sources, temporary_folder
from spangate.store.filesystem import display_name
from spangate.trajectory import Run

__all__ = ["Partition", "RunLookup", "Source", "find_run", "load", "partitions"]

_MOST_CANDIDATES: Final = 20
_IDS_SHOWN: Final = 3


def load(*sources: Source) -> list[Run]:
    """The runs in any mix of stores, files, folders and globs."""
    with partitions(sources) as pieces:
        runs = [run for piece in pieces for run in piece.runs()]
    if not runs:
        raise no_runs_error(sources)
    return runs


@contextmanager
def partitions(
    sources: Sequence[Source], workers: ProcessPool | None = None
) -> Iterator[Sequence[Partition]]:
    """Picklable pieces of bounded size that split no run. They are valid inside the block."""
    with open_sources(sources, workers) as inputs, pieces_of(inputs) as pieces:
        if not pieces:
            raise no_runs_error(sources)
        yield pieces


@contextmanager
def pieces_of(inputs: SourceSet) -> Iterator[Sequence[Partition]]:
    held, catalogue = inputs.in_memory(), Catalogue()
    for segment, index in inputs.scan(lambda segment: (segment, segment.read_index())):
        catalogue.add(segment, index.blocks)
    if not catalogue.places:
        yield [Partition(len(held), held)] if held else []
        return
    from spangate.sources.planner import partition

    with ExitStack() as cleanup:
        pieces = partition(catalogue, held, lambda: cleanup.enter_context(temporary_folder()))
        del catalogue
        yield pieces


def find_run(sources: Sequence[Source], run_id: str | None = None) -> Run:
    """The run with this id, or the only one whose id starts so; without an id, the only run."""
    with open_sources(sources) as inputs:
        return run_named(RunLookup(inputs), run_id, sources)


def run_named(finder: RunLookup, run_id: str | None, sources: Sequence[Source]) -> Run:
    wanted = (run_id or "").strip()
    runs = _starting(finder, wanted)
    if not runs and wanted != wanted.lower():  # hex ids are stored in lower case
        runs = _starting(finder, wanted := wanted.lower())
    if not runs and not finder.names("", 1):
        raise no_runs_error(sources)
    runs = [run for run in runs if run.run_id == wanted] or runs
    if len(runs) == 1:
        return runs[0]
    if not runs:
        raise InputError(
            f"no run has an id that starts with '{wanted}'" if wanted else "there are no runs",
            remedy="`spangate eval SRC --output json` lists the ids",
        )
    ids = ", ".join(run.run_id for run in islice(runs, _IDS_SHOWN))
    raise InputError(
        f"several runs have an id that starts with '{wanted}'"
        if wanted
        else "there are several runs",
        remedy=f"Name one, such as {ids}",
    )


def _starting(finder: RunLookup, prefix: str) -> list[Run]:
    # The prefix may be a whole id as well as the start of many.
    names = filter(None, [prefix, *finder.names(prefix, _MOST_CANDIDATES)])
    return [run for run in finder.runs(names) if run.run_id.startswith(prefix)]


def no_runs_error(sources: Sequence[Source], purpose: str = "evaluate") -> InputError:
    return InputError(
        f"there is nothing to {purpose}: no runs were found",
        file=", ".join(map(display_name, sources[:_IDS_SHOWN])),
        remedy="Check the path, and that the agent was traced into it",
    )
