"""Estimators over counts of trials. scipy is imported only on first use."""

from __future__ import annotations

from math import comb, exp, lgamma, sqrt

Z_95 = 1.96


def pass_at_k(n: int, c: int, k: int) -> float | None:
    """Return the chance that at least one of k trials passes, given c of n did (Chen et al. 2021).

    None if k > n, where no unbiased estimate exists.
    """
    return None if k > n else 1 - comb(n - c, k) / comb(n, k)


def pass_hat_k(n: int, c: int, k: int) -> float | None:
    """Return the chance that all of k trials pass, given c of n did (Yao et al. 2024).

    None if k > n.
    """
    return None if k > n else comb(c, k) / comb(n, k)


def wilson(successes: float, n: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a rate. Counts may be fractional."""
    if n <= 0:
        return 0.0, 1.0
    rate, weight = successes / n, Z_95**2 / n
    center = (rate + weight / 2) / (1 + weight)
    margin = Z_95 * sqrt((rate * (1 - rate) + weight / 4) / n) / (1 + weight)
    return (
        center - margin if successes > 0 else 0.0,
        center + margin if successes < n else 1.0,
    )


def fisher_p(hits: int, n: int, other_hits: int, other_n: int) -> float:
    """Return the one-sided p-value of Fisher's exact test for this many hits or more.

    It works in logarithms, since a sample may hold millions of runs.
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
    """Return the p-quantile of Student's t with `df` degrees of freedom."""
    from scipy.special import stdtrit

    return float(stdtrit(df, p))
