"""`spangate.gate`: the regression gate as a Python function."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import date
from typing import TYPE_CHECKING

from spangate.files import StrPath
from spangate.gating.adaptive_replay import is_adaptive_run, replay_adaptive_run
from spangate.gating.adaptive_thresholds import OPENING_ROUNDS
from spangate.gating.changes.explanation import GatedSide, explain
from spangate.gating.decision import decide
from spangate.gating.quarantine import read_quarantine
from spangate.gating.thresholds import (
    DEFAULT_MAX_INCREASE,
    DEFAULT_MIN_TRIALS,
    DEFAULT_TOLERANCE,
    GatePolicy,
)
from spangate.gating.trial_sources import (
    LabelFilter,
    LoadedTrials,
    TrialSources,
    align_scores,
    load_suite,
    load_trials,
)
from spangate.gating.verdict_types import Reasons, Verdict

if TYPE_CHECKING:
    from spangate.suite import Judge, Suite


def gate(
    baseline: TrialSources,
    candidate: TrialSources,
    *,
    suite: Suite | StrPath | None = None,
    join_sessions: bool = False,
    judge: Judge | str | None = None,
    quarantine: StrPath | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    min_score_drop: Mapping[str, float] | None = None,
    max_cost_increase: float = DEFAULT_MAX_INCREASE,
    max_steps_increase: float = DEFAULT_MAX_INCREASE,
    max_latency_increase: float = DEFAULT_MAX_INCREASE,
    min_trials: int = DEFAULT_MIN_TRIALS,
    allow_missing: bool = False,
    today: date | None = None,
    baseline_where: LabelFilter | None = None,
    candidate_where: LabelFilter | None = None,
) -> Verdict:
    """Say whether the candidate is worse than the baseline. The verdict is false for a BLOCK.

    Each side is an `Evaluation`, or a path or list of paths: results files, stores, trace files,
    folders and globs. The options are those of `spangate gate`. Bad input, and having nothing
    to compare, raise `InputError`.
    """
    policy = GatePolicy(
        tolerance=tolerance,
        min_score_drop=min_score_drop or {},
        max_cost_increase=max_cost_increase,
        max_steps_increase=max_steps_increase,
        max_latency_increase=max_latency_increase,
        min_trials=min_trials,
        allow_missing=allow_missing,
        quarantine=() if quarantine is None else read_quarantine(quarantine),
        today=today or date.today(),
    )
    suite, baseline_where = load_suite(suite), baseline_where or {}
    show_options = ["--suite", os.path.relpath(suite.files[0])] if suite and suite.files else []
    show_options += ["--join-sessions"] if join_sessions else []
    grading = {"join_sessions": join_sessions, "judge": judge}
    with ExitStack() as sources:
        old = load_trials(baseline, suite, baseline_where, "baseline", sources, **grading)
        new = load_trials(candidate, suite, candidate_where or {}, "candidate", sources, **grading)
        suite = suite or getattr(candidate, "suite", None)  # an `Evaluation` has its own
        verdict = _decide(old, new, policy, suite, baseline_where)
        before, after = (GatedSide(side.trials, side.evaluation) for side in (old, new))
        return explain(verdict, before, after, show_options)


def _decide(
    old: LoadedTrials,
    new: LoadedTrials,
    policy: GatePolicy,
    suite: Suite | None,
    baseline_where: LabelFilter,
) -> Verdict:
    suite_cases = {name: case.critical for name, case in suite.by_id.items()} if suite else {}

    sides = align_scores(old.trials, new.trials, suite)
    is_one_run = is_adaptive_run(*sides)
    if is_one_run and policy.min_trials <= OPENING_ROUNDS:
        verdict = replay_adaptive_run(*sides, policy, suite_cases, old.unselected)
    else:
        verdict = decide(*sides, policy, suite_cases)

    notes = new.notes
    notes += [f"baseline: {note}" for note in old.regrading_notes if note not in notes]
    is_older_side = any(trial.labels.get("side") == "baseline" for trial in old.trials)
    if is_older_side and not is_one_run and "side" not in baseline_where:
        notes.append(
            "the baseline is the older side of a `run --against` (side=baseline). To compare with "
            "the version that was tested there, add --baseline-where side=candidate"
        )
    reasons = Reasons(notes=notes)
    for side, report in {"baseline": old.judge, "candidate": new.judge}.items():
        if report:
            lines = reasons.warnings if report.failed_calls else reasons.notes
            lines += (f"{side}: {sentence}" for sentence in report.describe())
    return verdict.with_reasons(reasons)
