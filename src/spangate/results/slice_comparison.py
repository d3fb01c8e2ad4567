"""What differs between two sets of runs, by how much, and which failures account for it."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress, count
from math import fsum, inf, sqrt
from operator import and_
from statistics import fmean, variance
from typing import Final, TypeAlias

from msgspec import Struct

from spangate.errors import InputError
from spangate.results.dimensions import UNKNOWN_VALUE, sliced
from spangate.results.summary import Summary, summarize
from spangate.scoring.card import Card
from spangate.stats import t_quantile

UNEXPLAINED: Final = "unexplained"  # failed, with no finding to say where
_UNKNOWN_CAUSE: Final = ("unknown", "unknown")
_MEASURES: Final = ("success", "passed", "total_steps", "cost_usd")

Units: TypeAlias = Sequence[int]


class MeanChange(Struct, frozen=True):
    """A mean over cases, on the reference's side and on the other."""

    reference: float | None
    value: float | None
    delta: float | None = None
    interval: tuple[float, float] | None = None  # 95%, of the delta


class SliceCause(Struct, frozen=True):
    """The share of runs that failed first with one code, or in one layer, on either side."""

    name: str
    layer: str
    reference: float
    value: float
    delta: float
    example: str | None  # a run id on the other side


class SliceChange(Struct, frozen=True, kw_only=True):
    value: str
    summary: Summary
    paired_cases: int  # 0 where the sides share too few cases, and are compared whole
    success: MeanChange
    passed: MeanChange
    steps: MeanChange
    cost_usd: MeanChange
    by_code: list[SliceCause]  # the deltas add up to the change in the failure rate
    by_layer: list[SliceCause]


class SliceComparison(Struct, frozen=True):
    by: str
    reference: str
    reference_summary: Summary
    values: list[SliceChange]


def compare(cards: Sequence[Card], by: str, reference: str | None = None) -> SliceComparison:
    """Each value of a dimension against the reference: `off`, `baseline`, or the oldest."""
    slices = sliced(cards, by)
    known = [value for value in slices if value != UNKNOWN_VALUE]
    if not known:
        remedy = "Use a label such as prompt_version, day, week, a mechanism or a span attribute"
        raise InputError(f"no run has a value for `{by}`", remedy=remedy)
    sides = {value: _Side(each) for value, each in slices.items()}
    if reference is None:
        usual = [value for value in known if value.lower() in ("off", "false", "baseline", "none")]
        reference = min(usual or known, key=lambda value: sides[value].oldest_ns)
    if reference not in slices:
        raise InputError(f"no run has {by} = {reference}", remedy=f"Use {', '.join(known[:10])}")
    base = sides.pop(reference)
    contrasts = [_contrast(base, side, value) for value, side in sides.items()]
    return SliceComparison(by, reference, base.summary, contrasts)


