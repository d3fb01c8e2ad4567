"""OTLP in its JSON and protobuf forms."""

import json
import random
from itertools import pairwise

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from spangate.errors import InputError
from spangate.otlp.json_decoder import decode_json_logs, decode_json_traces
from spangate.otlp.protobuf_decoder import decode_protobuf_logs, decode_protobuf_traces
from spangate.readers.registry import can_split, read_range
from spangate.redaction import get_default_redactor
from tests.readers.samples import TRACE, lines, otlp_span, request, save, spans_of
from tests.support import CAPTURES

FOLDERS = sorted(path.parent for path in CAPTURES.glob("*/trace.pb"))
PROTOBUF = (CAPTURES / "pydantic-ai" / "trace.pb").read_bytes()
THREE = lines(request(otlp_span(number)) for number in (1, 2, 3))


def one_span(**fields):
    (span,) = decode_json_traces(json.dumps(request(otlp_span(**fields))).encode())
    return span


def prefixed(*requests):
    return b"".join(len(request).to_bytes(4, "big") + request for request in requests)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_json_and_protobuf_give_the_same_spans(folder):
    requests = (folder / "trace.otlp.jsonl").read_bytes().splitlines()
    from_json = [span for line in requests for span in decode_json_traces(line)]
    assert from_json
    assert from_json == decode_protobuf_traces((folder / "trace.pb").read_bytes())


@pytest.mark.parametrize("snake_case", [False, True])
def test_what_protobufs_stock_printer_writes_is_read(spans, snake_case):
    printed = MessageToDict(TracesData.FromString(PROTOBUF), preserving_proto_field_name=snake_case)
    assert spans(json.dumps(printed, indent=2)) == spans(PROTOBUF)


@pytest.mark.parametrize(
    "spelling", ["00112233aabbccdd", "00112233AABBCCDD", "ABEiM6q7zN0=", "112233aabbccdd"]
)
def test_every_spelling_of_an_id_is_the_same_hex(spelling):
    assert one_span(spanId=spelling).span_id == "00112233aabbccdd"


@pytest.mark.parametrize("bad", ["", "0" * 16, "not-an-id", "1" * 17])
def test_a_span_without_a_valid_id_is_refused(bad):
    with pytest.raises(InputError, match="span id"):
        one_span(spanId=bad)


@pytest.mark.parametrize("none", ["", "0" * 16, None])
def test_a_root_may_spell_its_lack_of_a_parent_in_three_ways(none):
    assert one_span(parentSpanId=none).parent_id is None


def test_values_keep_their_types():
    values = {
        "empty": {"stringValue": ""},
        "quoted": {"intValue": "9007199254740993"},
        "zero": {"intValue": 0},
        "no": {"boolValue": False},
        "half": {"doubleValue": 0.5},
        "unset": {},
        "list": {"arrayValue": {"values": [{"kvlistValue": {"values": [{"key": "a"}]}}]}},
    }
    span = one_span(attributes=[{"key": key, "value": value} for key, value in values.items()])
    assert json.dumps(list(span.attributes.values())) == (
        '["", 9007199254740993, 0, false, 0.5, null, [{"a": null}]]'
    )


def test_status_flags_and_dropped_counts():
    plain = one_span(flags=0x100, status={"code": 1})
    assert (plain.failed, plain.remote_parent, plain.dropped) == (False, False, False)
    odd = one_span(flags=0x301, status={"code": "STATUS_CODE_ERROR"}, droppedEventsCount=2)
    assert (odd.failed, odd.remote_parent, odd.dropped) == (True, True, True)


def test_nan_and_half_a_surrogate_pair_do_not_lose_the_request():
    attributes = [
        {"key": "score", "value": {"doubleValue": float("nan")}},
        {"key": "text", "value": {"stringValue": "cut \ud83d, whole \U0001f600"}},
    ]
    found = one_span(attributes=attributes).attributes
    assert found == {"score": None, "text": "cut \ufffd, whole \U0001f600"}


def test_an_empty_request_has_no_spans():
    assert decode_json_traces(b"{}") == decode_protobuf_traces(b"") == []


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b'{"resourceSpans": 3}', b"\xff"])
def test_a_bad_body_is_an_input_error(body):
    with pytest.raises(InputError):
        decode_json_traces(body)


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


def test_metrics_among_the_spans_are_passed_over(spans):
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
