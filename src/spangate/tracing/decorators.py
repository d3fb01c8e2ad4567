"""`spangate.tool`, `model` and the other steps. Each is a decorator and a `with` block."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Protocol, TypedDict, TypeVar, cast, overload

from opentelemetry import trace

from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.redaction import to_jsonable
from spangate.tracing import state
from spangate.tracing.calls.call import (
    ApprovalCall,
    Call,
    StepHandle,
    StepSpec,
    ToolCall,
    VerifierCall,
)
from spangate.tracing.calls.signatures import Signature
from spangate.tracing.calls.wrappers import wrap
from spangate.tracing.live_span import SpanContextManager
from spangate.trajectory import ACCESSES, Access, Kind, Span

if TYPE_CHECKING:
    from typing_extensions import Unpack

F = TypeVar("F", bound=Callable[..., Any])

_TRACED_MARK: Final = "__spangate_traced__"
_NO_OP_STEP: Final = StepHandle(trace.INVALID_SPAN_CONTEXT)


class StepOptions(TypedDict, total=False):
    """The options that every kind of step takes."""

    name: str
    version: str  # of the component
    input: Any  # of a `with` block


class ModelOptions(StepOptions, total=False):
    """The options of `spangate.model`."""

    model: str  # both are read from the response if it has them
    provider: str


class ToolOptions(StepOptions, total=False):
    """The options of `spangate.tool`."""

    reads: str | bool  # the argument that names the resource, or True
    writes: str | bool
    creates: str | bool
    checks: bool
    risk: str
    tags: Iterable[str]


class StepDecorator(SpanContextManager[StepHandle]):
    """A step with its options: decorate a function with it, or enter it."""

    def __init__(self, spec: StepSpec, step_input: Any) -> None:
        super().__init__()
        self._spec, self._input = spec, step_input

    def __call__(self, function: F) -> F:
        if isinstance(function, staticmethod | classmethod):
            return cast(F, type(function)(self(function.__func__)))
        return self.wrap(function, partial(Signature, function))

    def wrap(self, function: F, make_signature: Callable[..., Signature]) -> F:
        """Decorate a function whose arguments are as `make_signature(with_defaults=...)` says."""
        named = getattr(function, "func", function)  # a partial
        name = getattr(named, "__name__", type(named).__name__)
        template, argument = self._spec.template, self._spec.resource_argument
        # An approval must match what will really be done, defaults included.
        needs_defaults = template.kind == "approval" or template.risk == "high"
        signature = make_signature(with_defaults=needs_defaults)
        if argument is not None and not signature.accepts(argument):
            raise TypeError(f"{name}() has no argument {argument!r} to name its resource")
        if template.kind == "tool":
            state.tool_names.add(template.name or name)
        state.has_approvals |= template.kind == "approval"
        spec = self._spec.for_function(name, signature)
        return mark_as_traced(cast(F, wrap(function, spec, signature)))

    def __enter__(self) -> StepHandle:
        if (pipeline := state.pipeline) is None:
            return _NO_OP_STEP
        call, inner = self._spec.start(pipeline)
        if self._input is not None:
            call.set_input(self._input)
        try:
            call.begin()
        except BaseException as error:
            call.end_with_error(error)
            raise
        self._make_current(call, inner)
        return call


def mark_as_traced(function: F) -> F:
    """Mark a wrapper of ours. `functools.wraps` passes the mark on to any wrapper around it."""
    vars(function)[_TRACED_MARK] = True
    return function


def is_traced(function: object) -> bool:
    """Return whether a function's calls are steps already."""
    return getattr(function, _TRACED_MARK, None) is True


def build_tool_step(options: ToolOptions, call_type: type[ToolCall] = ToolCall) -> StepDecorator:
    """Return what `tool(**options)` does, with a type of call of the caller's choice."""
    state.tool_accesses.add(_read_access(options)[0])
    return cast(StepDecorator, _build_step("tool", call_type, None, options, ToolOptions))


def _build_step(kind: Kind, call_type: type[Call], target: Any, options: Any, allowed: Any) -> Any:
    if unknown := options.keys() - allowed.__optional_keys__:
        raise TypeError(f"{kind}() got an unexpected keyword argument {min(unknown)!r}")
    function = target if callable(target) or isinstance(target, classmethod) else None
    name = options.get("name") or (None if function else target)
    texts = {
        field: str(to_jsonable(options[field]))
        for field in ("version", "risk", "model", "provider")
        if options.get(field) is not None
    }
    tags = options.get("tags") or ()
    access, argument = _read_access(options)
    gives_verdict = kind in ("approval", "verifier") or options.get("checks")
    template = Span(
        "",
        "",
        kind=kind,
        name=str(to_jsonable(name or "")),
        ok=None if gives_verdict else True,  # unknown until it gives one
        dialect=NATIVE_DIALECT,
        scope=NATIVE_DIALECT,
        access=access,
        checks=bool(options.get("checks")),
        tags=(tags,) if isinstance(tags, str) else tuple(map(str, tags)),
        retries=0,
        **texts,  # type: ignore[arg-type]
    )
    traced = StepDecorator(StepSpec(template, call_type, argument), options.get("input"))
    return traced if function is None else traced(function)


def _read_access(options: Any) -> tuple[Access | None, str | None]:
    """Return the strongest declared access, and the argument that names its resource."""
    for access in ACCESSES:
        if argument := options.get(access):
            return access, argument if isinstance(argument, str) else None
    return None, None


@overload
def tool(function: F, /, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(title: str | None = None, /, **options: Unpack[ToolOptions]) -> StepDecorator: ...
def tool(target: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Trace an action that the agent takes.

    `reads`, `writes` or `creates` names the argument that holds its resource. With `checks`,
    it passes only on True, exit code 0 or a test runner's summary. `risk="high"` calls for an
    approval first.
    """
    state.tool_accesses.add(_read_access(options)[0])
    return _build_step("tool", ToolCall, target, options, ToolOptions)


@overload
def model(function: F, /, **options: Unpack[ModelOptions]) -> F: ...
@overload
def model(title: str | None = None, /, **options: Unpack[ModelOptions]) -> StepDecorator: ...
def model(target: Any = None, /, **options: Unpack[ModelOptions]) -> Any:
    """Trace a model call. Usage is read from OpenAI, Anthropic and Gemini responses and streams."""
    from spangate.tracing.calls.model_call import ModelCall

    return _build_step("model", ModelCall, target, options, ModelOptions)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: F, /, **options: Unpack[StepOptions]) -> F: ...
    @overload
    def __call__(
        self, title: str | None = None, /, **options: Unpack[StepOptions]
    ) -> StepDecorator: ...


def _make_decorator(kind: Kind, call_type: type[Call], doc: str) -> _Decorator:
    def decorator(target: Any = None, /, **options: Unpack[StepOptions]) -> Any:
        return _build_step(kind, call_type, target, options, StepOptions)

    decorator.__name__ = decorator.__qualname__ = kind
    decorator.__doc__ = doc
    return decorator


context = _make_decorator("context", Call, "Trace the building of a model's context.")
retrieval = _make_decorator("retrieval", Call, "Trace a search of documents or memory.")
approval = _make_decorator(
    "approval", ApprovalCall, "Trace an approval named after a tool. True or 'yes' grants one call."
)
verifier = _make_decorator(
    "verifier", VerifierCall, "Trace an acceptance check that returns True or False."
)


def current_step() -> StepHandle:
    """Return the innermost running step, to add usage, cost or attributes from inside it."""
    span = trace.get_current_span()
    return span if isinstance(span, Call) else _NO_OP_STEP
