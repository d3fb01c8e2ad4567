"""What `spangate gate` and `spangate run --against` print."""

from __future__ import annotations

from spangate.gating.verdict_types import CaseChange, SideTotals, Verdict
from spangate.report.display import format_percent, format_rate_change
from spangate.report.document import Document, JUnitCase, RankedTable, describe_verdict


def describe_gate(verdict: Verdict) -> Document:
    """Return the verdict and its reasons, the cases that fell, and the failures that rose."""
    return describe_verdict(
        command="gate",
        title="Regression gate",
        verdict=verdict.verdict,
        exit_code=verdict.exit_code,
        blocks=verdict.blocks,
        warnings=verdict.warnings,
        facts=list_gate_facts(verdict),
        tables=[_tabulate_cases(verdict), _tabulate_causes(verdict)],
        notes=verdict.notes,
        cases=_list_junit_cases(verdict),
    )


def list_gate_facts(verdict: Verdict) -> list[tuple[str, str]]:
    """Return the verdict's figures, each with its name."""
    baseline, candidate, mcnemar = verdict.baseline, verdict.candidate, verdict.mcnemar
    rates = f"{format_percent(baseline.pass_rate)} -> {format_percent(candidate.pass_rate)}"
    change = f"{format_rate_change(verdict.mean_delta)} points"
    if verdict.ci95:
        change += ", 95% interval {} to {}".format(*map(format_rate_change, verdict.ci95))
    fell = sum(case.delta < 0 for case in verdict.cases)
    rose = sum(case.delta > 0 for case in verdict.cases)
    cases = f"{verdict.gated_cases:,} gated: {fell:,} fell, {rose:,} rose"
    if verdict.quarantined:
        cases += f"; {len(verdict.quarantined):,} in quarantine"
    trials = f"trials passed {_format_totals(baseline)} -> {_format_totals(candidate)}"
    tests = (
        f"z = {verdict.suite_z:.2f}; collapse p = {verdict.collapse_p:.4f}; McNemar p = "
        f"{mcnemar.p_value:.4f} ({mcnemar.pass_to_fail:,} broke, {mcnemar.fail_to_pass:,} fixed)"
    )
    facts = [
        ("pass rate", f"{rates} ({change})"),
        ("cases", f"{cases}; {trials}"),
        ("tests", tests),
    ]
    if verdict.cost_change is not None:
        facts.append(("cost", f"{verdict.cost_change:+.1%} per case"))
    if layers := [f"{c.name} {format_rate_change(c.delta)}" for c in verdict.by_layer if c.delta]:
        facts.append(("by layer", f"failure rate in points: {', '.join(layers)}"))
    return facts


def _format_totals(side: SideTotals) -> str:
    unknown = f" ({side.unknown:,} unknown)" if side.unknown else ""
    errored = f" ({side.errored:,} more errored)" if side.errored else ""
    return f"{side.passed:,}/{side.trials:,}{unknown}{errored}"


def _format_counts(case: CaseChange) -> tuple[str, str]:
    return (
        f"{case.baseline_passed}/{case.baseline_trials}",
        f"{case.candidate_passed}/{case.candidate_trials}",
    )


def _tabulate_cases(verdict: Verdict) -> RankedTable:
    fallen = [case for case in verdict.cases if case.delta < 0]
    header = ["case", "before", "after"]
    if any(case.code or case.run_id for case in fallen):
        header += ["fails with", "run to show"]
    rows = [
        [
            case.case_id + (" (critical)" if case.critical else ""),
            *_format_counts(case),
            case.code or "",
            case.run_id or "",
        ][: len(header)]
        for case in fallen
    ]
    return RankedTable(header, rows, right=(1, 2))


def _tabulate_causes(verdict: Verdict) -> RankedTable:
    rows = [
        (
            cause.name,
            cause.layer,
            format_percent(cause.baseline),
            format_percent(cause.candidate),
            cause.run_id or "",
        )
        for cause in verdict.by_code
        if cause.delta > 0
    ]
    return RankedTable(("failure", "layer", "before", "after", "run to show"), rows, right=(2, 3))


def _list_junit_cases(verdict: Verdict) -> list[JUnitCase]:
    """Return a test per case. One that fell fails only if the gate blocked; else it is noise."""
    tests = []
    for case in verdict.cases:
        parts = [" -> ".join(_format_counts(case)), case.code, case.run_id and f"run {case.run_id}"]
        failed = verdict.blocked and case.delta < 0
        tests.append(JUnitCase(case.case_id, ", ".join(filter(None, parts)), failed=failed))
    skipped = dict.fromkeys(verdict.quarantined, "in quarantine")
    skipped |= dict.fromkeys(verdict.missing_cases, "missing from the candidate")
    return tests + [JUnitCase(case_id, why, skipped=True) for case_id, why in skipped.items()]
