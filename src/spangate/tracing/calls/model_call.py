"""Records a model call's messages in GenAI form, and its usage."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from spangate.dialects import model_messages
from spangate.dialects.attributes import as_dict, as_name, get_first
from spangate.dialects.message_formats import to_genai
from spangate.dialects.model_settings import SETTING_FIELDS, read_settings
from spangate.dialects.tool_spans import read_definitions
from spangate.dialects.usage import read_response
from spangate.jsonutil import Json, dump
from spangate.redaction import to_jsonable
from spangate.tracing import loss_counter
from spangate.tracing.calls.call import Call
from spangate.tracing.calls.stream_chunks import StreamAccumulator
from spangate.tracing.calls.stream_proxy import proxy_stream


class ModelCall(Call):
    """A running model call, streamed or not."""

    _chunks: StreamAccumulator | None = None

    def set_input(self, value: Any) -> None:
        """Record the messages, reading them in place to avoid copying the history on each call."""
        with suppress(Exception):  # the general path below counts losses
            if type(value) in (dict, list) and self._read_messages(value):
                return
        self.row.history = None
        super().set_input(value)

    def read_input(self, value: Json) -> None:
        """Record the messages among the arguments."""
        self._read_messages(value)

    def _read_messages(self, value: Any) -> bool:
        """Record the system prompt and messages in the arguments; return whether there were any."""
        arguments = value if isinstance(value, dict) else {"messages": value}
        self.row.model = self.row.model or as_name(to_jsonable(arguments.get("model")))
        self._read_options(arguments)
        prompt = get_first(arguments, "messages", "contents", "input", "prompt")
        if type(prompt) is str:
            lists = [[{"role": "user", "content": prompt}]]
        elif prompt is None or type(prompt) in (list, dict, int, float, bool):
            lists = [each for each in (prompt, *arguments.values()) if type(each) is list]
        else:
            return False  # its JSON form may be a list or a string
        system = to_jsonable(get_first(arguments, "system", "instructions")) or as_dict(
            to_jsonable(arguments.get("config"))
        ).get("system_instruction")
        opening = [{"role": "system", "content": system}] if system else []
        return any(model_messages.set_messages(self.row, items, opening) for items in lists)

    def _read_options(self, arguments: dict[str, Any]) -> None:
        """Record the settings and the tools among the arguments."""
        if fields := SETTING_FIELDS.intersection(arguments):
            self.set_attributes(read_settings({key: to_jsonable(arguments[key]) for key in fields}))
        if tools := arguments.get("tools"):
            self.row.schema_json = read_definitions(to_jsonable(tools))

    def read_output(self, result: Any, value: Json) -> None:
        """Record the usage and messages of a response."""
        if isinstance(value, dict):
            read_response(self.row, value)
        messages = to_genai(
            {"role": "assistant", "content": value} if type(value) is str else value
        )
        if messages:
            model_messages.set_output(self.row, dump(messages))

    def end_with_result(self, result: Any) -> Any:
        """End with a response or, for a stream, return a proxy that ends the call later."""
        stream = proxy_stream(self, result)
        return super().end_with_result(result) if stream is None else stream

    def add_item(self, item: Any) -> None:
        """Record a chunk of a stream."""
        self._chunks = self._chunks or StreamAccumulator()
        try:
            if not self._chunks.add(to_jsonable(item)):
                super().add_item(item)
        except Exception as error:
            loss_counter.count("stream chunks not recorded", error)

    def end(self, end_time: int | None = None) -> None:
        """End the call, with the response that its chunks add up to."""
        chunks, self._chunks = self._chunks, None
        if chunks and self.row.output_json is None and (response := chunks.response()):
            self.set_output(response)
        super().end(end_time)
