import os
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import grpc
import msgspec
import pytest
from google.rpc import error_details_pb2, status_pb2
from opentelemetry import baggage, context, propagate, trace
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

import spangate
from spangate.dialects import normalize_span
from spangate.errors import InputError
from spangate.otlp import transports
from spangate.otlp.destination import PermanentSendError, RetryableSendError, find_destination
from spangate.otlp.protobuf_decoder import decode_protobuf_traces
from spangate.retry_after import MAX_WAIT_S, parse_retry_after
from spangate.tracing import loss_counter
from spangate.tracing.output import otlp_queue
from spangate.tracing.output.store_writer import cut_for_export
from tests.support import program


@spangate.tool(reads="path", tags=["disk"])
def read(path="a.txt"):
    return "text"


def set_variables(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))


def test_a_span_comes_through_a_collector_as_it_is_in_the_store(store, collector):
    spangate.configure(store.folder, otlp=collector.listen().url)
    with spangate.run(
        "case", trial=0, goal="g", session="s", version="label", extra={"a": [1]}
    ) as run:
        read()
        with spangate.model("m", model="gpt", provider="openai", input="hello") as step:
            step.set_output({"role": "assistant", "tool_calls": [{"id": "1", "name": "read"}]})
            step.set_usage(input_tokens=0, cached_tokens=0, cost_usd=0.0)
        with pytest.raises(OSError), spangate.retrieval("search"):
            raise OSError("broken")
        with spangate.verifier("undecided"):
            pass
        with spangate.model("long", input=[{"role": "user", "content": "hi " * 99}] * 99) as step:
            step.set_attribute("input.value", "the user's own")
            step.add_event("retry", {"attempt": 2})
        run.finish({"total": 3}, success=False)
    assert spangate.flush()
    raws = [raw for body in collector.bodies for raw in decode_protobuf_traces(body)]
    assert {raw.name for raw in raws} == {
        *("run", "tool.read", "model.m", "retrieval.search", "verifier.undecided", "run.finish"),
        "model.long",
    }
    assert raws[0].attributes["gen_ai.operation.name"] == "execute_tool"
    assert raws[0].attributes["gen_ai.tool.name"] == "read"
    for raw in raws:
        assert not {None, ()} & {
            tuple(v) if type(v) is list else v for v in raw.attributes.values()
        }
        received = normalize_span(msgspec.structs.replace(raw, resource={}))
        original = cut_for_export(store[received.name], "summary")
        assert received.attributes == original.attributes
        assert (
            msgspec.structs.replace(received, attributes_json=original.attributes_json) == original
        )


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_the_standard_settings_are_honored(store, collector, monkeypatch, compression):
    set_variables(
        monkeypatch,
        ENDPOINT=collector.listen().url + "/base/",
        HEADERS="x-team=other",
        TRACES_HEADERS="X-Team=a%20b, authorization=Basic dGVzdA==",
        COMPRESSION=compression,
    )
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "git.commit.sha=abc123")
    spangate.configure(store.folder)
    with spangate.run():
        pass
    assert spangate.flush()
    ((path, headers),) = collector.requests
    assert (path, headers["x-team"]) == ("/base/v1/traces", "a b")
    assert (headers["authorization"], headers["content-encoding"]) == (
        "Basic dGVzdA==",
        compression,
    )
    (raw,) = decode_protobuf_traces(collector.content())
    assert (raw.resource["service.name"], raw.resource["git.commit.sha"]) == ("shop", "abc123")
    assert spangate.load(store.folder)[0].labels == {"commit": "abc123"}


def test_a_wrong_endpoint_in_code_is_refused_without_being_quoted():
    with pytest.raises(InputError, match="OTLP endpoint must be a URL") as caught:
        spangate.configure(otlp="ftp://me:hunter2@h")
    assert "hunter2" not in str(caught.value)


TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def test_links_events_and_trace_state_are_sent_as_such(collector):
    spangate.configure(otlp=collector.listen().url)
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "shop=eu,ot=th:8"}
    token = context.attach(propagate.extract(headers))
    with spangate.run(), spangate.tool("pay") as step:
        step.add_event("retry", {"attempt": 2, "to": "ann@example.com"}, timestamp=17)
        step.record_exception(KeyError("card"))
        state = trace.TraceState([("queue", "3")])
        step.add_link(trace.SpanContext(0xABC, 0xDEF, True, trace_state=state), {"why": "batch"})
    context.detach(token)
    assert spangate.flush()

    tool, root = collector.messages()
    assert tool.trace_state == root.trace_state == headers["tracestate"]
    assert (tool.flags, root.flags) == (0x101, 0x301)  # sampled, and whether the parent is remote
    retry, exception = tool.events
    assert (retry.name, retry.time_unix_nano) == ("retry", 17)
    assert retry.attributes[0].value.int_value == 2
    described = {each.key: each.value.string_value for each in exception.attributes}
    assert described == {"exception.type": "KeyError", "exception.message": "'card'"}
    (link,) = tool.links
    assert (int(link.trace_id.hex(), 16), int(link.span_id.hex(), 16)) == (0xABC, 0xDEF)
    assert (link.trace_state, [each.key for each in link.attributes]) == ("queue=3", ["why"])
    assert b"ann@" not in collector.content()


