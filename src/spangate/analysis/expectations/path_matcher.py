"""Matches a sequence of calls to an expected path in each `match` mode, and lists what differs."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final, Literal

from msgspec import Struct

from spangate.analysis.expectations.bipartite_matching import find_maximum_matching
from spangate.analysis.expectations.call_matcher import CallMatcher, ExpectedCall
from spangate.suite import Match
from spangate.trajectory import Step

MAX_NEAR_MISSES: Final = 20  # spare calls that are tried as the wrong form of one expected call

MismatchKind = Literal["missing", "unexpected", "arguments", "order", "repeated"]

_ALLOWED_MISMATCH: Final = {"superset": "unexpected", "ordered": "unexpected", "subset": "missing"}


class PathMismatch(Struct, frozen=True):
    """One way in which the calls differ from the expected path."""

    kind: MismatchKind
    expected: ExpectedCall | None = None  # the call that was due
    call: Step | None = None  # the call at which the mismatch shows
    names: Sequence[str] = ()  # of the arguments that differ


class PathMatch(Struct, frozen=True):
    """The result of `match_path`."""

    ok: bool | None
    mismatches: Sequence[PathMismatch] = ()
    uncertain_call: Step | None = None  # why `ok` is unknown


def match_path(calls: Sequence[Step], path: Sequence[ExpectedCall], mode: Match) -> PathMatch:
    """Match calls to a path. In the mode `writes`, pass only the writes of both."""
    if _is_identical(calls, path):
        return PathMatch(True)
    matcher = CallMatcher(calls, optimistic=False)
    mismatches = _find_mismatches(matcher, path, mode)
    if mismatches and matcher.uncertain_call:
        # A mismatch is proved only if it remains when every uncertain call counts as a match.
        mismatches = _find_mismatches(CallMatcher(calls, optimistic=True), path, mode)
        if not mismatches:
            return PathMatch(None, uncertain_call=matcher.uncertain_call)
    return PathMatch(not mismatches, mismatches)


def _is_identical(calls: Sequence[Step], path: Sequence[ExpectedCall]) -> bool:
    """Exactly the expected calls, in order, satisfy every mode. Most passing runs end here."""
    in_sequence = len(calls) == len(path) and {step.group for step in path} <= {None}
    return in_sequence and all(map(ExpectedCall.is_identical_to, path, calls))


def _find_mismatches(
    matcher: CallMatcher, path: Sequence[ExpectedCall], mode: Match
) -> list[PathMismatch]:
    if mode == "strict":
        return _match_strictly(matcher, path)
    pairs = find_maximum_matching([matcher.find_matches(step) for step in path])
    if len(pairs) == len(path) and mode in ("ordered", "superset"):
        return _check_order(matcher, path, pairs) if mode == "ordered" else []

    paired = set(pairs.values())
    spare = [position for position in range(len(matcher.calls)) if position not in paired]
    if mode == "writes":
        spare = [position for position in spare if matcher.calls[position].ok is not False]
    unmet = [step for position, step in enumerate(path) if position not in pairs]
    allowed = _ALLOWED_MISMATCH.get(mode)
    return [each for each in _explain_leftovers(matcher, unmet, spare) if each.kind != allowed]


def _explain_leftovers(
    matcher: CallMatcher, unmet: Sequence[ExpectedCall], spare: Sequence[int]
) -> Iterator[PathMismatch]:
    """Take a spare call to the tool of an unmet step as that step with wrong arguments."""
    near_misses: dict[tuple[str, bool], dict[int, None]] = {}
    for position in spare:
        call = matcher.calls[position]
        near_misses.setdefault((call.name, call.ok is not False), {})[position] = None
    explained = set()
    for step in unmet:
        if not (options := near_misses.get((step.tool, step.ok))):
            yield PathMismatch("missing", step)
            continue
        tried = islice(options, MAX_NEAR_MISSES)
        wrong = {position: matcher.find_wrong_arguments(step, position) for position in tried}
        closest = min(wrong, key=lambda position: len(wrong[position]))
        del options[closest]
        explained.add(closest)
        yield PathMismatch("arguments", step, matcher.calls[closest], wrong[closest])
    for position in spare:
        if position not in explained:
            yield PathMismatch("unexpected", call=matcher.calls[position])


def _match_strictly(matcher: CallMatcher, path: Sequence[ExpectedCall]) -> list[PathMismatch]:
    """Compare each turn with the expected calls at the same positions."""
    mismatches: list[PathMismatch] = []
    for turn in _split_turns(matcher.calls):
        start, end = turn.start, turn.stop
        if _splits_group(path, start):
            return [*mismatches, PathMismatch("order", path[start], matcher.calls[start])]
        steps = path[start:end]
        pairs = find_maximum_matching(matcher.find_matches_in_turn(steps, turn))
        if len(pairs) == len(turn):
            continue
        unmet = [step for position, step in enumerate(steps) if position not in pairs]
        paired = set(pairs.values())
        spare = [position for position in turn if position - start not in paired]
        found = list(_explain_leftovers(matcher, unmet, spare))
        mismatches += [each for each in found if each.kind == "arguments"]
        if wrong_call := next((each.call for each in found if each.kind == "unexpected"), None):
            due = next((each.expected for each in found if each.kind == "missing"), None)
            # After a wrong tool the positions no longer line up, so the comparison ends.
            return [*mismatches, _explain_wrong_tool(matcher, wrong_call, due, path[end:], end)]
    return mismatches + [PathMismatch("missing", step) for step in path[len(matcher.calls) :]]


def _explain_wrong_tool(
    matcher: CallMatcher,
    call: Step,
    due: ExpectedCall | None,
    later_steps: Sequence[ExpectedCall],
    turn_end: int,
) -> PathMismatch:
    """A call that the path expects later has either overtaken the due one or skipped it."""
    if due is None or call.ok is False or all(step.tool != call.name for step in later_steps):
        return PathMismatch("unexpected", due, call)
    comes_later = any(at >= turn_end for at in matcher.positions_by_tool.get(due.tool, ()))
    return PathMismatch("order" if comes_later else "missing", due, call)


def _check_order(
    matcher: CallMatcher, path: Sequence[ExpectedCall], pairs: dict[int, int]
) -> list[PathMismatch]:
    """Given that every step has a call, walk the turns to see whether they come in order."""
    met = 0
    for turn in _split_turns(matcher.calls):
        candidates = matcher.find_matches_in_turn(path[met : met + len(turn)], turn)
        end = met + _count_matchable(candidates)
        while end > met and _splits_group(path, end):
            end -= 1
        met = end
    if met == len(path):
        return []
    return [PathMismatch("order", path[max(met - 1, 0)], matcher.calls[pairs[met]])]


def _count_matchable(candidates: Sequence[Sequence[int]]) -> int:
    """Return how many steps, from the first on, can each have a call of their own."""
    counts = range(1, len(candidates) + 1)
    return bisect_left(counts, True, key=lambda n: len(find_maximum_matching(candidates[:n])) < n)


def _split_turns(calls: Sequence[Step]) -> Iterator[range]:
    """Yield the positions of the calls that were issued together, and so have no order."""
    start = 0
    for end, call in enumerate(calls, 1):
        if end == len(calls) or not call.turn or calls[end].turn != call.turn:
            yield range(start, end)
            start = end


def _splits_group(path: Sequence[ExpectedCall], boundary: int) -> bool:
    """Return whether this position lies inside a group of parallel calls."""
    if not 0 < boundary < len(path):
        return False
    return path[boundary].group is not None and path[boundary].group == path[boundary - 1].group
