"""Finds the spans that several instrumentations made of one call, and merges them into one step.

A duplicate is either a model span around another model span, or a span from another
instrumentation that ran at the same time and has a key in common, such as the response id. Model
spans with no key in common are duplicates if their times coincide and nothing tells them apart.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Final, TypeAlias

from msgspec.structs import replace

from spangate.assembly.log_records import concatenate_arrays
from spangate.assembly.span_tree import SpanTree, span_sort_key
from spangate.dialects.model_messages import (
    find_answer,
    find_goal,
    iter_input_messages,
    parse_messages,
)
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.trajectory import Span

_Key: TypeAlias = Callable[[Span], Hashable]
# Each `id(span)` with the instrumentation from which it already has a duplicate.
_Paired: TypeAlias = set[tuple[int, Hashable]]

_MAX_CANDIDATES: Final = 64
_ID_TOKEN: Final = re.compile(r"[A-Za-z0-9]{8,}")
# What OpenInference and Langfuse name the spans around a provider's client. The scope may not tell
# these from a framework's: Phoenix and the console exporter drop it, and Langfuse has only one.
_CLIENT_SPAN_NAMES: Final = frozenset(
    {"ChatCompletion", "Response", "Messages", "AsyncMessages", "messages.create"}
    | {"GenerateContent", "AsyncGenerateContent", "OpenAI-generation"}
)
_MODEL_VERSION: Final = re.compile(r"[-@](?:\d{4}-?\d\d-?\d\d|\d{3,4}|latest)$")
_NOT_A_WORD: Final = re.compile(r"\W+")
# An instrumentation that counts tokens itself is off by this much, or by this share if more.
MAX_TOKENS_APART: Final = 8
MAX_SHARE_APART: Final = 0.1
_USAGE_FIELDS: Final = (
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
    *_USAGE_FIELDS,
)


def is_random_id(call_id: str) -> bool:
    """Return whether a call id looks random. Others, such as `call_1`, recur in unrelated runs."""
    return any(
        len(set(token)) >= 7 and (len(token) >= 20 or not token.isalpha())
        for token in _ID_TOKEN.findall(call_id)
    )


def get_instrumentation(span: Span) -> tuple[str, str, bool]:
    """Return what made a span. Two spans with the same maker are never paired as duplicates."""
    return span.dialect, span.scope, span.name in _CLIENT_SPAN_NAMES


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
# Any two model calls of one run may be duplicates. Across runs, their times would prove nothing.
_KINDS_AND_KEYS: Final = (
    (("model",), (*MODEL_KEYS, lambda call: True)),
    (("tool", "retrieval", "pause"), _TOOL_KEYS),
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
        if is_other or step.name in _CLIENT_SPAN_NAMES:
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
    candidates: Iterable[Span] = filter(is_available, islice(earlier, _MAX_CANDIDATES))
    if call.kind == "model" and len(earlier) > 1:  # of calls side by side, the nearest in time
        candidates = sorted(candidates, key=lambda other: _measure_distance(other, call))
    for other in candidates:
        if _overlap(other, call, of_shorter=0.5) and _is_same_call(other, call):
            return other
    return None


def _measure_distance(one: Span, other: Span) -> int:
    starts, ends = (
        (one.start_ns or 0) - (other.start_ns or 0),
        (one.end_ns or 0) - (other.end_ns or 0),
    )
    return abs(starts) + abs(ends)


def _overlap(one: Span, other: Span, *, of_shorter: float, of_longer: float = 0) -> bool:
    """Return whether two spans overlap for at least these shares of the shorter and the longer."""
    if not (one.start_ns and one.end_ns and other.start_ns and other.end_ns):
        return False
    overlap = min(one.end_ns, other.end_ns) - max(one.start_ns, other.start_ns)
    shorter, longer = sorted((one.end_ns - one.start_ns, other.end_ns - other.start_ns))
    return overlap >= of_shorter * shorter and overlap >= of_longer * longer


def _is_same_call(one: Span, other: Span) -> bool:
    """Return whether two spans that overlap are one call. Without an id, more must fit."""
    if not _have_same_ids(one, other):
        return False
    if one.kind != "model" or any(
        map(is_random_id, _list_response_ids(one) & _list_response_ids(other))
    ):
        return True
    if not _have_close_counts(one.output_tokens, other.output_tokens):
        return False
    if _are_different_texts(_find_reply(one), _find_reply(other)):
        return False
    if any((value := key(one)) and value == key(other) for key in MODEL_KEYS):
        return True
    return _overlap(one, other, of_shorter=0.9, of_longer=0.5) and _look_alike(one, other)


def _list_response_ids(call: Span) -> set[str]:
    return {call.response_id or "", *call.asked_ids}


def _look_alike(one: Span, other: Span) -> bool:
    """Return whether two model calls fit in outcome, model, size, requests and latest prompt."""
    models = {_MODEL_VERSION.sub("", c.model.rpartition("/")[2]) for c in (one, other) if c.model}
    # One of them may leave the cache out of its count.
    fresh = [c.input_tokens and c.input_tokens - (c.cached_tokens or 0) for c in (one, other)]
    has_replies = all(_rank_payload(call, call.output_json) == 2 for call in (one, other))
    return (
        one.ok == other.ok
        and len(models) < 2
        and (_have_close_counts(one.input_tokens, other.input_tokens) or _have_close_counts(*fresh))
        and (not has_replies or one.asked_names == other.asked_names)
        and not _are_different_texts(_find_prompt(one), _find_prompt(other))
    )


def _have_close_counts(one: int | None, other: int | None) -> bool:
    """A count of 0 is often a default, so it fits any other, as a missing one does."""
    if not (one and other):
        return True
    return abs(one - other) <= max(MAX_TOKENS_APART, MAX_SHARE_APART * max(one, other))


def _find_reply(call: Span) -> str | None:
    return None if call.output_cut else find_answer(parse_messages(call.output_json))


def _find_prompt(call: Span) -> str | None:
    latest = list(islice(iter_input_messages(call, latest_first=True), 1))
    return None if call.input_cut else find_goal(latest)


def _are_different_texts(one: str | None, other: str | None) -> bool:
    """Instrumentations lay text out differently, and may keep only a part of it."""
    if not (one and other) or one == other:
        return False
    shorter, longer = sorted((_NOT_A_WORD.sub(" ", text).strip() for text in (one, other)), key=len)
    return f" {shorter} " not in f" {longer} "


def _have_same_ids(one: Span, other: Span) -> bool:
    """Return whether two spans are equal in all the ids that both have."""
    facts = (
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
    calls_inside: dict[int, list[int]] = {}  # the real calls in each wrapper
    for wrapper_key, child_keys in reversed(children.items()):  # the innermost first
        calls = [call for key in child_keys for call in calls_inside.pop(key, [key])]
        calls.sort(key=lambda key: span_sort_key(merged[key]))
        calls_inside[wrapper_key] = calls[-_MAX_CANDIDATES:]  # so deep nesting takes linear time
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
        for field in _USAGE_FIELDS:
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
