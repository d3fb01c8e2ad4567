"""Serves the report's views as pages, for `serve` and for `view`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from hashlib import blake2b
from threading import Lock
from typing import Final

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from spangate.report.html.navigation import HOME_VIEW, PageAddress
from spangate.report.html.page_queries import ReportData
from spangate.report.html.page_renderer import Site, build_content_security_policy
from spangate.report.html.views import VIEWS

_MAX_CACHED_PAGES: Final = 32


class Dashboard:
    """Renders pages on what `build_data` returns, which it calls once for each version."""

    def __init__(
        self, get_version: Callable[[], Hashable], build_data: Callable[[], ReportData]
    ) -> None:
        self._get_version = get_version
        self._lock = Lock()  # one page at a time, as each version's table takes over the last one's
        self._get_site = lru_cache(1)(lambda version: Site(build_data()))
        self._render_cached = lru_cache(_MAX_CACHED_PAGES)(self._render)

    def build_routes(self) -> list[Route]:
        """Return a route for each view, and one for the page of a run."""
        return [Route(f"/{PageAddress(view)}", self._answer, name=view) for view in (*VIEWS, "run")]

    def _answer(self, request: Request) -> Response:
        # Not a coroutine, so that pages are rendered off the thread that receives spans.
        view, query = request.url.path.rpartition("/")[2] or HOME_VIEW, request.query_params
        with self._lock:
            data = self._get_site(version := self._get_version()).data
            names = data.filters.names.intersection(query)
            address = PageAddress.build(view, {name: query[name] for name in names}, query)
            # A run that is still going has no card, and grows while the version stays.
            may_grow = view == "run" and not data.candidate.find_card(address.get("id"))
            html, is_found = (self._render if may_grow else self._render_cached)(version, address)
        policy = build_content_security_policy(is_saved=False)
        headers = {
            "Content-Security-Policy": f"{policy}; frame-ancestors 'none'",
            "ETag": f'"{blake2b(html, digest_size=12).hexdigest()}"',
            "Referrer-Policy": "no-referrer",
        }
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return HTMLResponse(html, 200 if is_found else 404, headers)

    def _render(self, version: Hashable, address: PageAddress) -> tuple[bytes, bool]:
        """Return the document at this address, and whether the page exists."""
        site = self._get_site(version)
        if address.view != "run":
            page = site.render_view(address, site.data.select(dict(address.filters)))
        elif timeline := site.data.read_timeline(address.get("id") or ""):
            page = site.render_run(address, timeline)
        else:
            page = site.render_not_found(address)
        return site.render_document(address, page).encode(errors="replace"), page.is_found
