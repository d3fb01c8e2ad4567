"""Finalizes cards with what only the other trials of their case can tell.

Trials that have no number get one, failed trials are compared with passing ones, and the cards
come out in order of case and trial. It takes one sort and one pass, so the sort can be on disk.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Final, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from spangate.rules import CardFinding
from spangate.scoring.card import Card
from spangate.scoring.grader import GradedRun
from spangate.scoring.trial_divergence import ActionTrace, PassingActions

# Cases sort by group and then by id. A number's group is its length, so 2 comes before 10.
_NAMED_CASES: Final = 1000
_NO_CASE: Final = 2**31
# Within a case, the passing trials' actions come first, as the cards after them need them all.
_PASSING_ACTIONS, _NUMBERED_CARD, _UNNUMBERED_CARD = range(3)

# Trials are compared only within one invocation and variant: a later invocation must not change an
# earlier run's first deviation, and another variant may rightly take another path.
_Group: TypeAlias = tuple[str | None, str | None]


class TrialSortKey(Struct, frozen=True, order=True, gc=False):
    """Where an entry sorts, field by field, in Python and in SQL alike."""

    case_group: int
    case_id: str
    section: int
    trial: int
    start_ns: int
    run_id: str


class TrialEntry(Struct, frozen=True, gc=False):
    """A card, with its actions if it failed; or, without a card, a passing trial's actions."""

    key: TrialSortKey
    group: _Group
    actions: ActionTrace | None
    card: Card | None = None


def finalize_cards(graded: Iterable[GradedRun]) -> list[Card]:
    """Return the finalized cards, sorted in memory. The given cards are not changed."""
    return list(finalize_entries(sorted(make_entries(graded), key=attrgetter("key"))))


def needs_other_trials(graded: GradedRun) -> bool:
    """Return whether finalizing could change this run's card."""
    card = graded.card
    return card.case_id is not None and (card.trial is None or can_diverge(graded))


def can_diverge(graded: GradedRun) -> bool:
    """Return whether this is a failed trial that is to be compared with the passing ones."""
    return graded.actions is not None and graded.card.without_review().success is False


def make_entries(graded: Iterable[GradedRun]) -> Iterator[TrialEntry]:
    """Yield the entries to sort: one for each card, and one for each passing trial's actions."""
    for each in graded:
        card = each.card
        group = card.labels.get("invocation"), card.labels.get("varied")
        if each.actions and _is_good_example(card.without_review()):
            yield TrialEntry(_make_key(card, _PASSING_ACTIONS, 0), group, each.actions)
        is_unnumbered = card.case_id is not None and card.trial is None
        key = _make_key(
            card, _UNNUMBERED_CARD if is_unnumbered else _NUMBERED_CARD, card.trial or 0
        )
        yield TrialEntry(key, group, each.actions if can_diverge(each) else None, card)


def finalize_entries(entries: Iterable[TrialEntry]) -> Iterator[Card]:
    """Yield the finalized cards of entries that are sorted by their keys."""
    for _, case_entries in groupby(entries, attrgetter("key.case_group", "key.case_id")):
        passing: defaultdict[_Group, PassingActions] = defaultdict(PassingActions)
        last_trial = 0
        for entry in case_entries:
            card, actions = entry.card, entry.actions
            if card is None:
                assert actions is not None
                passing[entry.group].add(actions)
                continue
            if entry.key.section == _UNNUMBERED_CARD:
                card = replace(card, trial=last_trial + 1)
            last_trial = max(last_trial, card.trial or 0)
            if actions and (finding := passing[entry.group].find_divergence(actions)):
                card = _add_finding(card, finding)
            yield card


def _is_good_example(card: Card) -> bool:
    """A success that broke a rule, or that rests on a model's opinion, is no example to follow."""
    return card.success is True and card.success_source != "judge" and card.passed is not False


def _make_key(card: Card, section: int, trial: int) -> TrialSortKey:
    if card.case_id is None:
        group = _NO_CASE
    else:
        group = len(card.case_id) if card.case_id.isdecimal() else _NAMED_CASES
    return TrialSortKey(group, card.case_id or "", section, trial, card.start_ns or 0, card.run_id)


def _add_finding(card: Card, finding: CardFinding) -> Card:
    card = replace(card, findings=sorted([*card.findings, finding], key=CardFinding.sort_key))
    card.first_deviation = card.find_first_deviation()
    return card
