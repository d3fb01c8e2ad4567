"""The addresses of pages, the links between them, and the pagination of long lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final, Generic, TypeVar
from urllib.parse import quote, urlencode

from msgspec import Struct

from spangate.results.run_lists import LIST_KINDS

T = TypeVar("T")

HOME_VIEW: Final = "overview"
FILTERED_VIEWS: Final = (HOME_VIEW, "failures", "cases", "runs")
RUN_LIST_KINDS: Final = tuple(kind for kind in LIST_KINDS if kind != "all")  # one at a time
RUNS_PER_PAGE: Final = 100
STEPS_PER_PAGE: Final = 500

_OPTIONS_BY_VIEW: Final = {
    "failures": ("sort",),
    "cases": ("page",),
    "runs": (*RUN_LIST_KINDS, "q", "sort", "page"),
    "changes": ("page",),
    "patterns": ("by",),
    "run": ("id", "show", "step", "page", "in_queue"),
}
# Options and filters share the query string, so a label with one of these names is not a filter.
OPTION_NAMES: Final = frozenset(name for names in _OPTIONS_BY_VIEW.values() for name in names)

_Pairs = tuple[tuple[str, str], ...]


class PageAddress(Struct, frozen=True):
    """Which page to show. As a string it is a path on the server, or follows `#/` in the file."""

    view: str = HOME_VIEW
    filters: _Pairs = ()
    options: _Pairs = ()

    @classmethod
    def build(
        cls, view: str, filters: Mapping[str, str], options: Mapping[str, object]
    ) -> PageAddress:
        """Return the address without what the view ignores, so that a page has only one."""
        extra_kinds = [kind for kind in RUN_LIST_KINDS if options.get(kind) is not None][1:]
        kept_options = (
            (name, str(options[name]))
            for name in _OPTIONS_BY_VIEW.get(view, ())
            if options.get(name) is not None and name not in extra_kinds
        )
        kept_filters = sorted(filters.items()) if view in FILTERED_VIEWS else ()
        return cls(view, tuple(kept_filters), tuple(kept_options))

    def get(self, option: str) -> str | None:
        """Return the value of an option, if it is given."""
        return dict(self.options).get(option)

    def get_number(self, option: str) -> int | None:
        """Return the value of an option, if it is given and is a sensible whole number."""
        text = self.get(option) or ""
        return int(text) if text.isdecimal() and len(text) < 10 else None

    def __str__(self) -> str:
        path = "" if self.view == HOME_VIEW else self.view
        query = urlencode(self.filters + self.options, quote_via=quote)
        return f"{path}?{query}" if query else path


class PageLinks:
    """Makes the links of one page, and records them so that a saved report can follow them.

    The script adds the filters to those that lack them, so that they outlast a visit to a run.
    """

    def __init__(self, address: PageAddress, prefix: str) -> None:
        self._address, self._prefix = address, prefix
        self.addresses: list[PageAddress] = []
        self.run_ids: list[str] = []

    def to_view(self, view: str, add_filters: Mapping[str, str] = {}, **options: object) -> str:
        """Return the link to a view, under this page's filters and any that are added."""
        address = PageAddress.build(view, {**dict(self._address.filters), **add_filters}, options)
        self.addresses.append(address)
        return f"{self._prefix}{address}"

    def to_page(self, number: int) -> str:
        """Return the link to another page of this list."""
        view = self._address.view
        is_default = number == 1 and view != "run"  # a run opens at its first deviation
        return self.with_options(page=None if is_default else number, step=None)

    def with_options(self, **changes: object) -> str:
        """Return the link to this view with some options changed, or removed by None."""
        return self.to_view(self._address.view, {}, **{**dict(self._address.options), **changes})

    def to_run(self, run_id: str, step: int | None = None) -> str:
        """Return the link to a run, or to one of its steps."""
        self.run_ids.append(run_id)
        return f"{self._prefix}run?id={quote(run_id, safe='')}" + (f"&step={step}" if step else "")


class Pagination(Generic[T]):
    """One page of a list. A page number that is out of range gives the nearest page."""

    def __init__(self, items: Sequence[T], number: int | None, size: int = RUNS_PER_PAGE) -> None:
        self.total = len(items)
        self.page_count = max(-(-self.total // size), 1)
        self.number = min(number or 1, self.page_count)
        self.offset = (self.number - 1) * size
        self.items = items[self.offset : self.offset + size]
