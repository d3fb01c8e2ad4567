"""The shipped configurations in the real OpenTelemetry Collector, which `.ci/run` builds."""

import os
import re
import signal
import time
from contextlib import contextmanager

import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import spangate
from benchmarks.sdk.sink import Collector as Backend
from spangate.otlp.receiver import MAX_BODY_BYTES
from spangate.store import Store
from spangate.tracing.lifecycle import shutdown
from tests.alerts.traffic import as_json, run_spans
from tests.dialects.test_captures import FOLDERS
from tests.server.running import ask, eventually, free_port, process, serving
from tests.server.test_exporters import LOGGED, TOKEN, assert_arrives
from tests.support import ROOT, program

SHIPPED = ROOT / "collector-config"
BOTH = ["collector.yaml", "second-backend.yaml"]
JSON, PROTOBUF = "application/json", "application/x-protobuf"


class Deployment:
    """A Collector and `serve`, either of which can be stopped and started again."""

    def __init__(self, folder, files, backend):
        self.folder, self.files, self.backend = folder, files, backend
        self.log, self.store = folder / "collector.log", folder / "store"
        self.grpc, self.http, self.health, self.spangate = (free_port() for _ in range(4))
        (folder / "queue").mkdir()

    @contextmanager
    def collector(self):
        """Only the ports, and the pause between retries, differ from what is shipped."""
        changes = {
            "receivers::otlp::protocols::grpc::endpoint": f"127.0.0.1:{self.grpc}",
            "receivers::otlp::protocols::http::endpoint": f"127.0.0.1:{self.http}",
            "extensions::health_check::endpoint": f"127.0.0.1:{self.health}",
            "exporters::otlp_http/spangate::retry_on_failure::initial_interval": "200ms",
            "exporters::otlp_http/spangate::retry_on_failure::max_interval": "500ms",
            "service::telemetry::metrics::level": "none",
        }
        command = [program("otelcol-spangate")]
        command += [f"--config={SHIPPED / name}" for name in self.files]
        command += [f"--config=yaml:{key}: {value}" for key, value in changes.items()]
        env = {
            "COLLECTOR_QUEUE": str(self.folder / "queue"),
            "SPANGATE_ENDPOINT": f"http://127.0.0.1:{self.spangate}",
            "SPANGATE_TOKEN": TOKEN,
            "SECOND_BACKEND_ENDPOINT": self.backend.url,
        }
        with self.log.open("a") as log, process(*command, stderr=log, env=env) as child:
            eventually(
                lambda: child.poll() is not None or ask(self.health, "GET", "/").status == 200
            )
            assert child.poll() is None, self.log.read_text()
            yield child

    def serve(self):
        return serving(self.folder, token=TOKEN, port=self.spangate)

    def send(self, body, media, path="/v1/traces"):
        """As an exporter does, which tries again while the Collector is short of memory."""
        eventually(
            lambda: ask(self.http, "POST", path, body, {"Content-Type": media}).status == 200
        )

    def send_runs(self, count):
        runs = [run_spans(time.time(), steps=3) for _ in range(count)]
        for spans in runs:
            self.send(as_json(spans), JSON)
        return {span["spanId"] for spans in runs for span in spans}

    def await_failed_export(self):
        before = self.log.read_text().count("Will retry")
        eventually(lambda: self.log.read_text().count("Will retry") > before)

    def await_spans(self, span_ids):
        def arrived():
            assert "Dropping data" not in self.log.read_text()
            return span_ids <= {span.span_id for span in Store(self.store).spans()}

        eventually(arrived)
        assert not re.search(r"\t(warn|error)\t.*deprecated", self.log.read_text(), re.I)


@pytest.fixture(params=[BOTH[:1], BOTH], ids=["alone", "with_second_backend"])
def deployment(request, tmp_path):
    with Backend() as backend:
        yield Deployment(tmp_path, request.param, backend.listen())


def test_the_manifest_has_the_components_in_use_at_the_release_in_the_image():
    manifest = yaml.safe_load((SHIPPED / "builder.yaml").read_text(encoding="utf-8"))
    configs = [yaml.safe_load((SHIPPED / name).read_text(encoding="utf-8")) for name in BOTH]
    (release,) = re.findall(r"collector-contrib:(\S+)", (SHIPPED / "Dockerfile").read_text())
    for kind in ("receivers", "processors", "exporters", "extensions"):
        used = {
            name.split("/")[0].replace("_", "") for each in configs for name in each.get(kind, ())
        }
        built = [entry["gomod"].rpartition("/")[2].split() for entry in manifest[kind]]
        assert {module.removesuffix(kind[:-1]) for module, _ in built} == used
        assert {version for _, version in built} == {f"v{release}"}


