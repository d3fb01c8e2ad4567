"""Grades one run as `evaluate` would, and reads no more of its sources than that takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Final

from spangate.results.judging import judge_and_store, make_judge_runner
from spangate.results.table import collect_cards
from spangate.rules import CardFinding
from spangate.rules.planning.diverged import Diverged
from spangate.scoring.card import Card
from spangate.scoring.cross_trial_findings import can_diverge, needs_other_trials
from spangate.scoring.grader import Grader
from spangate.sources.lookup import RunLookup
from spangate.sources.source_set import open_sources
from spangate.suite import Suite
from spangate.trajectory import Run

# How much of a store can be read, beside the run itself, for an answer within a second.
MAX_QUICK_ROW_GROUPS: Final = 20
MAX_QUICK_SPANS: Final = 4000
_TRACES_PER_LOOKUP: Final = 2000


def grade_single_run(
    sources: Sequence[str],
    run_id: str | None,
    suite: Suite,
    *,
    quick: bool = False,
    join_sessions: bool = False,
) -> tuple[Run, Card]:
    """Find one run and return it with its card.

    Its trial number and its divergence may depend on the other trials of its case. If `quick`,
    and those trials are beyond the limits above, both are left unknown.
    """
    grouping = suite.group_sessions(join=join_sessions)
    with open_sources(sources, None, grouping) as source_set:
        lookup, grader = RunLookup(source_set), Grader(suite)
        run = lookup.find_run(run_id)
        (graded,) = judge_and_store(
            grader.grade([run]), make_judge_runner(grader), source_set.stores
        )
        card = graded.card
        if not needs_other_trials(graded):
            return run, card
        trace_ids = lookup.find_case_traces(
            None if suite.case_attribute else card.case_id,
            with_unnamed=any(case.goal for case in suite.cases),
            limits=(MAX_QUICK_ROW_GROUPS, MAX_QUICK_SPANS + len(run.spans)) if quick else None,
        )
        if trace_ids is None:
            if can_diverge(graded):
                message = "the other trials of its case take long to read; add --all-trials"
                card.unchecked.append(CardFinding.from_rule(Diverged, message))
            return run, card
        others = grader.grade(_find_other_trials(lookup, trace_ids, card, suite))
        cards = collect_cards(chain([graded], others))
    return run, next(each for each in cards if each.run_id == run.run_id)


def _find_other_trials(
    lookup: RunLookup, trace_ids: Sequence[str], card: Card, suite: Suite
) -> Iterator[Run]:
    seen = {card.run_id}
    for start in range(0, len(trace_ids), _TRACES_PER_LOOKUP):
        for run in lookup.find_runs(trace_ids[start : start + _TRACES_PER_LOOKUP]):
            if run.run_id not in seen and suite.find_case_id(run) == card.case_id:
                seen.add(run.run_id)
                yield run
