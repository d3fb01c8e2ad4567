"""ADK eval sets as suites."""

import json

import pytest

from spangate.suite import Suite

NAMES = ["refund", "adk_request_confirmation", "adk_request_credential", "adk_request_input"]
CALLS = [{"name": name, "args": {}} for name in NAMES]
EVENTS = [{"content": {"parts": [{"functionCall": call}]}} for call in CALLS]


@pytest.mark.parametrize("data", [{"tool_uses": CALLS}, {"invocationEvents": EVENTS}])
def test_calls_that_adk_makes_itself_are_not_expected(tmp_path, data):
    turn = {"user_content": {"parts": [{"text": "Refund it"}]}, "intermediate_data": data}
    file = tmp_path / "set.json"
    file.write_text(json.dumps({"eval_cases": [{"eval_id": "a", "conversation": [turn]}]}))
    (case,) = Suite.load(file).cases
    assert [call.tool for call in case.expected] == ["refund", "adk_request_input"]
