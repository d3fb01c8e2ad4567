"""Imports users' code that a suite or a command names as MODULE:NAME."""

from __future__ import annotations

import sys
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
