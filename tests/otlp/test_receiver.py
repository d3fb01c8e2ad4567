"""From a request's bytes to the journal, with no server around it."""

import gzip
import json
import subprocess
import sys
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from benchmarks import corpus
from spangate.otlp.receiver import (
    JSON,
    MAX_BODY_BYTES,
    PROTOBUF,
    Ingester,
    RequestError,
    decode_request,
    encode_success,
)
from spangate.redaction import get_default_redactor
from spangate.store import Store

REQUEST = corpus.request(corpus.trace(0))
ENCODERS = {JSON: lambda request: json.dumps(request).encode(), PROTOBUF: corpus.to_protobuf}
BODY = ENCODERS[JSON](REQUEST)
COMPRESSORS = {
    "": bytes,
    "GZIP": gzip.compress,
    "gzip": lambda body: gzip.compress(body[:99]) + gzip.compress(body[99:]),
    "deflate": zlib.compress,
}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, create=True)


@pytest.fixture
def ingester(store):
    with store.journal() as journal:
        yield Ingester(journal, get_default_redactor(), max_waiting_bytes=100)


def status_of(attempt, *args):
    with pytest.raises(RequestError) as caught:
        attempt(*args)
    return caught.value.status


@pytest.mark.parametrize("encoding", COMPRESSORS)
@pytest.mark.parametrize("media", ENCODERS)
def test_a_request_is_in_the_store_once_however_often_it_is_sent(ingester, store, media, encoding):
    body = COMPRESSORS[encoding](ENCODERS[media](REQUEST))
    for _ in range(2):
        assert ingester.ingest("traces", body, f"{media}; charset=utf-8", encoding)[:2] == (12, 0)
    assert len(list(store.spans())) == 12


@pytest.mark.parametrize(("body", "media"), [(b"", PROTOBUF), (b"", JSON), (b"{}", JSON)])
def test_an_empty_request_succeeds(body, media):
    assert not decode_request("traces", body, media).records


@pytest.mark.parametrize(
    ("body", "media", "encoding", "status"),
    [
        (BODY, "text/plain", "", 415),
        (BODY, JSON, "br", 415),
        (BODY, JSON, "gzip", 400),
        (gzip.compress(BODY)[:-9], JSON, "gzip", 400),
        (zlib.compress(BODY)[:-2], JSON, "deflate", 400),
        (BODY, PROTOBUF, "", 400),
        (BODY[:-1], JSON, "", 400),
        (b"[1]", JSON, "", 400),
        (b'{"resourceSpans": [{"scopeSpans": [{"spans": [{}]}]}]}', JSON, "", 400),
        (b'{"resourceSpans": [{"scopeSpans": [{"spans": {"a": 1}}]}]}', JSON, "", 400),
        (b'{"resourceSpans": ' + b"[" * 100_000, JSON, "", 400),
    ],
    ids=range(11),
)
def test_bad_requests_get_the_specifications_status(body, media, encoding, status):
    assert status_of(decode_request, "traces", body, media, encoding) == status


@given(st.data(), st.sampled_from(list(ENCODERS)), st.sampled_from(["traces", "logs"]))
def test_damage_is_read_or_refused_and_never_crashes(data, media, signal):
    body = bytearray(ENCODERS[media](corpus.request(corpus.trace(0)[-1:])))
    for position in data.draw(st.lists(st.integers(0, len(body) - 1), min_size=1, max_size=3)):
        body[position] = data.draw(st.integers(0, 255))
    try:
        assert len(decode_request(signal, bytes(body), media).records) <= 1
    except RequestError as caught:
        assert caught.status == 400


def test_the_limit_holds_after_decompression():
    body = gzip.compress(bytes(MAX_BODY_BYTES + 1), 1)
    assert status_of(decode_request, "traces", body, PROTOBUF, "gzip") == 413


def test_a_large_resource_cannot_be_multiplied_without_bound(ingester, store, monkeypatch):
    monkeypatch.setattr("spangate.otlp.receiver.MAX_STORED_BYTES", 100_000)
    request = corpus.request(corpus.trace(0))
    notes = [{"key": f"note.{n}", "value": {"stringValue": "word " * 100}} for n in range(40)]
    request["resourceSpans"][0]["resource"]["attributes"] = notes
    assert status_of(ingester.ingest, "traces", ENCODERS[JSON](request), JSON) == 413
    assert not list(store.spans())


@pytest.mark.parametrize("media", ENCODERS)
def test_one_invalid_span_does_not_cost_the_others(ingester, media):
    spans = corpus.trace(0)
    spans[3]["traceId"] = "00" * 16
    result = ingester.ingest("traces", ENCODERS[media](corpus.request(spans)), media)
    assert result[:2] == (11, 1)
    reply = encode_success("traces", media, *result[1:])
    if media == JSON:
        assert json.loads(reply)["partialSuccess"]["rejectedSpans"] == "1"
    else:
        assert ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans == 1


def test_overload_is_refused_for_now(ingester):
    with ingester.reserve_memory(80):
        assert status_of(ingester.reserve_memory(30).__enter__) == 503
    with ingester.reserve_memory(100):
        pass


def test_the_receiver_needs_no_server_extra():
    script = "import sys, spangate.otlp.receiver; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "spangate.otlp.receiver" in modules
    assert not {"starlette", "uvicorn", "prometheus_client", "grpc"} & set(modules)
