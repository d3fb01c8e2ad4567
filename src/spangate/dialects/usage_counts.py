"""Counts what a usage object bills for, whichever provider or framework wrote it.

Counts have the names of genai-prices' units, less `_tokens`. As there, a count includes its parts:
`input` includes `cache_write`, which includes `cache_write_1h`. genai-prices can extract them too,
but is too slow to load and to call in a traced program, and must be told the provider and the API.
"""

from __future__ import annotations

from typing import Final, TypeAlias

from spangate.dialects.attributes import as_count
from spangate.jsonutil import Json

Counts: TypeAlias = dict[str, int]

PEAK_INPUT: Final = "largest_input"  # the longest prompt of a call that sampled several times
CACHED_PARTS: Final = {
    f"input_{kind}": f"cache_{kind}_read" for kind in ("audio", "image", "video")
}

_INPUT_DETAILS: Final = (
    *("prompt_tokens_details", "prompt_details", "input_tokens_details", "input_token_details"),
)
_OUTPUT_DETAILS: Final = (
    *("completion_tokens_details", "completion_details"),
    *("output_tokens_details", "output_token_details"),
)


def _under(sections: tuple[str, ...], names: str) -> str:
    return "".join(f" {section}.{name}" for section in sections for name in names.split())


def _in(names: str) -> str:
    return _under(_INPUT_DETAILS, names)


def _out(names: str) -> str:
    return _under(_OUTPUT_DETAILS, names)


# Where each count may stand. pydantic-ai repeats many of them under `details`.
_PATHS: Final = {
    "input": "input_tokens prompt_tokens request_tokens inputTokens promptTokens input"
    " prompt_token_count promptTokenCount total_input_tokens",
    "output": "output_tokens completion_tokens response_tokens outputTokens completionTokens output"
    " candidates_token_count candidatesTokenCount response_token_count responseTokenCount"
    " total_output_tokens",
    "total": "total_tokens totalTokens total_token_count totalTokenCount total",
    "cache_read": "cache_read_input_tokens cacheReadInputTokens cache_read.input_tokens cached"
    " cache_read_tokens cached_tokens cached_input_tokens cachedInputTokens input_tokens.cached"
    " input_tokens_cache_read prompt_cache_hit_tokens cached_prompt_text_tokens"
    " cached_content_token_count cachedContentTokenCount total_cached_tokens"
    " details.cache_read_tokens details.cache_read_input_tokens"
    + _in("cached_tokens cache_read_input_tokens cache_read priority_cache_read flex_cache_read"),
    "cache_write": "cache_creation_input_tokens cacheCreationInputTokens cacheWriteInputTokens"
    " cache_creation.input_tokens cache_write.input_tokens cache_write_input_tokens"
    " cache_write_tokens input_tokens_cache_write"
    " details.cache_write_tokens details.cache_creation_input_tokens"
    + _in("cache_write_tokens cache_write cache_creation_tokens cache_creation")
    + _in("priority_cache_creation flex_cache_creation"),
    "cache_write_5m": "cache_creation.ephemeral_5m_input_tokens"
    + _in("ephemeral_5m_input_tokens cache_creation_5m"),
    "cache_write_1h": "cache_creation.ephemeral_1h_input_tokens cache_write_1h_tokens"
    " details.ephemeral_1h_input_tokens"
    + _in("ephemeral_1h_input_tokens cache_creation_1h")
    + _in("cache_creation_token_details.ephemeral_1h_input_tokens"),
    "cache_write_12h": _in("cache_write_tokens_details.ttl_12h_tokens"),
    "input_audio": "input_audio_tokens details.input_audio_tokens" + _in("audio_tokens audio"),
    "input_image": "input_image_tokens" + _in("image_tokens"),
    "cache_audio_read": "cache_audio_read_tokens details.cache_audio_read_tokens"
    + _in("cached_tokens_details.audio_tokens"),
    "cache_image_read": "cache_image_read_tokens" + _in("cached_tokens_details.image_tokens"),
    "output_audio": "output_audio_tokens details.output_audio_tokens" + _out("audio_tokens audio"),
    "output_image": "output_image_tokens" + _out("image_tokens"),
    "output_reasoning": "reasoning_tokens reasoningTokens reasoning_output_tokens"
    " reasoning.output_tokens output_reasoning_tokens details.reasoning_tokens"
    + _out("reasoning_tokens thinking_tokens reasoning priority_reasoning flex_reasoning"),
    "web_searches": "server_tool_use.web_search_requests webSearchRequests web_searches"
    " num_search_queries tool_calls_details.search_web.invocation" + _in("web_search_requests"),
    # Those that no table has a rate for.
    "server_tools": "num_server_side_tools_used num_sources_used",
    "advisor_calls": "details.advisor_iterations",
    # Those that are not yet part of `input` or `output`.
    "thoughts": "thoughts_token_count thoughtsTokenCount total_thought_tokens thoughts",
    "tool_prompts": "tool_use_prompt_token_count toolUsePromptTokenCount tool"
    " total_tool_use_tokens",
    "output_citation": "citation_tokens",
    # Those from which others are worked out.
    "search_queries": "details.web_search_requests",
    "compactions": "details.compaction_iterations",
    "compaction_1h": "details.compaction_ephemeral_1h_input_tokens",
    "priority": _in("priority"),
    "flex": _in("flex"),
}
COUNT_BY_PATH: Final = {path: name for name, paths in _PATHS.items() for path in paths.split()}
_SECTIONS: Final = frozenset(
    path.rsplit(".", depth)[0] for path in COUNT_BY_PATH if "." in path for depth in (1, 2)
)
# Gemini's lists of tokens by modality, with the name of the count that each modality makes.
_MODALITY_LISTS: Final = {
    key: name
    for name, keys in {
        "input_{}": "prompt_tokens_details promptTokensDetails input_tokens_by_modality"
        " tool_use_prompt_tokens_details toolUsePromptTokensDetails tool_use_tokens_by_modality",
        "cache_{}_read": "cache_tokens_details cacheTokensDetails cached_tokens_by_modality",
        "output_{}": "candidates_tokens_details candidatesTokensDetails output_tokens_by_modality"
        " response_tokens_details responseTokensDetails",
    }.items()
    for key in keys.split()
}
_MODALITIES: Final = {"audio": "audio", "image": "image", "document": "image", "video": "video"}
# The keys of those who count the cache beside the input: Anthropic, Bedrock and Inspect.
_CACHE_APART: Final = frozenset(
    {"cache_read_input_tokens", "cache_creation_input_tokens", "cacheReadInputTokens"}
    | {"cacheCreationInputTokens", "cacheWriteInputTokens"}
    | {"input_tokens_cache_read", "input_tokens_cache_write"}
)
_SUMMED_OVER_ITERATIONS: Final = ("input", "output", "cache_read", "cache_write", "cache_write_1h")


