"""Imports and calls users' code, which a suite or a command names as MODULE:NAME."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from spangate.errors import InputError


@cache
def import_reference(reference: str, folder: str = ".") -> Any:
    """Import what a reference names, from `folder` or the working directory."""
    module, _, name = reference.rpartition(":")
    if not module or not name:
        raise InputError(
            f"`{reference}` is not a valid reference to code", remedy="Write it as MODULE:NAME"
        )
    for place in (str(Path.cwd()), str(Path(folder).absolute())):
        if place not in sys.path:
            sys.path.insert(0, place)
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".")
    try:
        return reduce(getattr, name.split("."), import_module(module))
    except Exception as error:
        raise InputError(f"cannot load `{reference}`: {type(error).__name__}: {error}") from error


def bind_by_name(
    function: object, offered: Sequence[str], what: str, options: Collection[str] = ()
) -> tuple[str, ...]:
    """Return those of the offered names that a function takes, beside the given `options`.

    Raise `InputError` for a parameter that would get no value, or that looks like a misspelling.
    """
    remedy = f"It may take {', '.join(f'`{name}`' for name in offered)}, by those names"
    if not callable(function):
        raise InputError(f"{what} is not a function", remedy=remedy)
    taken, takes_any = set(), False
    for each in inspect.signature(function).parameters.values():
        takes_any |= each.kind == each.VAR_KEYWORD
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        taken.add(each.name)
        if each.name in offered or each.name in options:
            continue
        if each.default is each.empty or get_close_matches(each.name, offered, cutoff=0.8):
            raise InputError(f"{what} has the unknown parameter `{each.name}`", remedy=remedy)
    for name in options:
        if name in offered or not (takes_any or name in taken):
            raise InputError(f"{what} has no option `{name}`", remedy="Remove it from `with`")
    return tuple(name for name in offered if takes_any or name in taken)


def await_if_needed(result: Any) -> Any:
    """Return a function's result, after running it to its end if the function is async."""
    if not hasattr(result, "__await__"):
        return result
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> Any:
        return await result

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # as in a notebook
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, wait()).result()
    return asyncio.run(wait())
