"""Finds the spans that two instrumentations made of one call."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Final

from msgspec.structs import replace

from spangate.assembly.span_tree import SpanTree, span_sort_key
from spangate.dialects.native import NATIVE_DIALECT as NATIVE
from spangate.trajectory import Span

Key = Callable[[Span], Hashable]

_TOKEN: Final = re.compile(r"[A-Za-z0-9]{8,}")
_MOST_CANDIDATES: Final = 64


def is_random(call_id: str) -> bool:
    """Whether a provider drew this id. Others, such as `call_1`, recur in unrelated runs."""
    return any(
        len(set(token)) >= 7 and (len(token) >= 20 or not token.isalpha())
        for token in _TOKEN.findall(call_id)
    )


def _nesting(call: Span) -> Hashable:
    """Shared by a framework's tool and a function of ours in it, whatever their names."""
    outer = call.parent_id if call.dialect == NATIVE else call.span_id
    return call.input_digest and (outer, call.input_digest)


# What two accounts of one call have in common, the surest first. A false value says nothing.
MODEL_KEYS: Final[tuple[Key, ...]] = (
    lambda call: call.response_id,
    lambda call: tuple(filter(is_random, call.asked_ids or call.answered_ids)),
    lambda call: call.input_tokens and (call.input_tokens, call.output_tokens),
    lambda call: call.ok is False,
)
TOOL_KEYS: Final[tuple[Key, ...]] = (
    lambda call: call.call_id,
    lambda call: call.input_digest and (call.name, call.input_digest),
    lambda call: call.name,
    _nesting,
)


def source_of(call: Span) -> tuple[str, str]:
    return call.dialect, call.scope


def pairs(calls: Iterable[Span], keys: Sequence[Key]) -> Iterator[tuple[Span, Span]]:
    """Pairs of twins, the earlier first. A call has at most one twin from each other source."""
    ordered = sorted(calls, key=span_sort_key)
    paired: set[tuple[int, Hashable]] = set()
    for key in keys:
        # By value of the key and by source: the calls that may still be running.
        running: defaultdict[Hashable, dict[Hashable, deque[Span]]] = defaultdict(dict)
        for call in ordered:
            if not (value := key(call)):
                continue
            source = source_of(call)
            for other, earlier in running[value].items():
                wanted = other != source and (id(call), other) not in paired
                if wanted and (twin := _twin_among(earlier, call, paired)):
                    paired |= {(id(twin), source), (id(call), other)}
                    yield twin, call
            running[value].setdefault(source, deque()).append(call)


def _twin_among(earlier: deque[Span], call: Span, paired: set[tuple[int, Hashable]]) -> Span | None:
    def free(other: Span) -> bool:
        running = (other.end_ns or 0) >= (call.start_ns or 0)
        return running and (id(other), source_of(call)) not in paired

    while earlier and not free(earlier[0]):
        earlier.popleft()
    candidates = islice(earlier, _MOST_CANDIDATES)
    return next((c for c in candidates if free(c) and _overlap(c, call) and _agree(c, call)), None)


def _overlap(one: Span, other: Span) -> bool:
    """For at least half of the shorter one."""
    if not (one.start_ns and one.end_ns and other.start_ns and other.end_ns):
        return False
    shared = min(one.end_ns, other.end_ns) - max(one.start_ns, other.start_ns)
    return 2 * shared >= min(one.end_ns - one.start_ns, other.end_ns - other.start_ns)


def _agree(one: Span, other: Span) -> bool:
    """Nothing that both know differs."""
    known = (
        (one.output_tokens, other.output_tokens),
        (one.response_id, other.response_id),
        (one.call_id, other.call_id),
        (max(one.asked_ids, default=""), max(other.asked_ids, default="")),
        (max(one.answered_ids, default=""), max(other.answered_ids, default="")),
    )
    return all(ours == theirs for ours, theirs in known if ours and theirs)


# MERGED Makes one step of a call that several spans describe, with the best of what each knows.


# A framework takes our approvals and verifiers for tools too, but those stay steps of their own.
_PAIRED: Final = ((("model",), MODEL_KEYS), (("tool", "retrieval", "pause"), TOOL_KEYS))
_FACTS: Final = (
    "model",
    "provider",
    "response_id",
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cost_usd",
    "call_id",
    "schema_json",
)


