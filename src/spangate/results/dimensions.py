"""Keeps apart the trials of different invocations and sides of the runner in one store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from functools import cached_property
from typing import Final

from spangate.conventions import VERSION_LABELS
from spangate.scoring.card import Card
from spangate.scoring.deck import grouped, hands, kept


def version_of(card: Card) -> str | None:
    """None for a run that names neither its invocation nor its side."""
    return " ".join(filter(None, map(card.labels.get, VERSION_LABELS))) or None


def newest_version(cards: Sequence[Card]) -> Sequence[Card]:
    """Where a case was run under several versions, the cards of the newest candidate."""
    if len({(card.case_id, version_of(card)) for card in cards}) == len({c.case_id for c in cards}):
        return cards
    newest = max(
        cards, key=lambda card: (card.labels.get("side") != "baseline", card.start_ns or 0)
    )
    return kept(cards, lambda card: version_of(card) == version_of(newest))


# MERGED Cuts cards by a dimension: a label, a day or week, a mechanism, or any attribute.


UNKNOWN_VALUE: Final = "(unknown)"
MECHANISMS: Final = ("memory_recall", "reflection", "conflict_correction", "code_execution")
_CALENDAR: Final = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "week": "%G-W%V"}
_FIELDS: Final = {"case": "case_id", "case_id": "case_id", "trial": "trial"}


def value_of(card: Card, dimension: str) -> str:
    name = dimension.lower().replace("-", "_").removeprefix("has_")
    if (label := card.labels.get(dimension, card.labels.get(name))) is not None:
        return label
    if name in MECHANISMS:
        return {True: "on", False: "off", None: UNKNOWN_VALUE}[getattr(card, f"has_{name}")]
    if name == "version":
        return version_of(card) or UNKNOWN_VALUE
    if name in _CALENDAR and card.start_ns is not None:
        return datetime.fromtimestamp(card.start_ns // 10**9, timezone.utc).strftime(
            _CALENDAR[name]
        )
    if name in _FIELDS and (value := getattr(card, _FIELDS[name])) is not None:
        return str(value)
    return UNKNOWN_VALUE


def sliced(cards: Sequence[Card], dimension: str) -> dict[str, Sequence[Card]]:
    slices = grouped(cards, lambda card: value_of(card, dimension))
    return dict(sorted(slices.items(), key=lambda item: (item[0] == UNKNOWN_VALUE, item[0])))


# MERGED Narrows cards by their labels and by how recent they are.


TIME: Final = "time"
LABELS: Final = ("task_type", "model", "prompt_version", "tool_version", "tenant", "difficulty")
FILTERS: Final = (*LABELS, TIME)
TIME_WINDOWS_S: Final = {"hour": 3600, "day": 86400, "week": 7 * 86400, "month": 30 * 86400}


class Selector:
    """Time is counted back from the newest run, so that old files read as they did when new."""

    def __init__(self, cards: Sequence[Card]) -> None:
        self._cards = cards

    @cached_property
    def span_ns(self) -> tuple[int, int] | None:
        starts = [card.start_ns for card in self._cards if card.start_ns is not None]
        return (min(starts), max(starts)) if starts else None

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """The values that would narrow the cards, the commonest first."""
        counts = {name: Counter[str]() for name in LABELS}
        for hand in hands(self._cards):
            for name, values in counts.items():
                values.update([card.labels.get(name, UNKNOWN_VALUE) for card in hand])
        choices = {
            name: [value for value, _ in values.most_common()]
            for name, values in counts.items()
            if len(values) > 1
        }
        oldest, newest = self.span_ns or (0, 0)
        if windows := [name for name, s in TIME_WINDOWS_S.items() if s * 10**9 < newest - oldest]:
            choices[TIME] = windows
        return choices

    def select(self, filters: Mapping[str, str]) -> Sequence[Card]:
        cards = self._cards
        for name, value in filters.items():
            cards = self.narrow(cards, name, value)
        return cards

    def narrow(self, cards: Sequence[Card], name: str, value: str) -> Sequence[Card]:
        if name != TIME:
            return kept(cards, lambda card: card.labels.get(name, UNKNOWN_VALUE) == value)
        if value not in TIME_WINDOWS_S or self.span_ns is None:
            return []
        since = self.span_ns[1] - TIME_WINDOWS_S[value] * 10**9
        return kept(cards, lambda card: card.start_ns is not None and card.start_ns >= since)

    def split(
        self, cards: Sequence[Card], name: str, values: Sequence[str]
    ) -> Iterator[tuple[int, str, Sequence[Card]]]:
        """Each of the values that some card has, with its place among them and its cards."""
        groups = (
            {}
            if name == TIME
            else grouped(cards, lambda card: card.labels.get(name, UNKNOWN_VALUE))
        )
        for place, value in enumerate(values):
            if found := self.narrow(cards, name, value) if name == TIME else groups.get(value):
                yield place, value, found
