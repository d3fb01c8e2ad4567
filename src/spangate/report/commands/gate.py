"""What `spangate gate` and `spangate run --against` print."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Final

from spangate.gating.thresholds import BLOCKING_Z, format_score_change, is_in_doubt
from spangate.gating.verdict_types import CaseChange, Changes, SideTotals, Verdict
from spangate.report.display import (
    format_percent,
    format_rate_change,
    format_score,
    format_score_title,
)
from spangate.report.document import Document, JUnitCase, RankedTable, Remark, describe_verdict
from spangate.results.comparison import ScoreChange
from spangate.text import escape_controls, format_points, lazy_regex, pluralize

# Without --verbose, so that the verdict stays short.
_MAX_CHANGES: Final = 4
_MAX_DIFF_LINES: Final = 6
_MIN_USAGE_CHANGE: Final = 0.05

_STATISTIC: Final = lazy_regex(r" \([zpe] [=<] [^()]*\)")  # as reasons give one


def describe_gate(verdict: Verdict, *, verbose: bool = False) -> Document:
    """Return the verdict in plain words, then the scores, cases and failures that changed.

    `verbose` adds the test statistics, and every change that was found.
    """

    def reword(reasons: Sequence[str]) -> Sequence[str]:
        return reasons if verbose else [*map(drop_statistics, reasons)]

    scores = _tabulate_scores(verdict, verbose)
    return describe_verdict(
        command="gate",
        title="Regression gate",
        verdict=verdict.verdict,
        exit_code=verdict.exit_code,
        blocks=reword(verdict.blocks),
        warnings=reword(verdict.warnings),
        summary=summarize_gate(verdict, verbose=verbose),
        facts=list_statistics(verdict) if verbose else (),
        tables=[scores, _tabulate_cases(verdict), _tabulate_causes(verdict)],
        notes=reword([note for note in verdict.notes if verbose or note != verdict.power.note]),
        cases=_list_junit_cases(verdict),
    )


def drop_statistics(reason: str) -> str:
    """Return a reason without the test statistic that it gives in brackets."""
    return _STATISTIC.sub("", reason)


def summarize_gate(verdict: Verdict, *, verbose: bool = False) -> list[Remark]:
    """Return what fell, how sure that is, what changed and what to run next."""
    remarks = [Remark("pass rate", _describe_pass_rate(verdict))]
    if verdict.cases:
        remarks.append(Remark("how sure", _describe_certainty(verdict)))
    if usage := _list_usage(verdict, 0 if verbose else _MIN_USAGE_CHANGE):
        remarks.append(Remark("per case", ", ".join(usage)))
    remarks += _describe_changes(verdict.changes, verbose)
    remarks += _describe_savings(verdict)
    if verdict.next_commands:
        remarks.append(Remark("next", "", verdict.next_commands, "sh"))
    return remarks


def list_statistics(verdict: Verdict) -> list[tuple[str, str]]:
    """Return the figures behind the verdict, each with its name."""
    baseline, candidate, mcnemar = verdict.baseline, verdict.candidate, verdict.mcnemar
    if not verdict.cases:
        return [("trials", f"{baseline.trials:,} -> {candidate.trials:,}")]
    facts = [("trials passed", f"{_format_totals(baseline)} -> {_format_totals(candidate)}")]
    if verdict.ci95:
        facts.append(
            ("95% interval", "{} to {} points".format(*map(format_rate_change, verdict.ci95)))
        )
    tests = (
        f"z = {verdict.suite_z:.2f}; collapse p = {verdict.collapse_p:.4f}; McNemar p = "
        f"{mcnemar.p_value:.4f} ({mcnemar.pass_to_fail:,} broke, {mcnemar.fail_to_pass:,} fixed)"
    )
    facts.append(("tests", tests))
    if layers := [f"{c.name} {format_rate_change(c.delta)}" for c in verdict.by_layer if c.delta]:
        facts.append(("by layer", f"failure rate in points: {', '.join(layers)}"))
    return facts


def _describe_pass_rate(verdict: Verdict) -> str:
    cases = pluralize(verdict.gated_cases, "case")
    quarantined = f"; {len(verdict.quarantined):,} in quarantine" if verdict.quarantined else ""
    if not verdict.cases:
        return f"unknown in {cases}{quarantined}"
    before, after = (format_percent(s.pass_rate) for s in (verdict.baseline, verdict.candidate))
    fell = sum(case.delta < 0 for case in verdict.cases)
    rose = sum(case.delta > 0 for case in verdict.cases)
    return (
        f"{before} -> {after} ({format_rate_change(verdict.mean_delta)} points); "
        f"of {cases}, {fell:,} fell and {rose:,} rose{quarantined}"
    )


def _describe_certainty(verdict: Verdict) -> str:
    """Say whether the pass rate's change may be chance, and how large it may really be."""
    if verdict.touched_cases == 0:
        return "both sides did the same in every trial, which says nothing of other inputs"
    if verdict.mean_delta >= 0:
        drop = verdict.power.detectable_drop
        missed = f"one under {format_points(drop)} points" if drop < 1 else "even a large one"
        return "no overall drop showed" + (f", but {missed} could have been missed" if drop else "")
    low, high = verdict.ci95 or (0, 0)
    is_clear = verdict.blocked and (high < 0 or verdict.suite_z >= BLOCKING_Z)
    chance = "is probably not chance" if is_clear else "may be chance"
    text = f"the overall drop {chance}"
    if low < high:
        ends = " and ".join(map(format_rate_change, (max(low, -1), min(high, 1))))
        text += f"; on cases like these, the real change is likely between {ends} points"
    return text


