"""What one `spangate run` found, and the exit code that follows from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import asdict

from spangate.errors import ExitCode
from spangate.gating.errored_trials import describe_errors
from spangate.gating.trials import Trial, build_trial
from spangate.gating.variant_comparison import VariantComparison
from spangate.gating.verdict_types import Verdict
from spangate.results.breakdowns import count_faults
from spangate.results.evaluation import Evaluation
from spangate.text import pluralize


@dataclass(frozen=True, kw_only=True, repr=False)
class SuiteResults(Evaluation):
    """The evaluation of the candidate's trials, with all else that the invocation found."""

    invocation: str
    store: str
    baseline: Evaluation | None  # with --against, as is the verdict
    verdict: Verdict | None
    variants: VariantComparison | None  # if --vary gave several
    min_pass_rate: float | None  # that each variant must reach
    unfinished: int  # trials that were due when --max-cost stopped the rest
    notices: Sequence[str]
    replay_errors: Sequence[str]

    @cached_property
    def low_pass_rates(self) -> dict[str, float]:
        """Each pass rate that misses the minimum whatever its errored trials hid, by variant."""
        return {
            variant: sum(trial.passed is True for trial in trials) / len(trials)
            for variant, trials in self._trials_by_variant.items()
            if self._misses_minimum(trials, errored_pass=True)
        }

    @cached_property
    def errors(self) -> list[str]:
        """Why the trials prove less than they should."""
        return [*self.replay_errors, *self._describe_missing_evidence()]

    @property
    def exit_code(self) -> ExitCode:
        """The code that `spangate run` exits with."""
        gate_code = ExitCode.OK if self.verdict is None else self.verdict.exit_code
        if self.low_pass_rates or gate_code == ExitCode.BLOCK:
            return ExitCode.BLOCK
        if self.errors:
            return ExitCode.BAD_INPUT
        is_partial = self.unfinished or (self.judge and self.judge.failed_calls)
        return ExitCode.WARNING if is_partial else gate_code

    def head(self) -> dict[str, Any]:
        """Return the head of `eval`, with the keys of `gate` if there is a verdict."""
        head = super().head()
        notes = [*self.notices, *head["notes"]]
        if self.verdict is not None and self.baseline is not None:
            notes = [*self.verdict.notes, *notes]
            head |= asdict(self.verdict) | {"baseline_runs": self.baseline.runs}
        if self.variants is not None:
            notes = [*self.variants.notes, *notes]
            head |= asdict(self.variants)
        return head | {
            "invocation": self.invocation,
            "unfinished": self.unfinished,
            "faults": count_faults(self.table),
            "notes": notes,
        }

    def __bool__(self) -> bool:
        """Return False for a block or an error, so that an `assert` cannot pass by accident."""
        return self.exit_code in (ExitCode.OK, ExitCode.WARNING)

    def __repr__(self) -> str:
        """Return the counts and the reasons, which are what a failed `assert` should show."""
        parts = [f"{self.summary.passed:,} of {pluralize(len(self.runs), 'run')} passed"]
        if (verdict := self.verdict) is not None:
            parts += [verdict.verdict, *verdict.blocks, *verdict.warnings]
        parts += [f"{name or 'that'} is under min_pass_rate" for name in self.low_pass_rates]
        return f"<SuiteResults {'; '.join([*parts, *self.errors])}>"

    @cached_property
    def _trials_by_variant(self) -> dict[str, list[Trial]]:
        trials = defaultdict(list)
        for card in self.runs:
            trials[card.labels.get("varied", "")].append(build_trial(card))
        return trials

    def _misses_minimum(self, trials: Sequence[Trial], *, errored_pass: bool) -> bool:
        passes = sum(bool(trial.passed or (errored_pass and trial.errored)) for trial in trials)
        return passes / len(trials) < (self.min_pass_rate or 0)

    def _describe_missing_evidence(self) -> Iterator[str]:
        """Say where all trials errored, or where only errors made the pass rate miss."""
        for variant, trials in self._trials_by_variant.items():
            errored = sum(bool(trial.errored) for trial in trials)
            is_low = self._misses_minimum(trials, errored_pass=False)
            if errored == len(trials) or (is_low and variant not in self.low_pass_rates):
                share = f"{errored:,} of {pluralize(len(trials), 'trial')}"
                whose = f" with {variant}" if variant else ""
                why = describe_errors(trials)
                yield f"too little is left to decide, as {share}{whose} errored: {why}"
