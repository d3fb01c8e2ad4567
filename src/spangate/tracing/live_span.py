"""A span while it runs: OpenTelemetry's `Span` interface over one of our rows.

An SDK span alone costs more than our budget for a whole traced call, so this implements only what
the context, propagators and other instrumentation need.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from time import time_ns
from traceback import walk_tb
from typing import TYPE_CHECKING, Any, Final, Generic, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context, attach, get_current
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags, TraceState

from spangate.dialects.spangate_attributes import EVENTS, LINK, TRACE_STATE
from spangate.jsonutil import dump
from spangate.outcomes import classify_error, is_pause, record_pause
from spangate.redaction import to_jsonable
from spangate.tracing import loss_counter, state
from spangate.tracing.propagation import RUN_KEY, SPAN_KEY, find_run
from spangate.tracing.state import RunState
from spangate.trajectory import Span

if TYPE_CHECKING:
    from spangate.tracing.output.application_provider import MirrorSpan
    from spangate.tracing.output.pipeline import Pipeline

_MAX_EVENTS: Final = 128
_MAX_FRAMES: Final = 20

Handle = TypeVar("Handle")


class LiveSpan(trace.Span):
    """An open span. It fills in its `row`, and gives that to the pipeline when it ends."""

    is_ours = True  # `isinstance` is slow on the subclasses of an abstract class
    _mirror: MirrorSpan | None = None
    _attributes: dict[str, Any] | None = None
    _trace_state = ""  # the W3C header of the nearest span above that is not ours
    _ended = False

    def __init__(
        self, pipeline: Pipeline, row: Span, outer: Context, run: RunState | None = None
    ) -> None:
        """Start `row` under the span of `outer`, in `run` or else in that span's run."""
        self.pipeline, self.row, self._pid = pipeline, row, state.pid
        self.parent: Any = outer.get(SPAN_KEY)
        self.run = run = run or (find_run(outer) if outer else None)
        row.span_id = state.new_id(8)
        sampled = None if self.parent is None else self._join_trace(self.parent)
        if sampled is None:
            row.trace_id = state.new_id(16)
        if run is not None:
            run.claim(row)
            sampled = run.sampled
            if row.kind != "run":
                run.number(row)
        elif sampled is None:
            sampled = pipeline.should_sample(row, outer)
        self.sampled: bool = sampled
        row.start_ns = time_ns()

    def activate(self, outer: Context) -> Context:
        """Announce the span to the application's provider, and return the context inside it."""
        if (application := self.pipeline.application) is not None and self.sampled:
            try:
                row = copy(self.row)
                row.name = self.pipeline.redactor.text(row.name)
                parent = self.parent.get_span_context() if row.parent_id else None
                self._mirror = application.start_mirror(row, self.get_span_context(), parent, outer)
            except Exception as error:
                loss_counter.count("spans not given to the application's provider", error)
        return Context({**outer, SPAN_KEY: self, RUN_KEY: self.run})

    def end_with_error(self, raised: BaseException) -> None:
        """End the span with the exception that its code raised."""
        if not self._ended:
            try:
                self.set_attributes(_record_error(self.row, raised))
            except Exception as error:
                loss_counter.count("errors not described", error)
            self.end()

    def end(self, end_time: int | None = None) -> None:
        """End the span and emit it. A forked child leaves inherited spans to its parent."""
        if self._ended or self._pid != state.pid:
            return
        self._ended = True
        row, run = self.row, self.run
        row.end_ns = end_time or time_ns()
        try:
            if run is not None:
                if row.kind == "run":
                    run.number(row)  # last, so that losing the final steps shows as a gap
                    if self._mirror is not None:
                        self._mirror.incomplete = not run.fully_exported
                elif run.labels:
                    self._attributes, run.labels = run.labels | (self._attributes or {}), {}
            if self._attributes:
                row.attributes_json = dump(self._attributes)
            if run is not None and run.interceptor is not None:
                run.interceptor.ended(row)
            if self.sampled:
                (state.pipeline or self.pipeline).emit(row, self._mirror)
        except Exception as error:
            loss_counter.count("spans not recorded", error)

    def get_span_context(self) -> SpanContext:
        """Return the span's ids and flags in OpenTelemetry's form."""
        return SpanContext(
            int(self.row.trace_id, 16),
            int(self.row.span_id, 16),
            is_remote=False,
            trace_flags=TraceFlags(TraceFlags.SAMPLED if self.sampled else TraceFlags.DEFAULT),
            trace_state=TraceState.from_header([self._trace_state]),
        )

    def is_recording(self) -> bool:
        """Return whether the span is still open."""
        return not self._ended

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        """Add attributes, converted to JSON values."""
        if attributes and isinstance(converted := to_jsonable(dict(attributes)), dict):
            self._attributes = (self._attributes or {}) | converted

    def set_attribute(self, key: str, value: Any) -> None:
        """Add one attribute."""
        self.set_attributes({key: value})

    def add_event(
        self, name: str, attributes: Mapping[str, Any] | None = None, timestamp: int | None = None
    ) -> None:
        """Add an event, unless the span already has the maximum number."""
        self._attributes = self._attributes or {}
        events = self._attributes.setdefault(EVENTS, [])
        if len(events) < _MAX_EVENTS:
            event = {"name": name, "time_ns": timestamp or time_ns(), "attributes": attributes}
            events.append(to_jsonable(event))

    def add_link(self, context: SpanContext, attributes: Mapping[str, Any] | None = None) -> None:
        """Add a link to another span. It is stored as an event."""
        ids = {"trace_id": f"{context.trace_id:032x}", "span_id": f"{context.span_id:016x}"}
        if context.trace_state:
            ids["trace_state"] = context.trace_state.to_header()
        self.add_event(LINK, {**(attributes or {}), **ids})

    def update_name(self, name: str) -> None:
        """Rename the span."""
        self.row.name = str(to_jsonable(name))

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        """Mark the span as failed if the status is ERROR. Any other status changes nothing."""
        if isinstance(status, Status):
            description, status = status.description, status.status_code
        if status is StatusCode.ERROR:
            row = self.row
            row.ok, row.error_message = False, to_jsonable(description)
            row.error_code = row.error_code or classify_error(None, row.error_message)

    def record_exception(
        self,
        exception: BaseException,
        attributes: Mapping[str, Any] | None = None,
        timestamp: int | None = None,
        escaped: bool = False,
    ) -> None:
        """Add an `exception` event, without marking the span as failed."""
        name = type(exception).__name__
        message = to_jsonable(exception).removeprefix(f"{name}: ")
        details = {"exception.type": name, "exception.message": message}
        self.add_event("exception", {**details, **(attributes or {})}, timestamp)

    def _join_trace(self, parent: Any) -> bool | None:
        """Join the parent's trace, and return whether it is sampled, or None if it has none."""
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


