"""The gate's answer. Its fields are the keys of `spangate gate --output json`."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from spangate.gating.measures import McNemar
from spangate.gating.reasons import Word

EXIT_CODES = {"PASS": 0, "WARN": 2, "BLOCK": 4}


class CaseChange(Struct, frozen=True, kw_only=True):
    case_id: str
    baseline: float
    candidate: float
    delta: float
    critical: bool
    baseline_passed: int
    baseline_trials: int
    candidate_passed: int
    candidate_trials: int
    code: str | None  # for a case that fell, the failure that it most often shows now
    run_id: str | None  # a candidate run that shows it


class Cause(Struct, frozen=True):
    """The share of trials that failed first with one code, or in one layer, on either side."""

    name: str
    layer: str
    baseline: float
    candidate: float
    delta: float
    run_id: str | None  # a candidate run that shows it


class Totals(Struct, frozen=True):
    """One side's trials of the gated cases."""

    trials: int
    passed: int
    unknown: int
    pass_rate: float  # the mean over cases
    errored: int = 0  # left out, so not among `trials`


class Power(Struct, frozen=True):
    """What the suite could have seen, 80% of the time."""

    detectable_drop: float
    target_drop: float
    cases_needed: int
    note: str


class Verdict(Struct, frozen=True, kw_only=True):
    verdict: Word
    blocks: Sequence[str]
    warnings: Sequence[str]
    notes: Sequence[str]
    gated_cases: int
    quarantined: Sequence[str]
    missing_cases: Sequence[str]
    baseline: Totals
    candidate: Totals
    mean_delta: float
    ci95: tuple[float, float] | None
    mcnemar: McNemar
    suite_z: float
    collapse_p: float
    cost_change: float | None
    power: Power
    by_code: Sequence[Cause]  # their deltas add up to the fall in the pass rate
    by_layer: Sequence[Cause]
    cases: Sequence[CaseChange]  # worst first

    @property
    def blocked(self) -> bool:
        return self.verdict == "BLOCK"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def __bool__(self) -> bool:
        """False for a block, so that `assert gate(...)` cannot pass by accident."""
        return not self.blocked

    def __repr__(self) -> str:
        """The reasons, which are what a failed `assert` should show."""
        return f"<Verdict {'; '.join([self.verdict, *self.blocks, *self.warnings])}>"


def rounded(value: float, digits: int) -> float:
    return round(value, digits) + 0.0  # never -0.0
