"""Grades the sources of a report, and gates them if there is a baseline."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from spangate.alerts import AlertPolicy, find_alerts
from spangate.files import StrPath
from spangate.gating import Verdict, gate
from spangate.gating.trial_sources import load_suite, select_by_labels
from spangate.parallel import ProcessPool
from spangate.report.html.page_queries import ReportData, ReportSide
from spangate.results.evaluation import Evaluation, evaluate_with
from spangate.results.table import ResultsTable
from spangate.scoring.grader import Grader
from spangate.sources.lookup import RunLookup
from spangate.sources.paths import ResolvedPaths, copy_pipes, resolve_paths
from spangate.sources.source_set import open_sources
from spangate.sources.text_search import list_runs_with_text
from spangate.stored_names import VERSION_LABELS
from spangate.suite import Judge, Suite, as_suite


@contextmanager
def open_report_data(
    sources: Sequence[StrPath],
    *,
    suite: Suite | StrPath | None = None,
    judge: Judge | str | None = None,
    baseline: Sequence[StrPath] = (),
    baseline_where: Mapping[str, str] | None = None,
    candidate_where: Mapping[str, str] | None = None,
    verdict: Verdict | None = None,
    title: str | None = None,
    max_cost: float | None = None,
    full_payloads: bool = False,
    join_sessions: bool = False,
    jobs: int | None = None,
    progress: Callable[[int], None] | None = None,
    **gate_options: Any,
) -> Iterator[ReportData]:
    """Yield the input of the pages. The options are those of `write_report`."""
    loaded_suite = load_suite(suite)
    used, chosen_judge = as_suite(loaded_suite).choose_judge(judge)
    # The sources stay open to the end, as the runs that get a timeline are read again.
    with ExitStack() as cleanup:

        def resolve(paths: Sequence[StrPath]) -> ResolvedPaths:
            return resolve_paths(cleanup.enter_context(copy_pipes(paths)))

        def grade(
            paths: ResolvedPaths, where: Mapping[str, str] | None, side: str | None
        ) -> tuple[Evaluation, ReportSide]:
            with ProcessPool(jobs) as pool:
                opened = cleanup.enter_context(open_sources(paths, pool))
                evaluation = evaluate_with(
                    Grader(
                        used, attributes=[*(where or ())], judge=chosen_judge, lists_features=True
                    ),
                    opened,
                    join_sessions=join_sessions,
                    judge_where=where,
                    jobs=pool,
                    progress=progress,
                )
            if where or side:
                evaluation = replace(evaluation, runs=_select(evaluation.table, where or {}, side))
            opened.grouping = used.group_sessions(join=join_sessions)
            find_runs, find_ids = RunLookup(opened).find_runs, partial(list_runs_with_text, opened)
            return evaluation, ReportSide(evaluation.table, find_runs, find_ids)

        candidate_paths, baseline_paths = resolve(sources), resolve(baseline)
        side = "candidate" if baseline or verdict is not None else None
        evaluation, candidate = grade(candidate_paths, candidate_where, side)
        baseline_evaluation = baseline_side = None
        if baseline and not baseline_paths.results_files:
            baseline_evaluation, baseline_side = grade(baseline_paths, baseline_where, "baseline")
        if baseline and verdict is None:
            verdict = gate(
                _choose_gate_input(baseline_paths, baseline_evaluation),
                _choose_gate_input(candidate_paths, evaluation),
                suite=loaded_suite,
                judge=judge,
                baseline_where=baseline_where,
                candidate_where=candidate_where,
                **gate_options,
            )
        judge_notes = list(evaluation.judge.describe()) if evaluation.judge else []
        for note in judge_notes:
            logging.getLogger("spangate").warning("%s", note)
        policy = AlertPolicy(max_cost=max_cost)
        yield ReportData(
            title or ", ".join(Path(source).name or os.fspath(source) for source in sources[:3]),
            candidate,
            suite=evaluation.suite,
            alerts=find_alerts(evaluation.runs, policy, suite=evaluation.suite),
            notes=[*evaluation.notes, *judge_notes],
            baseline=baseline_side,
            verdict=verdict,
            full_payloads=full_payloads,
        )


def _choose_gate_input(paths: ResolvedPaths, graded: Evaluation | None) -> Evaluation | list[str]:
    """The gate reads results files itself, as they hold more than their cards do."""
    if graded is None or paths.results_files:
        return [*paths.results_files, *paths.trace_paths]
    return graded


class _CaseLabels(NamedTuple):
    case_id: str | None
    labels: Mapping[str, str]


def _select(table: ResultsTable, where: Mapping[str, str], side: str | None) -> ResultsTable:
    """Return the runs that the gate would select, or raise the error that it would."""
    names = [*where, *VERSION_LABELS]
    sql = f"SELECT DISTINCT case_id, {', '.join(['labels[?]'] * len(names))} FROM cards"
    groups = [
        _CaseLabels(case_id, {n: v for n, v in zip(names, values, strict=True) if v is not None})
        for case_id, *values in table.query(sql, *names)
    ]
    selected = select_by_labels(groups, where, side)
    if side and all(group.labels.get("side") == side for group in selected):
        where = {**where, "side": side}
    for name, value in where.items():
        table = table.where("labels[?] = ?", name, value)
    return table
