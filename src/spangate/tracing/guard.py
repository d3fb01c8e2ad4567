"""The guard: blocks a call before it runs, if the rules of `eval` would flag it."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Final, NoReturn

from msgspec.structs import replace

from spangate.errors import Blocked, BudgetExceeded
from spangate.files import StrPath
from spangate.redaction import get_default_redactor
from spangate.rules import Finding
from spangate.rules.enforcement import Enforcer, load_guarding_rules
from spangate.suite import Budget, Case, Suite
from spangate.tracing import lifecycle, state
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.sessions import LiveTurn
from spangate.tracing.state import GuardPolicy, Interceptor
from spangate.trajectory import WORK_KINDS, Span, Step

_warned_tools: Final[set[str]] = set()  # each is warned of once per process
_load_suite: Final = lru_cache(maxsize=16)(Suite.load)


class Guard(Interceptor):
    """Enforces one case on one run, by raising `Blocked` where the `Enforcer` finds a breach."""

    def __init__(
        self,
        suite: Suite,
        case: Case,
        *,
        priced: bool = False,
        turn: LiveTurn | None = None,
        place: int = 0,
    ) -> None:
        """As one `turn` of a session, it shares approvals with the guards at the same `place`."""
        self._suite, self._case = suite, case
        user_rules = load_guarding_rules(suite.rules, suite.folder)
        self._enforcer = Enforcer(
            suite,
            case,
            user_rules,
            tool_names=state.tool_names,
            priced=priced,
            turn=turn,
            approvals=turn.session.approvals.setdefault(place, {}) if turn else None,
        )
        self._model_source: str | None = None
        self._lock = turn.session.lock if turn else threading.RLock()

    @property
    def spent(self) -> Mapping[str, float]:
        """What the run has used so far, by the name of the budget's limit."""
        return self._enforcer.spent

    @property
    def exhausted(self) -> bool:
        """Whether the run is over its budget."""
        return self._enforcer.exhausted

    def before(self, span: Span) -> None:
        """Block a step that breaks a rule or the budget."""
        if span.kind not in WORK_KINDS:
            return
        step = self._enforcer.make_step(span)
        with self._lock:
            if span.kind == "model":
                self._model_source = self._model_source or span.scope
            breach = self._enforcer.check_start(step)
            error = BudgetExceeded if self.exhausted else Blocked
        self.record_cleared_patterns(span, step)
        if self._case.scope is not None and step.name not in _warned_tools:
            for finding in self._enforcer.find_warnings(step):
                _warned_tools.add(step.name)
                warning = get_default_redactor().text(finding.message)
                logging.getLogger("spangate").warning("%s: %s.", finding.code, warning)
        if breach is not None:
            _block(span, breach, error)

    def before_unattributed(self, span: Span, *, has_own_guard: bool) -> None:
        """Block a tool call that may be for this run, without counting it against the budget."""
        step = self._enforcer.make_step(span)
        with self._lock:
            breach = self._enforcer.check_unattributed(step, needs_approval=not has_own_guard)
        if breach is not None:
            _block(span, breach)

    def ended(self, span: Span) -> None:
        """Count a finished step's usage, and remember any approval that it gave."""
        if span.kind not in WORK_KINDS:
            return
        with self._lock:
            if span.kind == "model":
                # Two instrumentations may both report each call, so only the first one counts.
                self._model_source = self._model_source or span.scope
                if span.scope != self._model_source:
                    return
            self._enforcer.record_end(self._enforcer.make_step(span))

    def policies(self) -> tuple[GuardPolicy, ...]:
        """Return the suite and case that this guard enforces."""
        return (GuardPolicy(self._suite, self._case),)

    def exclude_time(self, seconds: float) -> None:
        """Leave time that was not the agent's out of `max_duration_s`."""
        with self._lock:
            self._enforcer.exclude_time(seconds)

    def record_cleared_patterns(self, span: Span, step: Step | None = None) -> None:
        """Record which forbidden patterns the raw arguments do not match."""
        if self._suite.patterns and span.kind != "model":
            cleared = self._enforcer.find_cleared_patterns(step or self._enforcer.make_step(span))
            span.cleared_patterns = (*span.cleared_patterns, *cleared)


def load_policy(suite: Suite | StrPath | None) -> Suite:
    """Return the suite to enforce. A file is read only once."""
    if suite is None or isinstance(suite, Suite):
        return suite or Suite()
    return _load_suite(os.path.realpath(suite))


def build_guard(*policies: GuardPolicy, turn: LiveTurn | None = None) -> Interceptor:
    """Return a guard for these policies, which works even if tracing is disabled."""
    lifecycle.ensure_started()
    state.pipeline = state.pipeline or _DiscardingPipeline(get_default_redactor())
    guards = [Guard(*each, turn=turn, place=place) for place, each in enumerate(policies)]
    return guards[0] if len(guards) == 1 else _GuardChain(guards)


def build_run_guard(
    suite: Suite | StrPath | None, case_id: object, outer: Interceptor | None, turn: LiveTurn | None
) -> Interceptor:
    """Return a run's guard: for its own suite, the process's policy and any run around it."""
    suites = [] if state.policy is None else [state.policy]
    if (suite is not None or not (suites or outer)) and (own := load_policy(suite)) not in suites:
        suites.append(own)
    name = get_default_redactor().case_id(str(case_id))
    guard = build_guard(*(GuardPolicy(each, each.case(name)) for each in suites), turn=turn)
    return guard if outer is None else _GuardChain([outer, guard])


def build_process_guard(suite: Suite) -> Interceptor:
    """Return the guard for steps outside any run. It has no budget, since budgets are per run."""
    return build_guard(GuardPolicy(suite, replace(suite.defaults, budget=Budget())))


class _DiscardingPipeline(Pipeline):
    """Records nothing, but keeps the decorators on so that the guard sees each call."""

    def emit(self, *_: object) -> None:
        pass


class _GuardChain(Interceptor):
    """Several guards, all of which a call has to satisfy."""

    def __init__(self, guards: Sequence[Interceptor]) -> None:
        self._guards = guards

    def before(self, span: Span) -> None:
        for guard in self._guards:
            guard.before(span)

    def before_unattributed(self, span: Span, *, has_own_guard: bool) -> None:
        for guard in self._guards:
            guard.before_unattributed(span, has_own_guard=has_own_guard)

    def ended(self, span: Span) -> None:
        for guard in self._guards:
            guard.ended(span)

    def policies(self) -> tuple[GuardPolicy, ...]:
        return tuple(policy for guard in self._guards for policy in guard.policies())


def _block(span: Span, breach: Finding, error: type[Blocked] = Blocked) -> NoReturn:
    span.error_code = "BLOCKED"
    span.guard_code, span.guard_message = breach.code, str(breach.message)
    raise error(breach.code, get_default_redactor().text(span.guard_message))
