"""`spangate compare`: compares each slice of some runs, such as a prompt version, with another.

This module gathers each case's outcomes from the results table. `comparison` does the arithmetic.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Final, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from spangate.displayable import Displayable
from spangate.errors import InputError
from spangate.results.comparison import (
    AGAINST_CANDIDATE,
    KNOWN_ONLY,
    UNKNOWN_OUTCOME,
    CaseOutcomes,
    Cause,
    Failure,
    MeanChange,
    Outcome,
    attach_examples,
    classify_trial,
    compare_means,
    compare_outcomes,
    generalize_to_layer,
)
from spangate.results.dimensions import UNKNOWN_VALUE, to_expression
from spangate.results.slice_scores import ScoreDifference, compare_slice_scores, load_scores
from spangate.results.summary import Summary, summarize_by
from spangate.results.table import ResultsTable, as_table
from spangate.scoring.card import Card
from spangate.text import abbreviate

_USUAL_REFERENCES: Final = ("off", "false", "baseline", "none")


class SliceChange(Struct, frozen=True, kw_only=True):
    """How one slice, as the candidate, differs from the reference, as the baseline."""

    value: str
    summary: Summary
    paired_cases: int  # 0 if the two share too few cases, and are compared unpaired
    success: MeanChange
    passed: MeanChange
    steps: MeanChange
    cost_usd: MeanChange
    scores: dict[str, ScoreDifference] = {}
    by_code: list[Cause]  # the deltas add up to the drop in `passed`
    by_layer: list[Cause]


class SliceComparison(Struct, Displayable, frozen=True):
    """Every other value of a dimension against the reference value."""

    by: str
    reference: str
    reference_summary: Summary
    values: list[SliceChange]

    def __repr__(self) -> str:
        others = abbreviate([change.value for change in self.values]) or "nothing"
        return f"<SliceComparison by {self.by}: {others} against {self.reference}>"


class _TrialGroup(NamedTuple):
    """Trials of one case in one slice that ended alike."""

    slice: str
    case_key: str
    case_id: str | None
    is_errored: bool
    success: bool | None
    passed: bool | None
    code: str | None
    layer: str
    trials: int
    first_position: int
    first_run_id: str
    mean_steps: float | None  # of the whole case
    mean_cost_usd: float | None


class _Case(Struct, frozen=True, gc=False):
    """One case's trials in one slice, without the errored ones. A run with no case is its own."""

    case_id: str | None
    successes: CaseOutcomes
    outcomes: CaseOutcomes
    mean_steps: float | None
    mean_cost_usd: float | None
    failures: Sequence[tuple[int, Failure, str]]  # the position and id of each one's first run


def compare(cards: Iterable[Card], by: str, reference: str | None = None) -> SliceComparison:
    """Compare each value of a dimension with the reference: `off`, `baseline` or the oldest."""
    table = as_table(cards).slice_by(to_expression(by))
    summaries = summarize_by(table, by)
    known = [value for value in summaries if value != UNKNOWN_VALUE]
    if not known:
        remedy = "Use a label such as prompt_version, day, week, a mechanism or a span attribute"
        raise InputError(f"no run has a value for `{by}`", remedy=remedy)
    if reference is None:
        reference = _choose_reference(table, known)
    elif reference not in summaries:
        raise InputError(f"no run has {by} = {reference}", remedy=f"Use {abbreviate(known, 10)}")
    cases, trials = _load_cases(table), load_scores(table)
    reference_summary, changes = summaries.pop(reference), []
    for value, summary in summaries.items():
        change = _compare_slice(cases[reference], cases[value], value, summary)
        scores = compare_slice_scores(
            (trials[reference], trials[value]),
            (reference_summary.scores, summary.scores),
            paired=change.paired_cases > 0,
            comparisons=len(summaries),
        )
        changes.append(replace(change, scores=scores))
    return SliceComparison(by, reference, reference_summary, changes)


def _choose_reference(table: ResultsTable, values: Sequence[str]) -> str:
    sql = "SELECT slice, min(coalesce(start_ns, 0)) FROM cards GROUP BY slice"
    first_start_ns = dict(table.query(sql))
    usual = [value for value in values if value.lower() in _USUAL_REFERENCES]
    return min(usual or values, key=first_start_ns.__getitem__)


