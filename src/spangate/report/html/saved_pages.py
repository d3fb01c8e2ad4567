"""Chooses the pages that a saved report holds, and packs them into one document.

The browser computes no figure, so every page that it can show is rendered here, within size limits.
Only lists of runs are put together there, from rows, so that they can be searched and sorted.
"""

from __future__ import annotations

import gzip
from base64 import b64encode
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, product
from operator import itemgetter
from typing import Final

from markupsafe import Markup

from spangate.report.html.formatters import VERDICTS
from spangate.report.html.navigation import (
    FILTERED_VIEWS,
    RUN_LIST_KINDS,
    STEPS_PER_PAGE,
    PageAddress,
    Pagination,
)
from spangate.report.html.page_queries import ReportData, Selection, Timeline
from spangate.report.html.page_renderer import Site
from spangate.report.html.run_view import list_layouts
from spangate.results.comparison import UNEXPLAINED
from spangate.results.database import encode_row
from spangate.results.filters import Filters
from spangate.results.run_lists import SORT_SQL, interleave_failures, rank_runs, read_searched_texts
from spangate.scoring.card import Card
from spangate.text import pluralize

MAX_TIMELINE_BYTES: Final = 4_500_000
MAX_TIMELINE_STEPS: Final = 12_000  # over all timelines
MAX_FILTER_VALUES: Final = 60  # that get figures of their own
MAX_VIEW_BYTES: Final = 2_000_000  # over all pages but those of runs
MAX_PAGES_PER_VIEW: Final = 10  # of cases, the worst first
MAX_LISTED_RUNS: Final = 100_000
MAX_PLAIN_BYTES: Final = 1_000_000  # left uncompressed, so that a small report can be searched

_BYTES_PER_BLOCK: Final = 300_000  # what the browser decompresses to show one page
_BYTES_PER_INDEX_ENTRY: Final = 60  # besides the address
_PAGE_OVERHEAD_STEPS: Final = 3  # the rest of a run's page is about as large as this many steps
_MAX_STEPS_COUNTED: Final = 1000  # of one run, so that a very long one leaves room for others
# These two bound memory.
_STEPS_PER_READ: Final = 15_000
_RUNS_PER_QUERY: Final = 100_000


def render_report(data: ReportData) -> str:
    """Return the whole report as one HTML document."""
    return _ReportRenderer(data).render()


