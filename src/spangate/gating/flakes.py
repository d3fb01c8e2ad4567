"""Finds flaky cases: those that pass some trials and fail others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from spangate.errors import ExitCode, InputError
from spangate.gating.errored_trials import note_errored_trials
from spangate.gating.quarantine import STUB_BLANKS
from spangate.gating.trials import Trial, group_by_case, note_pooled_agents
from spangate.jsonutil import Json
from spangate.stats import pass_at_k, pass_hat_k, wilson

Stability: TypeAlias = Literal["INSUFFICIENT_TRIALS", "STABLE_PASS", "STABLE_FAIL", "FLAKY"]

_EXIT_CODES: Final = {
    "STABLE": ExitCode.OK,
    "FLAKY_CASES": ExitCode.WARNING,
    "REFUSED_INSUFFICIENT_TRIALS": ExitCode.BLOCK,
}
_MIN_FOR_ORDER_WARNING: Final = 3  # trial numbers, and failures


class CaseStability(Struct, frozen=True, kw_only=True):
    """One case's counts, class and estimated pass rates."""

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
    """The stability of every case, and the verdict of `spangate flakes`."""

    k: int
    min_trials: int
    cases: Sequence[CaseStability]
    failures_by_trial: dict[int, int]  # by trial number, in order
    notes: Sequence[str] = ()

    def select(self, *classes: Stability) -> list[CaseStability]:
        """Return the cases of these classes."""
        return [case for case in self.cases if case.stability in classes]

    @property
    def verdict(self) -> str:
        """STABLE, FLAKY_CASES or REFUSED_INSUFFICIENT_TRIALS."""
        if self.select("INSUFFICIENT_TRIALS"):
            return "REFUSED_INSUFFICIENT_TRIALS"
        return "FLAKY_CASES" if self.select("FLAKY") else "STABLE"

    @property
    def exit_code(self) -> ExitCode:
        """The code that `spangate flakes` exits with."""
        return _EXIT_CODES[self.verdict]

    @property
    def must_fix(self) -> list[str]:
        """The ids of the flaky cases that are critical, and so cannot be quarantined."""
        return [case.case_id for case in self.select("FLAKY") if case.critical]

    @property
    def stubs(self) -> list[dict[str, Json]]:
        """Quarantine entries for the other flaky cases. They block until someone fills them in."""
        blanks = dict.fromkeys(STUB_BLANKS, "")
        return [
            {"case_id": case.case_id, **blanks, "observed_pass_rate": _round(case.pass_rate)}
            for case in self.select("FLAKY")
            if not case.critical
        ]

    @property
    def order_warning(self) -> str | None:
        """A warning if all failures are in the later half of the trials."""
        numbers, failures = list(self.failures_by_trial), list(self.failures_by_trial.values())
        half = len(numbers) // 2
        if min(len(numbers), sum(failures)) < _MIN_FOR_ORDER_WARNING or any(failures[:half]):
            return None
        return (
            f"none of the {sum(failures)} failures comes before trial {numbers[half]}, "
            "so one trial may be leaving state behind for the next"
        )

    @property
    def summary(self) -> dict[str, Json]:
        """The counts and means over all cases, as the JSON has them."""
        classified = self.select("STABLE_PASS", "STABLE_FAIL", "FLAKY")
        counts = Counter(case.stability for case in self.cases)
        return {
            "cases": len(self.cases),
            "classified": len(classified),
            "stable_pass": counts["STABLE_PASS"],
            "stable_fail": counts["STABLE_FAIL"],
            "flaky": counts["FLAKY"],
            "insufficient": counts["INSUFFICIENT_TRIALS"],
            "unknown_trials": sum(case.unknown for case in self.cases),
            "errored_trials": sum(case.errored for case in self.cases),
            "flake_rate": _average(case.stability == "FLAKY" for case in classified),
            f"mean_pass@{self.k}": _average(case.pass_at_k for case in classified),
            f"mean_pass^{self.k}": _average(case.pass_hat_k for case in classified),
        }

    def as_json(self) -> dict[str, Json]:
        """Return the value that `flakes --output json` prints."""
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
                    "pass_rate": _round(case.pass_rate) if case.trials else None,
                    "wilson_95": [_round(end) for end in case.wilson_95],
                    f"pass@{self.k}": _round(case.pass_at_k),
                    f"pass^{self.k}": _round(case.pass_hat_k),
                }
                for case in self.cases
            ],
        }


def find_flakes(
    trials: Sequence[Trial], *, k: int = 3, min_trials: int = 3, notes: Sequence[str] = ()
) -> FlakeReport:
    """Classify each case by its trials. Errored ones are left out, and unknown ones fail."""
    if not trials:
        raise InputError("no case was evaluated: there are no trials")
    failures = Counter(trial.trial for trial in trials if not (trial.passed or trial.errored))
    numbers = sorted({trial.trial for trial in trials if trial.trial is not None})
    return FlakeReport(
        k=k,
        min_trials=min_trials,
        cases=[_classify_case(own, k, min_trials) for own in group_by_case(trials).values()],
        failures_by_trial={number: failures[number] for number in numbers},
        notes=[*notes, *note_pooled_agents(trials), *note_errored_trials(trials)],
    )


def _classify_case(trials: Sequence[Trial], k: int, min_trials: int) -> CaseStability:
    verdicts = Counter(trial.passed for trial in trials if not trial.errored)
    total, passed, unknown = verdicts.total(), verdicts[True], verdicts[None]
    stability: Stability
    if total - unknown < min_trials:
        stability = "INSUFFICIENT_TRIALS"
    else:
        stability = "STABLE_PASS" if passed == total else "FLAKY" if passed else "STABLE_FAIL"
    return CaseStability(
        case_id=trials[0].case_id,
        trials=total,
        passed=passed,
        unknown=unknown,
        errored=len(trials) - total,
        stability=stability,
        critical=any(trial.critical for trial in trials),
        pass_rate=passed / total if total else 0,
        wilson_95=wilson(passed, total) if total else (0, 1),
        pass_at_k=pass_at_k(total, passed, k),
        pass_hat_k=pass_hat_k(total, passed, k),
    )


def _average(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return _round(sum(known) / len(known)) if known else None


def _round(rate: float | None) -> float | None:
    return None if rate is None else round(rate, 3)
