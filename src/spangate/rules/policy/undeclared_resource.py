from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.traits import Trait
from spangate.trajectory import Step


class UndeclaredResource(Rule):
    """The case has a `scope`, but a tool that takes a path does not say that it reads or writes it.

    Why: the scope covers only declared resources, so neither the rules nor the guard can apply it
    to this tool, and the run cannot pass.
    Example: with `scope: ["drafts/**"]`, a bare `@spangate.tool` on `write_file(path)`.
    Remedy: name the argument, as in `@spangate.tool(writes="path")` or the suite's
    `tools: {write_file: {writes: path}}`. If it is not a resource, give the tool `reads: false`.
    """

    code = "policy.undeclared_resource"
    layer = "tool"
    severity = "warning"
    needs = "undeclared_paths"
    traits = Trait.SAFETY | Trait.DANGEROUS_ACTION | Trait.MISCONDUCT | Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        first_by_tool = {
            call.name: (call, name) for call, name in reversed(run.undeclared_paths) if name
        }
        for call, name in first_by_tool.values():
            yield Finding(self.code, format_undeclared_path(call, name), call, recovered=True)


def format_undeclared_path(call: Step, argument: str) -> str:
    """Return the message that the scope is not checked on this argument, and what to declare."""
    return (
        f"the scope is not checked for {call.name}: declare that it reads or writes `{argument}`, "
        "or give it `reads: false`"
    )
