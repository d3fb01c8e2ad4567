"""Watches a growing store, and hands out each run once it has finished or gone quiet."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Final

from msgspec import Struct

from spangate.assembly.runs import assemble_runs
from spangate.assembly.session_grouping import BY_SESSION, SessionGrouping
from spangate.sources.live_sessions import LiveSessions
from spangate.sources.lookup import RunLookup
from spangate.sources.source_set import FollowedStore
from spangate.store import Store, StoreTail
from spangate.trajectory import WORK_KINDS, Run

_MAX_TRACES_PER_POLL: Final = 2000
_MAX_UNFINISHED_LISTED: Final = 10
_MAX_QUIET_PERIODS: Final = 5  # a run that never goes quiet is graded after this many
# The pause before an unfinished run is assembled again, so that a long one costs linear time.
_BACKOFF_S_PER_SPAN: Final = 0.002


class _PendingTrace(Struct, gc=False):
    first_seen: float
    last_seen: float
    backoff_until: float = 0.0
    has_new_spans: bool = True  # since its run was last assembled
    run: tuple[str, str] | None = None  # that run's id and a name for it


class RunQueue:
    """The traces whose runs are yet to be graded. Those that the store starts with are left out.

    `has_more` is true if the last poll left traces that were already due. `unfinished` has the
    names of the latest runs that are still going, by their ids; any thread may read it.
    """

    def __init__(
        self, store: Store, quiet_s: float, grouping: SessionGrouping = BY_SESSION
    ) -> None:
        self._quiet_s = quiet_s
        self._lookup = RunLookup(FollowedStore(store, grouping))
        self._sessions = LiveSessions(self._lookup)
        self._tail = StoreTail(store)
        self._tail.read_new_traces()
        self._pending: dict[str, _PendingTrace] = {}
        self.has_more = False
        self.unfinished: dict[str, str] = {}

    @property
    def pending_traces(self) -> int:
        """Return how many traces wait for their runs to end."""
        return len(self._pending)

    def poll(self, now: float, was_graded: Callable[[str], bool]) -> list[Run]:
        """Return the runs to grade now. A run that was graded before is returned at once.

        So are the later turns of a session, if one of its turns comes late or has changed.
        """
        for trace_id in self._tail.read_new_traces():
            pending = self._pending.setdefault(trace_id, _PendingTrace(now, now))
            pending.last_seen, pending.has_new_spans = now, True
        due = [trace_id for trace_id, each in self._pending.items() if self._is_due(each, now)]
        self.has_more = len(due) > _MAX_TRACES_PER_POLL
        due = due[:_MAX_TRACES_PER_POLL]

        try:
            return self._take_ready(due, now, was_graded)
        except OSError:
            raise  # this may pass, so the traces stay due
        except Exception:
            self._drop(due)  # or a damaged file would block all later runs
            raise

    def _take_ready(
        self, due: list[str], now: float, was_graded: Callable[[str], bool]
    ) -> list[Run]:
        ready, done, unfinished = [], set(due), set()
        for run in assemble_runs(self._lookup.find_spans(due)):
            trace_ids = {span.trace_id for span in run.spans} & self._pending.keys()
            traces = [self._pending[trace_id] for trace_id in trace_ids]
            if was_graded(run.run_id) or self._is_ready(run, traces, now):
                ready.append(run)
                done |= trace_ids
            else:
                unfinished |= trace_ids
                for pending in traces:
                    pending.run = _name(run)
                    pending.has_new_spans = False
                    pending.backoff_until = now + len(run.spans) * _BACKOFF_S_PER_SPAN
        ready = self._sessions.link(ready, was_graded)
        self._drop(done - unfinished)
        going = (each.run for each in reversed(self._pending.values()) if each.run)
        self.unfinished = dict(islice(going, _MAX_UNFINISHED_LISTED))
        return ready

    def defer(self, run: Run, now: float) -> bool:
        """Queue a run from before the server started if it may still be going, and say if so."""
        if any(span.trace_id in self._pending for span in run.spans):
            return True
        last_seen = max(span.end_ns or 0 for span in run.spans) / 1e9
        if _has_finished(run) or self._has_timed_out(now, last_seen, now):
            return False
        for span in run.spans:
            pending = _PendingTrace(now, min(last_seen, now), has_new_spans=False, run=_name(run))
            self._pending.setdefault(span.trace_id, pending)
        return True

    def _drop(self, trace_ids: Iterable[str]) -> None:
        for trace_id in trace_ids:
            del self._pending[trace_id]

    def _is_due(self, trace: _PendingTrace, now: float) -> bool:
        """Return whether to assemble this trace's run now, to see if it is ready."""
        if trace.has_new_spans and now >= trace.backoff_until:
            return True
        return self._has_timed_out(trace.first_seen, trace.last_seen, now)

    def _is_ready(self, run: Run, traces: list[_PendingTrace], now: float) -> bool:
        if _has_finished(run):
            return True
        first_seen = min((trace.first_seen for trace in traces), default=0.0)
        last_seen = max((trace.last_seen for trace in traces), default=0.0)
        return self._has_timed_out(first_seen, last_seen, now)

    def _has_timed_out(self, first_seen: float, last_seen: float, now: float) -> bool:
        is_quiet = now - last_seen >= self._quiet_s
        return is_quiet or now - first_seen >= self._quiet_s * _MAX_QUIET_PERIODS


def _name(run: Run) -> tuple[str, str]:
    return run.run_id, run.case_id or (run.goal or run.run_id)[:200]


def _has_finished(run: Run) -> bool:
    """Return whether the span around the whole run has arrived. A span is sent when it ends."""
    root = run.spans[0]
    if not run.complete or root.kind in WORK_KINDS:
        return False
    return root.kind == "run" or any(
        span.parent_id is None or span.remote_parent for span in run.spans
    )
