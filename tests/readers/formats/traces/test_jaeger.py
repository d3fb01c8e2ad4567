"""Jaeger's JSON."""

import pytest

from tests.readers.samples import JAEGER, TRACE


@pytest.mark.parametrize("content", [JAEGER, JAEGER["data"], JAEGER["data"][0]])
def test_an_export_a_list_of_traces_and_one_trace(spans, content):
    (span,) = spans(content)
    assert (span.trace_id, span.parent_id) == (TRACE, "00000000000000a1")
    assert (span.kind, span.name, span.duration_s) == ("tool", "pay", 0.0015)
    assert (span.ok, span.error_code) == (False, "TIMEOUT")
    assert span.attributes["service.name"] == "shop"
