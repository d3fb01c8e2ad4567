"""promptfoo's results. It wrote the file itself, against a scripted model, with --repeat 2."""

import json
from collections import Counter
from pathlib import Path

import pytest

import spangate
from spangate.errors import InputError
from tests.readers.samples import lines, save
from tests.support import cli_json

PRODUCED = Path(__file__).parents[2] / "produced" / "promptfoo-0.121.20.json"
ROWS = json.loads(PRODUCED.read_bytes())["results"]["results"]
ROW = {"success": True, "provider": {"id": "echo"}, "prompt": {"raw": "Hi"}, "namedScores": {}}
FAILED = ROW | {"success": False}


@pytest.fixture
def card(tmp_path):
    return lambda row: spangate.evaluate(save(tmp_path, row)).runs[0]


def test_tests_are_cases_and_repeats_are_their_trials():
    cards = spangate.evaluate(PRODUCED).runs
    assert set(Counter(card.case_id for card in cards).values()) == {2}
    assert {(card.case_id.partition("-")[0], card.passed, card.errored) for card in cards} == {
        ("parcel", True, None),  # one description, with two values of a variable
        ("parcel", False, None),
        ("polite", True, None),
        ("refund", True, None),
        ("test", None, "the provider failed"),
    }
    polite = next(card for card in cards if card.case_id == "polite")
    assert (polite.input_tokens, polite.output_tokens) == (100, 10)  # the grader took 7,700
    assert (polite.model_calls, polite.tool_calls, polite.cost_usd) == (None, None, 1.8e-5)


def test_lines_and_documents_give_the_same_runs(spans):
    expected = spans(PRODUCED.read_bytes())
    assert spans(lines(ROWS)) == spans(ROWS) == expected
    assert spans({"version": 3, "stats": {}, "prompts": [], "results": ROWS}) == expected


def test_a_large_file_names_its_cases_as_a_small_one_does(spans):
    rows = [row | {"id": f"{row['id']}-{copy}"} for copy in range(9) for row in ROWS]
    assert {span.case_id for span in spans(lines(rows))} == {span.case_id for span in spans(ROWS)}


def test_a_call_that_the_model_asked_for_is_seen():
    run = next(run for run in spangate.load(PRODUCED) if run.case_id == "refund")
    assert [(c.name, c.input, c.ok) for c in run.tool_calls] == [("refund", {"order": "A-3"}, None)]


def test_an_agents_listed_calls_are_its_path(card):
    calls = [
        {"name": "Bash", "input": {}, "output": "no", "is_error": flag} for flag in (True, False)
    ]
    graded = card(ROW | {"response": {"metadata": {"toolCalls": calls}}})
    assert (graded.tool_calls, graded.failed_tool_calls) == (2, 1)


@pytest.mark.parametrize(
    ("fields", "source", "is_lost"),
    [
        ({"error": "Expected 429", "gradingResult": {"pass": False}}, "reward", False),
        ({"error": "KeyError: 'order 429'", "failureReason": 2}, "crash", False),
        ({"error": "API error: 400 Bad Request"}, "crash", False),
        ({"error": "API error: 503 Service Unavailable", "failureReason": 2}, None, True),
        ({"gradingResult": {"pass": False, "metadata": {"graderError": True}}}, None, True),
    ],
)
def test_an_error_is_an_assertions_the_agents_or_the_providers(card, fields, source, is_lost):
    graded = card(FAILED | fields)
    assert (graded.success_source, bool(graded.errored)) == (source, is_lost)
    assert not graded.passed


def test_equal_rows_without_ids_are_repeats(tmp_path):
    assert len(list(spangate.load(save(tmp_path, lines([ROW, ROW]))))) == 2


def test_a_cut_off_row_is_an_error(spans):
    with pytest.raises(InputError, match="file:10: the JSON is cut off"):
        spans(lines(ROWS)[:-9])


def test_the_gate_pairs_tests_across_a_change_of_prompt(tmp_path):
    def side(name, success):
        row = ROW | {"success": success, "prompt": {"label": name}, "gradingResult": {}}
        return save(tmp_path, lines(row | {"vars": {"n": n % 10}} for n in range(30)), name)

    good, same, bad = side("good", True), side("same", True), side("bad", False)
    assert cli_json("gate", "--baseline", good, "--candidate", same)["verdict"] == "PASS"
    assert cli_json("gate", "--baseline", good, "--candidate", bad)["verdict"] == "BLOCK"
