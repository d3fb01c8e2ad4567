"""The dialect of Strands Agents."""

from __future__ import annotations

from spangate.dialects import genai
from spangate.dialects.attributes import Attributes, as_dict, as_list, remove_keys
from spangate.dialects.raw_span import RawEvent, RawSpan
from spangate.dialects.registry import Dialect


class StrandsDialect(Dialect):
    """GenAI attributes, except that a tool's arguments and result are in message events."""

    name = "strands"
    markers = ("gen_ai.event.start_time", "gen_ai.tool.status")
    precedence = 50

    def translate(self, raw: RawSpan, attributes: Attributes) -> None:
        """Move a tool call's status and the content of its events to their GenAI keys."""
        remove_keys(attributes, "gen_ai.event.start_time", "gen_ai.event.end_time", "system_prompt")
        for key in ("gen_ai.system", "gen_ai.provider.name"):
            if attributes.get(key) == "strands-agents":  # the framework, not who served the model
                del attributes[key]
        if attributes.get(genai.OPERATION) != "execute_tool":
            return
        if attributes.pop("gen_ai.tool.status", None) == "error":
            attributes.setdefault(genai.FAILURE, "the tool reported an error")
        for event in raw.events:
            _translate_tool_event(event, attributes)


def _translate_tool_event(event: RawEvent, attributes: Attributes) -> None:
    if event.name == "gen_ai.tool.message":
        attributes.setdefault(genai.ARGUMENTS, event.attributes.get("content"))
    elif event.name == "gen_ai.choice":
        attributes.setdefault(genai.RESULT, event.attributes.get("message"))
    for key, target, field in (
        (genai.INPUT, genai.ARGUMENTS, "arguments"),
        (genai.OUTPUT, genai.RESULT, "response"),
    ):
        for message in as_list(event.attributes.get(key)):
            for part in as_list(as_dict(message).get("parts")):
                attributes.setdefault(target, as_dict(part).get(field))
