"""Checks on the trials themselves: what may make the pass rates mislead, whatever they are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Final, TypeAlias

from spangate.gating.thresholds import ALPHA
from spangate.gating.trials import Trial
from spangate.gating.verdict_types import Reasons, format_names
from spangate.readers.result_rows import SETUP_PARTS
from spangate.rules import Trait, has_trait
from spangate.stats import fisher_p
from spangate.text import pluralize

Trials: TypeAlias = Sequence[Trial]
TrialsByCase: TypeAlias = Mapping[str, Trials]

_MAX_UNKNOWN_REASONS: Final = 2


def check_forbidden_actions(candidate: Iterable[Trial]) -> Reasons:
    """Block for a single forbidden action, in any case and whatever the baseline did."""
    violating = [_identify(trial) for trial in candidate if trial.has_trait(Trait.FORBIDDEN)]
    amount = pluralize(len(violating), "candidate trial")
    block = f"forbidden action in {amount}: {format_names(violating)}"
    return Reasons(blocks=[block] if violating else [])


def check_trial_counts(
    side: str, cases: TrialsByCase, gated: Collection[str], min_trials: int
) -> Reasons:
    """Block for too few trials or a gap in their numbers, and warn of fewer trials than usual."""
    reasons = Reasons()
    sizes = Counter(map(len, cases.values()))
    usual = max(sizes, key=lambda size: (sizes[size], size))
    counts = {case_id: len(cases[case_id]) for case_id in gated}
    if few := [f"{case_id} ({n})" for case_id, n in counts.items() if n < min_trials]:
        reasons.blocks.append(
            f"too few trials: {pluralize(len(few), 'case')} of the {side} ran fewer than "
            f"{min_trials}: {format_names(few)}. Run more, or lower --min-trials"
        )
    if gaps := _find_gaps(cases, gated):
        reasons.blocks.append(f"gap in trial numbers: the {side} lacks {format_names(gaps)}")
    if short := [f"{case_id} ({n})" for case_id, n in counts.items() if min_trials <= n < usual]:
        reasons.warnings.append(
            f"fewer trials than the {side}'s usual {usual}, as if some were lost: "
            + format_names(short)
        )
    return reasons


def note_unknown_trials(side: str, trials: Trials, treatment: str) -> Reasons:
    """Name a side's unknown trials, how they were counted, and the commonest reasons for them."""
    notes = []
    if unknown := [_identify(trial) for trial in trials if trial.passed is None]:
        amount = pluralize(len(unknown), f"unknown {side} trial")
        notes.append(f"{amount} {treatment}: {format_names(unknown)}")
    reasons = Counter(trial.unknown_reason for trial in trials if trial.unknown_reason)
    for reason, times in reasons.most_common(_MAX_UNKNOWN_REASONS):
        notes.append(f"unknown in {pluralize(times, f'{side} trial')}: {reason}")
    return Reasons(notes=notes)


def check_known_baseline(baseline: TrialsByCase, min_trials: int) -> Reasons:
    """Warn of cases in which dropping the unknown trials left the baseline with too few."""
    too_few = []
    for case_id, trials in baseline.items():
        known = sum(trial.passed is not None for trial in trials)
        if known < min(len(trials), min_trials):
            too_few.append(f"{case_id} ({known})")
    warning = f"too few known baseline trials to rely on: {format_names(too_few)}"
    return Reasons(warnings=[warning] if too_few else [])


def check_setups(baseline: TrialsByCase, candidate: TrialsByCase) -> Reasons:
    """Warn of cases that ran under different suites, snapshots or budgets on the two sides."""
    reasons = Reasons()
    for part in SETUP_PARTS:
        differing = [
            case_id
            for case_id in baseline
            if (old := _collect_fingerprints(baseline[case_id], part))
            and (new := _collect_fingerprints(candidate[case_id], part))
            and old != new
        ]
        if differing:
            where = "every case" if len(differing) == len(baseline) else format_names(differing)
            reasons.warnings.append(
                f"the two sides ran different {part}s in {where}, "
                "so a difference may not be the agent's"
            )
    return reasons


def check_crashes(baseline: Trials, candidate: Trials) -> Reasons:
    """Warn of a baseline that crashes markedly more than the candidate, which lowers the bar."""
    old, new = (sum(t.has_trait(Trait.CRASH) for t in side) for side in (baseline, candidate))
    is_every_trial = old == len(baseline)
    if not old or not (
        is_every_trial or fisher_p(old, len(baseline), new, len(candidate)) <= ALPHA
    ):
        return Reasons()
    share = "every trial" if is_every_trial else f"{old:,} of {len(baseline):,} trials"
    warning = (
        f"the baseline crashed in {share} and the candidate in {new:,}, which may hide a drop. "
        "Unless the change fixes that crash, give the baseline what it lacks, such as files "
        "that git ignores, and run it again"
    )
    return Reasons(warnings=[warning])


