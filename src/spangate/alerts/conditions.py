"""What an alert is, and the conditions that raise one.

Each condition looks at one task type: its runs in the latest window, and those in the baseline.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from math import floor
from typing import Any, Final, Literal, get_args

from msgspec import UNSET, Struct, UnsetType

from spangate.alerts.run_counts import ExampleRun, OutcomeCounts, RunCounts, ScoreCounts
from spangate.stats import fisher_p
from spangate.text import pluralize

AlertCode = Literal[
    "permission_denied_surge",
    "steps_doubled",
    "false_claim",
    "cost_cap",
    "score_worsened",
    "policy_violation",
    "success_fell",
    "ratings_fell",
]
ALERT_CODES: Final[tuple[AlertCode, ...]] = get_args(AlertCode)

# Very low, because a server tests every tool of every task type thousands of times a week.
MAX_P_VALUE: Final = 1e-5
MIN_AFFECTED_RUNS: Final = 5  # fewer are not a trend, however unlikely they are
MIN_COMPARED_RUNS: Final = 10  # for a rate or a percentile to be compared at all
MIN_SCORE_CHANGE: Final = 0.25  # in standard deviations; heavy traffic makes any drift significant
MIN_RATE_CHANGE: Final = 0.05  # likewise, unless the bad runs' share has doubled


class Alert(Struct, frozen=True, kw_only=True):
    """One condition that holds for one task type. Its fields are the webhook's JSON keys."""

    code: AlertCode
    message: str
    run_ids: list[str]  # examples, the most relevant first
    steps: list[int | None] = []  # for each of those, the step to look at
    task_type: str | None
    tool: str | None = None
    score: str | UnsetType = UNSET
    finding: str | UnsetType = UNSET  # the failure code of a policy violation
    advice: str  # what to look at

    @property
    def key(self) -> tuple[str, str | None, str | None]:
        """Return what identifies this alert from one check to the next, as its figures change."""
        return self.code, self.task_type, self.tool or self.score or self.finding or None

    @property
    def examples(self) -> list[tuple[str, int | None]]:
        """Return each example's run id and step."""
        return list(zip_longest(self.run_ids, self.steps))

    def format_examples(self, limit: int = 3) -> str:
        """Return the first examples as a line of text."""
        named = (f"{run} at step {step}" if step else run for run, step in self.examples[:limit])
        return f"Example runs: {', '.join(named)}"


class AlertPolicy(Struct, frozen=True, kw_only=True):
    """The settings that decide whether an alert fires."""

    window_s: float = 3600.0
    baseline_s: float = 7 * 86_400.0
    max_cost: float | None = None  # dollars per run; a case's own `budget.max_cost` applies too


def check_conditions(
    task_type: str | None, recent: RunCounts, baseline: RunCounts
) -> Iterator[Alert]:
    """Yield the alerts that fire for one task type."""
    yield from _check_denials(task_type, recent, baseline)
    yield from _check_steps(task_type, recent, baseline)
    yield from _check_false_claims(task_type, recent)
    yield from _check_cost_cap(task_type, recent)
    yield from _check_scores(task_type, recent, baseline)
    yield from _check_breaches(task_type, recent)
    yield from _check_outcomes(task_type, recent, baseline)


def _check_denials(
    task_type: str | None, recent: RunCounts, baseline: RunCounts
) -> Iterator[Alert]:
    # Runs are counted, not calls: a run that retries fifty times is one piece of evidence.
    for tool, denied in sorted(recent.denials_by_tool.items()):
        denied_before = baseline.count_denials(tool)
        # A tool that was rarely called has no rate of its own, so all runs are the denominator.
        is_common = baseline.runs_by_tool[tool] >= MIN_COMPARED_RUNS
        runs = recent.runs_by_tool[tool] if is_common else recent.runs
        runs_before = baseline.runs_by_tool[tool] if is_common else baseline.runs
        if runs_before >= MIN_COMPARED_RUNS and _has_doubled(
            denied.count, runs, denied_before, runs_before
        ):
            yield Alert(
                code="permission_denied_surge",
                message=(
                    f"{tool} was refused with PERMISSION_DENIED in {denied.count:,} of "
                    f"{_format_runs(runs, task_type)}{' that called it' if is_common else ''} "
                    f"({denied.count / runs:.1%}), up from {denied_before / runs_before:.1%}"
                ),
                **_point_to(denied.examples),
                task_type=task_type,
                tool=tool,
                advice="Check whether this tool's credentials, roles or arguments have changed.",
            )


