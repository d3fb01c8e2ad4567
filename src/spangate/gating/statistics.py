"""A case's counts on both sides: all that the statistics see."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, sqrt

from msgspec import Struct

from spangate import stats
from spangate.gating.trials import Trial
from spangate.stats import Z_95, t_quantile

COLLAPSED, FALLEN = 3, 1
MIN_TRIALS_TO_DIE = 3


class CasePair(Struct, frozen=True, gc=False):
    """The baseline passed `b` of `nb` trials, and the candidate `c` of `nc`."""

    case_id: str
    b: int
    nb: int
    c: int
    nc: int
    critical: bool = False
    baseline_cost: float | None = None
    candidate_cost: float | None = None

    @property
    def fisher_p(self) -> float:
        """The chance that the baseline gets this many of the passes, were both alike."""
        return stats.fisher_p(self.b, self.nb, self.c, self.nc)

    @property
    def delta(self) -> float:
        return self.c / self.nc - self.b / self.nb

    @property
    def died(self) -> bool:
        """Whether it went from all passes to none, in three or more trials a side."""
        return self.b == self.nb and not self.c and min(self.nb, self.nc) >= MIN_TRIALS_TO_DIE

    def __str__(self) -> str:
        return f"{self.case_id} ({self.b}/{self.nb} -> {self.c}/{self.nc})"


def collapse_score(b: int, nb: int, c: int, nc: int) -> int:
    """3 for a drop of nine tenths or more, 1 for three quarters or more, else 0."""
    drop, whole = b * nc - c * nb, nb * nc  # whole numbers, so that rounding never decides
    return COLLAPSED if 10 * drop >= 9 * whole else FALLEN if 4 * drop >= 3 * whole else 0


def pair_up(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> CasePair | None:
    """Count one case's trials; None if a side has none that count.

    An unknown trial never helps the candidate: it is a failure there, and it is left out of
    the baseline, where a failure would lower the bar. An errored trial is left out of both.
    """
    baseline, candidate = ([t for t in side if not t.errored] for side in (baseline, candidate))
    known = [trial.passed for trial in baseline if trial.passed is not None]
    if not known or not candidate:
        return None
    return CasePair(
        candidate[0].case_id,
        sum(known),
        len(known),
        sum(trial.passed is True for trial in candidate),
        len(candidate),
        any(trial.critical for trial in (*baseline, *candidate)),
        _mean_cost(baseline),
        _mean_cost(candidate),
    )


def _mean_cost(trials: Sequence[Trial]) -> float | None:
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    return sum(costs) / len(costs) if costs else None


# MERGED The test statistics over a suite's pairs. They measure; `reasons` decides.


NORMAL_FROM = 32  # cases, from which the interval uses the normal quantile in place of t's


class McNemar(Struct, frozen=True):
    pass_to_fail: int
    fail_to_pass: int
    p_value: float


class SuiteStatistics(Struct, frozen=True, kw_only=True):
    """Unrounded. Deltas are candidate minus baseline; `z` is positive for a drop."""

    pairs: Sequence[CasePair]
    mean_delta: float
    sd: float
    ci95: tuple[float, float] | None
    mcnemar: McNemar
    z: float
    fallen: Sequence[CasePair]  # the cases that score in the collapse test, worst first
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


def compute_statistics(pairs: Sequence[CasePair]) -> SuiteStatistics:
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
    return SuiteStatistics(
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


def suite_z(pairs: Sequence[CasePair]) -> float:
    """The summed drop in units of its noise."""
    spread = _spread(pairs)
    return sum(-pair.delta for pair in pairs) / spread if spread else 0.0


def _spread(pairs: Sequence[CasePair]) -> float:
    """The noise of the summed drop: as observed, but never less than trial noise alone gives."""
    observed = expected = 0.0
    for pair in pairs:
        passes, trials = pair.b + pair.c, pair.nb + pair.nc
        observed += pair.delta**2
        expected += passes * (trials - passes) / (pair.nb * pair.nc * (trials - 1))
    return sqrt(max(observed, expected))


def _mcnemar(pairs: Sequence[CasePair]) -> McNemar:
    broke = sum(2 * pair.b >= pair.nb and 2 * pair.c < pair.nc for pair in pairs)
    mended = sum(2 * pair.b < pair.nb and 2 * pair.c >= pair.nc for pair in pairs)
    flips = broke + mended
    ways = term = 1
    for k in range(mended):  # each binomial from the last; `comb` for each would take seconds
        term = term * (flips - k) // (k + 1)
        ways += term
    return McNemar(broke, mended, ways / 2**flips)


def _collapse_p(pairs: Sequence[CasePair]) -> float:
    from spangate.gating.collapse import collapse_p  # loads numpy

    return collapse_p(pairs)


def _cost_change(pairs: Sequence[CasePair]) -> float | None:
    before = after = 0.0
    for pair in pairs:
        if pair.baseline_cost is not None and pair.candidate_cost is not None:
            before += pair.baseline_cost
            after += pair.candidate_cost
    return after / before - 1 if before > 0 else None
