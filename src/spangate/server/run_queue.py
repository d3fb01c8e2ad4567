"""Follows a store that grows, and gives each run once it has finished or gone quiet."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec import Struct

from spangate.assembly.runs import assemble_runs
from spangate.sources.runs import RunLookup
from spangate.sources.source_set import SourceSet
from spangate.store import Store, StoreTail
from spangate.store import journal_format as records
from spangate.trajectory import WORK_KINDS, Run, Span

_MOST_TRACES: Final = 2000  # rebuilt in one look
_REST_S: Final = 0.002  # for each span of an unfinished run, so that long ones cost linear time
_PATIENCE: Final = 5  # a run that never goes quiet is graded after this many times as long


class _Waiting(Struct, gc=False):
    since: float
    heard: float
    rests_until: float = 0.0
    has_news: bool = True


class _Journals(SourceSet):
    """A store whose journals are read on from the last look, not from their start at each."""

    def __init__(self, store: Store) -> None:
        super().__init__([store])
        self._read: dict[Path, tuple[list[Span], records.JournalReader]] = {}

    def in_memory(self) -> list[Span]:
        before, self._read = self._read, {}
        for journal in records.list_journals(self.stores[0].folder.workspace):
            spans, reader = before.get(journal) or ([], records.JournalReader(journal))
            with suppress(FileNotFoundError, PermissionError):
                self._read[journal] = spans + reader.spans(), reader
        return [span for spans, _ in self._read.values() for span in spans]


class RunQueue:
    def __init__(self, store: Store, quiet_s: float) -> None:
        self._tail, self._finder, self._quiet_s = (
            StoreTail(store),
            RunLookup(_Journals(store)),
            quiet_s,
        )
        self._tail.new_traces()  # what the store holds already is no news
        self._waiting: dict[str, _Waiting] = {}
        self.behind = False  # more traces were due than one look takes

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def look(self, now: float, was_graded: Callable[[str], bool]) -> list[Run]:
        """The runs to grade now. One that was graded before waits for nothing."""
        for trace_id in self._tail.new_traces():
            waiting = self._waiting.setdefault(trace_id, _Waiting(now, now))
            waiting.heard, waiting.has_news = now, True
        due = [trace_id for trace_id, each in self._waiting.items() if self._is_due(each, now)]
        self.behind = len(due) > _MOST_TRACES
        due = due[:_MOST_TRACES]
        try:
            runs = list(assemble_runs(self._finder.spans(due)))
        except OSError:
            raise  # they stay due
        except Exception:
            self._forget(due)  # or a damaged file would hold up all later runs
            raise

        ready, done, unfinished = [], set(due), set()
        for run in runs:
            traces = {span.trace_id for span in run.spans} & self._waiting.keys()
            if was_graded(run.run_id) or self._is_ripe(run, now, traces):
                ready.append(run)
                done |= traces
            else:
                unfinished |= traces
                for waiting in map(self._waiting.__getitem__, traces):
                    waiting.has_news, waiting.rests_until = False, now + len(run.spans) * _REST_S
        self._forget(done - unfinished)
        return ready

    def _forget(self, traces: Iterable[str]) -> None:
        for trace_id in traces:
            del self._waiting[trace_id]

    def _is_ripe(self, run: Run, now: float, traces: set[str]) -> bool:
        if has_finished(run):
            return True
        waits = [self._waiting[trace_id] for trace_id in traces]
        heard = max((each.heard for each in waits), default=0.0)
        since = min((each.since for each in waits), default=0.0)
        return self._is_overdue(since, heard, now)

    def defer(self, run: Run, now: float) -> bool:
        """Hold back a run from before we started, if it may still be under way."""
        if any(span.trace_id in self._waiting for span in run.spans):
            return True
        heard = max(span.end_ns or 0 for span in run.spans) / 1e9
        if has_finished(run) or self._is_overdue(now, heard, now):
            return False
        for span in run.spans:
            self._waiting.setdefault(span.trace_id, _Waiting(now, min(heard, now), has_news=False))
        return True

    def _is_due(self, waiting: _Waiting, now: float) -> bool:
        rested = waiting.has_news and now >= waiting.rests_until
        return rested or self._is_overdue(waiting.since, waiting.heard, now)

    def _is_overdue(self, since: float, heard: float, now: float) -> bool:
        return now - heard >= self._quiet_s or now - since >= self._quiet_s * _PATIENCE


def has_finished(run: Run) -> bool:
    """A span is sent when it ends, so a run has ended once the span around all of it is here."""
    root = run.spans[0]
    if not run.complete or root.kind in WORK_KINDS:
        return False
    return root.kind == "run" or any(s.parent_id is None or s.remote_parent for s in run.spans)
