"""Scores: a number for each run, from a Python function or from a rubric that the judge grades.

`declaration` has `@spangate.score`, `scorer` computes one score, `scorer_set` finds all those of
a run and chooses between computing and a stored result, and `built_in` has the ready ones.
"""

from spangate.analysis.evaluations import ScoreResult
from spangate.scoring.scores.scorer import Scorer
from spangate.scoring.scores.scorer_set import ScorerSet, load_scorers

__all__ = ["ScoreResult", "Scorer", "ScorerSet", "load_scorers"]
