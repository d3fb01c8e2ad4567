"""Grades one run as `evaluate` would, with no more of its sources read than that takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from spangate.analysis.context import ContextBuilder
from spangate.rules.planning.diverged import Diverged
from spangate.scoring.card import Card, CardFinding
from spangate.scoring.grader import Grader
from spangate.scoring.settling import Settlement, awaits_other_trials, filed
from spangate.sources.lookup import RunLookup
from spangate.sources.runs import run_named
from spangate.sources.source_set import open_sources
from spangate.suite import Suite
from spangate.trajectory import Run

# What can be read of a store, beside the run itself, with the answer still coming in a second.
MAX_QUICK_ROW_GROUPS: Final = 20
MAX_QUICK_SPANS: Final = 4000
_TRACES_AT_ONCE: Final = 2000


def grade_single_run(
    sources: Sequence[str], run_id: str | None, suite: Suite, *, quick: bool = False
) -> tuple[Run, Card]:
    """`quick` leaves unknown what only more trials than the limits above could tell."""
    with open_sources(sources) as inputs:
        finder, grader = RunLookup(inputs), Grader(suite)
        run = run_named(finder, run_id, sources)
        own = next(grader.grade([run]))
        card = own.card
        if card.case_id is None or not awaits_other_trials(card, own.conduct):
            return run, card
        traces = finder.traces_of_case(
            None if suite.case_attribute else card.case_id,
            or_of_none=any(case.goal for case in suite.cases),
            limits=(MAX_QUICK_ROW_GROUPS, MAX_QUICK_SPANS + len(run.spans)) if quick else None,
        )
        if traces is None:
            if card.success is False and own.conduct:
                card.unchecked.append(_NOT_CONTRASTED)
            return run, card
        settlement = Settlement()
        settlement.add(filed(card, own.conduct))
        for each in grader.grade(_other_trials(finder, traces, card, suite)):
            settlement.add(filed(each.card, each.conduct))
    return run, next(each for each in settlement.cards() if each.run_id == run.run_id)


def _other_trials(finder: RunLookup, traces: list[str], card: Card, suite: Suite) -> Iterator[Run]:
    case_of, seen = ContextBuilder(suite).case_id, {card.run_id}
    for start in range(0, len(traces), _TRACES_AT_ONCE):
        for run in finder.runs(traces[start : start + _TRACES_AT_ONCE]):
            if run.run_id not in seen and case_of(run) == card.case_id:
                seen.add(run.run_id)
                yield run


_NOT_CONTRASTED: Final = CardFinding(
    Diverged.code,
    "planning",
    Diverged.layer,
    Diverged.severity,
    None,
    None,
    "the other trials of its case take long to read; add --all-trials",
)
