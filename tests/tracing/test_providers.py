import json

import duckdb
import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import spangate
from spangate.dialects import normalize_span
from spangate.tracing.interop.sdk_spans import to_raw

SECRET = "ann@example.com"


@spangate.tool
def echo(text="a"):
    return text


def provider_with(exporter, processor=SimpleSpanProcessor, **options):
    provider = TracerProvider(shutdown_on_exit=False, **options)
    provider.add_span_processor(processor(exporter))
    return provider


def mixed_run(tracer):
    with spangate.run("case"), tracer.start_as_current_span("framework", attributes={"to": SECRET}):
        echo(SECRET)


@pytest.mark.parametrize("order", ["before", "after", "never"])
def test_spans_are_exchanged_whenever_the_provider_is_set(store, order, caplog):
    tracer, memory = trace.get_tracer("framework"), InMemorySpanExporter()
    if order == "before":
        trace.set_tracer_provider(provider_with(memory))
    spangate.configure(store.folder)
    if order == "after":
        tracer.start_span("early").end()
        assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        trace.set_tracer_provider(provider_with(memory))
    mixed_run(tracer)

    framework = store["framework"]
    assert (framework.parent_id, framework.case_id) == (store["case"].span_id, "case")
    assert store["echo"].parent_id == framework.span_id
    assert SECRET not in framework.attributes_json
    assert spangate.load(store.folder)[0].complete
    assert not caplog.records
    if order != "never":
        tool, foreign, root = memory.get_finished_spans()
        assert (tool.name, foreign.name, root.name) == ("tool.echo", "framework", "run")
        assert tool.parent.span_id == foreign.context.span_id
        assert SECRET not in tool.to_json()


def test_a_processor_can_be_added_to_the_placeholder_provider(stored):
    memory = InMemorySpanExporter()
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(memory))
    mixed_run(trace.get_tracer("framework"))
    assert len(memory.get_finished_spans()) == len(stored.all()) == 3


def test_the_providers_limits_do_not_damage_our_spans_and_it_gets_summaries(stored):
    memory = InMemorySpanExporter()
    limits = SpanLimits(max_attributes=2, max_attribute_length=8)
    trace.set_tracer_provider(provider_with(memory, span_limits=limits))
    with spangate.model(
        "m", model="gpt", input=[{"role": "user", "content": "hi " * 50}] * 100
    ) as m:
        m.set_usage(input_tokens=5)
    (span,) = memory.get_finished_spans()
    row = normalize_span(to_raw(span))
    assert (row.kind, row.model, row.input_tokens, row.input_cut) == ("model", "gpt", 5, True)
    assert len(row.input_json) < 3000
    assert len(stored["m"].input) == 100