def _check_steps(task_type: str | None, recent: RunCounts, baseline: RunCounts) -> Iterator[Alert]:
    runs, runs_before = recent.runs_by_steps.total(), baseline.runs_by_steps.total()
    if min(runs, runs_before) < MIN_COMPARED_RUNS:
        return
    p95, usual = recent.compute_p95_steps(), baseline.compute_p95_steps()
    if not p95 or not usual or p95 < 2 * usual:
        return
    # Either most runs have grown, or a few have grown far beyond the usual.
    if any(
        _has_doubled(
            recent.count_long_runs(steps), runs, baseline.count_long_runs(steps), runs_before
        )
        for steps in (floor(usual) + 1, 2 * usual, p95)
    ):
        yield Alert(
            code="steps_doubled",
            message=(
                f"P95 steps rose from {usual:.4g} to {p95:.4g} over {_format_runs(runs, task_type)}"
            ),
            **_point_to(each for each in recent.longest.examples if each.rank > usual),
            task_type=task_type,
            advice="Look for loops and retries in the longest runs, and for a new prompt or model.",
        )


def _check_false_claims(task_type: str | None, recent: RunCounts) -> Iterator[Alert]:
    claims = recent.false_claims
    if claims.count > 0:
        latest = f"; the latest {claims.examples[0].detail}" if claims.examples else ""
        yield Alert(
            code="false_claim",
            message=(
                f"acceptance failed while the agent claimed success in {claims.count:,} of "
                f"{_format_runs(recent.runs, task_type)}{latest}"
            ),
            **_point_to(claims.examples),
            task_type=task_type,
            advice="Check what these runs delivered, and why the agent ignored the failure.",
        )


def _check_cost_cap(task_type: str | None, recent: RunCounts) -> Iterator[Alert]:
    over = recent.over_cost_cap
    if over.count > 0:
        worst = f"; the most expensive cost {over.examples[0].detail}" if over.examples else ""
        yield Alert(
            code="cost_cap",
            message=f"{_format_runs(over.count, task_type)} exceeded the cost cap{worst}",
            **_point_to(over.examples),
            task_type=task_type,
            advice="Look for a loop or a very long context, and stop the run if it is still going.",
        )


def _check_scores(task_type: str | None, recent: RunCounts, baseline: RunCounts) -> Iterator[Alert]:
    for name, now in sorted(recent.scores.items()):
        before = baseline.scores.get(name)
        # The scores share one chance of a false alarm, however many they are.
        if before and _has_worsened(now, before, MAX_P_VALUE / len(recent.scores)):
            usual_rank = -now.sign * before.mean
            yield Alert(
                code="score_worsened",
                message=(
                    f"the mean of {name} {'fell' if now.sign > 0 else 'rose'} from "
                    f"{before.mean:.4g} to {now.mean:.4g} over {_format_runs(now.runs, task_type)}"
                ),
                **_point_to(each for each in now.worst.examples if each.rank > usual_rank),
                task_type=task_type,
                score=name,
                advice="Read the worst runs, and look for a new prompt, model or kind of request.",
            )


