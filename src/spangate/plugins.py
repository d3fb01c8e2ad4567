"""Loads what installed packages add to spangate by entry point: rules, readers and dialects."""

from __future__ import annotations

import sys
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from spangate.errors import InputError


def load_plugins(group: str) -> dict[str, Any]:
    """Return the objects of an entry point group, such as "spangate.rules", sorted by name."""
    if not _may_have_plugins(tuple(sys.path)):
        return {}
    from importlib.metadata import entry_points

    plugins = {}
    for point in sorted(entry_points(group=group), key=lambda point: point.name):
        try:
            plugins[point.name] = point.load()
        except Exception as error:
            raise InputError(
                f"cannot load `{point.value}`, the entry point `{point.name}` in {group}: "
                f"{type(error).__name__}: {error}",
                remedy="Fix or uninstall the package that declares it",
            ) from error
    return plugins


@cache
def _may_have_plugins(search_path: tuple[str, ...]) -> bool:
    """Rule plugins out cheaply, as `importlib.metadata` adds a tenth to a short command."""
    if any(hasattr(each, "find_distributions") for each in sys.meta_path if each is not PathFinder):
        return True
    for place in map(Path, search_path):
        try:
            lists = [*place.glob("*-info/entry_points.txt"), *place.glob("EGG-INFO")]
            if place.is_file() or any(b"[spangate." in file.read_bytes() for file in lists):
                return True
        except OSError:
            return True
    return False
