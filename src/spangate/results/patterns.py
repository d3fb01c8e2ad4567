"""`spangate patterns`: what failing runs, badly rated runs or one version's runs have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress, product
from typing import Any, Final, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from scipy.sparse import csc_array

from spangate.analysis.features import LACKS_PAYLOADS, PAYLOAD_KINDS, WORDING, describe_feature
from spangate.errors import InputError
from spangate.results.association_tests import REFERENCE_SHARE, Array, find_associations
from spangate.results.dimensions import UNKNOWN_VALUE, to_expression
from spangate.results.evaluation import evaluate_with
from spangate.results.grading import Source
from spangate.results.run_lists import index_runs
from spangate.results.table import Expression, ResultsTable
from spangate.scoring.card import Card
from spangate.scoring.grader import Grader
from spangate.sources.lookup import RunLookup
from spangate.sources.source_set import open_sources
from spangate.suite import Suite
from spangate.text import abbreviate, pluralize
from spangate.trajectory import Run

FALSE_REPORT_RATE: Final = 0.05
MIN_RUNS: Final = 5  # with a feature, and without it
MIN_CASES: Final = 3
MIN_CORRELATION: Final = 0.7  # for two features to be one pattern
MAX_VALUES_OF_ARGUMENT: Final = 8  # one with more is free text or an id
MAX_FEATURES: Final = 5000  # the commonest
MAX_VERSIONS: Final = 12
MAX_PATTERNS: Final = 50  # for each group

_FAILURE: Final = "failure"
_RATING: Final = "rating"
_KINDS: Final = list(WORDING)
_SPREAD: Final = REFERENCE_SHARE * (1 - REFERENCE_SHARE)


class RunPattern(Struct, frozen=True, kw_only=True):
    """A feature that is commoner in one group of runs than chance explains."""

    feature: str
    group: str  # "failed", "rated bad", or a value of the dimension
    runs: int  # that have the feature
    failed: int  # of those; against ratings, those that were rated bad
    failure_rate_without: float | None
    share: float  # of the group's runs that have the feature
    share_elsewhere: float
    cases: int
    compared: Literal["within cases", "between cases"]
    also: list[str]  # features of nearly the same runs
    run_ids: list[str]  # those in the group first, and among them the newest
    in_group: int  # how many of `run_ids` those are


class PatternSearch(Struct, frozen=True, kw_only=True):
    """The patterns in some runs, the strongest first, and how much the search could see."""

    against: str  # "failure", "rating" or a dimension
    runs: int
    cases: int
    features: int
    # A feature of a fifth of the runs is found 4 times in 5 if it raises the rate of failure or of
    # bad ratings by this much, or is this much commoner in one version. None if none would be.
    smallest_effect: float | None
    patterns: list[RunPattern]
    notes: list[str]


class _Runs(NamedTuple):
    """Columns with an entry for each run that is searched, the newest first."""

    ids: Array
    cases: Array
    failed: Array  # 1, 0, or NaN if unknown
    groups: Array
    features: Any  # a sparse matrix
    names: list[str]  # of its columns
    has_payloads: Array

    def select(self, rows: Array, columns: Array) -> _Runs:
        """Return the runs and the features that two masks select."""
        return _Runs(
            self.ids[rows],
            self.cases[rows],
            self.failed[rows],
            self.groups[rows],
            self.features[np.flatnonzero(rows)][:, np.flatnonzero(columns)],
            list(compress(self.names, columns)),
            self.has_payloads[rows],
        )


def search_sources(
    sources: Sequence[str], suite: Suite, by: str | None, **options: Any
) -> PatternSearch:
    """Grade the runs in these sources and search them. `options` are those of `evaluate_with`."""
    return find_patterns(_grade_with_features(sources, suite, by, **options), by)


def read_pattern_runs(
    sources: Sequence[str], suite: Suite, text: str, by: str | None, *, join_sessions: bool
) -> Iterator[tuple[Run, Card]]:
    """Yield the runs that have the pattern which `text` names, and are in its group."""
    grouping = suite.group_sessions(join=join_sessions)
    with open_sources(sources, None, grouping) as opened:
        table = _grade_with_features([opened], suite, by, join_sessions=join_sessions)
        pattern = _choose_pattern(find_patterns(table, by).patterns, text)
        ids, positions = pattern.run_ids[: pattern.in_group], index_runs(table)
        runs = {run.run_id: run for run in RunLookup(opened).find_runs(ids)}
        cards = table.read_cards([positions[run_id] for run_id in ids])
        yield from ((runs[card.run_id], card) for card in cards if card.run_id in runs)


def _grade_with_features(
    sources: Sequence[Source], suite: Suite, by: str | None, **options: Any
) -> ResultsTable:
    grader = Grader(suite, attributes=[by] if by else [], lists_features=True)
    return evaluate_with(grader, *sources, **options).table


def _choose_pattern(patterns: Sequence[RunPattern], text: str) -> RunPattern:
    wanted = text.strip().lower()
    found = [each for each in patterns if each.feature.lower() == wanted]
    found = found or [each for each in patterns if wanted in each.feature.lower()]
    if len(found) != 1:
        names = abbreviate([f"'{each.feature}'" for each in found or patterns], 5)
        raise InputError(
            f"{'several patterns have' if found else 'no pattern has'} this text",
            remedy=f"Use one of: {names}" if names else "`spangate patterns` finds none",
        )
    return found[0]


def find_patterns(table: ResultsTable, by: str | None = None) -> PatternSearch:
    """Search cards that have their features. Without `by`: against failure, or else ratings."""
    against, has_passes = _choose_outcome(table, by), table.value("bool_or(passed)")
    if against == _RATING:
        failed_sql, groups = "coalesce(rating < 0, false)", ["rated bad"]
    else:
        failed_sql, groups = "NOT passed" if has_passes else "passed IS FALSE", ["failed"]
    if is_dimension := against not in (_FAILURE, _RATING):
        grouped = table.slice_by(to_expression(against)).where("slice <> ?", UNKNOWN_VALUE)
    else:
        grouped = table.where(f"({failed_sql}) IS NOT NULL")
        grouped = grouped.slice_by(Expression(f"if({failed_sql}, ?, '')", (groups[0],)))
    runs = _load_runs(grouped.where("features IS NOT NULL AND errored IS NULL"), failed_sql)
    groups = _list_versions(runs, against) if is_dimension else groups
    parts = _split_by_payloads(runs)
    ranked, effects = list[tuple[float, RunPattern]](), []
    for group, part in product(groups, parts):
        found, effect = _search(part, group, FALSE_REPORT_RATE / len(groups) / len(parts))
        ranked += found
        if effect and part is parts[0]:
            share = float((part.groups == group).mean())
            effects.append(effect * _SPREAD / (share * (1 - share)) if is_dimension else effect)
    notes = list(_list_notes(len(table), len(grouped), runs, against))
    if against == _FAILURE and not has_passes:
        notes.append("No run is known to have passed, so the others are those with no verdict.")
    return PatternSearch(
        against=against,
        runs=len(runs.ids),
        cases=len(np.unique(runs.cases)),
        features=len(runs.names),
        smallest_effect=max(effects, default=None),
        patterns=[pattern for _, pattern in sorted(ranked, key=lambda each: -each[0])],
        notes=notes,
    )


def _choose_outcome(table: ResultsTable, by: str | None) -> str:
    has_ratings = bool(table.value("count(rating)"))
    if by is None:
        if has_ratings and not table.value("bool_or(passed) AND bool_or(NOT passed)"):
            return _RATING
        if table.value("count(passed)"):
            return _FAILURE
        remedy = "Give a --suite, run `eval --judge`, review some runs, or compare with --by"
        raise InputError("no run has a verdict or a rating to search against", remedy=remedy)
    if by.lower() not in (_RATING, "ratings"):
        return by
    if not has_ratings:
        raise InputError("no run has a rating", remedy="Send some with `spangate.feedback`")
    return _RATING


def _list_versions(runs: _Runs, dimension: str) -> list[str]:
    values = sorted(set(runs.groups))
    if not 2 <= len(values) <= MAX_VERSIONS:
        listed = f" ({abbreviate(values)})" if values else ""
        raise InputError(
            f"the runs have {pluralize(len(values), 'value')} of `{dimension}`{listed}",
            remedy=f"Use a label, such as prompt_version, that has 2 to {MAX_VERSIONS}",
        )
    return values


def _load_runs(table: ResultsTable, failed_sql: str) -> _Runs:
    # The turns of a conversation are alike too, so without a case the session is the unit.
    sql = f"""
        SELECT position, run_id,
            dense_rank() OVER (ORDER BY coalesce('case ' || case_id, labels['session'], case_key)),
            coalesce(({failed_sql})::DOUBLE, 'NaN'), slice, NOT list_contains(features, ?)
        FROM cards ORDER BY start_ns DESC, position
    """
    columns = list(zip(*table.query(sql, LACKS_PAYLOADS), strict=True)) or [()] * 6
    types = int, object, int, float, object, bool
    arrays: list[Array] = list(map(np.array, columns, types))
    positions, ids, cases, failed, groups, has_payloads = arrays
    sql = f"""
        SELECT feature, positions FROM (
            SELECT feature, list(position) AS positions,
                if(feature ^@ 'value', string_split(feature, chr(9))[:3], [feature]) AS key
            FROM (SELECT position, unnest(features) AS feature FROM cards)
            WHERE feature <> '{LACKS_PAYLOADS}' GROUP BY feature
            QUALIFY count(*) OVER (PARTITION BY key) <= {MAX_VALUES_OF_ARGUMENT})
        WHERE len(positions) BETWEEN {MIN_RUNS} AND {len(ids) - MIN_RUNS}
        ORDER BY len(positions) DESC, feature LIMIT {MAX_FEATURES}
    """
    row_by_position = np.zeros(positions.max(initial=0) + 1, int)
    row_by_position[positions] = np.arange(len(positions))
    min_cases = min(MIN_CASES, len(np.unique(cases)))
    found = ((name, row_by_position[members]) for name, members in table.query(sql))
    kept = {name: rows for name, rows in found if len(np.unique(cases[rows])) >= min_cases}
    rows = np.concatenate([np.zeros(0, int), *kept.values()])
    starts = np.cumsum([0, *map(len, kept.values())])
    features = csc_array((np.ones(len(rows)), rows, starts), (len(ids), len(kept)))
    return _Runs(ids, cases, failed, groups, features, list(kept), has_payloads)


def _split_by_payloads(runs: _Runs) -> list[_Runs]:
    """Return the searches to make. Where payloads are pruned, what they held is not absent."""
    if runs.has_payloads.all():
        return [runs] if runs.names else []
    needs_payloads = np.array([name.partition("\t")[0] in PAYLOAD_KINDS for name in runs.names])
    parts = [
        runs.select(np.ones(len(runs.ids), bool), needs_payloads == 0),
        runs.select(runs.has_payloads, needs_payloads == 1),
    ]
    return [part for part in parts if len(part.ids) and part.names]


def _search(
    runs: _Runs, group: str, level: float
) -> tuple[list[tuple[float, RunPattern]], float | None]:
    """Return the patterns of one group with their strengths, and the smallest visible effect."""
    is_member = runs.groups == group
    found = find_associations(runs.features, is_member.astype(float), runs.cases, level)

    def rank(column: int) -> tuple[float, int]:
        return -round(found.strength[column], 6), _KINDS.index(runs.names[column].split("\t")[0])

    columns = sorted(np.flatnonzero(found.within_cases | found.between_cases).tolist(), key=rank)
    patterns = []
    for first, *others in _merge_correlated(runs.features, columns):
        is_within = bool(found.within_cases[first])
        pattern = _describe(runs, first, others, group, is_member, is_within)
        patterns.append((float(found.strength[first]), pattern))
    return patterns, found.smallest_effect


def _merge_correlated(features: Any, columns: Sequence[int]) -> list[list[int]]:
    """Group the columns, each with the first before it that holds in nearly the same runs."""
    chosen, size = features[:, list(columns)], features.shape[0]
    shares = chosen.sum(axis=0) / size
    deviations = np.sqrt(shares * (1 - shares))
    groups, is_taken = list[list[int]](), np.zeros(len(columns), bool)
    for at in range(len(columns)):
        if not is_taken[at] and len(groups) < MAX_PATTERNS:
            both = chosen.T @ chosen[:, [at]].toarray().ravel() / size
            is_close = both - shares * shares[at] >= MIN_CORRELATION * deviations * deviations[at]
            groups.append(list(compress(columns, is_close & ~is_taken)))
            is_taken |= is_close
    return groups


def _describe(
    runs: _Runs, column: int, others: Sequence[int], group: str, is_member: Array, is_within: bool
) -> RunPattern:
    has = runs.features[:, [column]].toarray().ravel() > 0
    failed_without = runs.failed[~has & ~np.isnan(runs.failed)]
    return RunPattern(
        feature=describe_feature(runs.names[column]),
        group=group,
        runs=int(has.sum()),
        failed=int((runs.failed[has] == 1).sum()),
        failure_rate_without=float(failed_without.mean()) if len(failed_without) else None,
        share=float(has[is_member].mean()),
        share_elsewhere=float(has[~is_member].mean()),
        cases=len(np.unique(runs.cases[has])),
        compared="within cases" if is_within else "between cases",
        also=[describe_feature(runs.names[other]) for other in others],
        run_ids=[*runs.ids[has & is_member], *runs.ids[has & ~is_member]],
        in_group=int((has & is_member).sum()),
    )


def _list_notes(total: int, grouped: int, runs: _Runs, against: str) -> Iterator[str]:
    if ungrouped := total - grouped:
        lack = "verdict" if against == _FAILURE else f"`{against}`"
        yield f"Left out, with no {lack}: {pluralize(ungrouped, 'run')}."
    if incomplete := grouped - len(runs.ids):
        yield f"Left out, as errored or with calls unknown: {pluralize(incomplete, 'run')}."
    if pruned := int((~runs.has_payloads).sum()):
        yield (
            "Arguments, results and error messages were not searched in "
            f"{pluralize(pruned, 'run')} whose payloads are pruned or were never captured."
        )
