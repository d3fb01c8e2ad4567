"""Which failures account for a change, and which run shows each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Final

from spangate.gating.statistics import CasePair
from spangate.gating.trials import Trial
from spangate.gating.verdict import CaseChange, Cause, rounded
from spangate.stats import outcome_shares

UNKNOWN: Final = "unknown"
UNEXPLAINED: Final = "unexplained"  # failed, with no finding to say where

Cases = Sequence[Sequence[Trial]]
Blame = tuple[str, str] | None  # a name and its layer; None for a pass


def by_code(trial: Trial) -> Blame:
    if trial.passed:
        return None
    if trial.passed is None:
        return UNKNOWN, UNKNOWN
    return next(iter(trial.codes.items()), (UNEXPLAINED, UNEXPLAINED))


def by_layer(trial: Trial) -> Blame:
    blame = by_code(trial)
    return blame and (blame[1], blame[1])


def causes(baseline: Cases, candidate: Cases, blame: Callable[[Trial], Blame]) -> list[Cause]:
    """Split the rise in the failure rate by first deviation. Empty if nothing tells them apart."""
    has_unknown = any(trial.passed is None for trials in candidate for trial in trials)
    if not (has_unknown or any(t.codes for trials in (*baseline, *candidate) for t in trials)):
        return []
    before = outcome_shares(
        [[blame(t) for t in trials if t.passed is not None] for trials in baseline]
    )
    after = outcome_shares([[blame(t) for t in trials] for trials in candidate])
    # A case where the failure is new shows the change better than one that always had it.
    examples: dict[Blame, str | None] = {}
    for old, new in zip(baseline, candidate, strict=True):
        had = set(map(blame, old))
        for trial in reversed(new):
            if (key := blame(trial)) not in had or key not in examples:
                examples[key] = trial.run_id
    found = []
    for key in filter(None, before | after):
        old_share, new_share = before.get(key, 0), after.get(key, 0)
        delta = rounded(new_share - old_share, 4)
        found.append(
            Cause(*key, round(old_share, 4), round(new_share, 4), delta, examples.get(key))
        )
    return sorted(found, key=lambda cause: (-cause.delta, cause.name))


def case_change(pair: CasePair, candidate: Sequence[Trial]) -> CaseChange:
    code = run_id = None
    if pair.delta < 0:
        failed = [(blame[0], trial.run_id) for trial in candidate if (blame := by_code(trial))]
        times = Counter(code for code, _ in failed)
        code, run_id = max(failed, key=lambda failure: times[failure[0]])
    return CaseChange(
        case_id=pair.case_id,
        baseline=round(pair.b / pair.nb, 3),
        candidate=round(pair.c / pair.nc, 3),
        delta=rounded(pair.delta, 3),
        critical=pair.critical,
        baseline_passed=pair.b,
        baseline_trials=pair.nb,
        candidate_passed=pair.c,
        candidate_trials=pair.nc,
        code=None if code == UNEXPLAINED else code,
        run_id=run_id,
    )
