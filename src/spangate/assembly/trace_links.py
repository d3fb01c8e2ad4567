"""Decides which traces belong together. A group of traces holds whole runs, usually just one.

Two traces are linked by a run id of ours, by a model call that two instrumentations put in
different traces, or by a tool call that is requested in one and answered in the other.
A session links nothing.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, TypeAlias

from spangate.assembly.duplicates import (
    MODEL_KEYS,
    find_duplicate_pairs,
    get_instrumentation,
    is_random_id,
)
from spangate.assembly.log_records import merge_log_records
from spangate.trajectory import Span

# All that `link_traces` reads of a span.
LINK_COLUMNS: Final = (
    "trace_id",
    "span_id",
    "parent_id",
    "kind",
    "name",
    "start_ns",
    "end_ns",
    "ok",
    "run_id",
    "dialect",
    "scope",
    "response_id",
    "input_tokens",
    "output_tokens",
    "asked_ids",
    "asked_names",
    "answered_ids",
    "answered_codes",
    "thread_digest",
    "call_id",
)
# It needs only the spans of these kinds, and one span for each pair of a trace id and a run id.
LINK_KINDS: Final = ("model", "tool", "log")

MAX_WAIT_FOR_RESULT_NS: Final = 3600 * 10**9

# A call id and, unless that is random, the digest of the conversation's first message.
_CallKey: TypeAlias = tuple[str, str | None]


def group_by_trace(spans: Iterable[Span]) -> list[list[Span]]:
    """Return the spans of each trace."""
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    return list(traces.values())


def iter_call_ids(span: Span) -> Iterator[str]:
    """Yield the ids of the tool calls that a span requests, answers or makes."""
    return filter(None, (*span.asked_ids, *span.answered_ids, span.call_id))


def link_traces(traces: Sequence[Sequence[Span]]) -> dict[str, str]:
    """Map the id of each trace that is linked to another to the least trace id of its group."""
    groups, loose_ends = _TraceGroups(), _LooseEnds()
    first_trace_of_run: dict[str, str] = {}
    for trace in traces:
        trace_id = trace[0].trace_id
        for run_id in {span.run_id for span in trace}:
            if run_id is None:
                loose_ends.add(trace)
            elif (other := first_trace_of_run.setdefault(run_id, trace_id)) != trace_id:
                groups.join(trace_id, other)
    redundant = _link_duplicate_calls(loose_ends.root_calls, traces, groups)
    requests = _index_by_call(loose_ends.requests) if loose_ends.results else {}
    for key, results in _index_by_call(loose_ends.results).items():
        _link_results(
            [span for span in requests.get(key, ()) if span.trace_id not in redundant],
            [span for span in results if span.trace_id not in redundant],
            groups,
            is_random=key[1] is None,
        )
    return groups.to_dict()


class _TraceGroups:
    """Disjoint sets of trace ids (union-find), each named by its least id."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def find(self, trace_id: str) -> str:
        root = trace_id
        while (parent := self._parents.get(root, root)) != root:
            root = parent
        while trace_id != root:
            self._parents[trace_id], trace_id = root, self._parents[trace_id]
        return root

    def join(self, one: str, other: str) -> None:
        least, greatest = sorted((self.find(one), self.find(other)))
        self._parents[least] = self._parents[greatest] = least

    def to_dict(self) -> dict[str, str]:
        return {trace_id: self.find(trace_id) for trace_id in list(self._parents)}


class _LooseEnds:
    """Other libraries' calls that lack a parent, a result or a request in their own trace."""

    def __init__(self) -> None:
        self.root_calls: dict[tuple[str, str], Span] = {}  # model calls, by trace id and span id
        self.requests: list[dict[str, Span]] = []  # for each trace, by call id
        self.results: list[dict[str, Span]] = []

    def add(self, trace: Sequence[Span]) -> None:
        requests: dict[str, Span] = {}
        results: dict[str, Span] = {}
        for span in trace:
            if span.kind == "log":
                self.add(merge_log_records(trace))
                return
            if span.run_id is None:
                for call_id in span.asked_ids:
                    requests[call_id] = span
                for call_id in span.answered_ids:
                    results[call_id] = span
                if span.parent_id is None:
                    if span.call_id:
                        results[span.call_id] = span
                    if span.kind == "model":
                        self.root_calls[span.trace_id, span.span_id] = span
        self._keep_unmatched(requests, results)

    def _keep_unmatched(self, requests: dict[str, Span], results: dict[str, Span]) -> None:
        for call_id in requests.keys() & results.keys():
            # Some models give every call the same id, so a root call may both answer and ask it.
            if results[call_id].parent_id:
                del requests[call_id], results[call_id]
        if requests:
            self.requests.append(requests)
        if results:
            self.results.append(results)


