"""Sorts cards into slots of time, so that a window can slide over any number of runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Final

from spangate.alerts.conditions import (
    ALERT_CODES,
    MIN_COMPARED_RUNS,
    Alert,
    AlertPolicy,
    check_conditions,
)
from spangate.alerts.run_counts import RunCounts
from spangate.scoring.card import Card
from spangate.suite import Suite

_WINDOW_SLOTS: Final = 60
_BASELINE_SLOTS: Final = 168

_Slots = defaultdict[tuple[str | None, int], RunCounts]  # by task type, and the slot's last moment
_Totals = defaultdict[str | None, RunCounts]


def find_alerts(
    cards: Sequence[Card], policy: AlertPolicy | None = None, *, suite: Suite | None = None
) -> list[Alert]:
    """The alerts on these runs, with the window counted back from the newest of them."""
    return SlidingWindow.over(cards, policy or AlertPolicy(), suite or Suite()).alerts()


class SlidingWindow:
    """Holds counts, not runs. As time advances, the window slides a sixtieth of itself a step."""

    def __init__(self, policy: AlertPolicy, suite: Suite, now_ns: int) -> None:
        self.policy, self._suite = policy, suite
        self._origin = self.now_ns = now_ns
        self._window, self._baseline = int(policy.window_s * 1e9), int(policy.baseline_s * 1e9)
        self._recent: _Slots = defaultdict(RunCounts)
        self._earlier: _Slots = defaultdict(RunCounts)

    @classmethod
    def over(cls, cards: Sequence[Card], policy: AlertPolicy, suite: Suite) -> SlidingWindow:
        watch = cls(policy, suite, max(filter(None, map(_ended_ns, cards)), default=0))
        for card in cards:
            watch.add(card)
        return watch

    @property
    def horizon_ns(self) -> int:
        """Runs that ended earlier bear on no alert."""
        return self.now_ns - self._window - self._baseline

    def add(self, card: Card) -> None:
        self._count(card, 1)

    def remove(self, card: Card) -> None:
        """Take back a card that was added, as when a late span has changed it."""
        self._count(card, -1)

    def advance(self, now_ns: int) -> None:
        self.now_ns = max(self.now_ns, now_ns)
        for task_type, end in list(self._recent):
            if end <= self.now_ns - self._window:
                self._baseline_slot(task_type, end).absorb(self._recent.pop((task_type, end)))
        for task_type, end in list(self._earlier):
            if end <= self.horizon_ns:
                del self._earlier[task_type, end]

    def alerts(self) -> list[Alert]:
        recent, before = self._totals()
        found = [
            alert
            for task_type, tally in recent.items()
            for alert in check_conditions(task_type, tally, before[task_type])
        ]
        return sorted(
            found, key=lambda alert: (ALERT_CODES.index(alert.code), alert.task_type or "")
        )

    def runs(self) -> tuple[int, int]:
        """How many lie in the window, and how many in the baseline."""
        recent, earlier = (sum(t.runs for t in s.values()) for s in (self._recent, self._earlier))
        return recent, earlier

    def notes(self) -> list[str]:
        """What could not be checked, so that silence is not taken for health."""
        recent, before = self._totals()
        notes = []
        if new := sum(
            t.runs for name, t in recent.items() if before[name].runs < MIN_COMPARED_RUNS
        ):
            notes.append(
                f"Runs whose task type has under {MIN_COMPARED_RUNS} runs in the baseline, "
                f"so that no rise can show: {new:,}."
            )
        if unpriced := sum(tally.unpriced for tally in recent.values()):
            notes.append(f"Runs of unknown cost, which the cap could not check: {unpriced:,}.")
        return notes

    def _totals(self) -> tuple[_Totals, _Totals]:
        # A sender's clock may be a little ahead, but a run dated next year must not fire all year.
        until = self.now_ns + self._window
        return _by_task_type(self._recent, until), _by_task_type(
            self._earlier, until + self._baseline
        )

    def _count(self, card: Card, weight: int) -> None:
        ended = _ended_ns(card) or self._origin
        if ended <= self.horizon_ns:
            return
        task_type = card.labels.get("task_type")
        end = _slot_end(ended, self._origin, self._window // _WINDOW_SLOTS)
        if end > self.now_ns - self._window:
            tally = self._recent[task_type, end]
        else:
            tally = self._baseline_slot(task_type, end)
        caps = (self.policy.max_cost, self._suite.case(card.case_id).budget.max_cost)
        tally.count(card, min((cap for cap in caps if cap is not None), default=None), weight)

    def _baseline_slot(self, task_type: str | None, moment: int) -> RunCounts:
        width = self._baseline // _BASELINE_SLOTS
        return self._earlier[task_type, _slot_end(moment, self._origin - self._window, width)]


def _ended_ns(card: Card) -> int | None:
    """A long run belongs to the hour in which it ended: only then can it be graded."""
    return card.start_ns and card.start_ns + int((card.duration_s or 0) * 1e9)


def _slot_end(moment: int, origin: int, width: int) -> int:
    return moment + (origin - moment) % width


def _by_task_type(slots: _Slots, until: int) -> _Totals:
    totals: _Totals = defaultdict(RunCounts)
    for (task_type, end), tally in slots.items():
        if end <= until:
            totals[task_type].absorb(tally)
    return totals