def _list_usage(verdict: Verdict, smallest: float) -> list[str]:
    rises = {
        "cost": verdict.cost_change,
        "steps": verdict.steps_change,
        "latency": verdict.latency_change,
    }
    return [
        f"{n} {rise:+.1%}"
        for n, rise in rises.items()
        if rise is not None and abs(rise) >= smallest
    ]


def _describe_changes(changes: Changes, verbose: bool) -> Iterator[Remark]:
    shown = changes.found if verbose else changes.found[:_MAX_CHANGES]
    for change in shown:
        diff = change.diff
        if not verbose and len(diff) > _MAX_DIFF_LINES + 1:
            removed = [line for line in diff if line.startswith("-")]
            added = [line for line in diff if line.startswith("+")]
            diff = [*removed[: max(_MAX_DIFF_LINES // 2, _MAX_DIFF_LINES - len(added))], *added]
            diff = [*diff[:_MAX_DIFF_LINES], "… --verbose shows more"]
        place = f" (step {change.step} of {change.case_id})" if change.kind == "tool_result" else ""
        yield Remark(
            "changed", escape_controls(change.summary + place), [*map(escape_controls, diff)]
        )
    if hidden := len(changes.found) - len(shown) + changes.unlisted:
        more = pluralize(hidden, "more thing")
        yield Remark("changed", more if verbose else f"{more}; see --verbose")
    if changes.not_compared:
        label, start = ("unknown", "") if changes.found else ("changed", "unknown: ")
        yield Remark(label, f"{start}could not compare {'; '.join(changes.not_compared)}")
    elif changes.cases and not changes.found:
        cases = pluralize(len(changes.cases), "case")
        yield Remark(
            "changed", f"no prompt, model, setting or tool differs in the {cases} compared"
        )


def _describe_savings(verdict: Verdict) -> Iterator[Remark]:
    if verdict.touched_cases is not None:
        text = f"{verdict.touched_cases:,} of {pluralize(verdict.gated_cases, 'case')}"
        if calls := verdict.model_calls:
            total = pluralize(calls.live + calls.shared, "model call")
            text += f"; shared replies saved {calls.shared:,} of {total}"
        yield Remark("touched", text)
    if (stored := verdict.stored_baseline) and stored.trials:
        trials = pluralize(stored.trials, "stored trial")
        yield Remark("baseline", f"rests on {trials}, up to {_format_age(stored.age_s)} old")


def _format_age(seconds: float) -> str:
    unit, size = (
        ("day", 86_400)
        if seconds > 172_800
        else ("hour", 3600)
        if seconds > 7200
        else ("minute", 60)
    )
    return pluralize(max(ceil(seconds / size), 1), unit)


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


def _tabulate_scores(verdict: Verdict, verbose: bool) -> RankedTable:
    header = ["score", "before", "after", "change", *(["p (worse)"] if verbose else [])]
    rows = [
        (
            format_score_title(name, score.higher_is_better),
            *_format_means(score),
            format_score_change(score),
            f"{score.p_worse:.4f}",
        )[: len(header)]
        for name, score in verdict.scores.items()
    ]
    return RankedTable(header, rows, right=(1, 2, 4))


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
