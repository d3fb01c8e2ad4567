"""Exports the verdict and scores of each run that arrives, and again whenever they change."""

from __future__ import annotations

import logging
import threading
from itertools import islice
from typing import Final

from spangate.otlp.destination import PermanentSendError, RetryableSendError
from spangate.results.export import RUNS_PER_REQUEST, VerdictExporter, list_events
from spangate.scoring.card import Card

MAX_WAITING_CARDS: Final = 20_000  # while the back end is down

_NOT_EXPORTED: Final = "Runs that were not exported: %d. `spangate export` sends them"
_log: Final = logging.getLogger("spangate")


class LiveExporter:
    """The grading thread calls `offer`, and a thread of its own calls `step`."""

    def __init__(self, exporter: VerdictExporter) -> None:
        self._exporter, self._lock = exporter, threading.Lock()
        self._waiting: dict[str, Card] = {}  # by run id, the oldest first
        self._dropped = 0

    def offer(self, card: Card, replaced: list[Card]) -> None:
        """Take a card, unless it says what the one that it replaces did."""
        if replaced and list_events(card) in map(list_events, replaced):
            return
        with self._lock:
            self._waiting[card.run_id] = card
            if len(self._waiting) > MAX_WAITING_CARDS:
                del self._waiting[next(iter(self._waiting))]
                self._dropped += 1

    def step(self) -> bool:
        """Send one batch, and return whether more are waiting. After an outage it is sent again."""
        with self._lock:
            batch = list(islice(self._waiting.values(), RUNS_PER_REQUEST))
            dropped, self._dropped = self._dropped, 0
        if dropped:
            _log.warning(_NOT_EXPORTED, dropped)
        try:
            if batch:
                self._exporter.send(batch)
        except PermanentSendError:
            self._remove(batch)
            _log.warning(_NOT_EXPORTED, len(batch))
            raise
        self._remove(batch)
        return bool(self._waiting)

    def close(self) -> None:
        """Send what is left while the back end takes it, and say how much was not."""
        try:
            while self.step():
                pass
        except (PermanentSendError, RetryableSendError):
            if self._waiting:
                _log.warning(_NOT_EXPORTED, len(self._waiting))

    def _remove(self, sent: list[Card]) -> None:
        with self._lock:
            for card in sent:
                if self._waiting.get(card.run_id) is card:  # or it was graded again meanwhile
                    del self._waiting[card.run_id]
