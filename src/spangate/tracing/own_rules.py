"""Puts a call to the user's own error rules before it runs, where they can judge it by then."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Final

from msgspec.structs import asdict, astuple, replace

from spangate.analysis.examined import Examined
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.scoring.examination import Examiner
from spangate.suite import Case, Suite
from spangate.tracing import state
from spangate.trajectory import Run, Step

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


class _RunSoFar(Examined, frozen=True, dict=True):
    def __getattribute__(self, name: str) -> Any:
        if name in _OF_AN_ENDING:
            raise _NotYetError
        return super().__getattribute__(name)


class OwnRules:
    """Keeps a run's steps, since a user's rule may look at any of them."""

    def __init__(self, rules: Sequence[Rule], suite: Suite, case: Case) -> None:
        self._rules = rules
        self._examiner = Examiner(replace(suite, cases=(), defaults=case))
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

    def _run_of(self, steps: list[Step], pending: Step) -> Examined:
        calls = [step for step in steps if step.kind == "tool"]
        run = self._examiner.examine(Run(run_id="", steps=steps, tool_calls=calls))

        def hidden(known: Sequence[Step]) -> list[Step]:
            return [_PendingCall(*astuple(s)) if s.number == pending.number else s for s in known]

        parts: dict[str, Any] = {"steps": hidden(run.steps), "tool_calls": hidden(run.tool_calls)}
        return _RunSoFar(**asdict(run) | parts)


def _finding_at(call: Step, rule: Rule, run: Examined) -> Finding | None:
    try:
        for found in rule.check(run) if attrgetter(getattr(rule, "needs", "case"))(run) else ():
            if found.at and found.at.number == call.number and not isinstance(found, Unchecked):
                return found
    except Exception:  # grading runs the rule again, and then a crash keeps the run from passing
        pass
    return None
