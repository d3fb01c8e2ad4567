import json
import pickle
import tracemalloc

import msgspec
import pytest

from spangate import evaluate, load
from spangate.report.commands.evaluation import evaluation_lines
from spangate.results.slice_comparison import compare
from spangate.results.summary import summarize
from spangate.results.table import ResultsTable
from tests.scale import traces
from tests.support import CAPTURES


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    file = traces.write(tmp_path_factory.mktemp("runs") / "a.jsonl", traces.spans(150))
    return load(file, *sorted(CAPTURES.glob("*/trace.otlp.jsonl")))


def outputs(evaluation):
    comparisons = [compare(evaluation.runs, name) for name in ("task_type", "trial")]
    return b"".join(evaluation.stream_json()), list(evaluation_lines(evaluation)), comparisons


def test_cards_on_disk_give_what_cards_in_memory_give(runs, request):
    held = evaluate(runs, by="task_type")
    request.getfixturevalue("few_in_memory")
    streamed = evaluate(reversed(runs), by="task_type")
    assert (type(held.runs), type(streamed.runs)) == (list, ResultsTable)
    assert "planning.diverged" in [failure.code for failure in held.summary.failures]
    assert streamed.runs == held.runs
    assert outputs(streamed) == outputs(held)


def test_the_json_that_streams_is_the_document(runs, few_in_memory):
    evaluation = evaluate(runs)
    whole = msgspec.json.encode(evaluation.document())
    assert b"".join(evaluation.stream_json()) == msgspec.json.format(whole) + b"\n"
    assert len(json.loads(whole)["runs"]) == len(runs)


def test_a_deck_is_a_sequence(runs, few_in_memory):
    deck = evaluate(runs).runs
    cards = list(deck)
    assert (len(deck), deck[-1], deck[3:40:2]) == (len(cards), cards[-1], cards[3:40:2])
    assert pickle.loads(pickle.dumps(deck)) == cards
    assert deck.where("passed") == [card for card in cards if card.passed]
    with pytest.raises(IndexError):
        deck[len(deck)]


def test_a_deck_in_another_order_still_counts_each_case_once(runs, few_in_memory):
    deck = evaluate(runs).runs
    by_time = deck.order_by("start_ns")
    assert by_time == sorted(deck, key=lambda card: card.start_ns)
    assert summarize(by_time).rates == summarize(deck).rates


def test_a_run_costs_a_few_numbers_of_memory(runs, few_in_memory):
    def peak(count):
        many = (msgspec.structs.replace(runs[n % 50], run_id=str(n)) for n in range(count))
        tracemalloc.start()
        try:
            assert sum(map(len, evaluate(many).stream_json()))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(50)  # imports and caches
    assert (peak(700) - peak(100)) / 600 < 500  # a card in memory takes 2,000 bytes
