"""What tracing keeps for the whole process."""

from __future__ import annotations

import os
from random import Random
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.context import Context

    from spangate.suite import Suite
    from spangate.tracing.pipeline import Pipeline
    from spangate.tracing.scope import Interceptor, RunScope

pipeline: Pipeline | None = None  # None while tracing is off
interceptor: Interceptor | None = None  # in a trial, for every run that the agent opens too
tool_accesses: set[str | None] = set()  # of all tools declared, so that faults know what to hit
tool_names: set[str] = set()  # of all tools declared
policy: Suite | None = None  # what `configure(enforce=True)` holds the whole process to
outer_guard: Interceptor | None = None  # the same, for steps outside any run
open_runs: dict[RunScope, Context] = {}  # each with the context inside it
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
