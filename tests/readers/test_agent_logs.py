"""Real logs of agents and harnesses give the counts that were made without spangate."""

import codecs
import gzip
import json

import pytest

import spangate
from spangate.sources.source_set import stream_spans
from spangate.store import Store
from tests.readers.samples import save
from tests.readers.test_fuzzing import fuzz_log
from tests.support import ROOT, public_data

FACTS_FILE = ROOT.parent / "shared" / "data" / "agent-logs" / "facts.json"
FACTS = json.loads(FACTS_FILE.read_bytes()) if FACTS_FILE.exists() else {"absent": {}}
JSON_LOGS = [name for name in FACTS if not name.endswith(".eval")]
COUNTS = ("model_calls", "tool_calls", "failed_tool_calls", "input_tokens", "output_tokens")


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


def read_bytes(name):
    data = (public_data("agent-logs") / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data


@pytest.mark.parametrize("name", JSON_LOGS)
def test_a_log_gives_its_facts_as_windows_saves_it(name, tmp_path):
    data = codecs.BOM_UTF8 + read_bytes(name).replace(b"\n", b"\r\n\r\n")
    assert count(save(tmp_path, data), FACTS[name]) == FACTS[name]


@pytest.mark.parametrize("name", [name for name in FACTS if ".jsonl" in name])
def test_a_cut_off_last_line_loses_no_more_than_that_line(name, tmp_path, caplog):
    *whole, last = read_bytes(name).splitlines(keepends=True)
    before = spangate.load(save(tmp_path, b"".join(whole), "before"))
    runs = spangate.load(save(tmp_path, b"".join(whole) + last[: len(last) // 2]))
    assert [len(run.tool_calls) for run in runs] == [len(run.tool_calls) for run in before]
    assert "cut off" in caplog.text
    assert FACTS[name]["runs"] > 1 or not runs[0].complete


@pytest.mark.parametrize("name", JSON_LOGS)
def test_a_log_with_odd_values_is_graded_or_refused(name, spans):
    fuzz_log(public_data("agent-logs") / name, spans)
