"""Binds a call's arguments to their names, and describes a function's as a JSON Schema."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from typing import Any, Final

import msgspec

from spangate.jsonutil import Json, dump

# Frameworks pass these themselves, so they are not the model's arguments.
_CONTEXT_TYPES: Final = (
    "RunContext",
    "ToolContext",
    "ToolRuntime",
    "RunnableConfig",
    "CallbackManagerFor",
    "InjectedState",
    "InjectedStore",
    "InjectedToolArg",
    "InjectedToolCallId",
    "fastmcp.",
    "mcp.server.",
    "workflows.context.",
)
_CONTEXT_NAMES: Final = frozenset({"tool_context", "run_context", "run_manager"})


def _is_injected(parameter: inspect.Parameter, position: int) -> bool:
    if parameter.name in _CONTEXT_NAMES or (position == 0 and parameter.name in ("self", "cls")):
        return True
    if parameter.annotation is parameter.empty:
        return parameter.name == "ctx"
    annotation = str(parameter.annotation)
    return annotation == "Context" or any(name in annotation for name in _CONTEXT_TYPES)


class Signature:
    """A traced function's parameters, without those that a framework injects."""

    def __init__(
        self,
        function: Callable[..., Any],
        injected: Collection[str] = (),
        *,
        with_defaults: bool = False,
    ) -> None:
        self._function = function
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # some built-ins have none
            parameters = list(inspect.signature(lambda *args, **kwargs: None).parameters.values())
        self._injected = [p.name for n, p in enumerate(parameters) if _is_injected(p, n)]
        self._injected += injected
        self._positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
        self._closed = all(p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in parameters)
        self._named = {
            p.name: p
            for p in parameters
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in self._injected
        }
        optional = [p for p in self._named.values() if p.default is not p.empty]
        self._defaults = {p.name: p.default for p in optional} if with_defaults else {}

    def accepts(self, name: str) -> bool:
        """Return whether the function takes an argument of this name."""
        return name in self._named or not self._closed

    def default(self, name: str) -> Any:
        """Return a parameter's default, or None if it has none."""
        parameter = self._named.get(name)
        return None if not parameter or parameter.default is parameter.empty else parameter.default

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by name. Defaults are left out unless `with_defaults` was set."""
        named = dict(zip(self._positional, args), **kwargs)  # noqa: B905 - `strict` costs time
        if len(args) > len(self._positional):
            named[self._rest] = args[len(self._positional) :]
        for name in self._injected:
            named.pop(name, None)
        return self._defaults | named if self._defaults else named

    @cached_property
    def schema_json(self) -> str:
        """The arguments' JSON Schema, built at the first call so that annotations can resolve."""
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        schema = {
            "type": "object",
            "properties": {name: _schema(p, names) for name, p in self._named.items()},
            "required": [name for name, p in self._named.items() if p.default is p.empty],
        }
        return dump(schema | {"additionalProperties": False} if self._closed else schema)


class SchemaSignature(Signature):
    """The parameters of a tool that only a JSON Schema describes. They are passed by keyword."""

    def __init__(self, schema: dict[str, Any], *, with_defaults: bool = False) -> None:
        self.schema_json = dump(schema)
        self._all_defaults = {
            name: each["default"]
            for name, each in (schema.get("properties") or {}).items()
            if isinstance(each, dict) and "default" in each
        }
        self._defaults = self._all_defaults if with_defaults else {}

    def accepts(self, name: str) -> bool:
        """Return True, since a schema may allow more than it lists."""
        return True

    def default(self, name: str) -> Any:
        """Return a parameter's default, or None if it has none."""
        return self._all_defaults.get(name)

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments. Defaults are left out unless `with_defaults` was set."""
        return self._defaults | kwargs


def _schema(parameter: inspect.Parameter, names: dict[str, Any]) -> Json:
    """Return a parameter's schema, which allows anything if it has no JSON-like annotation."""
    annotation = parameter.annotation
    if annotation is not parameter.empty:
        with suppress(Exception):
            kind = eval(annotation, names) if isinstance(annotation, str) else annotation
            schema = msgspec.json.schema(kind | None if parameter.default is None else kind)
            if "$defs" not in schema and '"contentEncoding"' not in dump(schema):
                return schema
    return {}
