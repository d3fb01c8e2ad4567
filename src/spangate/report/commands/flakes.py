"""The flake detector's page."""

from __future__ import annotations

from spangate.errors import ExitCode
from spangate.gating.flakes import CaseStability, FlakeReport
from spangate.gating.verdict import names
from spangate.report.display import format_number, format_percent
from spangate.report.document import Document, JUnitCase, RankedTable, describe_verdict
from spangate.text import pluralize


def describe_flakes(flakes: FlakeReport) -> Document:
    k, summary = flakes.k, flakes.summary
    few, flaky = flakes.of("INSUFFICIENT_TRIALS"), flakes.of("FLAKY")
    blocks, warnings = [], []
    if few:
        blocks.append(
            f"{pluralize(len(few), 'case')} with fewer than {flakes.min_trials} known trials, "
            f"too few to judge: {names([case.case_id for case in few])}"
        )
    if flakes.must_fix:
        warnings.append(f"critical and flaky, so never to be quarantined: {names(flakes.must_fix)}")
    if flakes.order_warning:
        warnings.append(flakes.order_warning)
    classes = (
        f"{summary['cases']:,}: {summary['stable_pass']:,} always pass, "
        f"{summary['stable_fail']:,} always fail, {len(flaky):,} flaky, {len(few):,} not judged"
    )
    worst = sorted(flaky, key=lambda case: (not case.critical, case.pass_rate)) + few
    header = ("case", "passed", "95% interval", f"pass@{k}", f"pass^{k}", "class")
    return describe_verdict(
        command="flakes",
        title="Flake detection",
        verdict=flakes.verdict,
        exit_code=ExitCode(flakes.exit_code),
        blocks=blocks,
        warnings=warnings,
        facts=[
            ("cases", classes),
            ("flake rate", format_percent(summary["flake_rate"])),
            (
                f"pass@{k}",
                f"{format_percent(summary[f'mean_pass@{k}'])} (one of {k} trials passes)",
            ),
            (f"pass^{k}", f"{format_percent(summary[f'mean_pass^{k}'])} (all of them pass)"),
        ],
        tables=[RankedTable(header, [_row(case) for case in worst], right=(1, 2, 3, 4))],
        notes=_notes(flakes),
        cases=[_outcome(case) for case in flakes.cases],
    )


def _notes(flakes: FlakeReport) -> list[str]:
    notes = list(flakes.notes)
    if unknown := [f"{case.case_id} ({case.unknown})" for case in flakes.cases if case.unknown]:
        notes.append(f"unknown trials count as failed: {names(unknown)}")
    if short := sum(case.pass_at_k is None for case in flakes.cases):
        notes.append(
            f"pass@{flakes.k} and pass^{flakes.k} are unavailable for {pluralize(short, 'case')} "
            f"with fewer than {flakes.k} trials"
        )
    if flakes.stubs:
        notes.append(
            "make quarantine stubs (--quarantine-out) from the baseline only: made from a "
            "candidate, they hide its drop. Each needs an owner and an expiry date"
        )
    return notes


def _row(case: CaseStability) -> list[str]:
    return [
        case.case_id,
        f"{case.passed}/{case.trials}",
        "{:.0%} to {:.0%}".format(*case.wilson_95),
        format_number(case.pass_at_k, 3),
        format_number(case.pass_hat_k, 3),
        case.stability + (", critical" if case.critical else ""),
    ]


def _outcome(case: CaseStability) -> JUnitCase:
    detail = f"{case.stability}: {case.passed} of {case.trials} trials passed"
    return JUnitCase(
        case.case_id, detail, failed=case.stability in ("FLAKY", "INSUFFICIENT_TRIALS")
    )
