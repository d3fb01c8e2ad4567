"""The official exporters, through a real collector, into `serve`; and Prometheus scraping it."""

import json
import os
import socket
import subprocess
import sysconfig
import time
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_exporter
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_exporter
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

import spangate
from spangate.otlp.protobuf_decoder import decode_protobuf_traces
from spangate.store import Store
from tests.alerts.traffic import run_spans
from tests.dialects.test_captures import ADDRESS, FOLDERS, facts_of, truth
from tests.server.running import ask, eventually, free_port, process, serving
from tests.support import CAPTURES, ROOT, program

TOKEN = "a-token-for-the-tests"
LOGGED = CAPTURES / "openai-v2-log-events"
IN_JAVASCRIPT = [CAPTURES / "vercel-ai-6", CAPTURES / "vercel-ai-7"]
IN_PYTHON = [folder for folder in FOLDERS if folder not in IN_JAVASCRIPT]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("chain"), token=TOKEN) as running:
        yield running


@pytest.fixture(scope="module", params=["http", "grpc"])
def collector(request, tmp_path_factory):
    """Its gRPC port, its HTTP port, and the server that it forwards to, in either protocol."""
    pytest.importorskip("rotel")
    ports = free_port(), free_port()
    with serving(tmp_path_factory.mktemp("forwarded"), token=TOKEN) as server:
        target = server.port if request.param == "http" else server.grpc_port
        with process(
            *(files("rotel") / "rotel-agent", "start", "--exporter", "otlp"),
            *("--otlp-grpc-endpoint", f"127.0.0.1:{ports[0]}"),
            *("--otlp-http-endpoint", f"127.0.0.1:{ports[1]}"),
            *("--otlp-exporter-protocol", request.param),
            *("--otlp-exporter-endpoint", f"http://127.0.0.1:{target}"),
            *("--otlp-exporter-custom-headers", f"authorization=Bearer {TOKEN}"),
            env={**os.environ, "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")},  # libpython
        ):
            for port in ports:
                eventually(lambda p=port: socket.create_connection(("127.0.0.1", p))).close()
            yield *ports, server


def raw_spans(folder):
    return decode_protobuf_traces((folder / "trace.pb").read_bytes())


def readable(raw):
    def context(span_id):
        return span_id and trace.SpanContext(int(raw.trace_id, 16), int(span_id, 16), False)

    failure = trace.Status(trace.StatusCode.ERROR, raw.status_message)
    return ReadableSpan(
        raw.name,
        context(raw.span_id),
        context(raw.parent_id),
        attributes=raw.attributes,
        events=[Event(event.name, event.attributes, raw.end_ns) for event in raw.events],
        status=failure if raw.failed else trace.Status(),
        start_time=raw.start_ns,
        end_time=raw.end_ns,
        instrumentation_scope=InstrumentationScope(raw.scope),
    )


def assert_arrives(server, folders, logs=0):
    traces = {folder: {raw.trace_id for raw in raw_spans(folder)} for folder in folders}
    sent = {raw.span_id for folder in folders for raw in raw_spans(folder)}
    eventually(lambda: sent <= {span.span_id for span in Store(server.store).spans()})
    eventually(lambda: server.metric("spangate_spans_received_total", signal="logs") >= logs)
    runs = spangate.load(server.store)
    assert ADDRESS not in repr(list(Store(server.store).spans()))
    for folder in folders:
        expected = truth(CAPTURES / "openai-v2-span-content" if folder == LOGGED else folder)
        assert facts_of([run for run in runs if run.run_id in traces[folder]]) == expected, folder


def test_the_python_exporters(collector):
    grpc_port, http_port, server = collector
    exporters = (
        http_exporter.OTLPSpanExporter(f"http://127.0.0.1:{http_port}/v1/traces", timeout=60),
        grpc_exporter.OTLPSpanExporter(f"127.0.0.1:{grpc_port}", insecure=True, timeout=60),
    )
    for number, folder in enumerate(IN_PYTHON):
        spans = list(map(readable, raw_spans(folder)))
        assert exporters[number % 2].export(spans) is SpanExportResult.SUCCESS
    for exporter in exporters:
        exporter.shutdown()
    for line in (LOGGED / "logs.otlp.jsonl").read_bytes().splitlines():
        reply = ask(http_port, "POST", "/v1/logs", line, {"Content-Type": "application/json"})
        assert reply.status == 200
    logs = (LOGGED / "logs.otlp.jsonl").read_text(encoding="utf-8").count('"eventName"')
    assert_arrives(server, IN_PYTHON, logs)


def export_in_javascript(port, **env):
    node, script = program("node"), Path(__file__).with_name("export.cjs")
    probe = [node, "-e", "require.resolve('@opentelemetry/exporter-trace-otlp-http')"]
    if subprocess.run(probe, capture_output=True).returncode and not os.environ.get("CI"):
        pytest.skip("the JavaScript exporter is not on NODE_PATH; .ci/run installs it")
    for folder in IN_JAVASCRIPT:
        url = f"http://127.0.0.1:{port}/v1/traces"
        subprocess.run(
            [node, script, folder / "trace.otlp.jsonl", url], check=True, env=os.environ | env
        )


def test_the_javascript_exporter(collector):
    _, http_port, server = collector
    export_in_javascript(http_port)
    assert_arrives(server, IN_JAVASCRIPT)


def test_the_javascript_exporter_without_a_collector(server):
    export_in_javascript(server.port, OTEL_EXPORTER_OTLP_HEADERS=f"authorization=Bearer {TOKEN}")
    assert_arrives(server, IN_JAVASCRIPT)


def test_prometheus_scrapes_with_our_configuration_and_fires_our_rules(server, tmp_path):
    shipped = ROOT / "collector-config"
    config = yaml.safe_load((shipped / "prometheus.yml").read_text(encoding="utf-8"))
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(shipped / name) for name in config["rule_files"]]
    [job] = config["scrape_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{server.port}"]}]
    job["authorization"]["credentials_file"] = "token"
    (tmp_path / "token").write_text(TOKEN)
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    promtool, port = program("promtool"), free_port()
    subprocess.run([promtool, "check", "config", tmp_path / "prometheus.yml"], check=True)

    server.send(run_spans(time.time(), lies=True, task_type='say "hi"'))
    with process(
        program("prometheus"),
        f"--config.file={tmp_path / 'prometheus.yml'}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ):

        def firing():
            reply = ask(port, "GET", "/api/v1/alerts")
            alerts = json.loads(reply.body)["data"]["alerts"] if reply.status == 200 else []
            return [alert["labels"] for alert in alerts if alert["state"] == "firing"]

        [labels] = eventually(firing)
    assert (labels["alertname"], labels["task_type"]) == ("AgentFalseClaim", 'say "hi"')
    metrics = server.ask("GET", "/metrics").body
    subprocess.run([promtool, "check", "metrics"], input=metrics, check=True)
    for word in (shipped / "rules.yml").read_text(encoding="utf-8").replace("(", " ").split():
        if word.startswith("spangate_"):
            assert word.partition("{")[0].partition("[")[0].encode() in metrics