def merge_duplicates(steps: list[Span], tree: SpanTree) -> list[Span]:
    """The steps, in order, with each call once."""
    merged = steps
    parents = tree.parent_ids
    wraps = mixed = False
    for step in steps:
        if step.span_id in parents and step.kind == "model":
            wraps = True
        if step.scope != steps[0].scope or step.dialect != steps[0].dialect:
            mixed = True
    if wraps:
        merged = _without_wrappers(merged, tree)
    if mixed:
        for kinds, keys in _PAIRED:
            merged = _merge_pairs(merged, pairs([s for s in merged if s.kind in kinds], keys))
    return steps if merged is steps else sorted(merged, key=span_sort_key)


def _without_wrappers(steps: list[Span], tree: SpanTree) -> list[Span]:
    """A model span around one other is the same call. Around several, it is their total."""
    current = {id(step): step for step in steps}
    enclosing = tree.nearest(lambda span: span.kind in ("model", "tool"))
    inside: defaultdict[int, list[int]] = defaultdict(list)
    for key, above in enclosing.items():
        if key in current and current[key].kind == above.kind == "model":
            inside[id(above)].append(key)
    # For each wrapper: the last real call in it, and whether that is the only one.
    last_in: dict[int, tuple[int, bool]] = {}
    for outer, direct in reversed(inside.items()):  # the innermost first
        calls = [last_in.get(key, (key, True)) for key in direct]
        last = max((key for key, _ in calls), key=lambda key: span_sort_key(current[key]))
        alone = len(calls) == 1 and calls[0][1]
        last_in[outer] = last, alone
        wrapper = current.pop(outer)
        if alone:
            current[last] = _merged(wrapper, current[last])
        elif all(current[key].input_tokens is None for key, _ in calls):
            current[last] = _filled(current[last], wrapper)
        else:
            current[last] = _with_content(replace(current[last]), wrapper)
    return list(current.values())


def _merge_pairs(steps: list[Span], twins: Iterable[tuple[Span, Span]]) -> list[Span]:
    current = {id(step): step for step in steps}
    absorbed_by: dict[int, int] = {}

    def keeper(key: int) -> int:
        while key in absorbed_by:
            key = absorbed_by[key]
        return key

    for earlier, later in twins:
        kept, absorbed = keeper(id(earlier)), keeper(id(later))
        if kept != absorbed:
            absorbed_by[absorbed] = kept
            current[kept] = _merged(current[kept], current.pop(absorbed))
    return list(current.values())


def _merged(outer: Span, inner: Span) -> Span:
    """What our decorators recorded wins, and otherwise the outer span, nearer to the agent."""
    main, other = (inner, outer) if inner.dialect == NATIVE != outer.dialect else (outer, inner)
    span = _filled(main, other)
    if main.ok and other.ok is False and main.dialect != NATIVE:
        span.ok, span.error_code, span.error_message = False, other.error_code, other.error_message
        span.result_clean = other.result_clean
    if other.kind == "pause":
        span.kind, span.ok, span.error_code, span.error_message = "pause", None, None, None
    return span


def _filled(main: Span, other: Span) -> Span:
    span = replace(main)
    for field in _FACTS:
        # A count of 0 is often a default where the other has the real one.
        if not getattr(span, field) and (value := getattr(other, field)) is not None:
            setattr(span, field, value)
    return _with_content(span, other)


def _with_content(span: Span, other: Span) -> Span:
    if _input_worth(other) > _input_worth(span) or not (_input_worth(span) or span.input_digest):
        span.input_json, span.history = other.input_json, other.history
        span.input_cut, span.input_digest = other.input_cut, other.input_digest
    if span.ok is not False and (
        _worth(other, other.output_json) > _worth(span, span.output_json)
        or not (span.output_json or span.output_digest)
    ):
        span.output_json, span.output_cut = other.output_json, other.output_cut
        span.output_digest = other.output_digest
    if other.asked_ids and not any(span.asked_names):
        span.asked_ids, span.asked_names = other.asked_ids, other.asked_names
    if other.provider_codes and other.asked_ids == span.asked_ids:
        span.provider_codes = other.provider_codes
    elif other.provider_codes and not span.provider_codes:  # only one account shows those calls
        span.asked_ids, span.asked_names = other.asked_ids, other.asked_names
        span.provider_codes, span.output_json = other.provider_codes, other.output_json
        span.output_cut, span.output_digest = other.output_cut, other.output_digest
    if other.answered_ids and not any(span.answered_codes):
        span.answered_ids, span.answered_codes = other.answered_ids, other.answered_codes
    return span


def _input_worth(span: Span) -> int:
    return _worth(span, span.history.messages()[-1] if span.history else span.input_json)


def _worth(span: Span, payload: str | None) -> int:
    """A decorated model function's arguments and result need not be messages, which are better."""
    return 0 if payload is None else 1 + (span.kind == "model" and '"parts"' in payload)
