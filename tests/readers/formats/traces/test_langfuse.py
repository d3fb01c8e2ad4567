"""Langfuse's exports."""

import json
import re

import pytest

from spangate.errors import InputError
from tests.readers.exports import (
    LANGFUSE,
    LANGFUSE_TRACE,
    OBSERVATIONS,
    QUESTION,
    REQUEST,
    TRACE,
    generation,
    grade,
    load,
    observation,
    summarize,
)
from tests.readers.samples import lines

EXPECTED = {
    "calls": [("refund", {"order": "A-1"}, "TIMEOUT")],
    "tokens": [(120, 20, 5), (220, 20, 5)],
    "goal": "Refund A-1.",
    "answer": "The refund failed.",
    "gaps": [],
}
EMPTIED = [each | {"input": None, "output": None} for each in OBSERVATIONS]
FROM_API = LANGFUSE_TRACE | {"observations": OBSERVATIONS}
SECOND, TOOL, AGENT, FIRST = OBSERVATIONS


def in_snake_case(value):
    return re.sub(
        r'"\w+":', lambda key: re.sub("([A-Z])", r"_\1", key[0]).lower(), json.dumps(value)
    )


@pytest.mark.parametrize(
    "content",
    [
        LANGFUSE,
        {"trace": LANGFUSE_TRACE | {"observations": EMPTIED}, "observations": OBSERVATIONS},
        {"trace": FROM_API},
        {"scores": [], "observations": OBSERVATIONS},
        FROM_API,
        in_snake_case(FROM_API),
        [FROM_API],
        OBSERVATIONS,
        lines({"data": page, "meta": {}} for page in (OBSERVATIONS[:2], OBSERVATIONS[2:], [])),
        LANGFUSE
        | {"observations": [o | {"parentObservationId": None} for o in (SECOND, TOOL, FIRST)]},
    ],
    ids=range(10),
)
def test_every_layout_gives_the_same_run(tmp_path, content):
    (run,) = load(tmp_path, content)
    assert (run.run_id, summarize(run)) == (TRACE, EXPECTED)


def test_what_the_trace_says_is_kept(tmp_path):
    (run,) = load(tmp_path, LANGFUSE)
    assert (run.session, run.attribute("langfuse.trace.metadata.ticket")) == ("s-1", 7)


@pytest.mark.parametrize("listed", [None, [], ["first", "refund"]])
def test_a_trace_without_its_observations_has_an_unknown_path(tmp_path, caplog, listed):
    card = grade(tmp_path, {"data": [LANGFUSE_TRACE | {"observations": listed, "totalCost": 0.5}]})
    assert (card.tool_calls, card.model_calls, card.passed) == (None, None, None)
    assert (card.cost_usd, card.duration_s) == (0.5, 9)
    assert "no model or tool calls for 1 trace" in caplog.text


def test_traces_and_observations_in_files_of_their_own(tmp_path):
    (run,) = load(tmp_path, [LANGFUSE_TRACE], OBSERVATIONS)
    assert (summarize(run), run.path_known, run.session) == (EXPECTED, True, "s-1")


@pytest.mark.parametrize(
    "observations",
    [
        [FIRST, SECOND],
        [AGENT, FIRST, TOOL | {"endTime": None, "level": "DEFAULT"}],
        [AGENT, FIRST, TOOL | {"level": None}],
    ],
    ids=["only generations", "still running", "without its level"],
)
def test_a_part_of_a_trace_is_incomplete(tmp_path, observations):
    (run,) = load(tmp_path, observations)
    assert [call.name for call in run.tool_calls] == ["refund"]
    assert not run.complete


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"color": "green"}},
        {"metadata": {"attributes": {"gen_ai.tool.name": "refund"}}},
        {"metadata": {"attributes": {"openinference.span.kind": "TOOL"}}},
        {"metadata": {"langgraph_node": "tools"}, "output": {"tool_call_id": "c", "content": "x"}},
    ],
)
def test_a_tool_from_before_observations_had_types(tmp_path, fields):
    (run,) = load(tmp_path, [AGENT, TOOL | {"type": "SPAN"} | fields])
    assert summarize(run)["calls"] == EXPECTED["calls"]


def test_a_plain_span_is_known_by_the_request_for_it(tmp_path):
    (run,) = load(tmp_path, [AGENT, FIRST, TOOL | {"type": "SPAN"}, SECOND])
    assert summarize(run) == EXPECTED


def test_a_generation_around_others_adds_no_usage_cost_or_calls(tmp_path):
    wrapper = generation("agent", None, 0, [QUESTION], REQUEST, 300, costDetails={"total": 9})
    priced = [each | {"costDetails": {"total": 0.25}} for each in (FIRST, SECOND)]
    for top in (wrapper, AGENT | {"costDetails": {"total": 9}}):
        (run,) = load(tmp_path, [top, TOOL, *priced])
        assert summarize(run) == EXPECTED
        assert grade(tmp_path, [top, TOOL, *priced]).cost_usd == 0.5


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"usage": {"input": 9, "output": 2, "unit": "TOKENS"}}, 9),
        ({"promptTokens": 9, "completionTokens": 2}, 9),
        ({"usage": {"input": 9, "output": 2, "unit": "CHARACTERS"}}, None),
        ({"usage": {"input": 0, "output": 0}, "usageDetails": {}, "totalCost": 0}, None),
    ],
)
def test_older_usage_and_zeros(tmp_path, usage, tokens):
    (run,) = load(tmp_path, [observation("g", "GENERATION", None, 1, 2, **usage)])
    assert (run.steps[0].input_tokens, run.steps[0].cost_usd) == (tokens, None)


def test_the_calls_in_a_reply_of_vercels_sdk(tmp_path):
    reply = [{"toolCallId": "c", "toolName": "refund", "input": '{"order": "A-1"}'}]
    metadata = {"attributes": {"ai.operationId": "ai.generateText.doGenerate"}}
    (run,) = load(tmp_path, [generation("g", None, 1, [QUESTION], reply, 1, metadata=metadata)])
    assert summarize(run)["calls"] == [("refund", {"order": "A-1"}, None)]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (TOOL | {"type": "HANDOFF"}, "`type`"),
        (TOOL | {"name": []}, "name"),
        ({"id": 1}, "not a Lang"),
    ],
)
def test_what_is_not_understood_is_refused(tmp_path, second, message):
    with pytest.raises(InputError, match=f"json:2: .*{message}"):
        load(tmp_path, lines([AGENT, second]))
