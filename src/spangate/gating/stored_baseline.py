"""Earlier trials of the baseline, which spare the adaptive gate running it again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, TypeAlias

from spangate.gating.trials import Trial

MAX_STORED_TRIALS: Final = 30  # of one case; more would hardly sharpen the comparison


class StoredBaseline(NamedTuple):
    """The baseline's trials from earlier invocations, the newest first."""

    trials: Sequence[Trial]
    age_s: float  # of the oldest


# Takes the baseline's fresh first round, and returns the stored trials of that same agent.
FindStored: TypeAlias = Callable[[Sequence[Trial]], StoredBaseline]
