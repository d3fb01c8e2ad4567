"""The sliding window of recent runs, and the baseline before it.

Both are cut into time slots that hold counts, so memory does not grow with the number of runs.
The results table cannot do this job: the server must also remove runs, and it counts runs whose
cards it no longer holds.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Final

from spangate.alerts.conditions import (
    ALERT_CODES,
    MIN_COMPARED_RUNS,
    Alert,
    AlertPolicy,
    check_conditions,
)
from spangate.alerts.run_counts import RunCounts, Weight
from spangate.results.table import ResultsTable
from spangate.scoring.card import Card
from spangate.suite import Suite

_SLOTS_PER_WINDOW: Final = 60
_SLOTS_PER_BASELINE: Final = 168

_Slots = defaultdict[tuple[str | None, int], RunCounts]  # by task type and the slot's end time
_Totals = defaultdict[str | None, RunCounts]  # by task type


def find_alerts(
    cards: Sequence[Card], policy: AlertPolicy | None = None, *, suite: Suite | None = None
) -> list[Alert]:
    """Return the alerts on these runs, with the window counted back from the newest of them."""
    return SlidingWindow.from_cards(cards, policy or AlertPolicy(), suite or Suite()).find_alerts()


class SlidingWindow:
    """Counts the runs in the latest window and in the baseline, and slides one slot at a time."""

    def __init__(self, policy: AlertPolicy, suite: Suite, now_ns: int) -> None:
        self.policy, self._suite = policy, suite
        self.now_ns = self._origin_ns = now_ns  # slots are aligned with the origin
        self._window_ns = int(policy.window_s * 1e9)
        self._baseline_ns = int(policy.baseline_s * 1e9)
        self._recent: _Slots = defaultdict(RunCounts)
        self._baseline: _Slots = defaultdict(RunCounts)

    @classmethod
    def from_cards(cls, cards: Sequence[Card], policy: AlertPolicy, suite: Suite) -> SlidingWindow:
        """Return a window that holds these runs and ends with the newest of them."""
        last: Iterable[Card] = cards
        if isinstance(cards, ResultsTable):  # which is slow to read twice
            last = cards.order_by("start_ns + trunc(coalesce(duration_s, 0) * 1e9)::HUGEINT DESC")[
                :1
            ]
        window = cls(policy, suite, max(filter(None, map(Card.compute_end_ns, last)), default=0))
        for card in cards:
            window.add(card)
        return window

    @property
    def baseline_start_ns(self) -> int:
        """Return when the baseline starts. Runs that ended earlier affect no alert."""
        return self.now_ns - self._window_ns - self._baseline_ns

    def add(self, card: Card) -> None:
        """Count a run in the slot in which it ended."""
        self._update(card, 1)

    def remove(self, card: Card) -> None:
        """Remove a card that was added, for example because a late span has changed it."""
        self._update(card, -1)

    def advance(self, now_ns: int) -> None:
        """Slide forward to this time: old slots join the baseline, and its oldest are dropped."""
        self.now_ns = max(self.now_ns, now_ns)
        for task_type, end_ns in list(self._recent):
            if end_ns <= self.now_ns - self._window_ns:
                counts = self._recent.pop((task_type, end_ns))
                self._get_baseline_slot(task_type, end_ns).merge(counts)
        for task_type, end_ns in list(self._baseline):
            if end_ns <= self.baseline_start_ns:
                del self._baseline[task_type, end_ns]

    def find_alerts(self) -> list[Alert]:
        """Return the alerts that fire now, in order of code and task type."""
        recent, baseline = self._sum_slots()
        alerts = [
            alert
            for task_type, counts in recent.items()
            for alert in check_conditions(task_type, counts, baseline[task_type])
        ]
        return sorted(alerts, key=lambda each: (ALERT_CODES.index(each.code), each.task_type or ""))

    def count_runs(self) -> tuple[int, int]:
        """Return the number of runs in the window and in the baseline."""
        return (
            sum(counts.runs for counts in self._recent.values()),
            sum(counts.runs for counts in self._baseline.values()),
        )

    def list_notes(self) -> list[str]:
        """Say what could not be checked, so that no alerts is not mistaken for no problems."""
        recent, baseline = self._sum_slots()
        notes = []
        if without_baseline := sum(
            counts.runs
            for task_type, counts in recent.items()
            if baseline[task_type].runs < MIN_COMPARED_RUNS
        ):
            notes.append(
                f"Runs whose task type has fewer than {MIN_COMPARED_RUNS} runs in the baseline, "
                f"too few to detect a rise: {without_baseline:,}."
            )
        if unpriced := sum(counts.unpriced for counts in recent.values()):
            notes.append(f"Runs of unknown cost, which the cap could not check: {unpriced:,}.")
        unknown = sum((counts.unknown_scores for counts in recent.values()), Counter[str]())
        for name, runs in sorted(unknown.items()):
            notes.append(f"Runs in which the score {name} is unknown: {runs:,}.")
        return notes

    def _update(self, card: Card, weight: Weight) -> None:
        # A long run counts from its end, as it cannot be graded earlier.
        ended_ns = card.compute_end_ns() or self._origin_ns
        if ended_ns <= self.baseline_start_ns:
            return
        task_type = card.labels.get("task_type")
        end_ns = _round_up(ended_ns, self._origin_ns, self._window_ns // _SLOTS_PER_WINDOW)
        if end_ns > self.now_ns - self._window_ns:
            counts = self._recent[task_type, end_ns]
        else:
            counts = self._get_baseline_slot(task_type, end_ns)
        caps = (self.policy.max_cost, self._suite.case(card.case_id).budget.max_cost)
        counts.update(card, min((cap for cap in caps if cap is not None), default=None), weight)

    def _get_baseline_slot(self, task_type: str | None, time_ns: int) -> RunCounts:
        width_ns = self._baseline_ns // _SLOTS_PER_BASELINE
        end_ns = _round_up(time_ns, self._origin_ns - self._window_ns, width_ns)
        return self._baseline[task_type, end_ns]

    def _sum_slots(self) -> tuple[_Totals, _Totals]:
        """Return the counts of the window and of the baseline."""
        # A sender's clock may be a little ahead, but a run dated next year must not fire all year.
        until_ns = self.now_ns + self._window_ns
        return (
            _sum_by_task_type(self._recent, until_ns),
            _sum_by_task_type(self._baseline, until_ns + self._baseline_ns),
        )


def _round_up(time_ns: int, origin_ns: int, width_ns: int) -> int:
    """Return the end of the slot that holds this time."""
    return time_ns + (origin_ns - time_ns) % width_ns


def _sum_by_task_type(slots: _Slots, until_ns: int) -> _Totals:
    totals: _Totals = defaultdict(RunCounts)
    for (task_type, end_ns), counts in slots.items():
        if end_ns <= until_ns:
            totals[task_type].merge(counts)
    return totals
