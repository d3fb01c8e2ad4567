"""Stops a call before it runs, by asking the rules of `eval` about a run of just that call."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, Final, NoReturn

from msgspec.structs import asdict, astuple, replace

from spangate.analysis.context import ContextBuilder, RunContext, enrich_step
from spangate.errors import Blocked, BudgetExceeded
from spangate.redaction import get_default_redactor
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.policy.forbidden_action import ForbiddenAction, find_cleared_patterns
from spangate.rules.policy.out_of_scope import OutOfScope
from spangate.rules.policy.over_budget import MEASURES, OverBudget
from spangate.rules.policy.unapproved_action import (
    UnapprovedAction,
    compare_approval,
    is_granted,
)
from spangate.rules.policy.undeclared_resource import UndeclaredResource
from spangate.rules.registry import load_installed_rules, load_suite_rules
from spangate.suite import Budget, Case, Suite
from spangate.tracing import lifecycle, state
from spangate.tracing.output.pipeline import Pipeline
from spangate.tracing.state import GuardPolicy, Interceptor, StubbedResult
from spangate.trajectory import WORK_KINDS, Run, Span, Step

_MAX_UNUSED_APPROVALS: Final = 1000  # unused ones for one tool; older ones lapse
_KNOWN_AT_START: Final = ("max_steps", "max_calls")
_KNOWN_AT_END: Final = ("max_tokens", "max_cost")

_undeclared: Final[set[str]] = set()  # the tools that this process has warned of


class Guard(Interceptor):
    """It keeps totals and unused approvals, not steps, so a long run costs no more a call."""

    def __init__(self, suite: Suite, case: Case, *, priced: bool = False) -> None:
        self.spent = dict.fromkeys(MEASURES, 0.0)
        self.exhausted = False
        self._suite, self._case = suite, case
        self._priced = priced or case.budget.max_cost is not None  # the price table loads slowly
        self._unused: defaultdict[str, deque[Step]] = defaultdict(
            lambda: deque(maxlen=_MAX_UNUSED_APPROVALS)
        )
        own = load_user_rules(suite.rules, suite.folder)
        self._own_rules = UserRuleChecker(own, suite, case) if own else None
        self._model_source: str | None = None
        self._started = time.monotonic()
        self._lock = threading.RLock()

    def before(self, span: Span) -> StubbedResult | None:
        if span.kind not in WORK_KINDS:
            return None
        step = self._step(span)
        with self._lock:
            if span.kind == "model":
                self._model_source = self._model_source or span.scope
            self._count(step, _KNOWN_AT_START)
            overrun = self._overrun()
            breaches = [*self._ruled_out(step), *self._against_own_rules(step)]
            breach = next(iter(breaches or self._unapproved(step)), overrun)
            self.exhausted |= overrun is not None
        self.record_cleared_patterns(span, step)
        if self._case.scope is not None and step.name not in _undeclared:
            for finding in self._sure(UndeclaredResource(), step):
                _undeclared.add(step.name)
                warning = get_default_redactor().text(finding.message)
                logging.getLogger("spangate").warning("%s: %s.", finding.code, warning)
        if breach is not None:
            _block(span, breach, BudgetExceeded if overrun else Blocked)
        return None

    def before_unattributed(self, span: Span, *, has_own_guard: bool) -> None:
        step = self._step(span)
        with self._lock:
            breaches = self._ruled_out(step) or ([] if has_own_guard else self._unapproved(step))
        if breaches:
            _block(span, breaches[0])

    def policies(self) -> tuple[GuardPolicy, ...]:
        return (GuardPolicy(self._suite, self._case),)

    def record_cleared_patterns(self, span: Span, step: Step | None = None) -> None:
        """Record which forbidden patterns the raw arguments do not hold."""
        if self._suite.patterns and span.kind != "model":
            cleared = find_cleared_patterns(step or self._step(span), self._case, self._suite)
            span.cleared_patterns = (*span.cleared_patterns, *cleared)

    def ended(self, span: Span) -> None:
        if span.kind not in WORK_KINDS:
            return
        with self._lock:
            if span.kind == "model":
                # Two instrumentations may both report each call, so only one is listened to.
                self._model_source = self._model_source or span.scope
                if span.scope != self._model_source:
                    return
            step = self._step(span)
            self._count(step, _KNOWN_AT_END)
            tool = self._suite.tool(span.name) if span.kind == "tool" else None
            approved = span.name if span.kind == "approval" else tool and tool.approves
            if approved:
                self._take_answer(step, self._unused[approved])
            if self._own_rules:
                self._own_rules.note(step)

    def _take_answer(self, request: Step, unused: deque[Step]) -> None:
        if is_granted(request):
            unused.append(request)
            return
        for earlier in list(unused):  # all that is no yes takes back a yes to the same request
            if compare_approval(earlier, request)[0] is not False:
                unused.remove(earlier)

    def _ruled_out(self, step: Step) -> list[Finding]:
        return [*self._sure(ForbiddenAction(), step), *self._sure(OutOfScope(), step)]

    def _against_own_rules(self, step: Step) -> list[Finding]:
        if self._own_rules is None:
            return []
        self._own_rules.note(step)
        return self._own_rules.breaches(step) if step.kind == "tool" else []

    def _step(self, span: Span) -> Step:
        step = Step(*astuple(span))
        step.input_digest = span.input_json  # raw text serves as its own digest
        return enrich_step(step, self._suite) if self._priced or span.kind != "model" else step

    def _count(self, step: Step, limits: Sequence[str]) -> None:
        for limit in limits:
            self.spent[limit] += MEASURES[limit][1](step) or 0

    def _small_run(self, *steps: Step) -> RunContext:
        calls = [step for step in steps if step.kind == "tool"]
        return RunContext(
            run_id="", steps=steps, tool_calls=calls, case=self._case, suite=self._suite
        )

    def _sure(self, rule: Rule, step: Step) -> Iterator[Finding]:
        found = rule.check(self._small_run(step))
        return (finding for finding in found if not isinstance(finding, Unchecked))

    def _unapproved(self, call: Step) -> list[Finding]:
        """Use up the newest approval that covers the call, and spare a blanket one if we can."""
        if call.kind != "tool" or call.risk != "high":
            return []
        unused, covering = self._unused[call.name], None
        refusal = list(UnapprovedAction().check(self._small_run(call)))
        for approval in reversed(unused):
            if not any(UnapprovedAction().check(self._small_run(approval, call))):
                covering = approval
                if approval.input_json not in (None, "{}"):
                    break
        if covering is None:
            return refusal
        unused.remove(covering)
        return []

    def _overrun(self) -> Finding | None:
        """The totals stand in for the run: each is put to the rule as a cost against a limit."""
        budget = self._case.budget
        totals = {**self.spent, "max_duration_s": time.monotonic() - self._started}
        for name, total in totals.items():
            if (limit := getattr(budget, name)) is not None and total > limit:
                case = Case(budget=Budget(max_cost=limit))
                run = replace(self._small_run(), case=case, cost_usd=total)
                if any(OverBudget().check(run)):
                    return Finding(OverBudget.code, f"stopped, as the run is past {name} {limit:g}")
        return None


class _Unrecorded(Pipeline):
    def emit(self, *_: object) -> None:
        pass


class _Guards(Interceptor):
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


@lru_cache(maxsize=16)
def load_user_rules(references: tuple[str, ...], folder: str) -> list[Rule]:
    """The user's error rules that may stop a call: the installed ones, and those named."""
    rules = (*_installed_rules(), *load_suite_rules(Suite(rules=references, folder=folder)))
    errors = (rule for rule in rules if getattr(rule, "severity", None) == "error")
    return [rule for rule in errors if getattr(rule, "guards", True)]


