"""The gate's test statistics, from each case's passes and scores. `thresholds` decides on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil, sqrt
from typing import Final, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from spangate import stats
from spangate.gating.collapsed_cases import CaseCounts, compute_collapse_p, score_collapse
from spangate.gating.trials import Trial
from spangate.results.comparison import (
    AGAINST_CANDIDATE,
    ScoreChange,
    compute_t_quantile,
    count_passes,
    estimate_paired_difference,
)

PairedTrials: TypeAlias = Mapping[str, tuple[Sequence[Trial], Sequence[Trial]]]  # by case id

UNKNOWN_POLICY: Final = AGAINST_CANDIDATE

_MAX_T_DEGREES: Final = 30  # of freedom; beyond them the interval uses the normal quantile
_MIN_TRIALS_TO_DIE: Final = 3
_DETECTABLE_Z: Final = 2.64  # the blocking z, plus the normal quantile for 80% power
_MIN_DETECTABLE_FAILURES: Final = 5.5  # even in a suite that never varies
_P_VALUES: Final = ("p_worse", "p_better", "p_worse_by_trial")


class CasePair(Struct, frozen=True, gc=False):
    """One case's counts on both sides, which are all that the statistics see of it."""

    case_id: str
    baseline_passed: int
    baseline_trials: int
    candidate_passed: int
    candidate_trials: int
    critical: bool = False
    # Of each side's trials, those in untouched pairs.
    untouched_passed: int = 0
    untouched_trials: int = 0

    @property
    def counts(self) -> CaseCounts:
        """The baseline's passes and trials, then the candidate's."""
        return (
            self.baseline_passed,
            self.baseline_trials,
            self.candidate_passed,
            self.candidate_trials,
        )

    @property
    def baseline_rate(self) -> float:
        """The share of the baseline's trials that passed."""
        return self.baseline_passed / self.baseline_trials

    @property
    def candidate_rate(self) -> float:
        """The share of the candidate's trials that passed."""
        return self.candidate_passed / self.candidate_trials

    @property
    def delta(self) -> float:
        """The candidate's pass rate minus the baseline's."""
        return self.candidate_rate - self.baseline_rate

    @property
    def fisher_p(self) -> float:
        """The chance that the baseline gets this many of the passes, if both sides are alike."""
        return stats.fisher_p(*self.counts)

    @property
    def is_dead(self) -> bool:
        """Whether it went from all passes to none, in three or more trials per side."""
        fewest_trials = min(self.baseline_trials, self.candidate_trials)
        return self.delta == -1 and fewest_trials >= _MIN_TRIALS_TO_DIE

    @property
    def trial_noise(self) -> float:
        """The variance that chance alone gives `delta`. Untouched pairs add none."""
        passes = self.baseline_passed + self.candidate_passed - 2 * self.untouched_passed
        old, new = (
            n - self.untouched_trials for n in (self.baseline_trials, self.candidate_trials)
        )
        if not (old and new):
            return 0.0
        touched_share = old * new / (self.baseline_trials * self.candidate_trials)
        return touched_share * passes * (old + new - passes) / (old * new * (old + new - 1))

    def __str__(self) -> str:
        return "{} ({}/{} -> {}/{})".format(self.case_id, *self.counts)


class McNemar(Struct, frozen=True):
    """How many cases flipped each way between mostly passing and mostly failing."""

    pass_to_fail: int
    fail_to_pass: int
    p_value: float


class SuiteStatistics(Struct, frozen=True, kw_only=True):
    """The statistics of all cases, unrounded. A drop has a negative delta and a positive `z`."""

    pairs: Sequence[CasePair]
    mean_delta: float
    sd: float
    ci95: tuple[float, float] | None
    mcnemar: McNemar
    z: float
    collapsed: Sequence[CasePair]  # the cases that score in the collapse test, worst first
    collapse_p: float
    scores: Mapping[str, ScoreChange]  # worst first

    @property
    def z_by_trial(self) -> float:
        """The z with the trial as the unit, which a few cases can raise. It is 0 if any case rose.

        Correlated trials would raise it too, but they would also make some case rise.
        """
        noise = sqrt(sum(pair.trial_noise for pair in self.pairs))
        has_only_drops = noise and all(pair.delta <= 0 for pair in self.pairs)
        return -self.mean_delta * len(self.pairs) / noise if has_only_drops else 0.0

    @property
    def has_varying_passes(self) -> bool:
        """Whether some case both passed and failed, without which no pass rate can have fallen."""
        return any(pair.trial_noise for pair in self.pairs)

    @property
    def has_varying_scores(self) -> bool:
        """Whether chance could have made a score look better or worse."""
        return any(min(score.p_worse, score.p_better) < 1 for score in self.scores.values())

    @property
    def has_equal_trials(self) -> bool:
        """Whether every case has as many trials on one side as on the other."""
        return all(pair.baseline_trials == pair.candidate_trials for pair in self.pairs)

    def estimate_power(self, target_drop: float) -> tuple[float, int]:
        """Return the drop that is found 80% of the time, and the cases needed for `target_drop`."""
        if not self.pairs:
            return 1.0, 0
        cases = len(self.pairs)
        by_noise = _DETECTABLE_Z * _estimate_noise(self.pairs) / cases
        by_failures = _MIN_DETECTABLE_FAILURES / sum(pair.candidate_trials for pair in self.pairs)
        growth = max((by_noise / target_drop) ** 2, by_failures / target_drop)
        return min(1.0, max(by_noise, by_failures)), ceil(cases * growth)


