"""A span while it runs: OpenTelemetry's `Span` API, filling one row.

The SDK's own span costs more than a whole traced call may, so this one is made only of what
the context, propagators and other instrumentation need.
"""

from __future__ import annotations

from collections.abc import Mapping
from time import time_ns
from typing import TYPE_CHECKING, Any, Final

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags, TraceState

from spangate.dialects.native import EVENTS, LINK, TRACE_STATE
from spangate.redaction import plain
from spangate.tracing import losses, outcomes, providers, state, threads
from spangate.tracing.scope import RunScope
from spangate.trajectory import Span
from spangate.values import dump

if TYPE_CHECKING:
    from spangate.tracing.application import Twin
    from spangate.tracing.pipeline import Pipeline

RUN_KEY: Final = "spangate.run"
(_SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())
_MOST_EVENTS: Final = 128


def run_in(context: Context) -> RunScope | None:
    run: Any = context.get(RUN_KEY)
    if run is None and isinstance(span := context.get(_SPAN_KEY), LiveSpan):
        return span.run  # it was carried into another context by `use_span`
    return run  # type: ignore[no-any-return]


def current_context(pipeline: Pipeline) -> Context:
    return get_current() or threads.inherited() or pipeline.outer_context


class LiveSpan(trace.Span):
    is_ours = True  # `isinstance` is slow on an abstract class's heirs
    _twin: Twin | None = None
    _attributes: dict[str, Any] | None = None
    _trace_state = ""  # the W3C header of the nearest span above that is not ours
    _ended = False

    def __init__(
        self, pipeline: Pipeline, row: Span, outer: Context, run: RunScope | None = None
    ) -> None:
        """Start `row` under the span of `outer`, in `run` or else in that span's run."""
        self.pipeline, self.row, self._pid = pipeline, row, state.pid
        self.parent: Any = outer.get(_SPAN_KEY)
        self.run = run = run or (run_in(outer) if outer else None)
        row.span_id = state.new_id(8)
        sampled = None if self.parent is None else self._link(self.parent)
        if sampled is None:
            row.trace_id = state.new_id(16)
        if run is not None:
            run.claim(row)
            sampled = run.sampled
            if row.kind != "run":
                run.number(row)
        elif sampled is None:
            sampled = providers.samples(row, outer)
        self.sampled: bool = sampled
        row.start_ns = time_ns()

    def _link(self, parent: Any) -> bool | None:
        """Take the parent's trace, and say whether it is sampled. None if it has no trace."""
        row = self.row
        if getattr(parent, "is_ours", False) is True:
            row.trace_id, row.parent_id = parent.row.trace_id, parent.row.span_id
            if parent._trace_state:
                self._keep_trace_state(parent._trace_state)
            return bool(parent.sampled)
        if not (ids := parent.get_span_context()).is_valid:
            return None
        row.trace_id, row.parent_id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
        row.remote_parent = ids.is_remote
        if ids.trace_state:
            self._keep_trace_state(ids.trace_state.to_header())
        return bool(ids.trace_flags.sampled)

    def _keep_trace_state(self, header: str) -> None:
        self._trace_state, self._attributes = header, {TRACE_STATE: header}

    def inside(self, outer: Context) -> Context:
        """The context for the code that this span covers."""
        if providers.application is not None and self.sampled:
            try:
                self._twin = providers.application.start_twin(self, outer)
            except Exception as fault:
                losses.count("spans not given to the application's provider", fault)
        return Context({**outer, _SPAN_KEY: self, RUN_KEY: self.run})

    def raised(self, error: BaseException) -> None:
        """End with an exception."""
        if not self._ended:
            try:
                self.set_attributes(outcomes.record_error(self.row, error))
            except Exception as fault:
                losses.count("errors not described", fault)
            self.end()

    def end(self, end_time: int | None = None) -> None:
        # A forked child leaves the spans that were open at the fork to its parent.
        if self._ended or self._pid != state.pid:
            return
        self._ended = True
        row, run = self.row, self.run
        row.end_ns = end_time or time_ns()
        try:
            if run is not None:
                if row.kind == "run":
                    run.number(row)  # last, so that a lost tail shows as a gap
                elif run.labels:
                    self._attributes, run.labels = run.labels | (self._attributes or {}), {}
            if self._attributes:
                row.attributes_json = dump(self._attributes)
            if run is not None and run.interceptor is not None:
                run.interceptor.ended(row)
            if self.sampled:
                (state.pipeline or self.pipeline).emit(row, self._twin)
        except Exception as fault:
            losses.count("spans not recorded", fault)

    def get_span_context(self) -> SpanContext:
        return SpanContext(
            int(self.row.trace_id, 16),
            int(self.row.span_id, 16),
            is_remote=False,
            trace_flags=TraceFlags(TraceFlags.SAMPLED if self.sampled else TraceFlags.DEFAULT),
            trace_state=TraceState.from_header([self._trace_state]),
        )

    def is_recording(self) -> bool:
        return not self._ended

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if attributes and isinstance(taken := plain(dict(attributes)), dict):
            self._attributes = (self._attributes or {}) | taken

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def add_event(
        self, name: str, attributes: Mapping[str, Any] | None = None, timestamp: int | None = None
    ) -> None:
        self._attributes = self._attributes or {}
        events = self._attributes.setdefault(EVENTS, [])
        if len(events) < _MOST_EVENTS:
            event = {"name": name, "time_ns": timestamp or time_ns(), "attributes": attributes}
            events.append(plain(event))

    def add_link(self, context: SpanContext, attributes: Mapping[str, Any] | None = None) -> None:
        ids = {"trace_id": f"{context.trace_id:032x}", "span_id": f"{context.span_id:016x}"}
        if context.trace_state:
            ids["trace_state"] = context.trace_state.to_header()
        self.add_event(LINK, {**(attributes or {}), **ids})

    def update_name(self, name: str) -> None:
        self.row.name = str(plain(name))

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, Status):
            description, status = status.description, status.status_code
        if status is StatusCode.ERROR:
            outcomes.record_failure(self.row, plain(description))

    def record_exception(
        self,
        exception: BaseException,
        attributes: Mapping[str, Any] | None = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        name = type(exception).__name__
        message = plain(exception).removeprefix(f"{name}: ")
        described = {"exception.type": name, "exception.message": message}
        self.add_event("exception", {**described, **(attributes or {})}, timestamp)
