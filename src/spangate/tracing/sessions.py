"""What the turns of a session hand on within one process: approvals, and versions of files."""

from __future__ import annotations

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from math import inf
from pathlib import Path
from threading import RLock
from typing import Any, Final

from spangate.stored_names import PREFIX
from spangate.tracing import state
from spangate.tracing.state import FileVersion, RunState
from spangate.trajectory import make_session_key

MAX_SESSIONS: Final = 10_000  # the one that has been idle longest is forgotten
MAX_FILES_PER_SESSION: Final = 1000

_clock: Final = count()


@dataclass
class _SessionState:
    lock: RLock = field(default_factory=RLock)
    approvals: dict[int, Any] = field(default_factory=dict)  # unused ones, for each of its guards
    file_versions: dict[Path, FileVersion] = field(default_factory=dict)  # the latest last


@lru_cache(maxsize=MAX_SESSIONS)
def _get_session(store: str | None, key: Hashable) -> _SessionState:
    """Runs in different stores are not graded together, so they share nothing here either."""
    return _SessionState()


class LiveTurn:
    """One run's place in its session."""

    def __init__(self, run: RunState) -> None:
        self._identity = run.session or "", run.case_id, run.trial
        self._labels: dict[str, str] = {}
        self.add_labels(run.labels)
        store = state.pipeline.store if state.pipeline else None
        self.session = _get_session(store.location if store else None, self.key or self)
        self._started, self._ended = inf, inf
        self._versions_at_start: dict[Path, FileVersion] = {}

    def add_labels(self, attributes: dict[str, Any]) -> None:
        """Take note of labels, since a tenant may be named only after the start."""
        self._labels |= {key.removeprefix(PREFIX): str(value) for key, value in attributes.items()}
        self.key = make_session_key(*self._identity, self._labels)

    def follows(self, other: LiveTurn) -> bool:
        """Return whether another turn had ended when this one began."""
        return other._ended < self._started

    def start(self, run: RunState) -> None:
        """Give the run the versions of files that the earlier turns saw."""
        with self.session.lock:
            self._started = next(_clock)
            self._versions_at_start = self.session.file_versions.copy()
            run.file_versions.update(self._versions_at_start)
            if run.interceptor is None:  # no guard will see which approvals it uses or withdraws
                self.session.approvals.clear()

    def end(self, run: RunState) -> None:
        """Hand on what the run has learned about files, and the approvals that it has left."""
        before, self._versions_at_start = self._versions_at_start, {}
        with self.session.lock:
            self._ended, versions = next(_clock), self.session.file_versions
            after = run.file_versions.copy()
            for path, _ in before.items() - after.items():
                versions.pop(path, None)
            versions.update(after.items() - before.items())
            for path in list(versions)[:-MAX_FILES_PER_SESSION]:
                del versions[path]


if hasattr(os, "register_at_fork"):  # or parent and child could each use the same approval
    os.register_at_fork(after_in_child=_get_session.cache_clear)
