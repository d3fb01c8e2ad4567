"""What a Phoenix server gave back for some of the captures, against their truth."""

import json

import pytest

from tests.dialects.test_captures import facts_of, truth
from tests.readers.exports import grade, load, read_produced
from tests.readers.samples import lines
from tests.support import CAPTURES

COLUMNS = json.loads(read_produced("phoenix-20.26.1-dataframe.json"))
INDEX = list(COLUMNS["name"])
ROWS = [{name: cells[row] for name, cells in COLUMNS.items()} for row in INDEX]


@pytest.mark.parametrize(
    ("export", "capture"),
    [
        ("rest", "double-langgraph-openinference"),
        ("client", "vercel-ai-6"),
        ("otlp", "google-adk-no-content"),
        ("dataframe", "openai-agents-openinference"),
    ],
)
def test_an_export_gives_its_captures_truth(tmp_path, export, capture):
    runs = load(tmp_path, read_produced(f"phoenix-20.26.1-{export}.json"))
    assert facts_of(runs) == truth(CAPTURES / capture)
    assert runs[0].complete


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        lines(ROWS),
        dict(zip(INDEX, ROWS, strict=True)),
        {"columns": list(COLUMNS), "index": INDEX, "data": [list(row.values()) for row in ROWS]},
        {"schema": {"fields": []}, "data": ROWS},
    ],
    ids=["records", "lines", "index", "split", "table"],
)
def test_the_other_layouts_of_a_dataframe(tmp_path, content):
    assert facts_of(load(tmp_path, content)) == truth(CAPTURES / "openai-agents-openinference")


def test_indented_spans_are_not_taken_for_the_console_exporters(tmp_path):
    spans = json.loads(read_produced("phoenix-20.26.1-client.json"))
    first = dict.fromkeys(["name", "context", "span_kind"])
    text = "\n".join(json.dumps(first | span, indent=4) for span in spans)
    assert facts_of(load(tmp_path, text)) == truth(CAPTURES / "vercel-ai-6")


def test_root_spans_alone_have_an_unknown_path(tmp_path):
    card = grade(tmp_path, [row for row in ROWS if row["parent_id"] is None])
    assert (card.tool_calls, card.passed) == (None, None)
    assert card.unchecked
