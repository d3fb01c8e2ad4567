"""The report's views as live pages."""

from __future__ import annotations

from functools import lru_cache
from pathlib import PurePath
from secrets import token_hex
from typing import Final

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from spangate.report.html.navigation import HOME, PageAddress
from spangate.report.html.report_data import ReportData, ReportSide
from spangate.report.html.site import HtmlPage, Site, content_policy
from spangate.report.html.views import VIEWS
from spangate.server.live_grader import LiveGrader

_KEPT: Final = 32  # pages


class Dashboard:
    def build_routes(self) -> list[Route]:
        return [Route(f"/{PageAddress(view)}", self.answer, name=view) for view in (*VIEWS, "run")]

    def __init__(self, live: LiveGrader) -> None:
        self._live = live
        self._start = token_hex(4)  # versions count from 0 again after a restart
        self._site = lru_cache(1)(self._site_at)
        self._document = lru_cache(_KEPT)(self._document_at)

    def answer(self, request: Request) -> Response:
        """Not a coroutine, so that drawing happens off the thread that receives spans."""
        version = self._live.version
        headers = {
            "Content-Security-Policy": f"{content_policy(saved=False)}; frame-ancestors 'none'",
            "X-Content-Type-Options": "nosniff",
            "Referrer-Policy": "no-referrer",
            "Cache-Control": "no-store",
            "ETag": f'"{self._start}-{version}"',
        }
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        view = request.url.path.rpartition("/")[2] or HOME
        address = PageAddress.of(view, request.query_params)
        # A run that is under way grows while the version stays.
        draw = self._document_at if view == "run" else self._document
        html, found = draw(version, address)
        return HTMLResponse(html, 200 if found else 404, headers)

    def _site_at(self, version: int) -> Site:
        live, scope = self._live, ""
        cards = live.get_cards()
        if live.has_older_runs:
            scope = (
                f"These pages cover the newest {len(cards):,} runs; `--live-runs` sets how many. "
                "Links to older runs still open."
            )
        elif live.is_loading and cards:
            scope = "The store is still being graded, the newest runs first."
        subject = ReportData(
            PurePath(str(live.store)).name,
            ReportSide(cards, live.find_run),
            live.suite,
            live.alerts,
            scope=scope,
            loading=live.is_loading,
        )
        return Site(subject)

    def _document_at(self, version: int, address: PageAddress) -> tuple[bytes, bool]:
        site = self._site(version)
        page = self._run(site, address) if address.view == "run" else site.page(address)
        return site.document(address, page).encode(errors="replace"), page.found

    def _run(self, site: Site, address: PageAddress) -> HtmlPage:
        run_id = address.query.get("id")
        if not run_id or (run := self._live.find_run(run_id)) is None:
            return site.absent(address)
        card = site.subject.runs.card(run_id) or self._live.grade_run(run)
        return site.run_page(address, card, run)
