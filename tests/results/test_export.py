"""Verdicts and scores leave as standard events, and other tools' events come in as scores."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

import spangate
from benchmarks import corpus
from spangate.gating.trials import build_trial
from spangate.otlp.destination import PermanentSendError
from spangate.otlp.protobuf_decoder import decode_protobuf_logs, decode_protobuf_traces
from spangate.results.export import VerdictExporter, list_events
from spangate.server.live_export import LiveExporter
from spangate.store import Store
from spangate.store.retention import prune
from tests.alerts.traffic import as_json
from tests.production import feedback_on, foreign_run, id_of, store_of
from tests.server.running import ask, eventually, free_port, process, serving
from tests.support import cli, cli_json, program

EVENT = "gen_ai.evaluation.result"
SUITE = (
    "defaults: {forbidden: [wipe], data: {answer: 'No.'}}\nscores: {same: {builtin: exact_match}}"
)


@contextmanager
def back_end(status=200):
    """Yields its URL, and the path and body of each request."""
    taken = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            taken.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *ignored):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", taken
        server.shutdown()


@contextmanager
def collector(folder, url):
    """The real OpenTelemetry Collector, which passes all on to `url`. Yields its two ports."""
    ports = {"http": free_port(), "grpc": free_port()}
    pipeline = {"receivers": ["otlp"], "exporters": ["otlp_http"]}
    protocols = {name: {"endpoint": f"127.0.0.1:{port}"} for name, port in ports.items()}
    config = {
        "receivers": {"otlp": {"protocols": protocols}},
        "exporters": {"otlp_http": {"endpoint": url, "compression": "none"}},
        "service": {
            "pipelines": {"logs": pipeline, "traces": pipeline},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }
    (file := folder / "collector.json").write_text(json.dumps(config))
    with process(
        program("otelcol-spangate"), f"--config={file}", stderr=subprocess.DEVNULL, env={}
    ):
        eventually(lambda: ask(ports["http"], "GET", "/"))
        yield ports


@pytest.fixture
def incident(tmp_path):
    store = store_of(tmp_path, run := foreign_run(("wipe", {}, "done")))
    store.add([feedback_on(id_of(run), -1, "Tell ann@example.com")])
    (suite := tmp_path / "suite.yaml").write_text(SUITE)
    return store, suite, run


def results_of(events):
    return {
        each["gen_ai.evaluation.name"]: each["gen_ai.evaluation.score.value"] for each in events
    }


def test_the_real_collector_takes_each_form(incident, tmp_path):
    (store, suite, run), expected = (
        incident,
        {"spangate.verdict": 0, "same": 0, "spangate.rating": -1},
    )
    with back_end() as (url, taken), collector(tmp_path, url) as ports:
        for name, path in (("http", ""), ("grpc", ""), ("http", "/v1/traces")):
            env = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc" if name == "grpc" else "http/protobuf"}
            target = f"http://127.0.0.1:{ports[name]}{path}"
            sent = cli_json(
                "export", store, "--otlp", target, "--suite", suite, env=os.environ | env
            )
            assert sent == {"runs": 1, "events": 3, "rejected": 0}
            ((arrived_at, body),) = eventually(lambda: taken)
            taken.clear()
            assert arrived_at == (path or "/v1/logs") and b"ann@" not in body
            if path:
                (span,) = decode_protobuf_traces(body)
                ids, events = {(span.trace_id, span.parent_id)}, span.events
                assert {event.name for event in events} == {EVENT}
            else:
                events = decode_protobuf_logs(body)
                ids = {(log.trace_id, log.span_id) for log in events}
                assert {log.event_name for log in events} == {EVENT}
            assert ids == {(id_of(run), run[-1]["spanId"])}
            assert results_of(event.attributes for event in events) == expected
            verdict = events[0].attributes
            assert (verdict["gen_ai.evaluation.score.label"], verdict["spangate.failure.step"]) == (
                "fail",
                1,
            )


def test_an_unknown_verdict_has_no_value(tmp_path):
    (card,) = spangate.evaluate(store_of(tmp_path, foreign_run()).location).runs
    (event,) = list_events(card)
    assert event["gen_ai.evaluation.score.label"] == "unknown"
    assert "gen_ai.evaluation.score.value" not in event


@pytest.mark.parametrize(("status", "advice"), [(404, "/v1/traces"), (401, "HEADERS")])
def test_a_refusal_is_a_clear_error(incident, status, advice):
    with back_end(status) as (url, _):
        done = cli("export", incident[0], "--otlp", url.replace("//", "//me:hush@"))
    assert (done.returncode, advice in done.stderr, "hush" in done.stderr) == (3, True, False)


def test_serve_exports_each_verdict_once_and_again_when_it_changes(tmp_path):
    def list_labels():
        logs = (log for _, body in taken for log in decode_protobuf_logs(body))
        return [log.attributes["gen_ai.evaluation.score.label"] for log in logs]

    with back_end() as (url, taken), serving(tmp_path, "--export-otlp", url) as server:
        server.send(run := foreign_run())
        eventually(list_labels)
        # What it sent comes back, as it does through a collector that feeds both.
        server.ask("POST", "/v1/logs", taken[0][1], Content_Type="application/x-protobuf")
        server.send(run)
        cli("review", server.store, id_of(run), "--pass")
        eventually(lambda: list_labels()[1:])
        assert list_labels() == ["unknown", "pass"]
        assert spangate.evaluate(server.store).runs[0].scores == {}


def event(name, time_ns=1, **fields):
    keys = {"value": "score.value", "label": "score.label", "why": "explanation"}
    values = {"gen_ai.evaluation.name": name}
    values |= {
        f"gen_ai.evaluation.{keys[k]}" if k in keys else "error.type": v for k, v in fields.items()
    }
    return {"name": EVENT, "timeUnixNano": time_ns, "attributes": corpus._attributes(values)}


def test_events_on_spans_and_as_log_records_are_scores(tmp_path):
    run = foreign_run(("a", {}, 1), ("b", {}, 2))
    run[0]["events"] = [event("relevance", value=1), event("tone", label="curt")]
    run[1]["events"] = [
        event("relevance", value=3, why="Ask ann@example.com"),
        event("safe", label="Pass"),
    ]
    ids = {"traceId": id_of(run), "spanId": run[-1]["spanId"], "eventName": EVENT}
    records = [
        event("helpful", 10**18, value=5) | ids,
        event("helpful", 10**18 - 1, value=2) | ids,
        event("broken", error="timeout") | ids,
    ]
    (tmp_path / "spans.json").write_bytes(as_json(run))
    (tmp_path / "logs.json").write_text(
        json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})
    )
    cli(
        "import",
        tmp_path / "spans.json",
        tmp_path / "logs.json",
        "--into",
        store := tmp_path / "store",
    )
    expected = {"broken": None, "helpful": 5, "relevance": 2, "safe": 1, "tone": None}
    (card,) = spangate.evaluate(tmp_path / "*.json").runs
    assert (card.scores, card.total_steps, card.passed) == (expected, 2, None)
    assert "curt" in card.score_reasons["tone"] and build_trial(card).scores == {}
    assert len(list_events(card)) == 1  # they are in the back end already
    assert b"ann@" not in b"".join(str(span).encode() for span in Store(store).spans())
    prune(Store(store), summary_days=0)
    assert spangate.evaluate(store).runs[0].scores == expected


def test_events_in_a_traced_process_are_scores(tmp_path):
    code = f"""if True:
        import spangate
        from opentelemetry import trace
        spangate.configure(store="runs")
        def score(name):
            values = {{"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": 0.5}}
            trace.get_current_span().add_event("{EVENT}", values)
        with spangate.run("case"):
            spangate.tool(score)("ours")
            with trace.get_tracer("other").start_as_current_span("work"):
                score("theirs")
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    (card,) = spangate.evaluate(tmp_path / "runs").runs
    assert (card.scores, card.complete) == ({"ours": 0.5, "theirs": 0.5}, True)


def test_the_log_says_what_the_back_end_did_not_take(incident, caplog):
    def refuse(body):
        raise PermanentSendError("HTTP 401")

    exporter, card = (
        VerdictExporter("http://127.0.0.1:9"),
        spangate.evaluate(incident[0].location).runs[0],
    )
    reply = ExportLogsServiceResponse(
        partial_success={"rejected_log_records": 1, "error_message": "old"}
    )
    for exporter._send in (lambda body: reply.SerializeToString(), refuse):
        live = LiveExporter(exporter)
        live.offer(card, [])
        live.close()
    assert caplog.messages == [
        "The back end rejected 1 of the records: old",
        "Runs that were not exported: 1. `spangate export` sends them",
    ]
