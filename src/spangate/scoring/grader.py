"""Grades runs into cards. Every command, the server and the runner grade through `Grader`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from spangate.analysis.context import RunContext
from spangate.analysis.detectors.loops import Similarity
from spangate.rules import Rule, load_built_in_rules
from spangate.rules.registry import load_rules
from spangate.rules.rule_set import RuleSet
from spangate.scoring.card import Card, build_card
from spangate.scoring.judge_input import JudgeInput, build_judge_input
from spangate.scoring.trial_divergence import ActionTrace, trace_actions
from spangate.suite import Suite
from spangate.trajectory import Run


class GradedRun(Struct, frozen=True, gc=False):
    """A run's card, and what is kept of the run for the steps that may still change the card."""

    card: Card
    actions: ActionTrace | None  # to compare it with the other trials of its case
    judge_input: JudgeInput | None = None


class Grader(Struct, frozen=True, dict=True):
    """All that grading needs, in a form that can be sent to another process.

    It sees one run at a time. `finalize_cards` adds what only the other trials can tell.
    """

    suite: Suite
    rules: Sequence[Rule] = ()  # beside the built-in ones and the suite's
    attributes: Sequence[str] = ()  # span attributes to keep as labels
    similarity: Similarity | None = None
    for_judge: bool = False

    def grade_run(self, run: Run) -> GradedRun:
        """Grade one run."""
        context = RunContext.build(run, self.suite, self.similarity)
        card = build_card(context, self._rule_set, self.attributes)
        judge_input = build_judge_input(context, card) if self.for_judge else None
        return GradedRun(card, trace_actions(context), judge_input)

    def grade(self, runs: Iterable[Run]) -> Iterator[GradedRun]:
        """Grade runs one by one."""
        return map(self.grade_run, runs)

    @property
    def has_user_rules(self) -> bool:
        """Whether it runs any rule that is not built in."""
        return len(self._rule_set) > len(load_built_in_rules())

    @cached_property
    def _rule_set(self) -> RuleSet:
        return load_rules(self.suite, *self.rules)
