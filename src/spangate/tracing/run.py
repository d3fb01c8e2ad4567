"""A run: the root span over what one agent does for one task."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from os import PathLike
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context, get_current
from opentelemetry.trace import INVALID_SPAN, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from spangate.conventions import (
    CLAIM,
    FOREIGN_CALLS,
    LABELS,
    NESTED_CALLS,
    PREFIX,
    REPLAN,
    STRAY_CALLS,
    TAKEOVER,
    UNDONE,
)
from spangate.dialects.native import NATIVE_DIALECT
from spangate.jsonutil import dump
from spangate.redaction import to_jsonable
from spangate.tracing import losses, state
from spangate.tracing import process_pools as pools
from spangate.tracing import propagation as threads
from spangate.tracing.interop import global_provider as providers
from spangate.tracing.live_span import (
    RUN_KEY,
    LiveSpan,
    SpanContextManager,
    current_context,
    find_run,
)
from spangate.tracing.state import Interceptor, RunState
from spangate.trajectory import Kind, Span

if TYPE_CHECKING:
    from spangate.suite import Suite


def _row(kind: Kind, name: object) -> Span:
    return Span(
        "", "", kind=kind, name=str(to_jsonable(name)), dialect=NATIVE_DIALECT, scope=NATIVE_DIALECT
    )


def _prefixed(labels: Mapping[str, Any]) -> dict[str, Any]:
    return {
        PREFIX + name: to_jsonable(value) for name, value in labels.items() if value is not None
    }


def _scope(run_id: object, case_id: object, trial: Any, **options: Any) -> RunState:
    try:
        trial = None if trial is None else int(trial)
    except (TypeError, ValueError) as fault:
        losses.count("trial numbers not recorded", fault)
        trial = None
    case = None if case_id is None else str(to_jsonable(case_id))
    return RunState(str(to_jsonable(run_id)), case, trial, **options)


def _refuse_misspelt_guard(labels: Mapping[str, Any]) -> None:
    """Taken for a label, it would leave the guard off without a word."""
    for name in labels.keys() - LABELS:
        meant, value = _resembled(name), labels[name]
        if meant == "suite" and isinstance(value, str | int | float | None):
            # `site="eu"` and `suite_version=2` are labels.
            meant = meant if str(value).lower().endswith((".yaml", ".yml", ".json")) else None
        if meant:
            raise TypeError(
                f"run() got the keyword {name!r}. Did you mean {meant!r}? "
                "For a label of that name, use run.label()"
            )


@lru_cache(maxsize=256)
def _resembled(name: str) -> str | None:
    from difflib import get_close_matches

    name, options = name.lower(), ("enforce", "suite")
    close = [option for option in options if option[:-1] in name]
    return next(iter(close or get_close_matches(name, options, 1, cutoff=0.75)), None)


def remote_context(traceparent: str, tracestate: str = "") -> Context:
    """The current context, with its baggage, under the remote span that the headers name."""
    here = get_current_span().get_span_context()
    if f"-{here.trace_id:032x}-" in traceparent:  # a propagator has read the same request
        tracestate = tracestate or here.trace_state.to_header()
    outside = set_span_in_context(INVALID_SPAN, Context({**get_current(), RUN_KEY: None}))
    headers = {"traceparent": traceparent, "tracestate": tracestate}
    return TraceContextTextMapPropagator().extract(headers, outside)


def _instant(row: Span, outer: Context, attributes: Mapping[str, Any]) -> None:
    if (pipeline := state.pipeline) is not None:
        span = LiveSpan(pipeline, row, outer)
        span.inside(outer)
        span.set_attributes(attributes)
        span.end()


class RunHandle(SpanContextManager["RunHandle"]):
    """What `with spangate.run(...) as run` gives. While tracing is off it records nothing."""

    def __init__(
        self, scope: RunState, goal: Any, session: str | None, parent: str | None, keep: bool
    ) -> None:
        super().__init__()
        self._scope, self._goal, self._session = scope, goal, session
        self._parent, self._keep = parent, keep
        self._root: LiveSpan | None = None
        self._inner = Context()

    @property
    def run_id(self) -> str:
        return self._scope.run_id

    @property
    def traceparent(self) -> str | None:
        """The W3C header that puts another process's spans under this run."""
        headers: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(headers, self._inner)
        return headers.get("traceparent")

    def __enter__(self) -> RunHandle:
        if (pipeline := state.pipeline) is None:
            return self
        scope = self._scope
        outer = remote_context(self._parent) if self._parent else current_context(pipeline)
        row = _row("run", scope.case_id or "run")
        row.session = None if self._session is None else str(to_jsonable(self._session))
        row.input_json = None if self._goal is None else dump(to_jsonable(self._goal))
        self._root = root = LiveSpan(pipeline, row, outer, scope)
        scope.always_sample = self._keep
        scope.sampled = root.sampled = self._keep or providers.samples(row, outer)
        root.set_attributes(pipeline.declared_resource | scope.labels)
        self._inner = root.inside(outer)
        self._enter(root, self._inner)
        state.open_runs[scope] = self._inner
        pools.patch_process_pools()
        return self

    def _leave(self, span: LiveSpan, error: BaseException | None) -> None:
        scope = self._scope
        state.open_runs.pop(scope, None)
        if scope.strays:
            span.set_attribute(STRAY_CALLS, sorted(scope.strays))
        if scope.nested_calls:
            span.set_attribute(NESTED_CALLS, sorted(scope.nested_calls))
        if scope.foreign_calls:  # these have no numbers of ours, by which a loss would show
            span.set_attribute(FOREIGN_CALLS, len(scope.foreign_calls))
        super()._leave(span, error)

    def finish(self, answer: Any = None, *, success: bool | None = None) -> None:
        """Record the final answer, and whether the agent claims success: never evidence."""
        row = _row("finish", "finish")
        row.output_json = None if answer is None else dump(to_jsonable(answer))
        if self._root is not None:  # where other back ends look for an agent's answer
            self._root.row.output_json = row.output_json
        self._note(row, {} if success is None else {CLAIM: bool(success)})

    def mark(self, name: str, **details: Any) -> None:
        """Put a moment on the timeline, such as "reflection"."""
        self._note(_row("mark", name), _prefixed(details))

    def takeover(self, reason: str | None = None) -> None:
        """A person took over from the agent."""
        self.mark(TAKEOVER, reason=reason)

    def replan(self, reason: str | None = None) -> None:
        """The agent dropped its plan for another."""
        self.mark(REPLAN, reason=reason)

    def label(self, **labels: Any) -> None:
        """Add labels that were not known at the start."""
        if self._root is not None:
            self._root.set_attributes(_prefixed(labels))

    def _note(self, row: Span, attributes: Mapping[str, Any]) -> None:
        if self._root is not None:
            _instant(row, self._inner, attributes)


