"""Where a case has no expected path, its passing trials show where a failed one left it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct

from spangate.analysis.calls.arguments import ArgumentMatcher, parse_arguments
from spangate.analysis.context import RunContext
from spangate.analysis.equality import to_canonical_json
from spangate.redaction import get_default_redactor
from spangate.rules.planning.diverged import Diverged
from spangate.scoring.card import CardFinding
from spangate.trajectory import Step


class TracedAction(Struct, frozen=True, array_like=True, gc=False):
    tool: str
    arguments: str | None  # a digest; None where only the tool counts
    step: int
    span_id: str


class ActionTrace(Struct, frozen=True, array_like=True, gc=False):
    """The consequential steps of a run, small enough to keep when the run is gone."""

    key_id: str | None  # digests compare only under one key
    actions: Sequence[TracedAction]
    ending: tuple[int, str] | None


def trace_actions(run: RunContext) -> ActionTrace | None:
    if (
        run.case_id is None
        or not run.path_known
        or (run.path and run.path.tools_judged is not None)
    ):
        return None
    calls = [call for call in run.tool_calls if call.ok is not False]
    if run.suite.marks_writes or any(call.access for call in run.tool_calls):
        actions = [_action(call, _digest(call, run)) for call in calls if call.writes]
    else:
        actions = [_action(call, None) for call in calls]
    ending = run.ending
    key_id = run.spans[0].key_id if run.spans else None
    return ActionTrace(key_id, actions, (ending.number, ending.span_id) if ending else None)


def _action(call: Step, arguments: str | None) -> TracedAction:
    return TracedAction(call.name, arguments, call.number, call.span_id)


def _digest(call: Step, run: RunContext) -> str | None:
    comparison = ArgumentMatcher.for_tool(call.name, "exact", run.suite)
    if not comparison.reduces or (arguments := parse_arguments(call)) is None:
        return call.input_digest
    return get_default_redactor().digest(to_canonical_json(comparison.reduced(arguments)))


class PassingActions:
    """What the passing trials of one case did."""

    def __init__(self) -> None:
        self.trials = 0
        self._taken: set[tuple[str, str | None]] = set()
        self._keys: set[str | None] = set()
        self._by_all: dict[tuple[str, str | None], None] = {}

    def add(self, conduct: ActionTrace) -> None:
        taken = dict.fromkeys(_identities(conduct.actions))
        shared = {action: None for action in self._by_all if action in taken}
        self._by_all = shared if self.trials else taken
        self._taken.update(taken, ((tool, None) for tool, _ in taken))
        self._keys.add(conduct.key_id)
        self.trials += 1

    def divergence(self, conduct: ActionTrace) -> CardFinding | None:
        comparable = self._keys == {conduct.key_id}
        trials = "the passing trial" if self.trials == 1 else f"the {self.trials} passing trials"
        for action in conduct.actions:
            if (action.tool, action.arguments if comparable else None) not in self._taken:
                how = " with these arguments" if (action.tool, None) in self._taken else ""
                message = f"{action.tool} was called{how}, unlike in {trials} of this case"
                return _diverged(message, action.step, action.span_id)
        taken = set(_identities(conduct.actions))
        tools = {tool for tool, _ in taken}
        for tool, arguments in self._by_all:
            if (tool, arguments) not in taken if comparable else tool not in tools:
                message = f"a call to {tool} is missing that {trials} of this case made"
                return _diverged(message, *(conduct.ending or (None, None)))
        return None


def _identities(actions: Iterable[TracedAction]) -> list[tuple[str, str | None]]:
    return [(action.tool, action.arguments) for action in actions]


def _diverged(message: str, step: int | None, span_id: str | None) -> CardFinding:
    rule = Diverged
    return CardFinding(rule.code, "planning", rule.layer, rule.severity, step, span_id, message)
