"""Attributes that the GenAI and OpenInference conventions define, but no capture happens to use."""

import json

import pytest

from spangate.dialects import normalize_span
from spangate.jsonutil import extract_message_texts
from tests.assembly.spans import span

DOCUMENTS = [{"id": "faq-3", "score": 0.9, "content": "Returns take 30 days."}]


def read(attributes):
    return normalize_span(span("s", "p", 0, 1, attributes))


@pytest.mark.parametrize("operation", [{"gen_ai.operation.name": "retrieval"}, {}])
@pytest.mark.parametrize("documents", [DOCUMENTS, json.dumps(DOCUMENTS)])
def test_a_genai_retrieval(operation, documents):
    content = {"gen_ai.retrieval.query.text": "returns", "gen_ai.retrieval.documents": documents}
    row = read(operation | content)
    assert (row.kind, row.input, row.output) == ("retrieval", "returns", DOCUMENTS)
    assert row.attributes == {}  # or the content would outlive pruning


def test_an_openinference_function_call():
    message = "llm.output_messages.0.message."
    row = read(
        {
            "openinference.span.kind": "LLM",
            message + "role": "assistant",
            message + "function_call_name": "refund",
            message + "function_call_arguments_json": '{"order": 7}',
        }
    )
    assert row.asked_names == ("refund",)
    assert row.output[0]["parts"][0]["arguments"] == {"order": 7}


def test_an_openinference_text_completion():
    row = read(
        {
            "openinference.span.kind": "LLM",
            "input.value": '{"model": "m", "prompt": "2 + 2 ="}',
            "llm.prompts.0.prompt.text": "2 + 2 =",
            "llm.choices.0.completion.text": " 4",
            "llm.choices.1.completion.text": " four",
        }
    )
    assert extract_message_texts(row.input, "user") == ["2 + 2 ="]
    assert extract_message_texts(row.output, "assistant") == [" 4", " four"]
    assert row.attributes == {}