def count_usage(usage: dict[str, Json], model: str) -> Counts:
    """Return the counts in a usage object, as a provider or a framework returned it."""
    counts: Counts = {}
    _collect(usage, "", counts)
    is_chat_form = usage.get("prompt_tokens") is not None
    is_cache_apart = not is_chat_form and not _CACHE_APART.isdisjoint(usage)
    if is_chat_form and "cache_write" in counts and "input" in counts:
        uncached = counts["input"] - counts.get("cache_read", 0)
        if 0 <= uncached < counts["cache_write"]:  # some LiteLLM releases add the reads alone
            counts["input"] += counts["cache_write"]
    # Perplexity, which alone counts citations, leaves reasoning out of the total too.
    if "output_citation" in counts and "output_reasoning" in counts:
        counts["thoughts"] = counts["output_reasoning"]
        counts.pop("total", None)
    complete_counts(counts, model, is_cache_apart)
    if type(iterations := usage.get("iterations")) is list and iterations:
        _add_iterations(iterations, counts)
    return counts


def complete_counts(counts: Counts, model: str, is_cache_apart: bool = False) -> None:
    """Make every count include its parts, and remove those that only served to do so."""
    if "cache_write_5m" in counts or "cache_write_1h" in counts or "compaction_1h" in counts:
        long = counts.get("cache_write_1h", 0) + counts.pop("compaction_1h", 0)
        short = counts.pop("cache_write_5m", 0)
        # LangChain gives 0 in all beside the two parts. A stream may keep an outdated part.
        counts["cache_write"] = written = counts.get("cache_write") or short + long
        counts["cache_write_1h"] = min(long, written)
    if (tool_prompts := counts.pop("tool_prompts", 0)) and "input" in counts:
        counts["input"] += tool_prompts
    if "thoughts" in counts:
        counts["output_reasoning"] = counts.pop("thoughts")
        if counts.get("total") != counts.get("input", 0) + counts.get("output", 0):
            _add(counts, "output", counts["output_reasoning"])
    _include_parts(counts, model, is_cache_apart)
    if "output_citation" in counts:
        _add(counts, "output", counts["output_citation"])
    if "search_queries" in counts:
        counts.setdefault("web_searches", count_searches(counts.pop("search_queries"), model))
    if "compactions" in counts and counts.pop("compactions"):
        counts[PEAK_INPUT] = counts.get("input", 0)  # at most


