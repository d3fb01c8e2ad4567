"""Compares a candidate with a baseline: how the pass rate changed, and which failures explain it.

`gate` and `compare` both get their figures here. The unit is the case: every case weighs the
same, however many trials it has. Nothing here reads cards or files, so it is cheap to import.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import sqrt
from statistics import fmean, variance
from typing import Final, Literal, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from spangate.stats import t_quantile

Failure: TypeAlias = tuple[str, str]  # a code and its layer
Outcome: TypeAlias = Failure | None  # a trial's first failure, or None if it passed
CaseOutcomes: TypeAlias = Sequence[Outcome]  # one for each trial that did not error
UnknownAs: TypeAlias = Literal["failed", "dropped"]
Quantile: TypeAlias = Callable[[float], float]  # degrees of freedom -> the 97.5% quantile

UNEXPLAINED: Final = "unexplained"  # the code and layer of a failure that no finding explains
UNKNOWN_OUTCOME: Final[Failure] = ("unknown", "unknown")

_FLOAT_ERROR: Final = 1e-12


class UnknownPolicy(NamedTuple):
    """How each side counts a trial whose verdict is unknown."""

    baseline: UnknownAs
    candidate: UnknownAs


# An unknown trial must never help the candidate. So it is a failure there, and it is dropped from
# the baseline, where a failure would lower the bar.
AGAINST_CANDIDATE: Final = UnknownPolicy(baseline="dropped", candidate="failed")
KNOWN_ONLY: Final = UnknownPolicy(baseline="dropped", candidate="dropped")


class MeanChange(Struct, frozen=True):
    """A mean over cases on each side, and the difference with its 95% interval."""

    baseline: float | None
    candidate: float | None
    delta: float | None = None
    interval: tuple[float, float] | None = None


class ScoreChange(Struct, frozen=True, kw_only=True):
    """A score's mean on each side, over the cases in which both know it, and whether it changed.

    The p-values are one-sided, and corrected for all the scores that were compared with it.
    """

    baseline: float
    candidate: float
    delta: float
    interval: tuple[float, float] | None  # 95%, for this score alone
    cases: int
    higher_is_better: bool
    p_worse: float
    p_better: float
    p_worse_by_trial: float  # takes trials as independent, so it finds a fall in a few cases
    worst_cases: Sequence[str]  # up to three in which it got worse

    @property
    def p_value(self) -> float:
        """The two-sided p-value."""
        return min(1.0, 2 * min(self.p_worse, self.p_better))


class Cause(Struct, frozen=True):
    """The share of trials on each side that failed first with one code, or in one layer."""

    name: str
    layer: str
    baseline: float
    candidate: float
    delta: float
    run_id: str | None = None  # a candidate run that shows it


class OutcomeComparison(Struct, frozen=True):
    """The change in the pass rate, and its causes. Their deltas add up to the drop."""

    pass_rate: MeanChange
    by_code: list[Cause]  # the largest rise first
    by_layer: list[Cause]
    candidate_cases: Sequence[int]  # the positions of those that were compared


class PairedDifference(NamedTuple):
    """The mean and standard deviation of the cases' differences, and the mean's 95% interval."""

    mean: float
    sd: float
    interval: tuple[float, float] | None  # None for a single case


def classify_trial(passed: bool | None, first_failure: Failure | None = None) -> Outcome:
    """Return a trial's outcome, from its verdict and its first deviation."""
    if passed is None:
        return UNKNOWN_OUTCOME
    return None if passed else first_failure or (UNEXPLAINED, UNEXPLAINED)


def count_passes(outcomes: CaseOutcomes, unknown: UnknownAs) -> tuple[int, int]:
    """Return how many of a case's trials passed, and how many count."""
    dropped = outcomes.count(UNKNOWN_OUTCOME) if unknown == "dropped" else 0
    return outcomes.count(None), len(outcomes) - dropped


def compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the exact quantile of Student's t for a two-sided 95% interval."""
    return t_quantile(0.975, degrees_of_freedom)


def compare_outcomes(
    baseline: Sequence[CaseOutcomes],
    candidate: Sequence[CaseOutcomes],
    unknown: UnknownPolicy,
    *,
    paired: bool = True,
    quantile: Quantile = compute_t_quantile,
) -> OutcomeComparison:
    """Compare two sides' pass rates, and split the change by each trial's first failure.

    If `paired`, both sides list the same cases in the same order.
    """
    old_rates = [_compute_pass_rate(case, unknown.baseline) for case in baseline]
    new_rates = [_compute_pass_rate(case, unknown.candidate) for case in candidate]
    old_cases, new_cases, _ = _select_cases(old_rates, new_rates, paired)
    old_codes, old_layers = _compute_shares([baseline[at] for at in old_cases], unknown.baseline)
    new_codes, new_layers = _compute_shares([candidate[at] for at in new_cases], unknown.candidate)
    return OutcomeComparison(
        compare_means(old_rates, new_rates, paired=paired, quantile=quantile),
        _list_causes(old_codes, new_codes),
        _list_causes(old_layers, new_layers),
        new_cases,
    )


