"""Grades the calls of a run against the expected ones, in every `match` mode."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal

from msgspec import Struct

from spangate.analysis.expectations.call_matcher import CallMatcher, ExpectedCall
from spangate.suite.sections import Match
from spangate.trajectory import Step

_LOOKALIKES = 20  # how many spare calls are tried as the wrong form of an expected one


class PathMismatch(Struct, frozen=True):
    """`wanted` is the step that was due and `call` the one where that shows, if any."""

    kind: Literal["missing", "unexpected", "arguments", "order", "repeated"]
    wanted: ExpectedCall | None = None
    call: Step | None = None
    names: Sequence[str] = ()  # the arguments that differ


class PathMatch(Struct, frozen=True):
    ok: bool | None
    differences: Sequence[PathMismatch] = ()
    in_doubt: Step | None = None  # why `ok` is unknown


def match_path(calls: Sequence[Step], wanted: Sequence[ExpectedCall], mode: Match) -> PathMatch:
    """For `writes`, pass only the writes on either side."""
    if _to_the_letter(calls, wanted):
        return PathMatch(True)
    strict = CallMatcher(calls, optimistic=False)
    differences = _differences(strict, wanted, mode)
    if differences and strict.in_doubt:
        # Only what differs even if every doubtful call fits is proved.
        differences = _differences(CallMatcher(calls, optimistic=True), wanted, mode)
        if not differences:
            return PathMatch(None, in_doubt=strict.in_doubt)
    return PathMatch(not differences, differences)


def _to_the_letter(calls: Sequence[Step], wanted: Sequence[ExpectedCall]) -> bool:
    """The very calls that were expected, one after another, satisfy every mode."""
    if len(calls) != len(wanted):
        return False
    for step, call in zip(wanted, calls, strict=True):
        if step.group is not None or not step.is_spelt_by(call):
            return False
    return True


def _differences(
    fits: CallMatcher, wanted: Sequence[ExpectedCall], mode: Match
) -> list[PathMismatch]:
    if mode == "strict":
        return _strict(fits, wanted)
    pairs = find_maximum_matching([fits.candidates(step) for step in wanted])
    if len(pairs) == len(wanted) and mode in ("ordered", "superset"):
        return _out_of_order(fits, wanted, pairs) if mode == "ordered" else []

    paired = set(pairs.values())
    spare = [position for position in range(len(fits.calls)) if position not in paired]
    if mode == "writes":
        spare = [position for position in spare if fits.calls[position].ok is not False]
    unmet = [step for position, step in enumerate(wanted) if position not in pairs]
    excused = {"superset": "unexpected", "ordered": "unexpected", "subset": "missing"}.get(mode)
    return [found for found in _explained(fits, unmet, spare) if found.kind != excused]


def _explained(
    fits: CallMatcher, unmet: Sequence[ExpectedCall], spare: Sequence[int]
) -> Iterator[PathMismatch]:
    """A spare call to the tool of an unmet step is that step with wrong arguments."""
    lookalikes: dict[tuple[str, bool], dict[int, None]] = {}
    for position in spare:
        call = fits.calls[position]
        lookalikes.setdefault((call.name, call.ok is not False), {})[position] = None
    explained = set()
    for step in unmet:
        if not (options := lookalikes.get((step.tool, step.ok))):
            yield PathMismatch("missing", step)
            continue
        wrong = {at: fits.wrong_arguments(step, at) for at in islice(options, _LOOKALIKES)}
        closest = min(wrong, key=lambda position: len(wrong[position]))
        del options[closest]
        explained.add(closest)
        yield PathMismatch("arguments", step, fits.calls[closest], wrong[closest])
    for position in spare:
        if position not in explained:
            yield PathMismatch("unexpected", call=fits.calls[position])


def _turns(calls: Sequence[Step]) -> Iterator[range]:
    """The positions of the calls that were issued together; among them there is no order."""
    start = 0
    for end, call in enumerate(calls, 1):
        if end == len(calls) or not call.turn or calls[end].turn != call.turn:
            yield range(start, end)
            start = end


def _splits_group(wanted: Sequence[ExpectedCall], boundary: int) -> bool:
    if not 0 < boundary < len(wanted):
        return False
    return (
        wanted[boundary].group is not None and wanted[boundary].group == wanted[boundary - 1].group
    )


def _strict(fits: CallMatcher, wanted: Sequence[ExpectedCall]) -> list[PathMismatch]:
    differences: list[PathMismatch] = []
    for turn in _turns(fits.calls):
        start, end = turn.start, turn.stop
        if _splits_group(wanted, start):
            return [*differences, PathMismatch("order", wanted[start], fits.calls[start])]
        steps = wanted[start:end]
        pairs = find_maximum_matching(fits.candidates_among(steps, turn))
        if len(pairs) == len(turn):
            continue
        unmet = [step for position, step in enumerate(steps) if position not in pairs]
        paired = set(pairs.values())
        found = list(_explained(fits, unmet, [at for at in turn if at - start not in paired]))
        differences += [difference for difference in found if difference.kind == "arguments"]
        if stray := next((each.call for each in found if each.kind == "unexpected"), None):
            due = next((each.wanted for each in found if each.kind == "missing"), None)
            # After a wrong tool the positions no longer line up, so comparing ends.
            return [*differences, _wrong_tool(fits, stray, due, wanted[end:], end)]
    return differences + [PathMismatch("missing", step) for step in wanted[len(fits.calls) :]]


def _wrong_tool(
    fits: CallMatcher, call: Step, due: ExpectedCall | None, later: Sequence[ExpectedCall], end: int
) -> PathMismatch:
    if due is None or call.ok is False or all(step.tool != call.name for step in later):
        return PathMismatch("unexpected", due, call)
    still_comes = any(position >= end for position in fits.of_tool.get(due.tool, ()))
    return PathMismatch("order" if still_comes else "missing", due, call)


def _served(candidates: Sequence[Sequence[int]]) -> int:
    """How many steps, from the first on, can each have a call of their own."""
    counts = range(1, len(candidates) + 1)
    return bisect_left(counts, True, key=lambda n: len(find_maximum_matching(candidates[:n])) < n)


def _out_of_order(
    fits: CallMatcher, wanted: Sequence[ExpectedCall], pairs: dict[int, int]
) -> list[PathMismatch]:
    """Every expected step has a call; walk the turns to see whether they come in order."""
    met = 0
    for turn in _turns(fits.calls):
        end = met + _served(fits.candidates_among(wanted[met : met + len(turn)], turn))
        while end > met and _splits_group(wanted, end):
            end -= 1
        met = end
    if met == len(wanted):
        return []
    return [PathMismatch("order", wanted[max(met - 1, 0)], fits.calls[pairs[met]])]


# MERGED Maximum bipartite matching.
# MERGED
# MERGED Written here because scipy's takes longer to import than grading takes, and needs every edg
# MERGED spelt out: 5,000 equal steps and 50,000 equal calls share one list below.


def find_maximum_matching(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """Pair as many positions as possible, each with one of its own candidates."""
    holder: dict[int, int] = {}
    untried: dict[int, Iterator[int]] = {}
    unpaired = []
    for position, options in enumerate(candidates):
        for option in untried.setdefault(id(options), iter(options)):
            if option not in holder:
                holder[option] = position
                break
        else:
            unpaired.append(position)

    pairs = {position: option for option, position in holder.items()}
    exhausted: set[int] = set()  # lists that lead to nothing free stay so until a pair changes
    for position in unpaired:
        if _augment(position, candidates, pairs, holder, exhausted):
            exhausted.clear()
    return pairs


def _augment(
    start: int,
    candidates: Sequence[Sequence[int]],
    pairs: dict[int, int],
    holder: dict[int, int],
    exhausted: set[int],
) -> bool:
    """Free a candidate for `start` by moving others along, if that can be done."""
    reached_from: dict[int, int] = {}
    queue = deque([start])
    while queue:
        position = queue.popleft()
        if id(candidates[position]) in exhausted:
            continue
        exhausted.add(id(candidates[position]))
        for option in candidates[position]:
            if option in reached_from:
                continue
            reached_from[option] = position
            if option in holder:
                queue.append(holder[option])
                continue
            freed: int | None = option
            while freed is not None:
                taker = holder[freed] = reached_from[freed]
                pairs[taker], freed = freed, pairs.get(taker)
            return True
    return False
