"""Maximum bipartite matching, by augmenting paths.

scipy's takes longer to import than grading takes, and needs every edge spelled out. Here 5,000
equal steps can share one list of 50,000 equal calls.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence


def find_maximum_matching(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """Give as many positions as possible one of their candidates, using each candidate once."""
    owners: dict[int, int] = {}  # the position that holds each candidate
    untried: dict[int, Iterator[int]] = {}  # by the identity of a list, which may be shared
    unmatched = []
    for position, options in enumerate(candidates):
        for option in untried.setdefault(id(options), iter(options)):
            if option not in owners:
                owners[option] = position
                break
        else:
            unmatched.append(position)

    pairs = {position: option for option, position in owners.items()}
    dead_ends: set[int] = set()  # a list that leads to nothing free stays so until a pair changes
    for position in unmatched:
        if _augment(position, candidates, pairs, owners, dead_ends):
            dead_ends.clear()
    return pairs


def _augment(
    start: int,
    candidates: Sequence[Sequence[int]],
    pairs: dict[int, int],
    owners: dict[int, int],
    dead_ends: set[int],
) -> bool:
    """Free a candidate for `start` by moving other positions along. Return whether that worked."""
    reached_from: dict[int, int] = {}
    queue = deque([start])
    while queue:
        position = queue.popleft()
        if id(candidates[position]) in dead_ends:
            continue
        dead_ends.add(id(candidates[position]))
        for option in candidates[position]:
            if option in reached_from:
                continue
            reached_from[option] = position
            if option in owners:
                queue.append(owners[option])
                continue
            freed: int | None = option
            while freed is not None:
                taker = owners[freed] = reached_from[freed]
                pairs[taker], freed = freed, pairs.get(taker)
            return True
    return False
