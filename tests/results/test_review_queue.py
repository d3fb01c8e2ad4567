"""The queue, its random sample, and what the reviews say about the judge."""

import pytest

import spangate
from benchmarks.production import JUDGES, measure_coverage
from spangate.analysis.evaluations import OUTCOME, StoredEvaluation
from spangate.analysis.reviews import build_review_span
from spangate.assembly.runs import assemble_runs
from spangate.results.agreement import Stratum, correct_rate, measure_agreement
from spangate.results.review_queue import build_queue
from tests.builders import call, run_of
from tests.production import feedback_on


class Traffic:
    def __init__(self):
        self.spans, self.runs = [], {}

    def add(self, verdict=None, rating=None, error=None):
        run = run_of(call("a", error=error), case=None)
        self.runs[run.run_id] = run
        self.spans += run.spans
        if verdict:
            self.spans.append(StoredEvaluation(OUTCOME, verdict=verdict, judge="j").to_span(run))
        if rating:
            self.spans.append(feedback_on(run.run_id, rating, "Not what I asked."))
        return run.run_id

    def review(self, run_id, passed):
        self.spans.append(build_review_span(self.runs[run_id], passed, None, None))

    def table(self):
        return spangate.evaluate(assemble_runs(self.spans)).table

    def queue(self, size=20):
        return build_queue(self.table(), self.spans.extend, size)


def test_the_queue_mixes_a_sample_that_stays_with_the_runs_worth_a_look():
    traffic = Traffic()
    for _ in range(200):
        traffic.add("pass", rating=1)
    special = [traffic.add(rating=-1), traffic.add(error="TIMEOUT"), traffic.add("unknown")]
    queue = traffic.queue()
    chosen = [(each.run_id, each.reason) for each in queue if each.reason != "random"]
    assert chosen == list(zip(special, ["bad_rating", "finding", "judge_in_doubt"], strict=True))
    assert (queue[0].detail, queue[1].reason) == ("Not what I asked.", "random")
    assert sum(each.random for each in queue) == 10
    for _ in range(200):
        traffic.add("pass")
    assert {each.run_id for each in traffic.queue()} == {each.run_id for each in queue}
    traffic.review(queue[1].run_id, True)
    later = traffic.queue()
    assert queue[1] not in later and sum(each.random for each in later) == 10


def test_only_random_reviews_correct_the_pass_rate():
    traffic = Traffic()
    truth = {traffic.add("pass"): number % 2 == 0 for number in range(300)}
    truth |= {traffic.add("fail"): False for _ in range(100)}
    hunted = [run_id for run_id, good in truth.items() if not good][:120]
    for run_id in hunted:
        traffic.review(run_id, False)
    traffic.queue(100)
    agreement = measure_agreement(traffic.table())
    assert (agreement.corrected_pass_rate, agreement.pass_rate) == (None, 0.75)
    assert agreement.random_reviews < 5 and len(agreement.disagreements) == 120
    for each in traffic.queue(100):
        if each.random:
            traffic.review(each.run_id, truth[each.run_id])
    agreement = measure_agreement(traffic.table())
    low, high = agreement.corrected_pass_rate.interval
    assert 50 < agreement.random_reviews < 100 and 0.15 < low < 0.375 < high < 0.6
    assert (agreement.on_passes.value, agreement.on_failures.value < 0.2) == (1, True)


def test_the_estimate_weighs_each_verdict_by_all_runs():
    corrected = correct_rate([Stratum(True, 900, 50, 25), Stratum(False, 100, 50, 5)])
    assert corrected.value == pytest.approx(0.9 * 0.5 + 0.1 * 0.1)
    assert corrected.interval == pytest.approx((0.336, 0.585), abs=0.005)


@pytest.mark.parametrize("judge", JUDGES)
def test_the_interval_covers_the_truth_with_a_biased_judge_and_100_reviews(judge):
    covered, _ = measure_coverage(*judge, simulations=2000, runs=2000)
    assert 0.93 <= covered <= 0.97
