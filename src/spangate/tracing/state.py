"""What tracing keeps in memory: for the whole process, and for each open run."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from random import Random
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from spangate.trajectory import Span

if TYPE_CHECKING:
    from opentelemetry.context import Context

    from spangate.suite import Case, Suite
    from spangate.tracing.output.pipeline import Pipeline

FileVersion: TypeAlias = tuple[int, int] | None  # modification time and size; None if absent

pipeline: Pipeline | None = None  # None while tracing is off
open_runs: dict[RunState, Context] = {}  # each with the context inside it
interceptor: Interceptor | None = None  # in a trial: applies to every run that the agent opens
policy: Suite | None = None  # what `configure(enforce=True)` enforces in the whole process
process_guard: Interceptor | None = None  # enforces that policy on steps outside any run
tool_names: set[str] = set()  # of all decorated tools
tool_accesses: set[str | None] = set()  # the same, so that injected faults know what they can hit
has_approvals = False  # whether any function is decorated as one
pid = os.getpid()

# Our own generator: `random.seed` must not repeat ids, and ids must not use up seeded numbers.
_random = Random()


def new_id(size: int) -> str:
    """Return `size` random bytes as hex."""
    return _random.getrandbits(8 * size).to_bytes(size, "big").hex()


class StubbedResult(NamedTuple):
    """A result to return instead of calling the traced function."""

    result: Any


class GuardPolicy(NamedTuple):
    """What a guard enforces, in a form that can be sent to another process."""

    suite: Suite
    case: Case


class Interceptor:
    """Hooks that see a run's spans before redaction, and may set their fields.

    An exception from `before` or `returned` reaches the traced code as if the call had raised it.
    An `error_code` that they set on the span is kept.
    """

    def before(self, span: Span) -> StubbedResult | None:
        """Handle a step that is about to run. A `with` block can be stopped, but not stubbed."""
        return None

    def arguments(self, span: Span, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Return the arguments to call a decorated function with. Not called for generators."""
        return args, kwargs

    def returned(self, span: Span, result: Any) -> Any:
        """Return the result that a decorated function's caller gets. Not called for generators."""
        return result

    def ended(self, span: Span) -> None:
        """Handle a span that has ended. Redaction then changes it in place: copy it to keep it."""

    def before_unattributed(self, span: Span, *, has_own_guard: bool) -> None:
        """Handle a tool that is about to run outside this run, but may be working for it."""

    def policies(self) -> tuple[GuardPolicy, ...]:
        """Return what a worker in another process has to enforce for this run."""
        return ()


def _working_folder() -> str | None:
    try:
        return os.path.realpath(".")
    except OSError:  # it has been deleted
        return None


@dataclass(eq=False)
class RunState:
    """What the spans of one run share within a process."""

    run_id: str
    case_id: str | None = None
    trial: int | None = None
    interceptor: Interceptor | None = None
    session: str | None = None
    outer: RunState | None = None  # the run that was open around this one
    thread: int = field(default_factory=get_ident)  # the one that opened it
    folder: str | None = field(default_factory=_working_folder)
    # Attributes for the first span that ends, since a killed run has no root to carry them.
    labels: dict[str, Any] = field(default_factory=dict)

    sampled: bool = True
    always_sample: bool = False  # no sampler may drop any of its spans
    fully_exported: bool = True  # False once the application's exporters have missed a step

    # By step name, if its latest call failed: that call's input hash, and the failures in a row.
    failures: dict[str, tuple[int, int]] = field(default_factory=dict)
    file_versions: dict[Path, FileVersion] = field(default_factory=dict)  # as last read or written

    # Calls that carry no sequence number of this run. Its root records them, so a loss shows.
    unattributed_calls: set[str] = field(default_factory=set)  # tools that ran in no known run
    nested_calls: set[str] = field(default_factory=set)  # tools that nested runs called
    foreign_calls: set[str] = field(default_factory=set)  # the ids of a framework's tool spans

    def __post_init__(self) -> None:
        self._restart_sequence()

    def claim(self, span: Span) -> None:
        """Mark a span as belonging to this run."""
        span.run_id, span.case_id, span.trial = self.run_id, self.case_id, self.trial
        if self.session is not None:  # so that a run without its root is still a turn
            span.session = self.session

    def number(self, span: Span) -> None:
        """Give a span this process's next sequence number, so that a lost span shows as a gap."""
        if self._pid != pid:
            self._restart_sequence()
        span.process = self._process
        span.sequence = next(self._sequence)

    def _restart_sequence(self) -> None:
        # With the letter, redaction never takes it for a phone number.
        self._pid, self._process, self._sequence = pid, f"{pid}p{new_id(4)}", count()


def _after_fork() -> None:
    global pid
    pid = os.getpid()
    _random.seed()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
