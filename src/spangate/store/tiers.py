"""Splits a span into the tiers that are kept for different times.

The meta tier has no prose. The summary tier adds each text, cut short. The full tier has the
whole of each text that the summary cuts.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from copy import copy
from itertools import accumulate, takewhile
from typing import Final, NamedTuple, TypeAlias

from spangate.jsonutil import Json, dump, parse
from spangate.message_history import History, join_json_array
from spangate.redaction import truncate_to_summary
from spangate.redaction.replacement_markers import format_items_cut
from spangate.redaction.truncation import MAX_SUMMARY_TIER_CHARS, truncate_json
from spangate.stored_names import FACT_KEYS, LABEL_KEYS
from spangate.trajectory import Span


class FullTier(NamedTuple):
    """The original values of those fields of a span that its summary changed; None for others."""

    input_json: str | None = None
    output_json: str | None = None
    attributes_json: str | None = None
    error_message: str | None = None
    input_cut: bool | None = None
    output_cut: bool | None = None
    history: History | None = None


TieredSpan: TypeAlias = tuple[Span, FullTier]  # the span is its summary

NOTHING_CUT: Final = FullTier()
FULL_COLUMNS: Final = FullTier._fields[:-1]  # a history is stored in another way

# The attributes that are never cut or pruned.
_PERMANENT_KEYS: Final = FACT_KEYS.union(LABEL_KEYS)
_IDENTIFIER: Final = re.compile(r"[!-~]{0,64}")


def split_tiers(span: Span) -> TieredSpan:
    """Return a span's summary tier and its full tier. The span is not changed."""
    size = (
        len(span.input_json or "") + len(span.output_json or "") + len(span.attributes_json or "")
    )
    if size <= MAX_SUMMARY_TIER_CHARS and span.history is None and not span.error_message:
        return span, NOTHING_CUT
    input_json = _summarize_history(span.history) if span.history else _summarize(span.input_json)
    output_json = _summarize(span.output_json)
    attributes_json = _summarize_attributes(span.attributes_json)
    message_json = span.error_message and _summarize(dump(span.error_message))
    if not (input_json or output_json or attributes_json or message_json):
        return span, NOTHING_CUT
    summary = copy(span)
    if input_json:
        summary.input_json, summary.input_cut, summary.history = input_json, True, None
    if output_json:
        summary.output_json, summary.output_cut = output_json, True
    if attributes_json:
        summary.attributes_json = attributes_json
    if message_json:
        summary.error_message = parse(message_json)
    return summary, FullTier(
        input_json=span.input_json if input_json else None,
        output_json=span.output_json if output_json else None,
        attributes_json=span.attributes_json if attributes_json else None,
        error_message=span.error_message if message_json else None,
        input_cut=span.input_cut if input_json else None,
        output_cut=span.output_cut if output_json else None,
        history=span.history,
    )


def keep_meta(span: Span) -> Span:
    """Return a span without its prose. Digests, labels, facts, numbers and identifiers stay."""
    meta = copy(span)
    meta.input_json = meta.output_json = meta.error_message = meta.history = None
    if attributes := span.attributes:
        kept = {key: value for key, value in attributes.items() if _is_meta(key, value)}
        if len(kept) < len(attributes):
            meta.attributes_json = dump(kept) if kept else None
    return meta


def _is_meta(key: str, value: Json) -> bool:
    if key in _PERMANENT_KEYS:
        return True
    if isinstance(value, str):
        return _IDENTIFIER.fullmatch(value) is not None
    return not isinstance(value, dict | list)


def _summarize(json_text: str | None) -> str | None:
    """Return a text's summary, or None if that would be the text itself."""
    if not json_text:
        return None
    summary, is_cut = truncate_to_summary(json_text)
    return summary if is_cut and summary != json_text else None


def _summarize_attributes(json_text: str | None) -> str | None:
    """Cut value by value, so that every key stays and the meta tier stays whole."""
    if not _summarize(json_text):
        return None
    attributes = parse(json_text)
    cut = {
        key: parse(summary)
        for key, value in attributes.items()
        if not _is_meta(key, value) and (summary := _summarize(dump(value)))
    }
    return dump(attributes | cut) if cut else None


def _summarize_history(history: History) -> str:
    """A summary keeps only the two ends of a list, so the messages between need not be parsed."""
    messages = history.messages()
    head, tail = _count_reachable(messages), _count_reachable(reversed(messages))
    if (middle := len(messages) - head - tail) > 0:
        messages[head:-tail] = [dump(format_items_cut(1))] * middle
    return truncate_json(join_json_array(messages), MAX_SUMMARY_TIER_CHARS)


def _count_reachable(messages: Iterable[str]) -> int:
    """Return one more than the number of leading messages that a summary could keep."""
    sizes = accumulate(min(len(message), MAX_SUMMARY_TIER_CHARS // 4) for message in messages)
    return sum(1 for _ in takewhile(lambda size: size <= MAX_SUMMARY_TIER_CHARS, sizes)) + 1
