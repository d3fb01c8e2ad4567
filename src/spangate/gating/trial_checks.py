"""Checks on the record itself: trials that are too few, repeated or gone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from spangate.gating.trials import Trial
from spangate.gating.verdict import Reasons, names
from spangate.text import pluralize


def audit(
    side: str, cases: Mapping[str, Sequence[Trial]], gated: Collection[str], min_trials: int
) -> Reasons:
    reasons = Reasons()
    sizes = Counter(len(trials) for trials in cases.values())
    usual = max(sizes, key=lambda size: (sizes[size], size))
    counts = {case_id: len(cases[case_id]) for case_id in gated}
    if few := [f"{case_id} ({n})" for case_id, n in counts.items() if n < min_trials]:
        reasons.blocks.append(
            f"too few trials: {pluralize(len(few), 'case')} of the {side} ran fewer than "
            f"{min_trials}: {names(few)}. Run more, or lower --min-trials"
        )
    if gaps := _gaps(cases, gated):
        reasons.blocks.append(f"gap in trial numbers: the {side} lacks {names(gaps)}")
    if short := [f"{case_id} ({n})" for case_id, n in counts.items() if min_trials <= n < usual]:
        reasons.warnings.append(
            f"fewer trials than the {side}'s usual {usual}, as if some were lost: {names(short)}"
        )
    return reasons


def _gaps(cases: Mapping[str, Sequence[Trial]], gated: Collection[str]) -> list[str]:
    numbers = {
        case_id: sorted(trial.trial for trial in trials if trial.trial is not None)
        for case_id, trials in cases.items()
    }
    everything = sorted(number for own in numbers.values() for number in own)
    if not everything:
        return []
    before_first = everything[0] - 1
    if len(cases) > 1 and len(set(everything)) == len(everything):
        # One count runs through the whole file, rather than one through each case.
        return [f"trial {number}" for number in _skipped(everything)]
    return [
        f"{case_id} trial {number}"
        for case_id in gated
        for number in _skipped([before_first, *numbers[case_id]])
    ]


def _skipped(numbers: Sequence[int]) -> list[int]:
    """The first number of each gap."""
    return [low + 1 for low, high in pairwise(numbers) if high > low + 1]
