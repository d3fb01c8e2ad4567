"""Chooses the pages that a saved report holds, and packs them into one document.

The browser computes nothing, so every page that it can show is rendered here, within size limits.
"""

from __future__ import annotations

import gzip
from base64 import b64encode
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Final

import msgspec
from markupsafe import Markup

from spangate.report.html.formatters import VERDICTS
from spangate.report.html.navigation import FILTERED_VIEWS, PageAddress
from spangate.report.html.page_queries import ReportData, Selection
from spangate.report.html.page_renderer import Site
from spangate.report.html.run_view import STEPS_PER_PAGE
from spangate.results.filters import Filters
from spangate.results.run_lists import interleave_failures
from spangate.scoring.card import Card
from spangate.text import pluralize

MAX_TIMELINE_BYTES: Final = 4_500_000
MAX_TIMELINE_STEPS: Final = 12_000  # over all timelines
MAX_SELECTIONS: Final = 150  # choices of filters
MAX_SELECTION_BYTES: Final = 2_000_000  # over all of them
MAX_SELECTIONS_PER_RUN: Final = 8  # on average; no more filters are combined after that
MAX_PAGES_PER_LIST: Final = 3  # under a filter
# With more runs than this, unfiltered lists are cut short too, and filters are not combined.
MAX_LISTED_RUNS: Final = 100_000
MAX_PLAIN_BYTES: Final = 1_000_000  # left uncompressed, so that a small report can be searched

_BYTES_PER_BLOCK: Final = 300_000  # what the browser decompresses to show one page
_BYTES_PER_INDEX_ENTRY: Final = 60  # besides the address
_PAGE_OVERHEAD_STEPS: Final = 3  # the rest of a run's page is about as large as this many steps
# These two bound memory.
_STEPS_PER_READ: Final = 15_000
_RUNS_PER_QUERY: Final = 100_000


def render_report(data: ReportData) -> str:
    """Return the whole report as one HTML document."""
    return _ReportRenderer(data).render()


class _ReportRenderer:
    def __init__(self, data: ReportData) -> None:
        self._data, self._site, self._bundle = data, Site(data, is_saved=True), _PageBundle()
        self._run_count = len(data.table)
        self._lists_all_runs = self._run_count <= MAX_LISTED_RUNS

    def render(self) -> str:
        site, home = self._site, PageAddress()
        choices, first_omitted = self._choose_filters()
        selections = self._select_in_batches([({}, self._run_count), *choices])
        _, all_runs = next(selections)

        # Timelines come first, as rows say which runs have none. The first pages stay uncompressed.
        if self._lists_all_runs:
            site.number_rows(self._data.table.list_positions())
        notes = [self._add_timelines(all_runs)]
        if self._lists_all_runs:
            self._add_rows()
        for name in ("no-page", "no-timeline"):
            limits = {"max_pages": MAX_PAGES_PER_LIST, "lists_all_runs": self._lists_all_runs}
            self._bundle.add(name, site.render(name, home, **limits).html)
        self._add_linked_pages([PageAddress(view) for view in site.views], all_runs)
        notes += self._add_filtered_pages(selections, first_omitted)
        if not self._lists_all_runs:
            self._add_rows()  # only now is it known which runs are listed
            notes.append(
                f"The figures count all {self._run_count:,} runs, and each list has its first "
                f"{MAX_PAGES_PER_LIST} pages at most; `spangate sql` can list any of the others."
            )
        overview = site.render_view(home, all_runs)
        return site.render_document(home, overview, notes=notes, bundle=self._bundle.render())

    def _choose_filters(self) -> tuple[list[tuple[Filters, int]], Filters | None]:
        """Return the choices of filters to hold with their runs, and the first one left out."""
        choices: list[tuple[Filters, int]] = []
        runs_left = max(self._run_count, 1000) * MAX_SELECTIONS_PER_RUN
        for filters, runs in self._data.filters.list_selections():
            runs_left -= runs
            may_combine = self._lists_all_runs and runs_left >= 0
            if len(choices) == MAX_SELECTIONS or (len(filters) > 1 and not may_combine):
                return choices, filters
            choices.append((filters, runs))
        return choices, None

    def _select_in_batches(
        self, choices: Sequence[tuple[Filters, int]]
    ) -> Iterator[tuple[Filters, Selection]]:
        """Yield each selection. Many small ones share their queries, which is far quicker."""
        batches: list[list[Filters]] = []
        room = 0
        for filters, runs in choices:
            if runs > room or not batches:
                batches.append([])
                room = _RUNS_PER_QUERY
            batches[-1].append(filters)
            room -= runs
        for batch in batches:
            yield from zip(batch, self._data.select_together(batch), strict=True)

    def _add_timelines(self, all_runs: Selection) -> str:
        """Add the pages of as many runs as fit, and return a note on those that did not."""
        added: dict[str, bool | None] = {}  # each run's verdict
        batches = _batch_by_steps(self._rank_runs(all_runs))
        for timeline in chain.from_iterable(map(self._data.read_timelines, batches)):
            if self._bundle.size > MAX_TIMELINE_BYTES:
                break
            address = PageAddress("run", options=(("id", timeline.card.run_id),))
            self._bundle.add(str(address), self._site.render_run(address, timeline).html)
            added[timeline.card.run_id] = timeline.card.passed
        self._site.has_timeline = added.__contains__
        summary = all_runs.summary
        omitted = Counter({True: summary.passed, False: summary.failed, None: summary.unknown})
        return _describe_timelines(len(added), omitted - Counter(added.values()))

    def _rank_runs(self, all_runs: Selection) -> Iterator[Card]:
        """Yield the runs that a page links to as examples, and then the rest, failures first."""
        examples = dict.fromkeys(
            run_id
            for view in self._site.views
            if view not in ("cases", "mechanisms")  # the grid links to every run, the other to none
            for run_id in self._site.render_view(PageAddress(view), all_runs).links.run_ids
        )
        yield from filter(None, map(self._data.candidate.find_card, examples))
        others = interleave_failures(self._data.table)
        yield from (card for card in others if card.run_id not in examples)

    def _add_rows(self) -> None:
        cards = self._data.table.read_cards(list(self._site.row_numbers))
        self._bundle.add("rows", self._site.render("rows", PageAddress(), cards=cards).html)

    def _add_linked_pages(self, starts: Sequence[PageAddress], selection: Selection) -> None:
        """Add these pages, and all that they lead to under the same filters."""
        filters, seen, queue = starts[0].filters, set(starts), deque(starts)
        is_cut_short = bool(filters) or not self._lists_all_runs
        while queue:
            page = self._site.render_view(address := queue.popleft(), selection)
            self._bundle.add(str(address), page.html)
            for link in () if self._has_too_many_rows() else page.links.addresses:
                is_too_deep = is_cut_short and (link.get_number("page") or 1) > MAX_PAGES_PER_LIST
                if link not in seen and link.filters == filters and not is_too_deep:
                    seen.add(link)
                    queue.append(link)

    def _add_filtered_pages(
        self, selections: Iterable[tuple[Filters, Selection]], first_omitted: Filters | None
    ) -> list[str]:
        """Add the views under each choice of filters that fits. Return a note if one does not."""
        max_size, added = self._bundle.size + MAX_SELECTION_BYTES, 0
        for filters, selection in selections:
            if self._bundle.size > max_size or self._has_too_many_rows():
                return [_describe_filters(added, filters)]
            starts = [PageAddress.build(view, filters, {}) for view in FILTERED_VIEWS]
            self._add_linked_pages(starts, selection)
            added += 1
        return [_describe_filters(added, first_omitted)] if first_omitted else []

    def _has_too_many_rows(self) -> bool:
        return len(self._site.row_numbers) > MAX_LISTED_RUNS


