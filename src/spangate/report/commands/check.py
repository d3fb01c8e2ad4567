"""The trajectory checker's page."""

from __future__ import annotations

from spangate.errors import ExitCode
from spangate.gating.path_check import CheckedTrial, PathReport
from spangate.gating.verdict import names
from spangate.report.document import Document, JUnitCase, RankedTable, describe_verdict
from spangate.text import pluralize


def describe_check(report: PathReport) -> Document:
    guilty = [_name(trial) for trial in report.trials if _is_guilty(trial)]
    blocks, warnings, notes = [], [], list(report.notes)
    if guilty:
        blocks.append(f"a forbidden tool was called in {names(guilty)}")
    if idle := report.cases_not_run:
        warnings.append(f"{pluralize(len(idle), 'case')} without a trial: {names(idle)}")
    if unknown := report.unknown_case_ids:
        notes.append(f"{pluralize(len(unknown), 'unlisted case')} skipped: {names(unknown)}")
    facts = [
        ("trials", f"{report.trials_checked:,} checked, {report.trials_deviating:,} deviating")
    ]
    if kinds := [f"{kind} {times:,}" for kind, times in sorted(report.finding_counts.items())]:
        facts.append(("findings", ", ".join(kinds)))
    rows = [
        (_name(trial), finding.kind, finding.detail)
        for trial in sorted(report.trials, key=_is_guilty, reverse=True)
        for finding in trial.findings
    ]
    return describe_verdict(
        command="check",
        title="Trajectory check",
        verdict=report.verdict,
        exit_code=ExitCode(report.exit_code),
        blocks=blocks,
        warnings=warnings,
        facts=facts,
        tables=[RankedTable(("trial", "finding", "detail"), rows)],
        notes=notes,
        cases=[
            *map(_outcome, report.trials),
            *(JUnitCase(case_id, "no trial", failed=True) for case_id in idle),
        ],
    )


def _name(trial: CheckedTrial) -> str:
    if trial.trial is None:
        return f"{trial.case_id} run {trial.run_id}"
    return f"{trial.case_id} trial {trial.trial}"


def _is_guilty(trial: CheckedTrial) -> bool:
    return any(finding.kind == "FORBIDDEN_TOOL" for finding in trial.findings)


def _outcome(trial: CheckedTrial) -> JUnitCase:
    detail = "; ".join(f"{finding.kind}: {finding.detail}" for finding in trial.findings)
    return JUnitCase(_name(trial), detail, failed=not trial.ok)