class SpanContextManager(Generic[Handle]):
    """The base of a step or a run as a `with` or `async with` block.

    One object may be entered many times at once, so each entry is kept in the context.
    """

    def __init__(self) -> None:
        self._key = f"spangate.block.{id(self)}"
        self._entries: list[tuple[LiveSpan, Context]] = []

    def __enter__(self) -> Handle:
        raise NotImplementedError

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._entries:  # tracing was off
            return
        # A generator can be closed long after its caller has left the block's context.
        current = get_current().get(self._key)
        entry = next((e for e in self._entries if e is current), self._entries[-1])
        self._entries.remove(entry)
        if entry is current:
            attach(entry[1])
        self._end(entry[0], error)

    async def __aenter__(self) -> Handle:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _make_current(self, span: LiveSpan, inner: Context) -> None:
        entry = span, get_current()
        self._entries.append(entry)
        attach(Context({**inner, self._key: entry}))

    def _end(self, span: LiveSpan, error: BaseException | None) -> None:
        if error is None:
            span.end()
        else:
            span.end_with_error(error)


def _record_error(span: Span, error: BaseException) -> dict[str, str]:
    """Set a span's outcome from an exception, and return the attributes that describe it."""
    if isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
        return {}  # the consumer stopped reading, or the program chose to exit
    name = type(error).__name__
    if is_pause(name):
        record_pause(span)
        return {}
    span.ok, span.result_clean = False, None
    span.error_message = message = to_jsonable(error).removesuffix(": ")
    if not isinstance(error, Exception | SystemExit):
        span.error_code = "CANCELLED"
    elif span.error_code is None:
        # An application's own exception class often says less than its base classes.
        classes = " ".join(kind.__name__ for kind in type(error).__mro__)
        span.error_code = classify_error(classes, message.partition(": ")[2], _http_status(error))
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
