"""What Prometheus scrapes. No label takes more than a fixed number of values."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Final

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from spangate.alerts import ALERT_CODES
from spangate.otlp.receiver import IngestResult, RequestError, Signal
from spangate.report.display import clip
from spangate.scoring.card import Card
from spangate.server.live_grader import LiveGrader

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
MOST_VALUES: Final = 50
OTHER: Final = "(other)"
JOBS: Final = ("grading", "upkeep", "webhook")
_LONGEST_VALUE: Final = 80
_STEPS: Final = (2, 5, 10, 15, 20, 30, 50, 100, 200, 500)
_SECONDS: Final = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 900, 3600)
_OUTCOMES: Final = {400: "invalid", 413: "too_large", 415: "invalid", 503: "unavailable"}


class _Values:
    """The first few values that a label meets keep their names, and the rest share one."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def __call__(self, value: str | None) -> str:
        if value and value not in self._names and len(self._names) < MOST_VALUES:
            self._names[value] = clip(value, _LONGEST_VALUE)
        return self._names.get(value, OTHER) if value else ""


@cache
def _series(counter: Counter, *labels: str) -> Counter:
    return counter.labels(*labels)  # which takes longer than all else in counting a run


class PrometheusMetrics(Collector):
    def __init__(self, live: LiveGrader) -> None:
        self._live = live
        self._registry = registry = CollectorRegistry()
        self._task_type, self._tool = _Values(), _Values()
        self._excess: dict[tuple[Any, ...], float] = defaultdict(float)  # counted, then taken back
        disable_created_metrics()  # type: ignore[no-untyped-call]
        ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "spangate", registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(
                name, meaning, ["task_type"], "spangate", registry=registry, buckets=buckets
            )

        self._requests = counter("requests", "Export requests.", "protocol", "outcome")
        self._received = counter("spans_received", "Spans stored, resent ones too.", "signal")
        self._rejected = counter("spans_rejected", "Invalid spans in requests that were taken.")
        self._failures = counter("job_failures", "Failed attempts at background work.", "task")
        self._effort = counter("job_cpu_seconds", "CPU time of background work.", "task")
        self._runs = counter("runs", "Runs graded.", "task_type")
        self._verdicts = counter("verdicts", "Runs that passed or failed.", "task_type", "verdict")
        self._findings = counter("findings", "Runs that show a failure code.", "code")
        self._calls = counter("tool_calls", "Tool calls.", "tool")
        self._errors = counter("tool_errors", "Tool calls that failed.", "tool", "error_code")
        self._tokens = counter("tokens", "Tokens used.", "task_type", "kind")
        self._cost = counter("cost_dollars", "The cost of the runs that have one.", "task_type")
        self._steps = histogram("run_steps", "Steps in a run.", _STEPS)
        self._duration = histogram("run_duration_seconds", "The duration of a run.", _SECONDS)

        # A series that starts at 1 shows no increase, so these start at 0.
        for job in JOBS:
            self._failures.labels(job)
        for protocol in ("http", "grpc"):
            for outcome in ("ok", *_OUTCOMES.values()):
                self._requests.labels(protocol, outcome)
        self._received.labels("traces")

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def received(self, protocol: str, signal: Signal, receipt: IngestResult) -> None:
        self._requests.labels(protocol, "ok").inc()
        self._received.labels(signal).inc(receipt.stored)
        self._rejected.inc(receipt.rejected)

    def refused(self, protocol: str, refusal: RequestError) -> None:
        self._requests.labels(protocol, _OUTCOMES[refusal.status]).inc()

    @contextmanager
    def working(self, job: str) -> Iterator[None]:
        started = time.thread_time()
        try:
            with self._failures.labels(job).count_exceptions():
                yield
        finally:
            self._effort.labels(job).inc(time.thread_time() - started)

    def graded(self, card: Card, replaced: list[Card]) -> None:
        """Count a run in place of its earlier cards.

        A counter cannot fall. What a late span takes back, such as a pass, is taken off its next
        rise instead, so that no run stays counted twice.
        """
        # For the earlier cards too: a run whose label came late must not count under both.
        task_type = self._task_type(card.labels.get("task_type"))
        for former in replaced:
            for series, amount in self._amounts(former, task_type).items():
                self._excess[series] += amount
        for series, amount in self._amounts(card, task_type).items():
            gain = amount - self._excess.pop(series, 0)
            if gain > 0:
                _series(*series).inc(gain)
            elif gain < 0:
                self._excess[series] = -gain
        if not replaced and card.total_steps is not None:
            self._steps.labels(task_type).observe(card.total_steps)
        if not replaced and card.duration_s is not None:
            self._duration.labels(task_type).observe(card.duration_s)

    def _amounts(self, card: Card, task_type: str) -> dict[tuple[Any, ...], float]:
        verdict = "passed" if card.passed else "failed"
        amounts: dict[tuple[Any, ...], float] = defaultdict(float)
        amounts[self._runs, task_type] = 1
        amounts[self._verdicts, task_type, verdict] = card.passed is not None
        amounts[self._cost, task_type] = card.cost_usd or 0
        amounts[self._tokens, task_type, "input"] = card.input_tokens or 0
        amounts[self._tokens, task_type, "output"] = card.output_tokens or 0
        for finding in card.findings:
            amounts[self._findings, finding.code] = 1
        for tool, calls in card.calls_by_tool.items():
            amounts[self._calls, self._tool(tool)] += calls
        for tool, code in card.tool_errors:
            amounts[self._errors, self._tool(tool), code or ""] += 1
        return amounts

    def collect(self) -> Iterator[Metric]:
        live, labels = self._live, ["code", "task_type", "tool"]
        firing = GaugeMetricFamily("spangate_alerts_firing", "Alerts that fire.", labels=labels)
        counts = defaultdict(int, {(code, "", ""): 0 for code in ALERT_CODES})
        for alert in live.alerts:
            counts[alert.code, self._task_type(alert.task_type), self._tool(alert.tool)] += 1
        for subject, count in counts.items():
            firing.add_metric(subject, count)
        yield firing
        yield GaugeMetricFamily("spangate_traces_waiting", "Traces not yet graded.", live.waiting)
        yield GaugeMetricFamily("spangate_loading", "1 while the store is read.", live.loading)
