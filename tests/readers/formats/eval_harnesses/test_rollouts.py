"""Rollouts in the form of the Responses API."""

import pytest

import spangate
from tests.readers.samples import lines, save

ANSWER = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "4"}]}
CALL = {"type": "function_call", "call_id": "a", "name": "bash", "arguments": '{"command": "ls"}'}
RESULT = {"type": "function_call_output", "call_id": "a", "output": "<returncode>2</returncode>"}


def rollout(*output, given="Add.", **fields):
    usage = {"input_tokens": 100, "output_tokens": 10}
    response = {"model": "gpt-4o", "output": output, "usage": usage}
    return {"responses_create_params": {"input": given}, "response": response, **fields}


@pytest.fixture
def cards(tmp_path):
    return lambda *rows: spangate.evaluate(save(tmp_path, lines(rows))).runs


def test_several_turns_have_known_calls_and_unknown_tokens(cards):
    (card,) = cards(rollout({"type": "reasoning"}, CALL, RESULT, ANSWER, reward=1.0))
    assert (card.tool_calls, card.failed_tool_calls, card.success) == (1, 1, True)
    assert (card.model_calls, card.input_tokens, card.cost_usd) == (None, None, None)


def test_a_single_turn_has_its_usage(cards):
    (card,) = cards(rollout(ANSWER, reward=0.5))
    assert (card.model_calls, card.input_tokens, card.success) == (1, 100, False)


def test_calls_in_the_input_are_not_the_agents(cards):
    (card,) = cards(rollout(ANSWER, given=[{"role": "user", "content": "Add."}, CALL, RESULT]))
    assert card.tool_calls == 0


def test_a_case_is_named_by_its_id_its_index_or_its_prompt(cards):
    named = rollout(ANSWER, instance_id="x", _ng_task_index=0, _ng_rollout_index=2)
    found = cards(named, rollout(ANSWER, _ng_task_index=0), rollout(ANSWER), rollout(ANSWER))
    first, second, third, fourth = sorted((card.case_id, card.trial) for card in found)
    assert (first, fourth) == (("0", 1), ("x", 2))
    assert (second[0], second[1] + 1) == third


def test_what_is_not_understood_is_unknown(cards):
    assert cards(rollout(ANSWER, reward=5))[0].success is None
    assert cards(rollout())[0].tool_calls is None
    assert cards(rollout({"type": "teleport"}, ANSWER))[0].tool_calls is None


def test_a_cut_off_rollout_is_skipped(tmp_path, caplog):
    path = save(tmp_path, lines([rollout(ANSWER), rollout(CALL)])[:-9])
    assert len(list(spangate.load(path))) == 1
    assert "cut off" in caplog.text


def test_a_command_without_an_exit_code_has_an_unknown_outcome(tmp_path):
    row = rollout(CALL, RESULT | {"output": "a.py"}, ANSWER)
    (run,) = spangate.load(save(tmp_path, lines([row])))
    assert [(call.coding_tool, call.ok) for call in run.tool_calls] == [("shell", None)]
