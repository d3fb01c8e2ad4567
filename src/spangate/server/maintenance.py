"""Keeps a served store in order: seals its journal, merges small files, applies retention."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable
from typing import Final, NamedTuple

import pyarrow as pa

from spangate.store import Journal, Store
from spangate.store.filesystem import S3Folder
from spangate.store.journal import UPLOAD_AFTER_S
from spangate.store.retention import merge_small, prune

SEAL_EVERY_S: Final = 10.0
PRUNE_EVERY_S: Final = 3600.0


class RetentionPeriods(NamedTuple):
    """In days. A tier without any is kept."""

    summary_days: float | None = None
    full_days: float | None = None


class StoreMaintainer:
    def __init__(
        self,
        store: Store,
        journal: Journal,
        retention: RetentionPeriods,
        on_pruned: Callable[[], None],
    ) -> None:
        """`on_pruned` is called when someone else has rewritten files, and may have erased runs."""
        self._store, self._journal, self._retention = store, journal, retention
        self._on_pruned = on_pruned
        self._remote = isinstance(store.folder, S3Folder)
        self._files: set[str] = set()
        self._seen = self._sealed = -1  # counts of spans; a killed server may have left some
        self._seal_due = self._prune_due = -math.inf

    def step(self, now: float, stored: int) -> None:
        """`stored` counts the spans that were journalled so far."""
        before, self._files = self._files, self._list()
        if before - self._files:
            self._on_pruned()
        idle, self._seen = stored == self._seen, stored
        try:
            # At a pause too, for tools that read the Parquet files alone.
            if stored != self._sealed and (now >= self._seal_due or (idle and not self._remote)):
                self._seal_due = now + (UPLOAD_AFTER_S if self._remote else SEAL_EVERY_S)
                self._journal.seal()
                self._sealed = stored
                merge_small(self._store)
                _give_back_memory()
            if now >= self._prune_due and self._retention != RetentionPeriods():
                self._prune_due = now + PRUNE_EVERY_S
                summary_days, full_days = self._retention
                prune(self._store, summary_days=summary_days, full_days=full_days)
        finally:
            self._files = self._list()

    def _list(self) -> set[str]:
        return {segment.name for segment in self._store.segments()}


def _give_back_memory() -> None:
    """Left alone, each thread's heap stays as large as its largest seal or merge."""
    gc.collect()
    pa.default_memory_pool().release_unused()
