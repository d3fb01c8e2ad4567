"""Compares the scores of each slice with those of a reference slice, for `spangate compare`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Final, Literal, TypeAlias

from spangate.results.comparison import MeanChange
from spangate.results.scores import ScoreSummary
from spangate.results.table import ResultsTable

_Scores: TypeAlias = Mapping[str, float | None]  # of one trial
TrialsByCase: TypeAlias = Mapping[str, Sequence[_Scores]]

_MAX_P_VALUE: Final = 0.05  # shared by all the slices
_MIN_P_VALUE: Final = 0.001  # the lowest that the permutation test can give


class ScoreDifference(MeanChange, frozen=True, kw_only=True):
    """How a score's mean differs from the reference's. There is no delta unless both know it."""

    higher_is_better: bool
    p_value: float | None = None  # two-sided, and corrected for the number of scores
    change: Literal["better", "worse"] | None = None  # None if chance may explain the delta


def load_scores(table: ResultsTable) -> defaultdict[str, dict[str, list[_Scores]]]:
    """Return the scores of each trial that did not error, by slice and by `case_key`."""
    trials = defaultdict[str, dict[str, list[_Scores]]](dict)
    sql = """
        SELECT slice, case_key, scores FROM cards
        WHERE cardinality(scores) > 0 AND (errored IS NULL OR passed IS NOT NULL) ORDER BY position
    """
    for value, case_key, scores in table.query(sql) if table.may_have_scores else ():
        trials[value].setdefault(case_key, []).append(scores)
    return trials


def compare_slice_scores(
    trials: tuple[TrialsByCase, TrialsByCase],
    summaries: tuple[Mapping[str, ScoreSummary], Mapping[str, ScoreSummary]],
    *,
    paired: bool,
    comparisons: int,
) -> dict[str, ScoreDifference]:
    """Compare every score of either side. Each pair has the reference first.

    `comparisons` is the number of slices that are compared with the reference.
    """
    if not (scores := {**summaries[0], **summaries[1]}):
        return {}
    from spangate.results.score_comparison import compare_scores

    old, new = trials
    cases: dict[str, tuple[Sequence[_Scores], Sequence[_Scores]]]
    if paired:
        cases = {key: (old[key], new[key]) for key in sorted(old.keys() & new.keys())}
    else:  # whole cases are then dealt between the sides, as a case's trials are otherwise
        cases = {"": ([*map(_average, old.values())], [*map(_average, new.values())])}
    changes = compare_scores(cases, [name for name in scores if not scores[name].higher_is_better])
    max_p_value = max(_MAX_P_VALUE / comparisons, _MIN_P_VALUE)
    differences = {}
    for name, score in sorted(scores.items()):
        if found := changes.get(name):
            direction: Literal["better", "worse"]
            direction = "better" if found.p_better < found.p_worse else "worse"
            differences[name] = ScoreDifference(
                found.baseline,
                found.candidate,
                found.delta,
                found.interval,
                higher_is_better=score.higher_is_better,
                p_value=found.p_value,
                change=direction if found.p_value <= max_p_value else None,
            )
        else:
            before, after = (side[name].mean if name in side else None for side in summaries)
            differences[name] = ScoreDifference(
                before, after, higher_is_better=score.higher_is_better
            )
    return differences


def _average(trials: Iterable[_Scores]) -> _Scores:
    """Return the mean of each score that some trial knows."""
    known = defaultdict(list)
    for trial in trials:
        for name, value in trial.items():
            if value is not None:
                known[name].append(value)
    return {name: fmean(values) for name, values in known.items()}
