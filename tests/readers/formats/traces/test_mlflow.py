"""MLflow's traces, as releases 2 and 3 wrote them."""

import json

import pytest

from tests.readers.exports import SCRIPTED, grade, load, read_produced, summarize

V2, V3 = (json.loads(read_produced(f"mlflow-{version}.json")) for version in ("2.22.1", "3.19.0"))


def with_tools(*names):
    root, _, tool, *_ = V2["data"]["spans"]
    attributes = {"mlflow.spanType": '"TOOL"'}
    tools = [
        tool
        | {"name": name, "attributes": attributes, "context": tool["context"] | {"span_id": str(n)}}
        for n, name in enumerate(names, 1)
    ]
    return V2 | {"data": {"spans": [root, *tools]}}


@pytest.mark.parametrize("trace", [V2, V3], ids=["2", "3"])
@pytest.mark.parametrize(
    "layout", [lambda t: t, lambda t: {"traces": [t]}, lambda t: t["data"]], ids=range(3)
)
def test_every_layout_gives_what_was_scripted(tmp_path, trace, layout):
    (run,) = load(tmp_path, layout(trace))
    assert summarize(run) == SCRIPTED


@pytest.mark.parametrize("trace", [V2, V3], ids=["2", "3"])
def test_a_trace_without_its_spans_has_an_unknown_path(tmp_path, trace):
    for content in (trace | {"data": {"spans": []}}, {"traces": [trace["info"]]}):
        card = grade(tmp_path, content)
        assert (card.tool_calls, card.passed) == (None, None)
        assert load(tmp_path, content)[0].goal == "Refund A-1."


def test_fewer_spans_than_it_counts(tmp_path):
    stats = {"mlflow.trace.sizeStats": json.dumps({"num_spans": len(V3["data"]["spans"])})}
    trace = V3 | {"info": V3["info"] | {"trace_metadata": stats}}
    assert load(tmp_path, trace)[0].complete
    assert not load(tmp_path, trace | {"data": {"spans": V3["data"]["spans"][:-1]}})[0].complete


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["refund_1", "refund_2"], ["refund", "refund"]),
        (["refund_1", "lookup"], ["refund_1", "lookup"]),
        (["step_1", "step_2", "step_2"], ["step_1", "step_2", "step_2"]),
    ],
)
def test_the_numbers_that_mlflow_adds_to_names_are_removed(tmp_path, names, expected):
    (run,) = load(tmp_path, with_tools(*names))
    assert [call.name for call in run.tool_calls] == expected
