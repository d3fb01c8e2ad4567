"""Where failures fall among the layers, and how a measure is spread over runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from math import floor, log10
from typing import Final

from msgspec import Struct

from spangate.results.slice_comparison import UNEXPLAINED
from spangate.results.summary import percentile
from spangate.scoring.card import Card

_BINS: Final = 24
_SHOWN: Final = 0.99  # a few outliers must not squeeze all other runs into one bin


class LayerRow(Struct, frozen=True):
    layer: str
    runs: int  # that went wrong there first
    wasted_cost: float | None


class Histogram(Struct, frozen=True):
    width: float
    counts: list[int]  # a bin each, from 0
    open_ended: bool  # the last bin also holds all that lies above it
    known: int
    p50: float | None
    p95: float | None
    largest: float


def layer_of(card: Card) -> str | None:
    if card.first_deviation:
        return card.first_deviation.layer
    return UNEXPLAINED if card.passed is False else None


def by_layer(cards: Iterable[Card]) -> list[LayerRow]:
    runs: Counter[str] = Counter()
    wasted: dict[str, float] = {}
    for card in cards:
        if layer := layer_of(card):
            runs[layer] += 1
            if card.success is False and card.cost_usd is not None:
                wasted[layer] = wasted.get(layer, 0) + card.cost_usd
    return [LayerRow(layer, count, wasted.get(layer)) for layer, count in runs.most_common()]


def spread(values: Sequence[float | None], *, whole: bool = False) -> Histogram | None:
    """A histogram in bins of a round width, which is at least 1 for `whole` numbers."""
    known = sorted([value for value in values if value is not None])
    if not known:
        return None
    top = percentile(known, _SHOWN) or known[-1] or 1
    unit = 10.0 ** floor(log10(abs(top) / _BINS))
    width = max(next(unit * n for n in (1, 2, 5, 10, 20) if unit * n * _BINS > top), whole)
    # The nudge keeps 0.3 out of the bin below, as 0.3 / 0.1 falls just short of 3.
    bins = Counter([int(value / width + 1e-9) for value in known])
    last = min(max(bins), _BINS)
    counts = [bins[number] for number in range(last)]
    counts.append(len(known) - sum(counts))
    middle, tail = percentile(known, 0.5), percentile(known, 0.95)
    return Histogram(width, counts, max(bins) > last, len(known), middle, tail, known[-1])
