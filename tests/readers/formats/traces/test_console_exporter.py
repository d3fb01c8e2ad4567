"""What the real console exporter prints."""

import io
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import StatusCode

from spangate.errors import InputError
from tests.readers.samples import TRACE


def printed(chatter="", **options):
    out = io.StringIO()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out, **options)))
    tracer = provider.get_tracer("test")
    out.write(chatter)
    with tracer.start_as_current_span("request", start_time=1_700_000_000_123_456_000):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "pay"}
        with tracer.start_as_current_span("execute_tool pay", attributes=attributes) as span:
            span.set_attribute("score", float("nan"))
            span.set_status(StatusCode.ERROR, "timed out")
        out.write(chatter)
    return out.getvalue()


@pytest.mark.parametrize(
    "options", [{}, {"formatter": lambda span: span.to_json(indent=None) + "\n"}]
)
def test_indented_and_one_line_output(spans, options):
    tool, root = spans(printed(**options))
    assert (tool.kind, tool.name, tool.error_code) == ("tool", "pay", "TIMEOUT")
    assert (tool.parent_id, root.parent_id) == (root.span_id, None)
    assert root.start_ns == 1_700_000_000_123_456_000


def test_what_the_program_prints_between_spans_is_skipped(spans, caplog):
    assert len(spans(printed('Thinking...\n{\n  "plan": 1\n}\n').replace("\n", "\r\n"))) == 2
    assert "8 lines of other output" in caplog.text


def test_a_last_printed_span_that_is_cut_off_is_skipped(spans, caplog):
    assert len(spans(printed()[:-40])) == 1
    assert "cut off" in caplog.text


def test_a_broken_printed_span_is_named_by_line(spans):
    with pytest.raises(InputError, match="file:8: not valid JSON"):
        spans(printed().replace('"kind":', "kind:", 1))


def test_printed_log_records_are_read_and_metrics_are_not(spans):
    log = {
        "body": {"content": "Hi"},
        "severity_number": 9,
        "trace_id": f"0x{TRACE}",
        "span_id": "0x00000000000000a1",
        "event_name": "gen_ai.user.message",
    }
    unrelated = {**log, "body": "starting", "span_id": "0x0000000000000000"}
    before = (json.dumps(item, indent=4) for item in ({"resource_metrics": []}, unrelated, log))
    found = spans("\n".join([*before, printed()]))
    assert [span.kind for span in found] == ["log", "tool", "other"]
    assert found[0].parent_id == "00000000000000a1"
