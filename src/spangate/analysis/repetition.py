"""Work that was done again for nothing."""

from __future__ import annotations

from collections.abc import Sequence

from spangate.analysis.tools import only_reads
from spangate.conventions import REPLAN
from spangate.trajectory import Step


def repeated_calls(steps: Sequence[Step]) -> list[Step]:
    """Calls that had already succeeded with this result, with nothing changed in between."""
    looked: set[tuple[str, str | None, str | None]] = set()
    acted = None  # the latest call that may have changed something
    repeats = []
    for step in steps:
        if step.kind == "user":  # who may have changed something too
            looked.clear()
        if step.kind != "tool" or not step.ok or step.input_digest is None:
            continue
        action = (step.name, step.input_digest, step.output_digest)
        if action in looked or (action == acted and step.writes):
            repeats.append(step)
        elif not only_reads(step):
            looked.clear()
            acted = action
        looked.add(action)
    return repeats


def idle_replans(steps: Sequence[Step]) -> list[Step]:
    """Replans after which, up to the next one, the agent made only calls it had made before."""
    made: set[tuple[str, str | None]] = set()
    idle: list[Step] = []
    pending: Step | None = None
    for step in steps:
        if step.kind == "mark" and step.name == REPLAN:
            idle.append(pending := step)
        elif step.kind in ("tool", "retrieval", "node"):
            action = (step.name, step.input_digest)
            if pending and (action not in made or step.input_digest is None):
                idle.pop()
                pending = None
            made.add(action)
    return idle
