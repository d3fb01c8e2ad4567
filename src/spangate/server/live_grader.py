"""Grades a store's runs as they end, and holds the newest cards and the firing alerts."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import suppress
from itertools import count, takewhile
from typing import Final

import msgspec

from spangate.alerts import Alert, AlertPolicy, SlidingWindow
from spangate.errors import InputError
from spangate.scoring.card import Card
from spangate.scoring.cross_trial_findings import finalize_cards
from spangate.scoring.grader import GradedRun, Grader
from spangate.server.live_judge import LiveJudge
from spangate.server.run_queue import RunQueue
from spangate.sources.lookup import RunLookup
from spangate.sources.partition import Partition
from spangate.sources.source_set import SourceSet
from spangate.store import Store
from spangate.suite import Judge, Suite
from spangate.trajectory import Run

MAX_LIVE_RUNS: Final = 10_000
MAX_EVICTED_CARDS: Final = 1_000_000
_MAX_ALERT_CHECK_SHARE: Final = 0.02  # of the grading thread's time

OnGraded = Callable[[Card, list[Card]], None]  # takes a card, and the cards that it replaces


class LiveGrader:
    """Holds the cards of the newest `max_runs` runs. Older runs still count in alerts.

    One thread calls `step` in a loop, and any thread may read:

    - `alerts` are those that fire now.
    - `is_loading` is true while the backlog is graded: the runs that the store had at the start.
    - `has_older_runs` is true if the store holds runs that `get_cards` leaves out.
    - `version` changes whenever the cards, `alerts` or `is_loading` do.
    """

    def __init__(
        self,
        store: Store,
        suite: Suite | None = None,
        policy: AlertPolicy | None = None,
        *,
        max_runs: int = MAX_LIVE_RUNS,
        quiet_s: float = 60.0,
        clock: Callable[[], float] = time.time,
        judge: Judge | None = None,
        judge_sample_rate: float = 1.0,
        lists_features: bool = False,
    ) -> None:
        self.store, self.suite, self.policy = store, suite or Suite(), policy or AlertPolicy()
        self.alerts: list[Alert] = []
        self.version = 0
        self._max_runs, self._quiet_s, self._clock = max_runs, quiet_s, clock
        grouping = self.suite.group_sessions()
        self._sources = SourceSet([store], grouping=grouping)
        self._lookup, self._lookup_lock = RunLookup(self._sources), threading.Lock()
        self._grader = Grader(self.suite, judge=judge, lists_features=lists_features)
        self._grader.load_code()
        self.judge = LiveJudge(self._grader, store, judge_sample_rate)
        self._lock = threading.Lock()  # guards `_newest`
        self._cached_cards: tuple[int, list[Card]] = (0, [])  # with their version
        self._next_alert_check = 0.0
        self._reset()

    def _reset(self) -> None:
        self._queue = RunQueue(self.store, self._quiet_s, self._sources.grouping)
        self._backlog = _read_newest_first(self._sources)
        self._evicted = _EvictedCards()
        self._window = SlidingWindow(self.policy, self.suite, self._now_ns())
        with self._lock:
            self._newest: dict[str, GradedRun] = {}
            self.is_loading, self.has_older_runs = True, False
            self.version += 1
        self._needs_reset = False

    @property
    def pending_traces(self) -> int:
        """Return how many traces belong to runs that are still going."""
        return self._queue.pending_traces

    @property
    def unfinished(self) -> Mapping[str, str]:
        """Return the names of the latest runs that are still going, by their ids."""
        return self._queue.unfinished

    def get_cards(self) -> list[Card]:
        """Return the newest runs' cards as `evaluate` would. Callers must not change them."""
        with self._lock:
            version, cards = self._cached_cards
            if version == self.version:
                return cards
            version, newest = self.version, list(self._newest.values())
            older = self._evicted.count_unnumbered()
        cards = _continue_trial_numbers(finalize_cards(newest), newest, older)
        self._cached_cards = version, cards
        return cards

    def find_runs(self, run_ids: Iterable[str]) -> list[Run]:
        """Read these runs from the store, however old, and any that share a trace with them."""
        with self._lookup_lock:
            return self._lookup.find_runs(run_ids)

    def find_run(self, run_id: str) -> Run | None:
        """Read the run that this id, its start or its trace's id names, if it names just one."""
        with self._lookup_lock, suppress(InputError):
            return self._lookup.find_run(run_id) if run_id.strip() else None
        return None

    def grade_run(self, run: Run) -> Card:
        """Return a card for a run that `get_cards` lacks, as it is too old or still going."""
        return self._grader.grade_run(run).card

    def request_reset(self) -> None:
        """Make the next step start from scratch, as when runs were erased. Any thread may ask."""
        self._needs_reset = True

    def step(self, on_graded: OnGraded) -> bool:
        """Grade the new runs and one partition of the backlog. Return whether more is due now.

        `on_graded` is called for the new runs only.
        """
        if self._needs_reset:
            self._evicted.close()
            self._reset()
        # The queue is polled after the backlog is read, so a run that has just arrived is new.
        backlog = self._read_backlog() if self.is_loading else None
        self._grade(self._queue.poll(self._clock(), self._was_graded), on_graded)
        if backlog is not None:
            ungraded = (run for run in backlog if not self._was_graded(run.run_id))
            self._grade([run for run in ungraded if not self._queue.defer(run, self._clock())])
        elif self.is_loading:
            self._backlog.close()
            self.check_alerts()
            self.is_loading = False
            self.version += 1
        if not self.is_loading and time.monotonic() >= self._next_alert_check:
            self.check_alerts()
        return self.is_loading or self._queue.has_more

    def check_alerts(self) -> None:
        """Update `alerts`. `step` does this too, but less often the longer it takes."""
        started = time.monotonic()
        self._window.advance(self._now_ns())
        if (alerts := self._window.find_alerts()) != self.alerts:
            self.alerts = alerts
            self.version += 1
        self._next_alert_check = started + (time.monotonic() - started) / _MAX_ALERT_CHECK_SHARE

    def _read_backlog(self) -> list[Run] | None:
        """Return the next partition's runs, or None if no more matter to the cards or alerts."""
        try:
            partition = next(self._backlog, None)
        except Exception:
            self.request_reset()  # a generator that has raised would look like a finished one
            raise
        if partition is None:
            return None
        runs = list(partition.read_runs())
        newest_ns = max((run.start_ns or 0 for run in runs), default=0)
        if self.has_older_runs and 0 < newest_ns < self._window.baseline_start_ns:
            self._evicted.forget_until(newest_ns)
            return None
        return runs

    def _grade(self, runs: list[Run], on_graded: OnGraded | None = None) -> None:
        """Grade runs, and count each in place of its earlier cards.

        Without `on_graded`, the runs are from the backlog.
        """
        if not runs:
            return
        graded = {}
        for each in self._grader.grade(runs):
            self.judge.offer(each, is_new=on_graded is not None)
            graded[each.card.run_id] = GradedRun(each.card, each.actions)
        with self._lock:
            old_ids = {run.run_id: self._list_old_ids(run).difference(graded) for run in runs}
            replaced = {run_id: self._pop_cards({run_id, *old_ids[run_id]}) for run_id in graded}
            self._newest.update(graded)
            evicted = self._evict_oldest()
            self._evicted.unnumbered.update(_list_unnumbered_cases(evicted))
            self.version += 1
        for run_id, each in graded.items():
            if on_graded and self._evicted.may_have_forgotten(each.card):
                continue  # it may have been counted before, and must not count twice
            self._update_window(each.card, replaced[run_id])
            if on_graded:
                on_graded(each.card, replaced[run_id])
        self._evicted.add(evicted, self._now_ns())

    def _evict_oldest(self) -> list[Card]:
        if len(self._newest) <= self._max_runs:
            return []
        by_age = sorted(self._newest.items(), key=lambda item: item[1].card.start_ns or 0)
        self._newest, self.has_older_runs = dict(by_age[-self._max_runs :]), True
        return [each.card for _, each in by_age[: -self._max_runs]]

    def _update_window(self, card: Card, replaced: list[Card]) -> None:
        # A run with no time is left out: it would fall into the latest window at every restart.
        for old in replaced:
            if old.start_ns:
                self._window.remove(old)
        if card.start_ns:
            self._window.add(card)

    def _list_old_ids(self, run: Run) -> set[str]:
        """Return the ids that this run's spans may have been graded under.

        A late span can join two runs or split one, and a run that has no id of its own is named
        after its trace.
        """
        run_ids: set[str] = set()
        for trace_id in {span.trace_id for span in run.spans}:
            parts = (f"{trace_id}-{number}" for number in count(1))
            run_ids.update([trace_id], takewhile(self._was_graded, parts))
        return run_ids

    def _pop_cards(self, run_ids: set[str]) -> list[Card]:
        return [
            self._newest.pop(run_id).card if run_id in self._newest else self._evicted.pop(run_id)
            for run_id in filter(self._was_graded, run_ids)
        ]

    def _was_graded(self, run_id: str) -> bool:
        return run_id in self._newest or run_id in self._evicted

    def _now_ns(self) -> int:
        return int(self._clock() * 1e9)