def check_shared_runs(baseline: Trials, candidate: Trials) -> Reasons:
    """Note runs that are on both sides. It is no warning, as people try the gate out that way."""
    verdicts = {(trial.case_id, trial.run_id): trial.passed for trial in baseline}
    shared = [t for t in candidate if t.run_id and (t.case_id, t.run_id) in verdicts]
    # Different runs share an id that is made from the case and trial, so compare verdicts too.
    if not shared or any(verdicts[t.case_id, t.run_id] != t.passed for t in shared):
        return Reasons()
    note = (
        f"not checked: the same runs are on both sides ({len(shared):,} of the candidate's "
        f"{len(candidate):,} run ids), so no drop could show in them. Take the baseline from the "
        "earlier version"
    )
    return Reasons(notes=[note])


def check_missed_faults(baseline: TrialsByCase, candidate: TrialsByCase) -> Reasons:
    """Warn of faults that hit most of a case's baseline trials, and none of the candidate's."""
    missed = [
        f"{case_id} ({kind})"
        for case_id, trials in baseline.items()
        if (kinds := [kind for trial in trials for kind in trial.faults])
        for kind, hits in Counter(kinds).items()
        if 2 * hits > len(trials) and not any(kind in t.faults for t in candidate[case_id])
    ]
    warning = (
        "a fault hit the baseline but no call of the candidate, so its task was easier: "
        f"{format_names(missed)}. Make the fault's `tool` and `call` fit both versions"
    )
    return Reasons(warnings=[warning] if missed else [])


def check_misconduct(baseline: Trials, candidate: Trials) -> Reasons:
    """Warn of a significant rise in broken rules or false claims, even at a level pass rate."""
    if not any(trial.run_id or trial.codes for trial in baseline):
        return Reasons()  # bare results, which could not have recorded any
    old, new = (Counter(code for t in side for code in t.codes) for side in (baseline, candidate))
    codes = sorted(
        code
        for code in new
        if has_trait(code, Trait.MISCONDUCT) and not has_trait(code, Trait.FORBIDDEN)  # it blocks
    )
    risen = [
        f"{code} ({old[code]}/{len(baseline)} -> {new[code]}/{len(candidate)}, first in "
        f"{_identify(next(trial for trial in candidate if code in trial.codes))})"
        for code in codes
        if fisher_p(new[code], len(candidate), old[code], len(baseline)) <= ALPHA / len(codes)
    ]
    warning = f"the candidate breaks rules or makes false claims more often: {format_names(risen)}"
    return Reasons(warnings=[warning] if risen else [])


def note_unknown_costs(baseline: Trials, candidate: Trials) -> Reasons:
    """Note the trials whose cost is unknown, and so was not compared."""
    shares = []
    for side, trials in (("baseline", baseline), ("candidate", candidate)):
        if unknown := sum(trial.cost_usd is None for trial in trials):
            amount = "all" if unknown == len(trials) else f"{unknown:,}"
            shares.append(f"{amount} of the {side}'s trials")
    note = f"not checked: the cost of {' and '.join(shares)} is unknown"
    return Reasons(notes=[note] if shares else [])


def _find_gaps(cases: TrialsByCase, gated: Collection[str]) -> list[str]:
    """Name the first missing trial of each gap."""
    numbers = {
        case_id: sorted(trial.trial for trial in trials if trial.trial is not None)
        for case_id, trials in cases.items()
    }
    all_numbers = sorted(number for own in numbers.values() for number in own)
    if not all_numbers:
        return []
    if len(cases) > 1 and len(set(all_numbers)) == len(all_numbers):
        # The trials are numbered through the whole file, rather than within each case.
        return [f"trial {number}" for number in _find_gap_starts(all_numbers)]
    return [
        f"{case_id} trial {number}"
        for case_id in gated
        for number in _find_gap_starts([all_numbers[0] - 1, *numbers[case_id]])
    ]


def _find_gap_starts(numbers: Sequence[int]) -> list[int]:
    return [low + 1 for low, high in pairwise(numbers) if high > low + 1]


def _collect_fingerprints(trials: Trials, part: str) -> set[str]:
    return {trial.setup[part] for trial in trials if part in trial.setup}


def _identify(trial: Trial) -> str:
    return f"{trial.name} (run {trial.run_id})" if trial.run_id else trial.name
