"""Files of OTLP, as JSON and as protobuf."""

import json
import random
from itertools import pairwise

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from spangate.errors import InputError
from spangate.otlp.json_decoder import decode_json_logs
from spangate.otlp.protobuf_decoder import decode_protobuf_logs
from spangate.readers.registry import can_split, read_range
from spangate.redaction import get_default_redactor
from tests.readers.samples import TRACE, lines, otlp_span, request, save, spans_of
from tests.support import CAPTURES

PROTOBUF = (CAPTURES / "pydantic-ai" / "trace.pb").read_bytes()
THREE = lines(request(otlp_span(number)) for number in (1, 2, 3))


def prefixed(*requests):
    return b"".join(len(request).to_bytes(4, "big") + request for request in requests)


@pytest.mark.parametrize("snake_case", [False, True])
def test_what_protobufs_stock_printer_writes_is_read(spans, snake_case):
    printed = MessageToDict(TracesData.FromString(PROTOBUF), preserving_proto_field_name=snake_case)
    assert spans(json.dumps(printed, indent=2)) == spans(PROTOBUF)


def test_tempos_two_envelopes(spans):
    batch = {"instrumentationLibrarySpans": [{"spans": [otlp_span()]}]}
    expected = spans(request(otlp_span()))
    assert spans({"batches": [batch]}) == spans({"trace": request(otlp_span())}) == expected


def test_log_records_in_both_encodings(spans):
    logs = LogsData()
    records = logs.resource_logs.add().scope_logs.add().log_records
    records.add().body.string_value = "belongs to no span"
    log = records.add(trace_id=bytes.fromhex(TRACE), span_id=b"12345678", time_unix_nano=5)
    log.attributes.add(key="event.name").value.string_value = "gen_ai.user.message"
    log.body.kvlist_value.values.add(key="content").value.string_value = "Hi"
    (found,) = decode_protobuf_logs(logs.SerializeToString())
    assert (found.trace_id, found.body, found.time_ns) == (TRACE, {"content": "Hi"}, 5)
    assert decode_json_logs(json.dumps(MessageToDict(logs)).encode()) == [found]
    assert [span.kind for span in spans(logs.SerializeToString())] == ["log"]


def test_the_file_exporters_length_prefixed_requests(spans, caplog):
    once = spans(PROTOBUF)
    assert spans(prefixed(PROTOBUF, PROTOBUF)) == once + once
    assert not caplog.text
    assert spans(prefixed(PROTOBUF, PROTOBUF)[:-9]) == once
    assert "cut off" in caplog.text


@pytest.mark.parametrize("content", [PROTOBUF[:-9], prefixed(PROTOBUF)[:-9]], ids=["one", "first"])
def test_a_lone_protobuf_request_that_is_cut_off_is_an_error(spans, content):
    with pytest.raises(InputError, match="cut off"):
        spans(content)


def test_a_last_line_cut_anywhere_leaves_the_lines_before_it(spans, caplog):
    attributes = [{"key": "東\n", "value": {"doubleValue": -1.5e-30, "boolValue": False}}]
    last = request(otlp_span(4, attributes=attributes))
    for escaped in (True, False):
        data = json.dumps(last, ensure_ascii=escaped).encode()
        for size in range(1, len(data)):
            caplog.clear()
            assert len(spans(THREE.encode() + data[:size])) == 3
            assert "the last record is cut off" in caplog.text


@pytest.mark.parametrize("broken", ['{"resourceSpans": [{"sco', "oops", '{"a": 1}', "[1]"])
@pytest.mark.parametrize("line", [1, 2, 3])
def test_any_other_broken_line_is_named(spans, broken, line):
    content = THREE.splitlines()
    content.insert(line - 1, broken)
    with pytest.raises(InputError, match=f"file:{line}: "):
        spans("\n".join(content))


def test_a_file_whose_only_line_is_cut_off_is_an_error(spans):
    with pytest.raises(InputError, match="file:1: the JSON is cut off"):
        spans(THREE[:60])


def test_metrics_among_the_spans_are_skipped(spans):
    assert spans('{"resourceMetrics": [{}]}\n{}\n' + THREE) == spans(THREE)


def test_byte_ranges_give_each_span_once(tmp_path):
    path = save(tmp_path, "\ufeff" + (THREE + "\n" + THREE).replace("\n", "\r\n") + THREE[:40])
    size, chance = path.stat().st_size, random.Random(1)
    assert can_split(path)
    for cut in range(size):
        cuts = sorted([0, cut, chance.randrange(size), size])
        pieces = [read_range(path, *piece, get_default_redactor()) for piece in pairwise(cuts)]
        assert [span.span_id[-1] for piece in pieces for span in piece] == list("123123")


def test_a_range_names_a_broken_line_by_its_place_in_the_file(tmp_path):
    path = save(tmp_path, THREE + THREE[:40] + "\n" + THREE)
    with pytest.raises(InputError, match="file:4: the JSON is cut off"):
        list(read_range(path, len(THREE), len(THREE) + 5, get_default_redactor()))


def test_only_plain_lines_can_be_split(tmp_path):
    path = save(tmp_path, json.dumps(request(otlp_span()), indent=1))
    assert spans_of(path)
    assert not can_split(path)
    assert not can_split(save(tmp_path, PROTOBUF))
    assert not can_split("-")


def test_a_bad_byte_in_an_indented_request_is_named_by_its_line(spans):
    names = ["x" * 100_000, "last"]  # the second lies beyond the head of the file
    text = json.dumps(request(*(otlp_span(name=name) for name in names)), indent=1)
    line = text[: text.index("last")].count("\n") + 1
    with pytest.raises(InputError, match=f"file:{line}: not UTF-8"):
        spans(text.encode().replace(b"last", b"l\xe4st"))


def test_an_invalid_span_is_named_by_its_number(spans):
    with pytest.raises(InputError, match=r"file:1: .*span \(number 2\).*flags"):
        spans(request(otlp_span(1), otlp_span(2, flags=[])))
