"""What the spans of one run share within a process, and the seam for whoever supervises it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from random import Random
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple

from spangate.tracing.calls.resource_names import FileVersion
from spangate.trajectory import Span

if TYPE_CHECKING:
    from opentelemetry.context import Context

    from spangate.suite import Case, Suite
    from spangate.tracing.output.pipeline import Pipeline


class StubbedResult(NamedTuple):
    """A result that stands in for a call."""

    result: Any


class GuardPolicy(NamedTuple):
    """What a guard enforces, in a form that can be sent to another process."""

    suite: Suite
    case: Case


class Interceptor:
    """Sees a run's spans raw, before redaction, and may set their fields.

    What `before` and `returned` raise reaches the traced code as if the call had raised it.
    An `error_code` that they set on the span is kept.
    """

    def before(self, span: Span) -> StubbedResult | None:
        """A step is about to run. A `with` block can be stopped, but takes no supplied result."""
        return None

    def arguments(self, span: Span, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """What a decorated function is called with. Not called for generators."""
        return args, kwargs

    def returned(self, span: Span, result: Any) -> Any:
        """The result that a decorated function's caller gets. Not called for generators."""
        return result

    def ended(self, span: Span) -> None:
        """Any span of the run has ended. Redaction then changes it in place: copy to keep it."""

    def before_unattributed(self, span: Span, *, has_own_guard: bool) -> None:
        """A tool is about to run outside every open run, and may be working for this one."""

    def policies(self) -> tuple[GuardPolicy, ...]:
        """What a worker in another process has to enforce for this run."""
        return ()


def _working_folder() -> str | None:
    try:
        return os.path.realpath(".")
    except OSError:  # it has been deleted
        return None


@dataclass(eq=False)
class RunState:
    run_id: str
    case_id: str | None = None
    trial: int | None = None
    interceptor: Interceptor | None = None
    sampled: bool = True
    always_sample: bool = False  # no sampler may drop a span of it
    exported_whole: bool = True  # False once the application's exporters have missed a step
    # Attributes for the first span that ends: a killed run has no root to carry them.
    labels: dict[str, Any] = field(default_factory=dict)
    folder: str | None = field(default_factory=_working_folder)
    # By step: the input of its latest call, if that failed, and how many in a row have.
    failures: dict[str, tuple[int, int]] = field(default_factory=dict)
    seen: dict[Path, FileVersion] = field(
        default_factory=dict
    )  # local files, as last read or written
    thread: int = field(default_factory=get_ident)  # in which it was opened
    strays: set[str] = field(default_factory=set)  # tools that ran meanwhile, for nobody knows whom
    outer: RunState | None = None  # the run that was open around it
    nested_calls: set[str] = field(default_factory=set)
    foreign_calls: set[str] = field(default_factory=set)  # the ids of a framework's tool spans

    def __post_init__(self) -> None:
        self._restart_numbers()

    def _restart_numbers(self) -> None:
        self._process = f"{pid}-{new_id(4)}"
        self._numbers = count()
        self._pid = pid

    def claim(self, span: Span) -> None:
        span.run_id, span.case_id, span.trial = self.run_id, self.case_id, self.trial

    def number(self, span: Span) -> None:
        if self._pid != pid:
            self._restart_numbers()
        span.process = self._process
        span.sequence = next(self._numbers)


# MERGED What tracing keeps for the whole process.


pipeline: Pipeline | None = None  # None while tracing is off
interceptor: Interceptor | None = None  # in a trial, for every run that the agent opens too
tool_accesses: set[str | None] = set()  # of all tools declared, so that faults know what to hit
tool_names: set[str] = set()  # of all tools declared
policy: Suite | None = None  # what `configure(enforce=True)` holds the whole process to
outer_guard: Interceptor | None = None  # the same, for steps outside any run
open_runs: dict[RunState, Context] = {}  # each with the context inside it
pid = os.getpid()

# Private, so that `random.seed` makes no duplicates and the program's own numbers stay as they are.
_random = Random()


def new_id(size: int) -> str:
    """`size` random bytes, as hex."""
    return _random.getrandbits(8 * size).to_bytes(size, "big").hex()


def _after_fork() -> None:
    global pid
    pid = os.getpid()
    _random.seed()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
