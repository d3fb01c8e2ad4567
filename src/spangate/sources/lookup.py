"""Rebuild a few runs out of many, reading only the row groups that bear on them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import Final, TypeVar

import msgspec

from spangate.assembly import trace_links as linking
from spangate.assembly.runs import assemble_runs
from spangate.sources.index_view import Names, Sketch
from spangate.sources.partition import by_trace, calls_of, read_blocks
from spangate.sources.source_set import SourceSet
from spangate.sources.trace_files import Spill
from spangate.store import Store, index
from spangate.store.segment import Segment
from spangate.trajectory import Run, Span

T = TypeVar("T")

_NUMBERED: Final = re.compile(r"(.+)-\d*")
_NEAR_SEGMENTS: Final = 16
_NEAR_BLOCKS: Final = 4
_ATTEMPTS: Final = 20


class RunLookup:
    """Keep one to look again and again at a store that grows: it reads each index once."""

    def __init__(self, where: Store | SourceSet) -> None:
        self._inputs = SourceSet([where]) if isinstance(where, Store) else where
        self._sketches: dict[Segment, Sketch] = {}
        self._held: list[Span] = []

    def runs(self, names: Iterable[str]) -> list[Run]:
        """The runs with these ids or with a span in these traces, and any that share a trace."""
        return list(assemble_runs(self.spans(names)))

    def spans(self, names: Iterable[str]) -> list[Span]:
        """Every span of the traces that those runs lie in."""
        wanted = set(names)
        # The runs of a trace that holds several are named TRACE-1, TRACE-2 and so on.
        wanted |= {match[1] for name in wanted if (match := _NUMBERED.fullmatch(name))}
        return self._afresh(lambda: self._group(wanted)) if wanted else []

    def names(self, prefix: str, limit: int) -> list[str]:
        """Up to `limit` run ids and trace ids that start so."""

        def search() -> Iterator[str]:
            text = msgspec.json.encode(prefix)[:-1]
            listed = (each for sketch in self._sketches.values() for each in sketch.listing(text))
            entries = (entry for _, found in listed for entry in found)
            seen = set()
            for item in chain[Span | index.IndexEntry](self._held, entries):
                for name in (item.run_id, item.trace_id):
                    if name and name.startswith(prefix) and name not in seen:
                        seen.add(name)
                        yield name

        return self._afresh(lambda: list(islice(search(), limit)))

    def traces_of_case(
        self, case_id: str | None, *, or_of_none: bool, limits: tuple[int, int] | None
    ) -> list[str] | None:
        """Those that name this case, or any if it is None. `or_of_none` adds those that name none.

        None if they lie in more stored row groups, or have more stored spans, than the `limits`.
        """

        texts = [msgspec.json.encode(case_id), *[index.NO_CASES] * or_of_none]
        texts = [] if case_id is None else texts

        def fits(cases: Collection[str]) -> bool:
            return case_id is None or case_id in cases or (or_of_none and not cases)

        def search() -> list[str] | None:
            traces = [
                trace[0].trace_id
                for trace in by_trace(self._held)
                if fits({span.case_id for span in trace if span.case_id is not None})
            ]
            groups = spans = 0
            for sketch in self._sketches.values():
                for _, entries in sketch.listing(*texts):
                    found = [entry for entry in entries if fits(entry.cases)]
                    traces += [entry.trace_id for entry in found]
                    if found and not isinstance(sketch.segment, Spill):
                        groups, spans = groups + 1, spans + sum(entry.spans for entry in found)
                    if limits and (groups > limits[0] or spans > limits[1]):
                        return None
            return list(dict.fromkeys(traces))

        return self._afresh(search)

    def _afresh(self, look: Callable[[], T]) -> T:
        """Start over whenever a merge takes a file away."""
        attempts = _ATTEMPTS
        while True:
            self._held = self._inputs.in_memory()
            sketches = self._inputs.scan(lambda s: self._sketches.get(s) or Sketch(s))
            self._sketches = {sketch.segment: sketch for sketch in sketches}
            try:
                return look()
            except FileNotFoundError:
                if not (attempts := attempts - 1):
                    raise

    def _group(self, names: set[str]) -> list[Span]:
        spans: list[Span] = []
        homes: dict[str, Segment] = {}
        traces: set[str] = set()
        asked: set[str] = set()
        narrow = cache(lambda segment, n: read_blocks(segment, [n], None, linking.COLUMNS))
        while names:
            asked |= names
            places = self._places(names)
            found = {e.trace_id for entries in places.values() for e in entries}
            found.update(s.trace_id for s in self._held if s.trace_id in names or s.run_id in names)
            # All of a trace's places are known only once its own id has been asked for.
            new = (found & names) - traces
            traces |= new
            for (segment, number), entries in places.items():
                if any(entry.trace_id in new for entry in entries):
                    spans += read_blocks(segment, [number], new.__contains__)
                    homes |= {entry.trace_id: segment for entry in entries}
            spans += [span for span in self._held if span.trace_id in new]
            names = found.union(span.run_id for span in spans if span.run_id) - asked
            names = names or self._joined_by_calls(spans, traces, homes, narrow) - asked
        return spans

    def _places(self, names: set[str]) -> dict[tuple[Segment, int], list[index.IndexEntry]]:
        wanted = Names(names)
        return {
            (sketch.segment, number): hits
            for sketch in self._sketches.values()
            for number, entries in sketch.holding(wanted)
            if (hits := [e for e in entries if e.trace_id in names or e.run_id in names])
        }

    def _joined_by_calls(
        self,
        spans: list[Span],
        traces: set[str],
        homes: dict[str, Segment],
        read: Callable[[Segment, int], list[Span]],
    ) -> set[str]:
        """Link these spans with their neighbours in time that could hold another end."""
        if all(span.run_id for span in spans):
            return set()
        others = [span for span in self._held if span.trace_id not in traces]
        # Traces that lie far apart have a few neighbours each, and not all that lies between.
        clusters = defaultdict(list)
        for span in spans:
            clusters[homes.get(span.trace_id)].append(span)
        for place in dict.fromkeys(chain.from_iterable(map(self._neighbours, clusters.values()))):
            others += [span for span in read(*place) if span.trace_id not in traces]
        others = _within_reach(spans, others)
        groups = linking.link_traces(by_trace(spans + others).copy) if others else {}
        ours = {groups[trace] for trace in traces if trace in groups}
        return {trace for trace, group in groups.items() if group in ours}

    def _neighbours(self, spans: list[Span]) -> list[tuple[Segment, int]]:
        first, last = index.time_range(spans)
        loose = any(index.loose_ends(spans))
        asked = {call for span in spans for call in span.asked_ids}

        def distance(start: int | None, end: int | None) -> int:
            return max((start or 0) - (last or 0), (first or 0) - (end or 0), 0)

        def nearest(found: list[tuple[int, T]], count: int) -> list[T]:
            """All that overlap in time, and `count` more."""
            found.sort(key=lambda pair: pair[0])
            return [item for _, item in found[: sum(not gap for gap, _ in found) + count]]

        segments = [
            (min(distance(*times) for times in sketch.ranges), sketch.segment)
            for sketch in self._sketches.values()
            if sketch.ranges and (loose or sketch.loose)
        ]
        answering, near = [], []
        for segment in nearest(segments, _NEAR_SEGMENTS):
            for number, block in enumerate(segment.read_index().blocks):
                gap = distance(block.first_ns, block.last_ns)
                if asked and not asked.isdisjoint(block.answers.split()):
                    answering.append((gap, (segment, number)))
                elif loose or (block.lone_calls and not gap):
                    near.append((gap, (segment, number)))
        return nearest(answering, _NEAR_BLOCKS) + nearest(near, _NEAR_BLOCKS // 2)


def _within_reach(spans: list[Span], others: list[Span]) -> list[Span]:
    """The traces among `others` that a chain of call ids leads to, or that ran at the same time."""
    first, last = index.time_range(spans)
    traces = {
        span.trace_id
        for span in others
        if span.kind == "model"
        and (span.start_ns or 0) <= (last or 0)
        and (first or 0) <= (span.end_ns or 0)
    }
    by_call = defaultdict(list)
    for span in others:
        for call in calls_of(span):
            by_call[call].append(span)
    chained = spans.copy()
    for span in chained:
        for call in calls_of(span):
            chained += by_call.pop(call, [])
    traces.update(span.trace_id for span in chained)
    return [span for span in others if span.trace_id in traces]
