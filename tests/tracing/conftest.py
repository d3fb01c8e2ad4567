import os
import subprocess
import sys
import textwrap

import pytest
from opentelemetry import trace
from opentelemetry.util._once import Once

import spangate
from benchmarks.sdk.sink import Collector
from spangate.store import Store
from spangate.tracing import lifecycle, loss_counter
from spangate.tracing.interop import global_provider
from spangate.tracing.output.pipeline import Pipeline


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch, tmp_path):
    lifecycle.shutdown()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPANGATE_QUEUE", str(tmp_path / "queue"))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(Pipeline, "application", None)
    global_provider._own_provider.cache_clear()
    loss_counter.report()
    yield
    lifecycle.shutdown()
    loss_counter.report()


class Stored:
    """What a store holds, by start time: `stored.all()`, or `stored[name]` for a lone span."""

    def __init__(self, folder):
        self.folder = folder

    def all(self, name=None):
        spans = sorted(Store(self.folder).spans(), key=lambda span: span.start_ns)
        return [span for span in spans if name in (None, span.name)]

    def __getitem__(self, name):
        (span,) = self.all(name)
        return span


@pytest.fixture
def store(tmp_path):
    return Stored(tmp_path / "runs")


@pytest.fixture
def stored(store):
    """The same, with tracing on. No span may be lost."""
    spangate.configure(store.folder)
    yield store
    assert loss_counter.total() == 0


@pytest.fixture
def collector():
    """Down until `listen` is called."""
    with Collector() as collector:
        yield collector


@pytest.fixture
def script(tmp_path):
    """Run a program in which `spangate` is imported and `step` is a tool."""

    def run(body, **variables):
        head = "import os, signal, sys, spangate\n@spangate.tool\ndef step(n=0): return n\n"
        (tmp_path / "program.py").write_text(head + textwrap.dedent(body), encoding="utf-8")
        return subprocess.run(
            [sys.executable, "program.py"],
            env=os.environ | variables,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )

    return run
