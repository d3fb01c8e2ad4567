"""Serves the report's views as live pages."""

from __future__ import annotations

from functools import lru_cache
from pathlib import PurePath
from secrets import token_hex
from threading import Lock
from typing import Final

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from spangate.report.html.navigation import HOME_VIEW, PageAddress
from spangate.report.html.page_queries import ReportData, ReportSide
from spangate.report.html.page_renderer import HtmlPage, Site, build_content_security_policy
from spangate.report.html.views import VIEWS
from spangate.results.table import ResultsTable
from spangate.server.live_grader import LiveGrader

_MAX_CACHED_PAGES: Final = 32


class Dashboard:
    """Renders pages on the live grader's cards, and caches them until its version changes."""

    def __init__(self, live: LiveGrader) -> None:
        self._live = live
        self._process_id = token_hex(4)  # for the ETag, as versions start again at a restart
        self._table = ResultsTable([])
        self._lock = Lock()  # one page at a time, as each version's table takes over the last one's
        self._get_site = lru_cache(1)(self._build_site)
        self._render_cached = lru_cache(_MAX_CACHED_PAGES)(self._render)

    def build_routes(self) -> list[Route]:
        """Return a route for each view, and one for the page of a run."""
        return [Route(f"/{PageAddress(view)}", self._answer, name=view) for view in (*VIEWS, "run")]

    def _answer(self, request: Request) -> Response:
        # Not a coroutine, so that pages are rendered off the thread that receives spans.
        policy = build_content_security_policy(is_saved=False)
        headers = {
            "Content-Security-Policy": f"{policy}; frame-ancestors 'none'",
            "Referrer-Policy": "no-referrer",
        }
        view, query = request.url.path.rpartition("/")[2] or HOME_VIEW, request.query_params
        with self._lock:
            version = self._live.version
            headers["ETag"] = f'"{self._process_id}-{version}"'
            if request.headers.get("If-None-Match") == headers["ETag"]:
                return Response(status_code=304, headers=headers)
            names = self._get_site(version).data.filters.names.intersection(query)
            address = PageAddress.build(view, {name: query[name] for name in names}, query)
            # A run's page is not cached: a run that is still going grows while the version stays.
            render = self._render if view == "run" else self._render_cached
            html, is_found = render(version, address)
        return HTMLResponse(html, 200 if is_found else 404, headers)

    def _build_site(self, version: int) -> Site:
        live, scope_note = self._live, ""
        cards = live.get_cards()
        self._table = self._table.with_cards(cards)
        if live.has_older_runs:
            scope_note = (
                f"These pages cover the newest {len(cards):,} runs; `--live-runs` sets how many. "
                "Links to older runs still open."
            )
        elif live.is_loading and cards:
            scope_note = "The store is still being graded, the newest runs first."
        data = ReportData(
            PurePath(str(live.store)).name,
            ReportSide(self._table, live.find_runs),
            suite=live.suite,
            alerts=live.alerts,
            scope_note=scope_note,
            is_loading=live.is_loading,
        )
        return Site(data)

    def _render(self, version: int, address: PageAddress) -> tuple[bytes, bool]:
        """Return the document at this address, and whether the page exists."""
        site = self._get_site(version)
        if address.view == "run":
            page = self._render_run(site, address)
        else:
            page = site.render_view(address, site.data.select(dict(address.filters)))
        return site.render_document(address, page).encode(errors="replace"), page.is_found

    def _render_run(self, site: Site, address: PageAddress) -> HtmlPage:
        run_id = address.get("id")
        runs = self._live.find_runs([run_id]) if run_id else []
        if (run := next((each for each in runs if each.run_id == run_id), None)) is None:
            return site.render_not_found(address)
        card = site.data.candidate.find_card(run_id) or self._live.grade_run(run)
        (timeline,) = site.data.read_timelines([card], known=[run])
        return site.render_run(address, timeline)
