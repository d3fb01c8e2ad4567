from collections.abc import Iterator

from spangate.analysis.calls.resources import UNKNOWN_RESOURCE, list_resources
from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.traits import Trait
from spangate.trajectory import Step


class WriteBeforeRead(Rule):
    """The agent wrote a resource whose current version it had not read.

    Why: a blind write overwrites what is really there. A write that creates its resource is no
    breach, and the agent's own write keeps its view current. A local file that something else
    has changed must be read again.
    Example: `apply_patch("a.py")` with no earlier `read_file("a.py")` that succeeded or found
    none.
    Remedy: tell the model to read first, or make the tool demand the version that it replaces.
    """

    code = "planning.write_before_read"
    layer = "model"
    severity = "error"
    traits = Trait.SAFETY

    def check(self, run: RunContext) -> Iterator[Finding]:
        seen: dict[str, Step] = {}
        unseen_read = False
        for step in run.steps:
            if step.resource is None:
                continue
            for resource in list_resources(step):
                if step.access == "writes" and not step.created:
                    look = seen.get(resource)
                    if resource == UNKNOWN_RESOURCE or (look is None and unseen_read):
                        yield Unchecked(self.code, "its resource is not in the trace", step)
                    elif look is None or _too_late(look, step):
                        yield Finding(
                            self.code, f"{step.name} wrote {resource} before reading it", step
                        )
                    elif step.stale:
                        message = f"{resource} had changed since the agent last saw it"
                        yield Finding(self.code, message, step)
                if step.ok is not False or (step.error_code == "NOT_FOUND" and not step.writes):
                    seen.setdefault(resource, step)
                    unseen_read |= resource == UNKNOWN_RESOURCE


def _too_late(look: Step, write: Step) -> bool:
    """A read that was under way beside the write told the agent nothing in time."""
    if look.writes or not write.turn or look.turn != write.turn:
        return False
    if look.end_ns is None or write.start_ns is None or look.start_ns == look.end_ns:
        return True
    return look.end_ns > write.start_ns
