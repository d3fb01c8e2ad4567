"""What the two ports answer, and to whom."""

import base64
import gzip
import json
import socket
import time

import grpc
import psutil
import pytest
from google.rpc.status_pb2 import Status

from benchmarks import corpus
from spangate.otlp.receiver import JSON, MAX_BODY_BYTES, PROTOBUF
from spangate.store import Store
from tests.alerts.traffic import as_json, run_spans
from tests.server.running import ask, eventually, serving
from tests.support import cli

TOKEN = "a-token-for-the-tests"
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
BODY = corpus.to_protobuf(corpus.request(corpus.trace(0)))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("open")) as running:
        yield running


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("guarded"), token=TOKEN) as running:
        yield running


def over_grpc(server, body, token=None, **options):
    metadata = [("authorization", f"Bearer {token}")] if token else []
    direct = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", direct) as channel:
        try:
            return channel.unary_unary(EXPORT)(body, metadata=metadata, timeout=120, **options)
        except grpc.RpcError as error:
            return error.code().name


def holds(server, spans):
    return spans[0]["traceId"] in {span.trace_id for span in Store(server.store).spans()}


def test_answers_come_in_the_requests_type(server):
    spans = run_spans(time.time())
    packed = gzip.compress(as_json(spans))
    chunks = iter([packed[:50], packed[50:]])
    reply = server.ask("POST", "/v1/traces", chunks, Content_Type=JSON, Content_Encoding="gzip")
    assert (reply.status, reply.headers["Content-Type"], reply.body) == (200, JSON, b"{}")
    assert holds(server, spans)
    reply = server.ask("POST", "/v1/traces", BODY, Content_Type=PROTOBUF)
    assert (reply.status, reply.headers["Content-Type"], reply.body) == (200, PROTOBUF, b"")


def test_errors_carry_an_otlp_status(server):
    reply = server.ask("POST", "/v1/traces", b"\xff\xff", Content_Type=PROTOBUF)
    assert (reply.status, Status.FromString(reply.body).code) == (400, 3)
    reply = server.ask("POST", "/v1/logs", b"{", Content_Type=JSON)
    assert (reply.status, json.loads(reply.body)["code"]) == (400, 3)
    assert server.ask("POST", "/v1/traces", BODY).status == 415
    assert server.ask("POST", "/v1/metrics", b"", Content_Type=PROTOBUF).status == 404
    assert server.ask("GET", "/v1/traces").status == 405
    assert over_grpc(server, b"\xff\xff") == "INVALID_ARGUMENT"


def test_a_body_past_the_limit_is_refused_however_it_comes(server):
    large = bytes(MAX_BODY_BYTES + 1)
    for body in (large, iter([large])):
        assert server.ask("POST", "/v1/traces", body, Content_Type=PROTOBUF).status == 413
    assert over_grpc(server, large, compression=grpc.Compression.Gzip) == "RESOURCE_EXHAUSTED"
    assert over_grpc(server, BODY, compression=grpc.Compression.Gzip) == b""


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs another process's limits")
def test_a_full_disk_gets_a_retryable_answer(server):
    child, spans = psutil.Process(server.child.pid), run_spans(time.time())
    limits = child.rlimit(psutil.RLIMIT_FSIZE)
    child.rlimit(psutil.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        reply, code = server.send(spans), over_grpc(server, BODY)
    finally:
        child.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert (reply.status, reply.headers["Retry-After"], code) == (503, "1", "UNAVAILABLE")
    assert not holds(server, spans)
    assert server.send(spans).status == 200
    assert holds(server, spans)


def test_both_ports_are_on_loopback_only(server):
    sockets = psutil.Process(server.child.pid).net_connections()
    listening = {(s.laddr.ip.removeprefix("::ffff:"), s.laddr.port) for s in sockets if not s.raddr}
    assert listening == {("127.0.0.1", server.port), ("127.0.0.1", server.grpc_port)}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_another_address_needs_a_token(tmp_path, host):
    options = ["--host", host, "--token", " ", "--port", 0, "--no-grpc"]
    done = cli("serve", tmp_path / "store", *options, timeout=120)
    assert (done.returncode, "SPANGATE_TOKEN" in done.stderr) == (3, True)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("option", ["--port", "--grpc-port"])
def test_a_port_in_use_is_named(tmp_path, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = ["--port", 0, "--grpc-port", 0, option, taken.getsockname()[1]]
        done = cli("serve", tmp_path, *ports, timeout=120)
    [line] = done.stderr.splitlines()
    assert (done.returncode, option in line) == (3, True)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "script"},
        {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "iframe"},
        {"Host": "example.com", "Origin": "http://example.com", "Sec_Fetch_Site": "same-origin"},
        {"Host": "localhost.example.com:4318"},
    ],
)
def test_another_site_can_neither_read_nor_write(server, headers):
    spans = run_spans(time.time())
    replies = [server.send(spans, **headers), server.ask("OPTIONS", "/v1/traces", **headers)]
    replies += [server.ask("GET", path, **headers) for path in ("/", "/metrics")]
    assert {reply.status for reply in replies} == {403}
    assert not any("Access-Control-Allow-Origin" in reply.headers for reply in replies)
    assert not holds(server, spans)


def test_a_link_from_another_site_opens_the_dashboard(server):
    link = {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}
    assert server.ask("GET", "/", Host=f"localhost:{server.port}", **link).status == 200


def test_every_path_but_health_needs_the_token(guarded):
    assert ask(guarded.port, "GET", "/healthz").status == 200
    for offer in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Basic é"}):
        for method, path in (("GET", "/"), ("GET", "/metrics"), ("POST", "/v1/traces")):
            reply = ask(guarded.port, method, path, b"{}", {"Content-Type": JSON, **offer})
            assert (reply.status, reply.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert over_grpc(guarded, BODY) == over_grpc(guarded, BODY, "wrong") == "UNAUTHENTICATED"
    assert not list(Store(guarded.store).spans())
    assert over_grpc(guarded, BODY, TOKEN) == b""
    password = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    assert guarded.ask("GET", "/", Authorization=f"Basic {password}", Host="a.test").status == 200
    assert TOKEN not in guarded.log.read_text()


def test_labels_stay_text_and_stay_few(guarded):
    odd = 'a"} 1\nspangate_loading{x="\\'
    guarded.send(run_spans(time.time(), task_type=odd, tool="t" * 5000))
    eventually(lambda: guarded.metric("spangate_runs_total", task_type=odd.replace("\n", "\\n")))
    many = [run_spans(time.time(), task_type=f"type {n}", tool=f"tool {n}") for n in range(200)]
    guarded.send([span for spans in many for span in spans])
    eventually(lambda: guarded.metric("spangate_runs_total", task_type="(other)") >= 150)
    lines = guarded.ask("GET", "/metrics").body.splitlines()
    assert sum(line.startswith(b"spangate_runs_total") for line in lines) <= 52
    assert max(map(len, lines)) < 300
