"""What `spangate check` prints."""

from __future__ import annotations

from spangate.gating.path_check import CheckedTrial, PathReport
from spangate.gating.verdict_types import format_names
from spangate.report.document import Document, JUnitCase, RankedTable, describe_verdict
from spangate.text import pluralize


def describe_check(report: PathReport) -> Document:
    """Return the verdict and each trial's deviations, the forbidden calls first."""
    blocks, warnings, notes = [], [], list(report.notes)
    if violating := [_name(trial) for trial in report.trials if trial.called_forbidden_tool]:
        blocks.append(f"a forbidden tool was called in {format_names(violating)}")
    if not_run := report.cases_not_run:
        amount = pluralize(len(not_run), "case")
        warnings.append(f"{amount} without a trial: {format_names(not_run)}")
    if unlisted := report.unknown_case_ids:
        amount = pluralize(len(unlisted), "unlisted case")
        notes.append(f"{amount} skipped: {format_names(unlisted)}")
    facts = [
        ("trials", f"{report.trials_checked:,} checked, {report.trials_deviating:,} deviating")
    ]
    if kinds := [f"{kind} {times:,}" for kind, times in sorted(report.finding_counts.items())]:
        facts.append(("findings", ", ".join(kinds)))
    rows = [
        (_name(trial), finding.kind, finding.detail)
        for trial in sorted(report.trials, key=lambda trial: not trial.called_forbidden_tool)
        for finding in trial.findings
    ]
    return describe_verdict(
        command="check",
        title="Trajectory check",
        verdict=report.verdict,
        exit_code=report.exit_code,
        blocks=blocks,
        warnings=warnings,
        facts=facts,
        tables=[RankedTable(("trial", "finding", "detail"), rows)],
        notes=notes,
        cases=[
            *map(_build_junit_case, report.trials),
            *(JUnitCase(case_id, "no trial", failed=True) for case_id in not_run),
        ],
    )


def _name(trial: CheckedTrial) -> str:
    if trial.trial is None:
        return f"{trial.case_id} run {trial.run_id}"
    return f"{trial.case_id} trial {trial.trial}"


def _build_junit_case(trial: CheckedTrial) -> JUnitCase:
    detail = "; ".join(f"{finding.kind}: {finding.detail}" for finding in trial.findings)
    return JUnitCase(_name(trial), detail, failed=not trial.ok)
