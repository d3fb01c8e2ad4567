"""Sequential tests that confirm or clear a case that looks worse, on fresh pairs of trials.

Each case has an e-value, which starts at 1 and is multiplied after each pair. If nothing changed,
its expected value never grows, so it reaches a limit L with a chance of at most 1/L.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final, NamedTuple

from spangate.gating.trials import Trial

MAX_RETESTS: Final = 15  # pairs, of one case

_CLEARING_E_VALUE: Final = 1 / 3


class RetestRule(NamedTuple):
    """The factor for each way in which a pair can end, and the e-value that confirms a drop."""

    only_baseline_passed: float
    only_candidate_passed: float
    tie: float
    confirming_e_value: float


# Two pairs that only the baseline passes confirm it, however many ties lie between them.
CRITICAL_RULE: Final = RetestRule(1.8, 0.2, 1, confirming_e_value=3)


def make_collapse_rule(suspects: int) -> RetestRule:
    """Return the rule for cases that may have collapsed, which adds at most 0.5% false blocks."""
    return RetestRule(3, 0, 0.5, confirming_e_value=200 * suspects)


class Retests:
    """The state of one rule's test on each of some cases."""

    def __init__(self, case_ids: Iterable[str] = (), rule: RetestRule = CRITICAL_RULE) -> None:
        self._rule = rule
        self.e_values = dict.fromkeys(case_ids, 1.0)
        self.pairs = dict.fromkeys(self.e_values, 0)  # how many each case has had

    @property
    def confirmed(self) -> list[str]:
        """The cases whose drop the fresh pairs have confirmed."""
        return [case for case, e in self.e_values.items() if e >= self._rule.confirming_e_value]

    @property
    def undecided(self) -> list[str]:
        """The cases that are neither confirmed nor cleared."""
        limit = self._rule.confirming_e_value
        return [case for case, e in self.e_values.items() if _CLEARING_E_VALUE <= e < limit]

    def is_complete(self, case_id: str) -> bool:
        """Return whether a case's test has ended, with a decision or after enough pairs."""
        is_decided = case_id in self.e_values and case_id not in self.undecided
        return is_decided or 2 * self.pairs.get(case_id, 0) > MAX_RETESTS

    def record(self, case_id: str, baseline: Trial, candidate: Trial) -> None:
        """Weigh a case's next pair, unless a trial was lost or the baseline's is unknown."""
        if baseline.passed is None or candidate.errored:
            return
        rule = self._rule
        factor = rule.only_baseline_passed if baseline.passed else rule.only_candidate_passed
        self.e_values[case_id] *= rule.tie if baseline.passed == bool(candidate.passed) else factor
        self.pairs[case_id] += 1
