"""Checks on the trials behind the scores: those that lack a score, and those with nothing else."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Final

from spangate.gating.statistics import PairedTrials
from spangate.gating.thresholds import ALPHA, GatePolicy
from spangate.gating.trial_checks import Trials
from spangate.gating.trials import NOTHING_DECIDES, Trial
from spangate.gating.verdict_types import Reasons, format_names
from spangate.stats import fisher_p
from spangate.text import pluralize

_BLOCKING_P: Final = 0.002  # so small that these checks hardly add to the false blocks


def has_only_scores(baseline: Trials, candidate: Trials) -> bool:
    """Return whether a case has scores, and nothing that could have made one of its trials pass."""
    return any(trial.passed is None and _list_known(trial) for trial in baseline) and all(
        not trial.passed and trial.unknown_reason in (None, NOTHING_DECIDES)
        for trial in (*baseline, *candidate)
    )


def check_scored_only_cases(cases: PairedTrials) -> Reasons:
    """Note the cases that have only scores, and compare how often they crashed or broke a rule."""
    if not cases:
        return Reasons()
    amount = pluralize(len(cases), "case")
    reasons = Reasons(notes=[f"nothing decides success in {amount}, so they are gated on scores"])
    baseline, candidate = _pool_sides(cases)
    old, new = (sum(trial.passed is False for trial in side) for side in (baseline, candidate))
    if (p := fisher_p(new, len(candidate), old, len(baseline))) <= ALPHA:
        codes = Counter(code for trial in candidate for code in trial.codes).most_common(1)
        (reasons.blocks if p <= _BLOCKING_P else reasons.warnings).append(
            f"more trials failed in the cases that have only scores: {old:,}/{len(baseline):,} -> "
            f"{new:,}/{len(candidate):,}" + (f", mostly with {codes[0][0]}" if codes else "")
        )
    return reasons


def check_unknown_scores(cases: PairedTrials, policy: GatePolicy) -> Reasons:
    """Name each score that some trials lack, and warn or block if that could hide a fall."""
    baseline, candidate = _pool_sides(cases)
    names = sorted({name for trial in (*baseline, *candidate) for name in trial.scores})
    reasons = Reasons()
    for name in sorted(policy.min_score_drop.keys() - names):
        reasons.notes.append(f"--min-score-drop names `{name}`, but no trial has that score")
    if not names:
        return reasons
    known = {
        case_id: [Counter(name for trial in side for name in _list_known(trial)) for side in sides]
        for case_id, sides in cases.items()
    }
    for name in names:
        old, new = (sum(sides[side][name] for sides in known.values()) for side in (0, 1))
        fewer_p = fisher_p(old, len(baseline), new, len(candidate)) * len(names)
        more_p = fisher_p(new, len(candidate), old, len(baseline)) * len(names)
        lost = [
            case_id
            for case_id, (before, after) in known.items()
            if before[name] == len(cases[case_id][0]) and not after[name]
        ]
        counts = (
            f"score `{name}` is known in {old:,} of the baseline's {len(baseline):,} trials and "
            f"{new:,} of the candidate's {len(candidate):,}"
        )
        if not (old and new):
            serious = reasons.blocks if fewer_p <= _BLOCKING_P else reasons.warnings
            problem = f"{counts}, so it was not compared"
            if policy.allow_missing:
                reasons.notes.append(problem)
            else:
                serious.append(f"{problem}. Grade both sides with it, or give --allow-missing")
        elif not any(before[name] and after[name] for before, after in known.values()):
            reasons.warnings.append(f"{counts}, but in no case on both sides")
        elif lost or min(fewer_p, more_p) <= ALPHA:
            where = f". The candidate lacks it in {format_names(lost)}" if lost else ""
            reasons.warnings.append(f"{counts}, which may hide a fall{where}")
        elif old < len(baseline) or new < len(candidate):
            reasons.notes.append(counts)
    return reasons


def _list_known(trial: Trial) -> list[str]:
    return [name for name, value in trial.scores.items() if value is not None]


def _pool_sides(cases: PairedTrials) -> Sequence[Trials]:
    return [[trial for sides in cases.values() for trial in sides[side]] for side in (0, 1)]
