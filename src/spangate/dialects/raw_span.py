"""A span or log record as it arrived: what readers, the receiver and the SDK hand to dialects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct

from spangate.jsonutil import Json

# Ends the id of a span that was exported unfinished or in part. A store keeps the first span with
# each id, and so would otherwise turn away the whole one from a later export.
PARTIAL_SUFFIX: Final = "-partial"


class RawEvent(Struct, gc=False):
    """An event on an OpenTelemetry span."""

    name: str
    attributes: Mapping[str, Json]
    time_ns: int | None = None


class RawSpan(Struct, gc=False):
    """An OpenTelemetry span. It is not yet redacted, so it is never stored, printed or sent."""

    trace_id: str  # ids are lower-case hex
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int | None
    end_ns: int | None
    attributes: dict[str, Json]
    failed: bool = False  # its status is ERROR
    status_message: str = ""
    events: Sequence[RawEvent] = ()
    resource: Mapping[str, Json] = {}
    scope: str = ""  # the name of the instrumentation
    dropped: bool = False  # the sender dropped attributes or events
    remote_parent: bool = False


class RawLog(Struct, gc=False):
    """An OpenTelemetry log record, which may carry the messages of the span that it names."""

    trace_id: str
    span_id: str
    event_name: str
    body: Json
    attributes: dict[str, Json]
    time_ns: int | None = None
