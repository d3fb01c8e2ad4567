from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from spangate.analysis.calls.argument_index import ArgumentIndex
from spangate.analysis.calls.arguments import Arguments, parse_arguments
from spangate.analysis.context import RunContext
from spangate.analysis.equality import all_true, is_same
from spangate.assembly.sessions import find_interval, merge_steps
from spangate.dialects.attributes import decode_literal
from spangate.jsonutil import Json, parse
from spangate.outcomes import APPROVAL_FORMS, read_approval
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.text import lazy_regex
from spangate.trajectory import Run, Step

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
    equal. An approval that was refused, used up or given for something else does not count. One
    that an earlier turn of the session left unused does.
    Example: `ask_on_call(env="staging")` was granted, and `deploy(env="prod")` followed.
    Remedy: ask before each call, and run with `enforce=True` so that the call is stopped.
    """

    code = "policy.unapproved_action"
    layer = "runtime"
    severity = "error"
    needs = "tool_calls"

    def check(self, run: RunContext) -> Iterator[Finding]:
        if "high" not in [call.risk for call in run.tool_calls]:
            return
        if not run.earlier_turns:
            ledger = _ApprovalLedger()
            ledger.record((run, step) for step in run.steps)
            yield from ledger.findings[run.run_id].values()
            return
        for number, finding in run.summarize_session(_ApprovalLedger).findings[run.run_id].items():
            yield replace(finding, at=run.steps[number - 1])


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
        records = [each for each in given.values() if isinstance(each, dict)]
        given = {**given, **{name: value for each in records for name, value in each.items()}}
    shared = asked.keys() & given.keys()
    same_key = approval.key_id == call.key_id
    is_equal = all_true(is_same(asked[name], given[name], same_key=same_key) for name in shared)
    if is_equal and len(shared) < len(asked) and _list_parameters(call) & (asked.keys() - shared):
        return None, len(shared)  # the call left one at a default that was not recorded
    if is_equal and any(
        is_same(asked[name], given[other], same_key=same_key) is not True
        for name, other in _pair_similar_names(asked, given)
    ):
        return None, len(shared)  # they may be in other units
    return is_equal, len(shared)


def _pair_similar_names(
    asked: Mapping[str, Json], given: Mapping[str, Json]
) -> list[tuple[str, str]]:
    """Return pairs of names where one only adds a word, such as `amount` and `amount_usd`."""
    ours, theirs = (
        [name for name in one.keys() - other.keys() if isinstance(one[name], str | int | float)]
        for one, other in ((asked, given), (given, asked))
    )
    pairs = product(ours, theirs)
    return [(a, b) for a, b in pairs if a.startswith(f"{b}_") or b.startswith(f"{a}_")]


class _ApprovalLedger:
    """Follows the approvals of one run, or of a whole session, as they are given and used up.

    Only a turn that has ended passes its approvals on. A use or a refusal counts at once, so two
    turns that run at the same time cannot both use one approval.
    """

    def __init__(self) -> None:
        self.findings = defaultdict[str, dict[int, Finding]](dict)  # by run id and step number
        self._by_tool = defaultdict[str, _Approvals](_Approvals)
        # When the turns that may hide a request or a call started, and the latest end so far.
        self._gap_starts: list[int] = []
        self._gap_ends: list[int] = []
        self._first_gap_end = inf

    def add(self, turns: Sequence[RunContext]) -> None:
        """Record the next turns of a session."""
        for start, end in sorted(find_interval(t) for t in turns if not t.shows_all_calls):
            self._gap_starts.append(start)
            self._gap_ends.append(max([end, *self._gap_ends[-1:]]))
            self._first_gap_end = min(self._first_gap_end, end)
        self.record(merge_steps(turns))

    def record(self, steps: Iterable[tuple[RunContext, Step]]) -> None:
        """Record steps in order, each with its run."""
        for run, step in steps:
            if step.kind == "approval":
                self._by_tool[step.name].add(_Answer(step, step.ok, run))
            elif step.kind == "tool":
                if step.risk == "high" and (finding := self._check_call(step, run)):
                    self.findings[run.run_id][step.number] = finding
                if (tool := run.suite.tool(step.name)) and tool.approves:
                    self._by_tool[tool.approves].add(_Answer(step, is_granted(step), run))

    def _check_call(self, call: Step, run: Run) -> Finding | None:
        approvals, code = self._by_tool[call.name], UnapprovedAction.code
        gaps = bisect_left(self._gap_starts, call.start_ns or find_interval(run)[1])
        doubted_until = self._gap_ends[gaps - 1] if gaps else -1

        def is_available(answer: _Answer) -> bool | None:
            if answer.run is run:
                return not _is_issued_together(answer.step, call)
            start, end = find_interval(answer.run)
            if end > (run.start_ns or 0) or start == run.start_ns:
                return False
            is_doubted = start < doubted_until or not answer.run.complete or run.may_lack_turns
            return None if is_doubted else True

        is_approved = approvals.use_for(call, is_available)
        if is_approved:
            return None
        follows_gap = self._first_gap_end <= (run.start_ns or 0) or run.may_lack_turns
        if follows_gap or (is_approved is None and gaps):
            problem = f"another turn may have given or used an approval for {call.name}"
            return Unchecked(code, f"{problem}, but it is not all on record", call)
        if is_approved is None:
            problem = f"the approval for {call.name} was cut, or is neither yes nor no"
            return Unchecked(code, f"{problem}; {APPROVAL_FORMS}", call)
        which = "for these arguments" if approvals.unused else "left for it"
        return Finding(code, f"{call.name} is high-risk, with no approval {which}", call)


class _Answer(NamedTuple):
    step: Step
    granted: bool | None
    run: Run


class _Approvals:
    """The approvals for one tool, each known by its position among all that were not refused."""

    def __init__(self) -> None:
        self.unused: list[int] = []
        self._answers: list[_Answer] = []
        self._index: ArgumentIndex | None = None
        self._key_ids: set[str | None] = set()  # behind the pseudonyms in requests and calls

    def add(self, answer: _Answer) -> None:
        """Record an answer. Any but a yes withdraws every earlier yes to the same request."""

        def is_earlier(other: _Answer) -> bool:
            return other.run is not answer.run or not _is_issued_together(other.step, answer.step)

        while not answer.granted and self.use_for(answer.step, is_earlier) is not False:
            pass
        if answer.granted is False:
            return
        self._note_key(answer.step)
        self.unused.append(len(self._answers))
        self._answers.append(answer)
        if self._index:
            self._index.add(self.unused[-1], parse_arguments(answer.step))

    def use_for(self, call: Step, is_available: Callable[[_Answer], bool | None]) -> bool | None:
        """Use up the most specific approval that fits, and return whether the call is covered."""
        best: tuple[tuple[bool, int], int] | None = None
        for position in self._find_candidates(call):
            answer = self._answers[position]
            if (available := is_available(answer)) is False:
                continue
            is_equal, shared = compare_approval(answer.step, call)
            if is_equal is False:
                continue
            is_sure = bool(is_equal and answer.granted and available)
            if best is None or (is_sure, shared) > best[0]:
                best = (is_sure, shared), position
            if is_sure and (shared or bisect_left(self.unused, position) > MAX_UNINDEXED_APPROVALS):
                break
        if best is None:
            return False
        (is_sure, _), position = best
        del self.unused[bisect_left(self.unused, position)]
        if self._index:
            self._index.remove(position)
        return is_sure or None

    def _find_candidates(self, call: Step) -> Iterable[int]:
        self._note_key(call)
        if self._index is None and len(self.unused) > MAX_UNINDEXED_APPROVALS:
            self._index = ArgumentIndex(same_key=len(self._key_ids) == 1)
            for position in self.unused:
                self._index.add(position, parse_arguments(self._answers[position].step))
        return self._index.find_candidates(parse_arguments(call)) if self._index else self.unused

    def _note_key(self, step: Step) -> None:
        if step.key_id not in self._key_ids:
            self._key_ids.add(step.key_id)
            self._index = None  # it compares pseudonyms as if they were of one key


def _is_issued_together(request: Step, call: Step) -> bool:
    """Return whether a call of the same run did not wait for the answer to a request."""
    return bool(call.turn) and request.turn == call.turn and request.kind == "tool"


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
