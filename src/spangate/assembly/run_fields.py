"""Reads what a run's spans say about the run as a whole: its labels, goal, answer and times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Final

from spangate.assembly.span_tree import SpanTree
from spangate.dialects.model_messages import find_answer, find_goal, find_parts, parse_messages
from spangate.jsonutil import Json, as_text
from spangate.redaction import CUT_MARKER
from spangate.stored_names import FACT_KEYS, LABEL_KEYS, PREFIX
from spangate.trajectory import WORK_KINDS, Span, Step
from spangate.varied_label import parse_varied

# Every other `spangate.NAME` attribute is a user's own label.
_RESERVED_KEYS: Final = FACT_KEYS | {
    PREFIX + n for n in ("case_id", "trial", "events", "trace_state")
}
_RESERVED_PREFIXES: Final = (PREFIX + "run.", PREFIX + "step.")
_WORK_AND_AGENTS: Final = WORK_KINDS | {"agent"}


def collect_facts(root: Span, tree: SpanTree) -> Mapping[str, Json]:
    """Return the root's attributes. Under another library's root, ours may be on any span."""
    if root.kind == "run":
        return root.attributes
    facts: dict[str, Json] = {}
    for span in tree.spans:
        text = span.attributes_json
        # Parsing is slow, so first see whether the text can hold such an attribute.
        if (
            text
            and span is not root
            and (PREFIX in text or "prompt.v" in text or not span.parent_id)
        ):
            for key, value in span.attributes.items():
                if key in LABEL_KEYS or key.startswith(PREFIX):
                    facts.setdefault(key, value)
    return {**facts, **root.attributes} if facts else root.attributes


def read_labels(facts: Mapping[str, Json], root: Span, steps: Sequence[Step]) -> dict[str, str]:
    """Return the standard labels, then the user's own. `model` defaults to the first one called."""
    standard, custom = _find_label_keys(tuple(facts))
    labels = {label: as_text(facts[key]) for key, label in standard if facts[key] is not None}
    if "model" not in labels and (model := next((s.model for s in steps if s.model), root.model)):
        labels["model"] = model
    for key, label in custom:
        # The runner sets a seed on each trial, which would make every trial a slice of its own.
        if facts[key] is not None and not (label == "seed" and "invocation" in labels):
            labels[label] = as_text(facts[key])
    if "varied" in labels:
        labels |= parse_varied(labels["varied"])
    return labels


