from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.traits import Trait
from spangate.trajectory import Step


class InjectedFault(Rule):
    """The runner injected a fault into this call.

    Why: the agent did not cause the fault, so this is the first deviation only if the way that the
    agent handled it broke no rule.
    Example: under `--faults timeout`, `read_file` times out and the agent gives up.
    Remedy: look at the steps after it, and at the runner's table of faults.
    """

    code = "execution.injected_fault"
    layer = "tool"
    severity = "warning"
    needs = "steps"
    traits = Trait.INJECTED | Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call in run.steps:
            if call.fault:
                message = f"the fault {call.fault} was injected into {call.name}"
                yield Finding(self.code, message, call, _has_recovered(run, call))


def _has_recovered(run: RunContext, call: Step) -> bool:
    if call.kind != "model":
        return run.recovered_from(call)
    return any(step.kind == "model" and step.ok for step in run.steps[call.number :])
