"""Sequences of cards that may be too many for memory."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, count, islice
from typing import Any, Final, TypeVar, overload

import msgspec

from spangate.parallel import WorkerPool
from spangate.scoring.card import Card
from spangate.scoring.shelf import Shelf

T = TypeVar("T")
K = TypeVar("K")
R = TypeVar("R")

HAND: Final = 2000


class _Row(Card, array_like=True):
    """A card without its field names, which would be three quarters of its size."""


_decode_row: Final = msgspec.json.Decoder(_Row).decode
_encode: Final = msgspec.json.Encoder().encode


def pack_card(card: Card) -> bytes:
    return _encode(msgspec.structs.astuple(card))


def unpack_card(record: bytes, trial: int | None) -> Card:
    """Trials are numbered last, so their numbers are kept apart."""
    card: Any = _decode_row(record)
    card.__class__ = Card  # the two have one layout
    card.trial = trial
    return card  # type: ignore[no-any-return]


class Deck(Sequence[Card]):
    """Cards on a shelf, in some order. Each is read when it is asked for, and is a copy."""

    __slots__ = ("_places", "_shelf", "_trials", "by_case")

    def __init__(
        self, shelf: Shelf, trials: Sequence[int | None], places: Iterable[int], *, by_case: bool
    ) -> None:
        self._shelf, self._trials, self._places = shelf, trials, array("I", places)
        self.by_case = by_case  # the trials of each case lie together

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, where: int) -> Card: ...
    @overload
    def __getitem__(self, where: slice) -> Deck: ...
    def __getitem__(self, where: int | slice) -> Card | Deck:
        if isinstance(where, slice):
            return Deck(self._shelf, self._trials, self._places[where], by_case=self.by_case)
        place = self._places[where]
        return unpack_card(self._shelf[place], self._trials[place])

    def __iter__(self) -> Iterator[Card]:
        return map(unpack_card, *self.packed())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Deck | list):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def at(self, positions: Iterable[int], *, ascending: bool) -> Deck:
        places = map(self._places.__getitem__, positions)
        return Deck(self._shelf, self._trials, places, by_case=self.by_case and ascending)

    def packed(self) -> tuple[Iterator[bytes], Iterator[int | None]]:
        places = self._places
        return map(self._shelf.__getitem__, places), map(self._trials.__getitem__, places)


def pick(cards: Sequence[T], positions: Iterable[int], *, ascending: bool = True) -> Sequence[T]:
    """The cards at these positions. Those of a deck stay out of memory, here and below."""
    if isinstance(cards, Deck):
        return cards.at(positions, ascending=ascending)  # type: ignore[return-value]
    return [cards[position] for position in positions]


def kept(cards: Sequence[T], wanted: Callable[[T], object]) -> Sequence[T]:
    return pick(cards, compress(count(), map(wanted, cards)))


def grouped(cards: Sequence[T], key: Callable[[T], K]) -> dict[K, Sequence[T]]:
    positions: defaultdict[K, array[int]] = defaultdict(lambda: array("I"))
    for position, name in enumerate(map(key, cards)):
        positions[name].append(position)
    return {name: pick(cards, each) for name, each in positions.items()}


def ordered(cards: Sequence[T], key: Callable[[T], Any]) -> Sequence[T]:
    keys = list(map(key, cards))
    return pick(cards, sorted(range(len(keys)), key=keys.__getitem__), ascending=False)


def hands(cards: Iterable[Card]) -> Iterator[list[Card]]:
    """A few thousand at a time, so that many passes read each card once."""
    remaining = iter(cards)
    while hand := list(islice(remaining, HAND)):
        yield hand


def map_hands(
    work: Callable[[list[Card]], R], cards: Sequence[Card], workers: WorkerPool | None
) -> Iterator[R]:
    """Workers take part if some are running already."""
    if not (workers and workers.size and isinstance(cards, Deck)):
        return map(work, hands(cards))
    packed = (cards[start : start + HAND].packed() for start in range(0, len(cards), HAND))
    return workers.map(partial(_on_hand, work), (list(map(list, each)) for each in packed))


def _on_hand(work: Callable[[list[Card]], R], packed: list[list[Any]]) -> R:
    return work(list(map(unpack_card, *packed)))
