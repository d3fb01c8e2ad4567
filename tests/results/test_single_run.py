import json

import pytest
from msgspec.structs import replace

from benchmarks import corpus
from spangate import Suite, evaluate
from spangate.results.single_run import grade_single_run
from spangate.sources.source_set import stream_spans
from tests.builders import suite_of
from tests.parallel import traces
from tests.support import cli, cli_json

RUNS = 200


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return traces.write(tmp_path_factory.mktemp("show") / "a.jsonl", traces.spans(RUNS))


def find_diverged(cards):
    found = [c for c in cards if any(each.code == "planning.diverged" for each in c.findings)]
    assert found
    return found


def pick_sample(cards):
    return [*find_diverged(cards), *cards[::23]]


def test_a_run_alone_has_the_card_that_it_has_among_all(file, store, small_sizes):
    spans = list(stream_spans([file]))
    store.add(spans[:-300])
    with store.journal() as journal:
        journal.extend(spans[-300:])
        for card in pick_sample(evaluate(file).runs):
            assert grade_single_run([store.location], card.run_id, Suite(), quick=True)[1] == card


def test_a_case_may_come_from_the_suite(file, store):
    store.add(replace(span, case_id=None) for span in stream_spans([file]))
    cases = [{"id": f"bug-{n}", "goal": corpus.goal_of(n)} for n in range(corpus.CASES)]
    for sections in ({"cases": cases}, {"case_attribute": "agentevals.eval.case.id"}):
        suite = suite_of(sections)
        card = find_diverged(evaluate(store.location, suite=suite).runs)[-1]
        assert grade_single_run([store.location], card.run_id, suite, quick=True)[1] == card


def test_standard_input_is_read_once(file):
    card = find_diverged(evaluate(file).runs)[0]
    shown = cli_json("show", "-", card.run_id, input=file.read_text())["card"]
    assert shown["trial"] == card.trial
    assert [each["message"] for each in shown["findings"]] == [f.message for f in card.findings]


def test_beyond_its_limit_it_says_what_is_unknown(file, store, monkeypatch):
    store.add(stream_spans([file]))
    card = find_diverged(evaluate(file).runs)[0]
    monkeypatch.setattr("spangate.results.single_run.MAX_QUICK_SPANS", 10)
    quick = grade_single_run([store.location], card.run_id, Suite(), quick=True)[1]
    assert (quick.trial, quick.passed) == (None, card.passed)
    assert "--all-trials" in quick.unchecked[-1].message
    assert grade_single_run([store.location], card.run_id, Suite())[1] == card
    assert grade_single_run([str(file)], card.run_id, Suite(), quick=True)[1] == card


@pytest.mark.parametrize("trace_id", ["4bf92f3577b34da6a3ce929d0e0e4736", "batch-7"])
def test_each_run_of_one_trace_is_shown(tmp_path, store, trace_id):
    batch = {"traceId": "1" * 32, "spanId": "b" * 16, "name": "batch"}
    spans = [span | {"traceId": batch["traceId"]} for span in traces.spans(3)]
    spans = [{"parentSpanId": batch["spanId"]} | span for span in spans]
    read = stream_spans([traces.write(tmp_path / "a.jsonl", [*spans, batch])])
    store.add(replace(span, trace_id=trace_id) for span in read)
    cards = cli_json("eval", store.location)["runs"]
    assert [card["run_id"] for card in cards] == [f"{trace_id}-{n}" for n in (1, 2, 3)]
    shown = cli("show", store.location, f"{trace_id}-2", "--output", "json")
    assert json.loads(shown.stdout or "{}").get("card") == cards[1], shown.stderr
