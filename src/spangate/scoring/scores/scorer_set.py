"""Finds the scorers that apply to a run, and computes each score or takes its stored result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from spangate.analysis.context import RunContext
from spangate.analysis.evaluations import ScoreResult, StoredEvaluation, read_imported_scores
from spangate.analysis.known_values import KnownValues
from spangate.errors import InputError
from spangate.plugins import load_plugins
from spangate.scoring.scores.built_in import BUILT_IN_FUNCTIONS
from spangate.scoring.scores.declaration import ScoreFunction, read_declaration
from spangate.scoring.scores.scorer import Scorer
from spangate.stored_names import LOWER_IS_BETTER, SCORES
from spangate.suite import Case, Score, Suite
from spangate.suite.stored import StoredSuite
from spangate.suite.user_code import import_reference
from spangate.trajectory import Run, Span

ENTRY_POINT_GROUP: Final = "spangate.scores"
MIN_REVIEW_SCORE: Final = 0.75  # the judge's "nearly"


class RunScores(NamedTuple):
    """The scores of one run, and what is left to do about them."""

    results: dict[str, ScoreResult]
    to_store: list[Span]
    ungraded: list[str]  # the rubrics to ask the judge


class ScorerSet:
    """The installed scorers, a suite's and any `extra` ones. Of one name, the last counts.

    Args:
        judge: The model that grades rubrics. Another model's stored results are then graded again.
        stores_all: Whether to store every result, as `spangate run` does.
    """

    def __init__(
        self,
        suite: Suite,
        extra: Sequence[ScoreFunction] = (),
        *,
        judge: str | None = None,
        stores_all: bool = False,
    ) -> None:
        self.extra = _index(_load_functions(extra))
        self.by_name = _index(load_scorers(suite)) | self.extra
        self._judge, self._stores_all = judge, stores_all

    def find_scorers(self, run: RunContext) -> Mapping[str, Scorer]:
        """Return the scorers of a run by name, with those of its case or its stored suite."""
        if not (isinstance(run.suite, StoredSuite) and run.suite.scores):
            own = list_case_scorers(run.case)
            return self.by_name | _index(own) if own else self.by_name
        return self.by_name | run.suite.memoize(_list_stored_scorers, run.case) | self.extra

    def score(self, run: RunContext, known: Mapping[str, ScoreResult]) -> RunScores:
        """Return a run's scores. Those in `known` have just been computed elsewhere."""
        imported = read_imported_scores(run) if run.evaluations else {}
        scores = RunScores(imported | _read_recorded_scores(run), [], [])
        if run.evaluations and run.suite.is_empty:
            scores.results.update(_list_stored_scores(run))
        for name, scorer in self.find_scorers(run).items():
            result = known.get(name)
            if not run.steps and (recorded := scores.results.get(name)):  # a row of a results file
                scores.results[name] = scorer.make_result(recorded.value, None)
            elif scorer.rubric:
                scores.results[name] = result or self._score_rubric(scorer, run, scores)
            else:
                scores.results[name] = self._score_function(scorer, run, scores, result)
        return scores

    def _score_rubric(self, scorer: Scorer, run: RunContext, scores: RunScores) -> ScoreResult:
        stored = _find_stored(scorer, run)
        if stored and self._judge in (None, stored.judge):
            return scorer.make_result(stored.value, stored.reason)
        if lack := "the agent crashed" if run.crashed else _describe_lack(run, ("run", "answer")):
            return scorer.unknown(lack)
        if self._judge is None:
            return scorer.unknown("it has no judge; give --judge, or `judge` in the suite")
        scores.ungraded.append(scorer.name)
        return scorer.unknown("the judge has not graded it")

    def _score_function(
        self, scorer: Scorer, run: RunContext, scores: RunScores, result: ScoreResult | None
    ) -> ScoreResult:
        is_kept, stored = self._stores_all or scorer.score.store, _find_stored(scorer, run)
        if result is None:
            lack = _describe_why_not_callable(scorer, run)
            if stored and (lack or (is_kept and stored.value is not None)):
                return scorer.make_result(stored.value, stored.reason)
            if lack:
                result, is_kept = scorer.unknown(lack), self._stores_all
            else:
                result = _call(scorer, run)
        if is_kept and (stored is None or stored.value != result.value):
            scores.to_store.append(make_score_evaluation(scorer, run, result).to_span(run))
        return result


def load_scorers(suite: Suite) -> list[Scorer]:
    """Import the scores that installed packages offer by entry point, and then the suite's."""
    installed = [
        Scorer.from_function(name, read_declaration(function)[1], function)
        for name, function in load_plugins(ENTRY_POINT_GROUP).items()
        if name not in suite.scores
    ]
    return installed + [_load_scorer(name, each, suite) for name, each in suite.scores.items()]


