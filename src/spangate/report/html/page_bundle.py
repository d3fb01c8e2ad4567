"""Holds many pages in one document: the first as they are, the rest compressed."""

from __future__ import annotations

import gzip
from base64 import b64encode
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final

import msgspec
from markupsafe import Markup

from spangate.report.html.formatters import VERDICTS
from spangate.report.html.navigation import FILTERED, PageAddress
from spangate.report.html.report_data import ReportSide
from spangate.report.html.run_view import STEPS_PER_PAGE
from spangate.report.html.site import Site
from spangate.scoring.card import Card
from spangate.scoring.deck import ordered
from spangate.text import pluralize

MAX_PLAIN_BYTES: Final = 1_000_000  # so that a small report can be searched like any text
_BLOCK_BYTES: Final = 300_000  # what the browser unpacks to show one page


class PageBundle:
    def __init__(self) -> None:
        self.size = 0  # in bytes, without the block that is being filled
        self._places: dict[str, tuple[int] | tuple[int, int]] = {}
        self._blocks: list[str] = []
        self._waiting: dict[str, str] = {}
        self._waiting_bytes = 0

    def add(self, address: str, html: str) -> None:
        size = len(html.encode(errors="replace"))
        if self.size + size <= MAX_PLAIN_BYTES:
            self._places[address] = (len(self._blocks),)
            self._blocks.append(f'<template id="block-{len(self._blocks)}">{html}</template>')
            self.size += size
        else:
            self._waiting[address] = str(html)
            self._waiting_bytes += size
            if self._waiting_bytes >= _BLOCK_BYTES:
                self._compress()
        self.size += len(address) + 60

    def html(self) -> str:
        self._compress()
        return "\n".join(self._parts())

    def _parts(self) -> Iterator[str]:
        yield from self._blocks
        yield Markup('<template id="places">{}</template>').format(
            " ".join(f"{':'.join(map(str, at))}/{name}" for name, at in self._places.items())
        )

    def _compress(self) -> None:
        if not self._waiting:
            return
        number = len(self._blocks)
        self._places |= {name: (number, place) for place, name in enumerate(self._waiting)}
        pages = msgspec.json.encode(list(self._waiting.values()))
        packed = b64encode(gzip.compress(pages, compresslevel=5, mtime=0)).decode()
        self._blocks.append(f'<script type="text/plain" id="block-{number}">{packed}</script>')
        self.size += len(packed)
        self._waiting, self._waiting_bytes = {}, 0


# MERGED Chooses the pages that the file holds. A browser computes nothing, so each is drawn here.


TIMELINE_BYTES: Final = 4_500_000
MAX_TIMELINE_STEPS: Final = 12_000  # over all timelines
FILTER_BYTES: Final = 2_000_000
MAX_SELECTIONS: Final = 150
FILTER_PASSES: Final = 8  # no more filters are combined once each run was counted this often
FILTERED_PAGES: Final = 3  # of each list under a filter
# With more runs than this, every list is cut as under a filter, and no filters are combined.
MAX_LISTED_RUNS: Final = 100_000

_PAGE_IN_STEPS: Final = 3  # what a page costs beyond its steps
_STEPS_AT_ONCE: Final = 15_000

# Reads these runs of a side in one go, and lets go of the ones before.
Fetch = Callable[[ReportSide, Sequence[str]], None]


def render_report(site: Site, fetch: Fetch) -> str:
    """The whole report as one document."""
    cards, pack, home = site.subject.runs.cards, PageBundle(), PageAddress()
    capped = len(cards) > MAX_LISTED_RUNS
    for card in () if capped else cards:
        site.row_number(card)
    tops = [PageAddress(view) for view in site.views]
    telling = [top for top in tops if top.view not in ("cases", "mechanisms")]
    examples = [run_id for top in telling for run_id in site.page(top).links.runs]
    held = _add_timelines(site, pack, _most_telling(site.subject.runs, examples), fetch)
    site.has_timeline = held.__contains__
    if not capped:
        _add_rows(site, pack)
    for name in ("left-out", "no-timeline"):
        pack.add(name, site.draw(name, home, pages=FILTERED_PAGES, capped=capped).html)
    _add_linked(site, pack, tops, capped)
    notes = [_timelines_note(cards, held), *_add_selections(site, pack, capped)]
    if capped:
        notes.append(
            f"The figures count all {len(cards):,} runs, and each list has its first "
            f"{FILTERED_PAGES} pages at most; `spangate sql` can list any of the others."
        )
        _add_rows(site, pack)  # only now is it known which runs are listed
    return site.document(home, site.page(home), notes=notes, held=pack.html())


def _add_rows(site: Site, pack: PageBundle) -> None:
    cards = [card for _, card in site.rows.values()]
    pack.add("rows", site.draw("rows", PageAddress(), cards=cards).html)


