"""Converts a Google ADK eval set to the syntax of a suite."""

from __future__ import annotations

from pathlib import Path
from typing import Final

from spangate.errors import InputError
from spangate.jsonutil import Json

# ADK makes these calls itself, to ask the client, and leaves them out of its own evaluation.
_FRAMEWORK_CALLS: Final = ("adk_request_confirmation", "adk_request_credential")


def is_eval_set(content: Json) -> bool:
    """Return whether the content of a file is an ADK eval set."""
    return isinstance(content, dict) and _get(content, "eval_cases") is not None


def convert_eval_set(eval_set: Json, file: Path) -> Json:
    """Return the content of a suite file that says the same as this eval set."""
    try:
        cases = [_convert_case(case) for case in _get(eval_set, "eval_cases")]
    except (AttributeError, KeyError, TypeError):
        remedy = "Each of `eval_cases` needs an `eval_id` and a `conversation`"
        raise InputError("this ADK eval set is malformed", file=file, remedy=remedy) from None
    # ADK's own default is the exact calls in the exact order.
    return {"defaults": {"match": "strict", "args_match": "exact"}, "cases": cases}


def _convert_case(case: Json) -> Json:
    turns = case.get("conversation")
    if not turns:
        return {"id": _get(case, "eval_id")}
    parts = _get(turns[0], "user_content")["parts"]
    calls = [call for turn in turns for call in _list_calls(_get(turn, "intermediate_data") or {})]
    return {
        "id": _get(case, "eval_id"),
        "goal": "".join(part.get("text") or "" for part in parts),
        "expected": [{"tool": call["name"], "args": call.get("args")} for call in calls],
    }


def _list_calls(data: Json) -> list[Json]:
    events = _get(data, "invocation_events") or []
    parts = [part for event in events for part in (event.get("content") or {}).get("parts") or []]
    calls = _get(data, "tool_uses") or [call for p in parts if (call := _get(p, "function_call"))]
    return [call for call in calls if call["name"] not in _FRAMEWORK_CALLS]


def _get(record: Json, key: str) -> Json:
    """ADK writes its keys in snake case or in camel case."""
    first, *rest = key.split("_")
    return record.get(key, record.get(first + "".join(map(str.title, rest))))