def test_a_run_under_a_traceparent_passes_baggage_and_trace_state_on(stored):
    incoming = {
        "traceparent": f"00-{TRACE}-{PARENT}-01",
        "tracestate": "a=1",
        "baggage": "plan=pro",
    }
    token, outgoing = context.attach(propagate.extract(incoming)), {}
    with spangate.run(traceparent=incoming["traceparent"]):
        assert baggage.get_baggage("plan") == "pro"
        propagate.inject(outgoing)
    context.detach(token)
    assert outgoing == incoming | {"traceparent": f"00-{TRACE}-{stored['run'].span_id}-01"}


@pytest.mark.parametrize(
    ("header", "wait_s"),
    [("7", 7), (" 1.5", 1.5), ("9" * 400, MAX_WAIT_S), ("Sun, 06 Nov 1994 08:49:37 GMT", 0)]
    + [(junk, 0) for junk in (None, "", "-3", "nan", "soon", "Sun, 06 Nov 99999999999 08:49 GMT")],
)
def test_how_retry_after_is_read(header, wait_s):
    assert parse_retry_after(header) == wait_s


def test_not_even_a_flush_sends_before_the_date_in_retry_after(collector):
    collector.statuses = [429]
    collector.reply_headers = {"Retry-After": formatdate(time.time() + 600, usegmt=True)}
    spangate.configure(otlp=collector.listen().url)
    read()
    assert not any([spangate.flush(), spangate.flush(), spangate.flush()])
    assert (len(collector.requests), loss_counter.total()) == (1, 0)


def test_a_flush_waits_through_a_short_retry_after(collector):
    collector.statuses, collector.reply_headers = [503], {"Retry-After": "1"}
    spangate.configure(otlp=collector.listen().url)
    read()
    assert spangate.flush() or spangate.flush()
    assert len(collector.spans()) == 1


@pytest.fixture
def grpc_at_a_socket(request):
    """Start a gRPC collector whose `export(context)` handles each call, and give its target."""

    def start(export):
        class Service(trace_service_pb2_grpc.TraceServiceServicer):
            def Export(self, request, context):
                export(context)
                return trace_service_pb2.ExportTraceServiceResponse()

        server = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
        # gRPC shares connections by address, and with them an earlier test's wait to reconnect.
        target = f"unix:{os.urandom(4).hex()}.sock"
        server.add_insecure_port(target)
        server.start()
        request.addfinalizer(lambda: server.stop(0))
        return target

    return start


def test_grpc_over_a_unix_socket(grpc_at_a_socket, monkeypatch):
    calls = []
    set_variables(monkeypatch, ENDPOINT=grpc_at_a_socket(calls.append))
    spangate.configure()
    read()
    assert spangate.flush()
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("code", "trailer", "wait_s"),
    [
        ("UNAVAILABLE", "grpc-status-details-bin", 90.5),
        ("RESOURCE_EXHAUSTED", "grpc-status-details-bin", 90.5),
        ("RESOURCE_EXHAUSTED", "google.rpc.retryinfo-bin", 90.5),
        ("UNAVAILABLE", "other-bin", 0),
        ("RESOURCE_EXHAUSTED", "other-bin", None),  # too large, so never again
    ],
)
def test_grpc_waits_as_retry_info_says(grpc_at_a_socket, code, trailer, wait_s):
    code, info = grpc.StatusCode[code], error_details_pb2.RetryInfo()
    info.retry_delay.FromMilliseconds(90_500)
    status = status_pb2.Status(code=code.value[0], message="later")
    status.details.add().Pack(info)

    def export(context):
        told = status if trailer == "grpc-status-details-bin" else info
        context.set_trailing_metadata([(trailer, told.SerializeToString())])
        context.abort(code, "later")

    send = transports.connect(find_destination(grpc_at_a_socket(export)))
    with pytest.raises(PermanentSendError if wait_s is None else RetryableSendError) as caught:
        send(b"")
    assert getattr(caught.value, "wait_s", None) == wait_s


@pytest.fixture
def certificate(tmp_path):
    subject = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"
    command = [program("openssl"), "req", "-x509", *key, *subject, "-out", "cert.pem"]
    subprocess.run(command, check=True, capture_output=True)
    return tmp_path / "cert.pem", tmp_path / "key.pem"


