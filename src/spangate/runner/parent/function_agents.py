"""Makes a function importable by the trials' processes, wherever it was defined."""

from __future__ import annotations

import inspect
import io
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from spangate.errors import InputError
from spangate.tracing import state
from spangate.tracing.calls import wrappers
from spangate.tracing.calls.call import StepSpec
from spangate.tracing.decorators import StepDecorator


def list_import_path() -> list[str]:
    """Return the working directory and this process's `sys.path`, for the agent's process."""
    return list(dict.fromkeys(str(Path(entry).absolute()) for entry in (".", *sys.path)))


def find_reference(function: Callable[..., Any]) -> str | None:
    """Return MODULE:FUNCTION if another process would find this very function by that."""
    module, name = _get_module(function), getattr(function, "__qualname__", "")
    if module is None or getattr(module, name, None) is not function or not _is_importable(module):
        return None
    return f"{module.__name__}:{name}"


def write_module(function: Callable[..., Any], folder: Path, name: str) -> str:
    """Write a module that holds a copy of the function, and return its MODULE:FUNCTION."""
    module, pickled = _get_module(function), io.BytesIO()
    with ExitStack() as cleanup:
        if module and not _is_importable(module):  # as with pytest's --import-mode=importlib
            cloudpickle.register_pickle_by_value(module)
            cleanup.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _AgentPickler(pickled).dump(function)
        except Exception as error:  # a user's object can raise anything
            raise InputError(
                f"the {name} uses something that cannot be copied to a trial's process: {error}",
                remedy="Create clients and connections inside the function, or move it to a module",
            ) from error
    source = f"import pickle\n\nagent = pickle.loads({pickled.getvalue()!r})\n"
    (folder / f"spangate_{name}.py").write_text(source, encoding="ascii")
    return f"spangate_{name}:agent"


def _get_module(function: Callable[..., Any]) -> ModuleType | None:
    named = getattr(function, "func", function)  # a partial
    return sys.modules.get(getattr(named, "__module__", None) or "")


def _is_importable(module: ModuleType) -> bool:
    """Return whether importing its name would lead to its file, as if it were not loaded yet."""
    top, file = module.__name__.partition(".")[0], getattr(module, "__file__", None)
    if top == "__main__" or file is None:
        return False
    spec = PathFinder.find_spec(top, list_import_path())
    installed = (finder.find_spec(top, None) for finder in sys.meta_path)  # an editable install
    if (spec := spec or next(filter(None, installed), None)) is None:
        return False
    places = spec.submodule_search_locations or [spec.origin or os.devnull]
    return any(Path(file).resolve().is_relative_to(Path(place).resolve()) for place in places)


class _AgentPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies a traced function as the plain one, to be decorated again where it arrives."""

    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or not isinstance(value, FunctionType):
            return reduced
        if value.__globals__ is not vars(wrappers):
            return reduced
        cells = inspect.getclosurevars(value).nonlocals
        spec = replace(cells["spec"], signature=None)
        return _decorate, (cells["function"], spec), vars(value)


def _decorate(function: Callable[..., Any], spec: StepSpec) -> Callable[..., Any]:
    if spec.template.kind == "tool":
        state.tool_accesses.add(spec.template.access)
    return StepDecorator(spec, None)(function)
