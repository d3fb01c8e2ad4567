"""Compares scores, or any other numbers of a trial, between two sides that ran the same cases.

The test deals each case's trials between the sides again at random, so it assumes nothing about
how a score is distributed. A trial keeps all its scores, so the correction for testing many of them
(Westfall and Young's minimum p) costs less the more they correlate. docs/statistics.md has more.

This imports NumPy, so import it only where there is something to compare.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from spangate.results.comparison import (
    Quantile,
    ScoreChange,
    compute_t_quantile,
    estimate_paired_difference,
)

Scores: TypeAlias = Mapping[str, float | None]  # of one trial; None or no key is unknown
_Floats: TypeAlias = NDArray[np.float64]

_PERMUTATIONS: Final = 2000  # the observed split is one of them
_MIN_CASES_AS_UNIT: Final = 8  # fewer say too little about how cases vary, so trials are the unit
_MAX_PERMUTED_TRIALS: Final = 1000  # of one case; beyond that, its difference is close to normal
_MAX_WORST_CASES: Final = 3
_DIGITS: Final = 11  # what differs only in later digits is float error


def compare_scores(
    cases: Mapping[str, tuple[Sequence[Scores], Sequence[Scores]]],
    lower_is_better: Collection[str] = (),
    quantile: Quantile = compute_t_quantile,
) -> dict[str, ScoreChange]:
    """Compare each score, given every case's baseline and candidate trials under its id.

    A score is compared in the cases where both sides know it, and left out if there is none.
    The same input always gives the same result.
    """
    cases = {case_id: sides for case_id, sides in cases.items() if all(sides)}
    trials = [trial for sides in cases.values() for side in sides for trial in side]
    if not (names := sorted({name for trial in trials for name in trial})):
        return {}
    values = np.array([[trial.get(name) for name in names] for trial in trials], float)
    sizes = np.array([[len(side) for side in sides] for sides in cases.values()])

    # From here on each score is below 2 in size, so no square overflows, and higher is better.
    is_known = np.isfinite(values)
    values[~is_known] = 0
    signs = np.array([-1 if name in lower_is_better else 1 for name in names])
    units = np.ldexp(0.5, np.frexp(abs(values).max(axis=0))[1]) * signs
    values /= units

    counts = _sum_by_side(is_known.astype(float), sizes)  # indexed [case, side, score]
    means = _sum_by_side(values, sizes) / np.maximum(counts, 1)
    residuals = (
        values - np.repeat(means.reshape(-1, len(names)), sizes.ravel(), axis=0)
    ) * is_known
    squares = _sum_by_side(residuals**2, sizes)
    is_paired = counts.min(axis=1) > 0
    case_means = (means * counts).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    case_of_trial = np.repeat(np.arange(len(sizes)), sizes.sum(axis=1))
    centered = (values - case_means[case_of_trial]) * is_known * is_paired[case_of_trial]
    p_values = _test(centered.round(_DIGITS), sizes, is_paired.sum(axis=0))

    changes, case_ids = {}, np.array(list(cases), object)
    for column in np.flatnonzero(is_paired.any(axis=0)):
        paired, unit = is_paired[:, column], float(units[column])
        own = means[paired, :, column]
        gains = own[:, 1] - own[:, 0]
        gains[gains.round(_DIGITS) == 0] = 0
        gain, _, interval = estimate_paired_difference(gains.tolist(), quantile)
        if len(own) < _MIN_CASES_AS_UNIT and counts[paired, :, column].max() > 1:
            margin = _measure_margin(
                squares[paired, :, column], counts[paired, :, column], quantile
            )
            interval = gain - margin, gain + margin
        worst = [at for at in np.argsort(gains, kind="stable")[:_MAX_WORST_CASES] if gains[at] < 0]
        ends = sorted(end * unit + 0.0 for end in interval or ())
        p_worse, p_better, p_worse_by_trial = p_values[:, column].tolist()
        changes[names[column]] = ScoreChange(
            baseline=float(own[:, 0].mean()) * unit + 0.0,
            candidate=float(own[:, 1].mean()) * unit + 0.0,
            delta=gain * unit + 0.0,
            interval=(ends[0], ends[1]) if ends else None,
            cases=len(own),
            higher_is_better=unit > 0,
            p_worse=p_worse,
            p_better=p_better,
            p_worse_by_trial=p_worse_by_trial,
            worst_cases=case_ids[paired][worst].tolist(),
        )
    return changes


def _sum_by_side(values: _Floats, sizes: NDArray[np.int_]) -> _Floats:
    starts = sizes.cumsum() - sizes.ravel()
    return np.add.reduceat(values, starts).reshape(len(sizes), 2, -1)


def _measure_margin(squares: _Floats, counts: _Floats, quantile: Quantile) -> float:
    """Return half the interval of a mean difference, from how trials vary within each side."""
    freedom = counts.sum(axis=1) - 2
    variances = squares.sum(axis=1) / np.maximum(freedom, 1) * (1 / counts).sum(axis=1)
    if (total := variances.sum()) < 10.0 ** (-2 * _DIGITS):
        return 0.0
    satterthwaite = total**2 / (variances**2 / np.maximum(freedom, 1)).sum()
    return quantile(float(satterthwaite)) * float(np.sqrt(total)) / len(counts)


def _test(centered: _Floats, sizes: NDArray[np.int_], cases: NDArray[np.int_]) -> _Floats:
    """Return each score's p for a fall, for a rise, and for a fall with trials as the unit.

    The values are less their case's mean, so an unknown one is 0 and counts for neither side.
    """
    drops, squared_drops, trial_noise = _permute(centered, sizes)
    trial_noise[trial_noise == 0] = np.inf
    # The floor keeps small drops from looking as sure as large ones. A higher one would decide
    # too often, and so let correlated trials cause false blocks.
    case_noise = np.maximum(squared_drops, trial_noise / 2)
    z = drops / np.sqrt(np.where(cases >= _MIN_CASES_AS_UNIT, case_noise, trial_noise))
    return np.array([_correct(z), _correct(-z), _correct(drops / np.sqrt(trial_noise))])


def _permute(centered: _Floats, sizes: NDArray[np.int_]) -> tuple[_Floats, _Floats, _Floats]:
    """Return the sums over cases of the drop, of its square and of its variance.

    The first two have a row for each permutation, starting with the observed one.
    """
    random = np.random.default_rng(0)
    drops, squared_drops = np.zeros((2, _PERMUTATIONS, centered.shape[1]))
    variance = np.zeros(centered.shape[1])
    cases = zip(sizes.tolist(), np.split(centered, sizes.sum(axis=1).cumsum()[:-1]), strict=True)
    varying = sorted((case for case in cases if case[1].any()), key=lambda case: case[0])
    for (old, new), group in groupby(varying, key=lambda case: case[0]):
        weights = np.repeat([1 / old, -1 / new], [old, new])
        is_small = old + new <= _MAX_PERMUTED_TRIALS
        if is_small:  # the cases of one size share these splits, each in an order of its own
            splits = random.permuted(np.tile(weights, (_PERMUTATIONS, 1)), axis=1)
        for _, values in group:
            covariance = values.T @ values * (1 / old + 1 / new) / (old + new - 1)
            if is_small:
                drop = splits.take(random.permutation(_PERMUTATIONS), axis=0) @ values
            else:
                drop = random.multivariate_normal(np.zeros(len(variance)), covariance, len(drops))
            drop[0] = weights @ values
            drops += drop
            squared_drops += drop * drop
            variance += covariance.diagonal()
    return drops, squared_drops, variance


def _correct(z: _Floats) -> _Floats:
    """Return, for each score, the share of permutations in which any score is as extreme as it."""
    z = z.T.round(7)
    as_high = np.array([len(own) - np.searchsorted(np.sort(own), own) for own in z])
    # Every score's highest permutation has rank 1, so z breaks ties, or many scores could not win.
    ranks = as_high - np.arctan(z) / np.pi
    p_values: _Floats = (ranks.min(axis=0) <= ranks[:, :1]).mean(axis=1)
    return p_values
