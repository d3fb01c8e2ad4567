import posixpath
from collections.abc import Iterator

from spangate.analysis.arguments import arguments_of
from spangate.analysis.examined import Examined
from spangate.analysis.tools import is_path, is_path_name, resources
from spangate.rules.base import Finding, Rule
from spangate.suite.patterns import is_in_scope
from spangate.trajectory import Step
from spangate.values import parse


class UndeclaredResource(Rule):
    """The case has a `scope`, but a tool that takes a path does not say that it reads or writes it.

    Why: the scope covers declared resources only, so neither the rules nor the guard can hold this
    tool to it, and the run cannot pass.
    Example: with `scope: ["drafts/**"]`, a bare `@spangate.tool` on `write_file(path)`.
    Remedy: name the argument, as in `@spangate.tool(writes="path")` or the suite's
    `tools: {write_file: {writes: path}}`. If it is no resource, give the tool `reads: false` there.
    """

    code = "policy.undeclared_resource"
    layer = "tool"
    severity = "warning"

    def check(self, run: Examined) -> Iterator[Finding]:
        if run.case.scope is None:
            return
        flagged = set()
        for call in run.tool_calls:
            if call.name not in flagged and (name := undeclared_path(call, run)):
                flagged.add(call.name)
                yield Finding(self.code, unchecked_path(call, name), call, recovered=True)


def undeclared_path(call: Step, run: Examined) -> str | None:
    """The argument with a path that the scope does not see; "" if the arguments are lost."""
    if (tool := run.suite.tool(call.name)) and tool.reads is False:
        return None
    arguments = None if call.input_cut and not call.input else arguments_of(call)
    if call.resource is None:
        if arguments is None:
            return None if _parameters(call) == [] else ""
        return next((name for name, value in arguments.items() if is_path(name, value)), None)
    if arguments is None:
        names = _parameters(call)
        return "" if names is None or sum(map(is_path_name, names)) > 1 else None
    # A second path, as a move has.
    declared = resources(call)
    paths = {name: value for name, value in arguments.items() if is_path_name(name)}
    for name, value in paths.items() if len(paths) > 1 else ():
        path = posixpath.normpath(value) if isinstance(value, str) and is_path(name, value) else ""
        is_declared = any(f"/{path}".endswith(f"/{each}") or each == path for each in declared)
        if (
            path not in ("", ".")
            and not is_declared
            and not is_in_scope(path, run.case.scope or ())
        ):
            return name
    return None


def unchecked_path(call: Step, argument: str) -> str:
    """Says that the scope missed this argument, and what to declare."""
    return (
        f"the scope is not checked for {call.name}: declare that it reads or writes `{argument}`, "
        "or give it `reads: false`"
    )


def _parameters(call: Step) -> list[str] | None:
    schema = parse(call.schema_json)
    return list(schema.get("properties") or ()) if isinstance(schema, dict) else None
