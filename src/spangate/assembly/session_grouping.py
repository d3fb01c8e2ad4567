"""Decides which runs are turns of one session, and links or joins them."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Final

from msgspec.structs import replace

from spangate.assembly.annotations import annotate_runs, is_imported
from spangate.assembly.joining import join_turns
from spangate.assembly.runs import assemble_runs
from spangate.assembly.sessions import EarlierTurns, Session
from spangate.jsonutil import as_text
from spangate.trajectory import Run, Span, make_session_key

# A session is held in memory whole. An id that more runs share names no conversation.
MAX_SESSION_RUNS: Final = 50_000


@dataclass(frozen=True)
class SessionGrouping:
    """How runs are grouped into sessions. The two attributes are those that a suite names."""

    case_attribute: str | None = None
    trial_attribute: str | None = None
    join: bool = False  # each session becomes one run

    def find_key(self, run: Run) -> Hashable | None:
        """Return what the turns of this run's session have in common, or None if it has none."""
        if not run.session or not run.start_ns:  # without a time, nothing is known to be earlier
            return None
        case_id = _read_attribute(run, self.case_attribute, run.case_id)
        trial = _read_attribute(run, self.trial_attribute, run.trial)
        return make_session_key(run.session, case_id, trial, run.labels)

    def group(self, runs: Iterable[Run]) -> dict[Hashable, list[Run]]:
        """Return the runs that are in a session, by its key."""
        groups = defaultdict(list)
        for run in runs:
            if (key := self.find_key(run)) is not None:
                groups[key].append(run)
        return groups

    def assemble(self, spans: list[Span], too_long: Collection[str] = ()) -> Iterator[Run]:
        """Yield the runs among the spans of whole sessions, as `apply` does."""
        runs = self.apply(assemble_runs(spans), too_long)
        if not self.join:
            return runs
        # What was stored about a joined session has its root as parent, which only now exists.
        ids = {span.span_id for span in spans}
        stored = (s for s in spans if s.kind == "evaluation" and s.parent_id not in ids)
        return annotate_runs(runs, (span for span in stored if not is_imported(span)))

    def apply(self, runs: Iterable[Run], too_long: Collection[str] = ()) -> Iterator[Run]:
        """Yield the runs in their order, each with its earlier turns or else joined with them.

        Sessions that are named in `too_long` are here only in part, and their runs stay alone.
        """
        runs = iter(runs)
        for run in runs:
            if run.session and (run.start_ns or self.join):
                yield from self._apply_to_all([run, *runs], too_long)
            else:
                yield run

    def _apply_to_all(self, runs: list[Run], too_long: Collection[str]) -> Iterator[Run]:
        sessions = self._make_sessions(runs, too_long)
        if self.join and any(run.session and not run.start_ns for run in runs):
            _warn_once("runs without times are not joined, since their order is unknown")
        joined = set()
        for run in runs:
            if (session := sessions.get(key := self.find_key(run))) is None:
                # It may have been linked before, without the attribute that numbers its trial.
                was_linked = isinstance(run.earlier_turns, EarlierTurns)
                yield replace(run, earlier_turns=()) if was_linked else run
            elif not self.join:
                yield session.link(run)
            elif key not in joined:
                joined.add(key)
                yield join_turns(session.turns)

    def _make_sessions(self, runs: list[Run], too_long: Collection[str]) -> dict[Hashable, Session]:
        # Runs that were linked before, and then filtered, keep the turns that were left out.
        linked = (run.earlier_turns for run in runs if isinstance(run.earlier_turns, EarlierTurns))
        known = chain.from_iterable(each.turns for each in {turns.session for turns in linked})
        unique = {run.run_id: run for run in chain(known, runs)}.values()
        sizes = Counter(run.session for run in unique)
        sessions = {}
        for key, turns in self.group(unique).items():
            name = turns[0].session or ""
            if name in too_long or sizes[name] > MAX_SESSION_RUNS:
                warn_of_long_session(name)
            elif len(turns) > 1:
                sessions[key] = Session(turns)
        return sessions


BY_SESSION: Final = SessionGrouping()


def warn_of_long_session(name: str) -> None:
    """Say once that the runs of this session are graded without their earlier turns."""
    _warn_once(
        f"the session {name!r} has more than {MAX_SESSION_RUNS:,} runs, so each is graded alone. "
        "Give each conversation its own session id"
    )


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("spangate").warning("%s", message)


def _read_attribute(run: Run, name: str | None, default: object) -> str | None:
    value = run.attribute(name) if name else None
    value = default if value is None else value
    return None if value is None else as_text(value)
