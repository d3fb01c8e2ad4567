"""Loads and calls a suite's `python` checks, in a process that has never run the agent."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from types import ModuleType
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
    """Its code, with the project's functions, classes and constants that it uses."""
    first = inspect.unwrap(getattr(check, "func", check))
    texts, seen, waiting = [], {id(first)}, [first]
    while waiting:
        function = waiting.pop()
        with suppress(OSError, TypeError, AttributeError):  # it is no function, or has no file
            texts.append(inspect.getsource(function))
            names, own = function.__code__.co_names, function.__globals__
            modules = [own[n] for n in names if inspect.ismodule(own.get(n))]
            spaces = [own, *map(vars, filter(_is_the_projects, modules))]
            for value in (space[n] for space in spaces for n in names if n in space):
                if isinstance(value, str | list | tuple | PurePath):
                    texts.append(repr(value))
                elif (inspect.isfunction(value) or inspect.isclass(value)) and id(
                    value
                ) not in seen:
                    seen.add(id(value))
                    module = inspect.getmodule(value)
                    if value.__module__ == function.__module__ or _is_the_projects(module):
                        waiting.append(value)
    return "\n".join(texts)


def _is_the_projects(module: ModuleType | None) -> bool:
    """Whether a module is the user's own, and no library."""
    if module is None or module.__name__.split(".")[0] in {*sys.stdlib_module_names, "spangate"}:
        return False
    return {"site-packages", "dist-packages"}.isdisjoint(PurePath(module.__file__ or "").parts)
