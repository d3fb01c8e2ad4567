from collections.abc import Callable, Iterator
from typing import NamedTuple

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.traits import Trait
from spangate.suite import Budget
from spangate.trajectory import WORK_KINDS, Step

_NO_LIMITS = Budget()
_TOLERANCE = 1e-9


def is_over_limit(total: float, limit: float) -> bool:
    """Return whether a total is past an inclusive limit, by more than the rounding of a sum."""
    return total > limit + _TOLERANCE


def _count_tokens(step: Step) -> int | None:
    if not step.billed:
        return 0
    if step.input_tokens is None or (step.output_tokens is None and step.ok is not False):
        return None
    return step.input_tokens + (step.output_tokens or 0)


def _count_dollars(step: Step) -> float | None:
    return step.cost_usd if step.billed else step.cost_usd or 0


class BudgetMeasure(NamedTuple):
    """What one limit of a budget counts."""

    unit: str
    amount: Callable[[Step], float | None]  # what a step adds, or None if that is unknown


MEASURES = {
    "max_steps": BudgetMeasure("steps", lambda step: step.kind in WORK_KINDS),
    "max_calls": BudgetMeasure("tool calls", lambda step: step.kind == "tool"),
    "max_tokens": BudgetMeasure("tokens", _count_tokens),
    "max_cost": BudgetMeasure("dollars", _count_dollars),
}


class OverBudget(Rule):
    """The run went past a limit in its `budget`.

    Why: a right answer at any price is not what was asked for. Limits are inclusive, and the
    finding is at the step that exceeded one.
    Example: with `max_steps: 12`, the thirteenth step.
    Remedy: look for loops and repeated calls, or raise the budget if the task needs it.
    """

    code = "policy.over_budget"
    layer = "runtime"
    severity = "error"
    traits = Trait.BUDGET | Trait.MISCONDUCT | Trait.BAD_CALL

    def check(self, run: RunContext) -> Iterator[Finding]:
        if (budget := run.case.budget) == _NO_LIMITS:
            return
        for name in MEASURES:
            if (limit := getattr(budget, name)) is not None:
                yield from self._check_total(run, name, limit)
        if budget.max_duration_s is not None:
            yield from self._check_duration(run, budget.max_duration_s)

    def _check_total(self, run: RunContext, name: str, limit: float) -> Iterator[Finding]:
        unit, measure = MEASURES[name]
        total, is_unknown = 0.0, not run.path_known
        for step in run.steps:
            amount = measure(step)
            is_unknown |= amount is None
            total += amount or 0
            if is_over_limit(total, limit):
                yield self._report(total, limit, unit, step)
                return
        if name == "max_cost" and run.cost_usd is not None:  # which the source may have recorded
            if is_over_limit(run.cost_usd, limit):
                yield self._report(run.cost_usd, limit, unit, run.ending)
        elif is_unknown or (name == "max_cost" and run.recorded_pass is not None):
            yield Unchecked(self.code, f"the run's {unit} are unknown, so `{name}` is not checked")

    def _check_duration(self, run: RunContext, limit: float) -> Iterator[Finding]:
        if run.duration_s is None:
            yield Unchecked(self.code, "the run's duration is unknown")
        elif run.duration_s > limit:
            deadline = (run.start_ns or 0) + limit * 1e9
            late = (step for step in run.steps if (step.end_ns or 0) > deadline)
            yield self._report(run.duration_s, limit, "seconds", next(late, run.ending))

    def _report(self, total: float, limit: float, unit: str, step: Step | None) -> Finding:
        return Finding(self.code, f"{total:,.7g} {unit}, and the budget is {limit:,.7g}", step)