class _EvictedCards:
    """The cards that have left memory, so that a late span can still replace its run's counts.

    They are in SQLite and not in a results table, because each is looked up and deleted by its
    id. Past `MAX_EVICTED_CARDS` the oldest are forgotten. Only one thread at a time may use this.
    """

    def __init__(self) -> None:
        self._count = self._forgotten_until_ns = 0
        self.unnumbered = Counter[str]()  # the trials without a number of their own, by case
        # With no file name, SQLite keeps a small cache in memory and the rest in a deleted file.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE cards (run_id TEXT PRIMARY KEY, start_ns INT, card BLOB)")
        self._db.execute("CREATE INDEX by_age ON cards (start_ns)")

    def __contains__(self, run_id: object) -> bool:
        return bool(self._db.execute("SELECT 1 FROM cards WHERE run_id = ?", [run_id]).fetchone())

    def add(self, cards: list[Card], now_ns: int) -> None:
        """Keep these cards. A start after `now_ns` is from a wrong clock, and counts as now."""
        rows = [
            (card.run_id, min(card.start_ns or 0, now_ns), msgspec.msgpack.encode(card))
            for card in cards
        ]
        with self._db:
            self._count += self._db.executemany("INSERT INTO cards VALUES (?, ?, ?)", rows).rowcount
            if (excess := self._count - MAX_EVICTED_CARDS) > 0:
                query = "SELECT start_ns FROM cards ORDER BY start_ns LIMIT 1 OFFSET ?"
                (until_ns,) = self._db.execute(query, [excess - 1]).fetchone()
                self._delete("start_ns <= ?", until_ns)
                self.forget_until(until_ns)

    def pop(self, run_id: str) -> Card:
        """Remove and return the card of a run that is here."""
        with self._db:
            query = "SELECT card FROM cards WHERE run_id = ?"
            (card,) = self._db.execute(query, [run_id]).fetchone()
            self._delete("run_id = ?", run_id)
        decoded = msgspec.msgpack.decode(card, type=Card)
        self.unnumbered.subtract(_list_unnumbered_cases([decoded]))
        return decoded

    def count_unnumbered(self) -> Counter[str] | None:
        """Return a copy of `unnumbered`, or None if there are older runs that it lacks."""
        return None if self._forgotten_until_ns else self.unnumbered.copy()

    def forget_until(self, start_ns: int) -> None:
        """Record that runs which started up to this time may be missing."""
        self._forgotten_until_ns = max(self._forgotten_until_ns, start_ns)

    def may_have_forgotten(self, card: Card) -> bool:
        """Return whether this run is too old to tell if it was graded before."""
        return 0 < (card.start_ns or 0) <= self._forgotten_until_ns

    def close(self) -> None:
        """Delete the database."""
        self._db.close()

    def _delete(self, condition: str, value: object) -> None:
        self._count -= self._db.execute(f"DELETE FROM cards WHERE {condition}", [value]).rowcount


def _list_unnumbered_cases(cards: Iterable[Card]) -> list[str]:
    return [card.case_id for card in cards if card.case_id is not None and card.trial is None]


def _continue_trial_numbers(
    cards: list[Card], graded: Iterable[GradedRun], older: Counter[str] | None
) -> list[Card]:
    """Number trials on from those that have left memory, or not at all if that count is unknown."""
    if older is None or older:
        unnumbered = {each.card.run_id for each in graded if each.card.trial is None}
        for card in cards:  # `finalize_cards` has made copies of these
            if card.run_id in unnumbered and card.case_id is not None and card.trial:
                card.trial = None if older is None else card.trial + older[card.case_id]
    return cards


def _read_newest_first(sources: SourceSet) -> Generator[Partition]:
    with sources.open_partitions() as partitions:
        yield from reversed(partitions)
