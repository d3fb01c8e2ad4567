"""Which traces belong together. A group of traces holds whole runs, and usually just one.

Traces are joined by a run id of ours, by a model call that two instrumentations put in
different traces, or by a tool call that is asked for in one trace and answered in another.
A session joins nothing.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final

from spangate.assembly.duplicates import MODEL_KEYS, is_random, pairs, source_of
from spangate.assembly.log_records import fold_logs
from spangate.trajectory import Span

# All that `link` reads of a span. It needs only the rows of these kinds, and one row for each
# pair of a trace id and a run id.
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
LINK_KINDS: Final = ("model", "tool", "log")

_LONGEST_WAIT_NS: Final = 3600 * 10**9

_Key = tuple[str, str | None]


def group_by_trace(spans: Iterable[Span]) -> list[list[Span]]:
    """Return the spans of each trace."""
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    return list(traces.values())


def iter_call_ids(span: Span) -> Iterator[str]:
    """Yield the ids of the tool calls that a span requests, answers or makes."""
    return filter(None, (*span.asked_ids, *span.answered_ids, span.call_id))


def link_traces(scan: Callable[[], Iterable[Sequence[Span]]]) -> dict[str, str]:
    """Map each trace that is joined to another to its group: the group's least trace id.

    `scan` gives the spans a trace at a time, and is called at most twice. Only loose ends are
    held in memory.
    """
    groups = _Groups()
    ends = _LooseEnds()
    first_traces: dict[str, str] = {}
    for trace in scan():
        trace_id = trace[0].trace_id
        for run_id in {span.run_id for span in trace}:
            if run_id is None:
                ends.add(trace)
            elif (other := first_traces.setdefault(run_id, trace_id)) != trace_id:
                groups.join(trace_id, other)
    repeats = _join_twins(ends.parentless, scan(), groups) if ends.parentless else set()
    open_asks = _by_key(ends.asks) if ends.answers else {}
    for key, answers in _by_key(ends.answers).items():
        asks = [ask for ask in open_asks.get(key, ()) if ask.trace_id not in repeats]
        _join_answers(key, asks, [a for a in answers if a.trace_id not in repeats], groups)
    return groups.as_mapping()


class _Groups:
    """Disjoint sets of trace ids."""

    def __init__(self) -> None:
        self._above: dict[str, str] = {}

    def find(self, trace_id: str) -> str:
        top = trace_id
        while (above := self._above.get(top, top)) != top:
            top = above
        while trace_id != top:
            self._above[trace_id], trace_id = top, self._above[trace_id]
        return top

    def join(self, one: str, other: str) -> None:
        least, most = sorted((self.find(one), self.find(other)))
        self._above[least] = self._above[most] = least

    def as_mapping(self) -> dict[str, str]:
        return {trace_id: self.find(trace_id) for trace_id in list(self._above)}


class _LooseEnds:
    """The calls that have no parent, no answer or no request in their own trace."""

    def __init__(self) -> None:
        self.parentless: dict[tuple[str, str], Span] = {}
        self.asks: list[dict[str, Span]] = []  # for each trace, by the call's id
        self.answers: list[dict[str, Span]] = []

    def add(self, trace: Sequence[Span]) -> None:
        asked: dict[str, Span] = {}
        answered: dict[str, Span] = {}
        for span in trace:
            if span.kind == "log":
                return self.add(fold_logs(trace))
            if span.run_id is None:
                for call in span.asked_ids:
                    asked[call] = span
                for call in span.answered_ids:
                    answered[call] = span
                if span.parent_id is None:
                    if span.call_id:
                        answered[span.call_id] = span
                    if span.kind == "model":
                        self.parentless[span.trace_id, span.span_id] = span
        return self._keep_open(asked, answered)

    def _keep_open(self, asked: dict[str, Span], answered: dict[str, Span]) -> None:
        # Some models give every call the same id, so a lone span may both answer and ask it.
        for call in asked.keys() & answered.keys():
            if answered[call].parent_id:
                del asked[call], answered[call]
        if asked:
            self.asks.append(asked)
        if answered:
            self.answers.append(answered)


def _by_key(traces: Iterable[dict[str, Span]]) -> dict[_Key, list[Span]]:
    ends: defaultdict[_Key, list[Span]] = defaultdict(list)
    for calls in traces:
        for call, span in calls.items():
            if is_random(call):
                ends[call, None].append(span)
            elif span.thread_digest:
                ends[call, span.thread_digest].append(span)
    return ends


def _join_twins(
    parentless: dict[tuple[str, str], Span], traces: Iterable[Sequence[Span]], groups: _Groups
) -> set[str]:
    """Join each lone call to another account of it. Gives the traces that only repeat."""
    wanted = [(key, set(filter(None, map(key, parentless.values())))) for key in MODEL_KEYS]
    sources = {source_of(span) for span in parentless.values()}
    calls = dict(parentless)
    for trace in traces:
        for span in trace:
            foreign_to_some = span.kind == "model" and sources != {source_of(span)}
            if foreign_to_some and any(key(span) in values for key, values in wanted):
                calls.setdefault((span.trace_id, span.span_id), span)
    repeats: set[str] = set()
    if len(sources) == 1 and len(calls) == len(parentless):
        return repeats
    for pair in pairs(calls.values(), MODEL_KEYS):
        if lone := [call for call in pair if call.parent_id is None]:
            groups.join(pair[0].trace_id, pair[1].trace_id)
            repeats.add(min(lone, key=_evidence).trace_id)
    return repeats


def _evidence(call: Span) -> tuple[bool, tuple[str, str]]:
    """Of two lone accounts, the one with ids does the linking, and always the same source's."""
    return any(call.asked_ids + call.answered_ids), source_of(call)


def _join_answers(key: _Key, asks: list[Span], answers: list[Span], groups: _Groups) -> None:
    random = key[1] is None
    if random and len(asks) == 1:
        for answer in answers:
            groups.join(answer.trace_id, asks[0].trace_id)
        return
    # The id recurs, so it takes the same opening message as well, and the right order in time.
    events: defaultdict[str | None, list[tuple[int, bool, str, Span]]] = defaultdict(list)
    for spans, is_ask in ((asks, True), (answers, False)):
        for span in spans:
            events[span.thread_digest].append((span.start_ns or 0, is_ask, span.trace_id, span))
    for thread in events.values():
        thread.sort(key=lambda event: event[:3])
        _join_in_turn([(is_ask, span) for _, is_ask, _, span in thread], random, groups)


def _join_in_turn(events: list[tuple[bool, Span]], replayed: bool, groups: _Groups) -> None:
    """Join each answer to the request that was waiting for it, unless that is in doubt.

    A random id recurs only where one recording is `replayed`, and then any copy will do.
    """
    waiting: deque[Span] = deque()
    in_doubt = 0  # answers that belong to one of those waiting
    for is_ask, span in events:
        while waiting and (span.start_ns or 0) - (waiting[0].start_ns or 0) > _LONGEST_WAIT_NS:
            waiting.popleft()
        if is_ask:
            waiting.append(span)
        elif len(waiting) == 1 or (replayed and waiting):
            groups.join(span.trace_id, waiting[0].trace_id)
            if span.ok and span.kind == "model":  # a request that failed is sent again
                waiting.popleft()
        elif span.ok and (in_doubt := in_doubt + bool(waiting)) >= len(waiting):
            waiting.clear()
            in_doubt = 0