def _load_cases(table: ResultsTable) -> dict[str, list[_Case]]:
    """Return the cases of each slice."""
    sql = """
        SELECT * EXCLUDE (steps, known_steps, cost, known_costs),
            sum(steps) OVER its_case / sum(known_steps) OVER its_case,
            sum(cost) OVER its_case / sum(known_costs) OVER its_case
        FROM (
            SELECT slice, case_key, case_id, errored IS NOT NULL AND passed IS NULL AS is_errored,
                success, passed, first_deviation.code, first_deviation.layer,
                count(*), min(position) AS first_position, arg_min(run_id, position),
                sum(total_steps) AS steps, count(total_steps) AS known_steps,
                fsum(cost_usd) AS cost, count(cost_usd) AS known_costs
            FROM cards GROUP BY ALL)
        WINDOW its_case AS (PARTITION BY slice, case_key, is_errored)
        ORDER BY slice, case_key, first_position
    """
    groups = map(_TrialGroup._make, table.query(sql))
    cases = defaultdict(list)
    for (value, _), own in groupby(groups, lambda group: (group.slice, group.case_key)):
        cases[value].append(_build_case(list(own)))
    return cases


def _build_case(groups: Sequence[_TrialGroup]) -> _Case:
    successes, outcomes, failures = list[Outcome](), list[Outcome](), []
    steps = cost = None
    for group in groups:
        if group.is_errored:
            continue
        outcome = classify_trial(group.passed, (group.code, group.layer) if group.code else None)
        successes += [classify_trial(group.success)] * group.trials
        outcomes += [outcome] * group.trials
        if outcome:
            failures.append((group.first_position, outcome, group.first_run_id))
        steps, cost = group.mean_steps, group.mean_cost_usd
    case_id = groups[0].case_id
    return _Case(case_id, _intern(*successes), _intern(*outcomes), steps, cost, tuple(failures))


@lru_cache(maxsize=256)
def _intern(*outcomes: Outcome) -> CaseOutcomes:
    """Return one tuple for all equal lists, since a million runs may each be a case of its own."""
    return outcomes


def _clamp_interval(rate: MeanChange) -> MeanChange:
    """On a few cases, Student's interval can reach past what a difference of rates can be."""
    interval = rate.interval and (max(rate.interval[0], -1.0), min(rate.interval[1], 1.0))
    return replace(rate, interval=interval)


def _compare_slice(
    old: Sequence[_Case], new: Sequence[_Case], value: str, summary: Summary
) -> SliceChange:
    """Compare two slices on the cases that they share, if those are half of the smaller one."""
    old_by_id = {case.case_id: case for case in old}
    shared = [case for case in new if case.case_id is not None and case.case_id in old_by_id]
    if paired := 2 * len(shared) >= min(len(old), len(new)):
        old, new = [old_by_id[case.case_id] for case in shared], shared
    # If nothing decides success on either side, counting the unknown as failed would invent a drop.
    is_decided = any(each != UNKNOWN_OUTCOME for case in (*old, *new) for each in case.successes)
    unknown = AGAINST_CANDIDATE if is_decided else KNOWN_ONLY
    success = compare_outcomes(
        [case.successes for case in old], [case.successes for case in new], unknown, paired=paired
    ).pass_rate
    passed = compare_outcomes(
        [case.outcomes for case in old], [case.outcomes for case in new], unknown, paired=paired
    )
    examples = _choose_examples(new[at] for at in passed.candidate_cases)
    return SliceChange(
        value=value,
        summary=summary,
        paired_cases=len(shared) if paired else 0,
        success=_clamp_interval(success),
        passed=_clamp_interval(passed.pass_rate),
        steps=compare_means(
            [case.mean_steps for case in old], [case.mean_steps for case in new], paired=paired
        ),
        cost_usd=compare_means(
            [case.mean_cost_usd for case in old],
            [case.mean_cost_usd for case in new],
            paired=paired,
        ),
        by_code=attach_examples(passed.by_code, examples),
        by_layer=attach_examples(passed.by_layer, examples),
    )


def _choose_examples(cases: Iterable[_Case]) -> dict[Failure, str]:
    """Return the first run that shows each code, and each layer."""
    examples: dict[Failure, str] = {}
    for _, failure, run_id in sorted(each for case in cases for each in case.failures):
        examples.setdefault(failure, run_id)
        examples.setdefault(generalize_to_layer(failure), run_id)
    return examples
