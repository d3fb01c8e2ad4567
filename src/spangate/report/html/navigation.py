"""A page's address, which is its path on the server and follows `#/` in the file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final, Generic, TypeVar
from urllib.parse import quote, urlencode

from msgspec import Struct

from spangate.results.dimensions import FILTERS

HOME: Final = "overview"
FILTERED: Final = (HOME, "failures", "cases", "runs")
_LISTS: Final = ("case", "code", "layer", "verdict")  # a list of runs is of one of these
_OPTIONS: Final = {
    "failures": ("sort",),
    "cases": ("page",),
    "runs": (*_LISTS, "page"),
    "changes": ("page",),
    "run": ("id", "step", "page"),
}


class PageAddress(Struct, frozen=True):
    view: str = HOME
    pairs: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, view: str, query: Mapping[str, object]) -> PageAddress:
        """Without what the view does not take, so that one page has one address."""
        names = (*(FILTERS if view in FILTERED else ()), *_OPTIONS.get(view, ()))
        others = [name for name in _LISTS if query.get(name) is not None][1:]
        given = ((name, query.get(name)) for name in names if name not in others)
        return cls(view, tuple((name, str(value)) for name, value in given if value is not None))

    @property
    def query(self) -> dict[str, str]:
        return dict(self.pairs)

    @property
    def filters(self) -> dict[str, str]:
        return {name: value for name, value in self.pairs if name in FILTERS}

    def number(self, name: str) -> int | None:
        text = self.query.get(name, "")
        return int(text) if text.isdecimal() and len(text) < 10 else None

    def __str__(self) -> str:
        query = f"?{urlencode(self.pairs, quote_via=quote)}" if self.pairs else ""
        return ("" if self.view == HOME else self.view) + query


class PageLinks:
    """Makes one page's links and notes them, so that the file knows which pages to hold."""

    def __init__(self, address: PageAddress, prefix: str) -> None:
        self.address, self.prefix = address, prefix
        self.pages: list[PageAddress] = []
        self.runs: list[str] = []

    def to(self, view: str, **options: object) -> str:
        """Another view, under the same filters."""
        self.pages.append(PageAddress.of(view, {**self.address.filters, **options}))
        return f"{self.prefix}{self.pages[-1]}"

    def page(self, number: int) -> str:
        first = number == 1 and self.address.view != "run"  # a run opens at its first deviation
        changes = {"page": None if first else number, "step": None}
        return self.to(self.address.view, **(self.address.query | changes))

    def run(self, run_id: str, step: int | None = None) -> str:
        self.runs.append(run_id)
        return f"{self.prefix}run?id={quote(run_id, safe='')}" + (f"&step={step}" if step else "")


# MERGED One page of a long list.


T = TypeVar("T")


class Pagination(Generic[T]):
    def __init__(self, items: Sequence[T], number: int | None, size: int = 100) -> None:
        self.total = len(items)
        self.pages = max(-(-self.total // size), 1)
        self.number = min(number or 1, self.pages)
        self.skipped = (self.number - 1) * size
        self.items = items[self.skipped : self.skipped + size]
