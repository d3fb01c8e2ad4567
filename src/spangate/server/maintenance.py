"""Maintains the served store: seals its journal, merges small segments, applies retention."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable
from typing import Final, NamedTuple

import pyarrow as pa

from spangate.store import Journal, Store
from spangate.store.filesystem import S3Folder
from spangate.store.journal import UPLOAD_AFTER_S
from spangate.store.retention import merge_small_segments, prune

_SEAL_INTERVAL_S: Final = 10.0
_PRUNE_INTERVAL_S: Final = 3600.0


class RetentionPeriods(NamedTuple):
    """How many days each tier of payloads is kept. None keeps it forever."""

    summary_days: float | None = None
    full_days: float | None = None


class StoreMaintainer:
    """Does whatever maintenance is due each time that `step` is called.

    It calls `on_rewritten` when another process has rewritten segments, which may have erased runs.
    """

    def __init__(
        self,
        store: Store,
        journal: Journal,
        retention: RetentionPeriods,
        on_rewritten: Callable[[], None],
    ) -> None:
        self._store, self._journal, self._retention = store, journal, retention
        self._on_rewritten = on_rewritten
        self._is_remote = isinstance(store.folder, S3Folder)
        self._segments: set[str] = set()  # as the last step left them
        # Not 0, so that the first step seals what a killed server has left.
        self._spans_at_last_step = self._spans_at_last_seal = -1
        self._next_seal = self._next_prune = -math.inf

    def step(self, now: float, spans_stored: int) -> None:
        """Do what is due. `spans_stored` counts all the spans written to the journal so far."""
        previous, self._segments = self._segments, self._list_segments()
        if previous - self._segments:
            self._on_rewritten()
        try:
            self._seal_if_due(now, spans_stored)
            self._prune_if_due(now)
        finally:
            self._segments = self._list_segments()

    def _seal_if_due(self, now: float, spans_stored: int) -> None:
        is_idle, self._spans_at_last_step = spans_stored == self._spans_at_last_step, spans_stored
        # A pause in traffic is a reason too, for tools that read only the Parquet files.
        is_due = now >= self._next_seal or (is_idle and not self._is_remote)
        if is_due and spans_stored != self._spans_at_last_seal:
            self._next_seal = now + (UPLOAD_AFTER_S if self._is_remote else _SEAL_INTERVAL_S)
            self._journal.seal()
            self._spans_at_last_seal = spans_stored
            merge_small_segments(self._store)
            # Otherwise each thread's heap stays as large as its largest seal or merge.
            gc.collect()
            pa.default_memory_pool().release_unused()

    def _prune_if_due(self, now: float) -> None:
        if now >= self._next_prune and self._retention != RetentionPeriods():
            self._next_prune = now + _PRUNE_INTERVAL_S
            summary_days, full_days = self._retention
            prune(self._store, summary_days=summary_days, full_days=full_days)

    def _list_segments(self) -> set[str]:
        return {segment.name for segment in self._store.segments()}
