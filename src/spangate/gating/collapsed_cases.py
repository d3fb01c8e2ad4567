"""The collapse test: could chance alone make this many cases drop this far?

Trials of one case may be correlated (a cache, an outage), which makes 5/5 -> 0/5 likelier than
independent trials would. So the test tries several correlations, and discounts each by how badly
it explains the cases that did not collapse. docs/statistics.md has the details.

NumPy is imported only when a p-value is needed, which is only when some case scores.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Final, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.float64]"
CaseCounts: TypeAlias = tuple[int, int, int, int]  # passes and trials: baseline, then candidate

_MAX_SCORE: Final = 3
_CORRELATIONS: Final = (0, 0.1, 0.2, 0.3, 0.4)
_PRIOR_POINTS: Final = 50


def score_collapse(old_passed: int, old_trials: int, new_passed: int, new_trials: int) -> int:
    """Return 3 for a drop in a case's pass rate of 0.9 or more, 1 for 0.75 or more, else 0."""
    # In whole numbers, so that rounding never decides.
    drop, whole = old_passed * new_trials - new_passed * old_trials, old_trials * new_trials
    return _MAX_SCORE if 10 * drop >= 9 * whole else 1 if 4 * drop >= 3 * whole else 0


def compute_collapse_p(cases: Iterable[CaseCounts]) -> float:
    """Return the chance of so high a total score, under the correlation that explains it best."""
    import numpy as np

    total_score = 0
    log_likelihood = np.zeros(len(_CORRELATIONS))
    margins: Counter[tuple[int, int, int]] = Counter()
    for counts, times in Counter(cases).items():
        old_passed, old_trials, new_passed, new_trials = counts
        margin = old_passed + new_passed, old_trials, new_trials
        margins[margin] += times
        if score := score_collapse(*counts):
            total_score += score * times
        else:
            log_likelihood += times * _compute_null_model(*margin)[1][old_passed]
    scores = [(_compute_null_model(*margin)[0], times) for margin, times in margins.items()]
    weighted = _compute_tail(scores, total_score) * np.exp(log_likelihood - log_likelihood.max())
    return float(np.clip(weighted.max(), 0, 1))


def _compute_tail(scores: list[tuple[Floats, int]], total: int) -> Floats:
    """Return Pr(sum of scores >= total) for each correlation.

    Each score distribution comes with the number of cases that have it. Convolving them by FFT
    keeps the time near linear in the cases.
    """
    import numpy as np

    scores = [(distribution, times) for distribution, times in scores if distribution[:, 1:].any()]
    size = _MAX_SCORE * sum(times for _, times in scores) + 1
    transform = np.ones((len(_CORRELATIONS), size // 2 + 1), complex)
    for distribution, times in scores:
        transform *= np.fft.rfft(distribution, size) ** times
    tail: Floats = np.fft.irfft(transform, size)[:, total:].sum(axis=1)
    return tail


@lru_cache(maxsize=4096)
def _compute_null_model(
    passes: int, old_trials: int, new_trials: int
) -> tuple[Floats, dict[int, Floats]]:
    """Model a case whose passes chance splits between the sides, for each correlation.

    Return the distribution of its score and, for each number of baseline passes that scores 0,
    its log probability among those that do.
    """
    import numpy as np

    splits = np.arange(max(0, passes - new_trials), min(old_trials, passes) + 1)
    old, new = _compute_beta_binomial(old_trials), _compute_beta_binomial(new_trials)
    weights = (old[:, :, splits] * new[:, :, passes - splits]).sum(axis=1)
    weights /= weights.sum(axis=1, keepdims=True)
    scores = np.array(
        [score_collapse(each, old_trials, passes - each, new_trials) for each in splits.tolist()]
    )
    distribution = weights @ (scores[:, None] == np.arange(_MAX_SCORE + 1))
    with np.errstate(divide="ignore"):  # with hundreds of trials, a weight may round to 0
        log_chances = np.log(weights / distribution[:, :1])
    return distribution, dict(zip(splits.tolist(), log_chances.T, strict=True))


@lru_cache(maxsize=64)
def _compute_beta_binomial(trials: int) -> Floats:
    """Return the chance of each number of passes, indexed [correlation, pass rate, passes]."""
    import numpy as np

    def sum_logs(factors: Floats) -> Floats:
        """Return the log of the product of the first 0, 1, 2, ... factors along the last axis."""
        return np.insert(np.log(factors).cumsum(axis=-1), 0, 0, axis=-1)

    # Evenly spaced quantiles of Jeffreys' prior on a case's pass rate.
    rates = np.sin(np.pi * (np.arange(_PRIOR_POINTS) + 0.5) / (2 * _PRIOR_POINTS)) ** 2
    correlations = np.array(_CORRELATIONS)
    increments = (correlations / (1 - correlations))[:, None, None] * np.arange(trials)
    passing, failing = (sum_logs(rate[:, None] + increments) for rate in (rates, 1 - rates))
    factorials = sum_logs(np.arange(1.0, trials + 1))
    orderings = factorials[-1] - factorials - factorials[::-1]
    normalizer = sum_logs(1 + increments)[..., -1:]
    chances: Floats = np.exp(orderings + passing + failing[..., ::-1] - normalizer)
    return chances
