"""A model call: its messages in GenAI form, and its usage."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from spangate.dialects import model_messages as exchange
from spangate.dialects.attributes import as_dict, as_name, get_first
from spangate.dialects.message_formats import to_genai
from spangate.dialects.usage import read_response
from spangate.jsonutil import Json, dump
from spangate.redaction import to_jsonable
from spangate.tracing import losses
from spangate.tracing.calls.call import Call
from spangate.tracing.calls.stream_chunks import StreamAccumulator
from spangate.tracing.calls.stream_proxy import proxy_stream


class ModelCall(Call):
    _assembly: StreamAccumulator | None = None

    def set_input(self, value: Any) -> None:
        # Messages are read where they lie, which spares copying the whole history on every call.
        with suppress(Exception):  # the general way counts what it loses
            if type(value) in (dict, list) and self._read_messages(value):
                return
        self.row.history = None
        super().set_input(value)

    def read_input(self, value: Json) -> None:
        self._read_messages(value)

    def _read_messages(self, value: Any) -> bool:
        """Take the messages among a call's arguments, after its system prompt, if there are any."""
        arguments = value if isinstance(value, dict) else {"messages": value}
        self.row.model = self.row.model or as_name(to_jsonable(arguments.get("model")))
        prompt = get_first(arguments, "messages", "contents", "input", "prompt")
        if type(prompt) is str:
            lists = [[{"role": "user", "content": prompt}]]
        elif prompt is None or type(prompt) in (list, dict, int, float, bool):
            lists = [each for each in (prompt, *arguments.values()) if type(each) is list]
        else:
            return False  # its plain form may be a list or a string
        system = to_jsonable(get_first(arguments, "system", "instructions")) or as_dict(
            to_jsonable(arguments.get("config"))
        ).get("system_instruction")
        opening = [{"role": "system", "content": system}] if system else []
        return any(exchange.set_messages(self.row, items, opening) for items in lists)

    def read_output(self, result: Any, value: Json) -> None:
        if isinstance(value, dict):
            read_response(self.row, value)
        messages = to_genai(
            {"role": "assistant", "content": value} if type(value) is str else value
        )
        if messages:
            exchange.set_output(self.row, dump(messages))

    def returned(self, result: Any) -> Any:
        stream = proxy_stream(self, result)
        return super().returned(result) if stream is None else stream

    def yielded(self, item: Any) -> None:
        self._assembly = self._assembly or StreamAccumulator()
        try:
            if not self._assembly.add(to_jsonable(item)):
                super().yielded(item)
        except Exception as fault:
            losses.count("stream chunks not recorded", fault)

    def end(self, end_time: int | None = None) -> None:
        assembly, self._assembly = self._assembly, None
        if assembly and self.row.output_json is None and (response := assembly.response()):
            self.set_output(response)
        super().end(end_time)
