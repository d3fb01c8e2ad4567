"""`spangate.compare`: what `spangate compare` does, as a Python function."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Final, TypeAlias

from msgspec.structs import replace

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.jsonutil import as_text
from spangate.results import slice_comparison
from spangate.results.evaluation import Evaluation, evaluate
from spangate.results.slice_comparison import SliceComparison
from spangate.scoring.card import Card
from spangate.trajectory import Run

_Source: TypeAlias = Evaluation | StrPath | Iterable[StrPath | Run]

_SOURCE_LABEL: Final = "source"


def compare(
    *sources: _Source, by: str | None = None, reference: object = None, **options: Any
) -> SliceComparison:
    """Compare each value of the dimension `by` with a reference, and split the change by cause.

    A source is an `Evaluation`, which is not graded again, or anything that `evaluate` takes,
    with its `options`, such as `suite`. Without `by`, each source is compared with the first.
    """

    def load(*given: _Source) -> Sequence[Card]:
        tables = [each.table for each in given if isinstance(each, Evaluation)]
        if ungraded := [each for each in given if not isinstance(each, Evaluation)]:
            graded = evaluate(*ungraded, by=by or (), **options)
            tables.append(graded.table)
        return tables[0] if len(tables) == 1 else list(chain.from_iterable(tables))

    value = None if reference is None else as_text(reference)
    if by is not None:
        return slice_comparison.compare(load(*sources), by, value)
    if len(sources) < 2:
        remedy = "Give two sources, or `by`, such as by='model'"
        raise InputError("there is nothing to compare", remedy=remedy)
    names = _name_sources(sources)
    cards = [
        replace(card, labels={**card.labels, _SOURCE_LABEL: name})
        for name, source in zip(names, sources, strict=True)
        for card in load(source)
    ]
    return slice_comparison.compare(cards, _SOURCE_LABEL, value or names[0])


def _name_sources(sources: Sequence[_Source]) -> list[str]:
    """Return their paths if those tell them apart, or else their numbers from 1."""
    paths = [os.fspath(each) for each in sources if isinstance(each, str | os.PathLike)]
    return paths if len(set(paths)) == len(sources) else [str(n + 1) for n in range(len(sources))]
