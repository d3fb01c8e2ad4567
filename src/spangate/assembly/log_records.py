"""Puts messages that were sent as log records back on the model calls that they belong to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from spangate.message_history import History, split_json_array
from spangate.trajectory import Span


def merge_log_records(spans: Sequence[Span]) -> list[Span]:
    """Return the spans without the log records, and with their content on the model calls."""
    logs_by_parent: defaultdict[str | None, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        if span.kind == "log":
            logs_by_parent[span.parent_id][span.span_id] = span
    return [
        _merge_into(span, sorted(logs_by_parent[span.span_id].values(), key=_log_sort_key))
        if span.kind == "model" and span.span_id in logs_by_parent
        else span
        for span in spans
        if span.kind != "log"
    ]


def _log_sort_key(log: Span) -> tuple[int, bool, str]:
    # On a coarse clock, a tool's result has the same time as the message that requested it.
    return log.start_ns or 0, bool(log.answered_ids), log.span_id


def _merge_into(call: Span, logs: list[Span]) -> Span:
    """Return a copy of a model call, with whatever it lacks taken from its log records."""
    call = replace(call)
    if not call.answered_ids:
        for log in logs:
            if log.name == "gen_ai.assistant.message":  # the results before it are not new
                call.answered_ids = call.answered_codes = ()
            call.answered_ids += log.answered_ids
            call.answered_codes += log.answered_codes
    if not any(call.asked_names) and any(log.asked_ids for log in logs):
        call.asked_ids = tuple(call_id for log in logs for call_id in log.asked_ids)
        call.asked_names = tuple(name for log in logs for name in log.asked_names)
        call.provider_codes = tuple(
            code for log in logs for code in log.provider_codes or [""] * len(log.asked_ids)
        )
    if not call.thread_digest:
        call.thread_digest = next((log.thread_digest for log in logs if log.thread_digest), None)
    if not (call.input_json or call.history):
        _fill_input(call, logs)
    if not call.output_json:
        _fill_output(call, logs)
    return call


def _fill_input(call: Span, logs: list[Span]) -> None:
    is_cut = any(log.input_cut for log in logs)
    if any(log.history for log in logs):
        parts = (log.history or History.of(split_json_array(log.input_json or "")) for log in logs)
        call.history = History(each for part in parts for each in part.slices)
        call.input_cut = is_cut
    elif text := concatenate_arrays(log.input_json for log in logs):
        call.input_json, call.input_cut = text, is_cut
    call.input_digest = "".join(log.input_digest or "" for log in logs) or call.input_digest


def _fill_output(call: Span, logs: list[Span]) -> None:
    if text := concatenate_arrays(log.output_json for log in logs):
        call.output_json, call.output_cut = text, any(log.output_cut for log in logs)
    call.output_digest = "".join(log.output_digest or "" for log in logs) or call.output_digest


def concatenate_arrays(texts: Iterable[str | None]) -> str | None:
    """Join those of the texts that are JSON arrays into one. Return None if there are none."""
    contents = [text.strip()[1:-1] for text in texts if text and text.lstrip().startswith("[")]
    return f"[{','.join(filter(None, contents))}]" if contents else None
