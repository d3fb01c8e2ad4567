"""Tells which steps of a run were taken by a sub-agent, and by which."""

from __future__ import annotations

from spangate.assembly.span_tree import SpanTree
from spangate.trajectory import Run, Span


def list_subagents(run: Run) -> list[Span]:
    """Return the span of each sub-agent that took a step, in the order in which they began."""
    return list({id(agent): agent for agent in find_subagents(run).values()}.values())


def find_subagents(run: Run) -> dict[int, Span]:
    """Return the span of the sub-agent that took each step, by step number.

    The main agent is the one that made the first model call, whenever it runs. Its steps are left
    out.
    """
    if not run.steps or "agent" not in [span.kind for span in run.spans[1:]]:
        return {}
    tree = SpanTree(run.spans)
    first = next((step for step in run.steps if step.kind == "model"), run.steps[0])
    main = {span.name for span in tree.find_ancestors(first) if span.kind == "agent"}
    nearest = tree.find_nearest(lambda span: span.kind == "agent")
    # Steps are copies of spans or are recovered from messages, so they are placed by their parents.
    owners = {
        (span.trace_id, span.span_id): span if span.kind == "agent" else nearest.get(id(span))
        for span in run.spans
    }
    return {
        step.number: agent
        for step in run.steps
        if (agent := owners.get((step.trace_id, step.parent_id or ""))) and agent.name not in main
    }
