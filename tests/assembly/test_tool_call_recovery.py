"""Tool calls that only the messages show."""

import pytest
from msgspec.structs import replace

from spangate.assembly.runs import assemble_runs
from spangate.redaction import truncate_to_summary
from tests.assembly.spans import (
    agent,
    asks,
    calls,
    model,
    returns,
    rows,
    says,
    span,
    the_run,
    tool,
    user,
)


def loop(*turns, last=None, goal="Go"):
    """A hand-written loop with only its client traced. A turn is a list of calls with results."""
    spans, history = [span("app", None, 0, 999)], [user(goal)]
    for n, turn in enumerate(turns):
        request = asks(*(call[:3] for call in turn))
        spans.append(model(f"m{n}", "app", 10 * n + 1, 10 * n + 2, reads=history, writes=request))
        history = [*history, request, *(returns(call[0], call[3]) for call in turn)]
    return [*spans, model("end", "app", 900, 901, reads=history, writes=last or says("Done."))]


@pytest.mark.parametrize("ids", ["abc", "aaa", [None] * 3], ids=["own ids", "one id", "no ids"])
def test_calls_and_results_are_paired(ids):
    first = [(ids[0], "get", {"id": 1}, {"error": "not found"}), (ids[1], "get", {"id": 2}, "fine")]
    run = the_run(*loop(first, [(ids[2], "put", {}, "saved")]))
    assert calls(run) == [("get", {"id": 1}, False), ("get", {"id": 2}, True), ("put", {}, True)]
    assert [call.output for call in run.tool_calls] == [{"error": "not found"}, "fine", "saved"]
    assert [call.turn for call in run.tool_calls] == [2, 2, 4]
    assert run.complete


def test_equal_arguments_get_equal_digests():
    turns = [
        [(str(n), "get", given, "ok")]
        for n, given in enumerate(({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2}))
    ]
    one, same, other = (call.input_digest for call in the_run(*loop(*turns)).tool_calls)
    assert one == same != other


def test_a_call_without_a_result_has_an_unknown_outcome():
    run = the_run(*loop(last=asks(("a", "pay", {}))))
    assert (calls(run), run.answer) == ([("pay", {}, None)], None)


def test_a_call_that_a_person_refused_did_not_succeed():
    [call] = the_run(*loop([("a", "pay", {}, "The tool call was denied.")])).tool_calls
    assert (call.ok, call.error_code) == (False, "BLOCKED")


def test_pruned_payloads_still_show_the_calls_and_their_failures():
    spans = rows(loop([("a", "pay", {"sum": 5}, {"error": "timed out"})]))
    [run] = assemble_runs(replace(row, input_json=None, output_json=None) for row in spans)
    assert calls(run) == [("pay", None, False)]
    assert run.tool_calls[0].error_code == "TIMEOUT"
    assert (run.answer, run.answer_lost) == (None, True)


def test_the_summary_tier_marks_what_it_cut_and_keeps_the_rest():
    turns = [[(f"c{n}", "get", {"id": n}, "x" * 300)] for n in range(12)]
    spans = rows(loop(*turns, [("w", "put", {"text": "y" * 9000}, "saved")]))
    for row in spans[1:]:
        row.input_json, row.input_cut = truncate_to_summary(row.input_text)
        row.history = None
        row.output_json, row.output_cut = truncate_to_summary(row.output_json)
    *reads, write = next(assemble_runs(spans)).tool_calls
    assert [(call.input, call.input_cut, call.ok) for call in reads] == [
        ({"id": n}, False, True) for n in range(12)
    ]
    assert (write.input_cut, write.input_digest, write.output) == (True, None, "saved")


def test_a_finish_reason_alone_makes_the_run_incomplete_unless_a_tool_follows():
    spans = [
        agent("a", None, 0, 9),
        model("m", "a", 1, 2, more={"gen_ai.response.finish_reasons": ["tool_use"]}),
    ]
    assert not the_run(*spans).complete
    assert the_run(*spans, tool("t", "a", 3, 4, "get")).complete


def test_spans_without_ids_are_matched_by_their_arguments():
    spans = loop([("a", "get", {"id": "x"}, "1"), ("b", "get", {"id": "y"}, "2")])
    run = the_run(*spans, tool("t1", "app", 3, 4, "get", arguments={"id": "y"}))
    assert sorted((call.call_id, call.output) for call in run.tool_calls) == [
        ("a", "1"),
        ("b", "2"),
    ]
    assert next(call for call in run.tool_calls if call.span_id == "t1").call_id == "b"


def test_a_call_takes_the_name_that_the_model_used():
    run = the_run(*loop([("a", "files_read", {}, "ok")]), tool("t", "app", 3, 4, "read"))
    assert calls(run) == [("files_read", {}, True)]


def test_a_providers_own_tool_is_a_call():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": "a page"}
    reply = {"role": "assistant", "content": [search, found, {"type": "text", "text": "Found it."}]}
    run = the_run(*loop(last=reply))
    assert (calls(run), run.answer) == ([("web_search", {"query": "q"}, True)], "Found it.")


def test_a_structured_answer_is_no_call():
    run = the_run(*loop(last=asks(("a", "final_result", {"city": "Oslo"}))))
    assert (calls(run), run.answer) == ([], '{"city":"Oslo"}')
