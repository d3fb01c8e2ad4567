"""Finds the spans that several instrumentations made of one call, and merges them into one step.

A duplicate is either a model span around another model span, or a span from another
instrumentation that ran at the same time and has a key in common, such as the response id.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Final, TypeAlias

from msgspec.structs import replace

from spangate.assembly.span_tree import SpanTree, span_sort_key
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.trajectory import Span

_Key: TypeAlias = Callable[[Span], Hashable]
# Each `id(span)` with the instrumentation from which it already has a duplicate.
_Paired: TypeAlias = set[tuple[int, Hashable]]

_MAX_CANDIDATES: Final = 64
_ID_TOKEN: Final = re.compile(r"[A-Za-z0-9]{8,}")
# What a merged span takes from the other one, if it has no value of its own.
_FILLED_FIELDS: Final = (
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


def is_random_id(call_id: str) -> bool:
    """Return whether a call id looks random. Others, such as `call_1`, recur in unrelated runs."""
    return any(
        len(set(token)) >= 7 and (len(token) >= 20 or not token.isalpha())
        for token in _ID_TOKEN.findall(call_id)
    )


def get_instrumentation(span: Span) -> tuple[str, str]:
    """Return what made a span. Two spans with the same maker are never paired as duplicates."""
    return span.dialect, span.scope


def _nesting_key(call: Span) -> Hashable:
    """A framework's tool and a decorated function inside it share this, whatever their names."""
    outer_id = call.parent_id if call.dialect == NATIVE_DIALECT else call.span_id
    return call.input_digest and (outer_id, call.input_digest)


# What two spans of one call may have in common, the most reliable first. A false value is unknown.
MODEL_KEYS: Final[tuple[_Key, ...]] = (
    lambda call: call.response_id,
    lambda call: tuple(filter(is_random_id, call.asked_ids or call.answered_ids)),
    lambda call: call.input_tokens and (call.input_tokens, call.output_tokens),
    lambda call: call.ok is False,
)
_TOOL_KEYS: Final[tuple[_Key, ...]] = (
    lambda call: call.call_id,
    lambda call: call.input_digest and (call.name, call.input_digest),
    lambda call: call.name,
    _nesting_key,
)
# A framework takes our approvals and verifiers for tools too, but those stay steps of their own.
_KINDS_AND_KEYS: Final = ((("model",), MODEL_KEYS), (("tool", "retrieval", "pause"), _TOOL_KEYS))


def merge_duplicates(steps: list[Span], tree: SpanTree) -> list[Span]:
    """Return the steps, still in order, with each call once."""
    has_wrappers = has_several_instrumentations = False
    for step in steps:
        if step.kind == "model" and step.span_id in tree.parent_ids:
            has_wrappers = True
        if step.scope != steps[0].scope or step.dialect != steps[0].dialect:
            has_several_instrumentations = True
    if not (has_wrappers or has_several_instrumentations):
        return steps
    if has_wrappers:
        steps = _merge_wrappers(steps, tree)
    if has_several_instrumentations:
        for kinds, keys in _KINDS_AND_KEYS:
            calls = [step for step in steps if step.kind in kinds]
            steps = _merge_pairs(steps, find_duplicate_pairs(calls, keys))
    return sorted(steps, key=span_sort_key)


def find_duplicate_pairs(
    calls: Iterable[Span], keys: Sequence[_Key]
) -> Iterator[tuple[Span, Span]]:
    """Yield pairs of duplicates, the earlier span first.

    A span has at most one duplicate from each other instrumentation.
    """
    ordered = sorted(calls, key=span_sort_key)
    paired: _Paired = set()
    for key in keys:
        # The calls that may still be running, by the key's value and then by instrumentation.
        running: defaultdict[Hashable, dict[Hashable, deque[Span]]] = defaultdict(dict)
        for call in ordered:
            if not (value := key(call)):
                continue
            own = get_instrumentation(call)
            for other, earlier in running[value].items():
                is_open = other != own and (id(call), other) not in paired
                if is_open and (duplicate := _find_duplicate(call, earlier, paired)):
                    paired |= {(id(duplicate), own), (id(call), other)}
                    yield duplicate, call
            running[value].setdefault(own, deque()).append(call)


def _find_duplicate(call: Span, earlier: deque[Span], paired: _Paired) -> Span | None:
    def is_available(other: Span) -> bool:
        is_running = (other.end_ns or 0) >= (call.start_ns or 0)
        return is_running and (id(other), get_instrumentation(call)) not in paired

    while earlier and not is_available(earlier[0]):
        earlier.popleft()
    for other in islice(earlier, _MAX_CANDIDATES):
        if is_available(other) and _mostly_overlap(other, call) and _agree(other, call):
            return other
    return None


def _mostly_overlap(one: Span, other: Span) -> bool:
    """Return whether two spans overlap for at least half of the shorter one."""
    if not (one.start_ns and one.end_ns and other.start_ns and other.end_ns):
        return False
    overlap = min(one.end_ns, other.end_ns) - max(one.start_ns, other.start_ns)
    return 2 * overlap >= min(one.end_ns - one.start_ns, other.end_ns - other.start_ns)


