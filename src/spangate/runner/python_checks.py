"""Loads and calls a suite's `python` checks, in a process that has never run the agent."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Final

from spangate.errors import InputError

PARAMETERS: Final = ("workspace", "task", "answer")


def validate(reference: str, check: object) -> None:
    """Raise `InputError` unless the check is a function that needs only known parameters."""
    remedy = "A check may take `workspace`, `task` and `answer`, by those names"
    if not callable(check):
        raise InputError(f"the check `{reference}` is not a function", remedy=remedy)
    for each in inspect.signature(check).parameters.values():
        is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name not in PARAMETERS and each.default is each.empty and not is_variadic:
            problem = f"the check `{reference}` has the unknown parameter `{each.name}`"
            raise InputError(problem, remedy=remedy)


def call(check: Callable[..., Any], given: dict[str, Any]) -> Any:
    """Call it with those of the `given` values that it names."""
    positional, keywords = [], dict[str, Any]()
    for each in inspect.signature(check).parameters.values():
        if each.kind == each.POSITIONAL_ONLY:
            positional.append(given.pop(each.name, each.default))
        elif each.kind == each.VAR_KEYWORD:
            keywords |= given
        elif each.name in given:
            keywords[each.name] = given[each.name]
    return check(*positional, **keywords)


def source_of(check: Callable[..., Any]) -> str:
    """Its code, with the functions and constants of its module that it uses."""
    texts, seen, waiting = [], set[str](), [inspect.unwrap(getattr(check, "func", check))]
    while waiting:
        function = waiting.pop()
        with suppress(OSError, TypeError, AttributeError):  # it is no function, or has no file
            texts.append(inspect.getsource(function))
            for name in set(function.__code__.co_names) - seen:
                seen.add(name)
                value = function.__globals__.get(name)
                if inspect.isfunction(value) and value.__module__ == function.__module__:
                    waiting.append(value)
                elif isinstance(value, str | list | tuple | PurePath):
                    texts.append(repr(value))
    return "\n".join(texts)
