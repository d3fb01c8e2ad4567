"""Which cases pass some trials and fail others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from spangate.errors import InputError
from spangate.gating.errored_trials import describe_errors
from spangate.gating.trials import Trial, by_case, pooling_notes
from spangate.gating.verdict import names
from spangate.jsonutil import Json
from spangate.stats import pass_at_k, pass_hat_k, wilson
from spangate.text import pluralize

Stability = Literal["INSUFFICIENT_TRIALS", "STABLE_PASS", "STABLE_FAIL", "FLAKY"]

EXIT_CODES = {"STABLE": 0, "FLAKY_CASES": 2, "REFUSED_INSUFFICIENT_TRIALS": 4}


class CaseStability(Struct, frozen=True, kw_only=True):
    case_id: str
    trials: int
    passed: int
    unknown: int  # among `trials`, and never among `passed`
    errored: int  # lost to the infrastructure, and not among `trials`
    stability: Stability
    critical: bool
    pass_rate: float
    wilson_95: tuple[float, float]
    pass_at_k: float | None
    pass_hat_k: float | None


class FlakeReport(Struct, frozen=True, kw_only=True):
    k: int
    min_trials: int
    cases: Sequence[CaseStability]
    failures_by_trial: dict[int, int]
    notes: Sequence[str] = ()

    def of(self, *classes: Stability) -> list[CaseStability]:
        return [case for case in self.cases if case.stability in classes]

    @property
    def verdict(self) -> str:
        if self.of("INSUFFICIENT_TRIALS"):
            return "REFUSED_INSUFFICIENT_TRIALS"
        return "FLAKY_CASES" if self.of("FLAKY") else "STABLE"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @property
    def must_fix(self) -> list[str]:
        return [case.case_id for case in self.of("FLAKY") if case.critical]

    @property
    def stubs(self) -> list[dict[str, Json]]:
        """Quarantine entries, which the gate refuses until someone has signed them."""
        blanks = {"owner": "", "expires": "", "reason": ""}
        return [
            {"case_id": case.case_id, **blanks, "observed_pass_rate": _rate(case.pass_rate)}
            for case in self.of("FLAKY")
            if not case.critical
        ]

    @property
    def order_warning(self) -> str | None:
        numbers, failures = list(self.failures_by_trial), list(self.failures_by_trial.values())
        half = len(numbers) // 2
        if len(numbers) < 3 or sum(failures) < 3 or any(failures[:half]):
            return None
        return (
            f"none of the {sum(failures)} failures comes before trial {numbers[half]}, "
            "so one trial may be leaving state behind for the next"
        )

    @property
    def summary(self) -> dict[str, Json]:
        classified, flaky = self.of("STABLE_PASS", "STABLE_FAIL", "FLAKY"), self.of("FLAKY")
        return {
            "cases": len(self.cases),
            "classified": len(classified),
            "stable_pass": len(self.of("STABLE_PASS")),
            "stable_fail": len(self.of("STABLE_FAIL")),
            "flaky": len(flaky),
            "insufficient": len(self.cases) - len(classified),
            "unknown_trials": sum(case.unknown for case in self.cases),
            "errored_trials": sum(case.errored for case in self.cases),
            "flake_rate": _mean(case.stability == "FLAKY" for case in classified),
            f"mean_pass@{self.k}": _mean(case.pass_at_k for case in classified),
            f"mean_pass^{self.k}": _mean(case.pass_hat_k for case in classified),
        }

    def as_json(self) -> dict[str, Json]:
        return {
            "verdict": self.verdict,
            "k": self.k,
            "min_trials": self.min_trials,
            "summary": self.summary,
            "failures_by_trial": self.failures_by_trial,
            "trial_order_warning": self.order_warning,
            "critical_flaky_must_fix": self.must_fix,
            "quarantine_candidates": self.stubs,
            "notes": self.notes,
            "cases": [
                {
                    "case_id": case.case_id,
                    "trials": case.trials,
                    "passed": case.passed,
                    "unknown": case.unknown,
                    "errored": case.errored,
                    "class": case.stability,
                    "critical": case.critical,
                    "pass_rate": _rate(case.pass_rate) if case.trials else None,
                    "wilson_95": [_rate(end) for end in case.wilson_95],
                    f"pass@{self.k}": _rate(case.pass_at_k),
                    f"pass^{self.k}": _rate(case.pass_hat_k),
                }
                for case in self.cases
            ],
        }


def find_flakes(
    trials: Sequence[Trial], *, k: int = 3, min_trials: int = 3, notes: Sequence[str] = ()
) -> FlakeReport:
    """Classify each case by its trials, the errored ones aside."""
    if not trials:
        raise InputError("no case was evaluated: there are no trials")
    notes = [*notes, *pooling_notes(trials)]
    if lost := [trial.name for trial in trials if trial.errored]:
        amount = pluralize(len(lost), "errored trial")
        notes.append(f"{amount} left out, {describe_errors(trials)}: {names(lost)}")
    failures = Counter(trial.trial for trial in trials if not (trial.passed or trial.errored))
    numbers = sorted({trial.trial for trial in trials if trial.trial is not None})
    return FlakeReport(
        k=k,
        min_trials=min_trials,
        cases=[_classify(own, k, min_trials) for own in by_case(trials).values()],
        failures_by_trial={number: failures[number] for number in numbers},
        notes=notes,
    )


def _classify(trials: Sequence[Trial], k: int, min_trials: int) -> CaseStability:
    outcomes = Counter(trial.passed for trial in trials if not trial.errored)
    n, c, unknown = outcomes.total(), outcomes[True], outcomes[None]
    stability: Stability = "STABLE_PASS" if c == n else "FLAKY" if c else "STABLE_FAIL"
    return CaseStability(
        case_id=trials[0].case_id,
        trials=n,
        passed=c,
        unknown=unknown,
        errored=len(trials) - n,
        stability="INSUFFICIENT_TRIALS" if n - unknown < min_trials else stability,
        critical=any(trial.critical for trial in trials),
        pass_rate=c / n if n else 0,
        wilson_95=wilson(c, n) if n else (0, 1),
        pass_at_k=pass_at_k(n, c, k),
        pass_hat_k=pass_hat_k(n, c, k),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _rate(sum(known) / len(known)) if known else None


def _rate(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
