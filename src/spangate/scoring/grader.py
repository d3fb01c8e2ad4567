"""Grades runs one by one, then settles what only their case's other trials can tell."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from spangate.analysis.context import ContextBuilder
from spangate.analysis.detectors.loops import Similarity
from spangate.rules import Rule
from spangate.rules.registry import RuleSet, load_built_in_rules, load_rules
from spangate.scoring.card import Card
from spangate.scoring.card_builder import build_card
from spangate.scoring.divergence import ActionTrace, trace_actions
from spangate.scoring.judge.judge_input import JudgeInput, build_judge_input
from spangate.scoring.settling import Settlement, filed
from spangate.suite import Suite
from spangate.trajectory import Run


class Graded(Struct, frozen=True, array_like=True, gc=False):
    card: Card
    conduct: ActionTrace | None
    judge_input: JudgeInput | None = None


class Grader(Struct, frozen=True, dict=True):
    """All that grading needs, in a form that can be sent to another process."""

    suite: Suite
    rules: Sequence[Rule] = ()
    attributes: Sequence[str] = ()  # to be kept as labels
    similarity: Similarity | None = None
    for_judge: bool = False

    def grade(self, runs: Iterable[Run]) -> Iterator[Graded]:
        examiner, rules = self._prepared
        for run in map(examiner.build_context, runs):
            card = build_card(run, rules, self.attributes)
            yield Graded(
                card, trace_actions(run), build_judge_input(run, card) if self.for_judge else None
            )

    @property
    def has_own_rules(self) -> bool:
        return len(self._prepared[1]) > len(load_built_in_rules())

    @cached_property
    def _prepared(self) -> tuple[ContextBuilder, RuleSet]:
        return ContextBuilder(self.suite, self.similarity), load_rules(self.suite, *self.rules)


def settled(graded: Iterable[Graded]) -> list[Card]:
    """The cards in order of case and trial, with trials numbered and failures contrasted."""
    settlement = Settlement(in_memory=True)
    for each in graded:
        settlement.add(filed(each.card, each.conduct))
    return list(settlement.cards())
