"""Live grading and upkeep, step by step on a clock of the test's own."""

import random
import time

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

import spangate
from benchmarks import corpus
from spangate.alerts import find_alerts
from spangate.readers.registry import read
from spangate.redaction import get_default_redactor
from spangate.server.live_grader import EvictedCards, LiveGrader
from spangate.server.maintenance import RetentionPeriods, StoreMaintainer
from spangate.server.prometheus import PrometheusMetrics
from spangate.sources.erasure import plan_erasure
from spangate.store import Store
from spangate.store.retention import prune
from tests.alerts.traffic import HOUR, NOW, admitted, run_spans
from tests.support import CAPTURES


class Scene:
    def __init__(self, folder):
        self.now, self.store = NOW, Store(folder, create=True)
        self.journal = self.store.journal()
        self.restart()

    def restart(self, **options):
        self.live = LiveGrader(self.store, clock=lambda: self.now, **options)
        self.metrics = PrometheusMetrics(self.live)
        self.live.refresh()

    def after(self, seconds, spans=()):
        self.now += seconds
        self.journal.extend(admitted(spans))
        while self.live.step(self.metrics.graded):
            pass
        self.live.refresh()
        return self.live.cards()

    def counted(self, name, **labels):
        families = text_string_to_metric_families(self.metrics.text().decode())
        samples = [s for family in families for s in family.samples if s.name == f"spangate_{name}"]
        return sum(s.value for s in samples if labels.items() <= s.labels.items())


@pytest.fixture
def scene(tmp_path):
    made = Scene(tmp_path)
    with made.journal:
        yield made


def test_a_run_is_graded_when_it_ends(scene):
    *steps, root = corpus.trace(0, start_ns=NOW * 10**9)
    assert scene.after(1, steps) == []
    version = scene.live.version
    assert (scene.after(30), scene.live.version, scene.live.waiting) == ([], version, 1)
    [card] = scene.after(1, [root])
    assert (card.complete, card.total_steps, scene.live.waiting) == (True, 11, 0)
    assert scene.live.version != version


def test_a_run_that_goes_quiet_is_graded_as_incomplete_even_across_a_restart(scene):
    scene.after(0, run_spans(NOW)[:-1])
    scene.restart()
    assert scene.after(50) == []
    [card] = scene.after(11)
    assert (card.complete, card.passed) == (False, None)


def test_a_run_that_never_goes_quiet_is_graded_in_the_end(scene):
    steps = run_spans(NOW, steps=12)
    assert [len(scene.after(50, [step])) for step in steps[:8]] == [0] * 6 + [1] * 2


def test_a_run_that_arrives_while_the_store_is_loading_is_news_and_no_other_is(scene):
    scene.after(0, run_spans(NOW))
    live, spans, news = LiveGrader(scene.store, clock=lambda: NOW), run_spans(NOW), []
    scene.journal.extend(admitted(spans))
    while live.step(lambda card, replaced: news.append((card.run_id, replaced))):
        pass
    assert (news, len(live.cards())) == ([(spans[0]["traceId"], [])], 2)


def test_a_late_span_regrades_its_run_after_a_seal(scene):
    tool, verifier, *ending = run_spans(NOW, lies=True)
    [before] = scene.after(1, [tool, *ending])
    assert (before.passed, scene.live.alerts) == (None, [])
    scene.journal.seal()
    [after] = scene.after(600, [verifier])
    assert after.passed is False
    scene.after(1, [verifier])
    [alert] = scene.live.alerts
    assert "1 of 1 fix run" in alert.message
    scene.after(HOUR)
    assert scene.live.alerts == []


@pytest.mark.parametrize("name", ["openai-v2-no-root", "double-langgraph-openinference"])
def test_traces_that_turn_out_to_be_one_run_leave_one_card(scene, name):
    spans = list(read(str(CAPTURES / name / "trace.pb"), get_default_redactor()))
    for span in reversed(spans):
        scene.journal.append(span)
        scene.after(0)
        scene.after(61)
    assert scene.live.cards() == spangate.evaluate(scene.store.location).runs


