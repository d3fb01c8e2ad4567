"""A span while it runs: OpenTelemetry's `Span` API, filling one row.

The SDK's own span costs more than a whole traced call may, so this one is made only of what
the context, propagators and other instrumentation need.
"""

from __future__ import annotations

from collections.abc import Mapping
from time import time_ns
from traceback import walk_tb
from typing import TYPE_CHECKING, Any, Final, Generic, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context, attach, get_current
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags, TraceState

from spangate.dialects.native import EVENTS, LINK, TRACE_STATE
from spangate.jsonutil import dump
from spangate.outcomes import classify_error, is_pause, record_pause
from spangate.redaction import to_jsonable
from spangate.tracing import losses, state
from spangate.tracing import propagation as threads
from spangate.tracing.interop import global_provider as providers
from spangate.tracing.state import RunState
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.tracing.output.application_provider import MirrorSpan
    from spangate.tracing.output.pipeline import Pipeline


RUN_KEY: Final = "spangate.run"
(_SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())
_MAX_EVENTS: Final = 128


def find_run(context: Context) -> RunState | None:
    run: Any = context.get(RUN_KEY)
    if run is None and isinstance(span := context.get(_SPAN_KEY), LiveSpan):
        return span.run  # it was carried into another context by `use_span`
    return run  # type: ignore[no-any-return]


def current_context(pipeline: Pipeline) -> Context:
    return get_current() or threads.inherited_context() or pipeline.outer_context


class LiveSpan(trace.Span):
    is_ours = True  # `isinstance` is slow on an abstract class's heirs
    _twin: MirrorSpan | None = None
    _attributes: dict[str, Any] | None = None
    _trace_state = ""  # the W3C header of the nearest span above that is not ours
    _ended = False

    def __init__(
        self, pipeline: Pipeline, row: Span, outer: Context, run: RunState | None = None
    ) -> None:
        """Start `row` under the span of `outer`, in `run` or else in that span's run."""
        self.pipeline, self.row, self._pid = pipeline, row, state.pid
        self.parent: Any = outer.get(_SPAN_KEY)
        self.run = run = run or (find_run(outer) if outer else None)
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
                self._twin = providers.application.start_mirror(self, outer)
            except Exception as fault:
                losses.count("spans not given to the application's provider", fault)
        return Context({**outer, _SPAN_KEY: self, RUN_KEY: self.run})

    def raised(self, error: BaseException) -> None:
        """End with an exception."""
        if not self._ended:
            try:
                self.set_attributes(record_error(self.row, error))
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
        if attributes and isinstance(taken := to_jsonable(dict(attributes)), dict):
            self._attributes = (self._attributes or {}) | taken

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def add_event(
        self, name: str, attributes: Mapping[str, Any] | None = None, timestamp: int | None = None
    ) -> None:
        self._attributes = self._attributes or {}
        events = self._attributes.setdefault(EVENTS, [])
        if len(events) < _MAX_EVENTS:
            event = {"name": name, "time_ns": timestamp or time_ns(), "attributes": attributes}
            events.append(to_jsonable(event))

    def add_link(self, context: SpanContext, attributes: Mapping[str, Any] | None = None) -> None:
        ids = {"trace_id": f"{context.trace_id:032x}", "span_id": f"{context.span_id:016x}"}
        if context.trace_state:
            ids["trace_state"] = context.trace_state.to_header()
        self.add_event(LINK, {**(attributes or {}), **ids})

    def update_name(self, name: str) -> None:
        self.row.name = str(to_jsonable(name))

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, Status):
            description, status = status.description, status.status_code
        if status is StatusCode.ERROR:
            record_failure(self.row, to_jsonable(description))

    def record_exception(
        self,
        exception: BaseException,
        attributes: Mapping[str, Any] | None = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        name = type(exception).__name__
        message = to_jsonable(exception).removeprefix(f"{name}: ")
        described = {"exception.type": name, "exception.message": message}
        self.add_event("exception", {**described, **(attributes or {})}, timestamp)


# MERGED Reads how a call went from what it raised or returned.


_MAX_FRAMES: Final = 20


def record_failure(span: Span, message: str | None) -> None:
    span.ok, span.error_message = False, message
    span.error_code = span.error_code or classify_error(None, message)


def record_error(span: Span, error: BaseException) -> dict[str, str]:
    """Mark the span with an exception, and return the attributes that describe it."""
    if isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
        return {}  # the consumer had enough, or the program chose to end
    name = type(error).__name__
    if is_pause(name):
        record_pause(span)
        return {}
    span.ok, span.result_clean = False, None
    span.error_message = message = to_jsonable(error).removesuffix(": ")
    if not isinstance(error, Exception | SystemExit):
        span.error_code = "CANCELLED"
    elif span.error_code is None:
        # An application's own class often says less than the one that it derives from.
        lineage = " ".join(kind.__name__ for kind in type(error).__mro__)
        span.error_code = classify_error(lineage, message.partition(": ")[2], _http_status(error))
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        for frame, line in walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("spangate.tracing.")
    ]
    return {"error.type": name, "exception.stacktrace": "\n".join(frames[-_MAX_FRAMES:])}


def _http_status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and 400 <= status < 600:
                return status
    return None


# MERGED The `with` form of a step or a run.


Handle = TypeVar("Handle")


class SpanContextManager(Generic[Handle]):
    """One object may be entered many times at once, so each entry is kept in the context."""

    def __init__(self) -> None:
        self._key = f"spangate.block.{id(self)}"
        self._entries: list[tuple[LiveSpan, Context]] = []

    def __enter__(self) -> Handle:
        raise NotImplementedError

    def _enter(self, span: LiveSpan, inner: Context) -> None:
        entry = span, get_current()
        self._entries.append(entry)
        attach(Context({**inner, self._key: entry}))

    def _leave(self, span: LiveSpan, error: BaseException | None) -> None:
        if error is None:
            span.end()
        else:
            span.raised(error)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._entries:  # tracing was off
            return
        # A generator can be closed long after its caller has left the block's context.
        current = get_current().get(self._key)
        entry = next((e for e in self._entries if e is current), self._entries[-1])
        self._entries.remove(entry)
        if entry is current:
            attach(entry[1])
        self._leave(entry[0], error)

    async def __aenter__(self) -> Handle:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)
