"""Earlier trials of the baseline, which spare the adaptive gate running it again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, TypeAlias

from spangate.gating.statistics import compare_trial_scores, compute_suite_z, pair_cases
from spangate.gating.trials import Trial, group_by_case
from spangate.stats import Z_95

MAX_STORED_TRIALS: Final = 30  # of one case; more would hardly sharpen the comparison

_DRIFTING_SCORE_P: Final = 0.02


class StoredBaseline(NamedTuple):
    """The baseline's trials from earlier invocations."""

    trials: Sequence[Trial]
    age_s: float  # of the oldest

    def differs_from(self, fresh: Sequence[Trial]) -> bool:
        """Return whether fresh trials pass or score differently, in either direction."""
        stored = group_by_case(self.trials)
        cases = {
            case_id: (stored[case_id], known)
            for case_id, trials in group_by_case(fresh).items()
            if case_id in stored and (known := [t for t in trials if not t.errored])
        }
        decided = ((old, [t for t in new if t.passed is not None]) for old, new in cases.values())
        scores = compare_trial_scores(cases).values()
        has_moved = abs(compute_suite_z(pair_cases(decided))) >= Z_95
        return has_moved or any(score.p_value <= _DRIFTING_SCORE_P for score in scores)


FindStored: TypeAlias = Callable[[], StoredBaseline]
