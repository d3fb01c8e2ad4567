"""Decides whether a call may run, for the guard, by the same rules that grade the run later."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Collection, Hashable, Sequence
from functools import cache, cached_property, lru_cache
from operator import attrgetter
from typing import Any, Final, NamedTuple, Protocol

from msgspec.structs import asdict, astuple, replace

from spangate.analysis.context import RunContext, enrich_step
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.built_in import has_trait, load_built_in_rules
from spangate.rules.policy.forbidden_action import find_cleared_patterns
from spangate.rules.policy.over_budget import MEASURES, OverBudget, is_over_limit
from spangate.rules.policy.unapproved_action import UnapprovedAction, compare_approval, is_granted
from spangate.rules.policy.undeclared_resource import UndeclaredResource
from spangate.rules.registry import load_installed_rules, load_suite_rules
from spangate.rules.traits import Trait
from spangate.suite import Case, Suite
from spangate.trajectory import Run, Span, Step

MAX_UNUSED_APPROVALS: Final = 1000  # for one tool; older ones lapse

_ENFORCEABLE: Final = [r for r in load_built_in_rules() if has_trait(r.code, Trait.ENFORCEABLE)]
_LIMITS_KNOWN_AT_START: Final = ("max_steps", "max_calls")
_LIMITS_KNOWN_AT_END: Final = ("max_tokens", "max_cost")


class SessionTurn(Protocol):
    """A run's place in its session."""

    key: Hashable  # equal for the turns of one conversation

    def follows(self, other: Any) -> bool:
        """Return whether another turn had ended when this one began."""


class UnusedApproval(NamedTuple):
    """A yes that covers no call yet, and the turn in which it was given."""

    step: Step
    turn: SessionTurn | None


