"""The regression gate's page."""

from __future__ import annotations

from spangate.errors import ExitCode
from spangate.gating.verdict import CaseChange, Cause, SideTotals, Verdict
from spangate.report.display import format_percent, format_rate_change
from spangate.report.document import Document, JUnitCase, RankedTable, describe_verdict


def describe_gate(verdict: Verdict) -> Document:
    fallen = [case for case in verdict.cases if case.delta < 0]
    rising = [cause for cause in verdict.by_code if cause.delta > 0]
    return describe_verdict(
        command="gate",
        title="Regression gate",
        verdict=verdict.verdict,
        exit_code=ExitCode(verdict.exit_code),
        blocks=verdict.blocks,
        warnings=verdict.warnings,
        facts=_facts(verdict, len(fallen)),
        tables=[_cases(fallen), _causes(rising)],
        notes=verdict.notes,
        cases=_outcomes(verdict),
    )


def _facts(verdict: Verdict, fell: int) -> list[tuple[str, str]]:
    before, after, flips = verdict.baseline, verdict.candidate, verdict.mcnemar
    change = f"{format_rate_change(verdict.mean_delta)} points"
    if verdict.ci95:
        change += ", 95% interval {} to {}".format(*map(format_rate_change, verdict.ci95))
    rose = sum(case.delta > 0 for case in verdict.cases)
    cases = f"{verdict.gated_cases:,} gated: {fell:,} fell, {rose:,} rose"
    if verdict.quarantined:
        cases += f"; {len(verdict.quarantined):,} in quarantine"
    tests = (
        f"z = {verdict.suite_z:.2f}; collapse p = {verdict.collapse_p:.4f}; McNemar p = "
        f"{flips.p_value:.4f} ({flips.pass_to_fail:,} broke, {flips.fail_to_pass:,} mended)"
    )
    facts = [
        (
            "pass rate",
            f"{format_percent(before.pass_rate)} -> {format_percent(after.pass_rate)} ({change})",
        ),
        ("cases", f"{cases}; trials passed {_passed(before)} -> {_passed(after)}"),
        ("tests", tests),
    ]
    if verdict.cost_change is not None:
        facts.append(("cost", f"{verdict.cost_change:+.1%} a case"))
    if layers := [
        f"{each.name} {format_rate_change(each.delta)}" for each in verdict.by_layer if each.delta
    ]:
        facts.append(("by layer", f"failure rate in points: {', '.join(layers)}"))
    return facts


def _passed(side: SideTotals) -> str:
    unknown = f" ({side.unknown:,} unknown)" if side.unknown else ""
    errored = f" ({side.errored:,} more errored)" if side.errored else ""
    return f"{side.passed:,}/{side.trials:,}{unknown}{errored}"


def _counts(case: CaseChange) -> tuple[str, str]:
    return (
        f"{case.baseline_passed}/{case.baseline_trials}",
        f"{case.candidate_passed}/{case.candidate_trials}",
    )


def _cases(fallen: list[CaseChange]) -> RankedTable:
    explained = any(case.code or case.run_id for case in fallen)
    header = ["case", "before", "after", *(["fails with", "run to show"] if explained else [])]
    rows = [
        [
            case.case_id + (" (critical)" if case.critical else ""),
            *_counts(case),
            case.code or "",
            case.run_id or "",
        ][: len(header)]
        for case in fallen
    ]
    return RankedTable(header, rows, right=(1, 2))


def _causes(rising: list[Cause]) -> RankedTable:
    rows = [
        (
            each.name,
            each.layer,
            format_percent(each.baseline),
            format_percent(each.candidate),
            each.run_id or "",
        )
        for each in rising
    ]
    return RankedTable(("failure", "layer", "before", "after", "run to show"), rows, right=(2, 3))


def _outcomes(verdict: Verdict) -> list[JUnitCase]:
    """A case that fell fails only in a blocked suite: in any other, that is noise."""
    outcomes = []
    for case in verdict.cases:
        parts = [" -> ".join(_counts(case)), case.code, case.run_id and f"run {case.run_id}"]
        failed = verdict.blocked and case.delta < 0
        outcomes.append(JUnitCase(case.case_id, ", ".join(filter(None, parts)), failed=failed))
    skipped = dict.fromkeys(verdict.quarantined, "in quarantine")
    skipped |= dict.fromkeys(verdict.missing_cases, "missing from the candidate")
    return outcomes + [JUnitCase(name, why, skipped=True) for name, why in skipped.items()]
