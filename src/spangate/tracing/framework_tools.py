"""`spangate.wrap_tools`: puts the tool decorator on the tool objects of agent frameworks.

Objects are told apart by the names of their classes, so no framework is imported. The decorator
goes inside a framework's own error handling, where a user would have put it.
"""

from __future__ import annotations

import inspect
import json
import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial, wraps
from typing import Any, Final, TypeVar, cast, get_type_hints

from spangate.jsonutil import dump
from spangate.tracing.calls.call import ToolCall
from spangate.tracing.calls.signatures import Signature
from spangate.tracing.decorators import (
    ToolOptions,
    build_tool_step,
    current_step,
    is_traced,
    mark_as_traced,
)
from spangate.tracing.mcp_tools import McpClientTracer, trace_by_schema, with_annotations

T = TypeVar("T")
Function = Callable[..., Any]

_WHAT_IS_WRAPPED: Final = (
    "It takes functions, the function tools of LangChain, pydantic-ai and the OpenAI Agents SDK, "
    "the agents of the last two, and MCP clients"
)


def wrap_tools(tools: T, options: Mapping[str, ToolOptions] | None = None) -> T:
    """Trace a framework's tools as `@spangate.tool` does, and return them.

    `tools` is a tool, an agent, a toolset, an MCP client, or a list of these. Objects are changed
    in place, while a plain function is only decorated in what is returned. `options` has the
    decorator's options by the name of a tool. What a list or an agent holds that cannot be
    wrapped, such as a hosted tool, is left as it is, with a warning.
    """
    wrapper = _ToolWrapper(options or {})
    if not (isinstance(tools, list | tuple) or _is_function(tools) or _find_method(tools)):
        raise TypeError(f"wrap_tools cannot wrap {_describe(tools)}. {_WHAT_IS_WRAPPED}.")
    wrapped = wrapper.wrap(tools)
    if wrapper.unused_options:
        raise TypeError(f"wrap_tools got options for {min(wrapper.unused_options)!r}: no such tool")
    return cast(T, wrapped)


class _ToolWrapper:
    """Wraps what one call of `wrap_tools` was given."""

    def __init__(self, options: Mapping[str, ToolOptions]) -> None:
        self._options = options
        self.unused_options = set(options)
        self._seen: dict[int, object] = {}  # agents may hand off to each other

    def wrap(self, target: Any) -> Any:
        if isinstance(target, list | tuple):
            return (list if isinstance(target, list) else tuple)(map(self.wrap, target))
        if _is_function(target):
            return _decorate(target, self._get_options(getattr(target, "func", target).__name__))
        if id(target) in self._seen:
            return target
        self._seen[id(target)] = target
        if method := _find_method(target):
            method(self, target)
        else:
            logging.getLogger("spangate").warning(
                "wrap_tools cannot wrap %s, so the guard, faults and replay do not reach it. %s.",
                _describe(target),
                _WHAT_IS_WRAPPED,
            )
        return target

    def _get_options(self, name: str, annotations: object = None) -> ToolOptions:
        self.unused_options.discard(name)
        return with_annotations({**self._options.get(name, {}), "name": name}, annotations)

    def wrap_langchain_tool(self, tool: Any) -> None:
        options = self._get_options(tool.name, tool.metadata)  # MCP's adapter puts its hints there
        has_artifact = tool.response_format == "content_and_artifact"

        def decorate(function: Function) -> Function:
            names = [*inspect.signature(function).parameters]
            names += getattr(tool.args_schema, "model_fields", ())
            injected = names - tool._filter_injected_args(dict.fromkeys(names)).keys()
            return _decorate(
                function, options, injected, _ArtifactCall if has_artifact else ToolCall
            )

        if tool._run.__qualname__ in ("StructuredTool._run", "Tool._run"):
            tool.func = tool.func and decorate(tool.func)
            tool.coroutine = tool.coroutine and decorate(tool.coroutine)
            return
        for name in ("_run", "_arun"):
            method = getattr(tool, name)
            if not is_traced(method) and method.__qualname__ != "BaseTool._arun":
                vars(tool)[name] = _trace_outermost(tool.name, method, decorate(method))

    def wrap_pydantic_ai_tool(self, tool: Any) -> None:
        schema = tool.function_schema
        options = self._get_options(tool.name, getattr(tool, "annotations", None))
        context = list(inspect.signature(schema.function).parameters)[: schema.takes_ctx]
        tool.function = schema.function = _decorate(schema.function, options, context)

    def wrap_pydantic_ai_toolset(self, toolset: Any) -> None:
        self.wrap(list(toolset.tools.values()))

    def wrap_pydantic_ai_toolsets(self, combined: Any) -> None:
        combined.apply(self.wrap)

    def wrap_pydantic_ai_agent(self, agent: Any) -> None:
        self.wrap(list(agent.toolsets))

    def wrap_openai_tool(self, tool: Any) -> None:
        options = self._get_options(tool.name, getattr(tool, "mcp_annotations", None))
        if sub_agent := getattr(tool, "_agent_instance", None):
            self.wrap(sub_agent)
        # `function_tool` puts a handler around the tool, which turns its errors into results.
        has_handler = hasattr(tool.on_invoke_tool, "_invoke_tool_impl")
        owner = tool.on_invoke_tool if has_handler else tool
        name = "_invoke_tool_impl" if has_handler else "on_invoke_tool"
        if not (is_traced(getattr(owner, name)) or is_traced(getattr(tool, "__wrapped__", None))):
            # A strict schema requires every argument, even one that has a default.
            schema = tool.params_json_schema | ({"required": []} if tool.strict_json_schema else {})
            setattr(owner, name, _trace_json_call(getattr(owner, name), options, schema))

    def wrap_openai_agent(self, agent: Any) -> None:
        self.wrap([*agent.tools, *agent.mcp_servers, *agent.handoffs])

    def wrap_openai_handoff(self, handoff: Any) -> None:
        if agent := handoff._agent_ref and handoff._agent_ref():
            self.wrap(agent)

    def wrap_mcp_client(self, client: Any) -> None:
        self.unused_options.clear()  # its tools are not known yet
        McpClientTracer(client, self._options).attach()


