"""Grades runs into cards. Every command, the server and the runner grade through `Grader`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, starmap
from threading import Lock

from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.context import RunContext
from spangate.analysis.detectors.loops import Similarity
from spangate.analysis.evaluations import CAUSE, OUTCOME, ScoreResult
from spangate.analysis.features import list_features
from spangate.rules import Rule, load_built_in_rules
from spangate.rules.registry import load_rules
from spangate.rules.rule_set import RuleSet
from spangate.scoring.card import MAX_TEXT_CHARS, Card, build_card
from spangate.scoring.scores import Scorer, ScorerSet
from spangate.scoring.scores.declaration import ScoreFunction
from spangate.scoring.scores.scorer_set import list_case_scorers
from spangate.scoring.success import is_left_to_judge
from spangate.scoring.trial_divergence import ActionTrace, trace_actions
from spangate.suite import Judge, Suite
from spangate.trajectory import Run, Span


class JudgeJob(Struct, frozen=True, gc=False):
    """A run with the questions about it that the judge has yet to answer."""

    run: Run
    scores: Mapping[str, ScoreResult]  # so far, so that no function is called twice
    rubrics: Sequence[str]
    needs_outcome: bool
    needs_cause: bool


class GradedRun(Struct, frozen=True, gc=False):
    """A run's card, and what is kept of the run for the steps that may still change the card."""

    card: Card
    actions: ActionTrace | None  # to compare it with the other trials of its case
    to_store: Sequence[Span] = ()  # new evaluations
    judge_job: JudgeJob | None = None
    stored_answers: int = 0  # of the judge, which it need not be asked for again


class Grader(Struct, frozen=True, dict=True):
    """All that grading needs, in a form that can be sent to another process.

    It sees one run at a time, and calls no model. `JudgeRunner` adds the judge's answers, and
    `finalize_cards` what only the other trials can tell.
    """

    suite: Suite
    rules: Sequence[Rule] = ()  # beside the built-in ones and the suite's
    attributes: Sequence[str] = ()  # span attributes to keep as labels
    similarity: Similarity | None = None
    scores: Sequence[ScoreFunction] = ()  # beside the installed ones and the suite's
    judge: Judge | None = None  # it also decides what rules cannot, unlike the suite's own
    stores_scores: bool = False
    max_text_chars: int = MAX_TEXT_CHARS
    lists_features: bool = False

    def grade_run(self, run: Run, known_scores: Mapping[str, ScoreResult] = {}) -> GradedRun:
        """Grade one run. `known_scores` have just been computed elsewhere."""
        context = RunContext.build(run, self.suite, self.similarity)
        scores = self.scorers.score(context, known_scores)
        if scores.results:
            context = replace(context, scores=scores.results)
        with self._lock:  # rules need not be safe across threads
            card = build_card(context, self._rule_set, self.attributes)
        card.cut_texts(self.max_text_chars)
        if self.lists_features and (features := list_features(context)):
            card.features = features
        if (judge := self.acting_judge) is None:
            return GradedRun(card, trace_actions(context), scores.to_store)

        answered = [
            k for k, each in context.stored_evaluations.items() if each.judge == judge.model
        ]
        decides = self.judge is not None and _has_content(run)
        needs_outcome = (
            decides and OUTCOME not in answered and is_left_to_judge(context, card.acceptance)
        )
        has_failed = card.without_review().success is False
        needs_cause = decides and CAUSE not in answered and has_failed and bool(run.steps)
        job = None
        if not card.errored and (scores.ungraded or needs_outcome or needs_cause):
            job = JudgeJob(run, scores.results, scores.ungraded, needs_outcome, needs_cause)
        return GradedRun(card, trace_actions(context), scores.to_store, job, len(answered))

    def grade(self, runs: Iterable[Run]) -> Iterator[GradedRun]:
        """Grade runs one by one."""
        return map(self.grade_run, runs)

    def load_code(self) -> None:
        """Import the rules and scores now, so that a mistake in them shows before the first run."""
        _ = self._rule_set, self.scorers

    @cached_property
    def acting_judge(self) -> Judge | None:
        """The judge that was given, or else the suite's own if it has a rubric to grade."""
        return self.judge or (self.suite.judge if self.rubric_names else None)

    @cached_property
    def rubric_names(self) -> list[str]:
        """The scores of the suite and of its cases that only a judge can give."""
        cases = (self.suite.defaults, *self.suite.cases)
        scorers = chain(starmap(Scorer, self.suite.scores.items()), *map(list_case_scorers, cases))
        return list({scorer.name: None for scorer in scorers if scorer.rubric})

    @cached_property
    def scorers(self) -> ScorerSet:
        """The scorers, whose code is imported now."""
        model = self.acting_judge.model if self.acting_judge else None
        return ScorerSet(self.suite, self.scores, judge=model, stores_all=self.stores_scores)

    @property
    def has_user_code(self) -> bool:
        """Whether it runs any rule, score or comparison that is not built in."""
        has_scores = any(each.score.python for each in self.scorers.by_name.values())
        has_comparators = any(tool.same_args for tool in self.suite.tools.values())
        return has_scores or has_comparators or len(self._rule_set) > len(load_built_in_rules())

    @cached_property
    def _lock(self) -> Lock:
        return Lock()

    @cached_property
    def _rule_set(self) -> RuleSet:
        return load_rules(self.suite, *self.rules)


def _has_content(run: Run) -> bool:
    return bool(run.answer) or any(step.output_json for step in run.steps)
