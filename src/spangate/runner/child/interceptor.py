"""Stands between an agent and its tools in a trial: the guard, then faults, then replay."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, Final, NoReturn

from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import get_tracer_provider

from spangate.errors import Blocked, InputError
from spangate.runner.child.faults import FaultInjector
from spangate.runner.child.replay import ReplayError, ReplayInterceptor
from spangate.runner.protocol import CostLedger, ExitReport, TrialJob
from spangate.suite import Case, Suite
from spangate.tracing import state
from spangate.tracing.guard import Guard
from spangate.tracing.interop.foreign_spans import is_ours
from spangate.tracing.state import GuardPolicy, Interceptor, RunState, StubbedResult
from spangate.trajectory import WORK_KINDS, Span

_LONGEST_NOTED_INPUT: Final = 10_000


class TrialInterceptor(Interceptor):
    def __init__(self, job: TrialJob, leave: Callable[[ExitReport], NoReturn]) -> None:
        self.finished = False
        self._job, self._leave = job, leave
        self._guard = Guard(job.suite, job.suite.defaults, priced=job.cap is not None)
        self._faults = FaultInjector(job) if job.fault or job.listed_faults else Interceptor()
        self._replay = (
            ReplayInterceptor(job.recording, job.suite) if job.recording else Interceptor()
        )
        add_processor = getattr(get_tracer_provider(), "add_span_processor", None)
        if isinstance(self._replay, ReplayInterceptor) and add_processor:
            add_processor(_UnwrappedTools(self._replay, leave))
        self._ledger = CostLedger(job.cap.ledger) if job.cap else None

    def before(self, span: Span) -> StubbedResult | None:
        if span.kind in WORK_KINDS:
            self._stop_if_spent()
        note_start(span)
        if self._job.enforce:
            self._guard.before(span)
        elif span.kind in WORK_KINDS:
            self._guard.record_cleared_patterns(span)
        self._faults.before(span)
        try:
            return self._replay.before(span)
        except ReplayError as error:  # which the agent must not take for a failure of its tool
            self._leave(ExitReport(error=str(error), unreplayable=True))

    def before_unattributed(self, span: Span, *, has_own_guard: bool) -> None:
        if self._job.enforce:
            self._guard.before_unattributed(span, has_own_guard=has_own_guard)

    def policies(self) -> tuple[GuardPolicy, ...]:
        return self._guard.policies() if self._job.enforce else ()

    def arguments(self, span: Span, args: Any, kwargs: Any) -> tuple[Any, Any]:
        return self._faults.arguments(span, args, kwargs)

    def returned(self, span: Span, result: Any) -> Any:
        return self._faults.returned(span, result)

    def ended(self, span: Span) -> None:
        self.finished |= span.kind == "finish"
        before = self._guard.spent["max_cost"]
        self._guard.ended(span)
        if self._ledger and (spent := self._guard.spent["max_cost"]) > before:
            self._ledger.note(self._job.root_id, spent)

    def _stop_if_spent(self) -> None:
        if self._guard.exhausted:  # it was told once, and goes on
            self._leave(ExitReport())
        if self._ledger and self._job.cap and self._ledger.total() > self._job.cap.dollars:
            self._leave(ExitReport(capped=True))


class _UnwrappedTools(SpanProcessor):
    """Ends a replay as a framework starts a recorded tool that replay cannot stand in for."""

    def __init__(self, replay: ReplayInterceptor, leave: Callable[[ExitReport], NoReturn]) -> None:
        self._replay, self._leave = replay, leave

    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        named = [(span.attributes or {}).get(key) for key in ("gen_ai.tool.name", "tool.name")]
        tool = self._replay.unwrapped([span.name.removeprefix("execute_tool "), *named])
        if tool and not is_ours(span):
            refusal = (
                f"cannot replay {tool}, as it is not wrapped in @spangate.tool, so it was stopped. "
                "Wrap it, or list it under the case's `live` to let it really run"
            )
            self._leave(ExitReport(refusal=refusal))


class _ImportWatch(Guard):
    """Stops forbidden calls, and remembers one even if the module catches the error."""

    stopped: str | None = None

    def before_unattributed(self, span: Span, *, has_own_guard: bool) -> None:
        try:
            super().before_unattributed(
                span, has_own_guard=True
            )  # approvals are for a trial to judge
        except Blocked:
            self.stopped = span.name
            raise


@contextmanager
def refusing_forbidden_calls(suite: Suite | None) -> Iterator[None]:
    """Raise `InputError` if an import inside makes a forbidden call, which no run would show."""
    if suite is None or not suite.defaults.forbidden:
        yield
        return
    watch = _ImportWatch(suite, Case(forbidden=suite.defaults.forbidden))
    scope = RunState("import", interceptor=watch)
    state.open_runs[scope] = Context()  # an open run is asked about each call outside it
    try:
        yield
    finally:
        state.open_runs.pop(scope, None)
        if watch.stopped:
            raise InputError(
                f"importing the agent calls {watch.stopped}, which the suite forbids, so the call "
                "was stopped",
                remedy='Remove it, or put it under `if __name__ == "__main__":`',
            )


def note_start(span: Span) -> None:
    """Record the span as cut off, in case it is. Its real record takes this one's place."""
    pipeline = state.pipeline
    if pipeline is not None and pipeline.store is not None:
        draft = copy(span)
        draft.ok, draft.error_code = False, "CANCELLED"
        if span.kind == "model" or len(span.input_json or "") > _LONGEST_NOTED_INPUT:
            draft.input_json = None
        pipeline.store.add(pipeline.redactor.span(draft))
