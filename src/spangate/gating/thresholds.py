"""What the user lets through."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

from msgspec import Struct, field

from spangate.errors import InputError
from spangate.gating.quarantine import QuarantineEntry

TOLERANCE = 0.02
MAX_COST_INCREASE = 0.20
MIN_TRIALS = 3


class GatePolicy(Struct, frozen=True, kw_only=True):
    tolerance: float = TOLERANCE  # the mean drop that warns, though it may be noise
    max_cost_increase: float = MAX_COST_INCREASE
    min_trials: int = MIN_TRIALS
    allow_missing: bool = False
    quarantine: Sequence[QuarantineEntry] = ()
    today: date = field(default_factory=date.today)

    def __post_init__(self) -> None:
        # Written so that NaN, which would switch a warning off, is refused too.
        if not 0 <= self.tolerance <= 1:
            raise InputError("--tolerance must be from 0 to 1", remedy="For 2 points, give 0.02")
        if not self.max_cost_increase > -1:
            raise InputError("--max-cost-increase must be above -1", remedy="For 20%, give 0.2")
        if self.min_trials < 1:
            raise InputError("--min-trials must be 1 or more")
