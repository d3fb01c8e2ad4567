"""Content that was sent as log records, put back on the model calls that it describes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from spangate.message_history import History, split_json_array
from spangate.trajectory import Span


def fold_logs(spans: Sequence[Span]) -> list[Span]:
    """The spans without the log rows, and with their content."""
    logs: defaultdict[str | None, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        if span.kind == "log":
            logs[span.parent_id][span.span_id] = span
    return [
        _with_logs(span, sorted(logs[span.span_id].values(), key=_in_order))
        if span.kind == "model" and span.span_id in logs
        else span
        for span in spans
        if span.kind != "log"
    ]


def _in_order(log: Span) -> tuple[int, bool, str]:
    # On a coarse clock a result ties with the message that asked for it.
    return log.start_ns or 0, bool(log.answered_ids), log.span_id


def _with_logs(call: Span, logs: list[Span]) -> Span:
    call = replace(call)
    if not call.answered_ids:
        for log in logs:
            if log.name == "gen_ai.assistant.message":
                call.answered_ids = call.answered_codes = ()
            call.answered_ids += log.answered_ids
            call.answered_codes += log.answered_codes
    if not any(call.asked_names) and any(log.asked_ids for log in logs):
        call.asked_ids = tuple(asked for log in logs for asked in log.asked_ids)
        call.asked_names = tuple(name for log in logs for name in log.asked_names)
        call.provider_codes = tuple(
            code for log in logs for code in log.provider_codes or [""] * len(log.asked_ids)
        )
    call.thread_digest = call.thread_digest or next(
        (log.thread_digest for log in logs if log.thread_digest), None
    )
    for side in ("input", "output"):
        if not (getattr(call, f"{side}_json") or (side == "input" and call.history)):
            _join_payloads(call, logs, side)
    return call


def _join_payloads(call: Span, logs: list[Span], side: str) -> None:
    texts = [text for log in logs if (text := getattr(log, f"{side}_json"))]
    digests = [digest for log in logs if (digest := getattr(log, f"{side}_digest"))]
    if side == "input" and any(log.history for log in logs):
        call.history, call.input_cut = _joined_history(logs), any(log.input_cut for log in logs)
        texts = []
    lists = [text.strip()[1:-1] for text in texts if text.lstrip().startswith("[")]
    if lists:
        setattr(call, f"{side}_json", f"[{','.join(filter(None, lists))}]")
        setattr(call, f"{side}_cut", any(getattr(log, f"{side}_cut") for log in logs))
    if digests:
        setattr(call, f"{side}_digest", "".join(digests))


def _joined_history(logs: list[Span]) -> History:
    histories = (log.history or History.of(split_json_array(log.input_json or "")) for log in logs)
    return History(piece for history in histories for piece in history.slices)
