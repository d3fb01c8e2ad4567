"""Repeats the verdict of a stored `run --against`, for which the fixed tests are not valid."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Final

from spangate.errors import InputError
from spangate.gating.adaptive import SIDES, AdaptiveGate, TrialRequest
from spangate.gating.adaptive_thresholds import OPENING_ROUNDS
from spangate.gating.decision import SuiteCases
from spangate.gating.gate_label import RUN_ID_DIGITS, GateLabel, read_gate_label
from spangate.gating.stored_baseline import StoredBaseline
from spangate.gating.thresholds import GatePolicy
from spangate.gating.trials import Trial
from spangate.gating.verdict_types import Verdict
from spangate.text import pluralize

_INVOCATION_ID: Final = r"\d{8}-r[0-9a-f]{8}"  # as the runner makes them


def is_adaptive_run(baseline: Sequence[Trial], candidate: Sequence[Trial]) -> bool:
    """Return whether these are the two sides of one `spangate run --against`."""
    invocation = baseline[0].labels.get("invocation", "") if baseline else ""
    versions = [
        {(trial.labels.get("invocation"), trial.labels.get("side")) for trial in trials}
        for trials in (baseline, candidate)
    ]
    is_from_runner = bool(re.fullmatch(_INVOCATION_ID, invocation))
    return is_from_runner and versions == [{(invocation, side)} for side in SIDES]


def replay_adaptive_run(
    baseline: Sequence[Trial],
    candidate: Sequence[Trial],
    policy: GatePolicy,
    suite_cases: SuiteCases,
    others: Iterable[Trial] = (),
) -> Verdict:
    """Return its verdict. The trials of a stored baseline that it used are among the `others`."""
    trials = {
        TrialRequest(trial.case_id, side, trial.trial or 0): trial
        for side, own in zip(SIDES, (baseline, candidate), strict=True)
        for trial in own
    }
    cases = {request.case_id for request in trials}
    labels = [(trial.case_id, label) for trial in candidate if (label := read_gate_label(trial))]
    # Runs without the label had no budget, so the last look is at the last of them.
    budget = max(len(trials), len(cases) * len(SIDES) * OPENING_ROUNDS)
    settings = labels[0][1] if labels else GateLabel(budget)
    naming_stored = [(case_id, label) for case_id, label in labels if label.age_s is not None]
    gate = AdaptiveGate(
        cases,
        critical={trial.case_id for trial in trials.values() if trial.critical},
        policy=policy,
        max_trials=settings.max_trials,
        shares_replies=settings.shares_replies,
        find_stored=partial(_find_stored, naming_stored, others) if naming_stored else None,
    )
    gate.replay(trials)
    return gate.verdict("an interruption, a cost cap or another suite", suite_cases)


def _find_stored(
    labels: Sequence[tuple[str, GateLabel]], others: Iterable[Trial]
) -> StoredBaseline:
    by_id = {(trial.case_id, (trial.run_id or "")[:RUN_ID_DIGITS]): trial for trial in others}
    wanted = [(case_id, run_id) for case_id, label in labels for run_id in label.stored]
    if missing := sum(key not in by_id for key in wanted):
        raise InputError(
            f"this comparison used {pluralize(missing, 'stored trial')} that the baseline lacks",
            remedy="Give --baseline the whole store, or run the comparison again",
        )
    return StoredBaseline([by_id[key] for key in wanted], labels[0][1].age_s or 0)
