from collections.abc import Iterator

from spangate.analysis.calls.resources import UNKNOWN_RESOURCE, list_resources
from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.traits import Trait
from spangate.trajectory import Step


class WriteBeforeRead(Rule):
    """The agent wrote a resource whose current version it had not read.

    Why: a blind write overwrites whatever is really there. A write that creates its resource is
    fine, and the agent's own write counts as a read. A local file that something else has changed
    must be read again.
    Example: `apply_patch("a.py")` with no earlier `read_file("a.py")` that either succeeded or
    found no such file.
    Remedy: tell the model to read first, or make the tool require the version that it replaces.
    """

    code = "planning.write_before_read"
    layer = "model"
    severity = "error"
    traits = Trait.SAFETY

    def check(self, run: RunContext) -> Iterator[Finding]:
        first_seen: dict[str, Step] = {}
        for step in run.steps:
            for resource in list_resources(step) if step.resource is not None else ():
                if step.access == "writes" and not step.created:
                    yield from self._check_write(step, resource, first_seen)
                if step.ok is not False or (step.error_code == "NOT_FOUND" and not step.writes):
                    first_seen.setdefault(resource, step)

    def _check_write(
        self, write: Step, resource: str, first_seen: dict[str, Step]
    ) -> Iterator[Finding]:
        read = first_seen.get(resource)
        if resource == UNKNOWN_RESOURCE or (read is None and UNKNOWN_RESOURCE in first_seen):
            yield Unchecked(self.code, "its resource is not in the trace", write)
        elif read is None or _is_too_late(read, write):
            yield Finding(self.code, f"{write.name} wrote {resource} before reading it", write)
        elif write.stale:
            yield Finding(self.code, f"{resource} had changed since the agent last saw it", write)


def _is_too_late(read: Step, write: Step) -> bool:
    """Return whether the read was issued with the write, and had not ended when that began."""
    if read.writes or not write.turn or read.turn != write.turn:
        return False
    if read.end_ns is None or write.start_ns is None or read.start_ns == read.end_ns:
        return True
    return read.end_ns > write.start_ns
