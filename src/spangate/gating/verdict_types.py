"""The gate's answer, and the reasons that it is made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from spangate.displayable import Displayable
from spangate.errors import ExitCode
from spangate.gating.statistics import McNemar
from spangate.results.comparison import Cause, ScoreChange
from spangate.text import abbreviate

Decision: TypeAlias = Literal["PASS", "WARN", "BLOCK"]
ChangeKind: TypeAlias = Literal[
    "system_prompt",
    "user_prompt",
    "prompt_version",
    "model",
    "setting",
    "tool",
    "tool_added",
    "tool_removed",
    "tool_result",
]

_EXIT_CODES: Final = {"PASS": ExitCode.OK, "WARN": ExitCode.WARNING, "BLOCK": ExitCode.BLOCK}


class Reasons(Struct):
    """The messages from some of the gate's checks. `a + b` combines two sets of them."""

    blocks: list[str] = []
    warnings: list[str] = []
    notes: list[str] = []

    def __add__(self, other: Reasons) -> Reasons:
        return Reasons(
            self.blocks + other.blocks, self.warnings + other.warnings, self.notes + other.notes
        )

    @property
    def verdict(self) -> Decision:
        """The decision that the most severe reason calls for."""
        return "BLOCK" if self.blocks else "WARN" if self.warnings else "PASS"


class CaseChange(Struct, frozen=True, kw_only=True):
    """One gated case's pass rates and counts on both sides."""

    case_id: str
    baseline: float
    candidate: float
    delta: float
    critical: bool
    baseline_passed: int
    baseline_trials: int
    candidate_passed: int
    candidate_trials: int
    code: str | None  # for a case that fell, its commonest failure in the candidate
    run_id: str | None  # a candidate run that shows it


class SideTotals(Struct, frozen=True):
    """The counts of one side's trials in the gated cases."""

    trials: int
    passed: int
    unknown: int
    pass_rate: float | None  # the mean over cases; None if no case has one
    errored: int = 0  # left out, so not among `trials`


class Power(Struct, frozen=True):
    """The drop that the suite would find 80% of the time, and the size needed for a smaller one."""

    detectable_drop: float
    target_drop: float
    cases_needed: int
    note: str


class ModelCalls(Struct, frozen=True):
    """How many model calls reached the provider, and how many got the baseline's reply instead."""

    live: int
    shared: int


class StoredUse(Struct, frozen=True):
    """What a stored baseline gave to a verdict."""

    trials: int
    cases: int
    age_s: float  # of the oldest trial
    drifted: bool  # fresh trials differed from the stored ones, so none of those was used


class Change(Struct, frozen=True):
    """A difference between the sides, and where a run of the candidate shows it."""

    kind: ChangeKind
    name: str  # of the tool or the setting
    summary: str
    diff: Sequence[str] = ()
    case_id: str | None = None
    run_id: str | None = None
    step: int | None = None


class Changes(Struct, frozen=True):
    """What differs between the sides in a few of their runs."""

    found: Sequence[Change] = ()
    unlisted: int = 0  # how many more were found
    not_compared: Sequence[str] = ()  # each with the reason
    cases: Sequence[str] = ()  # those whose runs were read


class Verdict(Struct, Displayable, frozen=True, kw_only=True):
    """The gate's answer. Its fields are the keys of `spangate gate --output json`."""

    verdict: Decision
    blocks: Sequence[str]
    warnings: Sequence[str]
    notes: Sequence[str]
    gated_cases: int
    quarantined: Sequence[str]
    missing_cases: Sequence[str]
    baseline: SideTotals
    candidate: SideTotals
    mean_delta: float
    ci95: tuple[float, float] | None
    mcnemar: McNemar
    suite_z: float
    collapse_p: float
    scores: Mapping[str, ScoreChange]  # worst first
    cost_change: float | None  # as a share of the baseline's, like the next two
    steps_change: float | None
    latency_change: float | None
    power: Power
    by_code: Sequence[Cause]  # their deltas add up to the drop in the pass rate
    by_layer: Sequence[Cause]
    cases: Sequence[CaseChange]  # worst first

    # Only where the gate chose the trials.
    trials_run: int | None = None
    max_trials: int | None = None
    model_calls: ModelCalls | None = None
    touched_cases: int | None = None  # None unless replies were shared
    stored_baseline: StoredUse | None = None

    changes: Changes = Changes()
    next_commands: Sequence[str] = ()

    @property
    def blocked(self) -> bool:
        """Whether the verdict is BLOCK."""
        return self.verdict == "BLOCK"

    @property
    def exit_code(self) -> ExitCode:
        """The code that `spangate gate` exits with."""
        return _EXIT_CODES[self.verdict]

    def with_reasons(self, more: Reasons) -> Verdict:
        """Return this verdict with more reasons, which may make it stricter. New notes go first."""
        reasons = Reasons(
            [*self.blocks, *more.blocks],
            [*self.warnings, *more.warnings],
            [*more.notes, *self.notes],
        )
        return replace(
            self,
            verdict=reasons.verdict,
            blocks=reasons.blocks,
            warnings=reasons.warnings,
            notes=reasons.notes,
        )

    def __bool__(self) -> bool:
        """Return False for a block, so that `assert gate(...)` cannot pass by accident."""
        return not self.blocked

    def __repr__(self) -> str:
        """Return the reasons, which are what a failed `assert` should show."""
        return f"<Verdict {'; '.join([self.verdict, *self.blocks, *self.warnings])}>"


def format_names(items: Sequence[object]) -> str:
    """List the first few items in a reason, so that a verdict fits one screen."""
    return abbreviate(items, max_items=5, max_chars=240)