def test_https_with_a_client_certificate(collector, certificate, monkeypatch):
    public, private = certificate
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=public)
    tls.load_cert_chain(public, private)
    tls.verify_mode = ssl.CERT_REQUIRED
    collector.socket = tls.wrap_socket(collector.socket, server_side=True)
    url = collector.listen().url.replace("http", "https")
    spangate.configure(otlp=url)
    read()
    assert not spangate.flush()  # the collector is not trusted yet
    set_variables(monkeypatch, CERTIFICATE=public, CLIENT_CERTIFICATE=public, CLIENT_KEY=private)
    spangate.configure(otlp=url)
    assert spangate.flush()
    assert len(collector.spans()) == 1


@pytest.mark.parametrize("secure", [False, True])
def test_grpc(monkeypatch, request, secure):
    calls = []

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            calls.append((request, dict(context.invocation_metadata())))
            if len(calls) == 1:
                context.abort(grpc.StatusCode.UNAVAILABLE, "later")
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
    if secure:
        public, private = request.getfixturevalue("certificate")
        tls = grpc.ssl_server_credentials([(private.read_bytes(), public.read_bytes())])
        url = f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', tls)}"
        set_variables(monkeypatch, CERTIFICATE=public)
    else:
        url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    request.addfinalizer(lambda: server.stop(0))
    set_variables(monkeypatch, ENDPOINT=url, PROTOCOL="grpc", HEADERS="Team=a", COMPRESSION="gzip")
    spangate.configure()
    read()
    assert spangate.flush() or spangate.flush()
    message, metadata = calls[1]
    assert message.resource_spans[0].scope_spans[0].spans[0].name == "tool.read"
    assert metadata["team"] == "a"


def test_spans_wait_out_an_outage(collector, caplog):
    spangate.configure(otlp=collector.url)
    for _ in range(3):
        read()
        assert not spangate.flush()
    collector.statuses = [503]
    collector.listen()
    assert spangate.flush() or spangate.flush()
    assert len(collector.spans()) == 3
    assert caplog.text.count("Spans wait on disk") == 1


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_what_a_process_could_not_send_the_next_one_does(collector, script, ending):
    script(f"spangate.configure(otlp='{collector.url}'); step(); step(); {ending}")
    spangate.configure(otlp=collector.listen().url)
    assert spangate.flush()
    assert len(collector.spans()) == 2


def test_a_collector_that_hangs_does_not_block_exit(collector, script):
    collector.server_activate()  # it takes connections and never answers
    done = script(
        f"spangate.configure(otlp='{collector.url}'); step()", OTEL_EXPORTER_OTLP_TIMEOUT="600000"
    )
    assert done.returncode == 0


def test_a_burst_arrives_whole_by_exit(collector, script):
    script(f"""
        spangate.configure(otlp="{collector.listen().url}")
        for n in range(10_000):
            step(n)
    """)
    assert len({span.span_id for span in collector.spans()}) == len(collector.spans()) == 10_000


def test_a_refused_batch_is_counted_and_blocks_no_other(collector, caplog):
    collector.statuses = [400]
    spangate.configure(otlp=collector.listen().url)
    read()
    assert not spangate.flush()
    read()
    assert spangate.flush()
    assert (len(collector.spans()), loss_counter.total()) == (1, 1)
    assert "HTTP 400" in caplog.text


def test_the_queue_is_bounded_and_drops_its_oldest(tmp_path, monkeypatch):
    monkeypatch.setattr(otlp_queue, "BATCH_BYTES", 1000)
    queue = otlp_queue.DiskQueue(tmp_path / "queue/one", lambda: b"header", max_bytes=5000)
    for number in range(200):
        queue.append(b"%096d" % number)
    queue.close_batch()
    assert sum(path.stat().st_size for path in queue.list_batches()) <= 5100
    kept = []
    for path in queue.list_batches():
        with queue.claim(path) as records:
            kept += map(int, records[1:])
    assert kept == list(range(loss_counter.total(), 200))
    assert queue.list_batches() == []


def test_a_torn_record_costs_only_itself_and_old_batches_expire(tmp_path):
    queue = otlp_queue.DiskQueue(tmp_path / "queue/one", lambda: b"header", max_bytes=2**30)
    queue.append(b"whole")
    queue.append(b"torn by a kill")
    queue.close_batch()
    (path,) = queue.list_batches()
    os.truncate(path, path.stat().st_size - 3)
    queue.drop_expired()
    assert path.exists()
    os.utime(path, (0, 0))
    queue.drop_expired()
    assert (queue.list_batches(), loss_counter.total()) == ([], 1)
