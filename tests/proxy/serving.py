"""A proxy with one trial's session in this process, and the official clients pointed at it."""

import http.client
import json
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import msgspec

from spangate.assembly.runs import assemble_runs
from spangate.proxy.joining import join_spans
from spangate.proxy.recordings import RecordingKey
from spangate.proxy.server import ModelProxy
from spangate.proxy.session import ProxySession
from spangate.proxy.steps import StepRecorder
from spangate.redaction import get_default_redactor
from spangate.suite import Suite
from spangate.trajectory import Span
from tests.proxy.mock_provider import KEY, MockProvider

RUN_ID = "ab" * 16
RECORDING_KEY = RecordingKey("a key that only the tests use")
FORBIDDING = {"forbidden": ["delete_all"]}
CHAT = "/chat/completions"
HELLO = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello."}]}


def make_session(case=None, folder="/trial", sections=None, **options):
    suite = msgspec.convert({"defaults": case or {}, **(sections or {})}, Suite)
    steps = StepRecorder(suite, RUN_ID, f"{folder}/workspace", enforces=True)
    session = ProxySession(steps, RECORDING_KEY, folder, records=True, **options)
    session.suite = suite
    return session


class Trial:
    def __init__(self, session, urls, provider):
        self.session, self.urls, self.provider = session, urls, provider

    def send(self, path=CHAT, body=HELLO, headers=None, method="POST", url=None):
        """The response to a request that is sent as it is given, with its body still to be read."""
        base = urlsplit(url or self.urls["OPENAI_BASE_URL"])
        connection = http.client.HTTPConnection(base.netloc, timeout=30)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(
            method, base.path + path, data, {"Connection": "close", **(headers or {})}
        )
        return connection.getresponse()

    def run(self, own=()):
        """The run, once the session is closed."""
        spans = join_spans(own, get_default_redactor().spans(self.session.steps.spans))
        root = Span(RUN_ID, "01" * 8, None, "run", "case", 1, run_id=RUN_ID, process="runner")
        for span in spans:
            span.parent_id = span.parent_id or root.span_id
        return next(assemble_runs([root, *spans]))


@contextmanager
def serving(
    script=("Hello.",), session=None, environment=None, adds_keys=False, **provider_options
):
    session = session or make_session()
    with ExitStack() as cleanup:
        provider = cleanup.enter_context(MockProvider(script, **provider_options))
        variables = provider.environment | (environment(provider) if environment else {})
        proxy = cleanup.enter_context(closing(ModelProxy(variables, adds_keys=adds_keys)))
        yield Trial(session, cleanup.enter_context(proxy.open(session)).environment, provider)


# An agent's loop on each API. `run_tool(name, arguments)` returns a text.


def on_chat_completions(urls, streams, run_tool):
    from openai import OpenAI

    messages = [{"role": "user", "content": "Weather?"}]
    with OpenAI(base_url=urls["OPENAI_BASE_URL"], api_key=KEY) as client:
        while True:
            request = {"model": "gpt-4o", "messages": messages}
            if streams:
                usage = {"include_usage": True}
                with client.chat.completions.stream(**request, stream_options=usage) as stream:
                    message = stream.get_final_completion().choices[0].message
            else:
                message = client.chat.completions.create(**request).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                result = run_tool(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def on_responses(urls, streams, run_tool):
    """It leaves the history to the provider."""
    from openai import OpenAI

    request = {"model": "gpt-4o", "input": "Weather?"}
    with OpenAI(base_url=urls["OPENAI_BASE_URL"], api_key=KEY) as client:
        while True:
            response = client.responses.create(**request, stream=streams)
            response = list(response)[-1].response if streams else response
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return response.output_text
            request["previous_response_id"] = response.id
            request["input"] = [
                {
                    "type": "function_call_output",
                    "call_id": call.call_id,
                    "output": run_tool(call.name, json.loads(call.arguments)),
                }
                for call in calls
            ]


def on_messages(urls, streams, run_tool):
    from anthropic import Anthropic

    messages = [{"role": "user", "content": "Weather?"}]
    with Anthropic(base_url=urls["ANTHROPIC_BASE_URL"], api_key=KEY) as client:
        while True:
            request = {"model": "claude", "max_tokens": 99, "messages": messages}
            if streams:
                with client.messages.stream(**request) as stream:
                    message = stream.get_final_message()
            else:
                message = client.messages.create(**request)
            calls = [block for block in message.content if block.type == "tool_use"]
            if not calls:
                return message.content[0].text
            results = [
                {"type": "tool_result", "tool_use_id": c.id, "content": run_tool(c.name, c.input)}
                for c in calls
            ]
            messages.append({"role": "assistant", "content": message.content})
            messages.append({"role": "user", "content": results})


def on_generate_content(urls, streams, run_tool):
    from google import genai

    contents = [{"parts": [{"text": "Weather?"}]}]
    options = {"base_url": urls["GOOGLE_GEMINI_BASE_URL"]}
    with genai.Client(api_key=KEY, vertexai=False, http_options=options) as client:
        while True:
            request = {"model": "gemini-2.5-flash", "contents": contents}
            models = client.models
            call = models.generate_content_stream if streams else models.generate_content
            chunks = call(**request) if streams else [call(**request)]
            parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
            calls = [part.function_call for part in parts if part.function_call]
            if not calls:
                return "".join(part.text for part in parts)
            results = [
                {"name": c.name, "response": {"out": run_tool(c.name, c.args)}} for c in calls
            ]
            contents.append({"role": "model", "parts": parts})
            contents.append({"role": "user", "parts": [{"function_response": r} for r in results]})


LOOPS = [on_chat_completions, on_responses, on_messages, on_generate_content]