# By the package and the name of a class.
_METHODS: Final[dict[tuple[str, str], Callable[[_ToolWrapper, Any], None]]] = {
    ("langchain_core", "BaseTool"): _ToolWrapper.wrap_langchain_tool,
    ("pydantic_ai", "Tool"): _ToolWrapper.wrap_pydantic_ai_tool,
    ("pydantic_ai", "FunctionToolset"): _ToolWrapper.wrap_pydantic_ai_toolset,
    ("pydantic_ai", "CombinedToolset"): _ToolWrapper.wrap_pydantic_ai_toolsets,
    ("pydantic_ai", "WrapperToolset"): _ToolWrapper.wrap_pydantic_ai_toolsets,
    ("pydantic_ai", "AbstractAgent"): _ToolWrapper.wrap_pydantic_ai_agent,
    ("agents", "FunctionTool"): _ToolWrapper.wrap_openai_tool,
    ("agents", "Agent"): _ToolWrapper.wrap_openai_agent,
    ("agents", "Handoff"): _ToolWrapper.wrap_openai_handoff,
    ("agents", "MCPServer"): _ToolWrapper.wrap_mcp_client,
    ("mcp", "ClientSession"): _ToolWrapper.wrap_mcp_client,
    ("mcp", "Client"): _ToolWrapper.wrap_mcp_client,
}


def _find_method(target: object) -> Callable[[_ToolWrapper, Any], None] | None:
    keys = ((cls.__module__.partition(".")[0], cls.__name__) for cls in type(target).__mro__)
    return next(filter(None, map(_METHODS.get, keys)), None)


def _is_function(target: object) -> bool:
    return inspect.isroutine(target) or isinstance(target, partial)


def _describe(target: object) -> str:
    if isinstance(target, dict):  # how LangChain and the providers' clients name a hosted tool
        return f"the definition of the tool {target.get('name') or target.get('type')!r}"
    return f"this {type(target).__name__}"


def _decorate(
    function: Function,
    options: ToolOptions,
    injected: Collection[str] = (),
    call_type: type[ToolCall] = ToolCall,
) -> Function:
    if is_traced(function):
        return function
    step = build_tool_step(options, call_type)
    traced = step.wrap(function, partial(Signature, function, injected))
    if isinstance(function, partial):  # it has no annotations, by which frameworks inject
        traced.__annotations__ = get_type_hints(function.func, include_extras=True)
    return traced


class _ArtifactCall(ToolCall):
    """A LangChain call that returns content for the model, and an artifact that is not recorded."""

    def end_with_result(self, result: Any) -> Any:
        is_pair = isinstance(result, tuple) and len(result) == 2  # a replayed result is not
        content, artifact = result if is_pair else (result, None)
        return super().end_with_result(content), artifact


def _trace_outermost(name: str, method: Function, traced: Function) -> Function:
    """Return a wrapper that makes one step of a tool whose `_arun` calls its `_run`."""

    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = current_step()
        is_inside = isinstance(step, ToolCall) and step.row.name == name
        return (method if is_inside else traced)(*args, **kwargs)

    return mark_as_traced(wrapper)


def _trace_json_call(invoke: Function, options: ToolOptions, schema: dict[str, Any]) -> Function:
    """Trace `invoke(context, text)`, whose text is what the model wrote: JSON, as a rule."""
    traced = trace_by_schema(options, schema)

    @wraps(invoke)
    async def wrapper(context: Any, text: str) -> Any:
        try:
            given = json.loads(text or "{}")  # as the SDK does, which also takes NaN
        except (ValueError, RecursionError):
            given = None
        arguments = given if isinstance(given, dict) else {"input": text}

        def send(changed: dict[str, Any]) -> Any:
            return invoke(context, text if changed == arguments else dump(changed))

        return await traced(send, **arguments)

    return mark_as_traced(wrapper)
