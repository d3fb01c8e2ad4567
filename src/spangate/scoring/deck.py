# TEMP: this file goes when the report has moved to results.table.
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
K = TypeVar("K")


def pick(cards: Sequence[T], positions: Iterable[int], *, ascending: bool = True) -> Sequence[T]:
    return [cards[position] for position in positions]


def kept(cards: Sequence[T], wanted: Callable[[T], object]) -> Sequence[T]:
    return list(filter(wanted, cards))


def grouped(cards: Sequence[T], key: Callable[[T], K]) -> dict[K, Sequence[T]]:
    groups = defaultdict(list)
    for card in cards:
        groups[key(card)].append(card)
    return dict(groups)


def ordered(cards: Sequence[T], key: Callable[[T], Any]) -> Sequence[T]:
    return sorted(cards, key=key)


def map_hands(work: Callable[[list[T]], K], cards: Sequence[T], workers: object) -> Iterator[K]:
    return (work(list(cards[start : start + 2000])) for start in range(0, len(cards), 2000))
