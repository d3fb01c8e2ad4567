"""Keeps the cards that have left memory, so that a late span replaces its run's count."""

from __future__ import annotations

import sqlite3
from typing import Final

import msgspec

from spangate.scoring.cards import Card

MAX_CARDS: Final = 1_000_000

_encode: Final = msgspec.msgpack.Encoder().encode
_decode: Final = msgspec.msgpack.Decoder(Card).decode


class OlderCards:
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
