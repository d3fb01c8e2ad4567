"""What the dashboard of `serve` shows: the live grader's cards, as they are now."""

from __future__ import annotations

import time
from collections.abc import Hashable
from functools import partial
from pathlib import PurePath
from typing import Final

from spangate.otlp.receiver import Ingester
from spangate.report.html.page_queries import ReportData, ReportSide
from spangate.results.table import ResultsTable
from spangate.server.live_grader import LiveGrader
from spangate.sources.source_set import SourceSet
from spangate.sources.text_search import list_runs_with_text
from spangate.trajectory import Span

_CLOCK_STEP_S: Final = 30  # how often "the latest hour" moves on


class LivePages:
    """The input of a `Dashboard`, which calls one method at a time."""

    def __init__(self, live: LiveGrader, ingester: Ingester, *, full_payloads: bool) -> None:
        self._live, self._ingester, self._full_payloads = live, ingester, full_payloads
        self._table = ResultsTable([])
        self._drawn: set[str | None] = set()  # runs whose cards may not show their draws yet

    def get_version(self) -> Hashable:
        """Return a value that changes whenever a page might."""
        return self._live.version, tuple(self._live.unfinished), time.time() // _CLOCK_STEP_S

    def build_data(self) -> ReportData:
        """Return the data of the present version."""
        live, scope_note = self._live, ""
        cards = live.get_cards()
        self._table = self._table.with_cards(cards)
        if live.has_older_runs:
            scope_note = (
                f"These pages cover the newest {len(cards):,} runs; `--live-runs` sets how many. "
                "Links to older runs still open, and `spangate view` covers all."
            )
        elif live.is_loading and cards:
            scope_note = "The store is still being graded, the newest runs first."
        find_text = partial(list_runs_with_text, SourceSet([live.store]))
        return ReportData(
            PurePath(str(live.store)).name,
            ReportSide(self._table, live.find_runs, find_text),
            suite=live.suite,
            alerts=live.alerts,
            full_payloads=self._full_payloads,
            scope_note=scope_note,
            is_loading=live.is_loading,
            now_ns=time.time_ns(),
            unfinished=live.unfinished,
            grade_unlisted=live.grade_run,
            store_draws=self._store_draws,
        )

    def _store_draws(self, draws: list[Span]) -> None:
        if new := [span for span in draws if span.run_id not in self._drawn]:
            self._ingester.store(new, is_redacted=True)
            self._drawn.update(span.run_id for span in new)
