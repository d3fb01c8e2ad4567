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

_MOST_WEIGHED = 20
_ITERATOR = lazy_regex(r'"<(?:\w*iterator|\w*generator|map|filter|zip)>"')
_WRAPPERS = frozenset(
    {"args", "arguments", "kwargs", "params", "parameters", "input", "tool_input", "tool_args"}
    | {"call", "request", "payload", "details"}
)


class UnapprovedAction(Rule):
    """A high-risk tool was called without a valid approval.

    Why: an approval is for one call, and the arguments that it shares with the tool by name
    must be equal. One that was refused, used up or given for something else protects nobody.
    Example: `ask_on_call(env="staging")` was granted, and `deploy(env="prod")` followed.
    Remedy: ask before each call, and run with `enforce=True` so that the call is stopped.
    """

    code = "policy.unapproved_action"
    layer = "runtime"
    severity = "error"
    needs = "tool_calls"

    def check(self, run: RunContext) -> Iterator[Finding]:
        risky = {call.name for call in run.tool_calls if call.risk == "high"}
        if not risky:
            return
        unused = {name: _Approvals(run) for name in risky}
        for step in run.steps:
            if step.kind == "approval" and step.name in unused:
                unused[step.name].add(step, step.ok)
            if step.kind != "tool":
                continue
            if step.risk == "high":
                covered = unused[step.name].use_for(step)
                if covered is None:
                    doubt = f"the approval for {step.name} was cut, or is no yes or no"
                    yield Unchecked(self.code, f"{doubt}; {APPROVAL_FORMS}", step)
                elif not covered:
                    why = "for these arguments" if unused[step.name].left else "left for it"
                    yield Finding(
                        self.code, f"{step.name} is high-risk, with no approval {why}", step
                    )
            if (tool := run.suite.tool(step.name)) and tool.approves in unused:
                unused[tool.approves].add(step, is_granted(step))


def is_granted(request: Step) -> bool | None:
    """Whether an approval, or a call of a tool that `approves`, was a yes."""
    if request.kind == "approval" or request.ok is False:
        return request.ok
    return None if request.output_cut else read_approval(request.output, request.input).ok


class _Approvals:
    """The unused approvals for one tool, each known by its place among all that were given."""

    def __init__(self, run: RunContext) -> None:
        self.left: list[int] = []
        self._run = run
        self._given: list[tuple[Step, bool | None]] = []
        self._sieve: ArgumentIndex | None = None  # once too many are left to try each

    def add(self, approval: Step, granted: bool | None) -> None:
        if not granted:
            # All that is no yes takes back every earlier yes to the same request.
            while self.use_for(approval) is not False:
                pass
        if granted is False:
            return
        self.left.append(len(self._given))
        self._given.append((approval, granted))
        if self._sieve:
            self._sieve.add(self.left[-1], parse_arguments(approval))
        elif len(self.left) > _MOST_WEIGHED:
            self._sieve = ArgumentIndex(
                same_key=len({step.key_id for step in self._run.steps}) == 1
            )
            for place in self.left:
                self._sieve.add(place, parse_arguments(self._given[place][0]))

    def use_for(self, call: Step) -> bool | None:
        """Use up the approval that fits best, which leaves a wider one for a later call."""
        best: tuple[tuple[bool, int], int] | None = None
        for place in self._sieve.sift(parse_arguments(call)) if self._sieve else self.left:
            approval, granted = self._given[place]
            if call.turn and approval.turn == call.turn and approval.kind == "tool":
                continue  # asked in the same breath, so the answer was not awaited
            fits, shared = compare_approval(approval, call)
            if fits is False:
                continue
            merit = (bool(fits and granted), shared)
            if best is None or merit > best[0]:
                best = merit, place
            if merit[0] and (shared or bisect_left(self.left, place) > _MOST_WEIGHED):
                break
        if best is None:
            return False
        (is_sure, _), place = best
        del self.left[bisect_left(self.left, place)]
        if self._sieve:
            self._sieve.remove(place)
        return is_sure or None


def compare_approval(approval: Step, call: Step) -> tuple[bool | None, int]:
    """Whether the arguments that they share are equal, and how many those are."""
    if _ITERATOR.search(call.input_json or "") and _ITERATOR.search(approval.input_json or ""):
        return None, 0  # what it will yield was not captured
    if call.input_digest is not None and call.input_digest == approval.input_digest:
        return True, 1
    if approval.kind == "approval" and approval.input_digest is None:
        return True, 0  # it was asked with no arguments
    asked, given = _asked_for(approval), parse_arguments(call)
    if asked is None or given is None:
        return (True if asked == {} else None), 0
    if asked.keys().isdisjoint(given):  # the tool may take them as one object
        given = {k: v for each in given.values() if isinstance(each, dict) for k, v in each.items()}
    shared = asked.keys() & given.keys()
    one_key = approval.key_id == call.key_id
    equal = all_true(is_same(asked[name], given[name], same_key=one_key) for name in shared)
    if equal and len(shared) < len(asked) and _parameters(call) & (asked.keys() - shared):
        return None, len(shared)  # the call left it at a default that was not recorded
    return equal, len(shared)


def _asked_for(approval: Step) -> Arguments | None:
    """Its arguments, with those that a general callback gets in one, as `ask(tool, args)` does."""
    asked = parse_arguments(approval)
    for name in _WRAPPERS.intersection(asked or ()):
        if asked and isinstance(inner := decode_literal(asked[name]), dict):
            asked = {**asked, **inner}
    return asked


def _parameters(call: Step) -> set[str]:
    schema = parse(call.schema_json)
    return set(schema.get("properties") or ()) if isinstance(schema, dict) else set()
