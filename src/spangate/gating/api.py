"""`spangate.gate`: the regression gate from Python."""

from __future__ import annotations

from datetime import date
from typing import TYPE_CHECKING

from msgspec.structs import replace

from spangate.gating.adaptive import OPENING_ROUNDS, decide_again, is_one_comparison
from spangate.gating.decision import decide
from spangate.gating.quarantine import read_quarantine
from spangate.gating.thresholds import MAX_COST_INCREASE, MIN_TRIALS, TOLERANCE, GatePolicy
from spangate.gating.trial_sources import Sources, Where, load_suite, load_trials
from spangate.gating.verdict import Verdict
from spangate.readers.input_file import File

if TYPE_CHECKING:
    from spangate.suite import Suite


def gate(
    baseline: Sources,
    candidate: Sources,
    *,
    suite: Suite | File | None = None,
    quarantine: File | None = None,
    tolerance: float = TOLERANCE,
    max_cost_increase: float = MAX_COST_INCREASE,
    min_trials: int = MIN_TRIALS,
    allow_missing: bool = False,
    today: date | None = None,
    baseline_where: Where | None = None,
    candidate_where: Where | None = None,
) -> Verdict:
    """Say whether the candidate is worse than the baseline. The verdict is false for a BLOCK.

    Each side is an `Evaluation`, or a path or list of paths: results files, stores, trace files,
    folders and globs. The options are those of `spangate gate`. Bad input, and having nothing
    to compare, raise `InputError`.
    """
    policy = GatePolicy(
        tolerance=tolerance,
        max_cost_increase=max_cost_increase,
        min_trials=min_trials,
        allow_missing=allow_missing,
        quarantine=() if quarantine is None else read_quarantine(quarantine),
        today=today or date.today(),
    )
    loaded = load_suite(suite)
    before, earlier = load_trials(baseline, loaded, baseline_where or {}, "baseline")
    after, notes = load_trials(candidate, loaded, candidate_where or {}, "candidate")
    listing = loaded or getattr(candidate, "suite", None)
    listed = {name: case.critical for name, case in listing.by_id.items()} if listing else {}
    from_one_run = is_one_comparison(before, after)
    is_adaptive = from_one_run and min_trials <= OPENING_ROUNDS
    verdict = (decide_again if is_adaptive else decide)(before, after, policy, listed)
    notes = [
        *notes,
        *(f"baseline: {note}" for note in earlier if note not in notes and "--suite" in note),
    ]
    took_older_side = any(trial.labels.get("side") == "baseline" for trial in before)
    is_chosen = "side" in (baseline_where or {}) or from_one_run
    if took_older_side and not is_chosen:
        notes.append(
            "the baseline is the older side of a `run --against` (side=baseline). To compare with "
            "the version that was tested there, add --baseline-where side=candidate"
        )
    return replace(verdict, notes=[*notes, *verdict.notes])
