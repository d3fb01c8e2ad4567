"""The metrics that Prometheus scrapes. Every label has a bounded number of values."""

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
from spangate.otlp.destination import Signal
from spangate.otlp.receiver import IngestResult, RequestError
from spangate.report.display import clip
from spangate.scoring.card import Card
from spangate.scoring.judge import JudgeReport
from spangate.server.live_grader import LiveGrader

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"

_MAX_LABEL_VALUES: Final = 50
_MAX_LABEL_CHARS: Final = 80
_OTHER_VALUE: Final = "(other)"
_JOBS: Final = ("grading", "judging", "upkeep", "webhook", "export")
_STEP_BUCKETS: Final = (2, 5, 10, 15, 20, 30, 50, 100, 200, 500)
_DURATION_BUCKETS_S: Final = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 900, 3600)
_OUTCOMES_BY_STATUS: Final = {400: "invalid", 413: "too_large", 415: "invalid", 503: "unavailable"}

_Series = tuple[Any, ...]  # a counter, followed by its label values


class PrometheusMetrics(Collector):
    """Counts requests, background jobs and graded runs, and reads gauges from the live grader."""

    def __init__(self, live: LiveGrader) -> None:
        self._live = live
        self._registry = registry = CollectorRegistry()
        self._task_types, self._tools, self._scores = _LabelValues(), _LabelValues(), _LabelValues()
        self._overcounts = defaultdict[_Series, float](float)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(name, description, labels, "spangate", registry=registry)

        def histogram(name: str, description: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(
                name, description, ["task_type"], "spangate", registry=registry, buckets=buckets
            )

        self._requests = counter("requests", "Export requests.", "protocol", "outcome")
        self._received = counter("spans_received", "Spans stored, including resent ones.", "signal")
        self._rejected = counter("spans_rejected", "Invalid spans in accepted requests.")
        self._job_failures = counter("job_failures", "Failed attempts at background work.", "task")
        self._job_cpu = counter("job_cpu_seconds", "CPU time of background work.", "task")
        self._runs = counter("runs", "Runs graded.", "task_type")
        self._verdicts = counter("verdicts", "Runs that passed or failed.", "task_type", "verdict")
        self._ratings = counter("ratings", "Runs that a user rated.", "task_type", "rating")
        self._findings = counter("findings", "Runs with a finding of this code.", "code")
        self._tool_calls = counter("tool_calls", "Tool calls.", "tool")
        self._tool_errors = counter("tool_errors", "Tool calls that failed.", "tool", "error_code")
        self._tokens = counter("tokens", "Tokens used.", "task_type", "kind")
        self._cost = counter("cost_dollars", "The cost of runs whose cost is known.", "task_type")
        by_score = ("task_type", "score")
        self._scored = counter("scored_runs", "Runs in which a score is known.", *by_score)
        self._unscored = counter("unscored_runs", "Runs in which a score is unknown.", *by_score)
        self._score_sum = counter("score_sum", "The sum of a score's values above 0.", *by_score)
        self._negative_sum = counter("score_negative_sum", "The same below 0, negated.", *by_score)
        self._judge_calls = counter("judge_calls", "Calls of the judge.", "outcome")
        self._judge_tokens = counter("judge_tokens", "Tokens that the judge used.", "kind")
        self._judge_cost = counter("judge_cost_dollars", "The judge's cost, where it is known.")
        self._steps = histogram("run_steps", "Steps per run.", _STEP_BUCKETS)
        self._duration = histogram("run_duration_seconds", "Time per run.", _DURATION_BUCKETS_S)

        # A series that first appears with the value 1 shows no increase, so these start at 0.
        for job in _JOBS:
            self._job_failures.labels(job)
        for protocol in ("http", "grpc"):
            for outcome in ("ok", *_OUTCOMES_BY_STATUS.values()):
                self._requests.labels(protocol, outcome)
        self._received.labels("traces")

    def render(self) -> bytes:
        """Return all metrics in Prometheus's text format."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Yield the gauges. The registry calls this at every scrape."""
        live = self._live
        counts = defaultdict(int, {(code, "", "", ""): 0 for code in ALERT_CODES})
        for alert in live.alerts:
            task_type, tool = self._task_types.limit(alert.task_type), self._tools.limit(alert.tool)
            counts[alert.code, task_type, tool, self._scores.limit(alert.score or None)] += 1
        names = ["code", "task_type", "tool", "score"]
        firing = GaugeMetricFamily("spangate_alerts_firing", "Alerts that fire.", labels=names)
        for labels, count in counts.items():
            firing.add_metric(labels if labels[-1] else labels[:-1], count)
        yield firing
        yield GaugeMetricFamily(
            "spangate_traces_waiting", "Traces not yet graded.", live.pending_traces
        )
        yield GaugeMetricFamily("spangate_loading", "1 while the store is read.", live.is_loading)

    def count_export(self, protocol: str, signal: Signal, result: IngestResult) -> None:
        """Count an accepted export request and its spans."""
        self._requests.labels(protocol, "ok").inc()
        self._received.labels(signal).inc(result.stored)
        self._rejected.inc(result.rejected)

    def count_error(self, protocol: str, error: RequestError) -> None:
        """Count a rejected export request."""
        self._requests.labels(protocol, _OUTCOMES_BY_STATUS[error.status]).inc()

    def count_judging(self, report: JudgeReport) -> None:
        """Count the judge's calls for one batch of runs."""
        self._judge_calls.labels("ok").inc(report.calls - report.failed_calls)
        self._judge_calls.labels("failed").inc(report.failed_calls)
        self._judge_calls.labels("skipped").inc(report.skipped_calls)
        self._judge_tokens.labels("input").inc(report.input_tokens or 0)
        self._judge_tokens.labels("output").inc(report.output_tokens or 0)
        self._judge_cost.inc(report.cost_usd or 0)

    @contextmanager
    def track_job(self, job: str) -> Iterator[None]:
        """Count the CPU time of the block, and a failure if it raises."""
        started = time.thread_time()
        try:
            with self._job_failures.labels(job).count_exceptions():
                yield
        finally:
            self._job_cpu.labels(job).inc(time.thread_time() - started)

    def count_run(self, card: Card, replaced: list[Card]) -> None:
        """Count a run in place of its earlier cards.

        A counter cannot fall. What a late span takes back, such as a pass, is subtracted from that
        counter's next increase instead, so that no run stays counted twice.
        """
        # Also used for the earlier cards: a run whose label came late must not count under both.
        task_type = self._task_types.limit(card.labels.get("task_type"))
        for old in replaced:
            for series, amount in self._list_amounts(old, task_type).items():
                self._overcounts[series] += amount
        for series, amount in self._list_amounts(card, task_type).items():
            increase = amount - self._overcounts.pop(series, 0)
            if increase > 0:
                _get_child_counter(*series).inc(increase)
            elif increase < 0:
                self._overcounts[series] = -increase
        if not replaced and card.total_steps is not None:
            self._steps.labels(task_type).observe(card.total_steps)
        if not replaced and card.duration_s is not None:
            self._duration.labels(task_type).observe(card.duration_s)

    def _list_amounts(self, card: Card, task_type: str) -> dict[_Series, float]:
        """Return what this card adds to each series."""
        verdict = "passed" if card.passed else "failed"
        amounts = defaultdict[_Series, float](float)
        amounts[self._runs, task_type] = 1
        amounts[self._verdicts, task_type, verdict] = card.passed is not None
        if card.rating is not None:
            amounts[self._ratings, task_type, "bad" if card.rating < 0 else "good"] = 1
        amounts[self._cost, task_type] = card.cost_usd or 0
        amounts[self._tokens, task_type, "input"] = card.input_tokens or 0
        amounts[self._tokens, task_type, "output"] = card.output_tokens or 0
        for finding in card.findings:
            amounts[self._findings, finding.code] = 1
        for tool, calls in card.calls_by_tool.items():
            amounts[self._tool_calls, self._tools.limit(tool)] += calls
        for tool, code in card.tool_errors:
            amounts[self._tool_errors, self._tools.limit(tool), code or ""] += 1
        for name, value in card.scores.items():
            labels = task_type, self._scores.limit(name)
            for counter, amount in (
                (self._scored, value is not None),
                (self._unscored, value is None),
                (self._score_sum, max(value or 0, 0)),
                (self._negative_sum, max(-(value or 0), 0)),  # apart, as a counter cannot fall
            ):
                _get_child_counter(counter, *labels)  # so that a sum of 0 is not a missing series
                amounts[(counter, *labels)] += amount
        return amounts


class _LabelValues:
    """Bounds the values of one label: the first few keep their names, and the rest share one."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def limit(self, value: str | None) -> str:
        if not value:
            return ""
        if value not in self._names and len(self._names) < _MAX_LABEL_VALUES:
            self._names[value] = clip(value, _MAX_LABEL_CHARS)
        return self._names.get(value, _OTHER_VALUE)


@cache
def _get_child_counter(counter: Counter, *labels: str) -> Counter:
    return counter.labels(*labels)  # cached, as this takes longer than the rest of counting a run
