"""A case's counts on both sides: all that the statistics see."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from spangate import stats
from spangate.gating.trials import Trial

COLLAPSED, FALLEN = 3, 1
MIN_TRIALS_TO_DIE = 3


class Pair(Struct, frozen=True, gc=False):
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


def pair_up(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> Pair | None:
    """Count one case's trials; None if a side has none that count.

    An unknown trial never helps the candidate: it is a failure there, and it is left out of
    the baseline, where a failure would lower the bar. An errored trial is left out of both.
    """
    baseline, candidate = ([t for t in side if not t.errored] for side in (baseline, candidate))
    known = [trial.passed for trial in baseline if trial.passed is not None]
    if not known or not candidate:
        return None
    return Pair(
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