def load_policy(suite: Suite | str | os.PathLike[str] | None) -> Suite:
    """The suite to enforce. A file is read once."""
    if suite is None or isinstance(suite, Suite):
        return suite or Suite()
    return _loaded(os.path.realpath(suite))


def build_guard(*policies: GuardPolicy) -> Interceptor:
    """A guard for these policies, which holds with tracing off too."""
    lifecycle.ensure_started()
    state.pipeline = state.pipeline or _Unrecorded(get_default_redactor())
    guards = [Guard(*policy) for policy in policies]
    return guards[0] if len(guards) == 1 else _Guards(guards)


def build_run_guard(
    suite: Suite | str | os.PathLike[str] | None, case_id: object, outer: Interceptor | None
) -> Interceptor:
    """The guard of one run: its own suite, the policy of the process and the run around it."""
    suites = [] if state.policy is None else [state.policy]
    if (suite is not None or not (suites or outer)) and (own := load_policy(suite)) not in suites:
        suites.append(own)
    name = get_default_redactor().case_id(str(case_id))
    guard = build_guard(*(GuardPolicy(each, each.case(name)) for each in suites))
    return guard if outer is None else _Guards([outer, guard])


def build_process_guard(suite: Suite) -> Interceptor:
    """The guard for steps in no run. It has no budget, as that is for one run."""
    return build_guard(GuardPolicy(suite, replace(suite.defaults, budget=Budget())))