def count_searches(queries: int, model: str) -> int:
    """Return how many of a call's queries are billed. Gemini before 3 bills one for them all."""
    return min(queries, 1) if "gemini-1" in model or "gemini-2" in model else queries


def _collect(section: dict[str, Json], prefix: str, counts: Counts) -> None:
    for key, value in section.items():
        if value is None:
            continue
        path = f"{prefix}{key}" if prefix else key
        if type(value) is dict:
            if path in _SECTIONS:
                _collect(value, path + ".", counts)
        elif type(value) is list:
            if path != "iterations":
                _collect_list(path, [item for item in value if type(item) is dict], counts)
        elif name := COUNT_BY_PATH.get(path):
            # Where two paths give one count, the smaller is a default or a part.
            count = as_count(value)
            if count is not None and count > counts.get(name, -1):
                counts[name] = count


def _collect_list(key: str, items: list[dict[str, Json]], counts: Counts) -> None:
    for item in items:
        if name := _MODALITY_LISTS.get(key):
            tokens = item.get("token_count") or item.get("tokenCount") or item.get("tokens")
            found = _MODALITIES.get(str(item.get("modality")).lower())
            for modality in ("audio", "image", "video"):  # one that is not listed has none
                _add(counts, name.format(modality), tokens if modality == found else 0)
        elif key == "cacheDetails" and item.get("ttl") in ("5m", "1h"):  # Bedrock's
            _add(counts, f"cache_write_{item['ttl']}", item.get("inputTokens"))
        elif key == "grounding_tool_count":
            is_search = item.get("type") == "google_search"
            _add(counts, "search_queries" if is_search else "server_tools", item.get("count"))


def _include_parts(counts: Counts, model: str, is_cache_apart: bool) -> None:
    """Add the cache to the input, and reasoning to the output, where they were counted apart.

    That shows as a part which exceeds its whole or, as with xAI, as a surplus in the stated total.
    """
    total, inputs, outputs = counts.pop("total", None), counts.get("input"), counts.get("output")
    cache = counts.get("cache_read", 0) + counts.get("cache_write", 0)
    reasoning = counts.get("output_reasoning", 0)
    surplus = total - (inputs or 0) - (outputs or 0) if total else None
    if inputs is not None and cache:
        shows = surplus in (cache, cache + reasoning) and surplus != reasoning
        if cache > inputs or shows or (is_cache_apart and surplus not in (0, reasoning)):
            counts["input"] += cache
            surplus = surplus and surplus - cache
    if outputs is None:
        if surplus == 0 and inputs:  # an embedding, or a reply that Gemini withheld
            counts["output"] = 0
    elif reasoning > outputs or surplus == reasoning:
        counts["output"] += reasoning
    elif surplus and surplus > 0 and inputs and not reasoning and "gemini" in model:
        counts["output"] += surplus  # in OpenAI's form, only the total has Gemini's thoughts
        counts["output_reasoning"] = surplus


def _add_iterations(iterations: list[Json], counts: Counts) -> None:
    """Add what Anthropic's totals leave out of a call that sampled the model several times."""
    sizes = []
    for iteration in iterations:
        kind = iteration.get("type") if type(iteration) is dict else "message"
        if kind == "message" and len(iterations) == 1:
            return
        if kind not in ("message", "compaction"):  # another model's, at its own rates
            _add(counts, "advisor_calls" if kind == "advisor_message" else "fallback_calls", 1)
        elif type(iteration) is dict:
            part = count_usage(iteration | {"iterations": None}, "")
            sizes.append(part.get("input", 0))
            for name in _SUMMED_OVER_ITERATIONS if kind == "compaction" else ():
                _add(counts, name, part.get(name))
    if len(sizes) > 1:
        counts[PEAK_INPUT] = max(sizes)


def _add(counts: Counts, name: str, value: Json) -> None:
    if (count := as_count(value)) is not None:
        counts[name] = counts.get(name, 0) + count
