"""What each tier keeps of a span."""

from __future__ import annotations

import re
from collections.abc import Iterable
from copy import copy
from itertools import accumulate, takewhile
from typing import Final

from spangate import conventions
from spangate.jsonutil import Json, dump, parse
from spangate.message_history import History, join_json_array
from spangate.redaction import truncate_to_summary
from spangate.redaction.markers import format_items_cut
from spangate.redaction.truncation import MAX_SUMMARY_TIER_CHARS, truncate_json
from spangate.trajectory import Span

# A row of the full tier. Its texts are null where the summary holds the whole.
FULL_COLUMNS: Final = (
    "input_json",
    "output_json",
    "attributes_json",
    "error_message",
    "input_cut",
    "output_cut",
)
# Those columns, and then the span's history.
FullRow = tuple[
    str | None, str | None, str | None, str | None, bool | None, bool | None, History | None
]
Row = tuple[Span, FullRow]
NOTHING_CUT: Final[FullRow] = (None,) * 7

_FACTS: Final = frozenset(
    [*conventions.LABEL_KEYS]
    + [
        name
        for name in vars(conventions).values()
        if isinstance(name, str) and name.startswith(conventions.PREFIX)
    ]
)
_IDENTIFIER: Final = re.compile(r"[!-~]{0,64}")


def split_tiers(span: Span) -> Row:
    """A span's summary tier, and the whole of each text that the summary cuts."""
    size = (
        len(span.input_json or "") + len(span.output_json or "") + len(span.attributes_json or "")
    )
    if size <= MAX_SUMMARY_TIER_CHARS and span.history is None and not span.error_message:
        return span, NOTHING_CUT
    input_json = _summary_of(span.history) if span.history else _shorter(span.input_json)
    output_json = _shorter(span.output_json)
    attributes = _shorter_attributes(span.attributes_json)
    message = span.error_message and _shorter(dump(span.error_message))
    if not (input_json or output_json or attributes or message):
        return span, NOTHING_CUT
    summary = copy(span)
    if input_json:
        summary.input_json, summary.input_cut, summary.history = input_json, True, None
    if output_json:
        summary.output_json, summary.output_cut = output_json, True
    if attributes:
        summary.attributes_json = attributes
    if message:
        summary.error_message = parse(message)
    return summary, (
        input_json and span.input_json,
        output_json and span.output_json,
        attributes and span.attributes_json,
        span.error_message if message else None,
        span.input_cut if input_json else None,
        span.output_cut if output_json else None,
        span.history,
    )


def keep_meta(span: Span) -> Span:
    """A span without its prose. Digests, labels, facts, numbers and identifiers stay."""
    bare = copy(span)
    bare.input_json = bare.output_json = bare.error_message = bare.history = None
    if span.attributes_json:
        kept = {k: v for k, v in span.attributes.items() if k in _FACTS or _is_plain(v)}
        if len(kept) < len(span.attributes):
            bare.attributes_json = dump(kept) if kept else None
    return bare


def _summary_of(history: History) -> str:
    """A summary keeps only the two ends of a list, so the rest need not be parsed."""
    messages = history.messages()
    head, tail = _reach(messages), _reach(reversed(messages))
    if (middle := len(messages) - head - tail) > 0:
        messages[head:-tail] = [dump(format_items_cut(1))] * middle
    return truncate_json(join_json_array(messages), MAX_SUMMARY_TIER_CHARS)


def _reach(messages: Iterable[str]) -> int:
    """How many of these a summary could keep at most, and one more."""
    sizes = accumulate(min(len(message), MAX_SUMMARY_TIER_CHARS // 4) for message in messages)
    return sum(1 for _ in takewhile(lambda size: size <= MAX_SUMMARY_TIER_CHARS, sizes)) + 1


def _shorter(json_text: str | None) -> str | None:
    if not json_text:
        return None
    summary, cut = truncate_to_summary(json_text)
    return summary if cut and summary != json_text else None


def _shorter_attributes(json_text: str | None) -> str | None:
    """Value by value, so that every name stays and every fact stays whole."""
    if not _shorter(json_text):
        return None
    attributes = parse(json_text)
    cut = {
        name: parse(summary)
        for name, value in attributes.items()
        if name not in _FACTS and not _is_plain(value) and (summary := _shorter(dump(value)))
    }
    return dump(attributes | cut) if cut else None


def _is_plain(value: Json) -> bool:
    if isinstance(value, str):
        return _IDENTIFIER.fullmatch(value) is not None
    return not isinstance(value, dict | list)