class Enforcer:
    """Checks the steps of one run as they start. It is not thread-safe.

    It keeps totals and unused approvals rather than steps, so a call costs no more in a long run.
    """

    def __init__(
        self,
        suite: Suite,
        case: Case,
        user_rules: Sequence[Rule] = (),
        *,
        tool_names: Collection[str] = (),
        priced: bool = False,
        turn: SessionTurn | None = None,
        approvals: dict[str, deque[UnusedApproval]] | None = None,
    ) -> None:
        """`tool_names` are the tools that the agent has declared, and may grow later.

        If the run is a `turn` of a session, `approvals` are those that its turns share, by tool.
        """
        self.spent = dict.fromkeys(MEASURES, 0.0)  # by the name of the limit
        self.exhausted = False  # the run is past its budget
        self._suite, self._case = suite, case
        self._priced = priced or case.budget.max_cost is not None  # the price table loads slowly
        self._turn, self._approvals = turn, {} if approvals is None else approvals
        self._user_rules = _UserRules(user_rules, suite, case, tool_names) if user_rules else None
        self._started = time.monotonic()

    def make_step(self, span: Span) -> Step:
        """Return a span that has not been redacted yet as a step that rules can read."""
        step = Step(*astuple(span))
        step.input_digest = span.input_json  # raw text serves as its own digest
        return enrich_step(step, self._suite) if self._priced or span.kind != "model" else step

    def check_start(self, step: Step) -> Finding | None:
        """Count a step that is about to run, and return the reason to stop it, if there is one."""
        self._spend(step, _LIMITS_KNOWN_AT_START)
        overrun = self._check_budget()
        self.exhausted |= overrun is not None
        breaches = self._check_alone(step, _ENFORCEABLE)
        if self._user_rules:
            breaches += self._user_rules.check_start(step)
        return breaches[0] if breaches else self._use_approval(step) or overrun

    def check_unattributed(self, step: Step, *, needs_approval: bool) -> Finding | None:
        """Like `check_start`, for a call that may be another run's, and so is not counted."""
        if breaches := self._check_alone(step, _ENFORCEABLE):
            return breaches[0]
        return self._use_approval(step) if needs_approval else None

    def record_end(self, step: Step) -> None:
        """Count what a step used, and keep or withdraw the approval that it was asked for."""
        self._spend(step, _LIMITS_KNOWN_AT_END)
        tool = self._suite.tool(step.name) if step.kind == "tool" else None
        if approved := step.name if step.kind == "approval" else tool and tool.approves:
            self._record_answer(step, approved)
        if self._user_rules:
            self._user_rules.record(step)

    def exclude_time(self, seconds: float) -> None:
        """Leave time that was not the agent's out of `max_duration_s`."""
        self._started += seconds

    def find_warnings(self, step: Step) -> list[Finding]:
        """Return a finding if the call takes a path that the scope cannot be enforced on."""
        return self._check_alone(step, [UndeclaredResource()])

    def find_cleared_patterns(self, step: Step) -> tuple[str, ...]:
        """Return the fingerprints of the forbidden patterns that the raw arguments do not match."""
        return find_cleared_patterns(step, self._case, self._suite)

    def _spend(self, step: Step, limits: Sequence[str]) -> None:
        for limit in limits:
            self.spent[limit] += MEASURES[limit].amount(step) or 0

    def _check_budget(self) -> Finding | None:
        totals = {**self.spent, "max_duration_s": time.monotonic() - self._started}
        for name, total in totals.items():
            limit = getattr(self._case.budget, name)
            if limit is not None and is_over_limit(total, limit):
                return Finding(OverBudget.code, f"stopped, as the run is past {name} {limit:g}")
        return None

    def _make_run(self, *steps: Step) -> RunContext:
        calls = [step for step in steps if step.kind == "tool"]
        return RunContext(
            run_id="", steps=steps, tool_calls=calls, case=self._case, suite=self._suite
        )

    def _check_alone(self, step: Step, rules: Sequence[Rule]) -> list[Finding]:
        """Return what the rules can prove about a run of only this step."""
        run = self._make_run(step)
        return [f for rule in rules for f in rule.check(run) if not isinstance(f, Unchecked)]

    def _use_approval(self, call: Step) -> Finding | None:
        """Use up the newest approval that covers the call, but a blanket one only if need be."""
        if call.kind != "tool" or call.risk != "high":
            return None
        rule, unused, covering = UnapprovedAction(), self._approvals.get(call.name, deque()), None
        for approval in filter(self._may_use, reversed(unused)):
            if not any(rule.check(self._make_run(approval.step, call))):
                covering = approval
                if approval.step.input_json not in (None, "{}"):
                    break
        if covering is None:
            return next(rule.check(self._make_run(call)), None)
        unused.remove(covering)
        return None

    def _is_of_session(self, approval: UnusedApproval) -> bool:
        return not (self._turn and approval.turn) or self._turn.key == approval.turn.key

    def _may_use(self, approval: UnusedApproval) -> bool:
        if self._turn is None or approval.turn is self._turn:
            return True
        return self._is_of_session(approval) and self._turn.follows(approval.turn)

    def _record_answer(self, request: Step, tool: str) -> None:
        unused = self._approvals.setdefault(tool, deque(maxlen=MAX_UNUSED_APPROVALS))
        if is_granted(request):
            unused.append(UnusedApproval(request, self._turn))
            return
        # Any answer but a yes withdraws a yes to the same request.
        for earlier in list(filter(self._is_of_session, unused)):
            if compare_approval(earlier.step, request)[0] is not False:
                unused.remove(earlier)


@lru_cache(maxsize=16)
def load_guarding_rules(references: tuple[str, ...], folder: str) -> list[Rule]:
    """Return the user's rules that may stop a call, given a suite's `rules` and `folder`."""
    rules = (*_load_installed_once(), *load_suite_rules(Suite(rules=references, folder=folder)))
    return [rule for rule in rules if rule.severity == "error" and rule.guards]


_load_installed_once: Final = cache(load_installed_rules)


