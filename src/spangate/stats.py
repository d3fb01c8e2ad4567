"""Estimators over counts of trials. Importing this costs nothing: scipy loads on first use."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from math import comb, exp, lgamma, sqrt
from typing import TypeVar

Outcome = TypeVar("Outcome", bound=Hashable)

Z_95 = 1.96


def pass_at_k(n: int, c: int, k: int) -> float | None:
    """The chance that one of k trials passes, given c passes of n (Chen et al. 2021).

    None if k > n, where no unbiased estimate exists.
    """
    return None if k > n else 1 - comb(n - c, k) / comb(n, k)


def pass_hat_k(n: int, c: int, k: int) -> float | None:
    """The chance that all of k trials pass, given c passes of n (Yao et al. 2024).

    None if k > n.
    """
    return None if k > n else comb(c, k) / comb(n, k)


def wilson(successes: float, n: float) -> tuple[float, float]:
    """The 95% Wilson score interval of a rate. Counts may be effective, so fractional, ones."""
    if n <= 0:
        return 0.0, 1.0
    rate, weight = successes / n, Z_95**2 / n
    centre = (rate + weight / 2) / (1 + weight)
    reach = Z_95 * sqrt((rate * (1 - rate) + weight / 4) / n) / (1 + weight)
    return (
        centre - reach if successes > 0 else 0.0,
        centre + reach if successes < n else 1.0,
    )


def fisher_p(hits: int, n: int, other_hits: int, other_n: int) -> float:
    """Fisher's exact test, one-sided: the chance of this many hits or more, were both alike.

    In logarithms, since a sample may hold millions of runs.
    """
    total = hits + other_hits
    whole = _log_choose(n + other_n, total)
    chance = sum(
        exp(_log_choose(n, here) + _log_choose(other_n, total - here) - whole)
        for here in range(hits, min(n, total) + 1)
    )
    return float(f"{chance:.12g}")  # 3 of 3 against 0 of 3 is exactly 0.05, which is a threshold


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def t_quantile(p: float, df: float) -> float:
    """The value below which Student's t with `df` degrees of freedom falls with chance p."""
    from scipy.special import stdtrit

    return float(stdtrit(df, p))


def outcome_shares(cases: Collection[Sequence[Outcome]]) -> dict[Outcome, float]:
    """Each outcome's share of the trials, where every case weighs the same however many it has."""
    found: dict[Outcome, float] = {}
    for trials in cases:
        for outcome in trials:
            found[outcome] = found.get(outcome, 0) + 1 / (len(trials) * len(cases))
    return found