@pytest.mark.parametrize("restart", [False, True])
def test_a_late_span_counts_once_after_its_card_has_left_memory(scene, restart):
    scene.restart(most_runs=2)
    tool, verifier, *ending = run_spans(NOW - 100, lies=True)
    scene.after(0, [tool, *ending])
    scene.after(0, [span for n in range(4) for span in run_spans(NOW - n)])
    if restart:
        scene.restart(most_runs=2)
    calls = scene.counted("tool_calls_total")
    for late in ([verifier], [verifier, tool]):
        scene.after(1, late)
        assert scene.counted("runs_total") == scene.counted("run_steps_count") == 5 * (not restart)
        assert scene.counted("tool_calls_total") == calls
        assert scene.counted("verdicts_total", verdict="failed") == 1
        assert scene.live.alerts == find_alerts(spangate.evaluate(scene.store.location).runs) != []


@pytest.mark.parametrize("most_runs", [1, 3, 100])
def test_counters_do_not_depend_on_the_order_in_which_spans_arrive(scene, most_runs):
    scene.restart(most_runs=most_runs)
    spans = [span for n in range(6) for span in run_spans(NOW - n, steps=3, lies=n % 2)]
    for span in random.Random(most_runs).sample(spans * 2, 2 * len(spans)):
        scene.after(0, [span])
        scene.after(61)
    cards = spangate.evaluate(scene.store.location).runs
    assert scene.counted("runs_total") == len(cards) == 6
    assert scene.counted("tool_calls_total") == sum(sum(c.calls_by_tool.values()) for c in cards)
    assert scene.counted("verdicts_total", verdict="failed") == 3


def test_what_a_late_span_takes_back_is_taken_off_the_next_rise(scene):
    [passed] = scene.after(0, run_spans(NOW))
    failed = replace(passed, passed=False)
    scene.metrics.graded(failed, [passed])
    scene.after(0, run_spans(NOW))
    assert scene.counted("runs_total") == scene.counted("verdicts_total") == 2


def test_a_late_span_of_a_run_that_has_been_forgotten_counts_no_run(scene, monkeypatch):
    monkeypatch.setattr(EvictedCards.__init__, "__defaults__", (2,))
    runs = [run_spans(NOW - 100 + n) for n in range(6)]
    scene.restart(most_runs=1)
    for run in (*runs, runs[0][:1], run_spans(NOW)):
        scene.after(0, run)
    assert scene.counted("runs_total") == 7


def test_it_holds_the_newest_runs_and_alerts_on_all(scene):
    week = [run_spans(NOW - HOUR * (2 + n)) for n in range(100)]
    latest = [run_spans(NOW - n, steps=9) for n in range(12)]
    scene.store.add(admitted([span for run in week + latest for span in run]))
    scene.restart(most_runs=5)
    live = scene.live
    assert {card.run_id for card in live.cards()} == {run[0]["traceId"] for run in latest[:5]}
    assert live.partial
    assert [alert.code for alert in live.alerts] == ["steps_doubled"]
    assert live.alerts == find_alerts(spangate.evaluate(scene.store.location).runs)
    assert live.card(live.run(week[-1][0]["traceId"])).total_steps == 1
    assert live.run("no such run") is None


def test_upkeep_merges_files_without_regrading_and_notices_an_erasure(scene):
    upkeep = StoreMaintainer(scene.store, scene.journal, RetentionPeriods(), scene.live.start_over)
    for step in range(20):
        cards = scene.after(11, run_spans(NOW))
        upkeep.step(scene.now, stored=step)
    assert len(scene.store.segments()) < 8
    assert not scene.store.unsealed()
    assert scene.after(1) is cards
    prune(scene.store, erase=plan_erasure(scene.store, [cards[0].run_id], []))
    upkeep.step(scene.now, stored=step)
    assert scene.after(1) == cards[1:]


@pytest.mark.parametrize(
    ("retention", "kept"), [(RetentionPeriods(), True), (RetentionPeriods(30), False)]
)
def test_payloads_go_only_by_a_given_retention(scene, retention, kept):
    scene.after(0, corpus.trace(0, start_ns=time.time_ns() - 40 * 24 * HOUR * 10**9))
    StoreMaintainer(scene.store, scene.journal, retention, scene.live.start_over).step(0, stored=12)
    spans = list(scene.store.spans())
    assert (len(spans), any(span.output_json for span in spans)) == (12, kept)