def _agree(one: Span, other: Span) -> bool:
    """Return whether two spans are equal in all the identifying facts that both have."""
    facts = (
        (one.output_tokens, other.output_tokens),
        (one.response_id, other.response_id),
        (one.call_id, other.call_id),
        (max(one.asked_ids, default=""), max(other.asked_ids, default="")),
        (max(one.answered_ids, default=""), max(other.answered_ids, default="")),
    )
    return all(ours == theirs for ours, theirs in facts if ours and theirs)


def _merge_wrappers(steps: list[Span], tree: SpanTree) -> list[Span]:
    """Remove each model span that has others inside it.

    Around one call, it is that same call. Around several, it is their total, and the last of
    them gets what only the wrapper knows.
    """
    merged = {id(step): step for step in steps}
    children: defaultdict[int, list[int]] = defaultdict(list)
    for key, above in tree.find_nearest(lambda span: span.kind in ("model", "tool")).items():
        if key in merged and merged[key].kind == above.kind == "model":
            children[id(above)].append(key)
    # For each wrapper: the last real call inside it, and whether that is the only one.
    last_inside: dict[int, tuple[int, bool]] = {}
    for wrapper_key, child_keys in reversed(children.items()):  # the innermost first
        calls = [last_inside.get(key, (key, True)) for key in child_keys]
        last = max((key for key, _ in calls), key=lambda key: span_sort_key(merged[key]))
        is_only_call = len(calls) == 1 and calls[0][1]
        last_inside[wrapper_key] = last, is_only_call
        wrapper = merged.pop(wrapper_key)
        if is_only_call:
            merged[last] = _merge_spans(wrapper, merged[last])
        elif all(merged[key].input_tokens is None for key, _ in calls):
            merged[last] = _fill_in(merged[last], wrapper)
        else:  # the wrapper's tokens would be counted twice
            merged[last] = _fill_in(merged[last], wrapper, fields=())
    return list(merged.values())


def _merge_pairs(steps: list[Span], pairs: Iterable[tuple[Span, Span]]) -> list[Span]:
    merged = {id(step): step for step in steps}
    merged_into: dict[int, int] = {}

    def find_survivor(key: int) -> int:
        while key in merged_into:
            key = merged_into[key]
        return key

    for earlier, later in pairs:
        kept, removed = find_survivor(id(earlier)), find_survivor(id(later))
        if kept != removed:
            merged_into[removed] = kept
            merged[kept] = _merge_spans(merged[kept], merged.pop(removed))
    return list(merged.values())


def _merge_spans(outer: Span, inner: Span) -> Span:
    """What our decorators recorded wins; otherwise the outer span, which is nearer the agent."""
    only_inner_is_ours = inner.dialect == NATIVE_DIALECT != outer.dialect
    main, other = (inner, outer) if only_inner_is_ours else (outer, inner)
    span = _fill_in(main, other)
    if main.ok and other.ok is False and main.dialect != NATIVE_DIALECT:
        span.ok, span.error_code, span.error_message = False, other.error_code, other.error_message
        span.result_clean = other.result_clean
    if other.kind == "pause":
        span.kind, span.ok, span.error_code, span.error_message = "pause", None, None, None
    return span


def _fill_in(main: Span, other: Span, fields: Sequence[str] = _FILLED_FIELDS) -> Span:
    """Return a copy of `main` with its empty `fields` taken from `other`, and the best content."""
    span = replace(main)
    for field in fields:
        # A count of 0 is often a default, where the other span has the real one.
        if not getattr(span, field) and (value := getattr(other, field)) is not None:
            setattr(span, field, value)

    has_input = _rank_input(span) or span.input_digest
    if not has_input or _rank_input(other) > _rank_input(span):
        span.input_json, span.history = other.input_json, other.history
        span.input_cut, span.input_digest = other.input_cut, other.input_digest
    has_output = span.output_json or span.output_digest
    is_better = _rank_payload(other, other.output_json) > _rank_payload(span, span.output_json)
    if span.ok is not False and (not has_output or is_better):
        _copy_output(other, span)

    if other.asked_ids and not any(span.asked_names):
        span.asked_ids, span.asked_names = other.asked_ids, other.asked_names
    if other.provider_codes and other.asked_ids == span.asked_ids:
        span.provider_codes = other.provider_codes
    elif other.provider_codes and not span.provider_codes:  # only `other` shows those calls
        span.asked_ids, span.asked_names = other.asked_ids, other.asked_names
        span.provider_codes = other.provider_codes
        _copy_output(other, span)
    if other.answered_ids and not any(span.answered_codes):
        span.answered_ids, span.answered_codes = other.answered_ids, other.answered_codes
    return span


def _copy_output(source: Span, target: Span) -> None:
    target.output_json, target.output_cut = source.output_json, source.output_cut
    target.output_digest = source.output_digest


def _rank_input(span: Span) -> int:
    return _rank_payload(span, span.history.messages()[-1] if span.history else span.input_json)


def _rank_payload(span: Span, payload: str | None) -> int:
    """Return 2 for a model's messages, 1 for any other payload, and 0 for none.

    The arguments and result of a decorated model function need not be messages.
    """
    return 0 if payload is None else 1 + (span.kind == "model" and '"parts"' in payload)
