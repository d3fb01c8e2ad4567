"""Makes one step of a call that several spans describe, with the best of what each knows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from spangate.dialects.native import DIALECT as NATIVE
from spangate.rebuild.tree import Tree, in_order
from spangate.rebuild.twins import MODEL_KEYS, TOOL_KEYS, pairs
from spangate.trajectory import Span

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


def each_once(steps: list[Span], tree: Tree) -> list[Span]:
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
    return steps if merged is steps else sorted(merged, key=in_order)


def _without_wrappers(steps: list[Span], tree: Tree) -> list[Span]:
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
        last = max((key for key, _ in calls), key=lambda key: in_order(current[key]))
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
