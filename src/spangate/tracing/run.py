"""`spangate.run`: the root span over what one agent does for one task."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context

from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.files import StrPath
from spangate.jsonutil import dump
from spangate.redaction import to_jsonable
from spangate.stored_names import (
    CLAIM,
    FOREIGN_CALLS,
    LABELS,
    NESTED_CALLS,
    PREFIX,
    REPLAN,
    STRAY_CALLS,
    TAKEOVER,
    TURNS_SAMPLED,
)
from spangate.tracing import loss_counter, state
from spangate.tracing.live_span import LiveSpan, SpanContextManager
from spangate.tracing.process_pools import patch_process_pools
from spangate.tracing.propagation import (
    current_context,
    find_run,
    remote_context,
    to_headers,
)
from spangate.tracing.sessions import LiveTurn
from spangate.tracing.state import Interceptor, RunState
from spangate.trajectory import Kind, Span

if TYPE_CHECKING:
    from spangate.suite import Suite


def _new_row(kind: Kind, name: object) -> Span:
    return Span(
        "", "", kind=kind, name=str(to_jsonable(name)), dialect=NATIVE_DIALECT, scope=NATIVE_DIALECT
    )


def _to_attributes(labels: Mapping[str, Any]) -> dict[str, Any]:
    return {
        PREFIX + name: to_jsonable(value) for name, value in labels.items() if value is not None
    }


def _new_run_state(run_id: object, case_id: object, trial: Any, **options: Any) -> RunState:
    try:
        trial = None if trial is None else int(trial)
    except (TypeError, ValueError) as error:
        loss_counter.count("trial numbers not recorded", error)
        trial = None
    case = None if case_id is None else str(to_jsonable(case_id))
    return RunState(str(to_jsonable(run_id)), case, trial, **options)


def _reject_misspelled_options(labels: Mapping[str, Any]) -> None:
    """Raise for a misspelled `enforce` or `suite`, which would silently leave the guard off."""
    for name in labels.keys() - LABELS:
        meant, value = _find_similar_option(name), labels[name]
        if meant == "suite" and isinstance(value, str | int | float | None):
            # `site="eu"` and `suite_version=2` are labels.
            meant = meant if str(value).lower().endswith((".yaml", ".yml", ".json")) else None
        if meant:
            raise TypeError(
                f"run() got the keyword {name!r}. Did you mean {meant!r}? "
                "For a label of that name, use run.label()"
            )


@lru_cache(maxsize=256)
def _find_similar_option(name: str) -> str | None:
    from difflib import get_close_matches

    name, options = name.lower(), ("enforce", "suite")
    close = [option for option in options if option[:-1] in name]
    return next(iter(close or get_close_matches(name, options, 1, cutoff=0.75)), None)


def emit_instant(row: Span, outer: Context, attributes: Mapping[str, Any]) -> None:
    """Record a span that takes no time, under the span of `outer`."""
    if (pipeline := state.pipeline) is not None:
        span = LiveSpan(pipeline, row, outer)
        span.activate(outer)
        span.set_attributes(attributes)
        span.end()


class RunHandle(SpanContextManager["RunHandle"]):
    """Records events of a run: the value of `with spangate.run(...)`. A no-op if tracing is off."""

    def __init__(
        self,
        run_state: RunState,
        goal: Any,
        turn: LiveTurn | None,
        parent: str | None,
        always_sample: bool,
    ) -> None:
        super().__init__()
        self._state, self._goal, self._turn = run_state, goal, turn
        self._parent, self._always_sample = parent, always_sample
        self._root: LiveSpan | None = None
        self._inner = Context()

    @property
    def run_id(self) -> str:
        """The id under which the run is stored."""
        return self._state.run_id

    @property
    def traceparent(self) -> str | None:
        """The W3C header that puts another process's spans under this run."""
        return to_headers(self._inner).get("traceparent")

    def __enter__(self) -> RunHandle:
        if (pipeline := state.pipeline) is None:
            return self
        run_state = self._state
        outer = (
            remote_context(self._parent)
            if self._parent
            else (current_context() or pipeline.outer_context)
        )
        row = _new_row("run", run_state.case_id or "run")
        row.input_json = None if self._goal is None else dump(to_jsonable(self._goal))
        self._root = root = LiveSpan(pipeline, row, outer, run_state)
        run_state.always_sample = self._always_sample
        run_state.sampled = root.sampled = self._always_sample or pipeline.should_sample(row, outer)
        root.set_attributes(pipeline.declared_resource | run_state.labels)
        if self._turn:
            self._turn.start(run_state)
            # Other processes are likely to sample too, so this is not tracked by session.
            pipeline.has_dropped_turns |= not root.sampled
            if pipeline.has_dropped_turns:
                root.set_attribute(TURNS_SAMPLED, True)
        self._inner = root.activate(outer)
        self._make_current(root, self._inner)
        state.open_runs[run_state] = self._inner
        patch_process_pools()
        return self

    def _end(self, span: LiveSpan, error: BaseException | None) -> None:
        run_state = self._state
        state.open_runs.pop(run_state, None)
        if run_state.unattributed_calls:
            span.set_attribute(STRAY_CALLS, sorted(run_state.unattributed_calls))
        if run_state.nested_calls:
            span.set_attribute(NESTED_CALLS, sorted(run_state.nested_calls))
        if run_state.foreign_calls:
            span.set_attribute(FOREIGN_CALLS, len(run_state.foreign_calls))
        super()._end(span, error)
        if self._turn:
            self._turn.end(run_state)

    def finish(self, answer: Any = None, *, success: bool | None = None) -> None:
        """Record the final answer, and whether the agent claims success. A claim is no proof."""
        row = _new_row("finish", "finish")
        row.output_json = None if answer is None else dump(to_jsonable(answer))
        if self._root is not None:  # where other back ends look for an agent's answer
            self._root.row.output_json = row.output_json
        self._add_step(row, {} if success is None else {CLAIM: bool(success)})

    def mark(self, name: str, **details: Any) -> None:
        """Add a named moment to the timeline, such as "reflection"."""
        self._add_step(_new_row("mark", name), _to_attributes(details))

    def takeover(self, reason: str | None = None) -> None:
        """Record that a person took over from the agent."""
        self.mark(TAKEOVER, reason=reason)

    def replan(self, reason: str | None = None) -> None:
        """Record that the agent dropped its plan for another."""
        self.mark(REPLAN, reason=reason)

    def label(self, **labels: Any) -> None:
        """Add labels that were not known at the start."""
        if self._root is not None:
            self._root.set_attributes(attributes := _to_attributes(labels))
            if self._turn:
                self._turn.add_labels(attributes)

    def _add_step(self, row: Span, attributes: Mapping[str, Any]) -> None:
        if self._root is not None:
            emit_instant(row, self._inner, attributes)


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
    suite: Suite | StrPath | None = None,
    interceptor: Interceptor | None = None,
    **labels: Any,
) -> RunHandle:
    """Trace one attempt at one task, as a `with` block.

    Labels such as `task_type`, `model`, `prompt_version`, `tool_version`, `tenant`, `difficulty`
    and `commit` are what results are sliced by. `traceparent` puts the run under a remote span.
    With `enforce`, a call that is unapproved, or that the case in `suite` rules out, raises
    `Blocked` instead of running. Runs with one `session` are the turns of a conversation, and
    share what was read and approved.
    """
    _reject_misspelled_options(labels)
    outer = find_run(current_context())
    outer = outer if outer in state.open_runs and state.interceptor is None else None
    inherited = outer.interceptor if outer else None
    run_state = _new_run_state(
        run_id or state.new_id(16),
        case_id,
        trial,
        interceptor=state.interceptor or interceptor,
        labels=_to_attributes(labels),
        session=None if session is None else str(to_jsonable(session)),
        outer=outer,
    )
    # A trial is a whole conversation, and a run inside a turn of its own session is part of that.
    is_nested = outer is not None and outer.session == run_state.session
    is_turn = run_state.session and state.interceptor is None and not is_nested
    turn = LiveTurn(run_state) if is_turn else None
    if (enforce or inherited or state.policy is not None) and state.interceptor is None:
        from spangate.tracing.guard import build_run_guard

        run_state.interceptor = build_run_guard(
            suite if enforce or not inherited else None, case_id, inherited, turn
        )
    return RunHandle(run_state, goal, turn, traceparent, always_sample or bool(state.interceptor))