def compare_means(
    baseline: Sequence[float | None],
    candidate: Sequence[float | None],
    *,
    paired: bool = True,
    quantile: Quantile = compute_t_quantile,
) -> MeanChange:
    """Compare one value per case, where None is unknown, by a paired or Welch's t interval."""
    old_cases, new_cases, paired = _select_cases(baseline, candidate, paired)
    old = [value for at in old_cases if (value := baseline[at]) is not None]
    new = [value for at in new_cases if (value := candidate[at]) is not None]
    if not old or not new:
        return MeanChange(fmean(old) if old else None, fmean(new) if new else None)
    if paired:
        differences = [after - before for before, after in zip(old, new, strict=True)]
        delta, _, interval = estimate_paired_difference(differences, quantile)
    else:
        delta = fmean(new) - fmean(old)
        interval = _compute_welch_interval(delta, old, new, quantile)
    return MeanChange(fmean(old), fmean(new), delta, interval)


def estimate_paired_difference(
    differences: Sequence[float], quantile: Quantile = compute_t_quantile
) -> PairedDifference:
    """Estimate the mean of the cases' differences. With no cases it is 0."""
    cases = len(differences)
    mean = sum(differences) / cases if cases else 0.0
    if abs(mean) < _FLOAT_ERROR:
        mean = 0.0
    if cases < 2:
        return PairedDifference(mean, 0.0, None)
    sd = sqrt(sum((each - mean) ** 2 for each in differences) / (cases - 1))
    margin = quantile(cases - 1) * (sd / sqrt(cases)) if sd > _FLOAT_ERROR else 0.0
    return PairedDifference(mean, sd, (mean - margin, mean + margin))


def generalize_to_layer(failure: Failure) -> Failure:
    """Return the key under which `by_layer` counts a failure: its layer, as name and layer."""
    return failure[1], failure[1]


def attach_examples(causes: Iterable[Cause], run_ids: Mapping[Failure, str | None]) -> list[Cause]:
    """Return the causes, each with the run id that is listed for its name and layer."""
    return [replace(cause, run_id=run_ids.get((cause.name, cause.layer))) for cause in causes]


def _compute_pass_rate(outcomes: CaseOutcomes, unknown: UnknownAs) -> float | None:
    passed, trials = count_passes(outcomes, unknown)
    return passed / trials if trials else None


def _select_cases(
    baseline: Sequence[float | None], candidate: Sequence[float | None], paired: bool
) -> tuple[list[int], list[int], bool]:
    """Return the positions to compare on each side, and whether they are pairs.

    Where no case has a value on both sides, the sides are compared unpaired.
    """
    old, new = (
        [at for at, value in enumerate(side) if value is not None] for side in (baseline, candidate)
    )
    if paired and (shared := [at for at in old if candidate[at] is not None]):
        return shared, shared, True
    return old, new, False


def _compute_welch_interval(
    delta: float, old: Sequence[float], new: Sequence[float], quantile: Quantile
) -> tuple[float, float] | None:
    if min(len(old), len(new)) < 2:
        return None
    old_error, new_error = variance(old) / len(old), variance(new) / len(new)
    if not (total := old_error + new_error):
        return delta, delta
    freedom = total**2 / (old_error**2 / (len(old) - 1) + new_error**2 / (len(new) - 1))
    margin = quantile(freedom) * sqrt(total)
    return delta - margin, delta + margin


def _compute_shares(
    cases: Sequence[CaseOutcomes], unknown: UnknownAs
) -> tuple[dict[Failure, float], dict[Failure, float]]:
    """Return each code's and each layer's share of a case's trials, averaged over the cases."""
    by_code, by_layer = defaultdict[Failure, float](float), defaultdict[Failure, float](float)
    for outcomes in cases:
        weight = 1 / (count_passes(outcomes, unknown)[1] * len(cases))
        for failure in filter(None, outcomes):
            if failure != UNKNOWN_OUTCOME or unknown == "failed":
                by_code[failure] += weight
                by_layer[generalize_to_layer(failure)] += weight
    return by_code, by_layer


def _list_causes(old: Mapping[Failure, float], new: Mapping[Failure, float]) -> list[Cause]:
    causes = []
    for failure in {**old, **new}:
        before, after = old.get(failure, 0), new.get(failure, 0)
        causes.append(Cause(*failure, before, after, after - before))
    return sorted(causes, key=lambda cause: (-round(cause.delta, 9), cause.name))
