"""Merges the spans that describe one call into one step.

Those are a model span and the model span around it, the duplicates from other instrumentations,
and the spans that were made for each block of one response.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Final

from msgspec.structs import replace

from spangate.assembly.duplicates import (
    CLIENT_SPAN_NAMES,
    MODEL_KEYS,
    TOOL_KEYS,
    find_duplicate_pairs,
    is_random_id,
    rank_payload,
)
from spangate.assembly.log_records import concatenate_arrays
from spangate.assembly.span_tree import SpanTree, span_sort_key
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.trajectory import Span

_MAX_CALLS_COMPARED: Final = 64
USAGE_FIELDS: Final = (
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cost_usd",
    "billing",
)
# What a merged span takes from the other one, if it has no value of its own.
_FILLED_FIELDS: Final = (
    "model",
    "provider",
    "response_id",
    "call_id",
    "schema_json",
    *("fault", "cleared_patterns", "resource"),  # which the proxy gives to only one of them
    *USAGE_FIELDS,
)
# A framework takes our approvals and verifiers for tools too, but those stay steps of their own.
# Any two model calls of one run may be duplicates. Across runs, their times would prove nothing.
_KINDS_AND_KEYS: Final = (
    (("model",), (*MODEL_KEYS, lambda call: True)),
    (("tool", "retrieval", "pause"), TOOL_KEYS),
)


def merge_duplicates(steps: list[Span], tree: SpanTree) -> list[Span]:
    """Return the steps, still in order, with each call once."""
    has_wrappers = has_several_instrumentations = has_split_responses = False
    latest_response_id = None
    for step in steps:
        if step.kind == "model":
            if step.span_id in tree.parent_ids:
                has_wrappers = True
            if step.response_id and step.response_id == latest_response_id:
                has_split_responses = True
            latest_response_id = step.response_id
        is_other = step.scope != steps[0].scope or step.dialect != steps[0].dialect
        if is_other or step.name in CLIENT_SPAN_NAMES:
            has_several_instrumentations = True
    if not (has_wrappers or has_several_instrumentations or has_split_responses):
        return steps
    if has_wrappers:
        steps = _merge_wrappers(steps, tree)
    if has_several_instrumentations:
        for kinds, keys in _KINDS_AND_KEYS:
            calls = [step for step in steps if step.kind in kinds]
            steps = _merge_pairs(steps, find_duplicate_pairs(calls, keys))
    steps = sorted(steps, key=span_sort_key)
    return _join_split_responses(steps) if has_split_responses else steps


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
    calls_inside: dict[int, list[int]] = {}  # the real calls in each wrapper
    for wrapper_key, child_keys in reversed(children.items()):  # the innermost first
        calls = [call for key in child_keys for call in calls_inside.pop(key, [key])]
        calls.sort(key=lambda key: span_sort_key(merged[key]))
        calls_inside[wrapper_key] = calls[-_MAX_CALLS_COMPARED:]  # keeps deep nesting linear
        last, wrapper = calls[-1], merged.pop(wrapper_key)
        if len(calls) == 1:
            merged[last] = _merge_spans(wrapper, merged[last])
            continue
        inside = [merged[key] for key in calls]
        if any(call.asked_ids for call in inside):  # its output would repeat their requests
            wrapper = _without_requests(wrapper)
        has_usage = any(call.input_tokens is not None or call.cost_usd for call in inside)
        merged[last] = _fill_in(merged[last], wrapper, () if has_usage else _FILLED_FIELDS)
    return list(merged.values())


def _without_requests(wrapper: Span) -> Span:
    if not wrapper.asked_ids or wrapper.provider_codes:
        return wrapper
    return replace(wrapper, asked_ids=(), asked_names=(), output_json=None, output_digest=None)


def _join_split_responses(steps: list[Span]) -> list[Span]:
    """Join the spans made for the blocks of one response, which each repeat its id and usage."""
    groups: list[list[Span]] = []
    blocks: list[Span] = []  # of the latest response
    for step in steps:
        if step.kind == "model" and blocks and _is_next_block(blocks[-1], step):
            blocks.append(step)
        else:
            groups.append([step])
            blocks = groups[-1] if step.kind == "model" else blocks
    return [group[0] if len(group) == 1 else _join_blocks(group) for group in groups]


def _is_next_block(one: Span, other: Span) -> bool:
    """A mock or a cache may repeat an id too, but for another prompt or with the same reply."""
    return (
        one.response_id == other.response_id
        and is_random_id(one.response_id or "")
        and one.input_tokens == other.input_tokens
        and one.input_digest == other.input_digest
        and one.answered_ids == other.answered_ids
        and (one.output_digest != other.output_digest or one.start_ns == other.start_ns)
        and bool(one.ok and other.ok and one.input_tokens)
    )


def _join_blocks(blocks: list[Span]) -> Span:
    """Return one span with every block's output, and the usage of the last, which is final."""
    distinct = {block.output_digest: block for block in blocks}.values()
    return replace(
        blocks[-1],
        start_ns=blocks[0].start_ns,
        asked_ids=tuple(each for block in distinct for each in block.asked_ids),
        asked_names=tuple(each for block in distinct for each in block.asked_names),
        provider_codes=tuple(
            code for b in distinct for code in b.provider_codes or [""] * len(b.asked_ids)
        ),
        output_json=concatenate_arrays(block.output_json for block in distinct),
        output_digest="".join(block.output_digest or "" for block in distinct) or None,
        output_cut=any(block.output_cut for block in blocks),
    )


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
    if main.dialect != NATIVE_DIALECT and _has_better_usage(inner, outer):
        for field in USAGE_FIELDS:
            setattr(span, field, getattr(inner, field) or getattr(span, field))
    if main.ok and other.ok is False and main.dialect != NATIVE_DIALECT:
        span.ok, span.error_code, span.error_message = False, other.error_code, other.error_message
        span.result_clean = other.result_clean
    if other.kind == "pause":
        span.kind, span.ok, span.error_code, span.error_message = "pause", None, None, None
    return span


def _has_better_usage(inner: Span, outer: Span) -> bool:
    """The inner span is nearer the provider, but its count may leave out the cache."""
    lacks_cache = outer.cached_tokens and not inner.cached_tokens
    return bool(inner.input_tokens) and not lacks_cache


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
    is_better = rank_payload(other, other.output_json) > rank_payload(span, span.output_json)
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
    return rank_payload(span, span.history.messages()[-1] if span.history else span.input_json)
