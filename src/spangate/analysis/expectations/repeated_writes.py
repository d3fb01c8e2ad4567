"""Finds writes that were made more often than an expected path lists them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from spangate.analysis.calls.arguments import make_arguments_key, parse_arguments
from spangate.analysis.calls.resources import is_file_write
from spangate.analysis.calls.tool_config import may_write
from spangate.analysis.equality import to_canonical_json
from spangate.analysis.expectations.call_matcher import CallMatcher, ExpectedCall
from spangate.suite import Suite
from spangate.text import lazy_regex
from spangate.trajectory import Step

_REQUEST_ID: Final = lazy_regex(r"(?i)idempoten|nonce|(?:request|correlation|trace)_?id|timestamp")


def is_undeclared_write(call: Step, suite: Suite) -> bool:
    """Return whether a call that did not fail is named like a write, with nothing declared."""
    tool = suite.tool(call.name)
    is_declared = call.access is not None or (tool is not None and tool.writes is False)
    return not is_declared and call.ok is not False and may_write(call)


def find_repeated_writes(
    calls: Sequence[Step], path: Sequence[ExpectedCall], suite: Suite
) -> Iterator[Step]:
    """Yield each write that repeats an earlier one more often than the path lists it.

    One whose arguments could not be compared comes without its `input_digest`.
    """
    writes = [
        call
        for call in calls
        if (call.writes and call.ok is not False) or is_undeclared_write(call, suite)
    ]
    if len({call.name for call in writes}) == len(writes):
        return
    times_listed = _count_listings(writes, path)
    expected_tools = {step.tool for step in path}
    tools_with_lost_arguments = {call.name for call in writes if call.input_json is None}
    times_made: Counter[tuple[str, Hashable]] = Counter()
    latest: dict[Hashable, tuple[str, Hashable]] = {}  # by target, and under None for any target
    for position, call in enumerate(writes):
        key = None if call.name in tools_with_lost_arguments else make_arguments_key(call, suite)
        action = (call.name, key)
        # Restoring what another write has changed is new work. So is a tool that the path does
        # not list after any other write, such as one that stages or saves each edit.
        target = call.resource if is_file_write(call) else (call.name, call.resource or key)
        if latest.get(target if call.name in expected_tools else None, action) != action:
            times_made[action] = 0
        latest[target] = latest[None] = action
        times_made[action] += 1
        if times_made[action] > max(times_listed[position], 1):
            yield call if key is not None else replace(call, input_digest=None)


def find_repeat_under_new_id(
    calls: Sequence[Step], path: Sequence[ExpectedCall], suite: Suite
) -> Step | None:
    """Return the first write that would be a repeat but for its request id or timestamp."""
    if not any(_REQUEST_ID.search(call.input_json or "") for call in calls if call.writes):
        return None

    def drop_ids(call: Step) -> Step:
        given = parse_arguments(call) or {}
        kept = {name: value for name, value in given.items() if not _REQUEST_ID.search(name)}
        return call if kept == given else replace(call, input_digest=to_canonical_json(kept))

    return next(find_repeated_writes([drop_ids(call) for call in calls], path, suite), None)


def _count_listings(writes: Sequence[Step], path: Sequence[ExpectedCall]) -> Counter[int]:
    """Return, by the position of each write, how many steps of the path it may match."""
    equal_steps: dict[Hashable, list[ExpectedCall]] = {}
    for step in path:
        equal_steps.setdefault((step.index_key, step.arguments_key), []).append(step)
    matcher = CallMatcher(writes, optimistic=True)
    counts: Counter[int] = Counter()
    for steps in equal_steps.values():
        counts.update(dict.fromkeys(matcher.find_matches(steps[0]), len(steps)))
    return counts
