"""What an alert says, and the settings that decide whether one fires."""

from __future__ import annotations

from collections.abc import Iterator
from math import floor
from typing import Final, Literal, get_args

from msgspec import Struct

from spangate.alerts.run_counts import RunCounts
from spangate.stats import fisher_p

AlertCode = Literal["permission_denied_surge", "steps_doubled", "false_claim", "cost_cap"]
ALERT_CODES: Final[tuple[AlertCode, ...]] = get_args(AlertCode)


class Alert(Struct, frozen=True, kw_only=True):
    code: AlertCode
    message: str
    run_ids: list[str]  # examples, the most telling first
    task_type: str | None
    tool: str | None = None
    advice: str  # what to look at

    @property
    def subject(self) -> tuple[str, str | None, str | None]:
        """Alerts with one subject belong to one episode."""
        return self.code, self.task_type, self.tool


class AlertPolicy(Struct, frozen=True, kw_only=True):
    window_s: float = 3600.0
    baseline_s: float = 7 * 86_400.0
    max_cost: float | None = None  # dollars a run; a case's own `budget.max_cost` holds too


# MERGED The four conditions. Each looks at one task type: its window, and its baseline.


# A server looks thousands of times a week, at every tool of every task type.
ALPHA: Final = 1e-5
MIN_AFFECTED_RUNS: Final = 5  # runs; fewer are no trend, however unlikely
MIN_COMPARED_RUNS: Final = 10  # runs on a side


def check_conditions(
    task_type: str | None, recent: RunCounts, before: RunCounts
) -> Iterator[Alert]:
    yield from _denial_surges(task_type, recent, before)
    yield from _steps_doubled(task_type, recent, before)
    yield from _false_claims(task_type, recent)
    yield from _cost_cap(task_type, recent)


def _denial_surges(task_type: str | None, recent: RunCounts, before: RunCounts) -> Iterator[Alert]:
    """Counted in runs, not calls: one run that retries fifty times is one piece of evidence."""
    for tool, denied in sorted(recent.denied.items()):
        earlier = before.denied[tool].count if tool in before.denied else 0
        # A tool that was hardly called before has no rate of its own, but its task type has.
        known = before.callers[tool] >= MIN_COMPARED_RUNS
        runs = recent.callers[tool] if known else recent.runs
        earlier_runs = before.callers[tool] if known else before.runs
        if earlier_runs >= MIN_COMPARED_RUNS and _has_risen(
            denied.count, runs, earlier, earlier_runs
        ):
            yield Alert(
                code="permission_denied_surge",
                message=(
                    f"{tool} was refused with PERMISSION_DENIED in {denied.count:,} of "
                    f"{_runs(runs, task_type)}{' that called it' if known else ''} "
                    f"({denied.count / runs:.1%}), up from {earlier / earlier_runs:.1%}"
                ),
                run_ids=denied.run_ids,
                task_type=task_type,
                tool=tool,
                advice="Check whether this tool's credentials, roles or arguments have changed.",
            )


def _steps_doubled(task_type: str | None, recent: RunCounts, before: RunCounts) -> Iterator[Alert]:
    runs, earlier_runs = recent.steps.total(), before.steps.total()
    now, usual = recent.p95_steps(), before.p95_steps()
    if min(runs, earlier_runs) < MIN_COMPARED_RUNS or not now or not usual or now < 2 * usual:
        return
    # Either most runs have grown, or a few have grown past anything seen before.
    if any(
        _has_risen(recent.runs_from(steps), runs, before.runs_from(steps), earlier_runs)
        for steps in (floor(usual) + 1, 2 * usual, now)
    ):
        yield Alert(
            code="steps_doubled",
            message=f"P95 steps rose from {usual:.4g} to {now:.4g} over {_runs(runs, task_type)}",
            run_ids=[each.run_id for each in recent.longest.examples if each.rank > usual],
            task_type=task_type,
            advice="Look for loops and retries in the longest runs, and for a new prompt or model.",
        )


def _false_claims(task_type: str | None, recent: RunCounts) -> Iterator[Alert]:
    if (found := recent.false_claims).count > 0:
        latest = f"; the latest {found.examples[0].detail}" if found.examples else ""
        yield Alert(
            code="false_claim",
            message=(
                f"acceptance failed while the agent claimed success in {found.count:,} of "
                f"{_runs(recent.runs, task_type)}{latest}"
            ),
            run_ids=found.run_ids,
            task_type=task_type,
            advice="Check what these runs delivered, and why the agent passed over the failure.",
        )


def _cost_cap(task_type: str | None, recent: RunCounts) -> Iterator[Alert]:
    if (found := recent.over_cap).count > 0:
        worst = f"; the dearest cost {found.examples[0].detail}" if found.examples else ""
        yield Alert(
            code="cost_cap",
            message=f"{_runs(found.count, task_type)} went past the cost cap{worst}",
            run_ids=found.run_ids,
            task_type=task_type,
            advice="Look for a loop or a swollen context, and stop the run if it is still going.",
        )


def _runs(count: int, task_type: str | None) -> str:
    return f"{count:,} {f'{task_type} ' if task_type else ''}run{'' if count == 1 else 's'}"


def _has_risen(hits: int, runs: int, earlier: int, earlier_runs: int) -> bool:
    """At least twice the earlier share, and too far above it for chance."""
    return (
        hits >= MIN_AFFECTED_RUNS
        and hits * earlier_runs >= 2 * earlier * runs
        and fisher_p(hits, runs, earlier, earlier_runs) < ALPHA
    )
