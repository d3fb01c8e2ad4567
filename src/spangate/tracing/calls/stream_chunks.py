"""Reassembles a streamed model response into the form of an unstreamed one."""

from __future__ import annotations

from collections import defaultdict
from typing import Final

from spangate.dialects.attributes import as_dict, as_list, get_first
from spangate.dialects.message_formats import to_genai
from spangate.jsonutil import Json

# Fields that describe the whole response. The latest chunk that has one wins.
_RESPONSE_FIELDS: Final = (
    *("id", "response_id", "responseId", "model", "model_version", "modelVersion"),
    *("usage", "usage_metadata", "usageMetadata", "service_tier", "error"),
)
_GROUNDING: Final = (
    *("grounding_metadata", "groundingMetadata", "url_context_metadata", "urlContextMetadata"),
)


class StreamAccumulator:
    """Collects the chunks of an OpenAI, Anthropic, Gemini or LangChain stream."""

    def __init__(self) -> None:
        self.asks_for_tools = False  # whether a call that the agent is to run has begun
        self._response: dict[str, Json] = {}
        self._whole: Json = None
        self._texts: defaultdict[int, list[str]] = defaultdict(list)  # by choice
        self._calls: dict[tuple[int, Json], dict[str, Json]] = {}  # by choice and index
        # What a provider did before it answered, in its own form: by choice, blocks that come
        # whole and what Gemini reports beside them; and the Responses API's items by index.
        self._blocks: defaultdict[int, list[Json]] = defaultdict(list)
        self._grounding: defaultdict[int, dict[str, Json]] = defaultdict(dict)
        self._items: dict[Json, Json] = {}

    def add(self, chunk: Json) -> bool:
        """Add a chunk, and return whether its format is known."""
        if isinstance(chunk, str):
            self._texts[0].append(chunk)
            return True
        if not isinstance(chunk, dict):
            return False
        kind = str(chunk.get("type"))
        if "choices" in chunk:
            self._add_openai(chunk)
        elif "candidates" in chunk or "usageMetadata" in chunk:
            self._add_gemini(chunk)
        elif kind.startswith(("message_", "content_block_")):
            self._add_anthropic(kind, chunk)
        elif kind.startswith("response."):
            self._add_responses_api(kind, chunk)
        elif kind == "error" and self._response:  # the Responses API's, which raises nothing
            self._response["error"] = chunk.get("error") or chunk
        elif kind == "AIMessageChunk":
            self._add_langchain(chunk)
        else:
            return False
        return True

    def response(self) -> Json:
        """Return the whole response, or None if no chunk was recognized."""
        if self._whole is not None and (self._whole.get("output") or not self._has_output()):
            return self._whole
        choices = {*self._texts, *self._blocks, *self._grounding, *(c for c, _ in self._calls)}
        if not (self._response or choices or self._items):
            return None
        messages = [
            {"message": {"content": self._content(choice)}, **self._grounding[choice]}
            for choice in sorted(choices)
        ]
        # Some servers leave the output out of the event that should repeat it all.
        return (self._whole or self._response) | {"messages": [*self._items.values(), *messages]}

    def _has_output(self) -> bool:
        return bool(self._items or self._texts)

    def _content(self, choice: int) -> list[Json]:
        calls = [
            call | {"arguments": "".join(call["arguments"]) or call.get("args") or ""}
            for (owner, _), call in self._calls.items()
            if owner == choice
        ]
        own = [call for call in calls if call["type"] != "tool_call"]
        asked = [call for call in calls if call["type"] == "tool_call"]
        return [*own, *self._blocks[choice], "".join(self._texts[choice]), *asked]

    def _add_fields(self, source: dict[str, Json], **form: Json) -> None:
        self._response |= {key: source[key] for key in _RESPONSE_FIELDS if source.get(key)} | form

    def _add_text(self, choice: int, piece: Json) -> None:
        if isinstance(piece, str):
            self._texts[choice].append(piece)

    def _add_call(self, choice: int, place: Json, piece: Json = None, **known: Json) -> None:
        call = self._calls.setdefault((choice, place), {"type": "tool_call", "arguments": []})
        call |= {key: value for key, value in known.items() if value}
        self.asks_for_tools |= call["type"] == "tool_call"
        if isinstance(piece, str):
            call["arguments"].append(piece)
        elif piece:  # some servers send them whole, and not as text
            call["args"] = piece

    def _add_openai(self, chunk: dict[str, Json]) -> None:
        self._add_fields(chunk, choices=None)
        for choice in as_list(chunk["choices"]):
            index, delta = choice.get("index") or 0, as_dict(get_first(choice, "delta", "message"))
            self._add_text(index, get_first(delta, "content", "refusal") or choice.get("text"))
            if function := delta.get("function_call"):
                self._add_openai_call(index, {"function": function})
            for call in as_list(delta.get("tool_calls")):
                self._add_openai_call(index, call)

    def _add_openai_call(self, choice: int, call: dict[str, Json]) -> None:
        function, place = as_dict(get_first(call, "function", "custom")), call.get("index")
        call_id, name = call.get("id"), function.get("name")
        earlier = self._calls.get((choice, place), {})
        if name and earlier.get("name"):
            if call_id and call_id != earlier.get("id"):  # some servers give all calls one index
                self._calls[choice, (place, len(self._calls))] = self._calls.pop((choice, place))
            elif name != earlier["name"]:  # a name may come in pieces too
                name = earlier["name"] + name
        piece = get_first(function, "arguments", "input")
        self._add_call(choice, place, piece, id=call_id, name=name)

    def _add_responses_api(self, kind: str, event: dict[str, Json]) -> None:
        response = as_dict(event.get("response"))
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self._whole = response
            self._note_calls(response.get("output"))
        elif kind == "response.output_text.delta":
            self._add_text(0, event.get("delta"))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            if (item := as_dict(event.get("item"))).get("type") != "message":
                self._items[event.get("output_index")] = item  # in case the stream breaks off
                self._note_calls(item)
        else:
            self._add_fields(response, object="response")

    def _note_calls(self, items: Json) -> None:
        parts = (part for message in to_genai(items) for part in message["parts"])
        self.asks_for_tools |= any(p["type"] == "tool_call" and "builtin" not in p for p in parts)

    def _add_anthropic(self, kind: str, event: dict[str, Json]) -> None:
        delta, block = as_dict(event.get("delta")), as_dict(event.get("content_block"))
        place = event.get("index")
        if kind == "message_start":
            message = as_dict(event.get("message"))
            self._add_fields(message, type="message", stop_reason=None)
            for index, whole in enumerate(as_list(message.get("content"))):
                self._add_anthropic("content_block_start", {"index": index, "content_block": whole})
        elif kind == "message_delta":  # its counts are totals, but it may leave some out
            later = {k: v for k, v in as_dict(event.get("usage")).items() if v is not None}
            self._response["usage"] = as_dict(self._response.get("usage")) | later
        elif (form := str(block.get("type"))).endswith("tool_use"):
            known = {"id": block.get("id"), "name": block.get("name"), "args": block.get("input")}
            self._add_call(0, place, type=form != "tool_use" and form, **known)
        elif form.endswith("tool_result"):
            self._blocks[0].append(block)
        elif (0, place) in self._calls:
            self._add_call(0, place, delta.get("partial_json"))
        else:
            self._add_text(0, delta.get("text") or block.get("text"))

    def _add_gemini(self, chunk: dict[str, Json]) -> None:
        self._add_fields(chunk, candidates=None)
        for candidate in as_list(chunk.get("candidates")):
            index = candidate.get("index") or 0
            for part in as_list(as_dict(candidate.get("content")).get("parts")):
                if call := as_dict(get_first(part, "function_call", "functionCall")):
                    known = {key: call.get(key) for key in ("id", "name", "args")}
                    self._add_call(index, len(self._calls), **known)
                elif part.get("text") is None:
                    self._blocks[index].append(part)
                elif not part.get("thought"):
                    self._add_text(index, part["text"])
            for key in _GROUNDING:
                if reported := {k: v for k, v in as_dict(candidate.get(key)).items() if v}:
                    self._grounding[index][key] = self._grounding[index].get(key, {}) | reported

    def _add_langchain(self, chunk: dict[str, Json]) -> None:
        content = chunk.get("content")
        for block in content if isinstance(content, list) else [content]:
            self._add_langchain_block(block if isinstance(block, dict) else {"text": block})
        for call in as_list(chunk.get("tool_call_chunks")):
            self._add_call(0, call.get("index"), call.get("args"), id=call["id"], name=call["name"])
        before = as_dict(self._response.get("usage_metadata"))
        self._add_fields(
            chunk, **({"response_metadata": m} if (m := chunk["response_metadata"]) else {})
        )
        if usage := chunk.get("usage_metadata"):  # its counts add up
            self._response["usage_metadata"] = _add_counts(before, usage)

    def _add_langchain_block(self, block: dict[str, Json]) -> None:
        """Add a content block. Only the provider's own tool calls arrive as content."""
        form, place = str(block.get("type")), ("block", block.get("index"))
        if form in ("server_tool_use", "mcp_tool_use", "server_tool_call_chunk"):
            known = {"id": block.get("id"), "name": block.get("name"), "args": block.get("input")}
            self._add_call(0, place, block.get("args"), type="server_tool_use", **known)
        elif (0, place) in self._calls:
            self._add_call(0, place, block.get("partial_json"))
        elif form.endswith(("tool_result", "_call")) and "call_id" not in block:
            self._blocks[0].append(block)
        else:
            self._add_text(0, block.get("text"))


def _add_counts(one: Json, other: Json) -> Json:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _add_counts(one.get(key), other.get(key)) for key in one | other}
    return one + other if type(one) is type(other) is int else one if other is None else other
