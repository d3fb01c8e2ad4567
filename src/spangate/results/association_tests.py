"""Tests which of many yes-or-no features go with an outcome, where runs of a case are alike.

Treating runs as independent finds something in nearly any data. So a feature is compared within
cases, between the runs that have it and those that do not, and between whole cases.
"""

from __future__ import annotations

from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri, xlogy

Array: TypeAlias = Any

PERMUTATIONS: Final = 999
MAX_PERMUTED_CASES: Final = 3000  # with more, Bonferroni's threshold is nearly the same
REFERENCE_SHARE: Final = 0.2  # of the runs, for the smallest effect that could have been seen

_Z_POWER: Final = 0.84  # such an effect is found four times in five
# The test within cases seldom uses up its level, as few counts are possible. The other does.
_BETWEEN_SHARE_OF_LEVEL: Final = 0.4


class Associations(NamedTuple):
    """Which features go with the outcome. Each array has an entry for each feature."""

    within_cases: Array
    between_cases: Array
    strength: Array  # the larger of the two tests' z
    smallest_effect: float | None  # a rise in the outcome's rate; None if none could be seen


def find_associations(features: Any, outcomes: Array, cases: Array, level: float) -> Associations:
    """Test a sparse matrix of runs by features against each run's outcome, one-sidedly.

    `cases` has the number of each run's case. `level` is the chance of a false report.
    """
    _, cases = np.unique(cases, return_inverse=True)
    members = csr_array((np.ones(len(cases)), (cases, np.arange(len(cases)))))
    runs, hits, counts = np.bincount(cases), np.bincount(cases, outcomes), members @ features
    is_mixed = (hits > 0) & (hits < runs)
    observed = features.T @ (outcomes * is_mixed[cases])
    between_level = level * _BETWEEN_SHARE_OF_LEVEL
    z_within, is_within, effect_within = _test_within_cases(
        counts[is_mixed], runs[is_mixed], hits[is_mixed], observed, level - between_level, runs
    )
    z_between, is_between, effect_between = _test_between_cases(
        csr_array(counts.multiply(1 / runs[:, None])), hits / runs, between_level
    )
    # The test between cases is weak for a feature that only some runs of each case have.
    effect = effect_within if 2 * len(runs) <= len(cases) + 1 else effect_between
    strength = np.maximum(z_within, z_between)
    return Associations(is_within, is_between, strength, effect)


def _test_within_cases(
    counts: Any, runs: Array, hits: Array, observed: Array, level: float, all_runs: Array
) -> tuple[Array, Array, float | None]:
    """Cochran-Mantel-Haenszel tests under Benjamini-Hochberg, on the cases with both outcomes."""
    entries, size = counts.tocoo(), counts.shape[1]
    m, n, k = entries.data, runs[entries.row].astype(float), hits[entries.row]
    variances = m * (n - m) * k * (n - k) / (n * n * (n - 1))
    skews = variances * (n - 2 * m) * (n - 2 * k) / (n * np.maximum(n - 2, 1))
    expected, variance, skew = (
        np.bincount(entries.col, each, size) for each in (m * k / n, variances, skews)
    )
    z, found = np.zeros(size), np.zeros(size, bool)
    if not len(tested := np.flatnonzero(variance > 0)):
        return z, found, None
    excess = np.maximum(observed - expected - 0.5, 0)[tested]
    z[tested] = _to_z(excess, variance[tested], skew[tested])
    order = tested[np.argsort(-z[tested])]
    is_low = ndtr(-z[order]) <= level * np.arange(1, len(order) + 1) / len(order)
    found[order[: np.flatnonzero(is_low).max(initial=-1) + 1]] = True

    spread = REFERENCE_SHARE * (1 - REFERENCE_SHARE)
    variances = spread * hits * (runs - hits) / runs
    skews = variances * (1 - 2 * REFERENCE_SHARE) * (1 - 2 * hits / runs)
    effects = _list_effects(hits.sum() / runs.sum())
    excess = np.maximum(effects * spread * (all_runs - 1).sum() - 0.5, 0)
    needed = _Z_POWER - ndtri(level / len(tested))
    return z, found, _get_first(effects[_to_z(excess, variances.sum(), skews.sum()) >= needed])


def _to_z(excess: Array, variance: Array, skew: Array) -> Array:
    """Return z from the tail of a Poisson count with this variance and third cumulant.

    The normal tail takes two failures in five runs, where few fail, for a discovery.
    """
    scale = np.maximum(skew / variance, 1e-4)
    ratio = scale * excess / variance
    return np.sqrt(2 * variance * np.maximum((1 + ratio) * np.log1p(ratio) - ratio, 0)) / scale


def _test_between_cases(
    shares: Any, rates: Array, level: float
) -> tuple[Array, Array, float | None]:
    """Likelihood-ratio tests on whole cases, against the largest z that chance would give."""
    cases, total, with_feature = len(rates), rates.sum(), shares.sum(axis=0)
    z = _measure_z(shares.T @ rates, with_feature, total, cases)
    if np.ptp(rates) == 0:
        return z, np.zeros(len(z), bool), None
    if cases <= MAX_PERMUTED_CASES:
        shuffled = np.random.default_rng(0).permuted(np.tile(rates, (PERMUTATIONS, 1)), axis=1)
        largest = [
            _measure_z(shares.T @ batch.T, with_feature[:, None], total, cases).max(axis=0)
            for batch in np.array_split(shuffled, 10)
        ]
        rank = max(int(level * (PERMUTATIONS + 1)), 1)
        threshold = np.sort(np.concatenate(largest))[-rank] + 1e-9
    else:
        threshold = -ndtri(level / len(z))

    rate, size = total / cases, REFERENCE_SHARE * cases
    effects = _list_effects(rate)
    expected = _measure_z(size * (rate + (1 - REFERENCE_SHARE) * effects), size, total, cases)
    needed = threshold + _Z_POWER * np.sqrt(rates.var() / (rate * (1 - rate)))
    return z, z > threshold, _get_first(effects[expected >= needed])


def _measure_z(both: Array, with_feature: Array, with_outcome: float, cases: int) -> Array:
    """Return the root of G for two-by-two tables, or 0 where the outcome is not the commoner."""

    def sum_terms(*counts: Array) -> Array:
        return sum(xlogy(each, each) for each in (np.maximum(count, 0) for count in counts))

    neither = cases - with_feature - with_outcome + both
    cells = sum_terms(both, with_feature - both, with_outcome - both, neither, cases)
    margins = sum_terms(with_feature, cases - with_feature, with_outcome, cases - with_outcome)
    return np.sqrt(2 * np.maximum(cells - margins, 0)) * (
        both * cases > with_feature * with_outcome
    )


def _list_effects(rate: float) -> Array:
    """Return by how much the rate may be higher in the reference share, given the rate of all."""
    return np.arange(0.001, min(rate / REFERENCE_SHARE, (1 - rate) / (1 - REFERENCE_SHARE)), 0.001)


def _get_first(effects: Array) -> float | None:
    return round(float(effects[0]), 3) if len(effects) else None
