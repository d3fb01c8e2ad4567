"""Puts the runs of a session in order, and gives each the turns that came before it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from operator import itemgetter
from typing import Any, TypeVar, overload

from msgspec.structs import replace

from spangate.trajectory import Run, Step

R = TypeVar("R", bound=Run)


def find_interval(run: Run) -> tuple[int, int]:
    """Return when a run started and ended. One that states no end lasts until its last span."""
    start = run.start_ns or 0
    if run.duration_s is None:
        return start, max([start, *(span.end_ns or span.start_ns or 0 for span in run.spans)])
    return start, start + max(round(run.duration_s * 1e9), 0)


def merge_steps(turns: Iterable[R]) -> Iterator[tuple[R, Step]]:
    """Yield each step with its turn, in order of time. Each turn's steps keep their own order."""

    def add_times(turn: R) -> Iterator[tuple[int, R, Step]]:
        start, end = find_interval(turn)
        # Another machine's clock must not move a step out of its turn.
        return ((min(max(step.start_ns or 0, start), end), turn, step) for step in turn.steps)

    return ((turn, step) for _, turn, step in merge(*map(add_times, turns), key=itemgetter(0)))


class Session:
    """The runs of one conversation, in the order in which they ended.

    A turn is earlier than a run if it had ended when that began, so those are a prefix of `turns`.
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        self.turns: list[Run] = []  # without their own `earlier_turns`
        self.positions: dict[str, int] = {}  # by run id
        self.memo: dict[object, Any] = {}  # what analyses work out once for all the turns
        self._times: list[tuple[int, int]] = []  # the end and the start of each
        self._append({run.run_id: run for run in runs}.values())

    def count_earlier(self, run: Run) -> int:
        """Return how many turns had ended when this run began."""
        return bisect_left(self._times, (run.start_ns or 0, run.start_ns or 0))

    def link(self, run: Run) -> Run:
        """Return the run with its `earlier_turns`."""
        count = self.count_earlier(run)
        return replace(run, earlier_turns=EarlierTurns(self, count) if count else ())

    def extend(self, runs: Sequence[Run]) -> Session:
        """Return the session with these new runs: this one, with its memo, if they follow it."""
        if any(self.count_earlier(run) < len(self.turns) for run in runs):
            return Session([*self.turns, *runs])
        self._append(runs)
        return self

    def _append(self, runs: Iterable[Run]) -> None:
        timed = [(find_interval(run), run) for run in runs]
        timed.sort(key=lambda pair: (pair[0][::-1], pair[1].run_id))
        for (start, end), run in timed:
            self.positions[run.run_id] = len(self.turns)
            self.turns.append(replace(run, earlier_turns=()) if run.earlier_turns else run)
            self._times.append((end, start))


class EarlierTurns(Sequence[Run]):
    """The first turns of a session. It copies none, so a long session takes linear memory."""

    def __init__(self, session: Session, length: int) -> None:
        self.session, self._length = session, length

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Run: ...

    @overload
    def __getitem__(self, index: slice) -> list[Run]: ...

    def __getitem__(self, index: int | slice) -> Run | list[Run]:
        turns, positions = self.session.turns, range(self._length)
        if isinstance(index, slice):
            return [turns[position] for position in positions[index]]
        return turns[positions[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<earlier turns: {self._length}>"
