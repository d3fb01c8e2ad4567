"""Which spans to erase for a run or a tenant: all of theirs, and none of a neighbour's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from spangate.assembly.runs import assemble_runs
from spangate.conventions import LABEL_KEYS
from spangate.errors import InputError
from spangate.jsonutil import as_text
from spangate.redaction import get_default_redactor
from spangate.sources.lookup import RunLookup
from spangate.sources.partition import by_trace
from spangate.sources.runs import pieces_of
from spangate.sources.source_set import SourceSet
from spangate.store import Store
from spangate.store.retention import Erasure
from spangate.trajectory import Run, Span

_TENANT_KEYS = [key for key, label in LABEL_KEYS.items() if label == "tenant"]
# From some spans and their runs to those that must go.
_Select = Callable[[list[Span], list[Run]], Iterator[Span]]


def plan_erasure(
    store: Store, run_ids: Collection[str] = (), tenants: Collection[str] = ()
) -> Erasure:
    """Raises InputError for a name that matches nothing: a typo must not pass for an erasure."""
    found = Erasure()
    finder = RunLookup(store)
    for run_id in run_ids:
        if not _mark(found, [finder.spans(_spellings(run_id))], _of_run(_spellings(run_id))):
            raise InputError(
                "no run has the id that is to be erased",
                file=str(store),
                remedy="Give the whole id. Nothing was changed",
            )
    for tenant in tenants:
        with pieces_of(SourceSet([store])) as pieces:
            if not _mark(
                found, (piece.spans() for piece in pieces), _of_tenant(_spellings(tenant))
            ):
                raise InputError(
                    "no run belongs to the tenant that is to be erased",
                    file=str(store),
                    remedy="If its name was redacted, set SPANGATE_KEY to the key that it was "
                    "traced with. Nothing was changed",
                )
    return found


def _spellings(name: str) -> set[str]:
    return {name, get_default_redactor().text(name)}


def _of_run(ids: set[str]) -> _Select:
    def select(spans: list[Span], runs: list[Run]) -> Iterator[Span]:
        yield from (span for run in runs if run.run_id in ids for span in run.spans)
        yield from (span for span in spans if span.run_id in ids)

    return select


def _of_tenant(names: set[str]) -> _Select:
    def select(spans: list[Span], runs: list[Run]) -> Iterator[Span]:
        theirs = {run.run_id for run in runs if run.labels.get("tenant") in names}
        yield from _of_run(theirs)(spans, runs)
        # Its spans outside any run, such as those of a request that never reached the agent.
        for span in spans:
            for key in _TENANT_KEYS:
                if (
                    key in (span.attributes_json or "")
                    and as_text(span.attributes.get(key)) in names
                ):
                    yield span

    return select


def _mark(found: Erasure, shares: Iterable[list[Span]], select: _Select) -> bool:
    marked = False
    for spans in shares:
        runs = list(assemble_runs(spans))
        doomed = {(span.trace_id, span.span_id) for span in select(spans, runs)}
        touched = {trace for trace, _ in doomed}
        spared = {(s.trace_id, s.span_id) for run in runs for s in run.spans} - doomed
        shared = {trace for trace, _ in spared}
        for trace in by_trace(span for span in spans if span.trace_id in touched):
            marked, trace_id = True, trace[0].trace_id
            earlier = found.traces.get(trace_id, frozenset())
            if trace_id in shared and earlier is not None:
                found.traces[trace_id] = earlier | _descendants(trace, doomed, spared)
            else:
                found.traces[trace_id] = None
    return marked


def _descendants(
    trace: list[Span], doomed: set[tuple[str, str]], spared: set[tuple[str, str]]
) -> frozenset[str]:
    """The doomed spans of a trace with all that hangs on them, such as logs and twins."""
    children = defaultdict(list)
    for span in trace:
        if (span.trace_id, span.span_id) not in spared:
            children[span.parent_id].append(span.span_id)
    ids = [span.span_id for span in trace if (span.trace_id, span.span_id) in doomed]
    for span_id in ids:
        ids += children.pop(span_id, [])
    return frozenset(ids)