@lru_cache(maxsize=256)
def _find_label_keys(keys: tuple[str, ...]) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return each (attribute, label) among these keys: the standard ones, and the custom ones."""
    standard = [(key, label) for key, label in LABEL_KEYS.items() if key in keys]
    custom = [
        (key, key.removeprefix(PREFIX))
        for key in sorted(set(keys) - LABEL_KEYS.keys() - _RESERVED_KEYS)
        if key.startswith(PREFIX) and not key.startswith(_RESERVED_PREFIXES)
    ]
    return standard, custom


def read_identity(spans: Sequence[Span]) -> tuple[str | None, int | None, str | None]:
    """Return the case, trial and session, each from the first span that has it."""
    case_id = trial = session = None
    for span in reversed(spans):
        if span.case_id is not None:
            case_id = span.case_id
        if span.trial is not None:
            trial = span.trial
        if span.session is not None:
            session = span.session
    return case_id, trial, session


def read_times(root: Span, spans: Sequence[Span]) -> tuple[int | None, float | None]:
    """Return the start in nanoseconds and the duration in seconds.

    A root of ours decides both, so a verifier that comes later does not count.
    """
    start, end = root.start_ns, root.end_ns
    if root.kind != "run":
        for span in spans:
            if span.dialect and span.start_ns and span.end_ns:
                if not start or span.start_ns < start:
                    start = span.start_ns
                if not end or span.end_ns > end:
                    end = span.end_ns
    return start, None if start is None or end is None else (end - start) / 1e9


def has_crashed(root: Span, steps: Sequence[Step], spans: Sequence[Span]) -> bool:
    """Return whether the agent is known to have ended with an error."""
    if root.run_id and root.kind != "run":  # its root is missing, so its end is unknown
        return False
    if root.kind in WORK_KINDS:
        return steps[-1].kind == "model" and steps[-1].ok is False
    if root.ok is False or root.kind != "run" or any(step.kind == "finish" for step in steps):
        return root.ok is False
    # The application may catch the error of its framework's agent, and end without an answer.
    children = (span for span in reversed(spans) if span.parent_id == root.span_id)
    last = next((span for span in children if span.kind in _WORK_AND_AGENTS), root)
    return last.kind == "agent" and last.ok is False


def read_recorded_cost(root: Span, steps: Sequence[Step]) -> float | None:
    """Return the cost that the source gives for the whole run, if any.

    An agent's span may repeat only some of its calls' costs, or add those of earlier runs. So it
    does not count where each call has its own.
    """
    if root.cost_usd is None or root.kind in WORK_KINDS:
        return None
    costs = [step.cost_usd for step in steps if step.billed]
    return None if root.kind != "run" and costs and None not in costs else root.cost_usd


def find_usage_totals(steps: Sequence[Step], tree: SpanTree) -> list[Span]:
    """Return a log's totals, or the outermost agents that count tokens if no model call does."""
    if totals := [span for span in tree.spans if span.kind == "usage"]:
        return totals

    def counts_tokens(span: Span) -> bool:
        return span.kind == "agent" and span.input_tokens is not None

    for step in steps:
        if step.kind == "model" and step.input_tokens is not None:
            return []
    agents = list(filter(counts_tokens, tree.spans))
    outermost = tree.find_outermost(counts_tokens) if agents else {}
    return [span for span in agents if outermost.get(id(span)) is span]


def read_goal(root: Span, steps: Sequence[Step]) -> str | None:
    """Return what the agent was asked: the root's input, or else the user's first message."""
    if root.input_json and root.kind not in WORK_KINDS:
        return as_text(root.input) or None
    for step in steps:
        if step.kind == "user":
            return as_text(step.input) or None
        if step.kind == "model":
            return find_goal(parse_messages(step.input_text))
    return None


def read_answer(root: Span, steps: Sequence[Step], tree: SpanTree) -> tuple[str | None, bool]:
    """Return the agent's answer, and whether some or all of it was cut or pruned."""
    source = _find_answer_span(root, steps, tree)
    if source is None:
        return None, False
    if source.kind != "model":
        answer = as_text(source.output)
    # A request for tools is no answer, unless the provider ran them and went on in one response.
    elif source.asked_ids and not find_parts(source.output_json, "tool_call_response"):
        return None, False
    else:
        answer = find_answer(parse_messages(source.output_json)) or ""
    is_cut = source.output_cut and (not answer or CUT_MARKER.search(answer) is not None)
    return answer.strip() or None, source.output_pruned or is_cut


def _find_answer_span(root: Span, steps: Sequence[Step], tree: SpanTree) -> Span | None:
    """Prefer the SDK's `finish`, then the root, then the agent above the last model call."""
    last = None
    for step in reversed(steps):
        if step.kind == "finish" and step.process:
            if _has_output(step):
                return step
            break
        if last is None and step.kind in ("model", "message", "finish"):
            last = step
            if root.process is None:  # not traced by the SDK, so there is no `finish` to find
                break
    if root.kind not in WORK_KINDS and _has_output(root):
        return root
    if last is not None and last.parent_id != root.span_id:
        ancestors = tree.find_ancestors(last)
        if any(span.kind == "tool" for span in ancestors):  # a tool's own use of a model
            return None
        agent = next((span for span in ancestors if span.kind == "agent"), root)
        if agent.kind == "agent" and _has_output(agent):
            return agent
    return last


def _has_output(span: Span) -> bool:
    return bool(span.output_json or span.output_digest)