class _ReportRenderer:
    def __init__(self, data: ReportData) -> None:
        self._data, self._site, self._bundle = data, Site(data, is_saved=True), _PageBundle()
        self._max_size = 0  # of the bundle, beyond which no view is added

    def render(self) -> str:
        site, home, all_runs = self._site, PageAddress(), self._data.select({})
        # Timelines come first, as rows say which runs have none. The first pages stay uncompressed.
        notes = [self._add_timelines(all_runs)]
        self._bundle.add("stand-ins", site.render("stand-ins", home).html)
        self._add_lists(all_runs)
        self._max_size = self._bundle.size + MAX_VIEW_BYTES
        self._add_linked_pages([PageAddress(view) for view in site.views], all_runs)
        for filters, selection in self._select_in_batches(self._choose_filters()):
            if self._bundle.size > self._max_size:
                break
            starts = [PageAddress.build(view, filters, {}) for view in FILTERED_VIEWS]
            self._add_linked_pages(starts, selection)
        if len(self._data.table) > MAX_LISTED_RUNS:
            notes.append(
                f"The figures count all {len(self._data.table):,} runs, and the lists hold "
                f"{MAX_LISTED_RUNS:,}, failures first; `spangate view SRC` lists them all."
            )
        overview = site.render_view(home, all_runs)
        return site.render_document(home, overview, notes=notes, bundle=self._bundle.render())

    def _choose_filters(self) -> list[tuple[Filters, int]]:
        """Return the single filters to hold figures for, with their runs, the commonest first."""
        ranked = [
            (rank, {name: value}, len(self._filtered_runs[name, value]))
            for name, values in self._data.filters.choices.items()
            for rank, value in enumerate(values)
        ]
        ranked.sort(key=itemgetter(0))
        return [(filters, runs) for _, filters, runs in ranked[:MAX_FILTER_VALUES] if runs]

    @cached_property
    def _filtered_runs(self) -> dict[tuple[str, str], list[int]]:
        return self._data.filters.list_passing_runs()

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
            self._add_run_pages(timeline)
            added[timeline.card.run_id] = timeline.card.passed
        self._site.has_timeline = added.__contains__
        summary = all_runs.summary
        omitted = Counter({True: summary.passed, False: summary.failed, None: summary.unknown})
        return _describe_timelines(len(added), omitted - Counter(added.values()))

    def _add_run_pages(self, timeline: Timeline) -> None:
        """The page that a run opens at has no number in its address."""
        opening = ((timeline.card.find_focus_step() or 1) - 1) // STEPS_PER_PAGE + 1
        count = Pagination(timeline.run.steps, None, STEPS_PER_PAGE).page_count
        others = [number for number in range(1, count + 1) if number != opening]
        others.sort(key=lambda number: abs(number - opening))
        for page, layout in product([None, *others], list_layouts(timeline)):
            if page and self._bundle.size > MAX_TIMELINE_BYTES:
                break
            options = {"id": timeline.card.run_id, "show": layout, "page": page}
            address = PageAddress.build("run", {}, options)
            html = self._site.render_run(address, timeline).html
            self._bundle.add(str(address), html, compress=layout is not None)

    def _rank_runs(self, all_runs: Selection) -> Iterator[Card]:
        """Yield the runs that a page links to as examples, and then the rest, failures first."""
        examples = dict.fromkeys(
            run_id
            for view in self._site.views
            if view not in ("cases", "runs", "mechanisms")  # these link to all runs, or to none
            for run_id in self._site.render_view(PageAddress(view), all_runs).links.run_ids
        )
        yield from filter(None, map(self._data.candidate.find_card, examples))
        others = interleave_failures(self._data.table)
        yield from (card for card in others if card.run_id not in examples)

    def _add_lists(self, all_runs: Selection) -> None:
        """Add the rows, what the script needs to list them, and a page for each kind of list."""
        table = self._data.table
        positions = sorted(interleave_failures(table).list_positions()[:MAX_LISTED_RUNS])
        numbers = {position: number for number, position in enumerate(positions)}
        lists = {("", ""): all_runs.list_runs(), **self._filtered_runs}
        for kind in RUN_LIST_KINDS:
            named = all_runs.get_lists(kind)
            lists |= {(kind, name): members for name, members in named.items()}
            # The script fills in the name, unless the page says more about it.
            for name in ["", *(named if kind in ("code", "first") else ())]:
                self._add_list_page({kind: name}, all_runs)
        for options in (
            {},
            *({"verdict": word} for word in VERDICTS.values()),
            {"layer": UNEXPLAINED},
        ):
            self._add_list_page(options, all_runs)
        texts, ranks = read_searched_texts(table), [rank_runs(table, each) for each in SORT_SQL]
        cards = table.read_cards(positions)
        rows = self._site.render("rows", PageAddress(), cards=cards).html
        listing = {
            "ids": [card.run_id for card in cards],
            "rows": [f"<tr{row}" for row in str(rows).split("<tr")[1:]],
            "texts": [texts[position] for position in positions],
            "ranks": {c: list(map(r.get, positions)) for c, r in zip(SORT_SQL, ranks, strict=True)},
            "lists": [
                (*key, [numbers[each] for each in members if each in numbers])
                for key, members in lists.items()
            ],
        }
        self._bundle.add("listing", listing, compress=True)

    def _add_list_page(self, options: Mapping[str, str], all_runs: Selection) -> None:
        address = PageAddress.build("runs", {}, options)
        self._bundle.add(str(address), self._site.render_view(address, all_runs).html)

    def _add_linked_pages(self, starts: Sequence[PageAddress], selection: Selection) -> None:
        """Add these pages, and all but the lists that they lead to under the same filters."""
        filters, seen, queue = starts[0].filters, set(starts), deque(starts)
        while queue:
            if (address := queue.popleft()).view in ("runs", "run"):
                continue
            page = self._site.render_view(address, selection)
            self._bundle.add(str(address), page.html)
            for link in page.links.addresses if self._bundle.size <= self._max_size else ():
                is_too_deep = (link.get_number("page") or 1) > MAX_PAGES_PER_VIEW
                if link not in seen and link.filters == filters and not is_too_deep:
                    seen.add(link)
                    queue.append(link)


class _PageBundle:
    """Pages by address, as `saved_report.js` reads them: the first plain, the rest gzipped."""

    def __init__(self) -> None:
        self.size = 0  # in bytes, without the pages that wait to be compressed
        self._blocks: list[str] = []
        self._index: dict[str, str] = {}  # "BLOCK", or "BLOCK:PLACE" in a compressed one
        self._pending: dict[str, bytes] = {}  # as JSON
        self._pending_bytes = 0

    def add(self, address: str, content: object, *, compress: bool = False) -> None:
        """Add a page or, to be compressed, any value that JSON can hold."""
        encoded = encode_row(str(content) if isinstance(content, Markup) else content)
        if not compress and self.size + len(encoded) <= MAX_PLAIN_BYTES:
            self._index[address] = str(len(self._blocks))
            self._blocks.append(f'<template id="block-{len(self._blocks)}">{content}</template>')
            self.size += len(encoded)
        else:
            self._pending[address] = encoded
            self._pending_bytes += len(encoded)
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
        pages = b"[" + b",".join(self._pending.values()) + b"]"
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
        steps_shown += min(steps, _MAX_STEPS_COUNTED)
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
        "“no timeline”; `spangate view SRC` opens any of them."
    )
