"""One exchange in each provider's form comes out as the same GenAI messages."""

import pytest

from spangate.dialects.message_formats import to_genai

CITY = {"city": "東京"}
CALL = {"type": "tool_call", "id": "c", "name": "weather", "arguments": CITY}
RESULT = {"type": "tool_call_response", "id": "c", "response": {"rain": True}}
ARGUMENTS, RAIN = '{"city": "東京"}', '{"rain": true}'
FORMS = {
    "genai": [{"role": "assistant", "parts": [CALL]}, {"role": "tool", "parts": [RESULT]}],
    "openai chat": [
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "c", "function": {"name": "weather", "arguments": ARGUMENTS}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": RAIN},
    ],
    "openai responses": [
        {"type": "reasoning", "summary": []},
        {
            "type": "function_call",
            "id": "fc",
            "call_id": "c",
            "name": "weather",
            "arguments": ARGUMENTS,
        },
        {"type": "function_call_output", "call_id": "c", "output": RAIN},
    ],
    "anthropic": [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "weather", "input": CITY}],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "c",
                    "content": [{"type": "text", "text": RAIN}],
                }
            ],
        },
    ],
    "gemini": [
        {
            "role": "model",
            "parts": [{"text": None, "functionCall": {"id": "c", "name": "weather", "args": CITY}}],
        },
        {"role": "user", "parts": [{"function_response": {"id": "c", "response": {"rain": True}}}]},
    ],
    "bedrock": [
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "c", "name": "weather", "input": CITY}}],
        },
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": "c", "content": [{"json": {"rain": True}}]}}],
        },
    ],
    "ai sdk": [
        {
            "role": "assistant",
            "content": [
                {"type": "tool-call", "toolCallId": "c", "toolName": "weather", "input": CITY}
            ],
        },
        {
            "role": "tool",
            "content": [
                {
                    "type": "tool-result",
                    "toolCallId": "c",
                    "output": {"type": "json", "value": {"rain": True}},
                }
            ],
        },
    ],
    "langchain around anthropic": [
        {
            "type": "ai",
            "data": {
                "content": [{"type": "tool_use", "id": "c", "name": "weather", "input": CITY}],
                "tool_calls": [{"id": "c", "name": "weather", "args": CITY}],
            },
        },
        {
            "lc": 1,
            "id": ["langchain", "ToolMessage"],
            "kwargs": {"tool_call_id": "c", "content": "{'rain': True}"},
        },
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_call_and_its_result(form):
    asked, answered = to_genai(FORMS[form])
    assert (asked, answered["parts"]) == ({"role": "assistant", "parts": [CALL]}, [RESULT])


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Hi"}}]},
        {
            "output": [
                {
                    "type": "message",
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": "Hi"}],
                }
            ]
        },
        {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hi"}]},
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}}]},
        {"output": {"message": {"role": "assistant", "content": [{"text": "Hi"}]}}},
        {"messages": [["ai", "Hi"]]},
    ],
)
def test_whole_responses(response):
    assert to_genai(response) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Hi"}]}
    ]


def test_thoughts_are_not_text_and_images_lose_their_bytes():
    blocks = [
        {"type": "thinking", "thinking": "hm"},
        {"text": "hm", "thought": True},
        {"type": "image", "source": {"data": "AAAA"}},
        {"inline_data": {"mime_type": "image/png", "data": "AAAA"}},
    ]
    [message] = to_genai({"role": "assistant", "content": blocks})
    assert [part["type"] for part in message["parts"]] == [
        "reasoning",
        "reasoning",
        "image",
        "blob",
    ]
    assert "AAAA" not in repr(message)
