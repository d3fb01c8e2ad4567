"""Says to which run each stored span belongs. The spans of other libraries do not say."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final

from msgspec import Struct

from spangate.assembly.annotations import list_all_spans
from spangate.assembly.session_grouping import SessionGrouping
from spangate.assembly.trace_links import LINK_COLUMNS, group_by_trace
from spangate.parallel import ProcessPool
from spangate.sources.partition import Partition
from spangate.sources.source_set import SourceSet
from spangate.store import Store
from spangate.trajectory import Span

# All that decides where a run begins and ends.
_COLUMNS: Final = (
    *LINK_COLUMNS,
    *("case_id", "trial", "session", "process", "remote_parent", "dropped", "attributes_json"),
)


class SpanOwner(Struct, gc=False):
    """The run of one span or, without a `span_id`, of all the spans in a trace."""

    trace_id: str
    span_id: str | None
    run_id: str


def list_run_ids(store: Store, grouping: SessionGrouping) -> Iterator[SpanOwner]:
    """Yield the run of every span that is in one."""
    with SourceSet([store], grouping=grouping).open_partitions() as parts, ProcessPool() as pool:
        if pool.start_for(sum(part.size for part in parts), len(parts)):
            yield from chain.from_iterable(pool.map(_list_owners, parts))
        else:
            yield from chain.from_iterable(map(_list_owners, parts))


def _list_owners(partition: Partition) -> list[SpanOwner]:
    spans = partition.read_spans(_COLUMNS)
    by_trace = defaultdict[str, dict[str, str]](dict)
    for run in partition.grouping.assemble(spans, partition.split_sessions):
        for turn in run.joined_turns or [run]:
            for span in list_all_spans(turn):
                by_trace[span.trace_id].setdefault(span.span_id, run.run_id)
    traces = group_by_trace(span for span in spans if span.trace_id in by_trace)
    return [owner for trace in traces for owner in _describe(trace, by_trace[trace[0].trace_id])]


def _describe(trace: list[Span], run_ids: dict[str, str]) -> Iterable[SpanOwner]:
    trace_id = trace[0].trace_id
    if len(distinct := set(run_ids.values())) == 1:
        return [SpanOwner(trace_id, None, distinct.pop())]
    # A log record has been merged into the span that it describes.
    found = {s.span_id: run_ids.get(s.span_id) or run_ids.get(s.parent_id or "") for s in trace}
    return (SpanOwner(trace_id, span_id, run_id) for span_id, run_id in found.items() if run_id)