def _most_telling(side: ReportSide, examples: Iterable[str]) -> Iterator[Card]:
    """Runs that a page names, then those that did not pass; each kind of failure in turn."""
    seen: Counter[object] = Counter()

    def rank(card: Card) -> tuple[bool, int]:
        kind = card.passed, card.first_deviation and card.first_deviation.code
        seen[kind] += 1
        return card.passed is True, seen[kind]

    named = dict.fromkeys(examples)
    yield from filter(None, map(side.card, named))
    yield from (card for card in ordered(side.newest_first, rank) if card.run_id not in named)


def _add_timelines(site: Site, pack: PageBundle, cards: Iterable[Card], fetch: Fetch) -> set[str]:
    subject, held = site.subject, set[str]()
    for batch in _batches(cards):
        wanted = [(subject.runs, card) for card in batch]
        wanted += filter(None, map(subject.passing_trial, batch))
        for side in filter(None, (subject.runs, subject.baseline)):
            fetch(side, [card.run_id for whose, card in wanted if whose is side])
        for card in batch:
            if pack.size > TIMELINE_BYTES:
                return held
            if run := subject.runs.find(card.run_id):
                address = PageAddress.of("run", {"id": card.run_id})
                pack.add(str(address), site.run_page(address, card, run).html)
                held.add(card.run_id)
    return held


def _batches(cards: Iterable[Card]) -> Iterator[list[Card]]:
    """The runs that there is room to draw, in lots that there is memory to read."""
    batch: list[Card] = []
    drawn = read = 0
    for card in cards:
        batch.append(card)
        steps = (card.total_steps or 0) + _PAGE_IN_STEPS
        drawn, read = drawn + min(steps, STEPS_PER_PAGE), read + steps
        if drawn >= MAX_TIMELINE_STEPS:
            break
        if read >= _STEPS_AT_ONCE:
            yield batch
            batch, read = [], 0
    yield batch


def _add_linked(site: Site, pack: PageBundle, starts: Sequence[PageAddress], capped: bool) -> None:
    """These pages, and all that they lead to under the same filters."""
    filters, seen, waiting = starts[0].filters, set(starts), deque(starts)
    while waiting:
        page = site.page(address := waiting.popleft())
        pack.add(str(address), page.html)
        for link in page.links.pages:
            too_deep = (filters or capped) and (link.number("page") or 1) > FILTERED_PAGES
            if capped and len(site.rows) > MAX_LISTED_RUNS:
                too_deep = True
            if link not in seen and link.filters == filters and not too_deep:
                seen.add(link)
                waiting.append(link)


def _add_selections(site: Site, pack: PageBundle, capped: bool) -> Iterator[str]:
    limit, work = pack.size + FILTER_BYTES, 0
    most_work = max(len(site.subject.runs.cards), 1000) * FILTER_PASSES
    for number, (filters, size) in enumerate(_selections(site)):
        work += size
        too_much = len(site.rows) > MAX_LISTED_RUNS or (
            len(filters) > 1 and (capped or work > most_work)
        )
        if number == MAX_SELECTIONS or pack.size > limit or too_much:
            whole = len(filters) - 1
            which = {0: "the commonest values", 1: "every single filter"}.get(
                whole, f"every choice of up to {whole} filters"
            )
            yield (
                f"This file holds the figures for {pluralize(number, 'choice')} of filters, among "
                f"them {which}. The rest are greyed out; `spangate serve` has them all."
            )
            return
        _add_linked(site, pack, [PageAddress.of(view, filters) for view in FILTERED], capped)
        site.subject.forget_selections()


def _selections(site: Site) -> Iterator[tuple[Mapping[str, str], int]]:
    """Each choice of filters that some run fits, with its size: one filter, then two, and so on."""
    names = list(site.choices)
    level: list[tuple[dict[str, str], Sequence[Card]]] = [({}, site.subject.runs.cards)]
    while level:
        found = [
            (rank, {**filters, name: value}, narrowed)
            for filters, cards in level
            for name in names[max(map(names.index, filters), default=-1) + 1 :]
            for rank, value, narrowed in site.subject.selector.split(
                cards, name, site.choices[name]
            )
        ]
        found.sort(key=lambda each: each[0])
        level = [(filters, cards) for _, filters, cards in found]
        yield from ((filters, len(cards)) for filters, cards in level)


def _timelines_note(cards: Sequence[Card], held: set[str]) -> str:
    left_out = Counter(card.passed for card in cards if card.run_id not in held)
    if not left_out:
        return "This file holds the timeline of every run."
    kinds = ", ".join(
        f"{left_out[key]:,} {word}" for key, word in VERDICTS.items() if left_out[key]
    )
    return (
        f"This file holds {pluralize(len(held), 'timeline')}, failures first, and has left out "
        f"{left_out.total():,} ({kinds}). The list of runs marks each of those "
        "“no timeline”; `spangate show SRC RUN_ID` prints any of them."
    )