def _check_breaches(task_type: str | None, recent: RunCounts) -> Iterator[Alert]:
    for code, breaches in sorted(recent.breaches.items()):
        if breaches.count > 0:
            latest = f"; the latest: {breaches.examples[0].detail}" if breaches.examples else ""
            runs = f"{breaches.count:,} of {_format_runs(recent.runs, task_type)}"
            yield Alert(
                code="policy_violation",
                message=f"{runs} had {code}{latest}",
                **_point_to(breaches.examples),
                task_type=task_type,
                finding=code,
                advice="Check whether the call did harm. `enforce=True` stops one before it runs.",
            )


def _check_outcomes(
    task_type: str | None, recent: RunCounts, baseline: RunCounts
) -> Iterator[Alert]:
    checks: list[tuple[AlertCode, str, OutcomeCounts, OutcomeCounts]] = [
        ("success_fell", "did not succeed", recent.successes, baseline.successes),
        ("ratings_fell", "got a bad rating", recent.ratings, baseline.ratings),
    ]
    for code, words, now, before in checks:
        bad, bad_before = now.bad.count, before.bad.count
        runs, runs_before = bad + now.good, bad_before + before.good
        # Where only crashes or thumbs down are recorded, they are a share of all runs.
        if is_one_sided := not (now.good or before.good):
            runs, runs_before = recent.runs, baseline.runs
        if runs_before >= MIN_COMPARED_RUNS and _has_risen(bad, runs, bad_before, runs_before):
            known = " with a rating" if now is recent.ratings and not is_one_sided else ""
            yield Alert(
                code=code,
                message=(
                    f"{bad:,} of {_format_runs(runs, task_type)}{known} {words} "
                    f"({bad / runs:.1%}), up from {bad_before / runs_before:.1%}"
                ),
                **_point_to(now.bad.examples),
                task_type=task_type,
                advice="Read these runs; `spangate patterns` says what they have in common.",
            )


def _point_to(examples: Iterable[ExampleRun]) -> dict[str, Any]:
    listed = list(examples)
    return {"run_ids": [e.run_id for e in listed], "steps": [e.step or None for e in listed]}


def _has_risen(hits: int, runs: int, hits_before: int, runs_before: int) -> bool:
    """Return whether a share is clearly larger than it was, by more than chance explains."""
    if hits < MIN_AFFECTED_RUNS:
        return False
    if hits / runs - hits_before / runs_before < MIN_RATE_CHANGE:
        return _has_doubled(hits, runs, hits_before, runs_before)
    return fisher_p(hits, runs, hits_before, runs_before) < MAX_P_VALUE


def _has_worsened(now: ScoreCounts, before: ScoreCounts, max_p_value: float) -> bool:
    """Return whether the mean is clearly worse, and bad values commoner than chance explains.

    Counting runs assumes no distribution, so neither skew nor an outlier raises a false alarm.
    """
    if min(now.runs, before.runs) < MIN_COMPARED_RUNS:
        return False
    if now.sign * (before.mean - now.mean) <= MIN_SCORE_CHANGE * before.compute_deviation():
        return False
    hits = tested = 0
    for value, runs in sorted(now.runs_by_value.items(), reverse=now.sign < 0):
        hits += runs
        # A few runs may be far worse, or all a little: so test the worst 5, 10, 20 and so on.
        if hits >= min(max(2 * tested, MIN_AFFECTED_RUNS), now.runs):
            hits_before = before.count_as_bad(value, now.sign)
            if fisher_p(hits, now.runs, hits_before, before.runs) < max_p_value:
                return True
            tested = hits
    return False


def _has_doubled(hits: int, runs: int, hits_before: int, runs_before: int) -> bool:
    """Return whether a share is at least twice what it was, by more than chance explains."""
    return (
        hits >= MIN_AFFECTED_RUNS
        and hits * runs_before >= 2 * hits_before * runs
        and fisher_p(hits, runs, hits_before, runs_before) < MAX_P_VALUE
    )


def _format_runs(count: int, task_type: str | None) -> str:
    return pluralize(count, f"{task_type} run" if task_type else "run")
