"""What `spangate gate` and `spangate run --against` print."""

from __future__ import annotations

from spangate.gating.thresholds import format_score_change, is_in_doubt
from spangate.gating.verdict_types import CaseChange, SideTotals, Verdict
from spangate.report.commands.scores import format_score_title
from spangate.report.display import format_percent, format_rate_change, format_score
from spangate.report.document import Document, JUnitCase, RankedTable, describe_verdict
from spangate.results.comparison import ScoreChange


def describe_gate(verdict: Verdict) -> Document:
    """Return the verdict and its reasons, and the scores, cases and failures that changed."""
    return describe_verdict(
        command="gate",
        title="Regression gate",
        verdict=verdict.verdict,
        exit_code=verdict.exit_code,
        blocks=verdict.blocks,
        warnings=verdict.warnings,
        facts=list_gate_facts(verdict),
        tables=[_tabulate_scores(verdict), _tabulate_cases(verdict), _tabulate_causes(verdict)],
        notes=verdict.notes,
        cases=_list_junit_cases(verdict),
    )


def list_gate_facts(verdict: Verdict) -> list[tuple[str, str]]:
    """Return the verdict's figures, each with its name."""
    trials = f"{verdict.baseline.trials:,} -> {verdict.candidate.trials:,} trials"
    no_rate = [("pass rate", "unknown"), ("cases", f"{verdict.gated_cases:,} gated; {trials}")]
    facts = _list_pass_facts(verdict) if verdict.cases else no_rate
    changes = {
        "cost": verdict.cost_change,
        "steps": verdict.steps_change,
        "latency": verdict.latency_change,
    }
    facts += [(name, f"{rise:+.1%} per case") for name, rise in changes.items() if rise is not None]
    if layers := [f"{c.name} {format_rate_change(c.delta)}" for c in verdict.by_layer if c.delta]:
        facts.append(("by layer", f"failure rate in points: {', '.join(layers)}"))
    return facts


def _list_pass_facts(verdict: Verdict) -> list[tuple[str, str]]:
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
    return [("pass rate", f"{rates} ({change})"), ("cases", f"{cases}; {trials}"), ("tests", tests)]


def _format_totals(side: SideTotals) -> str:
    unknown = f" ({side.unknown:,} unknown)" if side.unknown else ""
    errored = f" ({side.errored:,} more errored)" if side.errored else ""
    return f"{side.passed:,}/{side.trials:,}{unknown}{errored}"


def _format_counts(case: CaseChange) -> tuple[str, str]:
    return (
        f"{case.baseline_passed}/{case.baseline_trials}",
        f"{case.candidate_passed}/{case.candidate_trials}",
    )


def _format_means(score: ScoreChange) -> tuple[str, str]:
    return format_score(score.baseline), format_score(score.candidate)


def _tabulate_scores(verdict: Verdict) -> RankedTable:
    rows = [
        (
            format_score_title(name, score.higher_is_better),
            *_format_means(score),
            format_score_change(score),
            f"{score.p_worse:.4f}",
        )
        for name, score in verdict.scores.items()
    ]
    return RankedTable(("score", "before", "after", "change", "p (worse)"), rows, right=(1, 2, 4))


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
    """Return a test per score and case. One that fell fails only if the gate blocked."""
    tests = [
        JUnitCase(
            f"score {name}",
            f"{' -> '.join(_format_means(score))} ({format_score_change(score)})",
            failed=verdict.blocked and is_in_doubt(score),
        )
        for name, score in verdict.scores.items()
    ]
    for case in verdict.cases:
        parts = [" -> ".join(_format_counts(case)), case.code, case.run_id and f"run {case.run_id}"]
        failed = verdict.blocked and case.delta < 0
        tests.append(JUnitCase(case.case_id, ", ".join(filter(None, parts)), failed=failed))
    skipped = dict.fromkeys(verdict.quarantined, "in quarantine")
    skipped |= dict.fromkeys(verdict.missing_cases, "missing from the candidate")
    return tests + [JUnitCase(case_id, why, skipped=True) for case_id, why in skipped.items()]