def run(
    case_id: str | None = None,
    *,
    trial: int | None = None,
    goal: Any = None,
    session: str | None = None,
    run_id: str | None = None,
    traceparent: str | None = None,
    always_sample: bool = False,
    enforce: bool = False,
    suite: Suite | str | PathLike[str] | None = None,
    interceptor: Interceptor | None = None,
    **labels: Any,
) -> RunHandle:
    """One attempt at one task, as a `with` block.

    Labels such as `task_type`, `model`, `prompt_version`, `tool_version`, `tenant`, `difficulty`
    and `commit` are what results are sliced by. `traceparent` puts the run under a remote span.
    With `enforce`, a call that is unapproved, or that the case in `suite` rules out, raises
    `Blocked` instead of running.
    """
    _refuse_misspelt_guard(labels)
    outer = find_run(get_current() or threads.inherited_context() or Context())
    outer = outer if outer in state.open_runs and state.interceptor is None else None
    inherited = outer.interceptor if outer else None
    if (enforce or inherited or state.policy is not None) and state.interceptor is None:
        from spangate.tracing.guard import build_run_guard

        interceptor = build_run_guard(
            suite if enforce or not inherited else None, case_id, inherited
        )
    scope = _scope(
        run_id or state.new_id(16),
        case_id,
        trial,
        interceptor=state.interceptor or interceptor,
        labels=_prefixed(labels),
        outer=outer,
    )
    return RunHandle(scope, goal, session, traceparent, always_sample or bool(state.interceptor))


def feedback(run_id: str, *, undone: bool | None = None, **details: Any) -> None:
    """Record later, from any process, what became of a run: `undone` if the user undid its work."""
    attributes = _prefixed(details) | ({} if undone is None else {UNDONE: bool(undone)})
    _instant(
        _row("feedback", "feedback"), Context({RUN_KEY: _scope(run_id, None, None)}), attributes
    )