def test_every_capture_arrives_whole(deployment):
    with deployment.serve() as server, deployment.collector():
        for folder in FOLDERS:
            deployment.send((folder / "trace.pb").read_bytes(), PROTOBUF)
        logs = (LOGGED / "logs.otlp.jsonl").read_bytes()
        for line in logs.splitlines():
            deployment.send(line, JSON, "/v1/logs")
        assert_arrives(server, FOLDERS, logs.count(b'"eventName"'))


def test_an_outage_of_serve_loses_nothing_and_counts_nothing_twice(deployment):
    with deployment.collector():
        with deployment.serve():
            sent = deployment.send_runs(5)
            deployment.await_spans(sent)
        sent |= deployment.send_runs(20)
        deployment.await_failed_export()
        with deployment.serve():
            deployment.await_spans(sent)
    assert [len(run.tool_calls) for run in spangate.load(deployment.store)] == [3] * 25


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_what_the_collector_has_acknowledged_outlives_it(deployment, how):
    with deployment.collector() as child:
        sent = deployment.send_runs(10)
        deployment.await_failed_export()
        sent |= deployment.send_runs(10)  # these are still in an unfinished batch
        child.send_signal(how)
        child.wait(60)
    deployment.log.unlink()
    with deployment.collector(), deployment.serve():
        deployment.await_spans(sent)
    assert [run.complete for run in spangate.load(deployment.store)] == [True] * 20


def test_a_backlog_of_large_spans_is_never_one_batch_that_serve_refuses(deployment):
    sent, size = set(), 19 * 2**20  # about the most that the Collector takes in one request
    with deployment.collector():
        for _ in range(MAX_BODY_BYTES // size + 2):
            request = ExportTraceServiceRequest()
            span = request.resource_spans.add().scope_spans.add().spans.add(name="large")
            span.trace_id, span.span_id = os.urandom(16), os.urandom(8)
            span.attributes.add(key="gen_ai.tool.description").value.string_value = "a" * size
            deployment.send(request.SerializeToString(), PROTOBUF)
            sent.add(span.span_id.hex())
    with deployment.serve() as server, deployment.collector():
        deployment.await_spans(sent)
        assert server.metric("spangate_requests_total", outcome="too_large") == 0


@pytest.mark.parametrize("deployment", [BOTH], indirect=True)
@pytest.mark.parametrize("port", ["http", "grpc"])
def test_the_second_back_end_gets_every_span_and_no_content(deployment, port, monkeypatch):
    monkeypatch.setenv("SPANGATE_QUEUE", str(deployment.folder / "sdk-queue"))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc" if port == "grpc" else "http/protobuf")
    planted = ExportTraceServiceRequest()
    scope = planted.resource_spans.add().scope_spans.add()
    span = scope.spans.add(trace_id=os.urandom(16), span_id=os.urandom(8), name="planted")
    link = span.links.add(trace_id=os.urandom(16), span_id=os.urandom(8))
    for holder in (planted.resource_spans[0].resource, scope.scope, span, span.events.add(), link):
        holder.attributes.add(key="note").value.string_value = "kitchen"

    with deployment.serve() as server, deployment.collector():
        spangate.configure(otlp=f"http://127.0.0.1:{getattr(deployment, port)}")
        try:
            with spangate.run("case", goal="Tidy the kitchen") as run:
                spangate.retrieval("search")(lambda query: ["kitchen"])("kitchen")
                run.finish("The kitchen is tidy")
            assert spangate.flush()
        finally:
            shutdown()
        deployment.send(planted.SerializeToString(), PROTOBUF)
        for folder in FOLDERS:
            deployment.send((folder / "trace.pb").read_bytes(), PROTOBUF)
        assert_arrives(server, [folder for folder in FOLDERS if folder != LOGGED])
        stored = {span.span_id for span in Store(deployment.store).spans()}
        eventually(lambda: stored <= {span.span_id for span in deployment.backend.spans()})

    (ours,) = [each for each in spangate.load(deployment.store) if each.run_id == run.run_id]
    assert (ours.goal, ours.answer) == ("Tidy the kitchen", "The kitchen is tidy")
    assert b"issue_refund" in deployment.backend.content()
    assert not re.search(b"jane|A-1001|kitchen|R-5001|broken", deployment.backend.content())
