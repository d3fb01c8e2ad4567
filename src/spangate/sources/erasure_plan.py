"""Works out which spans to erase for a run or a tenant: all of theirs, and nobody else's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Final, TypeAlias

from spangate.assembly.annotations import list_all_spans
from spangate.assembly.runs import assemble_runs
from spangate.assembly.trace_links import group_by_trace
from spangate.errors import InputError
from spangate.jsonutil import as_text
from spangate.redaction import get_default_redactor
from spangate.sources.lookup import RunLookup
from spangate.sources.source_set import SourceSet
from spangate.store import Store
from spangate.store.retention import Erasure
from spangate.stored_names import LABEL_KEYS
from spangate.trajectory import Run, Span

_SpanKey: TypeAlias = tuple[str, str]  # trace id and span id
# Given some spans and their runs, yields the spans to erase.
_Selector: TypeAlias = Callable[[list[Span], list[Run]], Iterator[Span]]

_TENANT_KEYS: Final = [key for key, label in LABEL_KEYS.items() if label == "tenant"]


def plan_erasure(
    store: Store, run_ids: Collection[str] = (), tenants: Collection[str] = ()
) -> Erasure:
    """Return the spans of these runs and tenants, for `prune` to erase.

    A name that matches nothing is an InputError, so that a typo cannot pass for an erasure.
    """
    erasure, lookup = Erasure(), RunLookup(store)
    for run_id in run_ids:
        ids = _with_pseudonym(run_id)
        if not _add_selected(erasure, [lookup.find_spans(ids)], partial(_select_runs, ids)):
            raise InputError(
                "no run has the id that is to be erased",
                file=str(store),
                remedy="Give the whole id. Nothing was changed",
            )
    for tenant in tenants:
        with SourceSet([store]).open_partitions() as partitions:
            batches = (partition.read_spans() for partition in partitions)
            if not _add_selected(
                erasure, batches, partial(_select_tenant, _with_pseudonym(tenant))
            ):
                raise InputError(
                    "no run belongs to the tenant that is to be erased",
                    file=str(store),
                    remedy="If its name was redacted, set SPANGATE_KEY to the key that it was "
                    "traced with. Nothing was changed",
                )
    return erasure


def _with_pseudonym(name: str) -> set[str]:
    """Return a name as it was typed, and as it is stored if it counts as a secret."""
    return {name, get_default_redactor().text(name)}


def _select_runs(run_ids: set[str], spans: list[Span], runs: list[Run]) -> Iterator[Span]:
    yield from (span for run in runs if run.run_id in run_ids for span in list_all_spans(run))
    yield from (span for span in spans if span.run_id in run_ids)


def _select_tenant(names: set[str], spans: list[Span], runs: list[Run]) -> Iterator[Span]:
    run_ids = {run.run_id for run in runs if run.labels.get("tenant") in names}
    yield from _select_runs(run_ids, spans, runs)
    # Its spans outside any run, such as those of a request that never reached the agent.
    for span in spans:
        for key in _TENANT_KEYS:
            if key in (span.attributes_json or "") and as_text(span.attributes.get(key)) in names:
                yield span


def _add_selected(erasure: Erasure, batches: Iterable[list[Span]], select: _Selector) -> bool:
    """Add what `select` picks from batches of whole runs. Return whether it picked anything.

    A trace is erased whole, unless another run has spans in it.
    """
    found_any = False
    for spans in batches:
        runs = list(assemble_runs(spans))
        erased = {(span.trace_id, span.span_id) for span in select(spans, runs)}
        kept = {
            (span.trace_id, span.span_id) for run in runs for span in list_all_spans(run)
        } - erased
        affected_traces = {trace_id for trace_id, _ in erased}
        shared_traces = {trace_id for trace_id, _ in kept}
        for trace in group_by_trace(span for span in spans if span.trace_id in affected_traces):
            found_any, trace_id = True, trace[0].trace_id
            span_ids = erasure.traces.get(trace_id, frozenset())
            if trace_id in shared_traces and span_ids is not None:
                erasure.traces[trace_id] = span_ids | _add_descendants(trace, erased, kept)
            else:
                erasure.traces[trace_id] = None
    return found_any


def _add_descendants(
    trace: list[Span], erased: set[_SpanKey], kept: set[_SpanKey]
) -> frozenset[str]:
    """Return the ids of a trace's erased spans, and of what is below them, such as log records."""
    children = defaultdict(list)
    for span in trace:
        if (span.trace_id, span.span_id) not in kept:
            children[span.parent_id].append(span.span_id)
    span_ids = [span.span_id for span in trace if (span.trace_id, span.span_id) in erased]
    for span_id in span_ids:  # which grows meanwhile
        span_ids += children.pop(span_id, [])
    return frozenset(span_ids)
