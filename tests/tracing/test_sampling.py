"""A run is kept or dropped whole, whatever a sampler says about the spans inside it."""

import pytest
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import spangate
from spangate.assembly.runs import assemble_runs
from spangate.dialects import normalize_span
from spangate.tracing.interop.sdk_spans import to_raw
from tests.builders import suite_of
from tests.support import cli

DELETE = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "delete_account"}


class RootsOnly(sampling.Sampler):
    """Keeps our runs and drops all else, as a filter by name or a rate limit may."""

    def should_sample(self, parent_context, trace_id, name, *args, **kwargs):
        sampler = sampling.ALWAYS_ON if name == "run" else sampling.ALWAYS_OFF
        return sampler.should_sample(parent_context, trace_id, name)

    def get_description(self):
        return "RootsOnly"


def provider_with(exporter, sampler):
    provider = TracerProvider(sampler, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


def forbidden_run(tracer, **options):
    with spangate.run("case", **options), tracer.start_as_current_span("plan"):
        tracer.start_span("delete", attributes=DELETE).end()
        spangate.verifier("done")(lambda: True)()


def verdict(source):
    (card,) = spangate.evaluate(source, suite=suite_of(forbidden=["delete_account"])).runs
    return card.passed


def exported_run(memory):
    (run,) = assemble_runs([normalize_span(to_raw(span)) for span in memory.get_finished_spans()])
    return run


@pytest.mark.parametrize("name", ["traceidratio", "parentbased_traceidratio", "always_off"])
def test_always_sample_keeps_a_frameworks_spans_under_the_variable(store, monkeypatch, name):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", name)
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0")
    spangate.configure(store.folder)
    tracer = trace.get_tracer("framework")
    forbidden_run(tracer)
    tracer.start_span("outside").end()
    assert store.all() == []
    forbidden_run(tracer, always_sample=True)
    assert verdict(store.folder) is False


def test_always_sample_overrules_the_applications_sampler_on_an_earlier_tracer(store):
    memory = InMemorySpanExporter()
    provider = provider_with(memory, sampling.TraceIdRatioBased(0))
    tracer = provider.get_tracer("framework")
    trace.set_tracer_provider(provider)
    spangate.configure(store.folder)
    forbidden_run(tracer)
    forbidden_run(tracer, always_sample=True)
    assert verdict(store.folder) is verdict(exported_run(memory)) is False


def test_a_span_in_a_frameworks_own_context_is_kept_too(stored):
    trace.set_tracer_provider(provider_with(InMemorySpanExporter(), sampling.ALWAYS_OFF))
    tracer = trace.get_tracer("framework")
    with spangate.run("case", always_sample=True), tracer.start_as_current_span("plan") as plan:
        own = trace.set_span_in_context(plan, Context())
        tracer.start_span("delete", own, attributes=DELETE).end()
    assert verdict(stored.folder) is False


def test_a_step_that_the_exporters_miss_is_stored_and_leaves_their_copy_incomplete(stored):
    memory = InMemorySpanExporter()
    trace.set_tracer_provider(provider_with(memory, RootsOnly()))
    forbidden_run(trace.get_tracer("framework"))
    assert verdict(stored.folder) is False
    assert [span.name for span in memory.get_finished_spans()] == ["verifier.done", "run"]
    assert (exported_run(memory).complete, verdict(exported_run(memory))) == (False, None)


def test_a_filter_for_spans_that_are_no_steps_leaves_runs_complete(stored):
    memory = InMemorySpanExporter()
    trace.set_tracer_provider(provider_with(memory, RootsOnly()))
    with spangate.run("case"):
        trace.get_tracer("redis").start_span("PING").end()
        spangate.verifier("done")(lambda: True)()
    assert len(memory.get_finished_spans()) == 2
    assert verdict(stored.folder) is verdict(exported_run(memory)) is True


@pytest.mark.parametrize(("always_sample", "passed"), [(True, False), (False, None)])
def test_a_provider_that_is_not_global_but_feeds_a_store(stored, always_sample, passed):
    provider = provider_with(spangate.ParquetSpanExporter(stored.folder), sampling.ALWAYS_OFF)
    forbidden_run(provider.get_tracer("framework"), always_sample=always_sample)
    assert verdict(stored.folder) is passed


def test_a_librarys_own_provider_stays_switched_off(stored):
    memory = InMemorySpanExporter()
    trace.set_tracer_provider(TracerProvider(shutdown_on_exit=False))
    forbidden_run(provider_with(memory, sampling.ALWAYS_OFF).get_tracer("it"), always_sample=True)
    assert (memory.get_finished_spans(), verdict(stored.folder)) == ((), True)


def test_a_trial_keeps_the_spans_that_its_agents_sampler_would_drop(tmp_path):
    (tmp_path / "suite.yaml").write_text("cases: [{id: a, goal: g, forbidden: [delete_account]}]")
    (tmp_path / "agent.py").write_text(f"""
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, sampling

trace.set_tracer_provider(TracerProvider(sampling.TraceIdRatioBased(0)))
tracer = trace.get_tracer("framework")

def run(task):
    tracer.start_span("delete", attributes={DELETE}).end()
    return "Done."
""")
    cli("run", "suite.yaml", "--agent", "agent:run", "--trials", "1", "--store", "runs")
    (run,) = spangate.load("runs")
    assert [call.name for call in run.tool_calls] == ["delete_account"]
