"""What `spangate flakes` prints."""

from __future__ import annotations

from spangate.gating.flakes import CaseStability, FlakeReport
from spangate.gating.verdict_types import format_names
from spangate.report.display import format_number, format_percent
from spangate.report.document import Document, JUnitCase, RankedTable, describe_verdict
from spangate.text import pluralize


def describe_flakes(report: FlakeReport) -> Document:
    """Return the verdict, the totals and the flaky cases, the critical and least reliable first."""
    too_few, flaky = report.select("INSUFFICIENT_TRIALS"), report.select("FLAKY")
    blocks, warnings = [], []
    if too_few:
        blocks.append(
            f"{pluralize(len(too_few), 'case')} with fewer than {report.min_trials} known trials, "
            f"too few to classify: {format_names([case.case_id for case in too_few])}"
        )
    if report.must_fix:
        critical = format_names(report.must_fix)
        warnings.append(f"critical and flaky, so never to be quarantined: {critical}")
    if report.order_warning:
        warnings.append(report.order_warning)
    ranked = sorted(flaky, key=lambda case: (not case.critical, case.pass_rate)) + too_few
    header = ("case", "passed", "95% interval", f"pass@{report.k}", f"pass^{report.k}", "class")
    return describe_verdict(
        command="flakes",
        title="Flake detection",
        verdict=report.verdict,
        exit_code=report.exit_code,
        blocks=blocks,
        warnings=warnings,
        facts=_list_facts(report),
        tables=[RankedTable(header, [*map(_format_row, ranked)], right=(1, 2, 3, 4))],
        notes=_list_notes(report),
        cases=[*map(_build_junit_case, report.cases)],
    )


def _list_facts(report: FlakeReport) -> list[tuple[str, str]]:
    k, summary = report.k, report.summary
    classes = (
        "{cases:,}: {stable_pass:,} always pass, {stable_fail:,} always fail, {flaky:,} flaky, "
        "{insufficient:,} not classified"
    )
    return [
        ("cases", classes.format_map(summary)),
        ("flake rate", format_percent(summary["flake_rate"])),
        (f"pass@{k}", f"{format_percent(summary[f'mean_pass@{k}'])} (one of {k} trials passes)"),
        (f"pass^{k}", f"{format_percent(summary[f'mean_pass^{k}'])} (all of them pass)"),
    ]


def _list_notes(report: FlakeReport) -> list[str]:
    k, notes = report.k, list(report.notes)
    if unknown := [f"{case.case_id} ({case.unknown})" for case in report.cases if case.unknown]:
        notes.append(f"unknown trials count as failed: {format_names(unknown)}")
    if short := sum(case.pass_at_k is None for case in report.cases):
        notes.append(
            f"pass@{k} and pass^{k} are unavailable for {pluralize(short, 'case')} "
            f"with fewer than {k} trials"
        )
    if report.stubs:
        notes.append(
            "make quarantine stubs (--quarantine-out) from the baseline only: made from a "
            "candidate, they hide its drop. Each needs an owner and an expiry date"
        )
    return notes


def _format_row(case: CaseStability) -> list[str]:
    return [
        case.case_id,
        f"{case.passed}/{case.trials}",
        "{:.0%} to {:.0%}".format(*case.wilson_95),
        format_number(case.pass_at_k, 3),
        format_number(case.pass_hat_k, 3),
        case.stability + (", critical" if case.critical else ""),
    ]


def _build_junit_case(case: CaseStability) -> JUnitCase:
    detail = f"{case.stability}: {case.passed} of {case.trials} trials passed"
    return JUnitCase(case.case_id, detail, case.stability in ("FLAKY", "INSUFFICIENT_TRIALS"))