def _index_by_call(traces: Iterable[dict[str, Span]]) -> dict[_CallKey, list[Span]]:
    by_call: defaultdict[_CallKey, list[Span]] = defaultdict(list)
    for calls in traces:
        for call_id, span in calls.items():
            if is_random_id(call_id):
                by_call[call_id, None].append(span)
            elif span.thread_digest:
                by_call[call_id, span.thread_digest].append(span)
    return by_call


def _link_duplicate_calls(
    root_calls: dict[tuple[str, str], Span], traces: Iterable[Sequence[Span]], groups: _TraceGroups
) -> set[str]:
    """Link each model call without a parent to its duplicates.

    Return the ids of the traces that only repeat another, and must not link anything more.
    """
    redundant: set[str] = set()
    if not root_calls:
        return redundant
    key_values = [(key, set(filter(None, map(key, root_calls.values())))) for key in MODEL_KEYS]
    instrumentations = set(map(get_instrumentation, root_calls.values()))
    candidates = dict(root_calls)
    for trace in traces:
        for span in trace:
            may_pair = span.kind == "model" and instrumentations != {get_instrumentation(span)}
            if may_pair and any(key(span) in values for key, values in key_values):
                candidates.setdefault((span.trace_id, span.span_id), span)
    if len(instrumentations) == 1 and len(candidates) == len(root_calls):
        return redundant
    for pair in find_duplicate_pairs(candidates.values(), MODEL_KEYS):
        if roots := [call for call in pair if call.parent_id is None]:
            groups.join(pair[0].trace_id, pair[1].trace_id)
            redundant.add(min(roots, key=_rank_for_linking).trace_id)
    return redundant


def _rank_for_linking(call: Span) -> tuple[bool, tuple[str, str, bool]]:
    """Of two duplicates, the one with call ids links; on a tie, always the same maker's."""
    return any(call.asked_ids + call.answered_ids), get_instrumentation(call)


def _link_results(
    requests: list[Span], results: list[Span], groups: _TraceGroups, *, is_random: bool
) -> None:
    """Link the spans that hold the result of one call id to the spans that requested it."""
    if is_random and len(requests) == 1:
        for result in results:
            groups.join(result.trace_id, requests[0].trace_id)
        return
    # The id recurs, so a link also needs the same first message, and the right order in time.
    threads: defaultdict[str | None, list[tuple[bool, Span]]] = defaultdict(list)
    for is_request, spans in ((True, requests), (False, results)):
        for span in spans:
            threads[span.thread_digest].append((is_request, span))
    for events in threads.values():
        events.sort(key=lambda event: (event[1].start_ns or 0, event[0], event[1].trace_id))
        _link_in_order(events, groups, is_replay=is_random)


def _link_in_order(
    events: list[tuple[bool, Span]], groups: _TraceGroups, *, is_replay: bool
) -> None:
    """Link each result to the request that was waiting for it, unless several were.

    A random id recurs only when one recording is replayed, and then any of its copies will do.
    """
    waiting: deque[Span] = deque()
    ambiguous = 0  # results that belong to one of the waiting requests, but to which is unknown
    for is_request, span in events:
        oldest_ns = (span.start_ns or 0) - MAX_WAIT_FOR_RESULT_NS
        while waiting and (waiting[0].start_ns or 0) < oldest_ns:
            waiting.popleft()
        if is_request:
            waiting.append(span)
        elif len(waiting) == 1 or (is_replay and waiting):
            groups.join(span.trace_id, waiting[0].trace_id)
            if span.ok and span.kind == "model":  # a model call that failed is sent again
                waiting.popleft()
        elif span.ok:
            ambiguous += bool(waiting)
            if ambiguous >= len(waiting):
                waiting.clear()
                ambiguous = 0