class _UserRules:
    """Checks a call against users' rules. It keeps the steps, as a rule may read any of them."""

    def __init__(
        self, rules: Sequence[Rule], suite: Suite, case: Case, tool_names: Collection[str]
    ) -> None:
        self._rules = rules
        self._suite = replace(suite, cases=(), defaults=case)
        self._tool_names = tool_names
        self._steps: dict[str, Step] = {}

    def record(self, step: Step) -> None:
        """Add a step to the run, or replace it now that it has ended."""
        earlier = self._steps.get(step.span_id)
        step.number = step.turn = earlier.number if earlier else len(self._steps) + 1
        if step.run_id is not None:  # steps outside any run are checked one by one
            self._steps[step.span_id] = step

    def check_start(self, call: Step) -> list[Finding]:
        """Record a step, and return the findings at it that no later call could clear."""
        self.record(call)
        if call.kind != "tool":
            return []
        steps = list(self._steps.values()) or [call]
        so_far = self._make_run(steps, call)
        flagging = [rule for rule in self._rules if _find_at(call, rule, so_far)]
        if not flagging:
            return []
        # "A write must be followed by tests" flags the write only until the tests have run.
        names = sorted({*self._tool_names, *self._suite.tools} - {call.name})
        later = [
            Step("", name, kind="tool", name=name, input_json="{}", number=at, turn=at)
            for at, name in enumerate([*names, "another tool"], call.number + 1)
        ]
        continued = self._make_run(steps + later, call)
        return [found for rule in flagging if (found := _find_at(call, rule, continued))]

    def _make_run(self, steps: list[Step], pending: Step) -> RunContext:
        calls = [step for step in steps if step.kind == "tool"]
        run = RunContext.build(Run(run_id="", steps=steps, tool_calls=calls), self._suite)

        def hide_result(known: Sequence[Step]) -> list[Step]:
            return [_PendingCall(*astuple(s)) if s.number == pending.number else s for s in known]

        fields = asdict(run)
        fields.update(steps=hide_result(run.steps), tool_calls=hide_result(run.tool_calls))
        return _RunSoFar(**fields, unhidden=run)


def _find_at(call: Step, rule: Rule, run: RunContext) -> Finding | None:
    try:
        for found in rule.check(run) if attrgetter(rule.needs)(run) else ():
            if found.at and found.at.number == call.number and not isinstance(found, Unchecked):
                return found
    except Exception:  # grading runs the rule again, and then a crash keeps the run from passing
        pass
    return None


# A rule that reads any of these cannot be decided before the call has run.
_RESULT_ATTRIBUTES: Final = frozenset(
    {"output", "output_json", "output_digest", "error_message", "end_ns", "duration_s"}
)
_ENDING_ATTRIBUTES: Final = frozenset({"answer", "claim", "claims_success", "said", "ending"})
_SESSION_ATTRIBUTES: Final = frozenset({"earlier_turns", "summarize_session"})  # not kept here
_ANALYSES: Final = frozenset(
    name for name, member in vars(RunContext).items() if isinstance(member, cached_property)
)


class _NotKnownYetError(Exception):
    """A rule has read something that is known only later."""


class _PendingCall(Step):
    """A call that has not run yet."""

    def __getattribute__(self, name: str) -> Any:
        if name in _RESULT_ATTRIBUTES:
            raise _NotKnownYetError
        return super().__getattribute__(name)


class _RunSoFar(RunContext, frozen=True, kw_only=True, dict=True):
    """A run that has not ended yet."""

    unhidden: RunContext  # analyses read results in passing, so they work on the plain steps

    def __getattribute__(self, name: str) -> Any:
        if name in _ENDING_ATTRIBUTES or name in _SESSION_ATTRIBUTES:
            raise _NotKnownYetError
        return getattr(self.unhidden, name) if name in _ANALYSES else super().__getattribute__(name)
