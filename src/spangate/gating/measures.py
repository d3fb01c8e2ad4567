"""The test statistics over a suite's pairs. They measure; `reasons` decides."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, sqrt

from msgspec import Struct

from spangate.gating.pairs import Pair, collapse_score
from spangate.stats import Z_95, t_quantile

NORMAL_FROM = 32  # cases, from which the interval uses the normal quantile in place of t's


class McNemar(Struct, frozen=True):
    pass_to_fail: int
    fail_to_pass: int
    p_value: float


class Measures(Struct, frozen=True, kw_only=True):
    """Unrounded. Deltas are candidate minus baseline; `z` is positive for a drop."""

    pairs: Sequence[Pair]
    mean_delta: float
    sd: float
    ci95: tuple[float, float] | None
    mcnemar: McNemar
    z: float
    fallen: Sequence[Pair]  # the cases that score in the collapse test, worst first
    collapse_p: float
    cost_change: float | None

    @property
    def equal_trials(self) -> bool:
        return all(pair.nb == pair.nc for pair in self.pairs)

    def detectable_drop(self) -> float:
        """The drop that this suite would find 80% of the time."""
        return min(1.0, max(self._reach())) if self.pairs else 1.0

    def cases_to_detect(self, drop: float) -> int:
        if not self.pairs:
            return 0
        spread, floor = self._reach()
        return ceil(len(self.pairs) * max((spread / drop) ** 2, floor / drop))

    def _reach(self) -> tuple[float, float]:
        # 2.64 is the blocking z plus the 80% quantile. The floor is for suites that never
        # vary, where a drop must still produce a handful of failures to be seen.
        trials = sum(pair.nc for pair in self.pairs)
        return 2.64 * _spread(self.pairs) / len(self.pairs), 5.5 / trials


def measure(pairs: Sequence[Pair]) -> Measures:
    n = len(pairs)
    deltas = [pair.delta for pair in pairs]
    mean = sum(deltas) / n if n else 0.0
    sd, interval = 0.0, None
    if n > 1:
        sd = sqrt(sum((delta - mean) ** 2 for delta in deltas) / (n - 1))
        quantile = Z_95 if n >= NORMAL_FROM else round(t_quantile(0.975, n - 1), 3)
        reach = quantile * (sd / sqrt(n))
        interval = mean - reach, mean + reach
    fallen = [pair for pair in pairs if collapse_score(pair.b, pair.nb, pair.c, pair.nc)]
    return Measures(
        pairs=pairs,
        mean_delta=mean,
        sd=sd,
        ci95=interval,
        mcnemar=_mcnemar(pairs),
        z=suite_z(pairs),
        fallen=sorted(fallen, key=lambda pair: pair.delta),
        collapse_p=_collapse_p(pairs) if fallen else 1.0,
        cost_change=_cost_change(pairs),
    )


def suite_z(pairs: Sequence[Pair]) -> float:
    """The summed drop in units of its noise."""
    spread = _spread(pairs)
    return sum(-pair.delta for pair in pairs) / spread if spread else 0.0


def _spread(pairs: Sequence[Pair]) -> float:
    """The noise of the summed drop: as observed, but never less than trial noise alone gives."""
    observed = expected = 0.0
    for pair in pairs:
        passes, trials = pair.b + pair.c, pair.nb + pair.nc
        observed += pair.delta**2
        expected += passes * (trials - passes) / (pair.nb * pair.nc * (trials - 1))
    return sqrt(max(observed, expected))


def _mcnemar(pairs: Sequence[Pair]) -> McNemar:
    broke = sum(2 * pair.b >= pair.nb and 2 * pair.c < pair.nc for pair in pairs)
    mended = sum(2 * pair.b < pair.nb and 2 * pair.c >= pair.nc for pair in pairs)
    flips = broke + mended
    ways = term = 1
    for k in range(mended):  # each binomial from the last; `comb` for each would take seconds
        term = term * (flips - k) // (k + 1)
        ways += term
    return McNemar(broke, mended, ways / 2**flips)


def _collapse_p(pairs: Sequence[Pair]) -> float:
    from spangate.gating.collapse import collapse_p  # loads numpy

    return collapse_p(pairs)


def _cost_change(pairs: Sequence[Pair]) -> float | None:
    before = after = 0.0
    for pair in pairs:
        if pair.baseline_cost is not None and pair.candidate_cost is not None:
            before += pair.baseline_cost
            after += pair.candidate_cost
    return after / before - 1 if before > 0 else None
