"""Lists of spans as plain JSON."""

import pytest

from spangate.errors import InputError
from tests.readers.exports import SPAN_LIST, TRACE, load, summarize


def as_the_sdk_prints(span):
    ids = {"trace_id": "0x" + span["trace_id"], "span_id": "0x" + span["span_id"]}
    return {
        "context": ids,
        "parent_id": span["parent_span_id"],
        "status": {"status_code": span["status"]["code"], "description": "timed out"},
        "events": [event | {"name": event["event_name"]} for event in span["span_events"]],
    } | {key: span[key] for key in ("name", "start_time", "end_time", "attributes")}


def as_cloudwatch_keeps(span):
    renamed = {"traceId": "trace_id", "spanId": "span_id", "parentSpanId": "parent_span_id"}
    renamed |= {"startTimeUnixNano": "start_time", "endTimeUnixNano": "end_time"}
    renamed |= {"attributes": "attributes", "status": "status", "events": "span_events"}
    return {new: span[old] for new, old in renamed.items()}


@pytest.mark.parametrize(
    "content",
    [
        SPAN_LIST,
        {"session_id": "s", "span_count": 2, "spans": SPAN_LIST},
        {"sessionSpans": list(map(as_the_sdk_prints, SPAN_LIST))},
        list(map(as_cloudwatch_keeps, SPAN_LIST)),
    ],
    ids=["list", "session", "AgentCore", "CloudWatch"],
)
def test_every_layout_gives_the_same_run(tmp_path, content):
    (run,) = load(tmp_path, content)
    assert (run.run_id, run.complete) == (TRACE, True)
    assert summarize(run)["calls"] == [("refund", {"order": "A-1"}, "TIMEOUT")]


def test_anything_else_among_the_spans_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a span like the file's others"):
        load(tmp_path, [*SPAN_LIST, {"body": "a log record"}])
