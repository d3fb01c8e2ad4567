"""Live grading, Prometheus counters and store maintenance, step by step on a fake clock."""

import random
import time

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

import spangate
from benchmarks import corpus
from spangate.alerts import find_alerts
from spangate.readers.registry import read_spans
from spangate.redaction import get_default_redactor
from spangate.server.live_grader import LiveGrader
from spangate.server.maintenance import RetentionPeriods, StoreMaintainer
from spangate.server.prometheus import PrometheusMetrics
from spangate.sources.erasure_plan import plan_erasure
from spangate.store import Store
from spangate.store.retention import prune
from tests.alerts.traffic import HOUR, NOW, cards, normalize_spans, run_spans
from tests.support import CAPTURES


class SteppedServer:
    def __init__(self, folder):
        self.now, self.store = NOW, Store(folder, create=True)
        self.journal = self.store.journal()
        self.restart()

    def restart(self, **options):
        self.live = LiveGrader(self.store, clock=lambda: self.now, **options)
        self.metrics = PrometheusMetrics(self.live)
        self.catch_up()

    def catch_up(self):
        while self.live.step(self.metrics.count_run):
            pass
        self.live.check_alerts()

    def after(self, seconds, spans=()):
        self.now += seconds
        self.journal.extend(normalize_spans(spans))
        self.catch_up()
        return self.live.get_cards()

    def counted(self, name, **labels):
        families = text_string_to_metric_families(self.metrics.render().decode())
        samples = [s for family in families for s in family.samples if s.name == f"spangate_{name}"]
        return sum(s.value for s in samples if labels.items() <= s.labels.items())


@pytest.fixture
def server(tmp_path):
    made = SteppedServer(tmp_path)
    with made.journal:
        yield made


def test_a_run_is_graded_when_it_ends(server):
    *steps, root = corpus.trace(0, start_ns=NOW * 10**9)
    assert server.after(1, steps) == []
    version = server.live.version
    assert (server.after(30), server.live.version, server.live.pending_traces) == ([], version, 1)
    [card] = server.after(1, [root])
    assert (card.complete, card.total_steps, server.live.pending_traces) == (True, 11, 0)
    assert server.live.version != version


def test_a_run_that_goes_quiet_is_graded_as_incomplete_even_across_a_restart(server):
    server.after(0, run_spans(NOW)[:-1])
    server.restart()
    assert server.after(50) == []
    [card] = server.after(11)
    assert (card.complete, card.passed) == (False, None)


def test_a_run_that_never_goes_quiet_is_graded_in_the_end(server):
    steps = run_spans(NOW, steps=12)
    assert [len(server.after(50, [step])) for step in steps[:8]] == [0] * 6 + [1] * 2


def test_only_a_run_that_arrives_during_loading_counts_as_new(server):
    server.after(0, run_spans(NOW))
    live, spans, news = LiveGrader(server.store, clock=lambda: NOW), run_spans(NOW), []
    server.journal.extend(normalize_spans(spans))
    while live.step(lambda card, replaced: news.append((card.run_id, replaced))):
        pass
    assert (news, len(live.get_cards())) == ([(spans[0]["traceId"], [])], 2)


def test_a_late_span_regrades_its_run_after_a_seal(server):
    tool, verifier, *ending = run_spans(NOW, lies=True)
    [before] = server.after(1, [tool, *ending])
    assert (before.passed, server.live.alerts) == (None, [])
    server.journal.seal()
    [after] = server.after(600, [verifier])
    assert after.passed is False
    server.after(1, [verifier])
    [alert] = server.live.alerts
    assert "1 of 1 fix run" in alert.message
    server.after(HOUR)
    assert server.live.alerts == []


@pytest.mark.parametrize("name", ["openai-v2-no-root", "double-langgraph-openinference"])
def test_traces_that_turn_out_to_be_one_run_leave_one_card(server, name):
    spans = list(read_spans(str(CAPTURES / name / "trace.pb"), get_default_redactor()))
    for span in reversed(spans):
        server.journal.append(span)
        server.after(0)
        server.after(61)
    assert server.live.get_cards() == spangate.evaluate(server.store.location).runs


@pytest.mark.parametrize("restart", [False, True])
def test_a_late_span_counts_once_after_its_card_has_left_memory(server, restart):
    server.restart(max_runs=2)
    tool, verifier, *ending = run_spans(NOW - 100, lies=True)
    server.after(0, [tool, *ending])
    server.after(0, [span for n in range(4) for span in run_spans(NOW - n)])
    if restart:
        server.restart(max_runs=2)
    calls = server.counted("tool_calls_total")
    for late in ([verifier], [verifier, tool]):
        server.after(1, late)
        assert (
            server.counted("runs_total") == server.counted("run_steps_count") == 5 * (not restart)
        )
        assert server.counted("tool_calls_total") == calls
        assert server.counted("verdicts_total", verdict="failed") == 1
        assert (
            server.live.alerts == find_alerts(spangate.evaluate(server.store.location).runs) != []
        )


