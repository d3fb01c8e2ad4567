"""The collapse test: could chance make this many cases fall this far?

Trials of one case may share their luck (a cache, an outage), which makes 5/5 -> 0/5 likelier than
independent coins would. So the test tries several correlations, and discounts each by how badly
it explains the cases that stayed quiet.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from spangate.gating.statistics import COLLAPSED, CasePair, collapse_score

Floats = NDArray[np.float64]

CORRELATIONS = np.array([0, 0.1, 0.2, 0.3, 0.4])
RATES = np.sin(np.pi * (np.arange(50) + 0.5) / 100) ** 2  # Jeffreys' prior on a case's pass rate


def collapse_p(pairs: Sequence[CasePair]) -> float:
    """The chance of so high a total score, under the correlation that excuses it best."""
    total = 0
    log_likelihood = np.zeros(len(CORRELATIONS))
    margins: Counter[tuple[int, int, int]] = Counter()
    for (b, nb, c, nc), cases in Counter((p.b, p.nb, p.c, p.nc) for p in pairs).items():
        margins[b + c, nb, nc] += cases
        if score := collapse_score(b, nb, c, nc):
            total += score * cases
        else:
            log_likelihood += cases * _laws(b + c, nb, nc)[1][b]
    laws = [(_laws(*margin)[0], cases) for margin, cases in margins.items()]
    excused = _tail(laws, total) * np.exp(log_likelihood - log_likelihood.max())
    return float(np.clip(excused.max(), 0, 1))


def _tail(laws: list[tuple[Floats, int]], total: int) -> Floats:
    """Pr(sum of scores >= total) by correlation. The FFT keeps it near linear in the cases."""
    laws = [(law, cases) for law, cases in laws if law[:, 1:].any()]
    size = COLLAPSED * sum(cases for _, cases in laws) + 1
    transform = np.ones((len(CORRELATIONS), size // 2 + 1), complex)
    for law, cases in laws:
        transform *= np.fft.rfft(law, size) ** cases
    tail: Floats = np.fft.irfft(transform, size)[:, total:].sum(axis=1)
    return tail


@lru_cache(maxsize=4096)
def _laws(passes: int, nb: int, nc: int) -> tuple[Floats, dict[int, Floats]]:
    """With no change, and these passes to split between the sides, by correlation:

    the law of the case's score; and for each baseline count that scores 0, its log chance
    among those that do.
    """
    splits = np.arange(max(0, passes - nc), min(nb, passes) + 1)
    weights = (_counts(nb)[:, :, splits] * _counts(nc)[:, :, passes - splits]).sum(axis=1)
    weights /= weights.sum(axis=1, keepdims=True)
    scores = np.array([collapse_score(int(b), nb, int(passes - b), nc) for b in splits])
    law = weights @ (scores[:, None] == np.arange(COLLAPSED + 1))
    with np.errstate(divide="ignore"):  # with hundreds of trials, a weight may round to 0
        quiet = np.log(weights / law[:, :1])
    return law, dict(zip(splits.tolist(), quiet.T, strict=True))


@lru_cache(maxsize=64)
def _counts(trials: int) -> Floats:
    """The beta-binomial chance of each number of passes: [correlation, rate, passes]."""
    steps = (CORRELATIONS / (1 - CORRELATIONS))[:, None, None] * np.arange(trials)
    passing, failing = (_log_products(rate[:, None] + steps) for rate in (RATES, 1 - RATES))
    factorials = _log_products(np.arange(1.0, trials + 1))
    ways = factorials[-1] - factorials - factorials[::-1]
    everything = _log_products(1 + steps)[..., -1:]
    chances: Floats = np.exp(ways + passing + failing[..., ::-1] - everything)
    return chances


def _log_products(factors: Floats) -> Floats:
    """The log of the product of the first 0, 1, 2, ... factors along the last axis."""
    return np.insert(np.log(factors).cumsum(axis=-1), 0, 0, axis=-1)
