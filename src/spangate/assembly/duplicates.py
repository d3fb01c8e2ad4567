"""Finds the spans that several instrumentations made of one call.

Two spans are duplicates if they ran at the same time and have a key in common, such as the response
id. Model spans with no key in common are too, if their times coincide and nothing tells them apart.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Final, TypeAlias

from spangate.assembly.span_tree import span_sort_key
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
CLIENT_SPAN_NAMES: Final = frozenset(
    {"ChatCompletion", "Response", "Messages", "AsyncMessages", "messages.create"}
    | {"GenerateContent", "AsyncGenerateContent", "OpenAI-generation"}
)
_MODEL_VERSION: Final = re.compile(r"[-@](?:\d{4}-?\d\d-?\d\d|\d{3,4}|latest)$")
_NOT_A_WORD: Final = re.compile(r"\W+")
# An instrumentation that counts tokens itself is off by this much, or by this share if more.
MAX_TOKENS_APART: Final = 8
MAX_SHARE_APART: Final = 0.1


def is_random_id(call_id: str) -> bool:
    """Return whether a call id looks random. Others, such as `call_1`, recur in unrelated runs."""
    return any(
        len(set(token)) >= 7 and (len(token) >= 20 or not token.isalpha())
        for token in _ID_TOKEN.findall(call_id)
    )


def get_instrumentation(span: Span) -> tuple[str, str, bool]:
    """Return what made a span. Two spans with the same maker are never paired as duplicates."""
    return span.dialect, span.scope, span.name in CLIENT_SPAN_NAMES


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
TOOL_KEYS: Final[tuple[_Key, ...]] = (
    lambda call: call.call_id,
    lambda call: call.input_digest and (call.name, call.input_digest),
    lambda call: call.name,
    _nesting_key,
)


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
    has_replies = all(rank_payload(call, call.output_json) == 2 for call in (one, other))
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


def rank_payload(span: Span, payload: str | None) -> int:
    """Return 2 for a model's messages, 1 for any other payload, and 0 for none.

    The arguments and result of a decorated model function need not be messages.
    """
    return 0 if payload is None else 1 + (span.kind == "model" and '"parts"' in payload)
