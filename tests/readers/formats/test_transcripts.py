"""Chat transcripts, bare and in records."""

import pytest

from spangate import stored_names
from spangate.errors import InputError
from tests.readers.samples import CHAT, asks, call, lines, of_kind, result


def outcomes(spans):
    return [(span.name, span.ok, span.output) for span in of_kind(spans, "tool")]


def test_the_spans_of_a_transcript(spans):
    root, user, turn, search, weather, last = found = spans(CHAT)
    assert [span.kind for span in found] == ["run", "user", "model", "tool", "tool", "model"]
    assert [span.sequence for span in found] == list(range(6))
    assert [span.attributes[stored_names.MESSAGE_NUMBER] for span in found[1:]] == [2, 3, 3, 3, 6]
    assert (root.input, user.input, root.output) == ("Zürich → 東京?",) * 2 + ("Two flights.",)
    assert search.parent_id == weather.parent_id == turn.span_id
    assert (search.input, search.output, search.ok) == ({"to": "NRT"}, {"flights": 2}, True)
    assert (weather.ok, weather.error_code) == (False, "UNAVAILABLE")
    assert last.input_json is None
    assert last.output[0]["parts"] == [{"type": "text", "content": "Two flights."}]


def test_every_layout_of_one_transcript_is_the_same_run(spans):
    assert spans(CHAT) == spans(lines(CHAT)) == spans([CHAT]) == spans({"messages": CHAT})


def test_the_same_transcript_twice_is_two_runs_unless_it_is_numbered(spans):
    assert len({span.run_id for span in spans(lines([CHAT, CHAT]))}) == 2
    assert len({span.run_id for span in spans(lines([{"messages": CHAT, "trial": 1}] * 2))}) == 1


def test_anthropics_form(spans):
    uses = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in "ab"]
    usage = {"input_tokens": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 5}
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": "no such file", "is_error": True},
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "fine"}]},
    ]
    found = spans(
        {
            "system": "Be brief.",
            "tools": [{"name": "a", "input_schema": {"type": "object"}}],
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Go"}]},
                {"role": "assistant", "content": uses, "usage": usage, "model": "claude"},
                {"role": "user", "content": results},
            ],
        }
    )
    root, _, turn, first, _ = found
    assert outcomes(found) == [("a", True, "fine"), ("b", False, "no such file")]
    assert (turn.model, turn.input_tokens, turn.cached_tokens) == ("claude", 95, 80)
    assert first.schema_json == '{"type":"object"}'
    assert root.output_json is None


def test_the_calls_of_one_turn_of_the_responses_api_share_it(spans):
    found = spans(
        [
            {"role": "user", "content": "Go"},
            {"type": "reasoning", "summary": []},
            *({"type": "function_call", "call_id": n, "name": n, "arguments": "{}"} for n in "ab"),
            *({"type": "function_call_output", "call_id": n, "output": n} for n in "ab"),
        ]
    )
    assert len(of_kind(found, "model")) == 1
    assert outcomes(found) == [("a", True, "a"), ("b", True, "b")]


def test_a_reused_id_goes_to_the_latest_call(spans):
    found = spans([asks(call("x", "first")), asks(call("x", "second")), result("x", "done")])
    assert outcomes(found) == [("first", None, None), ("second", True, "done")]


@pytest.mark.parametrize(("asked", "answered"), [("", ""), ("x", "x"), (None, "x"), ("x", None)])
def test_calls_that_ids_do_not_tell_apart_pair_by_order(spans, asked, answered):
    calls = asks(call(asked, "first"), call(asked, "second"))
    found = spans([calls, result(answered, "one"), result(answered, "two")])
    assert outcomes(found) == [("first", True, "one"), ("second", True, "two")]


def test_a_result_for_another_id_answers_no_call(spans):
    found = spans([asks(call("x", "pay")), {**result("y", "done"), "name": "lookup"}])
    assert outcomes(found) == [("pay", None, None), ("lookup", True, "done")]


def test_a_record_gives_its_case_outcome_and_labels(spans):
    facts = {"case_id": "trip", "trial": 2, "reward": 1, "cost_usd": 0, "tenant": "acme", "x": 1}
    root = spans({**facts, "error": "timed out", "conversation": CHAT})[0]
    assert (root.case_id, root.trial, root.cost_usd, root.ok) == ("trip", 2, None, False)
    assert root.attributes == {stored_names.REWARD: 1.0, "spangate.tenant": "acme", "x": 1}


def test_secrets_are_redacted(spans):
    address = "jane.doe@example.com"
    messages = [{"role": "user", "content": address}, asks(call("a", "mail", to=address))]
    found = spans({"note": address, "messages": [*messages, result("a", f"Error: {address}")]})
    assert "<email:" in found[0].input
    assert address not in repr(found)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": "Hi"}, "message 7 has no role"),
        ({"role": "narrator", "content": "Hi"}, "role of message 7"),
        (asks({"id": "a"}), "a tool call in message 7 has no name"),
    ],
)
def test_an_invalid_message_is_named(spans, message, cause):
    with pytest.raises(InputError, match=f"file:7: .*{cause}"):
        spans(lines([*CHAT, message]))
