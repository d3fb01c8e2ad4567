"""The few measures that production is watched by, each with its interval and its trend."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, repeat
from math import ceil, exp, floor, sqrt
from operator import attrgetter
from typing import Any, Final, TypeAlias

import numpy as np
from msgspec import Struct

from spangate.results.dimensions import UNKNOWN_VALUE
from spangate.results.summary import RATES, Pool, Rate, percentile, unit_of
from spangate.scoring.card import Card
from spangate.scoring.deck import hands
from spangate.stats import Z_95

Column: TypeAlias = Any  # a numpy array with an item for each card

SHARES: Final = (
    "success_rate",
    "takeover_rate",
    "tool_error_rate",
    "budget_exhaustion_rate",
    "safety_block_rate",
    "undo_rate",
)
_FIELDS: Final = ("success", "passed", "cost_usd", "duration_s", "start_ns")
_TAIL: Final = 0.95
_FEWEST_CASES: Final = 10  # below this a normal interval on a ratio is far too narrow
_FEWEST_PERIODS: Final = 4
_MOST_PERIODS: Final = 24
_RUNS_A_PERIOD: Final = 5
_DAY: Final = 86400
_WIDTHS_S: Final = (60, 300, 900, 3600, 3 * 3600, 12 * 3600, _DAY, 7 * _DAY, 30 * _DAY)


class MetricSeries(Struct, frozen=True):
    value: float | None
    count: float  # the numerator; for a percentile, the runs that it rests on
    of: float
    interval: tuple[float, float] | None  # 95%
    trend: list[float | None]  # a value for each period


class Overview(Struct, frozen=True):
    runs: int
    cases: int
    passed: int
    failed: int
    unknown: int
    measures: dict[str, MetricSeries]  # under the names that they have in a summary


class Periods(Struct, frozen=True):
    start_ns: int
    width_s: int
    count: int

    @property
    def starts_ns(self) -> list[int]:
        return [self.start_ns + number * self.width_s * 10**9 for number in range(self.count)]


class Columns:
    """Cards as columns, so that many slices and periods cost little more than the whole."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self._cards = cards
        numbers: dict[Hashable, int] = {}
        table = np.empty((1 + len(_FIELDS) + 2 * len(SHARES), len(cards)))
        filled = 0
        for hand in hands(cards):
            table[:, filled : filled + len(hand)] = [
                [numbers.setdefault(unit_of(card), len(numbers)) for card in hand],
                *(_floats(list(map(attrgetter(name), hand))) for name in _FIELDS),
                *(side for name in SHARES for side in _counts(hand, name)),
            ]
            filled += len(hand)
        units, self._success, self._passed, self._costs, self._durations, starts, *sides = table
        self._units, starts = units.astype(int), starts // 1e9
        self._shares = dict(zip(SHARES, zip(sides[::2], sides[1::2], strict=True), strict=True))
        self.periods = periods = _periods(starts[~np.isnan(starts)])
        self._period = np.full(len(cards), -1)
        if periods:
            number = (starts - periods.start_ns // 10**9) // periods.width_s
            self._period = np.nan_to_num(number, nan=-1).astype(int)

    def whole(self) -> Overview:
        return self._vitals(np.arange(len(self._cards)))

    def by(self, label: str, most: int) -> tuple[dict[str, Overview], int]:
        """The vitals of a label's commonest values, and how many it has. One is no slice."""
        numbers, values = _numbered([card.labels.get(label, UNKNOWN_VALUE) for card in self._cards])
        if len(values) == 1:
            return {}, 1
        sizes = np.bincount(numbers)
        order = sorted(range(len(values)), key=lambda n: (-sizes[n], values[n]))[:most]
        return {values[n]: self._vitals(np.flatnonzero(numbers == n)) for n in order}, len(values)

    def _vitals(self, rows: Column) -> Overview:
        units = np.unique(self._units[rows], return_inverse=True)[1]
        period, passed = self._period[rows], self._passed[rows]
        measures = {}
        for name, (counts, totals) in self._shares.items():
            counts, totals = counts[rows], totals[rows]
            # As in a summary, unknown outcomes count against success unless all are unknown.
            judged = ~np.isnan(self._success[rows]) | (name != "success_rate")
            pooled = _pooled(units, counts, totals * judged.any())
            trend = self._ratios(period, counts, totals * np.isin(period, period[judged]))
            measures[name] = MetricSeries(
                pooled.value, pooled.count, pooled.of, pooled.interval, trend
            )
        measures["p95_duration_s"] = self._tail(self._durations[rows], period)
        measures["cost_per_success"] = self._cost(rows, units)
        good, bad = int((passed == 1).sum()), int((passed == 0).sum())
        return Overview(
            len(rows), int(units.max(initial=-1)) + 1, good, bad, len(rows) - good - bad, measures
        )

    def _ratios(self, period: Column, counts: Column, totals: Column) -> list[float | None]:
        if not self.periods:
            return []
        length = self.periods.count + 1  # runs without a time fall in the first bin
        sums = (np.bincount(period + 1, each, length)[1:].tolist() for each in (counts, totals))
        return [count / of if of else None for count, of in zip(*sums, strict=True)]

    def _tail(self, durations: Column, period: Column) -> MetricSeries:
        """The interval lies between order statistics, so it assumes no distribution."""
        order = np.argsort(durations)[: np.count_nonzero(~np.isnan(durations))]
        ordered, period, known = durations[order], period[order], len(order)
        reach = Z_95 * sqrt(known * _TAIL * (1 - _TAIL))
        low, high = floor(known * _TAIL - reach) - 1, ceil(known * _TAIL + reach)
        interval = (float(ordered[low]), float(ordered[high])) if 0 <= low < high < known else None
        numbers = range(self.periods.count if self.periods else 0)
        trend = [percentile(ordered[period == number].tolist(), _TAIL) for number in numbers]
        return MetricSeries(
            percentile(ordered.tolist(), _TAIL), known, len(durations), interval, trend
        )

    def _cost(self, rows: Column, units: Column) -> MetricSeries:
        """A ratio of sums, whose interval is the delta method's on its logarithm, by case."""
        known = ~np.isnan(self._costs[rows])
        rows, units = rows[known], units[known]
        costs, successes = self._costs[rows], self._success[rows] == 1
        spent, wins, cases = float(costs.sum()), int(successes.sum()), len(np.unique(units))
        value, interval = spent / wins if wins else None, None
        if value and cases >= _FEWEST_CASES:
            residuals = np.bincount(units, costs - value * successes)
            error = sqrt((residuals**2).sum() * cases / (cases - 1)) / spent
            interval = (value / exp(Z_95 * error), value * exp(Z_95 * error))
        trend = self._ratios(self._period[rows], costs, successes)
        return MetricSeries(value, spent, wins, interval, trend)


def _floats(values: Sequence[float | None]) -> Column:
    return np.array(values, dtype=float)  # None turns into NaN


def _counts(cards: Sequence[Card], name: str) -> tuple[Column, Column]:
    pairs = np.nan_to_num(_floats(list(chain.from_iterable(map(RATES[name], cards)))))
    counts, totals = pairs[::2], pairs[1::2]
    return counts * (totals > 0), totals


def _pooled(units: Column, counts: Column, totals: Column) -> Rate:
    """Each case is summed here, and so goes into the pool as a case of its own."""
    pool = Pool()
    sums = (np.bincount(units, each).tolist() for each in (counts, totals))
    pool.add(zip(repeat(None), zip(*sums, strict=True)))
    return pool.rate()


def _numbered(values: Iterable[Hashable]) -> tuple[Column, list[Any]]:
    numbers: dict[Hashable, int] = {}
    column = [numbers.setdefault(value, len(numbers)) for value in values]
    return np.array(column, dtype=int), list(numbers)


def _periods(starts_s: Column) -> Periods | None:
    """Round periods that hold a few runs each, or None where that leaves too few for a trend."""
    most = min(_MOST_PERIODS, len(starts_s) // _RUNS_A_PERIOD)
    if most < _FEWEST_PERIODS:
        return None
    first, last = int(starts_s.min()), int(starts_s.max())
    for width in (*_WIDTHS_S, ceil((last - first) / (most - 1) / _DAY) * _DAY):
        if (count := last // width - first // width + 1) <= most:
            start_ns = first // width * width * 10**9
            return Periods(start_ns, width, count) if count > 2 else None
    return None
