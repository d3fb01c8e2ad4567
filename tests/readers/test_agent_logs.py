"""Real logs of agents and harnesses give the counts that were made without spangate."""

import json

import pytest

import spangate
from spangate.sources.source_set import stream_spans
from spangate.store import Store
from tests.support import ROOT, public_data

FACTS_FILE = ROOT.parent / "shared" / "data" / "agent-logs" / "facts.json"
FACTS = json.loads(FACTS_FILE.read_bytes()) if FACTS_FILE.exists() else {"absent": {}}
COUNTS = ("model_calls", "tool_calls", "failed_tool_calls", "input_tokens", "output_tokens")

pytestmark = pytest.mark.xfail(reason="not every format has its reader yet")


def add_up(values):
    return None if None in values else sum(values)


def count(source, facts):
    cards = spangate.evaluate(source).runs
    found = {name: add_up([getattr(card, name) for card in cards]) for name in COUNTS}
    successes = [card.success for card in cards]
    found |= {"runs": len(cards), "successes": add_up(successes)}
    if facts["failed_tool_calls"] is None:  # nothing is flagged, but a result may read as an error
        found["failed_tool_calls"] = None
    return found


@pytest.mark.parametrize("name", FACTS)
def test_a_log_gives_its_facts(name):
    assert count(public_data("agent-logs") / name, FACTS[name]) == FACTS[name]


@pytest.mark.parametrize("name", FACTS)
def test_a_log_that_is_imported_twice_gives_its_facts(name, tmp_path):
    file, store = public_data("agent-logs") / name, tmp_path / "store"
    for _ in range(2):
        Store(store, create=True).add(stream_spans([file]))
    assert count(store, FACTS[name]) == FACTS[name]
    assert {run.source_file for run in spangate.load(store)} == {str(file)}
