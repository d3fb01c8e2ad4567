"""Trials that the infrastructure lost: what is left to decide on, and what they could hide."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from spangate.gating.statistics import CasePair, compute_statistics, pair_up
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import Trial
from spangate.gating.verdict import ALPHA, SLACK, Reasons, apply_thresholds, names
from spangate.stats import fisher_p
from spangate.text import pluralize

Trials = Sequence[Trial]
Cases = Mapping[str, Trials]
Counting = Callable[[Trials, Trials], tuple[Trials, Trials]]  # how one case's losses are counted


def describe_errors(trials: Iterable[Trial]) -> str:
    """Why these trials were lost, the commonest reason first."""
    reasons = Counter(trial.errored for trial in trials if trial.errored).most_common()
    return names([why if len(reasons) == 1 else f"{why} ({n:,})" for why, n in reasons])


class ErroredTrials:
    """The errored and the retried trials of the cases that a gate compares.

    An agent can raise a provider's error itself, so a loss is never taken wholly on trust.
    """

    def __init__(
        self, baseline: Cases, candidate: Cases, case_ids: Sequence[str], policy: GatePolicy
    ):
        self._cases = {name: (baseline[name], candidate[name]) for name in case_ids}
        self._trials = {
            side: [trial for name in case_ids for trial in cases[name]]
            for side, cases in (("baseline", baseline), ("candidate", candidate))
        }
        self._policy = policy
        self._lost_cases = [
            name
            for name, sides in self._cases.items()
            if any(all(trial.errored for trial in trials) for trials in sides)
        ]

    def too_little_left(self) -> str | None:
        """Why no verdict can rest on the remaining trials, or None if one can."""
        causes = describe_errors(trial for trials in self._trials.values() for trial in trials)
        for side, trials in self._trials.items():
            if 2 * (errored := sum(map(_is_errored, trials))) > len(trials):
                return f"{errored:,} of the {side}'s {pluralize(len(trials), 'trial')} errored: {causes}"
        if not (lost := self._lost_cases):
            return None
        is_critical = any(t.critical for name in lost for side in self._cases[name] for t in side)
        if (
            is_critical
            or 2 * len(lost) > len(self._cases)
            or self._would_block(_failed_if_all_errored)
        ):
            return f"every trial of {names(self._lost_cases)} errored on one side or both: {causes}"
        return None

    def reasons(self) -> Reasons:
        """A note on each side's losses, and a warning if they may hide a difference."""
        reasons = Reasons()
        for side, trials in self._trials.items():
            if lost := [trial.name for trial in trials if trial.errored]:
                amount = pluralize(len(lost), f"errored {side} trial")
                reasons.notes.append(f"{amount} left out, {describe_errors(trials)}: {names(lost)}")
            if again := [trial.name for trial in trials if trial.retried and not trial.errored]:
                amount = pluralize(len(again), f"{side} trial")
                reasons.notes.append(f"{amount} ran again after a provider's error: {names(again)}")
        if not reasons.notes:
            return reasons
        if self._lost_cases:
            reasons.warnings.append(
                f"not gated, as every trial of a side errored: {names(self._lost_cases)}"
            )
        if warning := self._one_sided() or self._hidden_drop():
            reasons.warnings.append(f"{warning}. Run both sides again when the provider is well")
        return reasons

    def _one_sided(self) -> str | None:
        before, after = self._trials.values()
        b, c = (sum(map(_is_errored, trials)) for trials in (before, after))
        uneven = min(
            fisher_p(b, len(before), c, len(after)), fisher_p(c, len(after), b, len(before))
        )
        if (b or c) and (not (b and c) or uneven <= ALPHA / 2):
            return (
                f"errored trials fall on one side: {c:,} of the candidate's and {b:,} of the "
                f"baseline's ({describe_errors([*before, *after])})"
            )
        b, c = (sum(map(_is_errored_or_retried, trials)) for trials in (before, after))
        if fisher_p(c, len(after), b, len(before)) <= ALPHA:
            return (
                f"provider errors fall on one side: {c:,} of the candidate's trials and {b:,} of "
                "the baseline's had to be tried again"
            )
        return None

    def _hidden_drop(self) -> str | None:
        left, failed = (
            -compute_statistics(self._pairs(each)).mean_delta for each in (_left_out, _all_failed)
        )
        is_hidden = failed > left + SLACK and failed >= self._policy.tolerance - SLACK
        b, c = (sum(map(_is_errored_or_retried, trials)) for trials in self._trials.values())
        if is_hidden or self._would_block(partial(_candidate_failed, excusing=c <= b)):
            return "had the trials that met a provider's error failed, the candidate would be worse"
        return None

    def _would_block(self, counting: Counting) -> bool:
        """Whether the trials block when they are counted this way, and only then."""
        left, counted = (
            apply_thresholds(compute_statistics(self._pairs(each)), self._policy)
            for each in (_left_out, counting)
        )
        return bool(counted.blocks and not left.blocks)

    def _pairs(self, counting: Counting) -> list[CasePair]:
        pairs = (pair_up(*counting(*sides)) for sides in self._cases.values())
        return [pair for pair in pairs if pair]


def _left_out(baseline: Trials, candidate: Trials) -> tuple[Trials, Trials]:
    return baseline, candidate


def _all_failed(baseline: Trials, candidate: Trials) -> tuple[Trials, Trials]:
    before, after = (
        [_failed(t) if t.errored else t for t in side] for side in (baseline, candidate)
    )
    return before, after


def _failed_if_all_errored(baseline: Trials, candidate: Trials) -> tuple[Trials, Trials]:
    if all(map(_is_errored, candidate)):
        return baseline, list(map(_failed, candidate))
    return baseline, candidate


def _candidate_failed(
    baseline: Trials, candidate: Trials, *, excusing: bool
) -> tuple[Trials, Trials]:
    """What the candidate lost or tried again fails; if `excusing`, only beyond the baseline's."""
    lost = [trial for trial in candidate if _is_errored_or_retried(trial)]
    excused = sum(map(_is_errored_or_retried, baseline)) if excusing else 0
    others = [trial for trial in candidate if not _is_errored_or_retried(trial)]
    return baseline, [*others, *lost[:excused], *map(_failed, lost[excused:])]


def _failed(trial: Trial) -> Trial:
    return replace(trial, passed=False, errored=None)


def _is_errored(trial: Trial) -> bool:
    return trial.errored is not None


def _is_errored_or_retried(trial: Trial) -> bool:
    return trial.retried or _is_errored(trial)
