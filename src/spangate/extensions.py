"""Finds the readers and the dialects: ours by their files, and users' by their entry points."""

from __future__ import annotations

import pkgutil
from importlib import import_module
from typing import TypeVar

from spangate.errors import InputError
from spangate.plugins import load_plugins

T = TypeVar("T")

_REMEDY = "Fix or uninstall the package that provides it."


class PluginError(InputError):
    """A user's reader or dialect is broken."""


def load_extensions(base: type[T], package: str, group: str) -> list[T]:
    """Return an instance of each subclass of `base` in a package's modules and in `group`."""
    names = sorted(module.name for module in pkgutil.iter_modules(import_module(package).__path__))
    modules = [import_module(f"{package}.{name}") for name in names]
    extensions = [
        member()
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type)
        and member.__module__ == module.__name__
        and issubclass(member, base)
    ]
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