class _Side:
    """Sums for each unit, by its number. A unit is a case, or a run that has none."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self.summary = summarize(cards)
        self.cases: dict[str, int] = {}
        self.oldest_ns: float = inf
        self._cards = cards
        zeros = bytes(8 * self.summary.cases)
        self._sums = {name: (array("d", zeros), array("d", zeros)) for name in _MEASURES}
        self._failures: defaultdict[tuple[str, str], array[int]] = defaultdict(lambda: array("I"))
        self._units = array("I")
        self._trials = Counter[int]()  # without the errored ones
        numbers = count()
        for position, card in enumerate(cards):
            if card.case_id is None:
                unit = next(numbers)
            elif (unit := self.cases.get(card.case_id, -1)) < 0:
                unit = self.cases[card.case_id] = next(numbers)
            self._units.append(unit)
            self.oldest_ns = min(self.oldest_ns, card.start_ns or 0)
            if card.errored and card.passed is None:
                continue
            self._trials[unit] += 1
            for name, (totals, known) in self._sums.items():
                if (value := getattr(card, name)) is not None:
                    totals[unit] += value
                    known[unit] += 1
            if card.passed is False:
                first = card.first_deviation
                cause = (first.code, first.layer) if first else (UNEXPLAINED, UNEXPLAINED)
                self._failures[cause].append(position)
            elif card.passed is None:
                self._failures[_UNKNOWN_CAUSE].append(position)

    def means(self, name: str, units: Units, *, of_all: bool) -> list[float | None]:
        """Of the trials that have a value or, `of_all`, with the others counted as 0."""
        totals, known = self._sums[name]
        if of_all:
            return [totals[unit] / n if (n := self._trials[unit]) else None for unit in units]
        return [totals[unit] / known[unit] if known[unit] else None for unit in units]

    def is_judged(self, units: Units) -> bool:
        return any(map(self._sums["success"][1].__getitem__, units))

    def counted(self, unit: int, *, of_all: bool) -> float:
        """How many of its trials count: those with a verdict or, `of_all`, the unknown too."""
        return self._trials[unit] if of_all else self._sums["passed"][1][unit]

    def causes(
        self, units: Units, by_layer: bool, *, of_all: bool
    ) -> dict[tuple[str, str], tuple[float, str]]:
        """The share of runs that failed first with each, and one of them. Units weigh the same."""
        chosen, found = set(units), defaultdict[tuple[str, str], list[int]](list)
        for (code, layer), positions in self._failures.items():
            ours = [position for position in positions if self._units[position] in chosen]
            if ours and (of_all or (code, layer) != _UNKNOWN_CAUSE):
                found[layer if by_layer else code, layer] += ours
        return {
            cause: (
                fsum(1 / self.counted(self._units[at], of_all=of_all) for at in positions)
                / len(units),
                self._cards[min(positions)].run_id,
            )
            for cause, positions in found.items()
        }


def _contrast(reference: _Side, side: _Side, value: str) -> SliceChange:
    shared = [case for case in side.cases if case in reference.cases]
    paired = 2 * len(shared) >= min(reference.summary.cases, side.summary.cases)
    both: list[tuple[_Side, Units]] = [
        (each, [each.cases[case] for case in shared] if paired else range(each.summary.cases))
        for each in (reference, side)
    ]
    judged = any(each.is_judged(units) for each, units in both)

    def change(name: str, is_verdict: bool = False) -> MeanChange:
        """As in the gate, an unknown verdict is a failure, but is left out of the reference."""
        before, after = (
            each.means(name, units, of_all=is_verdict and each is side) for each, units in both
        )
        return _change(before, after, paired)

    old_units, new_units = (units for _, units in both)
    has_old = [reference.counted(unit, of_all=False) > 0 for unit in old_units]
    has_new = [side.counted(unit, of_all=judged) > 0 for unit in new_units]
    if paired and any(usable := list(map(and_, has_old, has_new))):
        has_old = has_new = usable

    def causes(by_layer: bool) -> list[SliceCause]:
        """The change in failure rate, split by first deviation."""
        before = reference.causes(list(compress(old_units, has_old)), by_layer, of_all=False)
        after = side.causes(list(compress(new_units, has_new)), by_layer, of_all=judged)
        listed = []
        for cause in before | after:
            (old, _), (new, example) = (each.get(cause, (0, None)) for each in (before, after))
            listed.append(SliceCause(*cause, old, new, new - old, example))
        return sorted(listed, key=lambda cause: (-round(cause.delta, 9), cause.name))

    return SliceChange(
        value=value,
        summary=side.summary,
        paired_cases=len(shared) if paired else 0,
        success=change("success", judged),
        passed=change("passed", judged),
        steps=change("total_steps"),
        cost_usd=change("cost_usd"),
        by_code=causes(by_layer=False),
        by_layer=causes(by_layer=True),
    )


def _change(before: list[float | None], after: list[float | None], paired: bool) -> MeanChange:
    """Student's t on the cases' differences or, unpaired, Welch's on the cases' means."""
    pairs = zip(before, after, strict=True) if paired else ()
    if shared := [(a, b) for a, b in pairs if a is not None and b is not None]:
        old, new = ([pair[side] for pair in shared] for side in (0, 1))
    else:
        paired = False
        old, new = ([mean for mean in side if mean is not None] for side in (before, after))
    if not old or not new:
        return MeanChange(fmean(old) if old else None, fmean(new) if new else None)
    delta = fmean(new) - fmean(old)
    samples = [[b - a for a, b in zip(old, new, strict=True)]] if paired else [old, new]
    if min(map(len, samples)) < 2:
        return MeanChange(fmean(old), fmean(new), delta)
    errors = [(variance(sample) / len(sample), len(sample) - 1) for sample in samples]
    squared, reach = sum(error for error, _ in errors), 0.0
    if squared:
        freedom = squared**2 / sum(error**2 / df for error, df in errors)
        reach = t_quantile(0.975, freedom) * sqrt(squared)
    return MeanChange(fmean(old), fmean(new), delta, (delta - reach, delta + reach))
