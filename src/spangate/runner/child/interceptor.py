"""Intercepts an agent's calls in a trial: the cost cap, then the guard, faults and replay."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, Final

from opentelemetry.context import Context

from spangate.errors import Blocked, InputError
from spangate.runner.child.faults import FaultInjector
from spangate.runner.protocol import CostLedger, ExitFunction, ExitReport, TrialJob
from spangate.suite import Case, Suite
from spangate.tracing import state
from spangate.tracing.guard import Guard
from spangate.tracing.state import GuardPolicy, Interceptor, RunState, StubbedResult
from spangate.trajectory import WORK_KINDS, Span

MAX_PROVISIONAL_INPUT_CHARS: Final = 10_000


class TrialInterceptor(Interceptor):
    """Applies all that a job asks for to each step of the agent's."""

    def __init__(self, job: TrialJob, exit_with: ExitFunction) -> None:
        self.has_finished = False  # whether the agent has called `finish`
        self._job, self._exit_with = job, exit_with
        self._guard = Guard(job.suite, job.case, priced=job.cost_cap is not None)
        self._ledger = CostLedger(job.cost_cap.ledger) if job.cost_cap else None
        self._faults = FaultInjector(job) if job.fault or job.case.faults else Interceptor()
        self._replay = Interceptor()
        if job.recording:
            # Imported here, since it loads the OpenTelemetry SDK.
            from spangate.runner.child.replay import ReplayInterceptor

            self._replay = ReplayInterceptor(job.recording, job.suite, exit_with)

    def before(self, span: Span) -> StubbedResult | None:
        """Let a step start, stop it by raising, or return its recorded result."""
        if span.kind in WORK_KINDS:
            self._exit_if_over_budget()
        write_provisional_span(span)
        if self._job.enforce:
            self._guard.before(span)
        elif span.kind in WORK_KINDS:
            self._guard.record_cleared_patterns(span)
        self._faults.before(span)
        return self._replay.before(span)

    def before_unattributed(self, span: Span, *, has_own_guard: bool) -> None:
        """Guard a call that was made outside any run."""
        if self._job.enforce:
            self._guard.before_unattributed(span, has_own_guard=has_own_guard)

    def policies(self) -> tuple[GuardPolicy, ...]:
        """Return what the agent's process pools have to enforce."""
        return self._guard.policies() if self._job.enforce else ()

    def arguments(self, span: Span, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Return a call's arguments, as a fault may have changed them."""
        return self._faults.arguments(span, args, kwargs)

    def returned(self, span: Span, result: Any) -> Any:
        """Return a call's result, as a fault may have changed it."""
        return self._faults.returned(span, result)

    def ended(self, span: Span) -> None:
        """Count a finished step against the budget and the cost cap."""
        self.has_finished |= span.kind == "finish"
        if span.kind == "message":
            self._guard.record_cleared_patterns(span)
        cost_before = self._guard.spent["max_cost"]
        self._guard.ended(span)
        if self._ledger and (cost := self._guard.spent["max_cost"]) > cost_before:
            self._ledger.record(self._job.root_id, cost)

    @contextmanager
    def exclude_time(self) -> Iterator[None]:
        """Leave the time that the block takes out of the agent's budget."""
        started = time.monotonic()
        yield
        self._guard.exclude_time(time.monotonic() - started)

    def _exit_if_over_budget(self) -> None:
        if self._guard.exhausted:  # the agent has had its `BudgetExceeded`, and ignored it
            self._exit_with(ExitReport())
        cap = self._job.cost_cap
        if cap and self._ledger and self._ledger.read_total() > cap.dollars:
            self._exit_with(ExitReport(hit_cost_cap=True))


def write_provisional_span(span: Span) -> None:
    """Write a starting span as cancelled, in case the process dies. Its end replaces this copy."""
    pipeline = state.pipeline
    if pipeline is not None and pipeline.store is not None:
        provisional = copy(span)
        provisional.ok, provisional.error_code = False, "CANCELLED"
        if span.kind == "model" or len(span.input_json or "") > MAX_PROVISIONAL_INPUT_CHARS:
            provisional.input_json = None
        pipeline.store.add(pipeline.redactor.span(provisional))


@contextmanager
def forbid_calls_on_import(suite: Suite | None) -> Iterator[None]:
    """Stop forbidden calls while the agent is imported, and raise `InputError` if there was one.

    No run is open yet, so no trial would show such a call.
    """
    if suite is None or not suite.defaults.forbidden:
        yield
        return
    guard = _ImportTimeGuard(suite, Case(forbidden=suite.defaults.forbidden))
    run_state = RunState("import", interceptor=guard)
    state.open_runs[run_state] = Context()  # open runs are asked about each call outside them
    try:
        yield
    finally:
        state.open_runs.pop(run_state, None)
        if guard.blocked_tool:
            raise InputError(
                f"importing the agent calls {guard.blocked_tool}, which the suite forbids, so the "
                "call was stopped",
                remedy='Remove it, or put it under `if __name__ == "__main__":`',
            )


class _ImportTimeGuard(Guard):
    """Stops forbidden calls, and remembers one even if the module catches the error."""

    blocked_tool: str | None = None

    def before_unattributed(self, span: Span, *, has_own_guard: bool) -> None:
        try:
            super().before_unattributed(span, has_own_guard=True)  # which skips approvals
        except Blocked:
            self.blocked_tool = span.name
            raise