class _PageBundle:
    """Pages by address, in the form that `script.js` reads: the first plain, the rest gzipped."""

    def __init__(self) -> None:
        self.size = 0  # in bytes, without the pages that wait to be compressed
        self._blocks: list[str] = []
        self._index: dict[str, str] = {}  # "BLOCK", or "BLOCK:PLACE" in a compressed one
        self._pending: dict[str, str] = {}
        self._pending_bytes = 0

    def add(self, address: str, html: str) -> None:
        size = len(html.encode(errors="replace"))
        if self.size + size <= MAX_PLAIN_BYTES:
            self._index[address] = str(len(self._blocks))
            self._blocks.append(f'<template id="block-{len(self._blocks)}">{html}</template>')
            self.size += size
        else:
            self._pending[address] = str(html)
            self._pending_bytes += size
            if self._pending_bytes >= _BYTES_PER_BLOCK:
                self._compress_pending()
        self.size += len(address) + _BYTES_PER_INDEX_ENTRY

    def render(self) -> str:
        if self._pending:
            self._compress_pending()
        entries = " ".join(f"{place}/{address}" for address, place in self._index.items())
        index = Markup('<template id="index">{}</template>').format(entries)
        return "\n".join([*self._blocks, index])

    def _compress_pending(self) -> None:
        block = len(self._blocks)
        self._index |= {address: f"{block}:{n}" for n, address in enumerate(self._pending)}
        pages = msgspec.json.encode(list(self._pending.values()))
        packed = b64encode(gzip.compress(pages, compresslevel=5, mtime=0)).decode()
        self._blocks.append(f'<script type="text/plain" id="block-{block}">{packed}</script>')
        self.size += len(packed)
        self._pending, self._pending_bytes = {}, 0


def _batch_by_steps(cards: Iterable[Card]) -> Iterator[list[Card]]:
    """Yield the runs that the file has room for, in batches that fit in memory."""
    batch: list[Card] = []
    steps_shown = steps_in_batch = 0
    for card in cards:
        batch.append(card)
        steps = (card.total_steps or 0) + _PAGE_OVERHEAD_STEPS
        steps_shown += min(steps, STEPS_PER_PAGE)
        steps_in_batch += steps
        if steps_shown >= MAX_TIMELINE_STEPS:
            break
        if steps_in_batch >= _STEPS_PER_READ:
            yield batch
            batch, steps_in_batch = [], 0
    yield batch


def _describe_timelines(added: int, omitted: Counter[bool | None]) -> str:
    if not omitted:
        return "This file holds the timeline of every run."
    kinds = ", ".join(f"{omitted[key]:,} {word}" for key, word in VERDICTS.items() if omitted[key])
    return (
        f"This file holds {pluralize(added, 'timeline')}, failures first, and has left out "
        f"{omitted.total():,} ({kinds}). The list of runs marks each of those "
        "“no timeline”; `spangate show SRC RUN_ID` prints any of them."
    )


def _describe_filters(added: int, first_omitted: Filters) -> str:
    complete = len(first_omitted) - 1  # all combinations of this many filters were added
    which = {0: "the commonest values", 1: "every single filter"}.get(
        complete, f"every choice of up to {complete} filters"
    )
    return (
        f"This file holds the figures for {pluralize(added, 'choice')} of filters, among "
        f"them {which}. The rest are greyed out; `spangate serve` has them all."
    )
