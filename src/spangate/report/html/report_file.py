"""`write_report`, which grades sources, gates them if there is a baseline, and saves the pages."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from spangate.files import StrPath, write_atomically
from spangate.gating import Verdict
from spangate.report.html.report_sources import open_report_data
from spangate.report.html.saved_pages import render_report
from spangate.report.overwrite_guard import guard_output_file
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
    path = Path(file).expanduser()
    baselines = [baseline] if isinstance(baseline, str | os.PathLike) else list(baseline)
    guard_output_file(path, "report", [*sources, *baselines, suite, gate_options.get("quarantine")])
    with open_report_data(
        sources,
        suite=suite,
        judge=judge,
        baseline=baselines,
        baseline_where=baseline_where,
        candidate_where=candidate_where,
        verdict=verdict,
        title=title,
        max_cost=max_cost,
        full_payloads=full_payloads,
        join_sessions=join_sessions,
        jobs=jobs,
        progress=progress,
        **gate_options,
    ) as data:
        html = render_report(data)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, html.encode(errors="replace"))
    return path