def list_case_scorers(case: Case) -> list[Scorer]:
    """Return the scorer that only this case has, if it has a `review_rubric`."""
    rubric = case.review_rubric
    return [Scorer("review_rubric", Score(rubric=rubric, min=MIN_REVIEW_SCORE))] if rubric else []


def make_score_evaluation(
    scorer: Scorer, run: RunContext, result: ScoreResult, judge: str | None = None
) -> StoredEvaluation:
    """Return a result in the form in which it is stored."""
    return StoredEvaluation(
        _find_definition(scorer, run),
        scorer.name,
        result.value,
        result.higher_is_better,
        judge=judge,
        reason=result.reason,
    )


def _load_scorer(name: str, score: Score, suite: Suite) -> Scorer:
    if score.python:
        return Scorer.from_function(name, score, import_reference(score.python, suite.folder))
    if function := BUILT_IN_FUNCTIONS.get(score.builtin or ""):
        return Scorer.from_function(name, score, function)
    if score.options:
        raise InputError(f"the score `{name}` is a rubric, which takes no `with`")
    return Scorer(name, score)


def _load_functions(functions: Sequence[ScoreFunction]) -> list[Scorer]:
    scorers = [Scorer.from_function(*read_declaration(each), each) for each in functions]
    if len(_index(scorers)) < len(scorers):
        remedy = 'Give each its own with @spangate.score(name="...")'
        raise InputError("two scores have the same name", remedy=remedy)
    return scorers


def _index(scorers: Sequence[Scorer]) -> dict[str, Scorer]:
    return {scorer.name: scorer for scorer in scorers}


def _list_stored_scorers(case: Case, suite: Suite) -> dict[str, Scorer]:
    return {name: Scorer(name, score) for name, score in suite.scores.items()}


def _call(scorer: Scorer, run: RunContext) -> ScoreResult:
    """A function that can see the case's `data` finds its values in plain in the run too."""
    known, names = run.suite.memoize(_list_known_values, run.case), scorer.parameters
    values = {"run": run, "answer": run.answer, "case": run.case, "data": run.case.data}
    if "data" in names or "case" in names:
        values["answer"] = known.restore(run.answer)
        values["run"] = known.restore_run(run) if "run" in names else run
    return scorer.call(values, known.redact)


def _list_known_values(case: Case, suite: Suite) -> KnownValues:
    return KnownValues(case.data)


def _find_stored(scorer: Scorer, run: RunContext) -> StoredEvaluation | None:
    return run.stored_evaluations.get(_find_definition(scorer, run)) if run.evaluations else None


def _find_definition(scorer: Scorer, run: RunContext) -> str:
    """A stored suite is redacted, so it carries the digests of the original definitions."""
    if isinstance(run.suite, StoredSuite) and scorer.function is None:
        return dict(zip(run.suite.scores, run.suite.definitions, strict=False)).get(scorer.name, "")
    return scorer.digest_definition(run.case)


def _list_stored_scores(run: RunContext) -> dict[str, ScoreResult]:
    """Without a suite, stored scores are shown. Limits belong to a suite, so these have none."""
    stored = sorted(run.stored_evaluations.values(), key=lambda each: (each.score, each.made_ns))
    return {
        each.score: ScoreResult(each.value, each.reason, higher_is_better=each.higher_is_better)
        for each in stored
        if each.score
    }


def _read_recorded_scores(run: Run) -> dict[str, ScoreResult]:
    """Return the scores that a results file or another harness states."""
    if not run.spans or SCORES not in (run.spans[0].attributes_json or ""):
        return {}
    facts = run.spans[0].attributes
    recorded, lower = facts.get(SCORES), facts.get(LOWER_IS_BETTER) or ()
    return {
        name: ScoreResult(
            float(value) if isinstance(value, int | float) else None,
            higher_is_better=name not in lower,
        )
        for name, value in (recorded.items() if isinstance(recorded, dict) else ())
    }


def _describe_why_not_callable(scorer: Scorer, run: RunContext) -> str | None:
    if scorer.function is None:
        return "no result of it is stored; give --suite to compute it"
    if scorer.needs_workspace:
        return "it needs a workspace, which only `spangate run` has"
    if lack := _describe_lack(run, scorer.parameters):
        return lack
    if scorer.score.has_limit and "run" in scorer.parameters and run.first_pruned_step:
        return f"the payloads of step {run.first_pruned_step.number} have been pruned"
    return None


def _describe_lack(run: RunContext, needed: Sequence[str]) -> str | None:
    """Return why the run or its answer is not known well enough to be scored."""
    if "run" in needed and not run.path_known and not run.steps:
        return "its steps were not recorded"
    if "run" in needed and run.gaps:
        return f"the run is incomplete: {run.gaps[0]}"
    if "answer" not in needed or (run.answer is not None and not run.answer_lost):
        return None
    if run.answer_lost:
        return "the answer was cut or pruned"
    if run.gaps or not (run.crashed or any(step.output_json for step in run.steps)):
        return "no answer was recorded"
    return None
