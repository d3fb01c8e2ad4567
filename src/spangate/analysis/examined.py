"""A run together with its case and what analysis found: what a rule is given."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from spangate.analysis.acceptance import CheckResult, check_results, is_suite_check
from spangate.analysis.evidence import Evidence
from spangate.analysis.expectation import Fulfilment
from spangate.analysis.loops import Loop
from spangate.analysis.matching import Difference
from spangate.analysis.resources import undeclared_path
from spangate.analysis.step_logs import FinalState
from spangate.analysis.tools import is_failed_check
from spangate.analysis.wording import claims_success
from spangate.conventions import ErrorCode
from spangate.suite import Case, Suite
from spangate.trajectory import WORK, Run, Step


class Examined(Run, frozen=True, kw_only=True, dict=True):
    """Its steps carry their prices and what the suite says about their tools."""

    case: Case
    suite: Suite
    failed_calls: Sequence[Step] = ()
    checks: Sequence[Step] = ()  # verifiers and calls of checking tools
    cost_usd: float | None = None
    path: Fulfilment | None = None
    loops: Sequence[Loop] = ()
    repeats: Sequence[Step] = ()  # calls that only did again what had just been done
    idle_replans: Sequence[Step] = ()
    schema_checks: Sequence[tuple[Step, str | None]] = ()
    evidence: Evidence | None = None
    final_state: FinalState | None = None
    regraded: bool = False  # by another suite than the one that was stored with it

    @property
    def ending(self) -> Step | None:
        """The step at which the agent stopped, where what it left undone shows."""
        for step in reversed(self.steps):
            if step.kind in WORK or step.kind == "finish":
                return step
        return None

    @property
    def off_path(self) -> bool:
        """Whether it differs from what was expected of it."""
        return self.path is not None and bool(self.path.differences or self.path.unsaid)

    @property
    def has_failures(self) -> bool:
        """Whether any step failed, by its status or, in a step log, by its text."""
        failed_nodes = self.final_state is not None and bool(self.final_state.failures)
        return failed_nodes or False in [step.ok for step in self.steps]

    @cached_property
    def unseen_paths(self) -> Sequence[tuple[Step, str]]:
        """The calls with a path that the case's scope does not see, each with that argument."""
        if (scope := self.case.scope) is None:
            return ()
        found = ((call, undeclared_path(call, scope, self.suite)) for call in self.tool_calls)
        return [(call, name) for call, name in found if name is not None]

    @cached_property
    def check_results(self) -> Sequence[CheckResult]:
        """What each verifier and checking tool has shown by the end."""
        return check_results(self, self.checks, self.suite) if self.checks else ()

    @property
    def due_acceptance(self) -> tuple[str, ...]:
        """The acceptance items that the case lists, and those that the run itself recorded."""
        return (*self.case.acceptance, *self.acceptance)

    @cached_property
    def accepting(self) -> dict[str, CheckResult]:
        """By name, the result that speaks for each verifier and each item under `acceptance`."""
        listed, chosen = self.due_acceptance, {}
        for result in sorted(self.check_results, key=_authority):
            step = result.last
            if step.name in self.suite.checks and step.name in listed:
                counts = is_suite_check(step)  # nothing of the agent's stands in for it
            else:
                counts = step.kind == "verifier" or step.name in listed
            if counts:
                chosen[step.name] = result
        return chosen

    @cached_property
    def claims_success(self) -> bool | None:
        """What `run.finish` was told, or else what the answer says; None if that is lost."""
        if self.claim is not None:
            return self.claim
        if self.answer is None:
            return False if self.crashed or (self.complete and not self._reply_is_lost()) else None
        return claims_success(self.answer) or (None if self.answer_lost else False)

    def _reply_is_lost(self) -> bool:
        ending = self.ending
        speaks = ending is not None and ending.kind in ("model", "finish")
        return self.answer_lost or (speaks and ending is not None and ending.output_json is None)

    def differences(self, kind: str) -> list[Difference]:
        """How the calls differ from the expected path, in one way."""
        return [each for each in self.path.differences if each.kind == kind] if self.path else []

    def own_failures(self, *codes: ErrorCode | None) -> list[Step]:
        """Calls that failed with these codes, but no injected faults and no checks that said no."""
        return [
            call
            for call in self.failed_calls
            if call.error_code in codes and not call.fault and not is_failed_check(call)
        ]

    def recovered_from(self, call: Step) -> bool:
        """Whether the tool of a failed call worked later."""
        return self._last_success.get(call.name, 0) > call.number

    def worked_around(self, call: Step) -> bool:
        """Whether the tool worked later, or the agent went on to make another write."""
        return self.recovered_from(call) or self._last_success.get(None, 0) > call.number

    @cached_property
    def _last_success(self) -> dict[str | None, int]:
        """By tool, and under None for any write."""
        worked = [call for call in self.tool_calls if call.ok]
        last_write = max((call.number for call in worked if call.writes), default=0)
        return {None: last_write} | {call.name: call.number for call in worked}


def _authority(result: CheckResult) -> tuple[bool, bool]:
    return is_suite_check(result.last), result.last.kind == "verifier"
