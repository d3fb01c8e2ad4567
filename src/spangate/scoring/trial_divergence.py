"""Finds where a failed trial first differs from the passing ones, if no path is expected."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct

from spangate.analysis.calls.arguments import ArgumentMatcher, parse_arguments
from spangate.analysis.context import RunContext
from spangate.analysis.equality import to_canonical_json
from spangate.redaction import get_default_redactor
from spangate.rules import CardFinding
from spangate.rules.planning.diverged import Diverged
from spangate.trajectory import Step

_Signature: TypeAlias = tuple[str, str | None]  # an action's tool and arguments


class TracedAction(Struct, frozen=True, array_like=True, gc=False):
    """One call that counts when trials are compared."""

    tool: str
    arguments: str | None  # a digest; None where only the tool counts
    step: int
    span_id: str


class ActionTrace(Struct, frozen=True, array_like=True, gc=False):
    """The actions of one run, which are small enough to keep after the run is gone."""

    key_id: str | None  # digests compare only under one key
    actions: Sequence[TracedAction]
    last_step: int | None  # a missing action is reported here
    last_span_id: str | None

    def list_signatures(self) -> list[_Signature]:
        """Return the tool and arguments of each action."""
        return [(action.tool, action.arguments) for action in self.actions]


def trace_actions(run: RunContext) -> ActionTrace | None:
    """Return a run's actions, or None if it is not to be compared with other trials.

    The actions are the writes with their arguments or, where nothing says which tools write, the
    names of all calls. Failed calls are left out.
    """
    has_expected_calls = run.path is not None and run.path.tools_judged is not None
    if run.case_id is None or not run.path_known or has_expected_calls:
        return None
    calls = [call for call in run.tool_calls if call.ok is not False]
    if run.suite.marks_writes or any(call.access for call in run.tool_calls):
        actions = [
            TracedAction(call.name, _digest_arguments(call, run), call.number, call.span_id)
            for call in calls
            if call.writes
        ]
    else:
        actions = [TracedAction(call.name, None, call.number, call.span_id) for call in calls]
    key_id = run.spans[0].key_id if run.spans else None
    if (last := run.ending) is None:
        return ActionTrace(key_id, actions, None, None)
    return ActionTrace(key_id, actions, last.number, last.span_id)


def _digest_arguments(call: Step, run: RunContext) -> str | None:
    """Digest the arguments without those that the suite says to ignore."""
    matcher = ArgumentMatcher.for_tool(call.name, "exact", run.suite)
    if not matcher.normalizes or (arguments := parse_arguments(call)) is None:
        return call.input_digest
    return get_default_redactor().digest(to_canonical_json(matcher.normalize(arguments)))


class PassingActions:
    """What the passing trials of one case did."""

    def __init__(self) -> None:
        self._trials = 0
        self._key_ids: set[str | None] = set()
        self._taken_by_any: set[_Signature] = set()  # each call, and each tool with any arguments
        self._taken_by_all: list[_Signature] = []  # in the first trial's order

    def add(self, trace: ActionTrace) -> None:
        """Take in one passing trial."""
        signatures = trace.list_signatures()
        if self._trials:
            self._taken_by_all = list(filter(set(signatures).__contains__, self._taken_by_all))
        else:
            self._taken_by_all = signatures
        self._taken_by_any.update(signatures, [(tool, None) for tool, _ in signatures])
        self._key_ids.add(trace.key_id)
        self._trials += 1

    def find_divergence(self, failed: ActionTrace) -> CardFinding | None:
        """Return the first action that no passing trial took, or else one that all of them did.

        Arguments are compared only if all the trials were digested under one key.
        """
        if not self._trials:
            return None
        same_key = self._key_ids == {failed.key_id}
        trials = "the passing trial" if self._trials == 1 else f"the {self._trials} passing trials"
        for action in failed.actions:
            if (action.tool, action.arguments if same_key else None) not in self._taken_by_any:
                how = " with these arguments" if (action.tool, None) in self._taken_by_any else ""
                message = f"{action.tool} was called{how}, unlike in {trials} of this case"
                return CardFinding.from_rule(
                    Diverged, message, step=action.step, span_id=action.span_id
                )
        taken = {(tool, digest if same_key else None) for tool, digest in failed.list_signatures()}
        for tool, digest in self._taken_by_all:
            if (tool, digest if same_key else None) not in taken:
                message = f"a call to {tool} is missing that {trials} of this case made"
                return CardFinding.from_rule(
                    Diverged, message, step=failed.last_step, span_id=failed.last_span_id
                )
        return None