def pair_cases(cases: Iterable[tuple[Sequence[Trial], Sequence[Trial]]]) -> list[CasePair]:
    """Count each case's baseline and candidate trials, without the errored ones.

    A case is skipped if either side has no trial that counts.
    """
    pairs = []
    for sides in cases:
        baseline, candidate = ([trial for trial in side if not trial.errored] for side in sides)
        old = count_passes([trial.outcome for trial in baseline], UNKNOWN_POLICY.baseline)
        new = count_passes([trial.outcome for trial in candidate], UNKNOWN_POLICY.candidate)
        if old[1] and new[1]:
            critical = any(trial.critical for trial in baseline + candidate)
            untouched = count_passes([t.outcome for t in candidate if t.untouched], "dropped")
            pairs.append(CasePair(candidate[0].case_id, *old, *new, critical, *untouched))
    return pairs


def compare_trial_scores(cases: PairedTrials) -> dict[str, ScoreChange]:
    """Compare the scores of each case's baseline and candidate trials, without the errored ones."""
    trials = [trial for sides in cases.values() for side in sides for trial in side if trial.scores]
    if not trials:
        return {}
    from spangate.results.score_comparison import compare_scores

    def compare(is_left_out: Callable[[Trial], object]) -> dict[str, ScoreChange]:
        def list_scores(side: Sequence[Trial]) -> list[Mapping[str, float | None]]:
            in_order = sorted(side, key=lambda trial: trial.trial or 0)  # not as they finished
            return [trial.scores for trial in in_order if not is_left_out(trial)]

        return compare_scores(
            {name: (list_scores(old), list_scores(new)) for name, (old, new) in cases.items()},
            {name for trial in trials for name in trial.lower_is_better},
            compute_table_quantile,
        )

    changes = compare(lambda trial: trial.errored)
    if not any(trial.untouched for trial in trials):
        return changes
    # Untouched pairs count in the means, but chance could not have made them differ.
    tests = compare(lambda trial: trial.errored or trial.untouched)
    return {
        name: replace(change, **{p: getattr(tests.get(name), p, 1.0) for p in _P_VALUES})
        for name, change in changes.items()
    }


def compute_statistics(
    pairs: Sequence[CasePair], scores: Mapping[str, ScoreChange] | None = None
) -> SuiteStatistics:
    """Return every statistic that the gate tests."""
    difference = estimate_paired_difference([pair.delta for pair in pairs], compute_table_quantile)
    collapsed = [pair for pair in pairs if score_collapse(*pair.counts)]
    return SuiteStatistics(
        pairs=pairs,
        mean_delta=difference.mean,
        sd=difference.sd,
        ci95=difference.interval,
        mcnemar=_compute_mcnemar(pairs),
        z=compute_suite_z(pairs),
        collapsed=sorted(collapsed, key=lambda pair: pair.delta),
        collapse_p=compute_collapse_p(pair.counts for pair in pairs) if collapsed else 1.0,
        scores=dict(sorted((scores or {}).items(), key=lambda item: item[1].p_worse)),
    )


def compute_table_quantile(degrees_of_freedom: float) -> float:
    """Return t's 97.5% quantile as a printed table has it: to three decimals, then 1.96.

    This keeps `ci95` equal to that of agent-regression-evals, and spares large suites scipy.
    """
    if degrees_of_freedom > _MAX_T_DEGREES:
        return stats.Z_95
    return round(compute_t_quantile(degrees_of_freedom), 3)


def compute_suite_z(pairs: Sequence[CasePair]) -> float:
    """Return the sum of the cases' drops, in standard deviations of that sum."""
    noise = _estimate_noise(pairs)
    return sum(-pair.delta for pair in pairs) / noise if noise else 0.0


def _estimate_noise(pairs: Sequence[CasePair]) -> float:
    """Return the summed drop's observed deviation, or that of trial noise alone if it is more."""
    return sqrt(max(sum(pair.delta**2 for pair in pairs), sum(p.trial_noise for p in pairs)))


def _compute_mcnemar(pairs: Sequence[CasePair]) -> McNemar:
    broken = sum(pair.baseline_rate >= 0.5 > pair.candidate_rate for pair in pairs)
    fixed = sum(pair.baseline_rate < 0.5 <= pair.candidate_rate for pair in pairs)
    flips = broken + fixed
    ways = binomial = 1
    for k in range(fixed):  # each coefficient from the last: `comb` for each would take seconds
        binomial = binomial * (flips - k) // (k + 1)
        ways += binomial
    return McNemar(broken, fixed, ways / 2**flips)
