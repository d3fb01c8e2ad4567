"""Finds a few runs among many, reading only the row groups that bear on them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import Final, TypeAlias, TypeVar

import msgspec

from spangate.assembly import session_grouping
from spangate.assembly.runs import assemble_runs
from spangate.assembly.trace_links import LINK_COLUMNS, group_by_trace, iter_call_ids, link_traces
from spangate.errors import InputError
from spangate.sources.compact_index import IdQuery, IndexView
from spangate.sources.source_set import SourceSet, no_runs_error
from spangate.store import Store, segment_index
from spangate.store.segment import Segment
from spangate.store.segment_index import IndexEntry
from spangate.trajectory import Run, Span, find_named_trace

T = TypeVar("T")
_Location: TypeAlias = tuple[Segment, int]  # a row group

MAX_NEARBY_SEGMENTS: Final = 16
MAX_NEARBY_ROW_GROUPS: Final = 4
_MAX_ATTEMPTS: Final = 20
_MAX_PREFIX_MATCHES: Final = 20
_MAX_IDS_SHOWN: Final = 3
# If a trace holds several runs, their ids are TRACE-1, TRACE-2 and so on.
_NUMBERED_RUN_ID: Final = re.compile(r"(.+)-\d*")


class RunLookup:
    """Looks runs up by id. Keep one for a store that grows, since it reads each index once."""

    def __init__(self, sources: Store | SourceSet) -> None:
        self._sources = SourceSet([sources]) if isinstance(sources, Store) else sources
        self._indexes: dict[Segment, IndexView] = {}
        self._unsealed: list[Span] = []
        self._too_long: set[str] = set()  # sessions
        self.grouping = self._sources.grouping

    def find_run(self, run_id: str | None = None) -> Run:
        """Return the run with this id or trace id, or the only one whose id starts with it.

        Without an id, return the only run. No match, or several, is an InputError.
        """
        prefix = (run_id or "").strip()
        runs, spans = self._find_runs_by_prefix(prefix)
        if not runs and prefix != prefix.lower():  # hex ids are stored in lower case
            prefix = prefix.lower()
            runs, spans = self._find_runs_by_prefix(prefix)
        if not runs and not self._find_ids_by_prefix(""):
            raise no_runs_error(self._sources.paths)
        runs = [run for run in runs if run.run_id == prefix] or runs
        if len(runs) == 1 or self.grouping.join:
            runs = self._add_sessions(runs, spans)
        if len(runs) == 1:
            return runs[0]
        if not runs:
            raise InputError(
                f"no run has an id that starts with '{prefix}'" if prefix else "there are no runs",
                remedy="`spangate eval SRC --output json` lists the ids",
            )
        raise InputError(
            f"several runs have an id that starts with '{prefix}'"
            if prefix
            else "there are several runs",
            remedy=f"Name one, such as {', '.join(run.run_id for run in runs[:_MAX_IDS_SHOWN])}",
        )

    def find_runs(self, ids: Iterable[str]) -> list[Run]:
        """Return the runs with these run ids or trace ids, and any that share a trace with them."""
        spans = self.find_spans(ids)
        return self._add_sessions(list(assemble_runs(spans)), spans)

    def find_turns(self, sessions: set[str]) -> list[Run]:
        """Return the runs of the sessions with these names, as yet without their earlier turns."""
        runs = assemble_runs(self.find_spans(self._find_session_traces(sessions)))
        return [r for r in runs if r.session in sessions and r.session not in self._too_long]

    def find_spans(self, ids: Iterable[str]) -> list[Span]:
        """Return every span of the traces that hold the runs with these run ids or trace ids."""
        wanted = set(ids)
        wanted |= {match[1] for name in wanted if (match := _NUMBERED_RUN_ID.fullmatch(name))}
        wanted.update(map(find_named_trace, list(wanted)))
        return self._search(lambda: self._read_linked_traces(wanted)) if wanted else []

    def find_case_traces(
        self, case_id: str | None, *, with_unnamed: bool, limits: tuple[int, int] | None
    ) -> list[str] | None:
        """Return the ids of the traces that name this case, or of all traces if it is None.

        `with_unnamed` adds the traces that name no case. The result is None if they lie in more
        stored row groups, or have more stored spans, than the two `limits`.
        """
        texts = [] if case_id is None else [msgspec.json.encode(case_id)]
        if texts and with_unnamed:
            texts.append(segment_index.NO_CASES)

        def matches(cases: Collection[str]) -> bool:
            return case_id is None or case_id in cases or (with_unnamed and not cases)

        def search() -> list[str] | None:
            trace_ids = [
                trace[0].trace_id
                for trace in group_by_trace(self._unsealed)
                if matches({span.case_id for span in trace if span.case_id is not None})
            ]
            row_groups = spans = 0
            for view in self._indexes.values():
                for _, entries in view.find_text(*texts):
                    found = [entry for entry in entries if matches(entry.cases)]
                    trace_ids += [entry.trace_id for entry in found]
                    if found and not view.segment.is_temporary:
                        row_groups += 1
                        spans += sum(entry.spans for entry in found)
                    if limits and (row_groups > limits[0] or spans > limits[1]):
                        return None
            return list(dict.fromkeys(trace_ids))

        return self._search(search)

    def _search(self, search: Callable[[], T]) -> T:
        """Catch up with the sources and run `search`; again if a merge removes a file under it."""
        attempts_left = _MAX_ATTEMPTS
        while True:
            self._unsealed = self._sources.read_unsealed()
            views = self._sources.scan(lambda s: self._indexes.get(s) or IndexView(s))
            self._indexes = {view.segment: view for view in views}
            try:
                return search()
            except FileNotFoundError:
                attempts_left -= 1
                if not attempts_left:
                    raise

    def _add_sessions(self, runs: list[Run], spans: list[Span]) -> list[Run]:
        """Return runs of these spans with their earlier turns, or else their joined sessions."""
        names = {turns[0].session or "" for turns in self.grouping.group(runs).values()}
        if not names:
            return runs
        unread = self._find_session_traces(names).difference(span.trace_id for span in spans)
        wanted = {run.run_id for run in runs}
        return [
            run
            for run in self.grouping.assemble(spans + self.find_spans(unread), self._too_long)
            if any(turn.run_id in wanted for turn in run.joined_turns or [run])
        ]

    def _find_session_traces(self, names: set[str]) -> set[str]:
        """Return the ids of these sessions' traces, and note the sessions that are too long."""
        names = names - self._too_long

        def search() -> list[dict[str, list[str]]]:
            unsealed = segment_index.group_by_session(
                [s for s in self._unsealed if s.session in names]
            )
            return [unsealed, *(view.find_sessions(names) for view in self._indexes.values())]

        traces = defaultdict[str, set[str]](set)
        for found in self._search(search):
            for name, trace_ids in found.items():
                traces[name].update(trace_ids)
        for name in [
            name for name in traces if len(traces[name]) > session_grouping.MAX_SESSION_RUNS
        ]:
            session_grouping.warn_of_long_session(name)
            self._too_long.add(name)
            del traces[name]
        return set(chain.from_iterable(traces.values()))

    def _find_runs_by_prefix(self, prefix: str) -> tuple[list[Run], list[Span]]:
        # The prefix may be one run's whole id, and also the start of more ids than are listed.
        spans = self.find_spans(filter(None, [prefix, *self._find_ids_by_prefix(prefix)]))
        runs, trace_id = list(assemble_runs(spans)), find_named_trace(prefix)
        by_id = [run for run in runs if run.run_id.startswith(prefix)]
        return by_id or [run for run in runs if run.spans[0].trace_id == trace_id], spans

    def _find_ids_by_prefix(self, prefix: str) -> list[str]:
        def search() -> Iterator[str]:
            opening = msgspec.json.encode(prefix).removesuffix(b'"')
            row_groups = (
                each for view in self._indexes.values() for each in view.find_text(opening)
            )
            entries = (entry for _, found in row_groups for entry in found)
            seen = set()
            for item in chain[Span | IndexEntry](self._unsealed, entries):
                for name in (item.run_id, item.trace_id):
                    if name and name.startswith(prefix) and name not in seen:
                        seen.add(name)
                        yield name

        return self._search(lambda: list(islice(search(), _MAX_PREFIX_MATCHES)))

    def _read_linked_traces(self, ids: set[str]) -> list[Span]:
        """Read the traces with these ids, then those linked to them, until no new one turns up."""
        spans: list[Span] = []
        searched: set[str] = set()
        traces_read: set[str] = set()
        segment_by_trace: dict[str, Segment] = {}
        read_links = cache(lambda segment, n: segment.read_row_groups([n], None, LINK_COLUMNS))
        while ids:
            searched |= ids
            locations = self._locate(ids)
            traces = {entry.trace_id for entries in locations.values() for entry in entries}
            traces.update(span.trace_id for span in self._unsealed if _has_id(span, ids))
            # A trace that was found by a run id may have other spans elsewhere, so it is read
            # in the next round, once its own id has been searched for.
            new = (traces & ids) - traces_read
            traces_read |= new
            for (segment, number), entries in locations.items():
                if any(entry.trace_id in new for entry in entries):
                    spans += segment.read_row_groups([number], new.__contains__)
                    segment_by_trace |= {entry.trace_id: segment for entry in entries}
            spans += [span for span in self._unsealed if span.trace_id in new]
            run_ids = {span.run_id for span in spans if span.run_id}
            ids = traces.union(run_ids, map(find_named_trace, run_ids)) - searched
            if not ids and not all(span.run_id for span in spans):
                locations_nearby = self._locate_neighbors(spans, segment_by_trace)
                nearby = chain(self._unsealed, *(read_links(*each) for each in locations_nearby))
                others = [span for span in nearby if span.trace_id not in traces_read]
                ids = _link_by_calls(spans, others) - searched
        return spans

    def _locate(self, ids: set[str]) -> dict[_Location, list[IndexEntry]]:
        """Return the row groups that have these trace ids or run ids, with the entries that do."""
        query = IdQuery(ids)
        return {
            (view.segment, number): found
            for view in self._indexes.values()
            for number, entries in view.find_ids(query)
            if (found := [entry for entry in entries if _has_id(entry, ids)])
        }

    def _locate_neighbors(
        self, spans: list[Span], segment_by_trace: dict[str, Segment]
    ) -> Iterable[_Location]:
        """Return the row groups that may hold the other end of a call in these spans."""
        # Segment by segment, or two traces far apart in time would take in all that is between.
        clusters = defaultdict(list)
        for span in spans:
            clusters[segment_by_trace.get(span.trace_id)].append(span)
        return dict.fromkeys(chain.from_iterable(map(self._locate_near, clusters.values())))

    def _locate_near(self, spans: list[Span]) -> list[_Location]:
        first, last = segment_index.find_time_range(spans)
        has_loose_ends = any(segment_index.find_loose_ends(spans))
        requested = {call_id for span in spans for call_id in span.asked_ids}

        def measure_gap(start: int | None, end: int | None) -> int:
            return max((start or 0) - (last or 0), (first or 0) - (end or 0), 0)

        segments = [
            (min(measure_gap(*times) for times in view.time_ranges), view.segment)
            for view in self._indexes.values()
            if view.time_ranges and (has_loose_ends or view.has_loose_ends)
        ]
        with_results, others = [], []
        for segment in _take_nearest(segments, MAX_NEARBY_SEGMENTS):
            for number, group in enumerate(segment.read_index().row_groups):
                gap = measure_gap(group.first_ns, group.last_ns)
                if requested and not requested.isdisjoint(group.unrequested_results.split()):
                    with_results.append((gap, (segment, number)))
                elif has_loose_ends or (group.has_root_calls and not gap):
                    others.append((gap, (segment, number)))
        return [
            *_take_nearest(with_results, MAX_NEARBY_ROW_GROUPS),
            *_take_nearest(others, MAX_NEARBY_ROW_GROUPS // 2),
        ]


def _has_id(item: Span | IndexEntry, ids: set[str]) -> bool:
    if item.trace_id in ids or item.run_id in ids:
        return True
    return item.run_id is not None and find_named_trace(item.run_id) in ids


def _take_nearest(by_gap: list[tuple[int, T]], count: int) -> list[T]:
    """Return all the items with a gap of 0, which overlap in time, and the `count` next."""
    overlapping = sum(not gap for gap, _ in by_gap)
    return [item for _, item in sorted(by_gap, key=lambda pair: pair[0])[: overlapping + count]]


def _link_by_calls(spans: list[Span], others: list[Span]) -> set[str]:
    """Return the ids of the traces that end up in one group with a trace of `spans`."""
    others = _select_linkable(spans, others)
    groups = link_traces(group_by_trace(spans + others)) if others else {}
    ours = {groups[span.trace_id] for span in spans if span.trace_id in groups}
    return {trace_id for trace_id, group in groups.items() if group in ours}


def _select_linkable(spans: list[Span], others: list[Span]) -> list[Span]:
    """Keep the traces that a chain of call ids leads to, or that called a model meanwhile."""
    first, last = segment_index.find_time_range(spans)
    traces = {
        span.trace_id
        for span in others
        if span.kind == "model"
        and (span.start_ns or 0) <= (last or 0)
        and (first or 0) <= (span.end_ns or 0)
    }
    by_call_id = defaultdict(list)
    for span in others:
        for call_id in iter_call_ids(span):
            by_call_id[call_id].append(span)
    reached = spans.copy()
    for span in reached:  # which grows meanwhile
        for call_id in iter_call_ids(span):
            reached += by_call_id.pop(call_id, [])
    traces.update(span.trace_id for span in reached)
    return [span for span in others if span.trace_id in traces]