def test_a_foreign_span_that_lost_attributes_makes_its_run_incomplete(stored):
    limits = SpanLimits(max_attributes=2)
    trace.set_tracer_provider(provider_with(InMemorySpanExporter(), span_limits=limits))
    attributes = {"a": 1, "gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    with spangate.run():
        trace.get_tracer("framework").start_span("chat", attributes=attributes).end()
    assert not spangate.load(stored.folder)[0].complete


def test_the_providers_sampler_decides_on_runs(stored):
    trace.set_tracer_provider(provider_with(InMemorySpanExporter(), sampler=ALWAYS_OFF))
    mixed_run(trace.get_tracer("framework"))
    with spangate.run("kept", always_sample=True):
        echo()
    assert [span.name for span in stored.all()] == ["kept", "echo"]


@pytest.mark.parametrize("processor", [SimpleSpanProcessor, BatchSpanProcessor])
@pytest.mark.parametrize("configured", [None, "runs", "elsewhere"])
def test_the_parquet_exporter_stores_each_span_once(store, processor, configured):
    provider = provider_with(spangate.ParquetSpanExporter("./runs"), processor)
    trace.set_tracer_provider(provider)
    if configured:
        spangate.configure(configured)
    mixed_run(provider.get_tracer("framework"))
    assert provider.force_flush()
    rows = duckdb.sql(f"select name from '{store.folder}/*.parquet' order by name").fetchall()
    provider.shutdown()
    assert rows == [("case",), ("echo",), ("framework",)]
    (run,) = spangate.load(store.folder)
    assert run.complete
    assert SECRET not in repr(store.all())


def test_the_parquet_exporter_works_on_a_provider_that_is_not_global(stored):
    provider = provider_with(spangate.ParquetSpanExporter(stored.folder))
    for text in ("a", "cut \ud83d", "b"):
        provider.get_tracer("framework").start_span("own", attributes={"text": text}).end()
    assert [span.attributes["text"] for span in stored.all()] == ["a", "cut \ufffd", "b"]


def test_the_redacting_exporter_cleans_every_part_of_a_foreign_span():
    memory = InMemorySpanExporter()
    resource = Resource({"owner": SECRET})
    provider = provider_with(spangate.RedactingSpanExporter(memory), resource=resource)
    tracer = provider.get_tracer("framework")
    link = trace.Link(trace.SpanContext(1, 1, True), {"by": SECRET})
    attributes = {"all": [SECRET], "password": "pw-demo", "n": 3, "long": json.dumps(["a " * 5000])}
    with (
        pytest.raises(ValueError, match=SECRET),
        tracer.start_as_current_span(SECRET, attributes=attributes, links=[link]) as span,
    ):
        span.add_event(SECRET, {"to": SECRET})
        raise ValueError(SECRET)
    (clean,) = memory.get_finished_spans()
    assert "ann@" not in clean.to_json()
    assert "pw-demo" not in clean.to_json()
    assert (clean.attributes["n"], len(clean.events), len(clean.links)) == (3, 2, 1)
    assert len(json.loads(clean.attributes["long"])[0]) < 3000
    assert clean.status.status_code is trace.StatusCode.ERROR


def test_the_redacting_exporter_leaves_our_spans_as_they_are(stored):
    direct, wrapped = InMemorySpanExporter(), InMemorySpanExporter()
    provider = provider_with(direct)
    provider.add_span_processor(SimpleSpanProcessor(spangate.RedactingSpanExporter(wrapped)))
    trace.set_tracer_provider(provider)
    for _ in range(50):
        with spangate.run("case", session="chat-1"), spangate.model("m", input=SECRET) as step:
            step.set_usage(input_tokens=1234, cached_tokens=5)
    exported = ([dict(s.attributes) for s in e.get_finished_spans()] for e in (direct, wrapped))
    assert next(exported) == next(exported)


@pytest.mark.parametrize("tier", ["summary", "meta"])
def test_foreign_spans_reach_our_collector_redacted(collector, tier):
    spangate.configure(otlp=collector.listen().url, export_payloads=tier)
    mixed_run(trace.get_tracer("framework"))
    assert spangate.flush()
    assert len(collector.spans()) == 3
    assert b"ann@" not in collector.content()


def test_a_collector_that_the_application_sends_to_gets_each_span_once(collector):
    spangate.configure(otlp=collector.listen().url)
    provider = provider_with(OTLPSpanExporter(f"{collector.url}/v1/traces"), BatchSpanProcessor)
    trace.set_tracer_provider(provider)
    mixed_run(provider.get_tracer("framework"))
    assert spangate.flush()
    provider.shutdown()
    assert sorted(span.name for span in collector.spans()) == ["framework", "run", "tool.echo"]


def test_an_exporter_for_another_path_on_the_same_host_does_not_silence_ours(collector):
    spangate.configure(otlp=collector.listen().url)
    trace.set_tracer_provider(provider_with(OTLPSpanExporter(f"{collector.url}/other/v1/traces")))
    echo()
    assert spangate.flush()
    assert sorted(path for path, _ in collector.requests) == ["/other/v1/traces", "/v1/traces"]


def test_the_applications_exporters_get_our_events_and_links(stored):
    memory = InMemorySpanExporter()
    trace.set_tracer_provider(provider_with(memory))
    with spangate.tool("pay") as step:
        step.add_event("retry", {"to": SECRET, "nested": {"a": 1}}, timestamp=17)
        step.add_link(trace.SpanContext(0xABC, 0xDEF, True), {"why": "batch"})
    (span,) = memory.get_finished_spans()
    assert [(e.name, e.timestamp, e.attributes["nested"]) for e in span.events] == [
        ("retry", 17, '{"a":1}')
    ]
    assert [(k.context.span_id, dict(k.attributes)) for k in span.links] == [
        (0xDEF, {"why": "batch"})
    ]
    assert SECRET not in span.to_json()


def test_a_provider_that_replaces_its_default_processor_keeps_it(stored):
    class LikePhoenix(TracerProvider):
        def add_span_processor(self, processor):
            self.shutdown()
            super().add_span_processor(processor)

    provider, memory = LikePhoenix(shutdown_on_exit=False), InMemorySpanExporter()
    TracerProvider.add_span_processor(provider, SimpleSpanProcessor(memory))
    trace.set_tracer_provider(provider)
    echo()
    assert len(memory.get_finished_spans()) == 1


@pytest.mark.parametrize(
    ("name", "removal"),
    [
        ("_TRACER_PROVIDER", "trace.__class__ = without('_TRACER_PROVIDER')"),
        ("_set_tracer_provider", "trace.__class__ = without('_set_tracer_provider')"),
        ("_SUPPRESS_INSTRUMENTATION_KEY", "del context._SUPPRESS_INSTRUMENTATION_KEY"),
        ("_agnosticcontextmanager", "sys.modules['opentelemetry.util._decorator'] = None"),
        ("_active_span_processor", "hide(provider, '_active_span_processor')"),
        ("_span_processors", "hide(provider._active_span_processor, '_span_processors')"),
        ("_endpoint", "hide(exporter, '_endpoint')"),
    ],
)
def test_tracing_goes_on_without_a_private_name(script, store, collector, name, removal):
    body = f"""
        def hiding(base, name):
            def read(self, wanted):
                if wanted == name and sys._getframe(1).f_globals["__name__"].startswith("spangate"):
                    raise AttributeError(name)
                return base.__getattribute__(self, wanted)
            members = {{"__getattribute__": read, "__module__": base.__module__}}
            return type(base.__name__, (base,), members)

        def without(name): return hiding(type(sys), name)
        def hide(owner, name): owner.__class__ = hiding(type(owner), name)

        from opentelemetry import context, trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider, export

        provider, exporter = TracerProvider(), OTLPSpanExporter()
        provider.add_span_processor(export.SimpleSpanProcessor(exporter))
        for module in [each for each in sys.modules if each.startswith("spangate")]:
            del sys.modules[module]
        {removal}
        import spangate
        spangate.configure("runs")
        trace.set_tracer_provider(provider)
        with spangate.run(), provider.get_tracer("framework").start_as_current_span("plan"):
            spangate.tool("step")(print)()
        spangate.flush()
    """
    done = script(body, OTEL_EXPORTER_OTLP_ENDPOINT=collector.listen().url)
    assert (done.returncode, done.stderr.count(f"has no {name},")) == (0, 1), done.stderr
    assert [span.name for span in store.all()] == ["run", "plan", "step"]
    assert {span.name for span in collector.spans()} == {"run", "plan", "tool.step"}
