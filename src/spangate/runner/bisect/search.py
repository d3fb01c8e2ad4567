"""Chooses how many replies each re-run keeps, and says what the outcomes so far show.

It keeps a posterior over the answer, and over the pass rates before and after the decisive reply.
docs/bisect.md describes the method, and gives its simulated accuracy.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product
from typing import Final, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from spangate.analysis.bisection import BisectResult, Rerun

REQUIRED_CONFIDENCE: Final = 0.97
MAX_RERUNS: Final = 150  # by default

_Array: TypeAlias = NDArray[np.float64]

# Pass rates with their prior weights. None is 0 or 1, so one odd re-run rules nothing out.
_RATES_BEFORE: Final = {0.2: 0.5, 0.35: 1, 0.5: 3, 0.7: 4, 0.9: 3}
_RATES_AFTER: Final = {0.005: 8, 0.05: 5, 0.15: 1, 0.35: 0.1}
_MIN_RATIO: Final = 1.9  # of the two, for a reply to count as decisive
_MAX_FAILING_RATE: Final = 0.05  # of a case that fails from the start
_PRIOR_FAILS_FROM_START: Final = 0.2
_PRIOR_NO_FALL: Final = 0.03

_MAX_PARALLEL: Final = 8
_MIN_GAIN: Final = 0.7  # of the first re-run's; one that adds less waits for the others' outcomes

_BEFORE, _AFTER = np.array([*product(_RATES_BEFORE, _RATES_AFTER)]).T
_WEIGHTS: Final = np.outer([*_RATES_BEFORE.values()], [*_RATES_AFTER.values()]).ravel()


class BisectAnswer(NamedTuple):
    """The likeliest answer. `reply` is counted from 1, and is None unless one is decisive."""

    result: BisectResult
    reply: int | None
    confidence: float


class BisectSearch:
    """The search for the decisive one among a failed run's replies."""

    def __init__(self, replies: int, reruns: Iterable[Rerun] = ()) -> None:
        # A row for each answer: "fails from the start", each reply, and "no fall". In each row,
        # a re-run passes at the rate before if it keeps fewer replies than the row's number.
        self._answers = np.arange(replies + 2)
        falls = _normalize(_WEIGHTS * (_BEFORE >= _MIN_RATIO * _AFTER))
        self._posterior: _Array = np.vstack(
            [
                _normalize(_WEIGHTS * (_AFTER <= _MAX_FAILING_RATE)) * _PRIOR_FAILS_FROM_START,
                *[falls * (1 - _PRIOR_FAILS_FROM_START - _PRIOR_NO_FALL) / replies] * replies,
                _normalize(_WEIGHTS) * _PRIOR_NO_FALL,
            ]
        )
        self.reruns: list[Rerun] = []
        for rerun in reruns:
            self.record(rerun)

    def record(self, rerun: Rerun) -> None:
        """Weigh a re-run's outcome."""
        self.reruns.append(rerun)
        rates = self._list_rates(rerun.kept)
        self._posterior = _normalize(self._posterior * (rates if rerun.passed else 1 - rates))

    def choose(self, limit: int) -> list[int]:
        """Return how many replies each of the next re-runs is to keep, or none if it is decided.

        They run side by side, so each is chosen for what it adds, however the others end.
        """
        chosen, gains = list[int](), list[float]()
        futures = self._posterior[None]  # one for each way in which the chosen ones can end
        while len(chosen) < min(limit, _MAX_PARALLEL):
            chances = futures.sum(axis=2)
            is_open = chances.max(axis=1) < REQUIRED_CONFIDENCE * chances.sum(axis=1)
            information = _measure_information(futures[is_open])
            gains.append(float(information.max()))
            if gains[-1] <= _MIN_GAIN * gains[0]:
                break
            chosen.append(kept := int(information.argmax()))
            rates = self._list_rates(kept)
            futures = np.concatenate([futures * rates, futures * (1 - rates)])
        return chosen

    def estimate(self) -> BisectAnswer:
        """Return the likeliest answer so far."""
        chances = self._posterior.sum(axis=1)
        best = int(chances.argmax())
        reply = best if 0 < best < len(chances) - 1 else None
        result: BisectResult = "found" if reply else "no_fall" if best else "fails_from_start"
        is_decided = chances[best] >= REQUIRED_CONFIDENCE
        return BisectAnswer(result if is_decided else "undecided", reply, float(chances[best]))

    def _list_rates(self, kept: int) -> _Array:
        return np.asarray(np.where(kept < self._answers[:, None], _BEFORE, _AFTER))


def _measure_information(futures: _Array) -> _Array:
    """Return what a re-run is expected to tell about the answer, by the replies that it keeps."""
    chances = futures.sum(axis=2) + 1e-300
    totals = chances.sum(axis=1, keepdims=True)
    before, after = (futures @ rates / chances for rates in (_BEFORE, _AFTER))

    def sum_over_answers(before: _Array, after: _Array) -> _Array:
        first = (chances * before).sum(axis=1, keepdims=True)
        return np.asarray(first + np.cumsum(chances * (after - before), axis=1)[:, :-1])

    unsure = totals * _entropy(sum_over_answers(before, after) / totals)
    return np.asarray((unsure - sum_over_answers(_entropy(before), _entropy(after))).sum(axis=0))


def _normalize(weights: _Array) -> _Array:
    return weights / float(weights.sum())


def _entropy(rates: _Array) -> _Array:
    rates = np.clip(rates, 1e-9, 1 - 1e-9)
    return -rates * np.log(rates) - (1 - rates) * np.log(1 - rates)
