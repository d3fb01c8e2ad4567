"""The settings of a model call, such as its temperature, as attributes of its span."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from spangate.dialects.attributes import Attributes
from spangate.jsonutil import Json

_PREFIX: Final = "gen_ai.request."
# Each setting, by its name in the GenAI conventions if it has one, with its other spellings.
_SPELLINGS: Final = {
    "temperature": (),
    "top_p": ("topP",),
    "top_k": ("topK",),
    "max_tokens": ("max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens"),
    "stop_sequences": ("stop", "stopSequences"),
    "frequency_penalty": ("frequencyPenalty",),
    "presence_penalty": ("presencePenalty",),
    "seed": (),
    "reasoning_effort": (),
    "reasoning": (),
    "thinking": ("thinking_config", "thinkingConfig"),
    "verbosity": (),
    "output_config": (),
    "response_format": ("response_schema", "responseSchema", "responseJsonSchema"),
    "tool_choice": ("tool_config", "toolConfig"),
    "parallel_tool_calls": (),
}
_KEYS: Final = {
    spelling: _PREFIX + name for name, others in _SPELLINGS.items() for spelling in (name, *others)
}
_GROUPS: Final = ("config", "generation_config", "generationConfig")  # where Gemini has them

SETTING_FIELDS: Final = frozenset({*_KEYS, *_GROUPS})  # of a request


def read_settings(request: Mapping[str, Any]) -> Attributes:
    """Return the settings among a request's fields, under the keys of their attributes."""
    settings: Attributes = {}
    for field in sorted(SETTING_FIELDS.intersection(request)):
        if (value := request[field]) is not None and field in _KEYS:
            settings[_KEYS[field]] = value
        elif isinstance(value, dict):
            settings |= read_settings(value)
    return settings


def get_settings(attributes: Mapping[str, Json]) -> dict[str, Json]:
    """Return the settings among a span's attributes, by name."""
    return {name: attributes[_PREFIX + name] for name in _SPELLINGS if _PREFIX + name in attributes}
