"""Decoding OTLP requests from JSON and from protobuf."""

import json

import pytest

from spangate.errors import InputError
from spangate.otlp.json_decoder import decode_json_traces
from spangate.otlp.protobuf_decoder import decode_protobuf_traces
from tests.readers.samples import otlp_span, request
from tests.support import CAPTURES

FOLDERS = sorted(path.parent for path in CAPTURES.glob("*/trace.pb"))


def one_span(**fields):
    (span,) = decode_json_traces(json.dumps(request(otlp_span(**fields))).encode())
    return span


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_json_and_protobuf_give_the_same_spans(folder):
    requests = (folder / "trace.otlp.jsonl").read_bytes().splitlines()
    from_json = [span for line in requests for span in decode_json_traces(line)]
    assert from_json
    assert from_json == decode_protobuf_traces((folder / "trace.pb").read_bytes())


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
def test_an_empty_zero_or_null_parent_id_means_no_parent(none):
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
