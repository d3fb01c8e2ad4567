"""Loads rules, readers and dialects from other packages, by entry point.

Our own are found here too, by their files, so that both kinds work alike.
"""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import walk_packages
from typing import Any, Final, TypeVar

from spangate.errors import InputError

T = TypeVar("T")

_REMEDY: Final = "Fix or uninstall the package that provides it."


class PluginError(InputError):
    """A plugin cannot be loaded, has crashed, or has returned something invalid."""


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
            raise PluginError(
                f"cannot load `{point.value}`, the entry point `{point.name}` in {group}: "
                f"{type(error).__name__}: {error}",
                remedy=_REMEDY,
            ) from error
    return plugins


def instantiate_subclasses(base: type[T], package: str) -> list[T]:
    """Return an instance of each subclass of `base` anywhere in a package of ours, by module."""
    found = walk_packages(import_module(package).__path__, f"{package}.")
    return [
        member()
        for name in sorted(module.name for module in found)
        for member in vars(import_module(name)).values()
        if isinstance(member, type) and member.__module__ == name and issubclass(member, base)
    ]


def load_extensions(base: type[T], package: str, group: str) -> list[T]:
    """Return an instance of each subclass of `base` in a package of ours, and then in `group`."""
    extensions = instantiate_subclasses(base, package)
    for name, plugin in load_plugins(group).items():
        where = f"the entry point `{name}` in {group}"
        if not (isinstance(plugin, type) and issubclass(plugin, base)):
            problem = f"{where} is not a subclass of spangate.{base.__name__}"
            raise PluginError(problem, remedy=_REMEDY)
        try:
            extensions.append(plugin())
        except Exception as error:
            problem = f"cannot use {where}: {type(error).__name__}: {error}"
            raise PluginError(problem, remedy=_REMEDY) from error
    return extensions


def is_plugin(extension: object) -> bool:
    """Return whether a reader or a dialect comes from another package than ours."""
    return not type(extension).__module__.startswith("spangate.")


def check_attributes(plugin: object, **types: Any) -> None:
    """Raise a PluginError unless each named attribute has its type, and is set if it is text."""
    for name, expected in types.items():
        value = getattr(plugin, name)
        if not isinstance(value, expected) or value == "":
            raise blame_plugin(plugin, f"must set `{name}` to a value of type {expected.__name__}")


def blame_plugin(plugin: object, problem: str, file: str | None = None) -> PluginError:
    """Return the error for a plugin that did something wrong. `problem` starts with a verb."""
    name = f"{type(plugin).__module__}.{type(plugin).__qualname__}"
    return PluginError(f"the plugin {name} {problem}", file=file, remedy=_REMEDY)


def describe_crash(plugin: object, error: Exception) -> str:
    """Say what a plugin raised and at which of its lines.

    The exception's message is left out, because it may quote input that is not yet redacted.
    """
    place, entry = "", error.__traceback__
    while entry:
        if entry.tb_frame.f_globals.get("__name__") == type(plugin).__module__:
            place = f" at {entry.tb_frame.f_code.co_filename}:{entry.tb_lineno}"
        entry = entry.tb_next
    return f"raised {type(error).__name__}{place}"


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
