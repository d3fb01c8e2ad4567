"""What a run was asked, what it answered, and what its attributes say about it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Final

from spangate.conventions import LABEL_KEYS, PREFIX
from spangate.dialects.exchange import messages_in, parts_of
from spangate.dialects.tasks import answer_among, goal_among
from spangate.rebuild.tree import Tree
from spangate.redaction import CUT
from spangate.trajectory import WORK, Span, Step
from spangate.values import Json, as_text

_LABEL_NAMES: Final = frozenset(LABEL_KEYS)
_PRECEDENCE: Final = list(LABEL_KEYS).index
_model: Final = attrgetter("model")


def facts_of(root: Span, tree: Tree) -> Mapping[str, Json]:
    """The root's attributes. Where it is not ours, the user's may be on any span."""
    if root.kind == "run":
        return root.attributes
    facts: dict[str, Json] = {}
    for span in tree.spans:
        text = span.attributes_json
        if (
            text
            and span is not root
            and (PREFIX in text or "prompt.v" in text or not span.parent_id)
        ):
            for key, value in span.attributes.items():
                if key in _LABEL_NAMES or key.startswith(PREFIX):
                    facts.setdefault(key, value)
    return {**facts, **root.attributes} if facts else root.attributes


def labels_of(facts: Mapping[str, Json], root: Span, steps: Sequence[Step]) -> dict[str, str]:
    labels = {}
    for key in sorted(_LABEL_NAMES.intersection(facts), key=_PRECEDENCE):
        if facts[key] is not None:
            labels[LABEL_KEYS[key]] = as_text(facts[key])
    if "model" not in labels:
        model = next(filter(None, map(_model, steps)), root.model)
        if model:
            labels["model"] = model
    return labels


def goal_of(root: Span, steps: Sequence[Step]) -> str | None:
    if root.input_json and root.kind not in WORK:
        return as_text(root.input) or None
    for step in steps:
        if step.kind == "user":
            return as_text(step.input) or None
        if step.kind == "model":
            return goal_among(messages_in(step.input_text))
    return None


def answer_of(root: Span, steps: Sequence[Step], tree: Tree) -> tuple[str | None, bool]:
    """The answer, and whether some or all of it was cut or pruned."""
    finish = last = None
    for step in reversed(steps):
        if step.kind == "finish" and step.process:
            finish = step
            break
        if last is None and step.kind in ("model", "finish"):
            last = step
            if root.process is None:
                break
    for source in (finish, root if root.kind not in WORK else None):
        if source and (source.output_json or source.output_digest):
            return _told_by(source)
    if last is None:
        return None, False
    if last.parent_id != root.span_id:
        above = tree.lineage(last)
        if any(span.kind == "tool" for span in above):  # a tool's own use of a model
            return None, False
        agent = next((span for span in above if span.kind == "agent"), root)
        if agent.kind == "agent" and (agent.output_json or agent.output_digest):
            return _told_by(agent)
    return _told_by(last) if last.kind == "finish" else _said_in(last)


def _told_by(span: Span) -> tuple[str | None, bool]:
    return _judged(as_text(span.output), span)


def _said_in(call: Span) -> tuple[str | None, bool]:
    # A provider runs its own tools within the response, and goes on to answer.
    if call.asked_ids and not parts_of(call.output_json, "tool_call_response"):
        return None, False
    return _judged(answer_among(messages_in(call.output_json)) or "", call)


def _judged(answer: str, source: Span) -> tuple[str | None, bool]:
    pruned = source.output_json is None and source.output_digest is not None
    cut = source.output_cut and (not answer or CUT.search(answer) is not None)
    return answer.strip() or None, pruned or cut


def usage_totals(steps: Sequence[Step], tree: Tree) -> list[Span]:
    """The outermost agents that count tokens, if no model call does."""
    for step in steps:
        if step.kind == "model" and step.input_tokens is not None:
            return []
    counting = [s for s in tree.spans if s.kind == "agent" and s.input_tokens is not None]
    outermost = (
        tree.outermost(lambda s: s.kind == "agent" and s.input_tokens is not None)
        if counting
        else {}
    )
    return [span for span in counting if outermost.get(id(span)) is span]
