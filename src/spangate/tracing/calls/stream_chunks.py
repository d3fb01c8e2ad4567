"""Puts a streamed response together from its chunks, into the form that an unstreamed one has."""

from __future__ import annotations

from collections import defaultdict
from typing import Final

from spangate.dialects.attributes import as_dict, as_list, get_first
from spangate.jsonutil import Json

# What the latest chunk that has it says of the whole response.
_FACTS: Final = (
    *("id", "response_id", "responseId", "model", "model_version", "modelVersion"),
    *("usage", "usage_metadata", "usageMetadata", "error"),
)
_GROUNDING: Final = (
    *("grounding_metadata", "groundingMetadata", "url_context_metadata", "urlContextMetadata"),
)


class StreamAccumulator:
    def __init__(self) -> None:
        self._response: dict[str, Json] = {}
        self._whole: Json = None
        self._texts: defaultdict[int, list[str]] = defaultdict(list)  # by choice
        self._calls: dict[tuple[int, Json], dict[str, Json]] = {}  # by choice and place
        # What a provider did before it answered, in its own form: by choice, blocks that come
        # whole and what Gemini reports beside them; and the Responses API's items by place.
        self._blocks: defaultdict[int, list[Json]] = defaultdict(list)
        self._grounding: defaultdict[int, dict[str, Json]] = defaultdict(dict)
        self._items: dict[Json, Json] = {}

    def add(self, chunk: Json) -> bool:
        """Take in a chunk, and say whether it was of a known form."""
        if isinstance(chunk, str):
            self._texts[0].append(chunk)
            return True
        if not isinstance(chunk, dict):
            return False
        kind = str(chunk.get("type"))
        if "choices" in chunk:
            self._openai(chunk)
        elif "candidates" in chunk or "usageMetadata" in chunk:
            self._gemini(chunk)
        elif kind.startswith(("message_", "content_block_")):
            self._anthropic(kind, chunk)
        elif kind.startswith("response."):
            self._responses_api(kind, chunk)
        elif kind == "error" and self._response:  # the Responses API's, which raises nothing
            self._response["error"] = chunk.get("error") or chunk
        elif kind == "AIMessageChunk":
            self._langchain(chunk)
        else:
            return False
        return True

    def response(self) -> Json:
        """None if nothing was recognised."""
        if self._whole is not None:
            return self._whole
        choices = {*self._texts, *self._blocks, *self._grounding, *(c for c, _ in self._calls)}
        if not (self._response or choices or self._items):
            return None
        messages = [
            {"message": {"content": self._content(choice)}, **self._grounding[choice]}
            for choice in sorted(choices)
        ]
        return self._response | {"messages": [*self._items.values(), *messages]}

    def _content(self, choice: int) -> list[Json]:
        calls = [
            call | {"arguments": "".join(call["arguments"]) or call.get("args") or ""}
            for (owner, _), call in self._calls.items()
            if owner == choice
        ]
        own = [call for call in calls if call["type"] != "tool_call"]
        asked = [call for call in calls if call["type"] == "tool_call"]
        return [*own, *self._blocks[choice], "".join(self._texts[choice]), *asked]

    def _note(self, source: dict[str, Json], **form: Json) -> None:
        self._response |= {key: source[key] for key in _FACTS if source.get(key)} | form

    def _text(self, choice: int, piece: Json) -> None:
        if isinstance(piece, str):
            self._texts[choice].append(piece)

    def _call(self, choice: int, place: Json, piece: Json = None, **known: Json) -> None:
        call = self._calls.setdefault((choice, place), {"type": "tool_call", "arguments": []})
        call |= {key: value for key, value in known.items() if value}
        if isinstance(piece, str):
            call["arguments"].append(piece)

    def _openai(self, chunk: dict[str, Json]) -> None:
        self._note(chunk, choices=None)
        for choice in as_list(chunk["choices"]):
            index, delta = choice.get("index") or 0, as_dict(choice.get("delta"))
            self._text(index, get_first(delta, "content", "refusal") or choice.get("text"))
            for call in as_list(delta.get("tool_calls")):
                function = as_dict(get_first(call, "function", "custom"))
                piece, name = get_first(function, "arguments", "input"), function.get("name")
                self._call(index, call.get("index"), piece, id=call.get("id"), name=name)

    def _responses_api(self, kind: str, event: dict[str, Json]) -> None:
        response = as_dict(event.get("response"))
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self._whole = response
        elif kind == "response.output_text.delta":
            self._text(0, event.get("delta"))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            if (item := as_dict(event.get("item"))).get("type") != "message":
                self._items[event.get("output_index")] = item  # in case the stream breaks off
        else:
            self._note(response, object="response")

    def _anthropic(self, kind: str, event: dict[str, Json]) -> None:
        delta, block = as_dict(event.get("delta")), as_dict(event.get("content_block"))
        place = event.get("index")
        if kind == "message_start":
            self._note(as_dict(event.get("message")), type="message", stop_reason=None)
        elif kind == "message_delta":  # its counts are totals, but it may leave some out
            later = {k: v for k, v in as_dict(event.get("usage")).items() if v is not None}
            self._response["usage"] = as_dict(self._response.get("usage")) | later
        elif (form := str(block.get("type"))).endswith("tool_use"):
            known = {"id": block.get("id"), "name": block.get("name"), "args": block.get("input")}
            self._call(0, place, type=form != "tool_use" and form, **known)
        elif form.endswith("tool_result"):
            self._blocks[0].append(block)
        elif (0, place) in self._calls:
            self._call(0, place, delta.get("partial_json"))
        else:
            self._text(0, delta.get("text"))

    def _gemini(self, chunk: dict[str, Json]) -> None:
        self._note(chunk, candidates=None)
        for candidate in as_list(chunk.get("candidates")):
            index = candidate.get("index") or 0
            for part in as_list(as_dict(candidate.get("content")).get("parts")):
                if call := as_dict(get_first(part, "function_call", "functionCall")):
                    known = {key: call.get(key) for key in ("id", "name", "args")}
                    self._call(index, len(self._calls), **known)
                elif part.get("text") is None:
                    self._blocks[index].append(part)
                elif not part.get("thought"):
                    self._text(index, part["text"])
            for key in _GROUNDING:
                if told := {k: v for k, v in as_dict(candidate.get(key)).items() if v}:
                    self._grounding[index][key] = self._grounding[index].get(key, {}) | told

    def _langchain(self, chunk: dict[str, Json]) -> None:
        content = chunk.get("content")
        for block in content if isinstance(content, list) else [content]:
            self._langchain_block(block if isinstance(block, dict) else {"text": block})
        for call in as_list(chunk.get("tool_call_chunks")):
            self._call(0, call.get("index"), call.get("args"), id=call["id"], name=call["name"])
        before = as_dict(self._response.get("usage_metadata"))
        self._note(chunk, **({"response_metadata": m} if (m := chunk["response_metadata"]) else {}))
        if usage := chunk.get("usage_metadata"):  # its counts add up
            self._response["usage_metadata"] = _added(before, usage)

    def _langchain_block(self, block: dict[str, Json]) -> None:
        """The agent's own calls come apart from the content. The provider's come only here."""
        form, place = str(block.get("type")), ("block", block.get("index"))
        if form in ("server_tool_use", "mcp_tool_use", "server_tool_call_chunk"):
            known = {"id": block.get("id"), "name": block.get("name"), "args": block.get("input")}
            self._call(0, place, block.get("args"), type="server_tool_use", **known)
        elif (0, place) in self._calls:
            self._call(0, place, block.get("partial_json"))
        elif form.endswith(("tool_result", "_call")) and "call_id" not in block:
            self._blocks[0].append(block)
        else:
            self._text(0, block.get("text"))


def _added(one: Json, other: Json) -> Json:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _added(one.get(key), other.get(key)) for key in one | other}
    return one + other if type(one) is type(other) is int else one if other is None else other
