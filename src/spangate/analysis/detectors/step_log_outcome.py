"""Reads the outcome of a step log from its text, since it has no checks to go by."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from spangate.analysis.detectors.outcome_phrases import (
    is_placeholder,
    shows_failure,
    shows_no_results,
    shows_rejection,
)
from spangate.jsonutil import as_text, iter_scalars
from spangate.suite import Stages
from spangate.trajectory import Step


class FinalState(Struct, frozen=True):
    """How a step log ended."""

    success: bool | None
    product: Step | None  # the last output that is not a review
    rejection: Step | None  # the review that rejected it
    failures: Sequence[Step]  # the nodes that show a failure, reviews aside
    stage: str | None  # of the first node that shows a failure


def read_final_state(nodes: Sequence[Step], stages: Stages) -> FinalState:
    """Return the outcome: success if the last product is not empty, failed or rejected."""
    stage_by_name = {name: stages.find_stage(name) for name in {node.name for node in nodes}}
    work = [node for node in nodes if stage_by_name[node.name] != "review"]
    failures = [node for node in work if _has_failed(node, stage_by_name[node.name])]
    written = [node for node in work if stage_by_name[node.name] == "generation"]
    product = written[-1] if written else work[-1] if work else None
    after = [node for node in nodes if product and node.number > product.number]
    reviews = [node for node in after if stage_by_name[node.name] == "review"]
    rejection = reviews[-1] if reviews and _is_rejection(reviews[-1]) else None

    success: bool | None = True
    if product is None or rejection or (failures and failures[-1].number >= product.number):
        success = False
    elif stage_by_name[product.name] in ("planning", "retrieval"):
        success = False  # it stopped before anything was made
    elif any(node.output_pruned for node in (product, *reviews[-1:])):
        success = None
    blamed = failures[0] if failures else product if success is False else None
    stage = (stage_by_name[blamed.name] or blamed.name) if blamed else None
    return FinalState(success, product, rejection, failures, stage)


def _has_failed(node: Step, stage: str | None) -> bool:
    if node.ok is False:
        return True
    if node.output_pruned:
        return False
    output = node.output
    if all(is_placeholder(as_text(leaf).strip()) for leaf in iter_scalars(output)):
        return True
    text = as_text(output)
    return shows_failure(text) or (stage == "retrieval" and shows_no_results(text))


def _is_rejection(review: Step) -> bool:
    text = as_text(review.output)
    return review.ok is False or shows_rejection(text)
