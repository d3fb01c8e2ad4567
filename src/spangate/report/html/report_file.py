"""`spangate report`: from sources to one file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from spangate.alerts import AlertPolicy, find_alerts
from spangate.conventions import VERSION_LABELS
from spangate.files import write_atomically
from spangate.gating import Verdict, gate
from spangate.gating.trial_sources import load_suite, select_by_labels, sorted_out
from spangate.parallel import ProcessPool
from spangate.report.html.page_bundle import render_report
from spangate.report.html.report_data import ReportData, ReportSide
from spangate.report.html.site import Site
from spangate.report.overwrite_guard import guard_output_file
from spangate.results.evaluation import Evaluation, File, evaluate
from spangate.scoring.card import Card
from spangate.scoring.deck import pick
from spangate.sources.runs import RunLookup
from spangate.sources.source_set import open_sources
from spangate.suite import Suite
from spangate.trajectory import Run

Progress = Callable[[int], None] | None


def write_report(
    file: File,
    *sources: File,
    suite: Suite | File | None = None,
    baseline: File | Sequence[File] = (),
    baseline_where: Mapping[str, str] | None = None,
    candidate_where: Mapping[str, str] | None = None,
    verdict: Verdict | None = None,
    title: str | None = None,
    max_cost: float | None = None,
    full_payloads: bool = False,
    jobs: int | None = None,
    progress: Progress = None,
    **gate_options: Any,
) -> Path:
    """Grade the runs in `sources` and write them as one page that opens offline.

    With a `baseline` the page leads with the gate's verdict: the `verdict` that is given, or else
    that of `spangate.gate` under `gate_options`.
    """
    path, rubric = Path(file).expanduser(), load_suite(suite)
    before = [baseline] if isinstance(baseline, str | os.PathLike) else list(baseline)
    guard_output_file(path, "report", [*sources, *before, suite, gate_options.get("quarantine")])
    with ExitStack() as stack:
        gated = bool(before) or verdict is not None
        now, then = (
            _Version(stack, sources, jobs),
            _Version(stack, before, jobs) if before else None,
        )
        evaluation = now.grade(rubric, candidate_where, "candidate" if gated else None, progress)
        if then and not then.has_results:
            then.grade(rubric, baseline_where, "baseline", progress)
        if then and verdict is None:
            gate_options |= {"baseline_where": baseline_where, "candidate_where": candidate_where}
            verdict = gate(then.to_gate, now.to_gate, suite=rubric, **gate_options)
        subject = ReportData(
            title or ", ".join(Path(source).name or os.fspath(source) for source in sources[:3]),
            now.side,
            evaluation.suite,
            find_alerts(evaluation.runs, AlertPolicy(max_cost=max_cost), suite=evaluation.suite),
            evaluation.notes,
            then.side if then else None,
            verdict,
            full_payloads,
        )

        def fetch(side: ReportSide, run_ids: Sequence[str]) -> None:
            (then if then and side is then.side else now).fetch(run_ids)

        html = render_report(Site(subject, saved=True), fetch)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, html.encode(errors="replace"))
    return path


class _Version:
    """Sources that stay open, so that runs are graded in passing and a few are read again."""

    def __init__(self, stack: ExitStack, sources: Sequence[File], jobs: int | None) -> None:
        self._jobs = jobs
        results, traces = stack.enter_context(sorted_out(sources))
        self._stack, self._files, self.has_results = stack, [*results, *traces], bool(results)
        self._fetched: dict[str, Run] = {}
        self._finder: RunLookup | None = None
        self.side = ReportSide((), self._fetched.get)
        self.to_gate: Evaluation | list[str] = self._files

    def grade(
        self,
        suite: Suite | None,
        where: Mapping[str, str] | None,
        side: str | None,
        progress: Progress,
    ) -> Evaluation:
        with ProcessPool(self._jobs) as workers:
            inputs = self._stack.enter_context(open_sources(self._files, workers))
            by = list(where or ())
            evaluation = evaluate(inputs, suite=suite, by=by, jobs=workers, progress=progress)
        if where or side:
            evaluation = replace(evaluation, runs=_chosen(evaluation.runs, where or {}, side))
        self._finder, self.side.cards = RunLookup(inputs), evaluation.runs
        if not self.has_results:  # the gate reads more from a results file than a card holds
            self.to_gate = evaluation
        return evaluation

    def fetch(self, run_ids: Sequence[str]) -> None:
        self._fetched.clear()
        if self._finder and run_ids:
            self._fetched.update((run.run_id, run) for run in self._finder.runs(run_ids))


class _Placed(NamedTuple):
    position: int
    case_id: str | None
    labels: Mapping[str, str]


def _chosen(cards: Sequence[Card], where: Mapping[str, str], side: str | None) -> Sequence[Card]:
    names = {*where, *VERSION_LABELS}
    placed = [
        _Placed(
            position, card.case_id, {name: card.labels[name] for name in names & {*card.labels}}
        )
        for position, card in enumerate(cards)
    ]
    return pick(cards, [each.position for each in select_by_labels(placed, where, side)])