@pytest.mark.parametrize("max_runs", [1, 3, 100])
def test_counters_do_not_depend_on_the_order_in_which_spans_arrive(server, max_runs):
    server.restart(max_runs=max_runs)
    spans = [span for n in range(6) for span in run_spans(NOW - n, steps=3, lies=n % 2)]
    for span in random.Random(max_runs).sample(spans * 2, 2 * len(spans)):
        server.after(0, [span])
        server.after(61)
    cards = spangate.evaluate(server.store.location).runs
    assert server.counted("runs_total") == len(cards) == 6
    assert server.counted("tool_calls_total") == sum(sum(c.calls_by_tool.values()) for c in cards)
    assert server.counted("verdicts_total", verdict="failed") == 3


def test_what_a_late_span_takes_back_is_subtracted_from_the_next_increase(server):
    [passed] = server.after(0, run_spans(NOW))
    failed = replace(passed, passed=False)
    server.metrics.count_run(failed, [passed])
    server.after(0, run_spans(NOW))
    assert server.counted("runs_total") == server.counted("verdicts_total") == 2


def test_scores_are_counted_so_that_their_mean_can_be_worked_out(server):
    [card], name = server.after(0, run_spans(NOW)), 'a"b} 1'
    ungraded = replace(card, scores={name: None})
    server.metrics.count_run(ungraded, [])
    assert b"spangate_score_sum_total{" in server.metrics.render()
    server.metrics.count_run(replace(card, scores={name: 0.5}), [ungraded])
    for value in (3, 0, -2, None, None):
        server.metrics.count_run(replace(card, scores={name: value}), [])
    series = ("scored_runs", "unscored_runs", "score_sum", "score_negative_sum")
    assert [server.counted(f"{each}_total", score=name) for each in series] == [4, 2, 3.5, 2]


def test_a_firing_alert_names_its_score(server):
    week = [replace(card, scores={"tone": 1}) for card in cards(50, NOW - 2 * HOUR)]
    server.live.alerts = find_alerts(
        week + [replace(c, scores={"tone": 0}) for c in cards(20, NOW)]
    )
    assert server.counted("alerts_firing", code="score_worsened", score="tone") == 1


def test_a_late_span_of_a_run_that_has_been_forgotten_counts_no_run(server, monkeypatch):
    monkeypatch.setattr("spangate.server.live_grader.MAX_EVICTED_CARDS", 2)
    runs = [run_spans(NOW - 100 + n) for n in range(6)]
    server.restart(max_runs=1)
    for run in (*runs, runs[0][:1], run_spans(NOW)):
        server.after(0, run)
    assert server.counted("runs_total") == 7


def test_it_holds_the_newest_runs_and_alerts_on_all(server):
    week = [run_spans(NOW - HOUR * (2 + n)) for n in range(100)]
    latest = [run_spans(NOW - n, steps=9) for n in range(12)]
    server.store.add(normalize_spans([span for run in week + latest for span in run]))
    server.restart(max_runs=5)
    live = server.live
    assert {card.run_id for card in live.get_cards()} == {run[0]["traceId"] for run in latest[:5]}
    assert live.has_older_runs
    assert [alert.code for alert in live.alerts] == ["steps_doubled"]
    assert live.alerts == find_alerts(spangate.evaluate(server.store.location).runs)
    assert live.grade_run(*live.find_runs([week[-1][0]["traceId"]])).total_steps == 1
    assert live.find_runs(["no such run"]) == []


def test_maintenance_merges_files_without_regrading_and_notices_an_erasure(server):
    maintainer = StoreMaintainer(
        server.store, server.journal, RetentionPeriods(), server.live.request_reset
    )
    for step in range(20):
        cards = server.after(11, run_spans(NOW))
        maintainer.step(server.now, spans_stored=step)
    assert len(server.store.segments()) < 8
    assert not server.store.unsealed()
    assert server.after(1) is cards
    prune(server.store, erase=plan_erasure(server.store, [cards[0].run_id], []))
    maintainer.step(server.now, spans_stored=step)
    assert server.after(1) == cards[1:]


@pytest.mark.parametrize(
    ("retention", "kept"), [(RetentionPeriods(), True), (RetentionPeriods(30), False)]
)
def test_payloads_are_dropped_only_if_a_retention_is_given(server, retention, kept):
    server.after(0, corpus.trace(0, start_ns=time.time_ns() - 40 * 24 * HOUR * 10**9))
    StoreMaintainer(server.store, server.journal, retention, server.live.request_reset).step(
        0, spans_stored=12
    )
    spans = list(server.store.spans())
    assert (len(spans), any(span.output_json for span in spans)) == (12, kept)
