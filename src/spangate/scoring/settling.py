"""What only the other trials of its case can tell about a run, and the order of all cards."""

from __future__ import annotations

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Final, NamedTuple

import msgspec

from spangate.scoring import verdicts
from spangate.scoring.card import Card
from spangate.scoring.deck import Deck, pack_card, unpack_card
from spangate.scoring.divergence import ActionTrace, PassingActions, TracedAction
from spangate.scoring.shelf import Shelf

MOST_IN_MEMORY: Final = 50_000  # about 100 MB of cards

_NO_PART, _PRECEDENT, _TO_CONTRAST = range(3)
_decode_conduct: Final = msgspec.json.Decoder(ActionTrace).decode


def awaits_other_trials(card: Card, conduct: ActionTrace | None) -> bool:
    unnumbered = card.case_id is not None and card.trial is None
    return unnumbered or _part_of(card, conduct) == _TO_CONTRAST


class Filed(NamedTuple):
    """A card as a settlement takes it. From a worker it comes packed, and stays so."""

    card: Card | bytes
    case_id: str | None
    start_ns: int
    trial: int | None
    part: int
    conduct: bytes
    invocation: str | None


def filed(card: Card, conduct: ActionTrace | None, *, packed: bool = False) -> Filed:
    part = _part_of(card, conduct)
    if conduct and part == _PRECEDENT:  # without its places, most trials' is the same
        actions = [TracedAction(action.tool, action.arguments, 0, "") for action in conduct.actions]
        conduct = ActionTrace(conduct.key_id, actions, None)
    return Filed(
        pack_card(card) if packed else card,
        card.case_id,
        card.start_ns or 0,
        card.trial,
        part,
        msgspec.json.encode(conduct) if part else b"",
        card.labels.get("invocation"),
    )


class Settlement:
    """Takes cards in any order. Of many, only a few numbers each stay in memory."""

    def __init__(self, *, in_memory: bool = False) -> None:
        self._in_memory = in_memory
        self._held: list[Card] = []
        self._shelf: Shelf | None = None  # takes the place of the list
        self._conducts = Shelf()
        self._cases: defaultdict[str | None, array[int]] = defaultdict(lambda: array("I"))
        self._starts = array("d")
        self._trials: list[int | None] = []
        self._parts = bytearray()
        self._invocations: list[str | None] = []

    def add(self, entry: Filed) -> None:
        card, case_id, start_ns, trial, part, conduct, invocation = entry
        self._cases[case_id].append(len(self._trials))
        self._starts.append(start_ns)
        self._trials.append(trial)
        self._parts.append(part)
        self._invocations.append(invocation and sys.intern(invocation))
        self._conducts.append(conduct)
        if self._shelf is None:
            if isinstance(card, Card) and (self._in_memory or len(self._held) < MOST_IN_MEMORY):
                self._held.append(card)
                return
            self._shelf = Shelf()
            for each in self._held:
                self._shelf.append(pack_card(each))
            self._held.clear()
        self._shelf.append(card if isinstance(card, bytes) else pack_card(card))

    def cards(self) -> Sequence[Card]:
        """In order of case and trial, with trials numbered and failures contrasted."""
        places = chain.from_iterable(map(self._settle, sorted(self._cases, key=_natural)))
        if self._shelf is None:
            return list(map(self._card, places))
        return Deck(self._shelf, self._trials, places, by_case=True)

    def _card(self, place: int) -> Card:
        if self._shelf is not None:
            return unpack_card(self._shelf[place], self._trials[place])
        self._held[place].trial = self._trials[place]
        return self._held[place]

    def _settle(self, case_id: str | None) -> list[int]:
        places = list(self._by_start(self._cases.pop(case_id)))
        if case_id is not None:
            # A later invocation of the runner must not change an earlier run's first deviation.
            by_invocation = defaultdict(list)
            for place in places:
                by_invocation[self._invocations[place]].append(place)
            for together in by_invocation.values():
                self._contrast(together)
            self._number(places)
        places.sort(key=lambda place: self._trials[place] or 0)
        return places

    def _by_start(self, places: Iterable[int]) -> Iterator[int]:
        def exactly(place: int) -> tuple[int, str]:
            card = self._card(place)
            return card.start_ns or 0, card.run_id

        roughly = self._starts.__getitem__
        for _, group in groupby(sorted(places, key=roughly), roughly):
            tied = list(group)
            yield from sorted(tied, key=exactly) if len(tied) > 1 else tied

    def _contrast(self, places: list[int]) -> None:
        parts, conducts = self._parts, self._conducts
        if not (failed := [place for place in places if parts[place] == _TO_CONTRAST]):
            return
        precedent = PassingActions()
        passing = Counter(conducts[place] for place in places if parts[place] == _PRECEDENT)
        for conduct, trials in passing.items():
            precedent.add(_decode_conduct(conduct))
            precedent.trials += trials - 1
        for place in failed if passing else ():
            if divergence := precedent.divergence(_decode_conduct(conducts[place])):
                card = self._card(place)
                card.findings = sorted([*card.findings, divergence], key=verdicts.finding_sort_key)
                card.first_deviation = verdicts.find_first_deviation(card)
                if self._shelf is not None:
                    self._shelf[place] = pack_card(card)

    def _number(self, places: list[int]) -> None:
        """A trial without a number gets the next one of its case, by start time."""
        trials = self._trials
        latest = max(0, *[trials[place] or 0 for place in places])
        for place in places:
            if trials[place] is None:
                trials[place] = latest = latest + 1


def _part_of(card: Card, conduct: ActionTrace | None) -> int:
    if conduct is None or card.success is None:
        return _NO_PART
    if not card.success:
        return _TO_CONTRAST
    return _PRECEDENT if card.success_source != "judge" and card.passed is not False else _NO_PART


def _natural(case_id: str | None) -> tuple[bool, int, str]:
    """Case 2 before case 10, and runs without a case last."""
    name = case_id or ""
    return case_id is None, len(name) if name.isdecimal() else 1000, name
