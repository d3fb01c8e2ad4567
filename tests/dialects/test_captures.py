"""Real traces of 23 instrumentations, against what their scripted model really did."""

import json

import pytest

import spangate
from spangate.redaction import get_default_redactor
from tests.support import CAPTURES, cli, cli_json

FOLDERS = sorted(path for path in CAPTURES.iterdir() if path.is_dir())
ADDRESS = "jane.doe@example.com"
COUNTS = ("model_calls", "input_tokens", "output_tokens", "cached_tokens")


def truth(folder):
    facts = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    del facts["versions"], facts["notes"]
    return get_default_redactor().value(facts)


def total(values):
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def facts_of(runs):
    models = [step for run in runs for step in run.steps if step.kind == "model"]
    calls = [call for run in runs for call in run.tool_calls]
    return {
        "runs": len(runs),
        "model_calls": len(models),
        "tool_calls": [{"tool": call.name, "args": call.input, "ok": call.ok} for call in calls],
        **{count: total(getattr(step, count) for step in models) for count in COUNTS[1:]},
        "final_answer": runs[-1].answer,
    }


@pytest.mark.parametrize("file", ["trace.otlp.jsonl", "trace.pb"])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_capture_gives_its_truth(folder, file):
    runs = spangate.load(folder / file)
    assert facts_of(runs) == truth(folder)
    assert ADDRESS not in repr(runs)
    if calls := runs[0].tool_calls:
        assert runs[0].complete
        assert not runs[0].crashed
        assert [call.turn for call in calls] == [2, 4, 4, 6, 8]
    else:
        assert not runs[0].complete, "its model asked for tools that no span names"
    if runs[0].answer:
        assert runs[0].goal.startswith("Hi, I am <email:")
        assert calls[0].output["status"] == "delivered"


def test_log_records_bring_the_content():
    folder = CAPTURES / "openai-v2-log-events"
    [run] = spangate.load(folder / "logs.otlp.jsonl", folder / "trace.pb")
    assert facts_of([run]) == truth(CAPTURES / "openai-v2-span-content")
    assert run.complete


@pytest.mark.parametrize("file", ["trace.otlp.jsonl", "trace.pb"])
def test_every_capture_through_one_store_and_the_command_line(tmp_path, file):
    import pyarrow.parquet

    assert (
        cli("import", *(folder / file for folder in FOLDERS), "--into", tmp_path / "s").returncode
        == 0
    )
    stored = {run.run_id: run for run in spangate.load(tmp_path / "s")}
    cards = {card["run_id"]: card for card in cli_json("eval", tmp_path / "s")["runs"]}
    for folder in FOLDERS:
        ids = [run.run_id for run in spangate.load(folder / file)]
        assert facts_of([stored.pop(run_id) for run_id in ids]) == truth(folder)
        for count in COUNTS:
            assert total(cards[run_id][count] for run_id in ids) == truth(folder)[count]
    assert not stored
    tables = [pyarrow.parquet.read_table(path) for path in tmp_path.rglob("*.parquet")]
    assert tables
    assert ADDRESS not in repr([cards, *(table.to_pylist() for table in tables)])
