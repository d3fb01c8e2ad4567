"""Gives runs their earlier turns as they arrive, without reading the session again for each."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Final

from spangate.assembly import session_grouping
from spangate.assembly.sessions import Session, find_interval
from spangate.sources.lookup import RunLookup
from spangate.trajectory import Run

MAX_KEPT_SPANS: Final = 100_000  # beyond this, the sessions that were active longest ago are let go


@dataclass
class _KeptSession:
    session: Session = field(default_factory=lambda: Session(()))
    trace_ids: set[str] = field(default_factory=set)
    spans: int = 0

    def add(self, runs: Sequence[Run]) -> None:
        self.session = self.session.extend(runs)
        self.trace_ids.update(span.trace_id for run in runs for span in run.spans)
        self.spans += sum(len(run.spans) for run in runs)

    def has(self, run: Run) -> bool:
        """Return whether this run is here, and has at most gained feedback or scores since."""
        if (position := self.session.positions.get(run.run_id)) is None:
            return False
        turn = self.session.turns[position]
        is_same = turn.steps == run.steps and turn.gaps == run.gaps
        return is_same and find_interval(turn) == find_interval(run)

    def is_outdated_by(self, run: Run) -> bool:
        """Return whether a late span has changed a turn, or joined or split some."""
        is_known = run.run_id in self.session.positions
        return is_known or not self.trace_ids.isdisjoint(span.trace_id for span in run.spans)


class LiveSessions:
    """The sessions of a growing store that were active last."""

    def __init__(self, lookup: RunLookup) -> None:
        self._lookup = lookup
        self._kept: OrderedDict[Hashable, _KeptSession] = OrderedDict()
        self._spans = 0

    def link(self, runs: list[Run], was_graded: Callable[[str], bool]) -> list[Run]:
        """Return the runs with their earlier turns, and the graded turns that they may bear on."""
        groups = self._lookup.grouping.group(runs)
        changes = {key: self._find_changes(key, turns) for key, turns in groups.items()}
        missing = {turns[0].session or "" for key, turns in groups.items() if key not in self._kept}
        stored = self._lookup.grouping.group(self._lookup.find_turns(missing)) if missing else {}
        linked = {run.run_id: run for run in runs}
        for key, turns in groups.items():
            if key in self._kept:
                session = self._add(key, changes[key])
            elif key in stored:  # or else it is too long
                session = self._add(key, list({r.run_id: r for r in stored[key] + turns}.values()))
            else:
                continue
            unaffected = min(map(session.count_earlier, changes[key]), default=len(session.turns))
            later = [turn for turn in session.turns[unaffected:] if was_graded(turn.run_id)]
            linked.update((run.run_id, session.link(run)) for run in later + turns)
            if len(session.turns) > session_grouping.MAX_SESSION_RUNS:
                self._forget(key)
        while self._spans > MAX_KEPT_SPANS and len(self._kept) > 1:
            self._forget(next(iter(self._kept)))
        return list(linked.values())

    def _find_changes(self, key: Hashable, runs: list[Run]) -> list[Run]:
        """Return the runs that are new or changed, and forget a session that has to be reread."""
        if (kept := self._kept.get(key)) is None:
            return runs
        changed = []
        for run in runs:
            if kept.has(run):  # so that grading it again later does not lose its new annotations
                kept.session.turns[kept.session.positions[run.run_id]] = run
            else:
                changed.append(run)
        if any(map(kept.is_outdated_by, changed)):
            self._forget(key)
        return changed

    def _add(self, key: Hashable, runs: list[Run]) -> Session:
        kept = self._kept.setdefault(key, _KeptSession())
        self._kept.move_to_end(key)
        self._spans -= kept.spans
        kept.add(runs)
        self._spans += kept.spans
        return kept.session

    def _forget(self, key: Hashable) -> None:
        self._spans -= self._kept.pop(key).spans
