from bisect import bisect_left
from collections.abc import Iterator

from spangate.analysis.calls.argument_index import ArgumentIndex
from spangate.analysis.calls.arguments import Arguments, parse_arguments
from spangate.analysis.context import RunContext
from spangate.analysis.equality import all_true, is_same
from spangate.dialects.attributes import decode_literal
from spangate.jsonutil import parse
from spangate.outcomes import APPROVAL_FORMS, read_approval
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.text import lazy_regex
from spangate.trajectory import Step

MAX_UNINDEXED_APPROVALS = 20  # so few are quicker to try one by one than to index

_ITERATOR = lazy_regex(r'"<(?:\w*iterator|\w*generator|map|filter|zip)>"')
# The arguments in which a general callback, such as `ask(tool, args)`, gets those of the call.
_WRAPPER_ARGUMENTS = frozenset(
    {"args", "arguments", "kwargs", "params", "parameters", "input", "tool_input", "tool_args"}
    | {"call", "request", "payload", "details"}
)


class UnapprovedAction(Rule):
    """A high-risk tool was called without a valid approval.

    Why: an approval covers one call, and arguments that it shares with that call by name must be
    equal. An approval that was refused, used up or given for something else does not count.
    Example: `ask_on_call(env="staging")` was granted, and `deploy(env="prod")` followed.
    Remedy: ask before each call, and run with `enforce=True` so that the call is stopped.
    """

    code = "policy.unapproved_action"
    layer = "runtime"
    severity = "error"
    needs = "tool_calls"

    def check(self, run: RunContext) -> Iterator[Finding]:
        approvals = {call.name: _Approvals(run) for call in run.tool_calls if call.risk == "high"}
        for step in run.steps if approvals else ():
            if step.kind == "approval" and step.name in approvals:
                approvals[step.name].add(step, step.ok)
            if step.kind != "tool":
                continue
            if step.risk == "high":
                is_approved = approvals[step.name].use_for(step)
                if is_approved is None:
                    problem = f"the approval for {step.name} was cut, or is neither yes nor no"
                    yield Unchecked(self.code, f"{problem}; {APPROVAL_FORMS}", step)
                elif not is_approved:
                    which = "for these arguments" if approvals[step.name].unused else "left for it"
                    message = f"{step.name} is high-risk, with no approval {which}"
                    yield Finding(self.code, message, step)
            if (tool := run.suite.tool(step.name)) and tool.approves in approvals:
                approvals[tool.approves].add(step, is_granted(step))


def is_granted(request: Step) -> bool | None:
    """Return whether an approval, or a call of a tool that `approves`, was answered with a yes."""
    if request.kind == "approval" or request.ok is False:
        return request.ok
    return None if request.output_cut else read_approval(request.output, request.input).ok


def compare_approval(approval: Step, call: Step) -> tuple[bool | None, int]:
    """Return whether the arguments that the two share are equal, and how many they share."""
    if _ITERATOR.search(call.input_json or "") and _ITERATOR.search(approval.input_json or ""):
        return None, 0  # what it will yield was not captured
    if call.input_digest is not None and call.input_digest == approval.input_digest:
        return True, 1
    if approval.kind == "approval" and approval.input_digest is None:
        return True, 0  # it was asked with no arguments
    asked, given = _parse_request(approval), parse_arguments(call)
    if asked is None or given is None:
        return (True if asked == {} else None), 0
    if asked.keys().isdisjoint(given):  # the tool may take them as one object
        given = {k: v for each in given.values() if isinstance(each, dict) for k, v in each.items()}
    shared = asked.keys() & given.keys()
    same_key = approval.key_id == call.key_id
    is_equal = all_true(is_same(asked[name], given[name], same_key=same_key) for name in shared)
    if is_equal and len(shared) < len(asked) and _list_parameters(call) & (asked.keys() - shared):
        return None, len(shared)  # the call left one at a default that was not recorded
    return is_equal, len(shared)


class _Approvals:
    """The approvals for one tool, each known by its position among all that were not refused."""

    def __init__(self, run: RunContext) -> None:
        self.unused: list[int] = []
        self._run = run
        self._answers: list[tuple[Step, bool | None]] = []
        self._index: ArgumentIndex | None = None

    def add(self, approval: Step, granted: bool | None) -> None:
        """Record an answer. Any but a yes withdraws every earlier yes to the same request."""
        if not granted:
            while self.use_for(approval) is not False:
                pass
        if granted is False:
            return
        self.unused.append(len(self._answers))
        self._answers.append((approval, granted))
        if self._index:
            self._index.add(self.unused[-1], parse_arguments(approval))
        elif len(self.unused) > MAX_UNINDEXED_APPROVALS:
            same_key = len({step.key_id for step in self._run.steps}) == 1
            self._index = ArgumentIndex(same_key=same_key)
            for position in self.unused:
                self._index.add(position, parse_arguments(self._answers[position][0]))

    def use_for(self, call: Step) -> bool | None:
        """Use up the most specific approval that fits, and return whether the call is covered."""
        best: tuple[tuple[bool, int], int] | None = None
        index = self._index
        for position in index.find_candidates(parse_arguments(call)) if index else self.unused:
            approval, granted = self._answers[position]
            if call.turn and approval.turn == call.turn and approval.kind == "tool":
                continue  # issued together with the call, so its answer was not awaited
            is_equal, shared = compare_approval(approval, call)
            if is_equal is False:
                continue
            is_sure = bool(is_equal and granted)
            if best is None or (is_sure, shared) > best[0]:
                best = (is_sure, shared), position
            if is_sure and (shared or bisect_left(self.unused, position) > MAX_UNINDEXED_APPROVALS):
                break
        if best is None:
            return False
        (is_sure, _), position = best
        del self.unused[bisect_left(self.unused, position)]
        if index:
            index.remove(position)
        return is_sure or None


def _parse_request(approval: Step) -> Arguments | None:
    """Return the arguments of an approval, with those inside a wrapper argument added."""
    asked = parse_arguments(approval)
    for name in _WRAPPER_ARGUMENTS.intersection(asked or ()):
        if asked and isinstance(inner := decode_literal(asked[name]), dict):
            asked = {**asked, **inner}
    return asked


def _list_parameters(call: Step) -> set[str]:
    schema = parse(call.schema_json)
    return set(schema.get("properties") or ()) if isinstance(schema, dict) else set()
