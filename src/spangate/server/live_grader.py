"""Keeps the cards that have left memory, so that a late span replaces its run's count."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Callable, Generator
from copy import copy
from itertools import count, takewhile
from typing import Final

import msgspec

from spangate.alerts import Alert, AlertPolicy, SlidingWindow
from spangate.scoring.card import Card
from spangate.scoring.grader import Graded, Grader, settled
from spangate.server.run_queue import RunQueue
from spangate.sources.runs import Partition, RunLookup, pieces_of
from spangate.sources.source_set import SourceSet
from spangate.store import Store
from spangate.suite import Suite
from spangate.trajectory import Run

MAX_CARDS: Final = 1_000_000

_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(Card).decode


class EvictedCards:
    """Cards by run id, in a temporary database that goes with the process. For one thread.

    Past `max_cards` the oldest are forgotten. None of those started after `forgotten_ns`.
    """

    def __init__(self, max_cards: int = MAX_CARDS) -> None:
        self._room, self.forgotten_ns = max_cards, 0
        # With no name, SQLite keeps a small cache in memory and the rest in a deleted file.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE cards (run_id TEXT PRIMARY KEY, start_ns INT, card BLOB)")
        self._db.execute("CREATE INDEX by_age ON cards (start_ns)")

    def __contains__(self, run_id: object) -> bool:
        return bool(self._db.execute("SELECT 1 FROM cards WHERE run_id = ?", [run_id]).fetchone())

    def add(self, cards: list[Card], now_ns: int) -> None:
        """Keep these cards. A start after `now_ns` is from a wrong clock, and counts as now."""
        rows = [(card.run_id, min(card.start_ns or 0, now_ns), _encode(card)) for card in cards]
        with self._db:
            self._room -= self._db.executemany("INSERT INTO cards VALUES (?, ?, ?)", rows).rowcount
            if self._room < 0:
                query = "SELECT start_ns FROM cards ORDER BY start_ns LIMIT 1 OFFSET ?"
                (until,) = self._db.execute(query, [-self._room - 1]).fetchone()
                dropped = self._db.execute("DELETE FROM cards WHERE start_ns <= ?", [until])
                self._room += dropped.rowcount
                self.forgotten_ns = max(self.forgotten_ns, until)

    def pop(self, run_id: str) -> Card:
        """Remove and return the card of a run that is here."""
        with self._db:
            query = "SELECT card FROM cards WHERE run_id = ?"
            (card,) = self._db.execute(query, [run_id]).fetchone()
            self._room += self._db.execute("DELETE FROM cards WHERE run_id = ?", [run_id]).rowcount
        return _decode(card)

    def close(self) -> None:
        """Delete the database."""
        self._db.close()


# MERGED What the server knows now: the newest runs' cards, and the alerts that fire.
# MERGED
# MERGED One thread calls `step` again and again. Any thread may read.


MAX_LIVE_RUNS: Final = 10_000
QUIET_S: Final = 60.0
_ALERTS_SHARE: Final = 0.02  # of the time, at most, goes into checking them

OnGraded = Callable[[Card, list[Card]], None]  # a card, and those that it replaces


class LiveGrader:
    """Holds the cards of the newest `most_runs` runs; older ones still count in alerts.

    `version` changes whenever `cards()`, `alerts` or `loading` does. `loading` is true while the
    store is first being graded, the newest runs first. `partial` says that the store holds
    older runs than `cards()` gives; `run` and `card` reach those too.
    """

    def __init__(
        self,
        store: Store,
        suite: Suite | None = None,
        policy: AlertPolicy | None = None,
        *,
        most_runs: int = MAX_LIVE_RUNS,
        quiet_s: float = QUIET_S,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.store, self.suite, self.policy = store, suite or Suite(), policy or AlertPolicy()
        self.most_runs, self._quiet_s, self._clock = most_runs, quiet_s, clock
        self.version, self.loading, self.partial = 0, True, False
        self.alerts: list[Alert] = []
        self._grader = Grader(self.suite)
        self._held: dict[str, Graded] = {}
        self._lock = threading.Lock()
        self._outdated, self._alerts_due = False, 0.0
        self._finder, self._finding = RunLookup(store), threading.Lock()
        self._settled: tuple[int, list[Card]] = (0, [])
        self._follower: RunQueue
        self._backlog: Generator[Partition]
        self._older: EvictedCards
        self._reset()

    def cards(self) -> list[Card]:
        """As `evaluate` gives them, in order of case and trial. Not to be changed."""
        with self._lock:
            version, cards = self._settled
            if version == self.version:
                return cards
            version, held = self.version, list(self._held.values())
        cards = settled([Graded(copy(each.card), each.conduct) for each in held])
        self._settled = version, cards
        return cards

    def run(self, run_id: str) -> Run | None:
        """The run with exactly this id, from the store, however old it is."""
        with self._finding:
            return next((run for run in self._finder.runs([run_id]) if run.run_id == run_id), None)

    def card(self, run: Run) -> Card:
        """Its card among `cards()` or, if it is too old or still under way, a fresh one."""
        held = (card for card in self.cards() if card.run_id == run.run_id)
        return next(held, None) or next(self._grader.grade([run])).card

    @property
    def waiting(self) -> int:
        """The traces of runs that are under way."""
        return self._follower.waiting

    def refresh(self) -> None:
        """Step until all that is due has been graded."""
        while self.step():
            pass
        self._check_alerts()

    def step(self, on_graded: OnGraded = lambda card, replaced: None) -> bool:
        """Grade what is new, and a piece of the backlog. True if more is due at once."""
        if self._outdated:
            self._older.close()
            self._reset()
        # In this order, so that a run which has just arrived counts as new and not as stored.
        stored = self._next_piece() if self.loading else None
        self._grade(self._follower.look(self._clock(), self._was_graded), on_graded)
        if stored is not None:
            unseen = (run for run in stored if not self._was_graded(run.run_id))
            self._grade([run for run in unseen if not self._follower.defer(run, self._clock())])
        elif self.loading:
            self._backlog.close()
            self._check_alerts()
            self.loading = False
            self.version += 1
        if not self.loading and time.monotonic() >= self._alerts_due:
            self._check_alerts()
        return self.loading or self._follower.behind

    def start_over(self) -> None:
        """Have the next step forget all, as when runs were erased. Any thread may ask."""
        self._outdated = True

    def _reset(self) -> None:
        self._follower = RunQueue(self.store, self._quiet_s)
        self._backlog, self._older = _newest_first(self.store), EvictedCards()
        self._watch = SlidingWindow(self.policy, self.suite, int(self._clock() * 1e9))
        with self._lock:
            self._held, self.loading, self.partial = {}, True, False
            self.version += 1
        self._outdated = False

    def _next_piece(self) -> list[Run] | None:
        """None at the store's end, or where neither the cards nor the baseline reach further."""
        try:
            piece = next(self._backlog, None)
        except Exception:
            self.start_over()  # a generator that has raised would pass for one that is done
            raise
        if piece is None:
            return None
        runs = list(piece.runs())
        newest = max((run.start_ns or 0 for run in runs), default=0)
        if self.partial and 0 < newest < self._watch.horizon_ns:
            self._older.forgotten_ns = max(self._older.forgotten_ns, newest)
            return None
        return runs

    def _was_graded(self, run_id: str) -> bool:
        return run_id in self._held or run_id in self._older

    def _grade(self, runs: list[Run], on_graded: OnGraded | None = None) -> None:
        """Without `on_graded`, the runs are from the backlog."""
        if not runs:
            return
        graded = {each.card.run_id: each for each in self._grader.grade(runs)}
        with self._lock:
            others = {run.run_id: self._former_names(run).difference(graded) for run in runs}
            replaced = {name: self._take_cards({name, *others[name]}) for name in graded}
            self._held.update(graded)
            leaving = []
            if len(self._held) > self.most_runs:
                by_age = sorted(self._held.items(), key=lambda item: item[1].card.start_ns or 0)
                self._held, self.partial = dict(by_age[-self.most_runs :]), True
                leaving = [each.card for _, each in by_age[: -self.most_runs]]
            self.version += 1
        for name, each in graded.items():
            is_forgotten = 0 < (each.card.start_ns or 0) <= self._older.forgotten_ns
            if not (on_graded and is_forgotten):  # or else it may have been counted before
                self._count(each.card, replaced[name], on_graded)
        self._older.add(leaving, int(self._clock() * 1e9))

    def _count(self, card: Card, replaced: list[Card], on_graded: OnGraded | None) -> None:
        # A run with no time would fall into the latest window anew at each restart.
        for former in replaced:
            if former.start_ns:
                self._watch.remove(former)
        if card.start_ns:
            self._watch.add(card)
        if on_graded:
            on_graded(card, replaced)

    def _take_cards(self, names: set[str]) -> list[Card]:
        return [
            self._held.pop(name).card if name in self._held else self._older.pop(name)
            for name in filter(self._was_graded, names)
        ]

    def _former_names(self, run: Run) -> set[str]:
        """A late span can join two runs or part one, and a foreign run is named by its trace."""
        names: set[str] = set()
        for trace_id in {span.trace_id for span in run.spans}:
            parts = (f"{trace_id}-{number}" for number in count(1))
            names.update([trace_id], takewhile(self._was_graded, parts))
        return names

    def _check_alerts(self) -> None:
        started = time.monotonic()
        self._watch.advance(int(self._clock() * 1e9))
        if (alerts := self._watch.alerts()) != self.alerts:
            self.alerts = alerts
            self.version += 1
        self._alerts_due = started + (time.monotonic() - started) / _ALERTS_SHARE


def _newest_first(store: Store) -> Generator[Partition]:
    with pieces_of(SourceSet([store])) as pieces:
        yield from reversed(pieces)