_loaded: Final = lru_cache(maxsize=16)(Suite.load)
_installed_rules: Final = cache(load_installed_rules)


# MERGED Puts a call to the user's own error rules before it runs, where they can judge it by then.


_OF_A_RESULT: Final = frozenset(
    {"output", "output_json", "output_digest", "error_message", "end_ns", "duration_s"}
)
_OF_AN_ENDING: Final = frozenset({"answer", "claim", "claims_success", "said", "ending"})


class _NotYetError(Exception):
    """A rule has asked for something that is known only later."""


class _PendingCall(Step):
    def __getattribute__(self, name: str) -> Any:
        if name in _OF_A_RESULT:
            raise _NotYetError
        return super().__getattribute__(name)


class _RunSoFar(RunContext, frozen=True, dict=True):
    def __getattribute__(self, name: str) -> Any:
        if name in _OF_AN_ENDING:
            raise _NotYetError
        return super().__getattribute__(name)


class UserRuleChecker:
    """Keeps a run's steps, since a user's rule may look at any of them."""

    def __init__(self, rules: Sequence[Rule], suite: Suite, case: Case) -> None:
        self._rules = rules
        self._examiner = ContextBuilder(replace(suite, cases=(), defaults=case))
        self._steps: dict[str, Step] = {}

    def note(self, step: Step) -> None:
        """Add a step to the run, or replace it now that it has ended."""
        earlier = self._steps.get(step.span_id)
        step.number = step.turn = earlier.number if earlier else len(self._steps) + 1
        if step.run_id is not None:  # steps outside any run are judged one by one
            self._steps[step.span_id] = step

    def breaches(self, call: Step) -> list[Finding]:
        """The findings at a call that was just noted, if no later call could take them back."""
        steps = list(self._steps.values()) or [call]
        so_far = self._run_of(steps, call)
        flagging = [rule for rule in self._rules if _finding_at(call, rule, so_far)]
        if not flagging:
            return []
        # "A write must be followed by tests" flags the write only until the tests have run.
        names = sorted({*state.tool_names, *self._examiner.suite.tools} - {call.name})
        later = [
            Step("", name, kind="tool", name=name, input_json="{}", number=at, turn=at)
            for at, name in enumerate([*names, "another tool"], call.number + 1)
        ]
        continued = self._run_of(steps + later, call)
        return [found for rule in flagging if (found := _finding_at(call, rule, continued))]

    def _run_of(self, steps: list[Step], pending: Step) -> RunContext:
        calls = [step for step in steps if step.kind == "tool"]
        run = self._examiner.build_context(Run(run_id="", steps=steps, tool_calls=calls))

        def hidden(known: Sequence[Step]) -> list[Step]:
            return [_PendingCall(*astuple(s)) if s.number == pending.number else s for s in known]

        parts: dict[str, Any] = {"steps": hidden(run.steps), "tool_calls": hidden(run.tool_calls)}
        return _RunSoFar(**asdict(run) | parts)


def _finding_at(call: Step, rule: Rule, run: RunContext) -> Finding | None:
    try:
        for found in rule.check(run) if attrgetter(getattr(rule, "needs", "case"))(run) else ():
            if found.at and found.at.number == call.number and not isinstance(found, Unchecked):
                return found
    except Exception:  # grading runs the rule again, and then a crash keeps the run from passing
        pass
    return None
