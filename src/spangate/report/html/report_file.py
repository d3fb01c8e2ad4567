"""`write_report`, which grades sources, gates them if there is a baseline, and saves the pages."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from spangate.alerts import AlertPolicy, find_alerts
from spangate.files import StrPath, write_atomically
from spangate.gating import Verdict, gate
from spangate.gating.trial_sources import load_suite, select_by_labels
from spangate.parallel import ProcessPool
from spangate.report.html.page_queries import ReportData, ReportSide
from spangate.report.html.saved_pages import render_report
from spangate.report.overwrite_guard import guard_output_file
from spangate.results.evaluation import Evaluation, evaluate
from spangate.results.table import ResultsTable
from spangate.sources.lookup import RunLookup
from spangate.sources.paths import ResolvedPaths, copy_pipes, resolve_paths
from spangate.sources.source_set import open_sources
from spangate.stored_names import VERSION_LABELS
from spangate.suite import Judge, Suite


def write_report(
    file: StrPath,
    *sources: StrPath,
    suite: Suite | StrPath | None = None,
    judge: Judge | str | None = None,
    baseline: StrPath | Sequence[StrPath] = (),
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
) -> Path:
    """Grade the runs in `sources`, write them as one HTML file that opens offline, and return it.

    With a `baseline`, the report leads with the gate's verdict: the `verdict` that is given, or
    else that of `spangate.gate` under `gate_options`.
    """
    path, loaded_suite = Path(file).expanduser(), load_suite(suite)
    baselines = [baseline] if isinstance(baseline, str | os.PathLike) else list(baseline)
    guard_output_file(path, "report", [*sources, *baselines, suite, gate_options.get("quarantine")])

    # The sources stay open to the end, as the runs that get a timeline are read again.
    with ExitStack() as cleanup:

        def resolve(paths: Sequence[StrPath]) -> ResolvedPaths:
            return resolve_paths(cleanup.enter_context(copy_pipes(paths)))

        def grade(
            paths: ResolvedPaths, where: Mapping[str, str] | None, side: str | None
        ) -> tuple[Evaluation, ReportSide]:
            with ProcessPool(jobs) as pool:
                opened = cleanup.enter_context(open_sources(paths, pool))
                evaluation = evaluate(
                    opened,
                    suite=loaded_suite,
                    by=list(where or ()),
                    join_sessions=join_sessions,
                    judge=judge,
                    judge_where=where,
                    jobs=pool,
                    progress=progress,
                )
            if where or side:
                evaluation = replace(evaluation, runs=_select(evaluation.table, where or {}, side))
            opened.grouping = evaluation.suite.group_sessions(join=join_sessions)
            return evaluation, ReportSide(evaluation.table, RunLookup(opened).find_runs)

        candidate_paths, baseline_paths = resolve(sources), resolve(baselines)
        side = "candidate" if baselines or verdict is not None else None
        evaluation, candidate = grade(candidate_paths, candidate_where, side)
        baseline_evaluation = baseline_side = None
        if baselines and not baseline_paths.results_files:
            baseline_evaluation, baseline_side = grade(baseline_paths, baseline_where, "baseline")
        if baselines and verdict is None:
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
        data = ReportData(
            title or ", ".join(Path(source).name or os.fspath(source) for source in sources[:3]),
            candidate,
            suite=evaluation.suite,
            alerts=find_alerts(evaluation.runs, policy, suite=evaluation.suite),
            notes=[*evaluation.notes, *judge_notes],
            baseline=baseline_side,
            verdict=verdict,
            full_payloads=full_payloads,
        )
        html = render_report(data)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, html.encode(errors="replace"))
    return path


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
