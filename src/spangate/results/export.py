"""Sends verdicts and scores to another back end, as `gen_ai.evaluation.result` events."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Final, NamedTuple

from msgspec import Struct
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from spangate.dialects import evaluation_events as event_keys
from spangate.dialects.evaluation_events import EVALUATION_EVENT
from spangate.dialects.raw_span import PARTIAL_SUFFIX
from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.errors import InputError
from spangate.jsonutil import Json, digest_json
from spangate.otlp import transports
from spangate.otlp.destination import PermanentSendError, RetryableSendError, find_destination
from spangate.otlp.encoder import fill_attributes
from spangate.otlp.ids import SPAN_DIGITS, TRACE_DIGITS, InvalidIdError, require_id
from spangate.scoring.card import Card
from spangate.stored_names import PREFIX

RUNS_PER_REQUEST: Final = 200

_RETRY_PAUSES_S: Final = (0.5, 1, 2)
_MAX_RETRY_AFTER_S: Final = 60
_SAMPLED: Final = 1
_RUN_ID: Final = PREFIX + "run.id"
_NO_SUCH_ROUTE: Final = ("HTTP 404", "HTTP 405", "gRPC UNIMPLEMENTED")
_VERDICTS: Final = {True: "pass", False: "fail", None: "unknown"}


class ExportReport(Struct):
    """What was sent."""

    runs: int = 0
    events: int = 0
    rejected: int = 0  # log records or spans, by the back end's own count


class _RunEvents(NamedTuple):
    trace_id: bytes
    span_id: bytes
    time_ns: int
    events: list[dict[str, Json]]


class VerdictExporter:
    """Sends log records to a URL or, if that ends in `/v1/traces`, a span with events for each run.

    Several back ends take no logs.
    """

    def __init__(self, url: str) -> None:
        is_for_traces = url.partition("?")[0].rstrip("/").endswith("/v1/traces")
        destination = find_destination(url.strip(), "traces" if is_for_traces else "logs")
        if not (url.strip() and destination):
            raise InputError("the OTLP endpoint must be a URL such as http://HOST:4318")
        self.destination, self.report = destination, ExportReport()
        self._send = transports.connect(destination)

    def send(self, cards: Sequence[Card]) -> None:
        """Send one request. It may raise `RetryableSendError` or `PermanentSendError`."""
        runs = list(map(_describe_run, cards))
        encode = _encode_logs if self.destination.signal == "logs" else _encode_spans
        if rejected := transports.count_rejected_spans(reply := self._send(encode(runs))):
            reason = transports.read_rejection_reason(reply) or "no reason given"
            logging.getLogger("spangate").warning(
                "The back end rejected %d of the records: %.200s", rejected, reason
            )
        self.report.rejected += rejected
        self.report.runs += len(runs)
        self.report.events += sum(len(run.events) for run in runs)

    def send_all(self, cards: Iterable[Card]) -> ExportReport:
        """Send every card, with a few retries. An InputError says how far it got."""
        remaining = iter(cards)
        try:
            while batch := list(islice(remaining, RUNS_PER_REQUEST)):
                self._send_with_retries(batch)
        except (RetryableSendError, PermanentSendError) as error:
            takes_no_logs = self.destination.signal == "logs" and str(error) in _NO_SUCH_ROUTE
            raise InputError(
                f"{self.destination.address} did not take the verdicts ({error}), "
                f"after {self.report.runs:,} runs",
                remedy="If it takes only traces, give its URL that ends in /v1/traces"
                if takes_no_logs
                else "Check the URL, and any key in OTEL_EXPORTER_OTLP_HEADERS",
            ) from None
        return self.report

    def _send_with_retries(self, cards: Sequence[Card]) -> None:
        for pause_s in _RETRY_PAUSES_S:
            try:
                return self.send(cards)
            except RetryableSendError as error:
                if error.wait_s > _MAX_RETRY_AFTER_S:
                    raise
                time.sleep(max(pause_s, error.wait_s))
        return self.send(cards)


def list_events(card: Card) -> list[dict[str, Json]]:
    """Return the attributes of each event: the verdict, each of our scores, and the rating."""
    first = card.first_deviation if card.passed is False else None
    where = f"step {first.step}: " if first and first.step else ""
    reason = card.review.note if card.review else card.judge_reason
    verdict = _build_event(
        PREFIX + "verdict", card.passed, f"{where}{first.message}" if first else reason
    )
    verdict |= {event_keys.SCORE_LABEL: _VERDICTS[card.passed]}
    verdict |= {PREFIX + "success_source": card.success_source}
    if first:
        verdict |= {PREFIX + "failure.code": first.code, PREFIX + "failure.step": first.step}
        verdict |= {PREFIX + "failure.span_id": first.span_id}
    events = [verdict]
    for name, value in card.scores.items():
        if name not in card.imported_scores:
            event = _build_event(name, value, card.score_reasons.get(name))
            events.append(event | ({event_keys.ERROR_TYPE: "unknown"} if value is None else {}))
    if card.rating is not None:
        events.append(_build_event(PREFIX + "rating", card.rating, card.comment))
    return [
        {key: value for key, value in event.items() if value is not None} | {_RUN_ID: card.run_id}
        for event in events
    ]


def _build_event(name: str, value: float | None, explanation: str | None) -> dict[str, Json]:
    return {
        event_keys.SCORE_NAME: name,
        event_keys.SCORE_VALUE: None if value is None else float(value),
        # A user's rule can put half a surrogate pair in a message, which protobuf refuses.
        event_keys.EXPLANATION: explanation and explanation.encode(errors="replace").decode(),
    }


def _describe_run(card: Card) -> _RunEvents:
    """The events have the time of the run's end, as back ends look for a trace's logs near it."""
    end_ns = card.compute_end_ns()
    trace_id = _to_bytes(card.trace_id or card.run_id, TRACE_DIGITS)
    span_id = _to_bytes((card.span_id or card.run_id).removesuffix(PARTIAL_SUFFIX), SPAN_DIGITS)
    return _RunEvents(trace_id, span_id, end_ns or time.time_ns(), list_events(card))


def _to_bytes(name: str, digits: int) -> bytes:
    """Some tools' exports have UUIDs, or other text, in place of OpenTelemetry's ids."""
    try:
        return bytes.fromhex(require_id(name.replace("-", ""), digits))
    except InvalidIdError:
        return bytes.fromhex(digest_json(name, digits // 2))


def _encode_logs(runs: Iterable[_RunEvents]) -> bytes:
    request, now = logs_pb2.LogsData(), time.time_ns()  # on the wire it equals the export request
    records = _add_scope(request.resource_logs.add(), "scope_logs").log_records
    for run in runs:
        for attributes in run.events:
            record = records.add(trace_id=run.trace_id, span_id=run.span_id, flags=_SAMPLED)
            record.time_unix_nano, record.observed_time_unix_nano = run.time_ns, now
            record.severity_number = logs_pb2.SEVERITY_NUMBER_INFO
            result = attributes.get(event_keys.SCORE_LABEL, attributes.get(event_keys.SCORE_VALUE))
            name = attributes[event_keys.SCORE_NAME]
            record.body.string_value = f"{name}: {'unknown' if result is None else result}"
            if hasattr(record, "event_name"):  # the field is new in opentelemetry-proto 1.31
                record.event_name = EVALUATION_EVENT
            fill_attributes(record, {"event.name": EVALUATION_EVENT, **attributes})
    return request.SerializeToString()


def _encode_spans(runs: Iterable[_RunEvents]) -> bytes:
    request = trace_pb2.TracesData()
    spans = _add_scope(request.resource_spans.add(), "scope_spans").spans
    for run in runs:
        span = spans.add(trace_id=run.trace_id, parent_span_id=run.span_id, flags=_SAMPLED)
        span.span_id = bytes.fromhex(digest_json(run.events, 8))  # so a second export adds nothing
        span.name = f"evaluation: {run.events[0][event_keys.SCORE_LABEL]}"
        span.kind = trace_pb2.Span.SPAN_KIND_INTERNAL
        span.start_time_unix_nano = span.end_time_unix_nano = run.time_ns
        for attributes in run.events:
            event = span.events.add(name=EVALUATION_EVENT, time_unix_nano=run.time_ns)
            fill_attributes(event, attributes)
    return request.SerializeToString()


def _add_scope(group: Any, field: str) -> Any:
    fill_attributes(group.resource, {"service.name": NATIVE_DIALECT})
    scoped = getattr(group, field).add()
    scoped.scope.name = NATIVE_DIALECT
    return scoped
